"""What the transport needs of a connection, and a TCP socket that provides it."""

import abc
import contextlib
import socket
import struct
from collections.abc import Awaitable

import trio

from .poller import Poller, Step, current_poller

READ_SIZE = 64 * 1024
MAX_READ_SIZE = 120 * 1024  # Twice this makes a flood of small events a tenth slower.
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


def reset_on_close(sock: socket.socket | trio.socket.SocketType) -> None:
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Connection(abc.ABC):
    """A byte stream whose waiting is apart from its reading, so cancellation loses nothing.

    Every method but `close` raises `OSError` when the connection is broken.
    """

    __slots__ = ()

    @abc.abstractmethod
    def wait_readable(self) -> Awaitable[None]:
        """Block until `receive_nowait` may have something new. Always a checkpoint."""

    async def step_once(self, step: Step) -> None:
        """Wait, and then call `step` in this task."""
        await self.wait_readable()
        step()

    def lend(self, step: Step) -> Awaitable[None]:
        """Have the poller call `step` until that says no; or, where it cannot, `step_once`."""
        return self.step_once(step)

    @abc.abstractmethod
    def receive_nowait(self) -> bytes | None:
        """Return what has arrived, up to `MAX_READ_SIZE`: b"" at the end, None for nothing."""

    @abc.abstractmethod
    async def send_all(self, data: bytes) -> None:
        """Send all of `data`. After cancellation the connection can only be closed."""

    @abc.abstractmethod
    def close(self) -> None:
        """Close at once. A task that waits returns, or gets `trio.ClosedResourceError`."""


class TcpConnection(Connection):
    """A plain socket, because Trio's `recv` would try, fail, wait and try again for each event."""

    __slots__ = ("_poller", "_read_size", "_socket")

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        with contextlib.suppress(OSError):  # macOS refuses options once the peer has reset.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            enable_keepalive(sock)
        self._socket = sock
        self._read_size = _QUIET_READ_SIZE
        self._poller: Poller | None = None  # While the socket is lent to it.

    def wait_readable(self) -> Awaitable[None]:
        return trio.lowlevel.wait_readable(self._socket)

    async def lend(self, step: Step) -> None:
        # A flood gains nothing from the poller, and must not wait for its next look.
        self._poller = current_poller() if self._read_size == _QUIET_READ_SIZE else None
        try:
            if self._poller:
                await self._poller.lend(self._socket.fileno(), step)
            else:
                await self.step_once(step)
        finally:
            self._poller = None

    def receive_nowait(self) -> bytes | None:
        try:
            data = self._socket.recv(self._read_size)
        except BlockingIOError:
            return None
        if len(data) < _QUIET_READ_SIZE:
            self._read_size = _QUIET_READ_SIZE
        else:
            self._read_size = MAX_READ_SIZE
            if self._poller:
                self._poller.recall(self._socket.fileno())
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
        if (fd := self._socket.fileno()) != -1:
            if self._poller:
                self._poller.recall(fd)
            trio.lowlevel.notify_closing(fd)
            self._socket.close()
