"""The sink that copies each read's items to every consumer, and stops when they are gone."""

import math
from collections.abc import Callable
from typing import Generic, Literal, TypeVar, get_args

import trio

from .._wire.reader import CONTINUE, STOP, Flow
from .buffer import DEFAULT_BUFFER, MAX_BUFFER_SIZE, Buffer
from .errors import Ending, SlowConsumer

T = TypeVar("T")

Overflow = Literal["wait", "drop_oldest", "disconnect"]

# A burst is read faster than even an idle consumer takes it, which is not being slow. So before
# it loses items, a consumer is waited for, as long as it takes one in every interval.
_GRACE = 0.1
_GRACE_INTERVAL = 0.001

_TOO_SLOW = (
    "this consumer fell behind and was disconnected; receive faster, or subscribe with a "
    'larger buffer or with overflow="wait"'
)


class Consumer(Buffer[T]):
    def __init__(
        self,
        fanout: "Fanout[T]",
        select: Callable[[list[T]], list[T]] | None = None,
        capacity: int = DEFAULT_BUFFER,
        overflow: Overflow = "wait",
    ) -> None:
        super().__init__(capacity)
        self.select = select
        self.overflow = overflow
        self.is_lossy = overflow != "wait"
        self.dropped = 0
        self.backlog = 0  # Its length after the last read.
        self._fanout = fanout

    def on_first_receive(self) -> None:
        self._fanout.start(self)

    def on_room(self) -> None:
        self._fanout.stop_waiting_for(self)


class Fanout(Generic[T]):
    """It delivers nothing until a consumer first receives, so early subscribers miss nothing.

    Until then, it lets the reader read only `read_ahead` items.
    """

    def __init__(self, weigh: Callable[[list[T]], int], *, read_ahead: int = 0) -> None:
        self.direct = Consumer(self)
        """The stream's own buffer, which joins the consumers at its first receive."""
        self.is_direct: bool | None = None
        self.consumers: dict[Consumer[T], None] = {}
        self.hung_up = False
        self.dropped = 0
        self.ending: Ending | None = None
        self.reader_scope = trio.CancelScope()
        self._weigh = weigh
        self._receiving: dict[Consumer[T], None] = {}  # Those that were not disconnected.
        self._full: set[Consumer[T]] = set()
        self._started = False
        self._read_ahead = read_ahead
        self._may_read = read_ahead > 0
        self._early: tuple[list[T], int] | None = None
        self._changed = trio.lowlevel.ParkingLot()

    # The reader's side.

    def deliver(self, items: list[T], size: int) -> Flow:
        if not self._started:
            early, early_size = self._early or ([], 0)
            early += items
            self._early = early, early_size + size
            self._may_read = len(early) < self._read_ahead and early_size + size < MAX_BUFFER_SIZE
            return CONTINUE
        too_slow: tuple[Consumer[T], ...] = ()
        for consumer in self._receiving:
            batch, batch_size = items, size
            if consumer.select:
                if not (batch := consumer.select(items)):
                    continue
                batch_size = size if len(batch) == len(items) else self._weigh(batch)
            if not consumer.is_lossy:
                consumer.put(batch, batch_size)
                if consumer.full:
                    self._full.add(consumer)
            elif not self._put_or_lose(consumer, batch, batch_size):
                too_slow += (consumer,)
        for consumer in too_slow:
            consumer.end(Ending(SlowConsumer(_TOO_SLOW)))
            self._stop_sending_to(consumer)
        return STOP if self.hung_up else CONTINUE

    def has_room(self, size: int) -> bool:
        return self._may_read and not self._full

    async def wait_for_room(self, size: int) -> None:
        give_up_at = trio.current_time() + _GRACE
        while lossy := [consumer for consumer in self._full if consumer.is_lossy]:
            backlog = sum(map(len, lossy))
            with trio.move_on_after(0 if _clock_stands_still() else _GRACE_INTERVAL):
                await self._changed.park()
            keeping_up = sum(map(len, lossy)) < backlog or any(c.receivers for c in lossy)
            if not keeping_up or trio.current_time() >= give_up_at:
                self._full.difference_update(lossy)
        while not self.has_room(size):
            await self._changed.park()

    def end(self, ending: Ending) -> None:
        self.ending = ending
        if self._started:
            for consumer in self._receiving:
                consumer.end(ending)
        if self.hung_up:
            ending.log_if_unreceived()

    # The consumers' side.

    def subscribe(
        self, select: Callable[[list[T]], list[T]] | None, buffer: int, overflow: Overflow
    ) -> Consumer[T]:
        if self.is_direct and not self.hung_up:
            raise RuntimeError("this stream is read directly; use subscribe() for every consumer")
        if overflow not in get_args(Overflow):
            raise ValueError(f"overflow must be one of {get_args(Overflow)}, not {overflow!r}")
        if not buffer >= 1:
            raise ValueError("buffer must be at least 1")
        self._join(consumer := Consumer(self, select, buffer, overflow))
        self.is_direct = False
        return consumer

    def start(self, consumer: Consumer[T]) -> None:
        if consumer is self.direct:
            if self.is_direct is False:
                raise RuntimeError("this stream has subscriptions; receive from one of them")
            self._join(consumer)
            self.is_direct = True
        if not self._started:
            self._started = self._may_read = True
            if self._early:
                self.deliver(*self._early)
                self._early = None
            if self.ending:
                self.end(self.ending)
            self._changed.unpark()

    def stop_waiting_for(self, consumer: Consumer[T]) -> None:
        self._full.discard(consumer)
        if not self._full or consumer.is_lossy:
            self._changed.unpark()

    def leave(self, consumer: Consumer[T]) -> None:
        consumer.close()
        if consumer in self.consumers:
            del self.consumers[consumer]
            self._stop_sending_to(consumer)

    def close(self) -> None:
        for consumer in [self.direct, *self.consumers]:
            consumer.close()
        self.consumers, self._receiving = {}, {}
        self._hang_up()

    def _join(self, consumer: Consumer[T]) -> None:
        if self.hung_up:
            raise trio.ClosedResourceError("the stream is closed: its last consumer has left")
        self.consumers[consumer] = self._receiving[consumer] = None
        if self.ending and self._started:
            consumer.end(self.ending)

    def _put_or_lose(self, consumer: Consumer[T], items: list[T], size: int) -> bool:
        """Apply a lossy policy, and return whether the consumer stays."""
        stalled = consumer.full and len(consumer) == consumer.backlog and not consumer.receivers
        if consumer.full:
            if consumer.overflow == "disconnect":
                return False
            dropped = consumer.drop_oldest(len(items), self._weigh)
            consumer.dropped += dropped
            self.dropped += dropped
        consumer.put(items, size)
        consumer.backlog = len(consumer)
        if consumer.full and not stalled:
            self._full.add(consumer)
        return True

    def _stop_sending_to(self, consumer: Consumer[T]) -> None:
        self._receiving.pop(consumer, None)
        self.stop_waiting_for(consumer)
        if not self._receiving:
            self._hang_up()

    def _hang_up(self) -> None:
        self.hung_up, self._early = True, None
        if self.ending:
            self.ending.log_if_unreceived()
        else:  # Flow.Stop alone would wait for the next event, and a silent server sends none.
            self.reader_scope.cancel()


def _clock_stands_still() -> bool:
    clock = trio.lowlevel.current_clock()
    return getattr(clock, "autojump_threshold", 0) == math.inf and not getattr(clock, "rate", 1)
