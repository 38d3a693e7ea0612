"""One consumer's buffer: a memory channel of batches, bounded in items and in bytes."""

import math
from collections.abc import Callable
from typing import NoReturn, TypeVar

import trio

from .._http.connection import MAX_READ_SIZE
from .._wire.event import Event
from .channel import Supply

T = TypeVar("T")

DEFAULT_BUFFER = 1024
MAX_BUFFER_SIZE = 8 * 1024 * 1024


def weigh(events: list[Event]) -> int:
    """Return roughly the bytes that `events` keep alive."""
    size = 0
    for event in events:
        data = event.data
        size += (len(data) if data.isascii() else data.__sizeof__()) + len(event.event)
        size += len(event.id)
    return size


class Meter:
    """Counts what a reader delivers. The reader adds to `bytes_received` before each read."""

    def __init__(self) -> None:
        self.bytes_received = 0
        self.events_received = 0
        self._bytes_measured = 0

    def measure(self, events: list[Event]) -> int:
        """Count one read's events, and return their size: the bytes read for them, as a rule."""
        self.events_received += len(events)
        size = self.bytes_received - self._bytes_measured
        self._bytes_measured = self.bytes_received
        return size if size <= 2 * MAX_READ_SIZE else weigh(events)  # It may be mostly pings.


class Mailbox(Supply[T]):
    """`put` always succeeds: what to do about `full` is the sender's policy.

    The oldest batch moves from the channel to `ready`, where the consumer takes it apart; for a
    consumer that is already waiting, a batch goes straight there.
    `on_demand` is called at the first receive, and whenever the mailbox stops being full.
    """

    def __init__(self, capacity: int, on_demand: Callable[[], object]) -> None:
        super().__init__()
        self.closed = False
        self._capacity = capacity
        self._on_demand = on_demand
        self._first_receive = True
        self._send, self._batches = trio.open_memory_channel[tuple[list[T], int]](math.inf)
        self._queued = 0  # Items that have not reached `ready`.
        self._size = 0  # Bytes of those, and of the batch in `ready`.
        self._ready_size = 0
        self._waiting: list[trio.lowlevel.Task] = []
        self._ended = False
        self._raise_failure: Callable[[], NoReturn] | None = None

    def __len__(self) -> int:
        return self._queued + len(self.ready)

    @property
    def full(self) -> bool:
        count = self._queued + len(self.ready)
        return count >= self._capacity or (self._size >= MAX_BUFFER_SIZE and count > 0)

    def put(self, items: list[T], size: int) -> bool:
        """Add `items`, which take `size` bytes, and return whether the mailbox is now full."""
        self._size += size
        if self._waiting:
            # A slow stream's every event comes this way, and the channel would add a tenth to it.
            self.ready.extend(items)
            self._ready_size += size
            self._wake()
        else:
            self._queued += len(items)
            self._send.send_nowait((items, size))
        if full := self.full:
            self.watching, self.credit = True, 0
        return full

    def end(self, raise_failure: Callable[[], NoReturn] | None = None) -> None:
        self._raise_failure = raise_failure
        self._ended = True
        self._wake()

    def close(self) -> None:
        self.closed = True
        self._batches.close()
        self.ready.clear()
        self._queued = self._size = self._ready_size = 0
        self._wake()

    def drop_oldest(self, incoming: int, weigh: Callable[[list[T]], int]) -> int:
        """If full, make room for `incoming` items, and return how many were dropped for it."""
        if not self.full:
            return 0
        dropped = 0
        while self.full or len(self) + incoming > self._capacity:
            if not (self.ready or self.refill()):
                break
            size = min(weigh([self.ready.popleft()]), self._ready_size)
            self._size -= size
            self._ready_size -= size
            dropped += 1
        return dropped

    def refill(self) -> bool:
        self._size -= self._ready_size
        self._ready_size = 0
        if self._first_receive and not self.closed:
            self._on_demand()
            self._first_receive = False
        if not self._queued:
            return False
        items, self._ready_size = self._batches.receive_nowait()
        self.ready.extend(items)
        self._queued -= len(items)
        return True

    def taken(self) -> None:
        if not self.ready:
            self._size -= self._ready_size
            self._ready_size = 0
        if not self.full:
            self.watching = False
            self._on_demand()
        else:  # Hear of the take that makes room, or that ends the batch and so frees its bytes.
            surplus = len(self) - self._capacity
            self.credit = min(
                self.credit, len(self.ready) - 1, surplus if surplus >= 0 else self.credit
            )

    def raise_why_empty(self) -> NoReturn:
        if self.closed:
            raise trio.ClosedResourceError("this channel was closed")
        if self._queued or not self._ended:
            raise trio.WouldBlock
        if self._raise_failure:
            self._raise_failure()
        raise trio.EndOfChannel

    @trio.lowlevel.enable_ki_protection
    async def wait(self) -> None:
        if self._ended or self.closed:
            await trio.lowlevel.checkpoint()
            self.raise_why_empty()

        def abort(_: object) -> trio.lowlevel.Abort:
            self._waiting.remove(task)
            return trio.lowlevel.Abort.SUCCEEDED

        self._waiting.append(task := trio.lowlevel.current_task())
        await trio.lowlevel.wait_task_rescheduled(abort)

    @trio.lowlevel.enable_ki_protection
    def _wake(self) -> None:
        while self._waiting:
            trio.lowlevel.reschedule(self._waiting.pop())
