"""A reply, and the pieces that it arrives in."""

import enum
from typing import Any

import attrs
import jiter


@attrs.frozen(weakref_slot=False)
class Text:
    """The next piece of the answer. It never ends inside a character."""

    text: str
    """The new text, to append to what came before."""


@attrs.frozen(weakref_slot=False)
class Reasoning:
    """The next piece of the model's thinking, or of its summary."""

    text: str
    """The new text, to append to what came before."""


@attrs.frozen
class ToolCall:
    """The model's request that you run a tool. Check `complete` before you run it."""

    id: str
    """The provider's id for the call, or "" if it gave none."""
    name: str
    """The name of the tool."""
    arguments: Any
    """The parsed arguments, or the plain text for a custom tool.

    This is `{}` if the model gave no arguments, and None if they are invalid or were cut off.
    """
    raw_arguments: str
    """The text from which `arguments` was parsed."""
    complete: bool = True
    """False if the arguments are not valid, or the reply broke off before this call's end."""
    kind: str = attrs.field(default="function", kw_only=True)
    """One of "function", "custom", or the provider's word for a built-in tool that you run."""
    namespace: str = attrs.field(default="", kw_only=True)
    """The group of tools that this one belongs to, or "" if the provider named none."""


@attrs.frozen(weakref_slot=False)
class ToolCallDelta:
    """More of a call's arguments, for `open_reply(partial=True)`. The whole `ToolCall` follows."""

    index: int
    """The call's place in the reply's `tool_calls`."""
    id: str
    """The provider's id for the call, or "" if it has given none yet."""
    name: str
    """The name of the tool."""
    text: str
    """The new fragment of the arguments' text."""
    # Shared with the call's later pieces, so that making one does not copy all the earlier text.
    _parts: list[str] | None = attrs.field(default=None, eq=False, repr=False)
    _count: int = attrs.field(default=0, eq=False, repr=False)

    def arguments(self) -> Any:
        """Parse the arguments up to this piece, as if their JSON were closed here.

        Returns None if the text so far is not the start of valid JSON.
        """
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
    """The pieces to discard."""


Piece = Text | Reasoning | ToolCall | ToolCallDelta | Withdrawn


class Ending(enum.StrEnum):
    """Why a whole reply ended, in the same words for every provider."""

    stop = enum.auto()
    """The model finished its answer."""
    length = enum.auto()
    """A limit, such as the maximum number of tokens, ended the reply."""
    tool_calls = enum.auto()
    """The model is waiting for the results of its tool calls."""
    refusal = enum.auto()
    """The model or a content filter declined to answer."""
    paused = enum.auto()
    """The provider paused the turn, and another request can continue it."""
    other = enum.auto()
    """The provider gave a reason that means none of the above, or that is not known."""


@attrs.frozen(kw_only=True)
class Usage:
    """Token counts that mean the same for every provider. A count that was not reported is None."""

    input: int | None = None
    """All tokens of the prompt, including those read from the cache or written to it."""
    cached: int | None = None
    """The tokens of the prompt that were read from the cache."""
    cache_written: int | None = None
    """The tokens of the prompt that were written to the cache."""
    output: int | None = None
    """All tokens that the model wrote, including its reasoning."""
    reasoning: int | None = None
    """The tokens that the model spent on reasoning."""
    raw: Any = attrs.field(default=None, eq=False, repr=False)
    """The provider's own report."""


@attrs.frozen(kw_only=True)
class Timings:
    """How long a reply took, in seconds on Trio's clock from the start of the request."""

    first_piece: float | None
    """The time until the first piece, or None if the reply had no piece."""
    end: float
    """The time until the reply ended or failed."""


@attrs.frozen(kw_only=True)
class Reply:
    """What the model said. If the provider sent several choices, this is the first."""

    text: str
    """The answer, which is all of the `Text` pieces joined."""
    reasoning: str
    """The model's thinking or its summary, which is all of the `Reasoning` pieces joined."""
    refusal: str | None
    """Why the model or a filter declined; None if neither did."""
    tool_calls: list[ToolCall]
    """The tools that the model asks you to run."""
    finish_reason: str | None
    """The provider's own word for why the reply ended, or None if it gave none."""
    input_tokens: int | None
    """The provider's own count for the prompt, or None. It may leave out cached tokens."""
    output_tokens: int | None
    """The provider's own count for the output, or None. It may leave out the reasoning."""
    message: Any = attrs.field(repr=False)
    """The assistant's turn in the provider's own form, to send back in the next request."""
    usage: Usage = Usage()
    """The token counts, with the same meaning for every provider."""
    ending: Ending | None = None
    """Why the reply ended, or None if it is not whole."""
    id: str = ""
    """The provider's id for the reply, or "" if it gave none."""
    model: str = ""
    """The model's name as the provider gave it, or ""."""
    extras: dict[str, Any] = attrs.field(factory=dict, repr=False)
    """What the provider sent that no other field holds, such as audio, images or sources."""
    timings: Timings | None = attrs.field(default=None, eq=False)
    """How long the reply took, or None if you fed the dialect yourself."""
