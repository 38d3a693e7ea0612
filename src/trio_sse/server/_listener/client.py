"""One connection to the listener: its requests in turn, and what each is answered with."""

import contextvars
import math
import socket
from collections.abc import Awaitable, Callable

import attrs
import trio

from ..._http.connection import TcpConnection
from ..._http.request_parser import BadRequest, RawRequest, RequestParser
from ..._wire.log import logger
from .._body import Body, Feed
from .._outbox import Outbox
from .._responder import RawHeaders, Responder, settle_head
from .._response import EventResponse, responder_of
from .messages import Request, Response, as_request
from .writer import Writer

Route = Callable[[Request], Awaitable[EventResponse | Response]]

_FAILED = Response(500, "the server failed while answering this request\n")
_SLOWEST_UPLOAD = 1024  # Bytes a second.
_TO_LINGER = 2.0


@attrs.frozen
class Settings:
    route: Route
    max_head_size: int
    max_body_size: int
    idle_timeout: float


class Client:
    """It is one of `clients` until it is closed."""

    def __init__(self, sock: socket.socket, settings: Settings, clients: set["Client"]) -> None:
        self._connection = TcpConnection(sock)
        self._writer = Writer(sock, self._connection)
        self._parser = RequestParser(settings.max_head_size, settings.max_body_size)
        self._settings = settings
        self._clients = clients
        self._is_shutting_down = False
        self._reading: trio.CancelScope | None = None
        self._body: Body | None = None
        clients.add(self)

    async def run(self) -> None:
        task, context = trio.lowlevel.current_task(), contextvars.copy_context()
        try:
            while self._writer.keep_alive and not self._is_shutting_down:
                if stream := await self._answer_next():
                    await self._stream(*stream)
                # Behind a proxy, the next request may be another user's.
                task.context = context.copy()
                await trio.lowlevel.checkpoint()
            await self._linger()
        except OSError:
            pass  # The client has gone.
        except Exception:
            logger.exception("serving a client failed")
        finally:
            self._clients.discard(self)
            self._writer.close()

    def shut_down(self) -> None:
        self._is_shutting_down, self._writer.keep_alive = True, False
        if self._body:
            self._body.shut_down_by(-math.inf)
        elif self._reading:
            self._reading.cancel()

    async def _answer_next(self) -> tuple[Responder, Outbox, Feed] | None:
        """Return a stream that is still to be sent, so that it does not keep the request alive."""
        writer = self._writer
        try:
            raw = await self._receive()
            writer.begin(raw)
            request = as_request(raw)
        except BadRequest as refusal:
            writer.keep_alive = False
            await writer.send_response(Response(refusal.status, f"{refusal}\n"))
            return None
        try:
            response = await self._settings.route(request)
            if isinstance(response, EventResponse):
                responder, outbox = responder_of(response), Outbox()
                status, feed = await responder.prepare(outbox, raw.method, raw.fields, 200)
                if feed:
                    return responder, outbox, feed
            elif not isinstance(response, Response):
                kind = type(response).__name__
                raise TypeError(f"a route must return an EventResponse or a Response, not {kind}")
        except Exception:
            logger.exception("a route failed")
            response = _FAILED
        if isinstance(response, Response):
            await writer.send_response(response)
        else:
            await writer.send_head(status, responder.headers, None)
            await writer.send_end()
        return None

    async def _receive(self) -> RawRequest:
        """Raises `BadRequest`, or `OSError` if no request comes."""
        parser, patience = self._parser, self._settings.idle_timeout
        first_byte_at = math.inf
        self._writer.begin(None)
        with trio.move_on_after(patience) as self._reading:
            while not (request := parser.next_request()):
                if parser.unfinished and parser.unfinished.expects_continue:
                    parser.unfinished.expects_continue = False
                    await self._connection.send_all(b"HTTP/1.1 100 Continue\r\n\r\n")
                if first_byte_at < math.inf:
                    earned = (
                        len(parser.unfinished.body) / _SLOWEST_UPLOAD if parser.unfinished else 0
                    )
                    start = min(first_byte_at + earned, trio.current_time())
                    self._reading.deadline = start + patience
                if not await self._read():
                    raise ConnectionResetError
                first_byte_at = min(first_byte_at, trio.current_time())
            self._reading = None
            return request
        if parser.unfinished and not self._is_shutting_down:
            raise BadRequest(408, "the request came too slowly")
        raise TimeoutError

    async def _read(self) -> bool:
        """Return whether the client is still there."""
        await self._connection.wait_readable()
        data = self._connection.receive_nowait()
        self._parser.unparsed += data or b""
        return data != b""

    async def _stream(self, responder: Responder, outbox: Outbox, feed: Feed) -> None:
        writer = self._writer
        async with responder.open_body(outbox, feed, None, poll_hang_up=self._wait_hang_up) as body:
            self._body = body
            if self._is_shutting_down:
                self.shut_down()
            head: tuple[int, RawHeaders] = await settle_head(feed, 200, responder.headers)
            await writer.send_head(*head, None)
            outbox.write_now = writer.send_nowait
            async for frames in body:
                await writer.send_part(frames)
            if not outbox.cut:
                await writer.send_end()
            body.finished = True
        self._body = None
        if writer.is_in_a_body:
            writer.keep_alive = False
            if not (body.finished and writer.is_chunked):
                raise ConnectionAbortedError

    async def _wait_hang_up(self) -> None:
        """Keep the next requests meanwhile. A client that sends too many counts as gone."""
        limit = self._settings.max_head_size + self._settings.max_body_size
        try:
            while await self._read() and len(self._parser.unparsed) <= limit:
                pass
        except OSError:
            pass

    async def _linger(self) -> None:
        """Closing with bytes unread is a reset, which can destroy the response on its way."""
        self._writer.send_eof()
        with trio.move_on_after(0 if self._is_shutting_down else _TO_LINGER) as self._reading:
            while await self._read():
                self._parser.unparsed.clear()
