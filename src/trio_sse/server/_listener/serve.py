"""The listener's life: accepting clients, and seeing them off when it is cancelled."""

import socket

import trio

from ..._http.acceptor import accept_forever, listen
from ..._streams.nursery import open_hidden_nursery
from .._body import require_trio
from .client import Client, Route, Settings

_TO_FINISH = 1.0  # Seconds that responses get after the cancellation.


async def serve(
    route: Route,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_head_size: int = 64 * 1024,
    max_body_size: int = 16 * 1024 * 1024,
    idle_timeout: float = 10,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Answer HTTP/1.1 requests with `await route(request)`, until cancelled.

    `route` returns an `EventResponse` or a `Response`. If it raises, the error is logged and the
    client gets a 500. `nursery.start` returns the URL; with `port=0` it names a free port. Raises
    `OSError` if the port cannot be had.

    A request past either size, in bytes, is refused. So is one whose headers take `idle_timeout`
    seconds to arrive, or whose body stalls for that long; and a connection that sends nothing for
    that long between requests is closed. An open stream is never idle.

    When cancelled, it stops accepting and ends its streams as `end_streams` does. It returns once
    the responses under way have been written, and after one second at the latest.
    """
    require_trio()
    if not callable(route):
        raise TypeError("route must be an async function that takes a Request")
    if not (max_head_size > 0 and max_body_size >= 0 and idle_timeout > 0):
        raise ValueError("max_head_size and idle_timeout must be above zero, and no size below it")
    settings = Settings(route, max_head_size, max_body_size, idle_timeout)
    clients: set[Client] = set()
    stopped, shelter = trio.Event(), trio.CancelScope(shield=True)

    def take(sock: socket.socket) -> None:
        connections.start_soon(Client(sock, settings, clients).run, name="trio_sse client")

    async def accept(listener: socket.socket) -> None:
        try:
            await accept_forever(listener, take)
        finally:
            stopped.set()

    listeners, url = await listen(host, port)
    async with open_hidden_nursery() as accepting:
        with shelter:
            async with trio.open_nursery() as connections:
                for listener in listeners:
                    accepting.start_soon(accept, listener)
                task_status.started(url)
                await stopped.wait()
                shelter.relative_deadline = _TO_FINISH
                for client in clients:
                    client.shut_down()
