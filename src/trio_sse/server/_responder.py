"""Answering one request: what every kind of response, every adapter and the listener share."""

import abc
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any, NoReturn

from .._http.source import parse_headers
from .._wire import frames
from ._body import Body, open_body, require_trio
from ._feed import Feed
from ._hypercorn import HypercornRequest
from ._outbox import Outbox

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
RawHeaders = list[tuple[bytes, bytes]]

_USUAL_HEADERS = parse_headers(frames.headers("2"))  # The rest depends on the request.
NEEDS_STARLETTE = (
    "FastAPI cannot send an EventResponse as it is; return `response.starlette()` from the route, "
    "and annotate the route with `fastapi.Response` or not at all"
)


class Responder(abc.ABC):
    """What is behind an `EventResponse`, and what the frameworks' adapters drive."""

    def __init__(
        self, ping: float | None, send_timeout: float | None, headers: Mapping[str, str] | None
    ) -> None:
        self._ping = math.inf if ping is None else ping
        self._send_timeout = math.inf if send_timeout is None else send_timeout
        if not (self._ping > 0 and self._send_timeout > 0):
            raise ValueError("ping and send_timeout must be seconds above zero, or None")
        given = [(name.lower(), value) for name, value in parse_headers(headers)]
        self.headers = [
            *(field for field in _USUAL_HEADERS if field[0] not in dict(given)),
            *given,
        ]

    @property
    def __dict__(self) -> NoReturn:  # type: ignore[override]
        # FastAPI sends what it does not know as JSON, by walking `vars()` down to a source's keys.
        raise TypeError(NEEDS_STARLETTE)

    @abc.abstractmethod
    async def open_feed(self, outbox: Outbox, last_event_id: str) -> Feed | None:
        """Start nothing yet. None says that this client has had everything."""

    @abc.abstractmethod
    async def skip_feed(self) -> None:
        """Release what a feed would have used, as there will be no body."""

    async def prepare(
        self, outbox: Outbox, method: str, fields: Iterable[tuple[bytes, bytes]], status: int
    ) -> tuple[int, Feed | None]:
        """Return the status of a request, and its feed unless it gets no body."""
        feed = None
        if method != "OPTIONS":
            ids = (value for name, value in fields if name.lower() == b"last-event-id")
            feed = await self.open_feed(outbox, next(ids, b"").decode("latin-1"))
        if feed is None:
            status = 204
        if method == "HEAD" or status in (204, 304):
            await self.skip_feed()
            return status, None
        return status, feed

    def body(self, outbox: Outbox, feed: Feed, hypercorn: HypercornRequest | None = None) -> Body:
        return Body(outbox, feed, hypercorn, self._ping, self._send_timeout)

    async def serve(
        self, scope: Message, receive: Receive, send: Send, headers: RawHeaders, status: int = 200
    ) -> None:
        async def wait_hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        require_trio()
        if scope["type"] == "lifespan":
            for stage in "startup", "shutdown":
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})
            return None
        outbox = Outbox()
        status, feed = await self.prepare(
            outbox, scope.get("method", ""), scope.get("headers", ()), status
        )
        headers = with_keep_alive(headers, scope)
        if feed is None:
            await send({"type": "http.response.start", "status": status, "headers": headers})
            return await send({"type": "http.response.body", "body": b"", "more_body": False})
        hypercorn = HypercornRequest.find()
        async with open_body(self.body(outbox, feed, hypercorn), wait_hang_up) as body:
            status, headers = await settle_head(feed, status, headers)
            if hypercorn:
                headers = hypercorn.sign(headers)
            try:
                await send({"type": "http.response.start", "status": status, "headers": headers})
                async for data in body:
                    await send({"type": "http.response.body", "body": data, "more_body": True})
                body.finished = True
                if not outbox.cut:
                    await send({"type": "http.response.body", "body": b"", "more_body": False})
            except OSError:  # How ASGI 2.4 reports a hang-up.
                body.scope.cancel()


async def settle_head(feed: Feed, status: int, headers: RawHeaders) -> tuple[int, RawHeaders]:
    """A relay's status and headers are known only once its upstream has answered."""
    failed, changes = await feed.wait_head()
    return failed or status, replace_headers(headers, changes)


def replace_headers(headers: RawHeaders, changes: Mapping[str, str]) -> RawHeaders:
    new = {name.encode(): value.encode() for name, value in changes.items()}
    return [*(field for field in headers if field[0] not in new), *new.items()]


def with_keep_alive(headers: RawHeaders, scope: Mapping[str, Any]) -> RawHeaders:
    value = frames.headers(scope.get("http_version", "1.1")).get("connection")
    if value is None or b"connection" in dict(headers):
        return list(headers)
    return [*headers, (b"connection", value.encode())]
