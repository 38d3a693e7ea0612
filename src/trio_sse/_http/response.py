"""The body of an open httpx or httpx2 response, read in the cheapest way that is safe."""

from collections.abc import AsyncIterator

import httpx

from .._wire.errors import StreamError
from .body import Body, IterableBody
from .exchange import Exchange, exchange_of
from .inflate import CODINGS, InflatedBody


def open_body(response: httpx.Response, idle_timeout: float | None = None) -> Body:
    """Return the inflated body."""
    if response.is_stream_consumed or response.is_closed:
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

    body: Body
    if exchange := exchange_of(response):
        body = _ExchangeBody(exchange, response)
    else:
        body = IterableBody(response.aiter_raw(), response, idle_timeout)
    return InflatedBody(body, codings[0]) if codings else body


class _ExchangeBody:
    __slots__ = ("aclose", "feed")

    def __init__(self, exchange: Exchange, response: httpx.Response) -> None:
        self.feed = exchange.feed
        self.aclose = response.aclose
        response.is_stream_consumed = True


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
