"""Hashes of what a stream has delivered: its first 128 events, and its last 1,024."""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from operator import attrgetter

from .._wire.event import Event

FIRST, LAST = 128, 1024

_id_of, _content_of = attrgetter("id"), attrgetter("event", "data")


class History:
    def __init__(self) -> None:
        self.events = array("q")
        """Of the id, name and data of each event that has an id."""
        self.forgotten = 0
        """How many have been dropped from the middle of `events`."""
        self.contents = array("q")
        """Of the name and data of each event that brought no new id."""
        self.doubts = array("q")
        """As `events`, of those that were delivered as possible repeats but may have been new."""
        self.first_ids = array("q")
        """Of the ids that the server set on the first events."""
        self.opening = 0
        """How many events came before the first id."""
        self.last_id = ""
        self.with_last_id = 0

    def add(self, events: list[Event], carried: bool = False) -> None:
        """Remember new events. Their id is `carried` if an earlier response set it."""
        whole, contents = self.events, self.contents
        if any(map(_id_of, events)):
            self._add_with_ids(events, carried)
        else:  # The same, with no loop in Python.
            contents.extend(map(hash, map(_content_of, events)))
            self.with_last_id += len(events)
            self.last_id = "" if carried else self.last_id
            self.opening += 0 if self.first_ids else len(events)
        if len(whole) > FIRST + LAST:
            self.forgotten += len(whole) - FIRST - LAST
            del whole[FIRST:-LAST]
        if len(contents) > FIRST + LAST:
            del contents[FIRST:-LAST]

    def _add_with_ids(self, events: list[Event], carried: bool) -> None:
        if (room := FIRST - len(self.events)) > 0 or not self.first_ids:
            for event in events:
                if event.id and not carried:
                    self.first_ids.append(hash(event.id))
                    if (room := room - 1) <= 0:
                        break
                elif not self.first_ids:
                    self.opening += 1
        self.events.extend(map(hash, filter(_id_of, events)))
        last_id, count = events[0].id if carried else self.last_id, self.with_last_id
        for event in events:
            if (id := event.id) == last_id or not id:
                self.contents.append(hash(_content_of(event)))
                count += 1
            else:
                last_id, count = id, 1
        self.last_id, self.with_last_id = last_id, count

    def add_doubt(self, event: Event) -> None:
        self.doubts.append(hash(event))
        del self.doubts[:-LAST]

    def opens_with(self, event: Event, position: int) -> bool:
        """Whether this may be the event that the stream had at `position`, before its first id."""
        return position < self.opening and (
            position >= FIRST or self.contents[position] == _content(event)
        )


class _Tally:
    """Hashes, each of which can be taken as often as it is there."""

    def __init__(self, hashes: "array[int]") -> None:
        # A sorted array takes a tenth of the memory of a set, and a quiet feed holds it for long.
        self._hashes = array("q", sorted(hashes))
        self.taken: Counter[int] = Counter()

    def left(self, key: int) -> int:
        return bisect_right(self._hashes, key) - bisect_left(self._hashes, key) - self.taken[key]

    def take(self, key: int) -> bool:
        if found := self.left(key) > 0:
            self.taken[key] += 1
        return found


class Recall:
    """A history as it stood when a response began, for matching that response against.

    Each `take_` method accounts for one delivery, so an event matches as often as it came.
    """

    def __init__(self, history: History) -> None:
        self._events = _Tally(history.events)
        self._contents = _Tally(history.contents)
        self._doubts = _Tally(history.doubts)
        self._newest = history.events[-1] if history.events else 0
        self._end_of_first = history.first_ids[-1] if history.first_ids else 0
        self._last_id = history.last_id
        self._forgotten_of_last_id = min(history.with_last_id - LAST, history.forgotten)
        self._forgotten = history.forgotten
        self.rewind()
        # Until the response sets an id, it cannot be repeating the event that brought the last.
        self._brought_last_id = 0
        if 0 < history.with_last_id <= min(LAST, len(history.events)):
            self._brought_last_id = history.events[-history.with_last_id]
            self._events.take(self._brought_last_id)

    def rewind(self) -> None:
        """Put back all that was taken."""
        self._events.taken.clear()
        self._doubts.taken.clear()
        self._forgotten_taken = 0
        self._is_past_the_first = False

    @property
    def caught_up(self) -> bool:
        """Whether the newest event has been taken."""
        return not self._events.left(self._newest)

    def resembles(self, event: Event) -> bool:
        """Whether an event with no id of its own may have been delivered, under whatever id."""
        return self._contents.left(_content(event)) > 0 or hash(event) == self._brought_last_id

    def doubts(self, event: Event) -> bool:
        """Whether `take_doubt` would find `event`."""
        return self._doubts.left(hash(event)) > 0

    def take_repeat(self, event: Event) -> bool:
        """Whether `event` was delivered."""
        found = self._events.take(hash(event))
        self._is_past_the_first |= found and hash(event.id) == self._end_of_first
        return found

    def take_doubt(self, event: Event) -> bool:
        """Whether `event` has led an earlier response, as a possible repeat."""
        return self._doubts.take(hash(event))

    def take_from_last_id(self, event: Event) -> bool:
        """Whether `event` may be one of more than are remembered that had the last id."""
        found = event.id == self._last_id and self._forgotten_taken < self._forgotten_of_last_id
        self._forgotten_taken += found
        return found

    def take_from_the_middle(self) -> bool:
        """Whether a replay from the start has come to the events that were forgotten."""
        found = (
            self._is_past_the_first
            and self._forgotten_taken < self._forgotten
            and not self.caught_up
            # Fewer were a snapshot. A replay may lack some too, such as pings.
            and self._events.taken.total() >= FIRST // 2
        )
        self._forgotten_taken += found
        return found


def _content(event: Event) -> int:
    return hash(_content_of(event))
