"""Reading the store for subscribers, so that a crowd costs little more than one of them.

Subscribers to the same topics share a shelf of recent reads for as long as any of them is reading.
A read that began after a subscriber asked is as good as its own. An older one still holds true
events, but says nothing of what is newest, so the subscriber has to read on after it.
"""

import bisect
import contextlib
import enum
import functools
from collections import deque
from collections.abc import Iterable, Iterator

import attrs
import trio

from .batch import Batch
from .drafts import is_note
from .store import Entry, Page, Position, Store

# Serving only so many at a time keeps the scheduler's turns short, and the queue at Redis too.
# A publish has to get through both.
_AT_ONCE = 32
_SHELF_READS = 64
_SHELF_SIZE = 8 * 1024 * 1024
_SHELF_LIFE = 5.0  # Seconds.


class Ask(enum.Enum):
    """What can be read besides the events after a position."""

    STATES = enum.auto()
    LATEST = enum.auto()


Question = Position | Ask


@attrs.define(eq=False)
class Read:
    """One answer of the store, with its topics' entries merged."""

    question: Question
    serial: int
    page: Page
    at: float = attrs.Factory(trio.current_time)

    @functools.cached_property
    def covered(self) -> Position:
        """Where it stops: a topic that has more may have events before the others' last ones."""
        limits = (topic.entries[-1].position for topic in self.page.topics.values() if topic.more)
        return min(limits, default=self.page.newest)

    @functools.cached_property
    def is_last(self) -> bool:
        return not any(topic.more for topic in self.page.topics.values())

    @functools.cached_property
    def batch(self) -> Batch:
        entries = (entry for topic in self.page.topics.values() for entry in topic.entries)
        return Batch(_merged(entry for entry in entries if entry.position <= self.covered))

    @functools.cached_property
    def size(self) -> int:
        return sum(len(e.frame) for topic in self.page.topics.values() for e in topic.entries)

    def goes_on_from(self, position: Position) -> bool:
        """Whether it holds the next events after `position`."""
        entries = self.batch.entries
        if not (isinstance(self.question, Position) and entries):
            return False
        if not self.question.epoch == position.epoch == self.covered.epoch:
            return False
        if self.question == position:
            return True
        # Of any other number than a stored event's, only the store knows whether it was lost.
        index = bisect.bisect_left(entries, position, key=lambda entry: entry.position)
        return index < len(entries) - 1 and entries[index].position == position


class Shelf:
    """The recent reads of one set of topics."""

    def __init__(self, store: Store, topics: tuple[str, ...], turns: trio.Semaphore) -> None:
        self.readers = 0
        self._store = store
        self._topics = topics
        self._turns = turns
        self._reads: deque[Read] = deque()
        self._begun = 0
        self._under_way: dict[Question, trio.Event] = {}

    async def read(self, question: Question) -> tuple[Read, bool]:
        """Return an answer, and whether the store was asked for it after this call began."""
        asked = self._begun
        while True:
            async with self._turns:
                if read := self._find(question, asked):
                    return read, read.serial > asked
                if (under_way := self._under_way.get(question)) is None:
                    return await self._fetch(question), True
            await under_way.wait()  # Without a turn, or one stuck read could hold them all.

    def _find(self, question: Question, asked: int) -> Read | None:
        oldest = trio.current_time() - _SHELF_LIFE
        for read in reversed(self._reads):
            if read.question == question and read.serial > asked:
                return read
            if isinstance(question, Position) and read.at > oldest and read.goes_on_from(question):
                return read
        return None

    async def _fetch(self, question: Question) -> Read:
        serial = self._begun = self._begun + 1
        self._under_way[question] = trio.Event()
        try:
            if question is Ask.LATEST:
                page = await _latest_events(self._store, self._topics)
            else:
                after = question.number if isinstance(question, Position) else None
                page = await self._store.read(self._topics, after)
        finally:  # If this reader is cancelled, one of those that wait takes over.
            self._under_way.pop(question).set()
        read = Read(question, serial, page)
        if self.readers > 1:
            self._keep(read)
        return read

    def _keep(self, read: Read) -> None:
        reads = self._reads
        while len(reads) >= _SHELF_READS or sum(kept.size for kept in reads) > _SHELF_SIZE:
            reads.popleft()
        reads.append(read)


class History:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._turns = trio.Semaphore(_AT_ONCE)
        self._shelves: dict[tuple[str, ...], Shelf] = {}

    def newest(self) -> Position | None:
        return self._store.newest()

    @contextlib.contextmanager
    def shelf(self, topics: tuple[str, ...]) -> Iterator[Shelf]:
        if topics not in self._shelves:
            self._shelves[topics] = Shelf(self._store, topics, self._turns)
        shelf = self._shelves[topics]
        shelf.readers += 1
        try:
            yield shelf
        finally:
            shelf.readers -= 1
            if not shelf.readers:
                del self._shelves[topics]


def _merged(entries: Iterable[Entry]) -> list[Entry]:
    """Put entries in order. Of an event on several topics, the first topic's copy stays."""
    by_number: dict[int, Entry] = {}
    for entry in entries:
        by_number.setdefault(entry.position.number, entry)
    return [by_number[number] for number in sorted(by_number)]


async def _latest_events(store: Store, topics: tuple[str, ...]) -> Page:
    page = await store.latest(topics)
    found = {}
    for name, topic in page.topics.items():
        entries = topic.entries
        if entries and is_note(entries[-1]):
            entries = await _event_before(store, entries[-1])
        found[name] = attrs.evolve(topic, entries=entries, more=False)
    return Page(page.newest, found)


async def _event_before(store: Store, note: Entry) -> list[Entry]:
    """Return the topic's last event before a note, or none. A store reads only forwards."""
    events: list[Entry] = []
    after = 0
    while True:
        page = await store.read([note.topic], after)
        if page.newest.epoch != note.position.epoch:
            return []
        topic = page.topics[note.topic]
        earlier = [e for e in topic.entries if e.position < note.position and not is_note(e)]
        events = earlier[-1:] or events
        if not topic.more or topic.entries[-1].position >= note.position:
            return events
        after = topic.entries[-1].position.number
