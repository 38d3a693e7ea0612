"""Opening TCP connections, thousands at a time.

Looking a name up takes a thread, and racing its addresses a nursery. So the address that won is
remembered for a moment, and a crowd of connections waits for the first few to find it. If it
refuses or goes silent, it is forgotten and the addresses race again.
"""

import contextlib
import math
import os
import select
import socket
from collections import OrderedDict
from typing import Any

import attrs
import trio

from .connection import TcpConnection

_REMEMBERED_FOR = 5.0
_SCOUTS = 8
_MIN_PATIENCE, _MAX_PATIENCE = 0.25, 1.0  # The first is the head start that Trio gives an address.


@attrs.define
class _Route:
    expiry: float
    family: int = 0
    address: Any = None
    patience: float = math.inf  # How long the address may take to answer.
    scouts: int = 0
    crowd: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)


class Dialer:
    def __init__(self) -> None:
        self._routes: OrderedDict[tuple[str, int], _Route] = OrderedDict()

    async def connect(self, host: str, port: int) -> TcpConnection:
        route = self._route(host, port)
        for _ in range(2):  # The remembered address, and then the one that replaces it.
            if route.scouts >= _SCOUTS and not route.address:
                await route.crowd.park()
            if not (address := route.address):
                break
            try:
                return await _connect_to(route.family, address, route.patience)
            except OSError:
                if route.address is address:
                    route.address = None
        return await _race(route, host, port)

    def _route(self, host: str, port: int) -> _Route:
        routes, now = self._routes, trio.current_time()
        while routes and next(iter(routes.values())).expiry <= now:
            routes.popitem(last=False)
        if (host, port) not in routes:
            routes[host, port] = _Route(now + _REMEMBERED_FOR)
        return routes[host, port]


async def _race(route: _Route, host: str, port: int) -> TcpConnection:
    route.scouts += 1
    try:
        began = trio.current_time()
        won = (await trio.open_tcp_stream(host, port)).socket
        connection = TcpConnection(sock := socket.socket(fileno=won.detach()))
        with contextlib.suppress(OSError):  # Reset already, which the first read will report.
            route.family, route.address = sock.family, sock.getpeername()
            if route.address[0] != host:  # Only a name can have another address.
                took = trio.current_time() - began
                route.patience = min(max(2 * took, _MIN_PATIENCE), _MAX_PATIENCE)
        return connection
    finally:
        route.scouts -= 1
        route.crowd.unpark_all()


async def _connect_to(family: int, address: Any, patience: float) -> TcpConnection:
    connection = TcpConnection(sock := socket.socket(family))
    try:
        with contextlib.suppress(BlockingIOError):
            sock.connect(address)
        if not _is_writable(sock):  # A server on this machine has accepted already.
            with trio.move_on_after(patience) as waiting:
                await trio.lowlevel.wait_writable(sock)
            if waiting.cancelled_caught:
                raise TimeoutError
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
    except BaseException:
        connection.close()
        raise
    return connection


def _is_writable(sock: socket.socket) -> bool:
    if not hasattr(select, "poll"):  # Windows.
        return False
    poll = select.poll()
    poll.register(sock, select.POLLOUT)
    return bool(poll.poll(0))
