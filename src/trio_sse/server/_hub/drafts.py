"""Turning what is published into what is stored.

A note is a frame of comments and `retry:` lines. It is stored and numbered as an event is, so it
keeps its place among the events in every process and in a replay.
"""

import re

from ..._wire import frames
from ..._wire.decoders import SseDecoder
from ..._wire.errors import EventTooLarge
from ..._wire.event import Event
from .._producer import as_frames
from .store import Draft, Entry

MAX_EVENT_SIZE = 1024 * 1024
_FOR_FIELD_NAMES = len("data: \n\n")
_NOTE_LINE = re.compile(rb":|retry: ?[0-9]+[\r\n]")
_NOTE_STARTS = b":", b"retry:"


def drafts_of(item: Event | bytes) -> list[Draft]:
    """Raises `EventTooLarge`, and `TypeError` or `ValueError` for what is not whole frames."""
    if isinstance(item, Event):
        return [_event_draft(item)]
    drafts: list[Draft] = []
    decoder = SseDecoder()
    notes: list[bytes] = []
    fields: list[bytes] = []
    for line in as_frames(item).splitlines(keepends=True):
        if _NOTE_LINE.match(line):
            notes.append(line.rstrip(b"\r\n"))
            continue
        fields.append(line)
        if line[0] in b"\r\n":
            if notes and not (drafts and drafts[-1].done):  # Nobody reads on after a done.
                drafts.append(_note_draft(notes))
            drafts += map(_event_draft, decoder.push_bytes(b"".join(fields)))
            notes, fields = [], []
    return drafts


def count_events(drafts: list[Draft]) -> int:
    return sum(not draft.body.startswith(_NOTE_STARTS) for draft in drafts)


def is_note(entry: Entry) -> bool:
    return entry.frame.startswith(_NOTE_STARTS, entry.frame.index(b"\n") + 1)


def _event_draft(event: Event) -> Draft:
    start = event.data[: MAX_EVENT_SIZE + 1]  # Enough to tell, without encoding a huge one.
    return _checked(frames.encode(Event(start, event.event)), done=event.event == "done")


def _note_draft(lines: list[bytes]) -> Draft:
    return _checked(b"\n".join(lines) + b"\n\n", done=False)


def _checked(body: bytes, *, done: bool) -> Draft:
    if len(body) > MAX_EVENT_SIZE + _FOR_FIELD_NAMES:
        raise EventTooLarge(MAX_EVENT_SIZE, "publish a link to it, or split it up")
    return Draft(body, done)
