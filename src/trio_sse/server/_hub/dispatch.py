"""Handing live events to subscribers, a burst at a time."""

import itertools
import time
from collections.abc import Iterator
from typing import Protocol

import trio

from .batch import Batch
from .store import PAGE_EVENTS, PAGE_SIZE, Entry, Position, Store

_LONGEST_BURST = 0.005
_LONGEST_TURN = 0.001
_STEP = 32  # Deliveries between two looks at the clock.
_BYTES_PER_TURN = 1024 * 1024  # Large frames are written in the next turn, which the clock misses.


class Recipient(Protocol):
    """What the dispatcher needs of a subscriber."""

    topics: tuple[str, ...]

    def deliver(self, batch: Batch) -> None: ...

    def fall_behind(self, heard_up_to: Position | None) -> None: ...

    def end(self, why: Exception | None) -> None: ...


class Dispatcher:
    """The store's listener. A write costs far more than an event, so a burst goes out as one."""

    store: Store

    def __init__(self) -> None:
        self._closed: Exception | None = None
        self._subscribers: dict[str, dict[Recipient, None]] = {}
        self._burst: list[Entry] = []
        self._burst_size = 0
        self._heard_up_to: Position | None = None
        self._broadcast: Iterator[int] = iter(())  # Each step serves some more subscribers.
        self._first_entry = trio.lowlevel.ParkingLot()
        self._room = trio.lowlevel.ParkingLot()

    def register(self, subscriber: Recipient) -> None:
        if self._closed:
            return subscriber.end(self._closed)
        for topic in subscriber.topics:
            if topic not in self._subscribers:
                self._subscribers[topic] = {}
                self.store.watch(topic)
            self._subscribers[topic][subscriber] = None

    def unregister(self, subscriber: Recipient) -> None:
        for topic in subscriber.topics:
            if subscriber in (subscribers := self._subscribers.get(topic, {})):
                del subscribers[subscriber]
                if not subscribers:
                    del self._subscribers[topic]
                    self.store.unwatch(topic)

    def count_subscribers(self) -> dict[str, int]:
        return {topic: len(subscribers) for topic, subscribers in self._subscribers.items()}

    def on_entry(self, entry: Entry) -> None:
        if entry.topic in self._subscribers:
            self._first_entry.unpark()
            self._burst.append(entry)
            self._burst_size += len(entry.frame)

    @property
    def full(self) -> bool:
        return len(self._burst) >= PAGE_EVENTS or self._burst_size >= PAGE_SIZE

    async def wait_for_room(self) -> None:
        while self.full:
            await self._room.park()

    def on_progress(self, position: Position) -> None:
        self._heard_up_to = position

    def on_break(self) -> None:
        self._flush()
        for subscriber in self._everyone():
            subscriber.fall_behind(self._heard_up_to)
        self._heard_up_to = None

    def close(self, why: Exception) -> None:
        self._flush()
        self._closed = why
        for subscriber in self._everyone():
            subscriber.end(why)

    async def run(self) -> None:
        while True:
            if not self._burst:
                await self._first_entry.park()
            # A burst lasts for as long as each turn of the scheduler adds to it.
            count, deadline = -1, trio.current_time() + _LONGEST_BURST
            while count < len(self._burst) and not self.full and trio.current_time() < deadline:
                count = len(self._burst)
                await trio.lowlevel.checkpoint()
                await trio.lowlevel.checkpoint()
            self._broadcast = self._deliver(self._take_burst())
            await self._finish_broadcast()

    async def _finish_broadcast(self) -> None:
        started, handed_over = time.perf_counter(), 0
        for size in self._broadcast:
            handed_over += size
            if handed_over >= _BYTES_PER_TURN or time.perf_counter() - started >= _LONGEST_TURN:
                await trio.lowlevel.checkpoint()
                started, handed_over = time.perf_counter(), 0
        await trio.lowlevel.checkpoint()

    def _everyone(self) -> set[Recipient]:
        return set().union(*self._subscribers.values())

    def _flush(self) -> None:
        """Deliver everything at once, the rest of a broadcast first."""
        for _ in itertools.chain(self._broadcast, self._deliver(self._take_burst())):
            pass

    def _take_burst(self) -> list[Entry]:
        burst, self._burst, self._burst_size = self._burst, [], 0
        self._room.unpark_all()
        return burst

    def _deliver(self, burst: list[Entry]) -> Iterator[int]:
        """Yield the bytes that each step has handed over."""
        for (topic, _), entries in itertools.groupby(burst, lambda e: (e.topic, e.position.epoch)):
            # Whoever joins after this reads these entries from the history.
            batch, subscribers = Batch(list(entries)), list(self._subscribers.get(topic, ()))
            step = max(1, min(_STEP, _BYTES_PER_TURN // len(batch.frames)))
            for start in range(0, len(subscribers), step):
                for subscriber in (some := subscribers[start : start + step]):
                    subscriber.deliver(batch)
                yield len(some) * len(batch.frames)
