"""Where a stream's bytes come from, and the pump that moves them into a sink."""

import abc
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import Literal, Protocol

import httpx

from .._http.body import Body, IterableBody, open_body
from .._http.checks import check, framing_of
from .._wire.decoders import Decoder, SseDecoder
from .._wire.event import Event
from .._wire.reader import EventReader, EventSink, Flow
from .errors import as_failure

State = Literal["connecting", "open", "reconnecting", "ended", "failed", "closed"]


class Outlet(EventSink, Protocol):
    """A sink that can hold the reader back."""

    crowded: bool
    bytes_received: int
    events_received: int

    def absorb_all(self, events: list[Event], /) -> Flow:
        """Take the events of one read."""

    async def make_room(self, size: int, *, in_hand: bool) -> None:
        """Block until there is room for a read. Called only when `crowded`.

        Either a read of `size` bytes is `in_hand`, or one like it is about to be made.
        """


class Upstream(abc.ABC):
    """Opened once, fed once, and closed whatever happened."""

    def __init__(self) -> None:
        self.response: httpx.Response | None = None
        self.state: State = "connecting"
        self.attempts = 0
        self.last_error: Exception | None = None
        self._body: Body | None = None

    @abc.abstractmethod
    async def open(self) -> None:
        """Return once there is a checked stream to read."""

    @abc.abstractmethod
    async def feed(self, outlet: Outlet) -> None:
        """Read into `outlet` until it stops or the stream ends; raise if the stream fails."""

    async def run(self, outlet: Outlet, first: Callable[[], Awaitable[None]]) -> Exception | None:
        """The life of a reader task: await `first`, feed, close. Returns the failure, if any."""
        state: State = "closed"
        try:
            try:
                await first()
                await self.feed(outlet)
            finally:
                await self.aclose()
            state = "ended"
        except Exception as error:
            state, self.last_error = "failed", as_failure(error)
            return self.last_error
        finally:
            self.state = state
        return None

    async def aclose(self) -> None:
        await self._close_body()

    async def _close_body(self) -> None:
        body, self._body = self._body, None
        if body:
            await body.aclose()

    def _pump(self, sink: EventSink, decoder: Decoder, outlet: Outlet) -> Awaitable[Flow]:
        return EventReader(sink, decoder).read(self._paced(outlet))

    async def _paced(self, outlet: Outlet) -> AsyncIterator[bytes]:
        assert self._body
        receive_some = self._body.receive_some
        while chunk := await receive_some():
            if outlet.crowded:
                await outlet.make_room(len(chunk), in_hand=True)
            outlet.bytes_received += len(chunk)
            yield chunk
            if outlet.crowded:
                size, chunk = len(chunk), b""
                await outlet.make_room(size, in_hand=False)


class GivenUpstream(Upstream):
    """A response or an iterable that the caller opened."""

    def __init__(
        self, source: httpx.Response | AsyncIterable[bytes], decoder: Decoder | None
    ) -> None:
        super().__init__()
        if isinstance(source, AsyncIterable):
            self._body = IterableBody(source)
            self.decoder = decoder or SseDecoder()
        elif hasattr(source, "aiter_raw"):
            self.response = source
            self.decoder = decoder or framing_of(source)
        else:
            raise TypeError(
                f"expected an open response or an async iterable of bytes, not {type(source)}"
            )

    async def open(self) -> None:
        if self.response:
            await check(self.response, self.decoder)
            self._body = open_body(self.response)
        self.state = "open"

    async def feed(self, outlet: Outlet) -> None:
        await self._pump(outlet, self.decoder, outlet)
