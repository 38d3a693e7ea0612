"""Hashes of what a stream has delivered: its first 128 events, and its last 1,024."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter

from .._wire.event import Event

FIRST, LAST = 128, 1024


def _content(event: Event) -> int:
    return hash((event.event, event.data))


class History:
    def __init__(self) -> None:
        self.events = array("q")
        """Of the id, name and data of each event that has an id."""
        self.contents = array("q")
        """Of the name and data of each event that brought no new id."""
        self.doubts = array("q")
        """As `events`, of those that were delivered as possible repeats."""
        self.forgotten = 0
        self.first_id: str | None = None
        self.opening = 0
        """How many events came before the first id."""
        self.replayable = FIRST
        """How many of the first `events` a full replay must hold: not a response's greetings."""
        self.newest: int | None = None
        self.last_id = ""
        self.with_last_id = 0

    def add(self, events: list[Event]) -> None:
        """Remember new events, whose ids were set by the response that brought them."""
        if self.first_id is None:
            for event in events:
                if event.id:
                    self.first_id = event.id
                    break
                self.opening += 1
        self._remember(events)
        if events[-1].id:
            self.newest = self.events[-1]

    def add_before_id(self, event: Event) -> None:
        """Remember a new event that came before its response's first id."""
        self.opening += self.first_id is None
        self.replayable -= bool(event.id) and len(self.events) < FIRST
        self.last_id = event.id
        self._remember([event])

    def add_doubt(self, event: Event) -> None:
        if event.id and (key := hash(event)) not in self.doubts:
            self.doubts.append(key)
            del self.doubts[:-FIRST]

    def opens_with(self, event: Event, position: int) -> bool:
        """Whether the stream had this event at this position, before its first id."""
        return position < min(self.opening, FIRST) and self.contents[position] == _content(event)

    def _remember(self, events: list[Event]) -> None:
        whole, contents = self.events, self.contents
        last_id, count = self.last_id, self.with_last_id
        for event in events:
            if id := event.id:
                whole.append(hash(event))
            if id == last_id or not id:
                contents.append(hash((event.event, event.data)))
                count += 1
            else:
                last_id, count = id, 1
        self.last_id, self.with_last_id = last_id, count
        if len(whole) > FIRST + LAST:
            self.forgotten += len(whole) - FIRST - LAST
            del whole[FIRST:-LAST]
        if len(contents) > FIRST + LAST:
            del contents[FIRST:-LAST]


class Recall:
    """A history as it stood when a response began, for matching that response against."""

    def __init__(self, history: History) -> None:
        # Sorted arrays take a tenth of the memory of sets, and a quiet feed may hold them for long.
        self._events = array("q", sorted(history.events))
        self._contents = array("q", sorted(history.contents))
        self._doubts = history.doubts[:]
        self._newest = history.newest
        self._matched: Counter[int] = Counter()
        self._last_id = history.last_id
        self._forgotten_of_last_id = history.with_last_id - LAST if history.forgotten else 0
        self.forgotten = history.forgotten
        self.matches = 0
        self.caught_up = False
        """Whether the newest event has been matched."""

    def match(self, event: Event) -> bool:
        """Whether `event` was delivered, and more often than this response has had it."""
        key = hash(event)
        unmatched = _count(self._events, key) - self._matched[key]
        if unmatched:
            self._matched[key] += 1
            self.matches += 1
            self.caught_up |= key == self._newest and unmatched == 1
        return unmatched > 0

    def resembles(self, event: Event) -> bool:
        """Whether an event with no id of its own may have been delivered."""
        known = _count(self._contents, _content(event)) or _count(self._events, hash(event))
        return bool(known) or self.doubts(event)

    def doubts(self, event: Event) -> bool:
        """Whether an event that did not `match` may have been delivered all the same."""
        if event.id == self._last_id and self._forgotten_of_last_id > 0 and not self.caught_up:
            self._forgotten_of_last_id -= 1
            return True
        return hash(event) in self._doubts


def _count(hashes: "array[int]", key: int) -> int:
    return bisect_right(hashes, key) - bisect_left(hashes, key)
