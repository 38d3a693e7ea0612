"""The body of an open httpx or httpx2 response, read in the cheapest way that is safe."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable

import httpx

from .._wire.errors import StreamError
from .body import Body, Consume, IterableBody
from .exchange import Exchange, exchange_of
from .inflate import CODINGS, InflatedBody


def open_body(response: httpx.Response, idle_timeout: float | None = None) -> Body:
    """Return the inflated body."""
    if response.is_stream_consumed or response.is_closed:
        return IterableBody(response.aiter_bytes(), response)
    codings = [
        coding
        for name, value in response.headers.raw
        if name.lower() == b"content-encoding"
        for coding in value.decode("latin-1").lower().replace(",", " ").split()
        if coding != "identity"
    ]
    if len(codings) > 1 or (codings and codings[0] not in CODINGS):
        # Only a request that asked for this coding has httpx inflate it, without a bound.
        if len(codings) == 1 and codings[0] in _offered_codings(response):
            return IterableBody(response.aiter_bytes(), response, idle_timeout)
        return IterableBody(_unreadable(codings), response)

    body: Body
    if exchange := exchange_of(response):
        body = _ExchangeBody(exchange, response)
    else:
        assert isinstance(response.stream, AsyncIterable)
        body = IterableBody(aiter(response.stream), response, idle_timeout)
    response.is_stream_consumed = True
    return InflatedBody(body, codings[0]) if codings else body


class _ExchangeBody:
    __slots__ = ("_exchange", "_response")

    def __init__(self, exchange: Exchange, response: httpx.Response) -> None:
        self._exchange, self._response = exchange, response

    def feed(self, consume: Consume) -> Awaitable[bool]:
        return self._exchange.feed(consume)

    def aclose(self) -> Awaitable[None]:
        return self._response.aclose()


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
