"""Receiving one item at a time from something that produces them by the batch."""

import abc
import contextlib
from collections import deque
from collections.abc import Callable
from typing import Generic, NoReturn, Self, TypeVar

import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled, current_task

T = TypeVar("T")

ITEMS_PER_TURN = 32


class Supply(abc.ABC, Generic[T]):
    """Where a `BatchedChannel` gets its items."""

    def __init__(self) -> None:
        self.ready: deque[T] = deque()
        self.credit = 0
        """How many more items `async for` may take without yielding or calling `taken`."""
        self.watching = False
        """Whether to call `taken`."""

    @abc.abstractmethod
    def refill(self) -> bool:
        """Fill the empty `ready` if that needs no waiting, and return whether it did."""

    @abc.abstractmethod
    async def wait(self) -> None:
        """Checkpoint, and block until `ready` is filled or can be; or raise how it all ended."""

    @abc.abstractmethod
    def raise_why_empty(self) -> NoReturn:
        """Raise how it all ended, or else `trio.WouldBlock`."""

    def taken(self) -> None:
        """Learn that items have left `ready`."""


class BatchedChannel(trio.abc.ReceiveChannel[T]):
    """Hands a supply out. Checkpoints come before an item is taken, so cancellation loses none."""

    def __init__(self, supply: Supply[T]) -> None:
        self._supply = supply
        self._ready = supply.ready

    async def receive(self) -> T:
        """Return the next item, blocking until there is one. A full checkpoint.

        After the last item, raises `trio.EndOfChannel` or the stream's failure. Raises
        `trio.ClosedResourceError` once closed. A cancelled call loses nothing.
        """
        ready, supply = self._ready, self._supply
        await (checkpoint() if ready or supply.refill() else supply.wait())
        while not (ready or supply.refill()):
            await supply.wait()
        return self._take()

    def receive_nowait(self) -> T:
        """Like `receive`, but raises `trio.WouldBlock` where that would block."""
        if not (self._ready or self._supply.refill()):
            self._supply.raise_why_empty()
        return self._take()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        """Like `receive`, but while items are ready it yields to other tasks only every 32."""
        ready, supply = self._ready, self._supply
        available = ready or supply.refill()
        if available and supply.credit > 0:
            supply.credit -= 1
            try:
                # What checkpoint_if_cancelled() looks at, for a third of the cost of calling it.
                maybe_cancelled = current_task()._cancel_status.effectively_cancelled
            except AttributeError:  # It is private, so a later Trio may keep it elsewhere.
                maybe_cancelled = True
            if maybe_cancelled:
                await checkpoint_if_cancelled()
            return ready.popleft()
        try:
            await (checkpoint() if available else supply.wait())
            while not (ready or supply.refill()):
                await supply.wait()
        except trio.EndOfChannel:
            raise StopAsyncIteration from None
        supply.credit = ITEMS_PER_TURN - 1
        return self._take() if supply.watching else ready.popleft()

    def _take_ready(self) -> list[T]:
        """Return the rest of the current batch, for a caller that works by the batch itself."""
        return [self._take() for _ in range(len(self._ready))]

    def _take(self) -> T:
        item = self._ready.popleft()
        if self._supply.watching:
            self._supply.taken()
        return item


class ClosableChannel(BatchedChannel[T]):
    """One that can be closed without I/O."""

    def __init__(self, supply: Supply[T]) -> None:
        super().__init__(supply)
        self._token = trio.lowlevel.current_trio_token()

    @abc.abstractmethod
    def close(self) -> None:
        """Hang up, without blocking."""

    async def aclose(self) -> None:
        """`close`, then checkpoint. It closes even when cancelled."""
        self.close()
        await checkpoint()

    def _when_dropped(self, hang_up: Callable[..., object], *args: object) -> None:
        # The collector can run anywhere, in any thread, so Trio has to make the call.
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(hang_up, *args)
