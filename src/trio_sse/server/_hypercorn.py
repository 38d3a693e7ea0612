"""What ASGI cannot say or do, and Hypercorn's Trio worker needs.

It shields its socket writes from cancellation, so a client that stops reading is never dropped and
holds shutdown up. Over HTTP/2 it buffers without limit for such a client. And it tells a handler
nothing when shutdown begins. Each of its writes also takes three turns of the scheduler, which is
most of the cost of a slow stream. Nor can a handler break a response off. This reaches into its
private objects for all five; where they are not as expected, a response does without, and one
warning says so.
"""

import contextlib
import functools
import os
import socket
import sys
from operator import attrgetter
from typing import Any

import trio

from .._http.connection import reset_on_close
from .._wire.log import logger

_MAX_BUFFERED = 256 * 1024
_TO_SETTLE = 0.05
_CANCEL = 8  # An HTTP/2 error code.

# Each raises AttributeError for a name that would otherwise be missed only when it is needed.
_check_stream = attrgetter("app_send", "state.name")
_check_buffer = attrgetter("buffer", "drain", "close")
_check_http2 = attrgetter(
    "stream_send", "_flush", "connection.reset_stream", "priority.remove_stream"
)


class _Signed(bytes):
    """A content type by whose identity a response knows its own head behind middleware."""


@functools.cache
def _warn_once() -> None:
    logger.warning(
        "this Hypercorn's private objects are not those of 0.18, so a client that stops reading "
        "keeps its connection, HTTP/2 buffers for it without limit, a shutdown is not noticed "
        "unless you call end_streams(), a cut response may not look cut, and writes cost more"
    )


class HypercornRequest:
    """The request that a task runs under. Its connection is touched only once `is_ours`."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._protocol = stream.send.__self__
        self._usual_send = self._protocol.send
        self._server = self._usual_send.__self__
        self._socket = getattr(self._server.stream, "transport_stream", self._server.stream).socket
        self._lock = self._server.send_lock
        self._buffer = None
        _check_stream(stream)
        if stream.scope["http_version"] == "2":
            self._buffer = self._protocol.stream_buffers[stream.stream_id]
            _check_buffer(self._buffer)
            _check_http2(self._protocol)
        self._content_type: bytes | None = None
        self._ours: bool | None = None  # None until a head has reached Hypercorn.
        self.shutdown = self._protocol.context.terminated
        self.graceful_timeout: float = self._protocol.config.graceful_timeout

    @classmethod
    def find(cls) -> "HypercornRequest | None":
        """Return the request above this task, unless it has been answered. Call before the head."""
        try:
            stream = _stream_above()
            if stream is None or stream.scope["type"] != "http" or stream.closed:
                return None
            if hasattr(stream, "response"):
                return None
            # A client can reset its HTTP/2 stream, and so free the buffer, before we get here.
            buffers = getattr(stream.send.__self__, "stream_buffers", None)
            return cls(stream) if buffers is None or stream.stream_id in buffers else None
        except (AttributeError, LookupError):
            _warn_once()
            return None

    def sign(self, headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
        """Return `headers` in a form that `is_ours` will recognise."""
        self._content_type = signed = _Signed(dict(headers).get(b"content-type", b""))
        return [(name, signed if name == b"content-type" else value) for name, value in headers]

    def expect(self, content_type: bytes) -> None:
        """In place of `sign`, where a framework encodes the headers."""
        self._content_type = content_type

    def is_ours(self) -> bool:
        """Whether the head that Hypercorn sent was this response's.

        Nothing else tells middleware, which passes our messages on, from a `send` that keeps them.
        """
        if self._ours is None:
            if head := getattr(self._stream, "response", None):
                self._ours = self._recognises(head.get("headers", ()))
                if self._ours:
                    self._write_at_once()
            elif self._stream.state.name == "RESPONSE":
                self._ours = False
                _warn_once()
        return bool(self._ours)

    def _recognises(self, headers: Any) -> bool:
        sent = next((value for name, value in headers if name.lower() == b"content-type"), b"")
        if isinstance(sent, _Signed) or self._content_type is None:
            return sent is self._content_type
        # It was encoded again on the way, perhaps with a charset.
        return bytes(sent).partition(b";")[0] == self._content_type.partition(b";")[0]

    def _write_at_once(self) -> None:
        """Put a plain HTTP/1.1 connection's bytes straight into its socket when they fit.

        This is below the middleware and Hypercorn's own framing, which both still see every byte.
        """
        usual, lock = self._usual_send, self._lock

        async def send(event: Any) -> None:
            if isinstance(data := getattr(event, "data", None), bytes) and not lock.locked():
                try:
                    sent = os.write(self._socket.fileno(), data)
                except OSError:  # Full or broken: the usual way deals with both.
                    sent = 0
                if sent == len(data):
                    return
                event = type(event)(data[sent:])
            await usual(event)

        plain = self._buffer is None and isinstance(self._server.stream, trio.SocketStream)
        if plain and sys.platform != "win32":
            self._protocol.send = send

    def release(self) -> None:
        """Give the connection its usual way of writing back, and touch it no more."""
        if self._ours:
            self._protocol.send, self._ours = self._usual_send, False

    @property
    def backed_up(self) -> bool:
        return self._buffer is not None and len(self._buffer.buffer) > _MAX_BUFFERED

    async def drain(self) -> None:
        assert self._buffer
        await self._buffer.drain()

    async def finish(self) -> None:
        """In a shutdown, Hypercorn's GOAWAY can overtake the end of an HTTP/2 stream."""
        if self._buffer is not None and self.shutdown.is_set():
            await trio.sleep(_TO_SETTLE)  # Middleware may still hold the last frames.
            if not self.is_ours():
                return
            with contextlib.suppress(Exception):
                end = sys.modules["hypercorn.protocol.events"].EndBody(self._stream.stream_id)
                await self._protocol.stream_send(end)
            await trio.sleep(_TO_SETTLE)

    async def cut(self) -> None:
        """Break the response off behind what was written. Middleware would end it cleanly."""
        await trio.sleep(_TO_SETTLE)  # Middleware may still hold the last frames.
        if not self.is_ours():
            return
        if self._buffer is None:
            async with self._lock:
                with contextlib.suppress(OSError):  # Not a reset, which discards unread bytes.
                    self._socket.shutdown(socket.SHUT_WR)
        else:
            if self._buffer.buffer:
                await self.drain()
            await self.drop()

    async def drop(self) -> None:
        """Reset this HTTP/2 stream or, failing that, the connection. It is shielded."""
        if not self.is_ours():
            return
        if self._buffer is not None:
            with trio.move_on_after(1, shield=True), contextlib.suppress(Exception):
                protocol, stream_id = self._protocol, self._stream.stream_id
                if not self._stream.closed:  # The client may have reset it first.
                    protocol.connection.reset_stream(stream_id, _CANCEL)
                    await protocol._flush()
                if protocol.stream_buffers.pop(stream_id, None):
                    await self._buffer.close()
                    protocol.priority.remove_stream(stream_id)
                await self._stream.app_send(None)  # As when a handler returns.
                return
        reset_on_close(self._socket)
        self._socket.close()


def _stream_above() -> Any:
    """Look among this task and its ancestors, as middleware hides the server's own `send`."""
    task, under_hypercorn = trio.lowlevel.current_task(), False
    while True:
        frame = getattr(task.coro, "cr_frame", None)
        module = frame.f_globals.get("__name__", "") if frame else ""
        if frame and module == "hypercorn.trio.task_group":
            return frame.f_locals["send"].__self__
        if module == "hypercorn.trio.lifespan":
            return None
        under_hypercorn |= module.startswith("hypercorn.")
        if task.parent_nursery is None:
            break
        task = task.parent_nursery.parent_task
    if under_hypercorn:
        raise LookupError("the task that runs the application")
    return None
