"""What a stream has delivered, and so whether a new response continues it or starts it over."""

from array import array

from msgspec.structs import replace

from .._wire.event import Event
from .._wire.log import logger
from .._wire.reader import CONTINUE, STOP, Flow
from .mailbox import MAX_BUFFER_SIZE, weigh
from .upstream import Outlet

INHERITED = "\0"
"""Stands in for the id that a response resumes from. No server can send it, so an event with
any other id got that id in this response."""

_OPENING = 128  # How many events are remembered from before the first id,
_REMEMBERED = 1024  # and from after the latest.


class Ledger:
    """A sink in front of the outlet. With `strict`, it keeps a resumed response from repeating.

    Only an id can show that a server started over. Events without one are compared by content:
    with those since the last id, which a resumed response sends again and so are skipped; and with
    those before the first id, which are held until an id tells a greeting from a fresh start.
    """

    def __init__(self, outlet: Outlet, *, strict: bool) -> None:
        self.last: Event | None = None
        self.unterminated: Event | None = None
        self.started_over = False
        self._outlet = outlet
        self._strict = strict
        self._first_id: str | None = None
        self._opening = array("q")  # Hashes of the events before the first id,
        self._opening_noted = False
        self._tail: list[int] = []  # and of those with the latest id; 0 if none brought it.
        self._tail_id = ""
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
        if resumed_from != self._tail_id:
            self._tail, self._tail_id = [0], resumed_from
        self._awaited = self._tail[::-1] if self._strict and resumed_from else []
        self._bringer = self._awaited.pop() if self._awaited else 0
        self._held: list[Event] = []
        self._holding = self._strict and self._first_id is not None

    def absorb(self, event: Event) -> Flow:
        # Only the end of a response comes singly. Whether it counts depends on what follows.
        self.unterminated = self._relabel(event)
        return CONTINUE

    def absorb_all(self, events: list[Event]) -> Flow:
        if self._screening and not (events := self._screen(events)):
            return STOP if self.started_over else CONTINUE
        self.last = last = events[-1]
        if self._first_id is None and (last.id or not self._opening_noted):
            self._note_opening(events)
        if last.id and self._strict:
            self._note_tail(events)
        flow = self._outlet.absorb_all(events)
        return STOP if self.started_over else flow

    def _screen(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for position, event in enumerate(events):
            has_own_id = event.id != INHERITED
            if event.id == self._first_id:
                if self._strict:
                    self.started_over = True
                    return passed
                logger.warning("the server ignored Last-Event-ID and started over: events repeat")
            if has_own_id and self._first_id is None:
                self._first_id = event.id or None
            if has_own_id and (event.id != self._resumed_from or not self._strict):
                self._screening = False
                return [*passed, *self._release(), *events[position:]]

            content = _hash(event)
            if self._awaited and self._awaited[-1] == content:
                self._awaited.pop()
            elif has_own_id and content == self._bringer:  # It resumes at the id, not after it.
                self._bringer = 0
            elif self._holding and not has_own_id and self._continues_opening(content):
                self._held.append(self._relabel(event))
            else:
                passed += [*self._release(), self._relabel(event)]
        return passed

    def _continues_opening(self, content: int) -> bool:
        held = self._held
        matches = len(held) < len(self._opening) and self._opening[len(held)] == content
        return matches and weigh(held) < MAX_BUFFER_SIZE

    def _release(self) -> list[Event]:
        held, self._held, self._holding = self._held, [], False
        return held

    def _note_opening(self, events: list[Event]) -> None:
        for event in events:
            if event.id and event.id != self._resumed_from:
                self._first_id = event.id
                return
            if not self._opening_noted:
                # Heartbeats are not worth holding back.
                content = _hash(event)
                self._opening_noted = (
                    content in self._opening[-1:] or len(self._opening) == _OPENING
                )
                self._opening.extend([] if self._opening_noted else [content])

    def _note_tail(self, events: list[Event]) -> None:
        id, start = events[-1].id, len(events) - 1
        while start and events[start - 1].id == id:
            start -= 1
        if start or id != self._tail_id:
            self._tail, self._tail_id = [], id
        self._tail += map(_hash, events[start : start + _REMEMBERED - len(self._tail)])

    def _relabel(self, event: Event) -> Event:
        return replace(event, id=self._resumed_from) if event.id == INHERITED else event


def _hash(event: Event) -> int:
    return hash((event.event, event.data))
