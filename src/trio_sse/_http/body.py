"""Any source of bytes, behind one interface with one kind of network error."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import Any, Protocol, TypeVar

import httpx
import trio

from .._wire.closing import close_iteration
from .connection import READ_SIZE
from .errors import ConnectionLost, connection_lost, describe, is_kind
from .httpcore_details import mend_behind

T = TypeVar("T")

Consume = Callable[[bytes], bool]
"""Takes the next bytes of a body, and returns whether it wants more at once."""

_CLOSE_TIMEOUT = 5.0
_CHUNKS_PER_TURN = 32


class Body(Protocol):
    def feed(self, consume: Consume) -> Awaitable[bool]:
        """Call `consume` with bytes as they arrive. Return True at the end, False when it says no.

        Raises `ConnectionLost`, or what `consume` raises. It need not checkpoint for bytes that
        had already arrived.
        """

    def aclose(self) -> Awaitable[None]:
        """Close the source, also when cancelled."""


async def receive_some(feed: Callable[[Consume], Awaitable[bool]]) -> bytes:
    """Return the next bytes that a body's `feed` has, or b"" at its end."""
    received = b""

    def keep(chunk: bytes) -> bool:
        nonlocal received
        received = chunk
        return False

    await trio.lowlevel.checkpoint_if_cancelled()
    await feed(keep)
    return received


async def within(
    seconds: float | None, timeout: type[httpx.TimeoutException], step: Awaitable[T]
) -> T:
    if seconds is None:
        return await step
    with trio.move_on_after(seconds):
        return await step
    raise timed_out(timeout, seconds)


def timed_out(timeout: type[httpx.TimeoutException], seconds: float) -> httpx.TimeoutException:
    return timeout(f"timed out after {seconds:g} s")


async def close_shielded(resource: httpx.Response | httpx.AsyncClient) -> None:
    mend_behind(resource)
    with trio.move_on_after(_CLOSE_TIMEOUT, shield=True):
        await resource.aclose()


def origin_of(response: httpx.Response | None) -> str:
    """Name where a stream comes from, for a message."""
    try:
        return describe(response.url) if response else "the source"
    except RuntimeError:  # A response that was made by hand has no request.
        return "the source"


class IterableBody:
    """Someone else's iterable. Cancelling a read may break it, and then the next read says so."""

    def __init__(
        self,
        source: AsyncIterable[bytes],
        response: httpx.Response | None = None,
        idle_timeout: float | None = None,
    ) -> None:
        mend_behind(response or source)
        self._source = source
        # A file would be iterated by lines: unbounded, and with a trip to a thread for each.
        self._chunks = _blocks(source) if hasattr(source, "read1") else aiter(source)
        self._response = response
        self._idle_timeout = idle_timeout  # Not every transport honours the read time-out.
        self._interrupted = False
        self._turn = 0

    async def feed(self, consume: Consume) -> bool:
        if self._interrupted:
            raise ConnectionLost(
                f"a cancelled read closed the stream from {origin_of(self._response)}; "
                "use open_stream or open_reader, whose receives can be cancelled"
            )
        next_chunk, timeout = self._chunks.__anext__, self._idle_timeout
        while True:
            # The source need not checkpoint, and httpx's does not for what it has buffered.
            if self._turn >= _CHUNKS_PER_TURN:
                await trio.lowlevel.checkpoint()
                self._turn = 0
            try:
                chunk = await (
                    within(timeout, httpx.ReadTimeout, next_chunk()) if timeout else next_chunk()
                )
            except StopAsyncIteration:
                return True
            except trio.Cancelled:
                self._interrupted = True
                raise
            except Exception as error:
                broken = OSError | trio.BrokenResourceError | trio.ClosedResourceError
                if isinstance(error, broken) or is_kind(error, "RequestError"):
                    raise connection_lost(error, origin_of(self._response)) from error
                raise
            self._turn += 1 + len(chunk) // 1024
            if type(chunk) is not bytes:
                chunk = bytes(memoryview(chunk))
            if chunk and not consume(chunk):
                return False

    async def aclose(self) -> None:
        with trio.move_on_after(_CLOSE_TIMEOUT, shield=True):
            try:
                await close_iteration(self._chunks, self._source)
            finally:
                if self._response:
                    await self._response.aclose()


async def _blocks(file: Any) -> AsyncIterator[bytes]:
    while block := await file.read1(READ_SIZE):
        yield block
