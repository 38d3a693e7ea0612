"""The body of an open httpx or httpx2 response, read in the cheapest way that is safe."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable

import httpx
import trio

from .._wire.errors import StreamError
from .body import Body, Consume, IterableBody, receive_some
from .codings import CODINGS, REMEDIES, codec_for
from .exchange import Exchange, exchange_of
from .inflate import InflatedBody

MAX_ERROR_BODY_SIZE = 64 * 1024
_ERROR_BODY_TIMEOUT = 1.0
_MAX_CODINGS = 5  # Each one holds a window of its own.
_EMPTY = "trio_sse.empty"


def open_body(response: httpx.Response, idle_timeout: float | None = None) -> Body:
    """Return the inflated body."""
    if response.is_stream_consumed or response.is_closed:
        return IterableBody(_nothing() if was_empty(response) else response.aiter_bytes(), response)
    codings = [
        coding
        for name, value in response.headers.raw
        if name.lower() == b"content-encoding"
        for coding in value.decode("latin-1").lower().replace(",", " ").split()
        if coding in CODINGS
    ]
    if codings and (reason := _why_unreadable(codings)):
        return IterableBody(_failing(reason), response)

    body: Body
    if exchange := exchange_of(response):
        body = _ExchangeBody(exchange, response)
    else:
        assert isinstance(response.stream, AsyncIterable)
        body = IterableBody(aiter(response.stream), response, idle_timeout)
    response.is_stream_consumed = True
    while codings:
        body = InflatedBody(body, codings.pop())
    return body


async def read_start(response: httpx.Response) -> bytes:
    """Close a response that is no stream, and return as much of its body as is worth the wait."""
    start = bytearray()
    async with contextlib.aclosing(open_body(response)) as body:
        with trio.move_on_after(_ERROR_BODY_TIMEOUT), contextlib.suppress(StreamError):
            while len(start) < MAX_ERROR_BODY_SIZE and (chunk := await receive_some(body.feed)):
                start += chunk
            response.extensions[_EMPTY] = not start
    return bytes(start[:MAX_ERROR_BODY_SIZE])


def was_empty(response: httpx.Response) -> bool:
    """Whether `read_start` came to the body's end, and found nothing before it."""
    return bool(response.extensions.get(_EMPTY))


class _ExchangeBody:
    __slots__ = ("_exchange", "_response")

    def __init__(self, exchange: Exchange, response: httpx.Response) -> None:
        self._exchange, self._response = exchange, response

    def feed(self, consume: Consume) -> Awaitable[bool]:
        return self._exchange.feed(consume)

    def aclose(self) -> Awaitable[None]:
        return self._response.aclose()


def _why_unreadable(codings: list[str]) -> str | None:
    if len(codings) > _MAX_CODINGS:
        return f"the stream is compressed more than {_MAX_CODINGS} times over; check the server"
    for coding in codings:
        if not codec_for(coding):
            return f"the stream is compressed as {coding!r}; to read it, {REMEDIES[coding]}"
    return None


async def _failing(reason: str) -> AsyncIterator[bytes]:
    raise StreamError(reason)
    yield


async def _nothing() -> AsyncIterator[bytes]:
    return
    yield
