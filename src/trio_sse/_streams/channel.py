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
        await self._buffer.wait_for_item()
        return self._buffer.take()

    def receive_nowait(self) -> T:
        """Like `receive`, but raises `trio.WouldBlock` where that would block."""
        buffer = self._buffer
        if buffer.ready or buffer.refill():
            return buffer.take()
        if buffer.ending:
            buffer.ending.throw()
        raise trio.WouldBlock

    async def receive_batch(self, limit: int) -> list[T]:
        """Like `receive`, but returns all that has arrived, up to `limit` items."""
        await self._buffer.wait_for_item()
        self._buffer.refill(limit)
        return self._buffer.take_up_to(limit)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        """Like `receive`, but while items are ready it yields to other tasks only every 32."""
        buffer = self._buffer
        if len(buffer.ready) > buffer.low_water:
            await checkpoint_if_cancelled()
            return buffer.ready.popleft()
        try:
            await buffer.wait_for_item()
        except trio.EndOfChannel:
            raise StopAsyncIteration from None
        return buffer.take()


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
