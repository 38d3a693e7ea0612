"""The ASGI response."""

import abc
import math
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping, MutableMapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from .._http.source import parse_headers
from .._wire import frames
from .._wire.closing import close_source
from ._body import Body, Feed, open_body, require_trio
from ._outbox import Outbox
from ._producer import Producer, ProducerSource, check_source
from ._relay_feed import Relay, RelayFeed

if TYPE_CHECKING:
    import quart
    import starlette.responses

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
RawHeaders = list[tuple[bytes, bytes]]

_USUAL_HEADERS = parse_headers(frames.headers("2"))  # The rest depends on the request.


class EventResponse:
    """An ASGI application that streams `source`, on Trio. Its headers go out at once.

    `source` is an async function that takes a `Sender` and returns the payload of `done`, or an
    async iterable of `Event`s or frames. With `done`, the stream ends with exactly one `done`
    event, after an `error` event if the source failed. The source is cancelled when the client
    hangs up, or when one write takes `send_timeout` seconds. A comment is sent after `ping` idle
    seconds. None turns either off. HEAD starts no source. With `relay(reply, to=...)` as the
    source, the headers wait for the reply, and the end and the pings are that provider's.
    """

    def __init__(
        self,
        source: ProducerSource | Relay,
        *,
        done: bool = True,
        ping: float | None = 15,
        send_timeout: float | None = 30,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._responder: Responder
        if isinstance(source, Relay):
            self._responder = _RelayResponder(source, ping, send_timeout, headers)
        else:
            check_source(source)
            self._responder = _SourceResponder(source, done, ping, send_timeout, headers)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Serve one request, blocking until its stream ends. Raises `RuntimeError` off Trio."""
        await self._responder.serve(scope, receive, send, self._responder.headers)

    def starlette(self) -> "starlette.responses.Response":
        """Return this as a response of Starlette's and FastAPI's own class."""
        from ._starlette import StarletteResponse

        return StarletteResponse(self._responder)

    def quart(self) -> "quart.Response":
        """Return this as a response of Quart's own class, with its time-out off. For a route."""
        from ._quart import quart_response

        return quart_response(self._responder)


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

    @abc.abstractmethod
    async def open_feed(self, outbox: Outbox, last_event_id: str) -> Feed | None:
        """Start nothing yet. None says that this client has had everything."""

    @abc.abstractmethod
    async def skip_feed(self) -> None:
        """Release what a feed would have used, as there will be no body."""

    def open_body(
        self, outbox: Outbox, feed: Feed, wait_hang_up: Callable[[], Awaitable[None]] | None = None
    ) -> AbstractAsyncContextManager[Body]:
        return open_body(outbox, feed, self._ping, self._send_timeout, wait_hang_up)

    async def serve(
        self, scope: Message, receive: Receive, send: Send, headers: RawHeaders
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
        feed = await self.open_feed(outbox, last_event_id_in(scope))
        headers = with_keep_alive(headers, scope)
        start = {"type": "http.response.start", "status": 200 if feed else 204, "headers": headers}
        if feed is None or scope.get("method") == "HEAD":
            await self.skip_feed()
            await send(start)
            return await send({"type": "http.response.body", "body": b"", "more_body": False})
        async with self.open_body(outbox, feed, wait_hang_up) as body:
            if isinstance(feed, RelayFeed):
                start["status"], changes = await feed.wait_head()
                start["headers"] = _replace(headers, changes)
            try:
                await send(start)
                async for data in body:
                    await send({"type": "http.response.body", "body": data, "more_body": True})
                body.finished = True
                await send({"type": "http.response.body", "body": b"", "more_body": False})
            except OSError:  # How ASGI 2.4 reports a hang-up.
                body.scope.cancel()


class _SourceResponder(Responder):
    def __init__(self, source: ProducerSource, done: bool, *settings: Any) -> None:
        super().__init__(*settings)
        self._source = source
        self._done = done

    async def open_feed(self, outbox: Outbox, last_event_id: str) -> Feed | None:
        return Producer(self._source, outbox, done=self._done)

    async def skip_feed(self) -> None:
        if isinstance(self._source, AsyncIterable):
            await close_source(self._source)


class _RelayResponder(Responder):
    def __init__(self, relay: Relay, *settings: Any) -> None:
        super().__init__(*settings)
        self._relay = relay
        if dict(self.headers)[b"content-type"] == frames.CONTENT_TYPE.encode():
            self.headers = _replace(self.headers, {"content-type": relay.media_type})

    async def open_feed(self, outbox: Outbox, last_event_id: str) -> Feed | None:
        return RelayFeed(self._relay, outbox)

    async def skip_feed(self) -> None:
        pass  # A reply that was never entered holds nothing.


def _replace(headers: RawHeaders, changes: Mapping[str, str]) -> RawHeaders:
    new = {name.encode(): value.encode() for name, value in changes.items()}
    return [*(field for field in headers if field[0] not in new), *new.items()]


def last_event_id_in(scope: Mapping[str, Any]) -> str:
    values = (value for name, value in scope.get("headers", ()) if name.lower() == b"last-event-id")
    return str(next(values, b"").decode("latin-1"))


def with_keep_alive(headers: RawHeaders, scope: Mapping[str, Any]) -> RawHeaders:
    value = frames.headers(scope.get("http_version", "1.1")).get("connection")
    if value is None or b"connection" in dict(headers):
        return list(headers)
    return [*headers, (b"connection", value.encode())]
