"""The store inside this process."""

import bisect
from collections import OrderedDict, deque
from collections.abc import Collection

import attrs
import trio

from .errors import TopicFinished
from .store import (
    MAX_HISTORY_SIZE,
    PAGE_EVENTS,
    PAGE_SIZE,
    Draft,
    Entry,
    Listener,
    Page,
    Position,
    TopicPage,
    new_epoch,
)


@attrs.define
class _Topic:
    floor: int
    entries: deque[Entry] = attrs.Factory(deque)
    size: int = 0
    trimmed: bool = False
    expiry: float = 0.0


class MemoryStore:
    def __init__(self, listener: Listener, history: int, ttl: float) -> None:
        self._listener = listener
        self._history = history
        self._ttl = ttl
        self._newest = Position(new_epoch(), 0)
        self._topics: OrderedDict[str, _Topic] = OrderedDict()  # The longest idle first.
        self._expired = 0  # The newest event of any topic that has expired.
        self._claimed: set[str] = set()
        self._first_topic = trio.lowlevel.ParkingLot()

    def newest(self) -> Position:
        return self._newest

    async def append(self, topic: str, drafts: list[Draft], *, keep_all: bool) -> Position:
        await trio.lowlevel.checkpoint()
        if self._done(topic):
            raise TopicFinished(topic)
        state = self._touch(topic)
        for draft in drafts:
            self._newest = Position(self._newest.epoch, self._newest.number + 1)
            entry = Entry.of(topic, self._newest, draft)
            state.entries.append(entry)
            state.size += len(entry.frame)
            self._listener.on_entry(entry)
        keep_all = keep_all or topic in self._claimed
        while state.size > MAX_HISTORY_SIZE or (
            len(state.entries) > self._history and not keep_all
        ):
            oldest = state.entries.popleft()
            state.size -= len(oldest.frame)
            state.floor, state.trimmed = oldest.position.number, True
        return self._newest

    async def read(self, topics: Collection[str], after: int | None) -> Page:
        await trio.lowlevel.checkpoint()
        return Page(self._newest, {topic: self._read(topic, after) for topic in topics})

    def watch(self, topic: str) -> None:
        """The listener hears of every topic anyway."""

    def unwatch(self, topic: str) -> None:
        """As above."""

    async def claim(self, topic: str) -> None:
        await trio.lowlevel.checkpoint()
        if topic in self._claimed or self._done(topic):
            raise TopicFinished(topic)
        self._claimed.add(topic)

    def release(self, topic: str) -> None:
        self._claimed.discard(topic)

    async def expire_idle_topics(self) -> None:
        while True:
            if not self._topics:
                await self._first_topic.park()
            await trio.sleep_until(next(iter(self._topics.values())).expiry)
            while self._topics and next(iter(self._topics.values())).expiry <= trio.current_time():
                if (topic := next(iter(self._topics))) in self._claimed:
                    self._touch(topic)
                else:
                    newest = self._topics.pop(topic).entries[-1]
                    self._expired = max(self._expired, newest.position.number)

    def _touch(self, topic: str) -> _Topic:
        if topic not in self._topics:
            # It may be an expired topic's namesake, whose events are gone.
            self._topics[topic] = _Topic(floor=self._expired)
            self._first_topic.unpark()
        self._topics.move_to_end(topic)
        self._topics[topic].expiry = trio.current_time() + self._ttl
        return self._topics[topic]

    def _done(self, topic: str) -> int | None:
        state = self._topics.get(topic)
        return state.entries[-1].position.number if state and state.entries[-1].done else None

    def _read(self, topic: str, after: int | None) -> TopicPage:
        state = self._topics.get(topic) or _Topic(floor=self._expired)
        start = total = len(state.entries)
        if after is not None:
            start = bisect.bisect(state.entries, after, key=lambda entry: entry.position.number)
        entries, size = [], 0
        for index in range(start, min(start + PAGE_EVENTS, total)):
            entries.append(state.entries[index])
            if (size := size + len(entries[-1].frame)) >= PAGE_SIZE:
                break
        more = start + len(entries) < total
        return TopicPage(entries, more, state.floor, state.trimmed, self._done(topic))
