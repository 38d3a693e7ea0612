"""Writing responses to one of the listener's sockets."""

import contextlib
import email.utils
import functools
import socket
import time

import trio

from ..._http.connection import Connection, reset_on_close
from ..._http.http11 import LAST_CHUNK, response_head
from ..._http.request_parser import RawRequest
from ..._http.source import parse_headers
from .._outbox import MAX_WRITE
from .._responder import RawHeaders
from .messages import Response

_SEND_TIMEOUT = 30.0  # For what is no part of a stream, which has its own.
_FRAMING = {b"content-length", b"transfer-encoding", b"connection"}
_PLAIN_TEXT = [
    (b"content-type", b"text/plain; charset=utf-8"),
    (b"x-content-type-options", b"nosniff"),
]


@functools.lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return email.utils.formatdate(second, usegmt=True).encode()


class Writer:
    """Its async methods raise `OSError` when the client has gone or stopped reading."""

    def __init__(self, sock: socket.socket, connection: Connection) -> None:
        self.keep_alive = True
        self.is_chunked = False
        self.is_in_a_body = False
        self.socket = sock
        self.connection = connection
        self._wants_body = True
        # What a slow client has yet to get is cheaper in our shared frames than in the kernel.
        with contextlib.suppress(AttributeError, OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, MAX_WRITE)

    def begin(self, request: RawRequest | None) -> None:
        """Get ready to answer `request`, or one that could not be read."""
        self._wants_body = not request or request.method != "HEAD"
        if request:
            self.is_chunked = request.version == "1.1"
            self.keep_alive &= request.keep_alive

    async def send_response(self, response: Response) -> None:
        body = response.body
        body = body.encode(errors="replace") if isinstance(body, str) else body
        headers = [(name.lower(), value) for name, value in parse_headers(response.headers)]
        if body and b"content-type" not in dict(headers):
            headers += _PLAIN_TEXT
        await self.send_head(response.status, headers, body)

    async def send_head(self, status: int, headers: RawHeaders, body: bytes | None) -> None:
        """Send the head and `body`. For None, `send_end` must follow."""
        given = dict(headers)
        fields = [field for field in headers if field[0] not in _FRAMING]
        if b"date" not in given:
            fields.append((b"date", _date(int(time.time()))))
        self.keep_alive &= given.get(b"connection", b"").lower() != b"close"
        if status in (204, 304):
            self._wants_body = False
        elif body is not None:
            fields.append((b"content-length", b"%d" % len(body)))
        elif self.is_chunked:
            fields.append((b"transfer-encoding", b"chunked"))
        else:
            self.keep_alive = False
        fields.append((b"connection", b"keep-alive" if self.keep_alive else b"close"))
        self.is_in_a_body = self._wants_body
        await self._send(response_head(status, fields) + ((self._wants_body and body) or b""))
        self.is_in_a_body &= body is None

    async def send_end(self) -> None:
        if self.is_in_a_body and self.is_chunked:
            await self._send(LAST_CHUNK)
        self.is_in_a_body = False

    def send_eof(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)
        self.is_in_a_body = False

    def close(self) -> None:
        """Half a body must not pass for a whole one, as it would over HTTP/1.0."""
        if self.is_in_a_body:
            reset_on_close(self.socket)
        self.connection.close()

    async def _send(self, data: bytes) -> None:
        try:  # Most responses fit at once, and a time-out would be a tenth of their cost.
            sent = self.socket.send(data)
        except BlockingIOError:
            sent = 0
        for start in range(sent, len(data), MAX_WRITE):
            with trio.move_on_after(_SEND_TIMEOUT) as patience:
                await self.connection.send_all(data[start : start + MAX_WRITE])
            if patience.cancelled_caught:
                raise TimeoutError
