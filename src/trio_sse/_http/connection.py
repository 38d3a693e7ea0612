"""What the transport needs of a connection, and a TCP socket that provides it."""

import contextlib
import socket
from collections.abc import Awaitable
from typing import Protocol

import trio

READ_SIZE = 64 * 1024
MAX_READ_SIZE = 256 * 1024
_QUIET_READ_SIZE = 16 * 1024  # A stream gets large reads only while it fills the small ones.

# A peer that vanished without a FIN is noticed after 60 + 4 * 15 seconds of silence.
_KEEPALIVE = [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in [
        ("TCP_KEEPIDLE", 60),
        ("TCP_KEEPALIVE", 60),  # The same, on macOS.
        ("TCP_KEEPINTVL", 15),
        ("TCP_KEEPCNT", 4),
    ]
    if hasattr(socket, name)
]


def enable_keepalive(sock: socket.socket) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in _KEEPALIVE:
        sock.setsockopt(*option)


class Connection(Protocol):
    """A byte stream whose waiting is apart from its reading, so cancellation loses nothing.

    Every method but `close` raises `OSError` when the connection is broken.
    """

    def wait_readable(self) -> Awaitable[None]:
        """Block until `receive_nowait` may have something new. Always a checkpoint."""

    def receive_nowait(self) -> bytes | None:
        """Return what has arrived, up to `MAX_READ_SIZE`: b"" at the end, None for nothing."""

    async def send_all(self, data: bytes) -> None:
        """Send all of `data`. After cancellation the connection can only be closed."""

    def close(self) -> None:
        """Close at once, waking a waiting task with `trio.ClosedResourceError`."""


class TcpConnection:
    """A plain socket, because Trio's `recv` would try, fail, wait and try again for each event."""

    __slots__ = ("_read_size", "_socket")

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        with contextlib.suppress(OSError):  # macOS refuses options once the peer has reset.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            enable_keepalive(sock)
        self._socket = sock
        self._read_size = _QUIET_READ_SIZE

    def wait_readable(self) -> Awaitable[None]:
        return trio.lowlevel.wait_readable(self._socket)

    def receive_nowait(self) -> bytes | None:
        try:
            data = self._socket.recv(self._read_size)
        except BlockingIOError:
            return None
        self._read_size = _QUIET_READ_SIZE if len(data) < _QUIET_READ_SIZE else MAX_READ_SIZE
        return data

    async def send_all(self, data: bytes) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self._socket)

    def close(self) -> None:
        if self._socket.fileno() != -1:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()
