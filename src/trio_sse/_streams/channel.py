"""Receiving one item at a time from something that produces them by the batch."""

import abc
from collections import deque
from collections.abc import Awaitable
from typing import Self, TypeVar

import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled

T = TypeVar("T")

ITEMS_PER_TURN = 32


class BatchedChannel(trio.abc.ReceiveChannel[T]):
    """Hands out `ready`. Checkpoints come before an item is taken, so cancellation loses none."""

    def __init__(self, ready: deque[T]) -> None:
        self._ready = ready
        self._credit = 0

    @abc.abstractmethod
    def _refill(self) -> bool:
        """Fill the empty `ready` if that needs no waiting, and return whether it did."""

    @abc.abstractmethod
    def _wait(self) -> Awaitable[None]:
        """Checkpoint, and block until `ready` is filled or can be; or raise how it all ended."""

    async def receive(self) -> T:
        """Return the next item, blocking until there is one. A full checkpoint.

        After the last item, raises `trio.EndOfChannel` or the stream's failure. Raises
        `trio.ClosedResourceError` once closed. A cancelled call loses nothing.
        """
        ready = self._ready
        await (checkpoint() if ready or self._refill() else self._wait())
        while not (ready or self._refill()):
            await self._wait()
        return ready.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        """Like `receive`, but while items are ready it yields to other tasks only every 32."""
        ready = self._ready
        if ready or self._refill():
            if self._credit:
                self._credit -= 1
                await checkpoint_if_cancelled()
                return ready.popleft()
            await checkpoint()
        try:
            while not (ready or self._refill()):
                await self._wait()
        except trio.EndOfChannel:
            raise StopAsyncIteration from None
        self._credit = ITEMS_PER_TURN - 1
        return ready.popleft()
