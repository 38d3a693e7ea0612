"""Opening TCP connections, thousands at a time.

Looking a name up takes a thread, and racing its addresses a nursery. So the address that won is
remembered for a moment, and a crowd of connections waits for the first few to find it.
"""

import contextlib
import socket
from collections import OrderedDict
from typing import Any

import attrs
import trio

from .connection import TcpConnection

_REMEMBERED_FOR = 5.0
_SCOUTS = 8


@attrs.define
class _Route:
    expiry: float
    family: int = 0
    address: Any = None
    scouts: int = 0
    crowd: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)


class Dialer:
    def __init__(self) -> None:
        self._routes: OrderedDict[tuple[str, int], _Route] = OrderedDict()

    async def connect(self, host: str, port: int) -> TcpConnection:
        route = self._route(host, port)
        if route.scouts >= _SCOUTS and not route.address:
            await route.crowd.park()
        if route.address:
            try:
                return await _connect_to(route.family, route.address)
            except OSError:
                route.address = None
        route.scouts += 1
        try:
            won = (await trio.open_tcp_stream(host, port)).socket
            connection = TcpConnection(sock := socket.socket(fileno=won.detach()))
            try:
                route.family, route.address = sock.family, sock.getpeername()
            except OSError:  # Reset already, which the first read will report.
                route.address = None
            return connection
        finally:
            route.scouts -= 1
            route.crowd.unpark_all()

    def _route(self, host: str, port: int) -> _Route:
        routes, now = self._routes, trio.current_time()
        while routes and next(iter(routes.values())).expiry <= now:
            routes.popitem(last=False)
        if (host, port) not in routes:
            routes[host, port] = _Route(now + _REMEMBERED_FOR)
        return routes[host, port]


async def _connect_to(family: int, address: Any) -> TcpConnection:
    connection = TcpConnection(sock := socket.socket(family))
    try:
        with contextlib.suppress(BlockingIOError):
            sock.connect(address)
        try:
            sock.getpeername()  # A server on this machine has accepted already.
        except OSError:
            await trio.lowlevel.wait_writable(sock)
            sock.getpeername()  # Raises if connecting failed.
    except BaseException:
        connection.close()
        raise
    return connection
