"""Any source of bytes, behind one interface with one kind of network error."""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, Protocol

import httpx
import trio

from .._wire.closing import close_iteration
from .._wire.errors import StreamError
from .connection import READ_SIZE
from .errors import ConnectionLost, connection_lost, describe, is_kind
from .exchange import Exchange, within
from .inflate import CODINGS, Inflater

_CLOSE_TIMEOUT = 5.0
_CHUNKS_PER_TURN = 32


class Body(Protocol):
    async def receive_some(self) -> bytes:
        """Return the next bytes, or b"" at a clean end. Raises `ConnectionLost`."""

    async def aclose(self) -> None:
        """Close the source, also when cancelled."""


def open_body(response: httpx.Response, idle_timeout: float | None = None) -> Body:
    """Return the inflated body of an open httpx or httpx2 response."""
    if response.is_stream_consumed:
        return IterableBody(response.aiter_bytes(), response)
    codings = [
        coding.lower()
        for coding in response.headers.get_list("content-encoding", split_commas=True)
        if coding.lower() not in ("", "identity")
    ]
    if len(codings) > 1 or (codings and codings[0] not in CODINGS):
        # Only a request that asked for this coding has httpx inflate it, without a bound.
        if len(codings) == 1 and codings[0] in _offered_codings(response):
            return IterableBody(response.aiter_bytes(), response, idle_timeout)
        return IterableBody(_unreadable(codings), response)

    # Our own transport is read directly, past three of httpx's generators, unless it was wrapped.
    exchange = getattr(response.stream, "_stream", None)
    body: Body
    if isinstance(exchange, Exchange) and not response.is_closed:
        body = _ExchangeBody(exchange, response)
    else:
        body = IterableBody(response.aiter_raw(), response, idle_timeout)
    return InflatedBody(body, codings[0]) if codings else body


async def close_shielded(resource: httpx.Response | httpx.AsyncClient) -> None:
    with trio.move_on_after(_CLOSE_TIMEOUT, shield=True):
        await resource.aclose()


def origin_of(response: httpx.Response | None) -> str:
    """Name where a stream comes from, for a message."""
    try:
        return describe(response.url) if response else "the source"
    except RuntimeError:  # A response that was made by hand has no request.
        return "the source"


class _ExchangeBody:
    __slots__ = ("aclose", "receive_some")

    def __init__(self, exchange: Exchange, response: httpx.Response) -> None:
        self.receive_some = exchange.receive_some
        self.aclose = response.aclose
        response.is_stream_consumed = True


class IterableBody:
    """Someone else's iterable. Cancelling a read may break it, and then the next read says so."""

    def __init__(
        self,
        source: AsyncIterable[bytes],
        response: httpx.Response | None = None,
        idle_timeout: float | None = None,
    ) -> None:
        self._source = source
        # A file would be iterated by lines: unbounded, and with a trip to a thread for each.
        self._chunks = _blocks(source) if hasattr(source, "read1") else aiter(source)
        self._response = response
        self._idle_timeout = idle_timeout  # Not every transport honours the read time-out.
        self._interrupted = False
        self._turn = 0

    async def receive_some(self) -> bytes:
        if self._interrupted:
            raise ConnectionLost(
                f"a cancelled read closed the stream from {origin_of(self._response)}; "
                "use open_stream or open_reader, whose receives can be cancelled"
            )
        while True:
            # The source need not checkpoint, and httpx's does not for what it has buffered.
            if self._turn >= _CHUNKS_PER_TURN:
                await trio.lowlevel.checkpoint()
                self._turn = 0
            try:
                step = anext(self._chunks)
                if self._idle_timeout:
                    step = within(self._idle_timeout, httpx.ReadTimeout, step)
                chunk = await step
            except StopAsyncIteration:
                return b""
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
            if chunk:
                return chunk

    async def aclose(self) -> None:
        with trio.move_on_after(_CLOSE_TIMEOUT, shield=True):
            try:
                await close_iteration(self._chunks, self._source)
            finally:
                if self._response:
                    await self._response.aclose()


class InflatedBody:
    def __init__(self, body: Body, coding: str) -> None:
        self._body = body
        self._inflater = Inflater(coding)

    async def receive_some(self) -> bytes:
        if self._inflater.has_more:
            await trio.lowlevel.checkpoint()
        while not (chunk := self._inflater.read()):
            if not (compressed := await self._body.receive_some()):
                self._inflater.finish()
                break
            self._inflater.write(compressed)
        return chunk

    async def aclose(self) -> None:
        await self._body.aclose()


async def _blocks(file: Any) -> AsyncIterator[bytes]:
    while block := await file.read1(READ_SIZE):
        yield block


async def _unreadable(codings: list[str]) -> AsyncIterator[bytes]:
    raise StreamError(
        f"the stream is compressed as {', '.join(codings)[:40]!r}, which was not asked for; "
        "have the server send gzip, deflate or no compression"
    )
    yield


def _offered_codings(response: httpx.Response) -> list[str]:
    try:
        return response.request.headers.get_list("accept-encoding", split_commas=True)
    except RuntimeError:
        return []
