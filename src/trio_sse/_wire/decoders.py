"""Lines to events, in three framings."""

import abc
from typing import ClassVar

from msgspec.structs import replace

from .errors import EventTooLarge
from .event import Event
from .lines import LineSplitter
from .runs import parse_run

MAX_EVENT_SIZE = 64 * 1024 * 1024
BLANKS = " \t\n\v\f"  # What "trimmed" removes. A bare strip() would eat U+00A0 and U+2028 too.
_LONGEST_RETRY_DIGITS = 15
_WIDE_TEXT_STEP = 64 * 1024  # One emoji makes all the text decoded with it four times as large.
_LONG_LINE = 16 * 1024
_SHORTEST_RUN = 4096  # Bytes; below this, setting the fast path up costs more than it saves.


class Decoder(abc.ABC):
    """Turns the reads of one stream into events; where a read ends never changes the result.

    An event whose data passes `max_event_size` bytes, or a line that could not fit in such an
    event, raises `EventTooLarge`. If the same read completed earlier events, they are returned
    first, `failure` is set, and the next call raises. A new framing implements `parse`.
    """

    media_type: ClassVar[str] = "text/event-stream"
    """What to ask a server for."""
    reads_json: ClassVar[bool] = False
    """Whether a body labelled `application/json` can be this framing, and not an error page."""

    def __init__(self, *, max_event_size: int = MAX_EVENT_SIZE) -> None:
        if max_event_size < 1:
            raise ValueError("max_event_size must be at least 1")
        self.max_event_size = max_event_size
        self.last_event_id = ""
        """The id to resume from. In SSE, an id counts once a blank line has followed it.

        Framings that have no ids leave it as it is.
        """
        self.retry: int | None = None
        """The reconnection delay that the server asked for, in milliseconds."""
        self.failure: Exception | None = None
        self._lines = LineSplitter()
        self._held = bytearray()  # The open event's data from earlier reads, LF after each line.

    @property
    def unfinished_line(self) -> bytes:
        """What has come since the last line break."""
        return bytes(self._lines.partial)

    @abc.abstractmethod
    def parse(self, text: str) -> list[Event]:
        """Return the events that `text` completes. It is whole lines, each ending in LF."""

    def push_bytes(self, chunk: bytes) -> list[Event]:
        """Take the next read, and return the events that it completes."""
        lines, size = self._lines, len(chunk)
        # An invalid byte grows to three as U+FFFD.
        worst_size = len(self._held) + 3 * (len(lines.partial) + size)
        if worst_size > self.max_event_size or self.failure:
            return self._push_near_limit(chunk)
        return self.parse(lines.split(chunk)) if size < _SHORTEST_RUN else self._push_long(chunk)

    def push(self, text: str) -> list[Event]:
        """Like `push_bytes`, for text."""
        return self.push_bytes(text.encode(errors="surrogatepass"))

    def flush(self) -> Event | None:
        """End the stream, and return the event that it left unterminated, if any.

        That event carries the id before its own, so that resuming from it asks for it again.
        """
        if self.failure:
            raise self.failure
        # An id counts only once a real blank line has closed its block.
        last_event_id = self.last_event_id
        events = self.parse(self._lines.finish() + "\n")
        self.reset(last_event_id)
        if events and self._any_too_large(events):
            raise EventTooLarge(self.max_event_size)
        # Where a framing finds two, the first may be an error that the second would hide.
        return replace(events[0], id=last_event_id, unterminated=True) if events else None

    def reset(self, last_event_id: str = "") -> None:
        """Discard unfinished input, to read a new response that resumes from `last_event_id`."""
        self.last_event_id = last_event_id
        self._lines.reset()
        self._held.clear()

    def _push_long(self, chunk: bytes) -> list[Event]:
        step, events = max(len(chunk), 1) if chunk.isascii() else _WIDE_TEXT_STEP, []
        for start in range(0, len(chunk), step):
            events += self.parse(self._lines.split(chunk[start : start + step]))
        return events

    def _push_near_limit(self, chunk: bytes) -> list[Event]:
        events: list[Event] = []
        for piece in () if self.failure else chunk.splitlines(keepends=True):
            line_size = len(self._lines.partial) + len(piece.rstrip(b"\r\n"))
            if line_size <= self.max_event_size + len("\ufeffdata: ".encode()):
                last_event_id = self.last_event_id
                completed = self.parse(self._lines.split(piece))
                if not self._any_too_large(completed):
                    events += completed
                    continue
                self.last_event_id = last_event_id
            self.failure = EventTooLarge(self.max_event_size)
            self.reset(self.last_event_id)
            break
        if self.failure and not events:
            raise self.failure
        return events

    def _any_too_large(self, events: list[Event]) -> bool:
        sizes = [len(self._held) - 1, *(len(event.data.encode()) for event in events)]
        return max(sizes) > self.max_event_size


class SseDecoder(Decoder):
    """Server-Sent Events, as the WHATWG HTML standard frames them."""

    _name = "message"
    _pending_id: str | None = None
    _is_between_blocks = False
    _reads_before_next_run = 0

    def reset(self, last_event_id: str = "") -> None:
        super().reset(last_event_id)
        self._name, self._pending_id = "message", None

    def parse(self, text: str) -> list[Event]:
        if len(text) < _SHORTEST_RUN:
            line, _, rest = text.partition("\n")  # A slow stream's usual read is one data line.
            if rest == "\n" and line[:6] == "data: " and self._is_between_blocks:
                return [Event(line[6:], "message", self.last_event_id)]
            lines = text.split("\n")
        else:
            lines = _split_long(text)
        lines.pop()
        events: list[Event] = []
        data: list[str] = []
        name, pending_id, last_id = self._name, self._pending_id, self.last_event_id
        held = self._held
        for line in lines:
            if line:
                # Guess the usual ": ", which spares a second copy of the value.
                field, _, value = line.partition(": ")
                if field != "data" and ":" in field:
                    field, _, value = line.partition(":")
                if field == "data":
                    data.append(value)
                elif field == "event":
                    name = value or "message"
                elif field == "id":
                    if "\0" not in value:
                        pending_id = value
                elif field == "retry" and value.isascii() and value.isdigit():
                    self.retry = int(value.lstrip("0")[:_LONGEST_RETRY_DIGITS] or 0)
                continue

            if pending_id is not None:
                last_id, pending_id = pending_id, None
            if held:
                held.pop()
                data.insert(0, held.decode())
                held.clear()
            if data:
                events.append(Event("\n".join(data), name, last_id))
                data.clear()
            name = "message"

        if data:
            held += "\n".join(data).encode()
            held += b"\n"
        self._name, self._pending_id, self.last_event_id = name, pending_id, last_id
        self._is_between_blocks = name == "message" and pending_id is None and not held
        return events

    def _push_long(self, chunk: bytes) -> list[Event]:
        blank = b"\n\r\n" if b"\r" in chunk else b"\n\n"
        first, last = chunk.find(blank, 0, _LONG_LINE), chunk.rfind(blank, -_LONG_LINE)
        start, end = first + len(blank), last + len(blank)
        self._reads_before_next_run -= 1
        is_overridden = type(self).parse is not SseDecoder.parse
        if not 0 <= first < last or self._reads_before_next_run > 0 or is_overridden:
            return super()._push_long(chunk)
        events = super()._push_long(chunk[:start])
        if run := parse_run(memoryview(chunk)[start:end], self.last_event_id):
            self.last_event_id = run[-1].id
            return events + run + super()._push_long(chunk[end:])
        self._reads_before_next_run = 16  # A mixed stream should not pay twice for every read.
        return events + super()._push_long(chunk[start:])


class DataLineDecoder(Decoder):
    """One event per `data:` line, for servers that send no blank lines. Other lines are dropped."""

    def parse(self, text: str) -> list[Event]:
        trimmed = [line.strip(BLANKS) for line in text.split("\n")]
        return [Event(line[5:].removeprefix(" ")) for line in trimmed if line[:5] == "data:"]


class JsonLinesDecoder(Decoder):
    """One event per non-blank line (NDJSON). The lines are trimmed, and not parsed."""

    media_type = "application/x-ndjson"
    reads_json = True

    def parse(self, text: str) -> list[Event]:
        return [Event(payload) for line in text.split("\n") if (payload := line.strip(BLANKS))]


def _split_long(text: str) -> list[str]:
    """Like `split`, which looks at one character at a time; `find` crosses a long line faster."""
    lines: list[str] = []
    start = 0
    while len(lines) < 8 + start // 1024 and (end := text.find("\n", start)) >= 0:
        lines.append(text[start:end])
        start = end + 1
    return lines + text[start:].split("\n")
