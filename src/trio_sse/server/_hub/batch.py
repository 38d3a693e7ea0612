"""Entries on their way to subscribers."""

import functools
import json

import attrs

from ..._wire import frames
from ..._wire.decoders import SseDecoder
from .drafts import is_note
from .event import HubEvent
from .store import Entry, Position


@attrs.define(eq=False)
class Batch:
    """Entries in order. All subscribers share its frames and its events."""

    entries: list[Entry]

    @functools.cached_property
    def first(self) -> Position:
        return self.entries[0].position

    @functools.cached_property
    def last(self) -> Position:
        return self.entries[-1].position

    @functools.cached_property
    def frames(self) -> bytes:
        return b"".join([entry.frame for entry in self.entries])

    @functools.cached_property
    def events(self) -> list[HubEvent]:
        topics = [entry.topic for entry in self.entries if not is_note(entry)]
        events = zip(SseDecoder().push_bytes(self.frames), topics, strict=True)
        return [HubEvent(event.data, event.event, event.id, topic) for event, topic in events]

    @functools.cached_property
    def event_count(self) -> int:
        return sum(not is_note(entry) for entry in self.entries)

    @functools.cached_property
    def has_done(self) -> bool:
        return any(entry.done for entry in self.entries)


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
