"""A reply, and the pieces that it arrives in."""

from typing import Any

import attrs


@attrs.frozen(weakref_slot=False)
class Text:
    """The next piece of the answer. It never ends inside a character."""

    text: str


@attrs.frozen(weakref_slot=False)
class Reasoning:
    """The next piece of the model's thinking, or of its summary."""

    text: str


@attrs.frozen
class ToolCall:
    """A tool that the caller is asked to run. `id` is "" if the provider gave none."""

    id: str
    name: str
    arguments: Any
    """Parsed; `{}` if empty, and None if `raw_arguments` is not valid JSON."""
    raw_arguments: str
    complete: bool = True
    """False if the arguments are not valid, or the reply broke off before this call's end."""


Piece = Text | Reasoning | ToolCall


@attrs.frozen(kw_only=True)
class Reply:
    """What the model said, in its first choice. A count that was not reported is None."""

    text: str
    reasoning: str
    refusal: str | None
    """Why the model or a filter declined; None if neither did."""
    tool_calls: list[ToolCall]
    finish_reason: str | None
    """The provider's own word."""
    input_tokens: int | None
    output_tokens: int | None
    message: Any = attrs.field(repr=False)
    """The assistant's turn in the provider's own form, to send back in the next request."""
