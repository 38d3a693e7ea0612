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
from .._outbox import Outbox
from .._responder import RawHeaders, Responder
from .._response import EventResponse, responder_of
from .messages import Request, Response, as_request
from .stream import Stream
from .writer import Writer

Route = Callable[[Request], Awaitable[EventResponse | Response]]
_Head = tuple[int, RawHeaders]

_FAILED = Response(500, "the server failed while answering this request\n")
_SLOWEST_UPLOAD = 1024  # Bytes a second.
_TO_LINGER = 2.0  # Seconds of silence from a client that has been told to close,
_LONGEST_LINGER = 30.0  # and in all.


@attrs.frozen
class Settings:
    route: Route
    max_head_size: int
    max_body_size: int
    idle_timeout: float
    context: contextvars.Context = attrs.Factory(contextvars.copy_context)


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
        self._stream: Stream | None = None
        clients.add(self)

    async def run(self) -> None:
        try:
            while self._writer.keep_alive and not self._is_shutting_down:
                await self._answer_next()
                if self._stream:
                    await self._stream.send(self._wait_hang_up)
                    self._end_stream(self._stream.body.finished)
                # Behind a proxy, the next request may be another user's.
                trio.lowlevel.current_task().context = self._settings.context.copy()
                if self._parser.has_more:  # Otherwise the next read is the checkpoint.
                    await trio.lowlevel.checkpoint()
            await self._linger()
        except OSError:
            pass  # The client has gone.
        except Exception:
            logger.exception("serving a client failed")
        finally:
            self._clients.discard(self)
            self._writer.close()
            self._parser.close()

    def shut_down(self) -> None:
        self._is_shutting_down, self._writer.keep_alive = True, False
        if self._stream:
            self._stream.body.shut_down_by(-math.inf)
        elif self._reading:
            self._reading.cancel()

    async def _answer_next(self) -> None:
        """A stream is left to the caller, so that it does not keep its request in memory."""
        writer = self._writer
        try:
            raw = await self._receive()
            writer.begin(raw)
            request = as_request(raw)
        except BadRequest as refusal:
            writer.keep_alive = False
            await writer.send_response(Response(refusal.status, f"{refusal}\n"))
            return
        response: EventResponse | Response | _Head | None
        try:
            response = await self._settings.route(request)
            if isinstance(response, EventResponse):
                response = await self._prepare(responder_of(response), raw)
            elif not isinstance(response, Response):
                kind = type(response).__name__
                raise TypeError(f"a route must return an EventResponse or a Response, not {kind}")
        except Exception:
            logger.exception("a route failed")
            response = _FAILED
        if isinstance(response, Response):
            await writer.send_response(response)
        elif response:
            await writer.send_head(*response, None)
            await writer.send_end()

    async def _prepare(self, responder: Responder, raw: RawRequest) -> _Head | None:
        """Set the stream up, or return the head of a response that has no body."""
        outbox = Outbox()
        status, feed = await responder.prepare(outbox, raw.method, raw.fields, 200)
        if not feed:
            return status, responder.headers
        self._stream = Stream(responder.body(outbox, feed), responder.headers, self._writer)
        if self._is_shutting_down:
            self.shut_down()
        return None

    def _end_stream(self, was_written: bool) -> None:
        writer, self._stream = self._writer, None
        # Where there are chunks, a missing last one shows a cut, and what was written can arrive.
        if not was_written or (writer.is_in_a_body and not writer.is_chunked):
            raise ConnectionAbortedError  # The writer closes with a reset.
        writer.keep_alive &= not writer.is_in_a_body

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
                    received = len(parser.unfinished.body) if parser.unfinished else 0
                    start = min(first_byte_at + received / _SLOWEST_UPLOAD, trio.current_time())
                    self._reading.deadline = start + patience
                if parser.unparsed:
                    await trio.lowlevel.checkpoint()
                elif not await self._read():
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
        give_up_at = trio.current_time() + _LONGEST_LINGER
        with trio.move_on_after(0 if self._is_shutting_down else _TO_LINGER) as self._reading:
            while await self._read():
                self._parser.unparsed.clear()
                self._reading.deadline = min(trio.current_time() + _TO_LINGER, give_up_at)
