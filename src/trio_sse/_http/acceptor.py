"""Listening on a port."""

import errno
import socket
from collections.abc import Callable

import httpx
import trio

from .._wire.log import logger

_PER_TURN = 32
_WHEN_EXHAUSTED = 0.05  # Seconds between two tries.
_EXHAUSTED = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS}
_UNUSABLE = {errno.EBADF, errno.EINVAL, errno.ENOTSOCK}


async def listen(host: str, port: int, scheme: str = "http") -> tuple[list[socket.socket], str]:
    """Return a listening socket for each address of `host`, and the URL of the first."""
    listeners = await trio.open_tcp_listeners(port, host=host)
    sockets = [socket.socket(fileno=listener.socket.detach()) for listener in listeners]
    address, port = sockets[0].getsockname()[:2]
    # Asked for any port, each address of a name gets another.
    is_ambiguous = any(sock.getsockname()[1] != port for sock in sockets)
    url = httpx.URL(scheme=scheme, host=address if is_ambiguous else host, port=port, path="/")
    return sockets, str(url)


async def accept_forever(listener: socket.socket, take: Callable[[socket.socket], None]) -> None:
    """Give each new connection to `take`, and close `listener` when cancelled.

    Trio's own loop accepts one connection a turn, which a busy server's crowd would outrun.
    """
    with listener:
        listener.setblocking(False)
        has_warned = False
        while True:
            await trio.lowlevel.wait_readable(listener)
            try:
                for _ in range(_PER_TURN):
                    take(listener.accept()[0])
            except BlockingIOError:
                has_warned = False
            except OSError as error:  # Most are the fault of one connection, which is gone.
                if error.errno in _UNUSABLE:
                    raise
                if error.errno in _EXHAUSTED:
                    if not has_warned:
                        logger.warning("new connections must wait: %s; see `ulimit -n`", error)
                    has_warned = True
                    await trio.sleep(_WHEN_EXHAUSTED)
