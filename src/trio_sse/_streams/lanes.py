"""The buffers of merged streams: a lane for each, served in turn, within one budget of bytes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from itertools import repeat
from typing import Any, NoReturn

import trio

from .._wire.event import Event
from .._wire.reader import CONTINUE, Flow
from .channel import ITEMS_PER_TURN, Supply
from .mailbox import MAX_BUFFER_SIZE, Meter
from .upstream import Upstream

_ALLOWANCE = 4096  # Bytes that a lane may hold whatever the others do, so a quiet one never waits.
_EVENT_OVERHEAD = 128


class Lane(Meter):
    """One stream's outlet."""

    crowded = True  # Whether there is room depends on the size of the read.

    def __init__(self, key: Hashable, upstream: Upstream, road: "Road") -> None:
        super().__init__()
        self.key = key
        self.upstream = upstream
        self.scope = trio.CancelScope()
        self.events: list[Event] = []  # Newest first, so that taking the oldest is cheap.
        self.size = 0
        self.finished = False
        self.failure: Exception | None = None
        self.failures = 0  # Of this key in a row, each of them added again by `on_error`.
        self._road = road
        self._drained: trio.Event | None = None

    def absorb(self, event: Event) -> Flow:
        return self.absorb_all([event])

    def absorb_all(self, events: list[Event]) -> Flow:
        if self.scope.cancel_called:
            return Flow.Stop
        size = self.measure(events) + _EVENT_OVERHEAD * len(events)
        self.size += size
        self._road.size += size
        if not self.events:
            self._road.enter(self)
        self.events = events[::-1] + self.events
        return CONTINUE

    async def make_room(self, size: int, *, in_hand: bool) -> None:
        if self.size + size > _ALLOWANCE:
            if self.events:
                self._drained = trio.Event()
                await self._drained.wait()
            if size > _ALLOWANCE:
                await self._road.wait_for_budget(in_hand=in_hand)

    def finish(self, failure: Exception | None) -> None:
        self.finished, self.failure = True, failure
        if not (self.events or self.scope.cancel_called):
            self._road.enter(self)

    def clear(self) -> None:
        self.events = []
        self._road.size -= self.size
        self.size = 0
        if self._drained is not None:
            self._drained.set()
            self._drained = None


class Road(Supply[tuple[Any, Event]]):
    """A supply of `(key, event)`. `on_finished` is called once a lane's events are all received."""

    def __init__(self, on_finished: Callable[[Lane], None], is_over: Callable[[], bool]) -> None:
        super().__init__()
        self.size = 0
        self.closed = False
        self.receivers = trio.lowlevel.ParkingLot()
        self._on_finished = on_finished
        self._is_over = is_over
        self._turns: OrderedDict[Lane, None] = OrderedDict()
        self._holding_a_read = trio.lowlevel.ParkingLot()
        self._wanting_to_read = trio.lowlevel.ParkingLot()

    def enter(self, lane: Lane) -> None:
        if not self._turns:
            self.receivers.unpark_all()
        self._turns[lane] = None

    def discard(self, lane: Lane) -> None:
        lane.scope.cancel()
        lane.clear()
        self._turns.pop(lane, None)
        kept = [item for item in self.ready if item[0] is not lane.key]
        self.ready.clear()
        self.ready.extend(kept)
        self._share_budget()
        self.receivers.unpark_all()

    async def wait_for_budget(self, *, in_hand: bool) -> None:
        queue = self._holding_a_read if in_hand else self._wanting_to_read
        try:
            # First come, first served: a lane that has just drained must not take the room back.
            if self.size >= MAX_BUFFER_SIZE or self._holding_a_read or queue:
                await queue.park()
        finally:
            self._share_budget()

    def refill(self) -> bool:
        ready, turns = self.ready, self._turns
        if not turns:
            return False
        try:
            while turns and not ready:
                self._serve_one_round()
        finally:
            self._share_budget()
        return bool(ready)

    async def wait(self) -> None:
        if not (self.closed or self._is_over()):
            return await self.receivers.park()
        await trio.lowlevel.checkpoint()
        self._raise_if_over()

    def raise_why_empty(self) -> NoReturn:
        self._raise_if_over()
        raise trio.WouldBlock

    def _raise_if_over(self) -> None:
        if self.closed:
            raise trio.ClosedResourceError("these streams were closed")
        if self._is_over():
            raise trio.EndOfChannel

    def _serve_one_round(self) -> None:
        ready, turns = self.ready, self._turns
        share = max(1, ITEMS_PER_TURN // len(turns))
        for _ in range(ITEMS_PER_TURN):
            if not turns or len(ready) >= ITEMS_PER_TURN:
                break
            lane, _ = turns.popitem(last=False)
            if not (events := lane.events):
                if ready:  # Its last events may be among them, and its end must come after those.
                    self._turns[lane] = None
                    self._turns.move_to_end(lane, last=False)
                    break
                self._on_finished(lane)
                continue
            if share == 1 or len(events) == 1:
                ready.append((lane.key, events.pop()))
            else:
                ready.extend(zip(repeat(lane.key), events[: -share - 1 : -1]))
                del events[-share:]
            if events or lane.finished:
                turns[lane] = None
            if not events:
                lane.clear()

    def _share_budget(self) -> None:
        # One at a time, and first those whose read already takes memory.
        if self.size < MAX_BUFFER_SIZE and (lot := self._holding_a_read or self._wanting_to_read):
            lot.unpark()
