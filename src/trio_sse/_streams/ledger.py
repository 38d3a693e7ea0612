"""What a stream has delivered, and so whether a new response continues it or starts it over."""

import attrs

from .._wire.event import Event
from .._wire.log import logger
from .._wire.reader import CONTINUE, STOP, Flow
from .upstream import Outlet

INHERITED = "\0"
"""Stands in for the id that a response resumes from. No server can send it, so an event with
any other id got that id in this response."""

_OPENING_EVENTS = 64
_OPENING_SIZE = 1024 * 1024


class Ledger:
    """A sink in front of the outlet. With `strict`, it stops a response that starts over."""

    def __init__(self, outlet: Outlet, *, strict: bool) -> None:
        self.last: Event | None = None
        self.unterminated: Event | None = None
        self.started_over = False
        self._outlet = outlet
        self._strict = strict
        self._first_id: str | None = None
        self._opening: list[int] = []  # Hashes of the events before the first id.
        self._opening_size = 0
        self._opening_cut_short = False
        self.begin("")

    @property
    def said_done(self) -> bool:
        last = self.unterminated or self.last
        return last is not None and (last.event == "done" or last.data.strip() == "[DONE]")

    def begin(self, resumed_from: str) -> None:
        """Get ready for a new response."""
        self.unterminated = None
        self._resumed_from = resumed_from
        self._screening = bool(resumed_from)
        # Events that may be a greeting on every connection, or the start of a repeat.
        self._held: list[Event] | None = [] if self._strict and self._opening else None

    def absorb(self, event: Event) -> Flow:
        # Only the end of a response comes singly. Whether it counts depends on what follows.
        self.unterminated = self._relabel(event) if event.id == INHERITED else event
        return CONTINUE

    def absorb_all(self, events: list[Event]) -> Flow:
        if self._screening:
            events = self._screen(events)
            if not events:
                return STOP if self.started_over else CONTINUE
        elif self._first_id is None and (events[-1].id or not self._opening_cut_short):
            self._note_opening(events)
        self.last = events[-1]
        return self._outlet.absorb_all(events)

    def _screen(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for position, event in enumerate(events):
            if event.id != INHERITED:
                return self._judge(passed, events[position:])
            event = self._relabel(event)
            held = self._held
            if held is not None and self._opening[len(held) : len(held) + 1] == [_hash(event)]:
                held.append(event)
                if self._opening_cut_short and len(held) == len(self._opening):
                    self.started_over = True
                    return []
            else:
                passed += [*(held or ()), event]
                self._held = None
                self._note_idless(event)
        return passed

    def _judge(self, passed: list[Event], events: list[Event]) -> list[Event]:
        """Decide by the first event that has an id of its own."""
        self._screening = False
        if events[0].id == self._first_id:
            if self._strict:
                self.started_over = True
                return passed
            logger.warning("the server ignored Last-Event-ID and started over: events repeat")
        elif events[0] == self.last and self._strict:  # It resumes at the id, not after it.
            events = events[1:]
        elif self._first_id is None:
            self._first_id = events[0].id
        return [*(self._held or ()), *passed, *events]

    def _note_opening(self, events: list[Event]) -> None:
        for event in events:
            if event.id:
                self._first_id = event.id
                return
            self._note_idless(event)

    def _note_idless(self, event: Event) -> None:
        if self._first_id is None and not self._opening_cut_short:
            self._opening.append(_hash(event))
            self._opening_size += len(event.data)
            self._opening_cut_short = (
                len(self._opening) == _OPENING_EVENTS or self._opening_size > _OPENING_SIZE
            )

    def _relabel(self, event: Event) -> Event:
        return attrs.evolve(event, id=self._resumed_from)


def _hash(event: Event) -> int:
    return hash((event.event, event.data))
