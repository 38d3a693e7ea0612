"""Text and tool calls, while they are arriving."""

import base64
import contextlib
import json
import math
import re
from collections.abc import Callable
from typing import Any

import attrs

from ._json import parse_arguments
from ._reply import Piece, ToolCall, ToolCallDelta

PLACEHOLDER = ["{}"]
"""The `parts` of a call that has only `{}` so far, which real arguments may still replace."""

_SURROGATE = re.compile("[\ud800-\udfff]")
_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)


def mend(text: str) -> str:
    """Join surrogate pairs into characters, and replace each lone surrogate with U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def join(parts: list[str]) -> str:
    return mend("".join(parts))


def join_base64(parts: list[str]) -> str:
    """Join base64 parts into one encoding, with no padding in the middle to stop a decoder."""
    try:
        return base64.b64encode(b"".join(map(base64.b64decode, parts))).decode()
    except ValueError:  # The parts are slices of one encoding.
        return "".join(parts)


def sendable(message: Any) -> Any:
    """Return `message` as valid JSON data: NaN becomes None, and a lone surrogate U+FFFD."""
    with contextlib.suppress(RecursionError):
        try:
            json.dumps(message, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            return _mend_all(message)
        except TypeError:  # A user's own dialect may put any object in its message.
            pass
    return message


def _mend_all(value: Any) -> Any:
    match value:
        case str():
            return mend(value)
        case float() if not math.isfinite(value):
            return None
        case list():
            return [_mend_all(item) for item in value]
        case dict():
            return {_mend_all(key): _mend_all(item) for key, item in value.items()}
    return value


@attrs.define
class TextDraft:
    """Text that arrives in parts, which may split a character into its two surrogates."""

    parts: list[str] = attrs.Factory(list)
    half: str = ""  # The first half of a character, until the second comes.

    def add(self, text: str) -> str:
        """Append `text`, and return it without a final half character, which is held back."""
        if self.half or not text.isascii():
            text, self.half = self.half + text, ""
            if "\ud800" <= text[-1] <= "\udbff":
                text, self.half = text[:-1], text[-1]
            text = mend(text)
        self.parts.append(text)
        return text


@attrs.define(eq=False)
class DeltaFeed:
    """Hands over what is new in one call's arguments, as `ToolCallDelta`s."""

    index: int
    emit: Callable[[Piece], None]
    sent: TextDraft = attrs.Factory(TextDraft)
    _source: list[str] | None = None  # `call.parts` as last seen, to notice when it is replaced.
    _taken: int = 0
    _diverged: bool = False

    def update(self, call: "CallDraft", *, last: bool = False) -> None:
        if self._diverged or not (last or (call.name and call.parts != PLACEHOLDER)):
            return
        if call.parts is self._source:
            text = "".join(call.parts[self._taken :])
        else:
            text, sent = "".join(call.parts), "".join(self.sent.parts)
            self.sent.half = ""
            if not text.startswith(sent):  # Deltas cannot take text back, so they stop here.
                self._diverged = True
                return
            text = text[len(sent) :]
        self._source, self._taken = call.parts, len(call.parts)
        text = self.sent.add(text) if text else ""
        if last and self.sent.half:
            self.sent.half = ""
            text += self.sent.add("\ufffd")
        parts = self.sent.parts
        if text or (last and not parts):
            self.emit(ToolCallDelta(self.index, call.id, call.name, text, parts, len(parts)))


@attrs.define(eq=False)
class CallDraft:
    """A tool call whose arguments are still arriving. `Dialect.open_call` makes one.

    A dialect feeds it with `add` or `replace`, and then gives it to `Dialect.close_call`.
    """

    id: str
    """The provider's id for the call, or ""."""
    name: str
    """The name of the tool."""
    parts: list[str] = attrs.Factory(list)
    """The fragments of the arguments' text so far."""
    closed: ToolCall | None = None
    """The finished call, or None while it is still open."""
    kind: str = "function"
    """The value for `ToolCall.kind`."""
    namespace: str = ""
    """The value for `ToolCall.namespace`."""
    feed: DeltaFeed | None = None
    """Emits the call's `ToolCallDelta` pieces. It is None unless they were asked for."""
    handed_over: bool = False
    """Whether the call has been delivered as a piece."""
    _scanned: int = 0
    _depth: int = 0
    _in_string: bool = False
    _escaped: bool = False
    _opened: bool = False

    def add(self, arguments: Any) -> None:
        """Append a fragment of the arguments' text. Any other value is passed to `replace`."""
        if not isinstance(arguments, str):
            self.replace(arguments)
        elif arguments:
            self.parts.append(arguments)
            if self.feed and not self.closed:
                self.feed.update(self)

    def replace(self, arguments: Any) -> None:
        """Replace all of the arguments, with JSON text or an object. None changes nothing."""
        if arguments is not None:
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
            self.parts = [arguments] if arguments else []
            self._scanned = self._depth = 0
            self._in_string = self._escaped = self._opened = False

    def looks_whole(self) -> bool:
        """Return whether the arguments' braces have closed. Each part is scanned only once."""
        for part in self.parts[self._scanned :]:
            start, self._escaped = int(self._escaped), False
            for token in _STRUCTURE.findall(part, start):
                if token == '"':
                    self._in_string = not self._in_string
                elif token == "\\":  # The part ends in a backslash, which escapes what comes next.
                    self._escaped = True
                elif len(token) == 1 and not self._in_string:
                    self._depth += 1 if token == "{" else -1
                    self._opened = True
        self._scanned = len(self.parts)
        return self._opened and self._depth <= 0

    @property
    def shows_its_end(self) -> bool:
        """Whether the arguments would reveal a cut. Empty ones and free text would not."""
        return self.kind != "custom" and any(part.strip() for part in self.parts)

    def close(self, *, cut_short: bool = False) -> ToolCall:
        """Parse the arguments and return the finished call, without delivering it.

        Raises `RecursionError` if the arguments are nested too deeply.
        """
        raw = join(self.parts)
        arguments = None if cut_short and not self.shows_its_end else self._parse(raw)
        if self.feed:
            self.feed.update(self, last=True)
        self.closed = self._build(arguments, raw, complete=arguments is not None)
        return self.closed

    def abandon(self) -> None:
        """Close the call as incomplete. The reply lists it, but it is not delivered as a piece."""
        self.closed = attrs.evolve(self.so_far(), arguments=None, complete=False)

    def so_far(self) -> ToolCall:
        """Return the call as it stands. Its `complete` is False while it is open."""
        if self.closed:
            return self.closed
        raw = join(self.parts)
        try:
            arguments = self._parse(raw) if self.shows_its_end else None
        except RecursionError:
            arguments = None
        return self._build(arguments, raw, complete=False)

    def _parse(self, raw: str) -> Any:
        return raw if self.kind == "custom" else parse_arguments(raw)

    def _build(self, arguments: Any, raw: str, *, complete: bool) -> ToolCall:
        return ToolCall(
            self.id, self.name, arguments, raw, complete, kind=self.kind, namespace=self.namespace
        )
