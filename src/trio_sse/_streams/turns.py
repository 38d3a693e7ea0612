"""The buffers of merged streams: one for each, served in turn, within one budget of bytes."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import repeat
from typing import Generic, TypeVar

import trio

from .._wire.event import Event
from .._wire.reader import CONTINUE, STOP, Flow
from .buffer import ITEMS_PER_TURN, MAX_BUFFER_SIZE, READY_SIZE, Buffer
from .errors import Ending
from .reader import SMALL_READ, Reader
from .upstream import Upstream

K = TypeVar("K")

_EVENT_OVERHEAD = 128


class StreamBuffer(Buffer[Event], Generic[K]):
    """One stream's sink, and its events that wait for their turn.

    It may hold `SMALL_READ` bytes whatever the others do, so a quiet stream never waits.
    """

    def __init__(self, key: K, upstream: Upstream, merged: "MergedBuffer[K]") -> None:
        super().__init__()
        self.key = key
        self.reader = Reader(upstream, self)
        self.scope = trio.CancelScope()
        self.failures = 0  # Of this key in a row, empty ends included, each added again.
        self.drained: trio.Event | None = None
        self._merged = merged
        self._has_budget = False

    def deliver(self, events: list[Event], size: int) -> Flow:
        if self.closed:
            return STOP
        merged, size = self._merged, size + _EVENT_OVERHEAD * len(events)
        if size > SMALL_READ or merged.size >= READY_SIZE or merged.turns or merged.finished:
            self.put(events, size)
            merged.give_a_turn(self, size)
        elif len(events) == 1:  # Nobody is waiting for a turn, so a small read need not.
            merged.put([(self.key, events[0])], size)
        else:
            merged.put([(self.key, event) for event in events], size)
        return CONTINUE

    def has_room(self, size: int) -> bool:
        if self.size + size <= SMALL_READ:
            self._has_budget = False
            return True
        return not self.size and (self._has_budget or self._merged.has_budget())

    async def wait_for_room(self, size: int) -> None:
        self._has_budget = False
        if self.size:
            self.drained = trio.Event()
            await self.drained.wait()
        if size > SMALL_READ:
            await self._merged.wait_for_budget()
            self._has_budget = True


class MergedBuffer(Buffer[tuple[K, Event]]):
    """`on_finished` is called for a stream that has ended, once its events have all been taken."""

    def __init__(self, on_finished: Callable[[StreamBuffer[K]], None]) -> None:
        super().__init__()
        self._on_finished = on_finished
        self.turns: OrderedDict[StreamBuffer[K], None] = OrderedDict()
        self.finished: OrderedDict[StreamBuffer[K], None] = OrderedDict()
        self._backlog = 0  # Bytes in the streams' buffers.
        self._gathered = 0  # Bytes that a batch has drawn from them into `ready`.
        self._wanting_budget = trio.lowlevel.ParkingLot()

    def give_a_turn(self, stream: StreamBuffer[K], added_size: int) -> None:
        self._backlog += added_size
        self.turns[stream] = None
        self.wake()

    def finish(self, stream: StreamBuffer[K], ending: Ending) -> None:
        stream.end(ending)
        if stream not in self.turns:
            self.finished[stream] = None
            self.wake()

    def discard(self, stream: StreamBuffer[K]) -> None:
        self._backlog -= stream.size
        stream.close()
        stream.scope.cancel()
        self.turns.pop(stream, None)
        self.finished.pop(stream, None)
        kept = [item for item in self.ready if item[0] is not stream.key]
        self.ready.clear()
        self.ready.extend(kept)
        self._share_budget()

    def has_budget(self) -> bool:
        # First come, first served: a stream that has just drained must not take the room back.
        return self._backlog < MAX_BUFFER_SIZE and not self._wanting_budget

    async def wait_for_budget(self) -> None:
        try:
            if not self.has_budget():
                await self._wanting_budget.park()
        finally:
            self._share_budget()

    def refill(self, wanted: int = 1) -> bool:
        ready = self.ready
        if not ready:
            self._release_taken()
            self._gathered = 0
            while self.finished and not ready:
                self._on_finished(self.finished.popitem(last=False)[0])
        if self.turns and len(ready) < wanted:
            self._gathered += self._backlog
            self._serve(ITEMS_PER_TURN if wanted == 1 else wanted - len(ready))
            self._gathered -= self._backlog
            self._share_budget()
        return bool(ready)

    def take_up_to(self, limit: int) -> list[tuple[K, Event]]:
        if limit >= len(self.ready):
            self._gathered = 0
        return super().take_up_to(limit)

    def _may_grow_to(self, limit: int) -> bool:
        has_room = self._gathered < MAX_BUFFER_SIZE
        return has_room and not self.finished and super()._may_grow_to(limit)

    def _serve(self, count: int) -> None:
        turns, items = self.turns, list[tuple[K, Event]]()
        while turns and len(items) < count:
            share = max(1, (count - len(items)) // len(turns))
            stream, _ = turns.popitem(last=False)
            self._backlog -= stream.size
            stream.refill(share)
            items += zip(repeat(stream.key), stream.take_up_to(share))
            self._backlog += stream.size
            if len(stream):
                turns[stream] = None
            elif stream.ending:
                self.finished[stream] = None
            elif stream.drained is not None:
                stream.drained.set()
        self.ready.extend(items)  # Not `put`, which may queue them where `refill` does not look.

    def _share_budget(self) -> None:
        if self._backlog < MAX_BUFFER_SIZE and self._wanting_budget:
            self._wanting_budget.unpark()  # One at a time, as each may use it up.
