"""SSE and NDJSON as model servers really send them."""

from .._wire.decoders import BLANKS, Decoder, JsonLinesDecoder
from .._wire.event import Event
from ._json import STRING, is_json

BARE = "\0bare"
"""The event name for JSON that came outside any SSE field, such as an error with status 200."""


class ChunkDecoder(Decoder):
    """Gives one event for each JSON payload, even with no blank line or across several lines.

    An `error:` field becomes an event named "error". Ids and `retry` are ignored.
    """

    _name = "message"
    _last_payload = ""  # This is kept in case `event: error` comes after the block's data.
    _depth = 0  # How many braces are still open in the held text.
    _is_text = False  # Whether the named event has turned out not to hold JSON.

    def reset(self, last_event_id: str = "") -> None:
        super().reset(last_event_id)
        self._name, self._last_payload = "message", ""

    def parse(self, text: str) -> list[Event]:
        events: list[Event] = []
        *blocks, rest = text.split("\n\n")
        for block in blocks:
            # Nearly every block is one data line, perhaps after a name.
            name, data = "message", block
            if block[:7] == "event: ":
                name, _, data = block[7:].partition("\n")
            if (
                data[:7] == "data: {"
                and "\n" not in data
                and self._name == "message"
                and not self._held
            ):
                events.append(Event(data[6:].rstrip(BLANKS), name.strip(BLANKS) or "message"))
                self._last_payload = ""
            else:
                for line in [*block.split("\n"), ""]:
                    self._take_line(line, events)
        for line in rest.split("\n")[:-1]:
            self._take_line(line, events)
        return events

    def _take_line(self, line: str, events: list[Event]) -> None:
        field, _, value = line.partition(":")
        if not line:
            if self._held:
                self._emit_held(events)
            elif self._name == "error":
                self._emit(self._last_payload, events)
            self._name, self._last_payload = "message", ""
        elif field == "event":
            if self._held and self._name != "message":  # A second name begins another event.
                self._emit_held(events)
            self._name, self._is_text = value.strip(BLANKS) or "message", False
        elif field in ("data", "error"):
            if field == "error":
                self._name = "error"
            self._take_data(value.strip(BLANKS), events)
        elif self._name == BARE or (line.lstrip(BLANKS)[:1] in ("{", "[") and not self._held):
            self._name = BARE
            self._take_data(line.strip(BLANKS), events)

    def _take_data(self, data: str, events: list[Event]) -> None:
        if not data:
            return
        if not self._held and self._name not in ("message", "error", BARE):
            if self._is_text and (data in ("{", "[DONE]") or (data[0] == "{" and is_json(data))):
                self._name = "message"  # No blank line came after the text.
            elif self._is_text or data[0] not in "{[":
                self._is_text = True
                events.append(Event(data, self._name))
                return
        may_continue = self._held.endswith((b"[\n", b",\n", b":\n"))
        if data == "[DONE]" or (data[0] == "{" and not may_continue and is_json(data)):
            if self._held:
                self._emit_held(events)
            self._emit(data, events)
        else:
            self._depth = (self._depth if self._held else 0) + _braces_opened(data)
            self._held += f"{data}\n".encode()
            if self._depth <= 0 and self._held.startswith(b"{"):
                self._emit_held(events)

    def _emit_held(self, events: list[Event]) -> None:
        self._emit(self._held[:-1].decode(), events)
        self._held.clear()

    def _emit(self, payload: str, events: list[Event]) -> None:
        events.append(Event(payload, self._name))
        self._name, self._last_payload = "message", payload


class ObjectLinesDecoder(JsonLinesDecoder):
    """NDJSON, in which an object may also be pretty-printed, as a gateway's error is."""

    _depth = 0

    def parse(self, text: str) -> list[Event]:
        if not self._held and "{\n" not in text:
            return super().parse(text)
        events = []
        for line in text.split("\n")[:-1]:
            if not (self._held or line.endswith("{")):
                events += super().parse(line)
                continue
            self._depth = (self._depth if self._held else 0) + _braces_opened(line)
            self._held += f"{line}\n".encode()
            if self._depth <= 0 or not line:
                events.append(Event(self._held.decode().strip(BLANKS)))
                self._held.clear()
        return events


def _braces_opened(line: str) -> int:
    outside_strings = STRING.sub("", line)
    return outside_strings.count("{") - outside_strings.count("}")
