"""The base class of every writer, which turns pieces into one provider's frames without I/O."""

import abc
import json
import secrets
from collections.abc import Iterable
from typing import Any, ClassVar

import attrs
import msgspec

from ._reply import Ending, Reply, ToolCall, Usage

_encode = msgspec.json.Encoder().encode

SLOT = "\0the text goes here\0"
"""Marks the place of the text in a frame that is given to `template`."""


class Unwritable(ValueError):
    """The provider's format cannot express part of the reply. The message quotes none of it."""


def to_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # The text has a lone surrogate, which only `json` can write.
        return json.dumps(value).encode()


def data(payload: Any) -> bytes:
    return b"data: %b\n\n" % to_json(payload)


def typed(name: str, /, **fields: Any) -> bytes:
    return b"event: %b\n%b" % (name.encode(), data({"type": name, **fields}))


def template(frame: bytes) -> bytes:
    """Turn a frame that holds `SLOT` into a format for `% to_json(text)`.

    Writing a piece then encodes only its text, and not the whole frame.
    """
    before, _, after = frame.replace(b"%", b"%%").rpartition(to_json(SLOT))
    return before + b"%b" + after


def reported(**fields: Any) -> dict[str, Any]:
    """Return the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def with_prefix(prefix: str, id: str) -> str:
    """Return `id` with the provider's prefix, or a random id with that prefix if `id` is empty."""
    return id if id.startswith(prefix) else prefix + (id or secrets.token_hex(12))


class Writer(abc.ABC):
    """Writes one reply to `frames`.

    Making a writer writes the reply's start. Then write any pieces, and finish with `end` or
    `fail`.
    """

    ping: ClassVar[bytes] = b": ping\n\n"
    """What keeps an idle connection open, and means nothing to the provider's clients."""
    shows_broken_calls: ClassVar[bool] = True
    """Whether those clients can tell that a call's arguments are not valid JSON."""

    def __init__(
        self,
        *,
        id: str,
        model: str,
        usage: Usage,
        created: int,
        signature: str = "",
        is_fake: bool = False,
    ) -> None:
        self.frames: list[bytes] = []
        self._id, self._model, self._created = id, model, created
        self._early_usage = usage
        self._signature = signature  # The provider's signature for the reasoning.
        self._is_fake = is_fake  # A fake keeps the provider's traps, so that tests can find them.
        self._calls = 0
        self._left_out_a_call = False
        self._start()

    def take(self) -> bytes:
        """Return what has been written since the last time."""
        frames, self.frames = self.frames, []
        return b"".join(frames)

    def call(self, call: ToolCall) -> None:
        """Write a tool call. A broken one is left out unless clients can tell that it is broken."""
        if call.complete:
            raw = call.raw_arguments
            if call.kind == "function" and not raw.strip():
                raw = "{}"  # Clients parse the arguments, and would fail on an empty string.
            self.call_verbatim(attrs.evolve(call, raw_arguments=raw), [raw])
        elif self.shows_broken_calls and _is_bad_json(call) and self._can_write(call):
            self.call_verbatim(call, [call.raw_arguments])
        else:
            self._left_out_a_call = True

    def call_verbatim(self, call: ToolCall, fragments: Iterable[str]) -> None:
        """Write a call, broken or not, with its arguments in `fragments` if they are streamed."""
        if not self._can_write(call):
            raise Unwritable("the model made a tool call that this API cannot express")
        self._call(call, fragments)
        self._calls += 1

    def end(self, reply: Reply) -> None:
        """Write the refusal, the ending and the usage of a whole reply."""
        ending = reply.ending or Ending.other
        if self._left_out_a_call and ending not in (Ending.length, Ending.refusal):
            raise Unwritable("the model made a malformed tool call")
        self._end(reply, ending)

    @abc.abstractmethod
    def text(self, text: str) -> None:
        """Write more of the answer."""

    @abc.abstractmethod
    def reasoning(self, text: str) -> None:
        """Write more of the reasoning."""

    @abc.abstractmethod
    def fail(self, message: str) -> None:
        """Write the provider's error, in place of the end."""

    @staticmethod
    @abc.abstractmethod
    def error_body(status: int, message: str) -> dict[str, Any]:
        """Return the JSON that the provider sends with this status."""

    def _can_write(self, call: ToolCall) -> bool:
        return call.kind == "function" and not call.namespace

    @abc.abstractmethod
    def _start(self) -> None: ...

    @abc.abstractmethod
    def _call(self, call: ToolCall, fragments: Iterable[str]) -> None: ...

    @abc.abstractmethod
    def _end(self, reply: Reply, ending: Ending) -> None: ...


class TemplateWriter(Writer):
    """A writer whose frames of text differ only in that text. `_start` makes both templates."""

    _text: bytes
    _reasoning: bytes

    def text(self, text: str) -> None:
        self.frames.append(self._text % to_json(text))

    def reasoning(self, text: str) -> None:
        self.frames.append(self._reasoning % to_json(text))


def _is_bad_json(call: ToolCall) -> bool:
    return call.kind == "function" and call.arguments is None and bool(call.raw_arguments.strip())
