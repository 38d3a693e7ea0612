"""Ids that do not come from an `id:` line: from `Source(cursor=)`, or from a custom decoder."""

from collections.abc import Callable

from msgspec.structs import replace

from .._wire.decoders import Decoder
from .._wire.event import Event


class IdTracker(Decoder):
    """Stands in for `framing`, so that streams with ordinary ids pay nothing for these.

    This one follows the ids of a decoder that sets them on its events alone.
    """

    def __init__(self, framing: Decoder) -> None:
        super().__init__(max_event_size=framing.max_event_size)
        self.framing = framing

    @property
    def unfinished_line(self) -> bytes:
        return self.framing.unfinished_line

    def parse(self, text: str) -> list[Event]:
        return self.push(text)

    def push_bytes(self, chunk: bytes) -> list[Event]:
        framing = self.framing
        before = framing.last_event_id
        events = framing.push_bytes(chunk)
        self.retry, self.failure = framing.retry, framing.failure
        if framing.last_event_id is not before:
            self.last_event_id = framing.last_event_id
        else:
            own = (event.id for event in reversed(events) if event.id and event.id is not before)
            self.last_event_id = next(own, self.last_event_id)
        return events

    def flush(self) -> Event | None:
        event = self.framing.flush()
        self.retry = self.framing.retry
        return event and replace(event, id=self.last_event_id)

    def reset(self, last_event_id: str = "") -> None:
        self.last_event_id, self.framing.retry = last_event_id, None
        self.framing.reset(last_event_id)


class CursorTracker(IdTracker):
    """This one asks `cursor` for the id of each whole event."""

    def __init__(self, framing: Decoder, cursor: Callable[[Event], str | int | None]) -> None:
        super().__init__(framing)
        self._cursor = cursor

    def push_bytes(self, chunk: bytes) -> list[Event]:
        framing, cursor, last = self.framing, self._cursor, self.last_event_id
        events = framing.push_bytes(chunk)
        self.retry, self.failure = framing.retry, framing.failure
        identified = []
        try:
            for event in events:
                if (id := cursor(event)) is not None:
                    last = (id if type(id) is str else _as_text(id)) or last
                identified.append(replace(event, id=last))
        except Exception as error:
            if not identified:
                raise
            self.failure = error  # The events before it come first, wherever the read ended.
        self.last_event_id = last
        return identified


def _as_text(id: object) -> str:
    if isinstance(id, bool) or not isinstance(id, str | int):
        raise TypeError(f"cursor must return a str, an int or None, not {type(id).__name__}")
    return str(id)
