"""The store inside this process."""

import bisect
import heapq
import math
from collections import OrderedDict, deque
from collections.abc import Collection

import attrs
import trio

from .errors import TopicFinished
from .store import (
    DEFAULT_HISTORY,
    DEFAULT_TTL,
    MAX_HISTORY_SIZE,
    Draft,
    Entry,
    Listener,
    Page,
    Position,
    TopicPage,
    new_epoch,
    page_limits,
)

_STEP = 4  # Entries that one topic gives before the others get a turn.


@attrs.define
class _Topic:
    floor: int
    entries: deque[Entry] = attrs.Factory(deque)
    size: int = 0
    trimmed: bool = False
    expiry: float = 0.0

    def trim(self, history: float) -> None:
        while self.size > MAX_HISTORY_SIZE or len(self.entries) > history:
            oldest = self.entries.popleft()
            self.size -= len(oldest.frame)
            self.floor, self.trimmed = oldest.position.number, True


class MemoryStore:
    def __init__(self, listener: Listener, history: int | None, ttl: float | None) -> None:
        self._listener = listener
        self._history = history or DEFAULT_HISTORY
        self._ttl = ttl or DEFAULT_TTL
        self._newest = Position(new_epoch(), 0)
        self._topics: OrderedDict[str, _Topic] = OrderedDict()  # The longest idle first.
        self._expired = 0  # The newest event of any topic that has expired.
        self._claimed: set[str] = set()
        self._first_topic = trio.lowlevel.ParkingLot()

    def is_connected(self) -> bool:
        return True

    def newest(self) -> Position:
        return self._newest

    async def append(
        self, topics: tuple[str, ...], drafts: list[Draft], *, keep_all: bool
    ) -> Position:
        await trio.lowlevel.checkpoint()
        await self._listener.wait_for_room()
        for topic in topics:
            if self._done(topic):
                raise TopicFinished(topic)
        states = {topic: self._touch(topic) for topic in topics}
        for draft in drafts:
            self._newest = Position(self._newest.epoch, self._newest.number + 1)
            frame = draft.frame(self._newest)
            for topic, state in states.items():
                entry = Entry(topic, self._newest, frame, draft.done)
                state.entries.append(entry)
                state.size += len(frame)
                self._listener.on_entry(entry)
        for topic, state in states.items():
            state.trim(math.inf if keep_all or topic in self._claimed else self._history)
        return self._newest

    async def read(self, topics: Collection[str], after: int | None) -> Page:
        await trio.lowlevel.checkpoint()
        states = {topic: self._topics.get(topic) or _Topic(floor=self._expired) for topic in topics}
        found = _next_entries(list(states.values()), math.inf if after is None else after)
        pages = {}
        for (topic, state), entries in zip(states.items(), found, strict=True):
            more = bool(entries) and entries[-1] is not state.entries[-1]
            pages[topic] = TopicPage(entries, more, state.floor, state.trimmed, self._done(topic))
        return Page(self._newest, pages)

    async def latest(self, topics: Collection[str]) -> Page:
        page = await self.read(topics, None)
        for topic in page.topics.keys() & self._topics.keys():
            page.topics[topic].entries.append(self._topics[topic].entries[-1])
        return page

    def watch(self, topic: str) -> None:
        """The listener hears of every topic anyway."""

    def unwatch(self, topic: str) -> None:
        """The listener ignores the topics that it does not want."""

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


def _next_entries(topics: list[_Topic], after: float) -> list[list[Entry]]:
    """A page is of use only as far as every topic has come, so the one furthest behind goes on."""
    starts = [bisect.bisect(t.entries, after, key=lambda e: e.position.number) for t in topics]
    found: list[list[Entry]] = [[] for _ in topics]
    behind = [(0, index) for index in range(len(topics))]  # A heap, by the last number found.
    events, size = page_limits(len(topics))
    while behind and events > 0 and size > 0:
        reached, index = heapq.heappop(behind)
        kept, entries = topics[index].entries, found[index]
        start = starts[index] + len(entries)
        if not reached:  # Every topic's first entry is free: it shows how far the page is whole.
            entries += [kept[start]] if start < len(kept) else []
        else:
            for at in range(start, min(start + (_STEP if behind else events), len(kept))):
                entries.append(entry := kept[at])
                events, size = events - 1, size - len(entry.frame)
                if size <= 0:
                    break
        if starts[index] + len(entries) < len(kept):
            heapq.heappush(behind, (entries[-1].position.number, index))
    return found
