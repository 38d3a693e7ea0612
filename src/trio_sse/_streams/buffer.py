"""The buffer behind every channel: a memory channel of batches, bounded in items and in bytes."""

import math
import sys
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import partial
from typing import Generic, TypeVar

import outcome
import trio
from trio.lowlevel import (
    Abort,
    checkpoint,
    checkpoint_if_cancelled,
    current_task,
    reschedule,
    wait_task_rescheduled,
)

from .._wire.event import Event
from .errors import Ending

T = TypeVar("T")

DEFAULT_BUFFER = 1024
MAX_BUFFER_SIZE = 8 * 1024 * 1024
READY_SIZE = 64 * 1024  # Small batches are joined up to this many bytes.
ITEMS_PER_TURN = 32


class _Woken(outcome.Outcome[None]):
    """One result for all wake-ups. Making a new one is a twentieth of a slow event's cost."""

    def unwrap(self) -> None:
        pass

    def send(self, gen: Generator[T, None, object]) -> T:
        return gen.send(None)

    async def asend(self, agen: AsyncGenerator[T, None]) -> T:
        return await agen.asend(None)


_WOKEN = _Woken()


def weigh(events: list[Event]) -> int:
    """Return roughly the bytes that `events` keep alive."""
    size = 0
    for event in events:
        data = event.data
        size += (len(data) if data.isascii() else data.__sizeof__()) + len(event.event)
        size += len(event.id)
    return size


class Buffer(Generic[T]):
    """Items that wait for a consumer. `put` always succeeds; the sender checks for `full`.

    The oldest items lie in `ready`, where the consumer takes them one by one, and later batches
    wait in the channel. A batch's bytes count until all of `ready` has been taken.
    """

    def __init__(self, capacity: int = DEFAULT_BUFFER) -> None:
        self.ready: deque[T] = deque()
        self.size = 0
        self.full = False
        self.closed = False
        self.ending: Ending | None = None
        self.receivers = 0
        """How many tasks are inside a receive."""
        self.low_water = sys.maxsize
        """While more than this are `ready`, a receiver may pop one without `take` or a yield."""
        self._capacity = capacity
        self._ready_size = 0
        self._queued = 0  # Items in the channel, which most buffers never need.
        self._send: trio.MemorySendChannel[tuple[list[T], int]] | None = None
        self._waiting: list[trio.lowlevel.Task] = []
        self._asked = False

    def __len__(self) -> int:
        return self._queued + len(self.ready)

    def on_first_receive(self) -> None:
        """For a subclass. If it raises, the next receive counts as the first again."""

    def on_room(self) -> None:
        """For a subclass: the buffer has stopped being full."""

    # The sender's side.

    @trio.lowlevel.enable_ki_protection
    def put(self, items: list[T], size: int) -> None:
        """Add `items`, which take `size` bytes."""
        ready = self.ready
        if not (ready or self._queued):
            ready += items
            self.size = self._ready_size = size
        elif self._queued or self._ready_size >= READY_SIZE:
            if self._send is None:
                self._send, self._receive = trio.open_memory_channel[tuple[list[T], int]](math.inf)
            self._send.send_nowait((items, size))
            self._queued += len(items)
            self.size += size
            self._release_taken()
        else:
            ready += items
            self._ready_size += size
            self.size += size
        self.full = len(ready) + self._queued >= self._capacity or self.size >= MAX_BUFFER_SIZE
        self.low_water = sys.maxsize
        if self._waiting:
            self.wake()

    def end(self, ending: Ending) -> None:
        self.ending = ending
        self.wake()

    def drop_oldest(self, incoming: int, weigh: Callable[[list[T]], int]) -> int:
        """Make room for `incoming` items, and return how many were dropped for it."""
        dropped = 0
        while (self.size >= MAX_BUFFER_SIZE or len(self) + incoming > self._capacity) and len(self):
            if not self.ready:
                self._unqueue(1)
            size = weigh([self.ready.popleft()])
            self._release(min(size, self._ready_size) if self.ready else self._ready_size)
            dropped += 1
        return dropped

    @trio.lowlevel.enable_ki_protection
    def wake(self) -> None:
        while self._waiting:
            reschedule(self._waiting.pop(), _WOKEN)

    # The receiver's side.

    def refill(self, wanted: int = 1) -> bool:
        """Make `wanted` items ready, or as many as have come, and return whether any is."""
        if not self._asked and not self.closed:
            self.on_first_receive()
            self._asked = True
        if self._queued:
            self._unqueue(wanted)
        return bool(self.ready)

    async def wait_for_item(self, iterating: bool = False) -> None:
        while not (self.ready or self.refill()):
            if self.ending:
                await checkpoint_if_cancelled()
                self.ending.throw(iterating)
            await self.wait_for_change()

    @trio.lowlevel.enable_ki_protection
    def wait_for_change(self) -> Awaitable[None]:
        # By hand, because a parking lot would add a tenth to the cost of a slow stream.
        self._waiting.append(task := current_task())
        return wait_task_rescheduled(partial(self._abort, task))

    def take(self) -> T:
        ready = self.ready
        item = ready.popleft()
        if self.full:
            self._check_for_room()
        if ready:
            self.low_water = max(len(ready) - ITEMS_PER_TURN + 1, 0)
            if self.full:  # Hear of the take that makes room, or that frees the bytes of `ready`.
                room_below = self._capacity - self._queued
                self.low_water = max(
                    self.low_water, room_below if room_below <= len(ready) else 1, 1
                )
        return item

    async def receive_batch(self, limit: int, within: float) -> list[T]:
        """Items stay in the buffer while this waits, so cancelling it loses none."""
        self.receivers += 1
        try:
            await checkpoint()
            await self.wait_for_item()
            self.refill(limit)
            while within and self._may_grow_to(limit):
                with trio.move_on_after(within) as patience:
                    while self._may_grow_to(limit):
                        await self.wait_for_change()
                        self.refill(limit)
                if self.ready and patience.cancelled_caught:
                    break
                await self.wait_for_item()  # Another task may have taken them.
                self.refill(limit)
        finally:
            self.receivers -= 1
        return self.take_up_to(limit)

    def _may_grow_to(self, limit: int) -> bool:
        return len(self.ready) < limit and not (self.full or self.ending)

    def take_up_to(self, limit: int) -> list[T]:
        """Take items that are ready."""
        ready = self.ready
        if limit >= len(ready):
            items = list(ready)
            ready.clear()
        else:
            items = [ready.popleft() for _ in range(limit)]
        self._check_for_room()
        return items

    def close(self) -> None:
        """Discard everything, for good."""
        self.closed, self.full = True, False
        self.ready.clear()
        self._queued = self.size = self._ready_size = 0
        if self._send is not None:
            self._receive.close()
        self.end(Ending(trio.ClosedResourceError("this channel was closed")))

    def _abort(self, task: trio.lowlevel.Task, raise_cancel: object) -> Abort:
        self._waiting.remove(task)
        return Abort.SUCCEEDED

    def _unqueue(self, wanted: int) -> None:
        self._release_taken()
        while self._queued and (len(self.ready) < wanted or self._ready_size < READY_SIZE):
            items, size = self._receive.receive_nowait()
            self.ready.extend(items)
            self._queued -= len(items)
            self._ready_size += size
            self.low_water = sys.maxsize

    def _release(self, size: int) -> None:
        self.size -= size
        self._ready_size -= size

    def _release_taken(self) -> None:
        if not self.ready:
            self._release(self._ready_size)

    def _check_for_room(self) -> None:
        self._release_taken()
        if self.full and len(self) < self._capacity and self.size < MAX_BUFFER_SIZE:
            self.full = False
            self.on_room()
