"""The response that streams events."""

from collections.abc import AsyncIterable, Awaitable, Callable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, NoReturn

from .._wire import frames
from .._wire.closing import close_source
from ._feed import Feed
from ._outbox import Outbox
from ._producer import Producer, ProducerSource, check_source
from ._relay_feed import RelayFeed
from ._relay_source import Relay
from ._responder import NEEDS_STARLETTE, Responder, replace_headers
from ._single_use import note_use

if TYPE_CHECKING:
    import quart
    import starlette.responses


class EventResponse:
    """A response that streams `source`. Return it from a route of `serve`, or use it under ASGI.

    It is itself an ASGI application for a server that runs on Trio. Its headers go out at once.

    `source` is an async function that takes a `Sender` and returns the payload of `done`, or an
    async iterable of `Event`s or frames. With `done`, the stream ends with exactly one `done`
    event, after an `error` event if the source failed. The source is cancelled when the client
    hangs up, or when one write takes `send_timeout` seconds. A comment is sent after `ping` idle
    seconds. None turns either off. HEAD and OPTIONS start no source. An iterator serves one
    request, and a later one gets `error`. With `relay(reply, to=...)` as the source, the headers
    wait for the reply, and the end and the pings are that provider's.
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

    async def __call__(
        self,
        scope: MutableMapping[str, Any],
        receive: Callable[[], Awaitable[Any]],
        send: Callable[[Any], Awaitable[None]],
    ) -> None:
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

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> NoReturn:
        # FastAPI asks for this when a route is annotated `-> EventResponse`.
        raise TypeError(NEEDS_STARLETTE)


def responder_of(response: EventResponse) -> Responder:
    return response._responder


class _SourceResponder(Responder):
    def __init__(self, source: ProducerSource, done: bool, *settings: Any) -> None:
        super().__init__(*settings)
        self._source = source
        self._done = done
        self._served = False

    async def open_feed(self, outbox: Outbox, last_event_id: str) -> Feed | None:
        again, self._served = self._served, True
        return Producer(self._source, outbox, done=self._done, again=again)

    async def skip_feed(self) -> None:
        # One that was used is closed already, or is being read for another request.
        if isinstance(self._source, AsyncIterable) and not note_use(self._source):
            await close_source(self._source)


class _RelayResponder(Responder):
    def __init__(self, relay: Relay, *settings: Any) -> None:
        super().__init__(*settings)
        self._relay = relay
        if dict(self.headers)[b"content-type"] == frames.CONTENT_TYPE.encode():
            self.headers = replace_headers(self.headers, {"content-type": relay.media_type})

    async def open_feed(self, outbox: Outbox, last_event_id: str) -> Feed | None:
        return RelayFeed(self._relay, outbox)

    async def skip_feed(self) -> None:
        pass  # A reply that was never entered holds nothing.
