"""Entries on their way to subscribers."""

import functools
import json

import attrs
import trio

from ..._wire import frames
from ..._wire.decoders import SseDecoder
from .drafts import is_note
from .event import HubEvent
from .store import Entry, Position


class Batch:
    """Entries in order. All subscribers share its frames and its events."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self.frames = b"".join([entry.frame for entry in entries])
        self.event_count = sum(not is_note(entry) for entry in entries)
        self.has_done = any(entry.done for entry in entries)
        self.made_at = trio.current_time()  # Spares each delivery a look at the clock.
        self.goes_on_from: Position | None = None
        """A subscriber at this very position can be given the whole batch, with no checks."""

    @functools.cached_property
    def events(self) -> list[HubEvent]:
        topics = [entry.topic for entry in self.entries if not is_note(entry)]
        events = zip(SseDecoder().push_bytes(self.frames), topics, strict=True)
        return [HubEvent(event.data, event.event, event.id, topic) for event, topic in events]


def as_topic_done(entry: Entry) -> Entry:
    """Rename a `done`, and name its topic in the data, which is all that a browser can see."""
    (done,) = SseDecoder().push_bytes(entry.frame)
    try:
        data = json.loads(done.data)
        fields = data if isinstance(data, dict) and "topic" not in data else {"data": data}
        frame = frames.event("topic-done", {**fields, "topic": entry.topic})
    except (ValueError, RecursionError):
        frame = frames.event("topic-done", {"data": done.data, "topic": entry.topic})
    return attrs.evolve(entry, frame=f"id: {entry.position}\n".encode() + frame)
