"""What consumers receive from."""

import abc
import contextlib
from collections.abc import Callable
from typing import Self, TypeVar

import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled

from .buffer import Buffer

T = TypeVar("T")


class BufferedChannel(trio.abc.ReceiveChannel[T]):
    """Hands a buffer out. Checkpoints come before an item is taken, so cancellation loses none."""

    def __init__(self, buffer: Buffer[T]) -> None:
        self._buffer = buffer

    async def receive(self) -> T:
        """Return the next item, blocking until there is one. A full checkpoint.

        After the last item, raises `trio.EndOfChannel` or the stream's failure. Raises
        `trio.ClosedResourceError` once closed. A cancelled call loses nothing.
        """
        return await self.__anext__(False)

    def receive_nowait(self) -> T:
        """Like `receive`, but raises `trio.WouldBlock` where that would block."""
        buffer = self._buffer
        if buffer.ready or buffer.refill():
            return buffer.take()
        if buffer.ending:
            buffer.ending.throw()
        raise trio.WouldBlock

    async def receive_batch(self, limit: int, within: float = 0) -> list[T]:
        """Wait for one item, and then up to `within` seconds for more; return at most `limit`.

        It returns sooner when the buffer is full. A cancelled call loses nothing, and the end or
        a failure is raised, as by `receive`, only after the items before it have been returned.
        """
        if not isinstance(limit, int):
            raise TypeError("limit must be a whole number of items")
        if not (limit >= 1 and within >= 0):
            raise ValueError("limit must be at least 1, and within must not be negative")
        return await self._buffer.receive_batch(limit, within)

    def __aiter__(self) -> Self:
        return self

    @trio.lowlevel.enable_ki_protection
    async def __anext__(self, iterating: bool = True) -> T:
        """Like `receive`, but while items are ready it yields to other tasks only every 32."""
        buffer = self._buffer
        ready = buffer.ready
        if len(ready) > buffer.low_water and iterating:
            await checkpoint_if_cancelled()
            return ready.popleft()
        buffer.receivers += 1
        try:
            if not (ready or buffer.refill() or buffer.ending):
                await buffer.wait_for_change()
            elif ready or buffer.low_water or not iterating:  # The end is one more of the 32.
                await checkpoint()
            if not ready:
                await buffer.wait_for_item(iterating)
        finally:
            buffer.receivers -= 1
        return buffer.take() if buffer.full or len(ready) > 1 else ready.popleft()


class ClosableChannel(BufferedChannel[T]):
    """One that can be closed without I/O."""

    def __init__(self, buffer: Buffer[T]) -> None:
        super().__init__(buffer)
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
