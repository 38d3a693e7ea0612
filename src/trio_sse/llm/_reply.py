"""A reply, and the pieces that it arrives in."""

import enum
from typing import Any

import attrs
import jiter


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
    """Parsed; `{}` if empty, and None if invalid or cut off. A custom tool's are its text."""
    raw_arguments: str
    complete: bool = True
    """False if the arguments are not valid, or the reply broke off before this call's end."""
    kind: str = attrs.field(default="function", kw_only=True)
    """One of "function", "custom", or the provider's word for a built-in tool that you run."""
    namespace: str = attrs.field(default="", kw_only=True)


@attrs.frozen(weakref_slot=False)
class ToolCallDelta:
    """More of a call's arguments, for `open_reply(partial=True)`. The whole `ToolCall` follows."""

    index: int
    """The call's place in the reply's `tool_calls`."""
    id: str
    name: str
    text: str
    # Shared with the call's later pieces, so that making one does not copy all the earlier text.
    _parts: list[str] | None = attrs.field(default=None, eq=False, repr=False)
    _count: int = attrs.field(default=0, eq=False, repr=False)

    def arguments(self) -> Any:
        """Parse the JSON up to this piece, as if it ended here. None if that makes no sense."""
        text = self.text if self._parts is None else "".join(self._parts[: self._count])
        try:
            data = text.strip().encode(errors="ignore") or b"{}"
            return jiter.from_json(data, partial_mode="trailing-strings", allow_inf_nan=False)
        except ValueError:
            return None


@attrs.frozen
class Withdrawn:
    """The provider took these pieces back after they were delivered. The reply leaves them out."""

    pieces: tuple[Text | Reasoning | ToolCall, ...]


Piece = Text | Reasoning | ToolCall | ToolCallDelta | Withdrawn


class Ending(enum.StrEnum):
    """Why a whole reply ended, in the same words for every provider."""

    stop = enum.auto()
    length = enum.auto()
    tool_calls = enum.auto()
    refusal = enum.auto()
    paused = enum.auto()
    other = enum.auto()


@attrs.frozen(kw_only=True)
class Usage:
    """Tokens, with the same meaning for every provider. A count that was not reported is None."""

    input: int | None = None
    """All of the prompt, with what was read from the cache or written to it."""
    cached: int | None = None
    cache_written: int | None = None
    output: int | None = None
    """All that the model wrote, with its reasoning."""
    reasoning: int | None = None
    raw: Any = attrs.field(default=None, eq=False, repr=False)
    """The provider's own report."""


@attrs.frozen(kw_only=True)
class Timings:
    """Seconds from the request, on Trio's clock."""

    first_piece: float | None
    """None if the reply had no piece."""
    end: float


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
    usage: Usage = Usage()
    ending: Ending | None = None
    """None if the reply is not whole."""
    id: str = ""
    model: str = ""
    extras: dict[str, Any] = attrs.field(factory=dict, repr=False)
    """What the provider sent that no other field holds, such as audio, images or sources."""
    timings: Timings | None = attrs.field(default=None, eq=False)
    """None for a reply that was read with no socket."""
