"""Receiving one item at a time from something that produces them by the batch."""

from collections import deque
from typing import Protocol, Self, TypeVar

import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled, current_task

T = TypeVar("T")

ITEMS_PER_TURN = 32


class Supply(Protocol[T]):
    ready: deque[T]

    def refill(self) -> bool:
        """Fill the empty `ready` if that needs no waiting, and return whether it did."""

    async def wait(self) -> None:
        """Checkpoint, and block until `ready` is filled or can be; or raise how it all ended."""


class BatchedChannel(trio.abc.ReceiveChannel[T]):
    """Hands a supply out. Checkpoints come before an item is taken, so cancellation loses none."""

    def __init__(self, supply: Supply[T]) -> None:
        self._supply = supply
        self._ready = supply.ready
        self._credit = 0

    async def receive(self) -> T:
        """Return the next item, blocking until there is one. A full checkpoint.

        After the last item, raises `trio.EndOfChannel` or the stream's failure. Raises
        `trio.ClosedResourceError` once closed. A cancelled call loses nothing.
        """
        ready, supply = self._ready, self._supply
        await (checkpoint() if ready or supply.refill() else supply.wait())
        while not (ready or supply.refill()):
            await supply.wait()
        return ready.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        """Like `receive`, but while items are ready it yields to other tasks only every 32."""
        ready = self._ready
        available = ready or self._supply.refill()
        if available and self._credit:
            self._credit -= 1
            try:
                # What checkpoint_if_cancelled() looks at, for a third of the cost of calling it.
                maybe_cancelled = current_task()._cancel_status.effectively_cancelled
            except AttributeError:  # It is private, so a later Trio may keep it elsewhere.
                maybe_cancelled = True
            if maybe_cancelled:
                await checkpoint_if_cancelled()
            return ready.popleft()
        try:
            await (checkpoint() if available else self._supply.wait())
            while not (ready or self._supply.refill()):
                await self._supply.wait()
        except trio.EndOfChannel:
            raise StopAsyncIteration from None
        self._credit = ITEMS_PER_TURN - 1
        return ready.popleft()
