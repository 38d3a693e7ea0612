"""What ASGI cannot say or do, and Hypercorn's Trio worker needs.

It shields its socket writes from cancellation, so a client that stops reading is never dropped and
holds shutdown up. Over HTTP/2 it buffers without limit for such a client. And it tells a handler
nothing when shutdown begins. Each of its writes also takes three turns of the scheduler, which is
most of the cost of a slow stream. This reaches into its private objects for all four; where they
are not as expected, a response does without.
"""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Iterator
from typing import Any

import trio

_MAX_BUFFERED = 256 * 1024
_TO_SETTLE = 0.05
_CANCEL = 8  # An HTTP/2 error code.


class HypercornRequest:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._protocol = stream.send.__self__
        self._server = self._protocol.send.__self__
        self._socket = getattr(self._server.stream, "transport_stream", self._server.stream).socket
        self._buffer = getattr(self._protocol, "stream_buffers", {}).get(stream.stream_id)
        self._lock = self._server.send_lock
        self.shutdown = self._protocol.context.terminated
        self.graceful_timeout: float = self._protocol.config.graceful_timeout

    @classmethod
    def find(cls) -> "HypercornRequest | None":
        """Look among this task and its ancestors, as middleware hides the server's own `send`."""
        task = trio.lowlevel.current_task()
        while True:
            frame = getattr(task.coro, "cr_frame", None)
            if frame and frame.f_globals.get("__name__") == "hypercorn.trio.task_group":
                with contextlib.suppress(AttributeError, KeyError):
                    return cls(frame.f_locals["send"].__self__)
            if task.parent_nursery is None:
                return None
            task = task.parent_nursery.parent_task

    @contextlib.contextmanager
    def writing_at_once(self) -> Iterator[None]:
        """Put a plain HTTP/1.1 connection's bytes straight into its socket when they fit.

        This is below the middleware and Hypercorn's own framing, which both still see every byte.
        """
        usual, lock = self._protocol.send, self._lock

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
        try:
            yield
        finally:
            self._protocol.send = usual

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
            with contextlib.suppress(Exception):
                end = sys.modules["hypercorn.protocol.events"].EndBody(self._stream.stream_id)
                await self._protocol.stream_send(end)
            await trio.sleep(_TO_SETTLE)

    async def drop(self) -> None:
        """Reset this HTTP/2 stream or, failing that, the connection."""
        if self._buffer is not None:
            with trio.move_on_after(1), contextlib.suppress(Exception):
                protocol, stream_id = self._protocol, self._stream.stream_id
                protocol.connection.reset_stream(stream_id, _CANCEL)
                await protocol._flush()
                await protocol.stream_buffers.pop(stream_id).close()
                protocol.priority.remove_stream(stream_id)
                await self._stream.app_send(None)  # As when a handler returns.
                return
        with contextlib.suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._socket.close()
