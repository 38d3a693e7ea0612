"""One request and its response, on one connection."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import httpx
import trio

from .._wire.closing import close_source
from .._wire.httpx_details import is_the_clients_wrapper
from .body import Consume, receive_some, timed_out, within
from .connection import READ_SIZE, Connection
from .errors import ConnectionLost, connection_lost, describe
from .http11 import LAST_CHUNK, ResponseParser, chunk

_BROKEN = OSError, trio.ClosedResourceError
_FITS_A_BUFFER = 4096  # A request this small cannot block, so it needs no time-out.
NO_BODY = httpx.ByteStream(b"")
_EXCHANGE = "trio_sse.exchange"


class _Response(httpx.Response):
    """Notices when anyone but httpx wraps its stream, which must then not be bypassed."""

    @property
    def stream(self) -> Any:
        return vars(self)["stream"]

    @stream.setter
    def stream(self, stream: Any) -> None:
        wrapped, vars(self)["stream"] = vars(self).get("stream"), stream
        if isinstance(stream, Exchange):
            self.extensions[_EXCHANGE] = stream
        elif not (isinstance(wrapped, Exchange) and is_the_clients_wrapper(stream)):
            self.extensions.pop(_EXCHANGE, None)


def exchange_of(response: httpx.Response) -> "Exchange | None":
    """Return what to read in place of httpx's three generators, if the body is ours."""
    return response.extensions.get(_EXCHANGE) if type(response) is _Response else None


class Exchange(httpx.AsyncByteStream):
    """Sends the request, reads the head, and then is the response's body.

    `release` is called once, with whether the connection can serve another request.
    """

    def __init__(
        self,
        connection: Connection,
        request: httpx.Request,
        release: Callable[["Exchange", bool], None],
    ) -> None:
        self.connection = connection
        self.parser = ResponseParser(expects_body=request.method != "HEAD")
        self._read_timeout: float | None = request.extensions.get("timeout", {}).get("read")
        self._url = request.url
        self._release = release
        self._sent = False
        self._released = False
        self._read_at = 0.0
        self._consume: Consume | None = None  # While more is wanted.
        self._raised: BaseException | None = None

    async def start(self, head: bytes, request: httpx.Request) -> httpx.Response:
        parser = self.parser
        # A server that refuses a body may answer and close; its answer is the better error.
        try:
            if request.stream is NO_BODY and len(head) <= _FITS_A_BUFFER:
                await self.connection.send_all(head)
            else:
                await self._send_request(head, request)
            self._sent = True
        except (httpx.WriteError, *_BROKEN) as error:
            if request.stream is not NO_BODY and not isinstance(error, httpx.WriteError):
                raise  # From the caller's own body.
        self._read_at = trio.current_time()
        while not parser.status:
            if self._released or self._raised:
                raise self._raised or self._error()
            try:
                await self._wait(lend=False)
            except _BROKEN as error:
                self._break(error)
        headers, parser.headers = parser.headers, []
        return _Response(
            parser.status,
            headers=headers,
            stream=self,
            extensions={"http_version": parser.http_version, "reason_phrase": parser.reason},
        )

    async def feed(self, consume: Consume) -> bool:
        """As `Body.feed`. The cause of a `ConnectionLost` is the error that httpx would raise."""
        self._consume, self._read_at = consume, trio.current_time()
        try:
            if self._raised:  # A step failed just as the last call was cancelled.
                raise self._raised
            if self.parser.body:
                self._step()
            lend = False  # A flood or a short body waits only once, so the poller would not pay.
            while self._consume is not None and not self._released:
                try:
                    await self._wait(lend=lend)
                except _BROKEN as broken:
                    self._break(broken)
                lend = True
            if self._raised:
                raise self._raised
            if self._consume is not None and not self.parser.complete:
                error = self._error()
                raise connection_lost(error, describe(self._url)) from error
            return self._consume is not None
        finally:
            self._consume = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while part := await receive_some(self.feed):
                yield part
        except ConnectionLost as lost:
            raise lost.__cause__ or lost from None
        finally:
            self.close()

    def close(self) -> None:
        if not self._released:
            self._released = True
            self._release(self, self._sent and self.parser.reusable)

    async def aclose(self) -> None:
        self.close()

    def _step(self) -> bool:
        """The one step: take what has arrived, parse it, and hand the body on."""
        parser = self.parser
        try:
            if not (body := parser.body) and not self._released:
                try:
                    if (data := self.connection.receive_nowait()) is None:
                        return True
                    parser.feed(data)
                except OSError as error:
                    self._break(error)
                if parser.complete or parser.error:
                    self.close()
                elif self._read_timeout is not None:
                    self._read_at = trio.current_time()
            if body and self._consume:
                data = b"".join(body)
                body.clear()
                if not self._consume(data):
                    self._consume = None
                    return False
        except BaseException as error:  # It belongs to this stream, whichever task runs the step.
            self._raised, self._consume = error, None
            return False
        return not self._released

    def _wait(self, *, lend: bool) -> Awaitable[None]:
        """Have the step called: once by this task, or for as long as it likes by the poller."""
        waiting = (self.connection.lend if lend else self.connection.step_once)(self._step)
        return waiting if self._read_timeout is None else self._within(self._read_timeout, waiting)

    async def _within(self, timeout: float, waiting: Awaitable[None]) -> None:
        read_at = self._read_at
        with trio.move_on_at(read_at + timeout):
            return await waiting
        # If the whole program was held up, bytes may have come that nobody has looked at.
        if self._read_at == read_at and self._step() and self._read_at == read_at:
            self._fail(timed_out(httpx.ReadTimeout, timeout), None)

    def _break(self, error: OSError | trio.ClosedResourceError) -> None:
        if isinstance(error, OSError):
            self._fail(httpx.ReadError(str(error)), error)
        self.close()

    def _error(self) -> httpx.TransportError:
        return self.parser.error or httpx.ReadError("the response or its client was closed")

    def _fail(self, error: httpx.TransportError, cause: Exception | None) -> None:
        error.__cause__ = cause
        self.parser.error = error
        self.close()

    async def _send_request(self, head: bytes, request: httpx.Request) -> None:
        assert isinstance(request.stream, httpx.AsyncByteStream)
        timeout = request.extensions.get("timeout", {}).get("write")
        framing = {name.lower(): value for name, value in request.headers.raw}
        chunked, owed = b"transfer-encoding" in framing, int(framing.get(b"content-length", 0))
        if isinstance(request.stream, httpx.ByteStream) and not chunked:
            body = request.read()
            if len(body) == owed and len(head) + owed <= _FITS_A_BUFFER:
                return await self._send(head + body, None)
        parts = aiter(request.stream)
        try:
            async for part in parts:
                owed -= len(part)
                if not chunked and owed < 0:
                    break
                await self._send(head + (chunk(part) if chunked else part), timeout)
                head = b""
        finally:
            await close_source(parts)
        if not chunked and owed:
            raise httpx.LocalProtocolError("the body's length differs from its Content-Length")
        await self._send(head + LAST_CHUNK if chunked else head, timeout)

    async def _send(self, data: bytes, timeout: float | None) -> None:
        # In steps, so that the time-out bounds a stall and not the whole upload.
        try:
            for start in range(0, len(data), READ_SIZE):
                step = self.connection.send_all(data[start : start + READ_SIZE])
                await within(timeout, httpx.WriteTimeout, step)
        except _BROKEN as error:
            raise httpx.WriteError(str(error)) from error
