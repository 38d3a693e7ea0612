"""Sending through httpx's own transport without leaks.

It leaves TCP keepalive off. Cancelled in a TLS handshake, it leaves the socket open; cancelled
just after connecting, it keeps the connection, unusable, in one of its pool's places for ever.
Its HTTP/2 connections need mending before a request can be cancelled.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import httpx
import trio

from .body import close_shielded
from .connection import enable_keepalive
from .httpcore_details import mend_the_tracer

# Between these steps and the next there are only free locks to take, and HTTP/2's short preface.
_UNINTERRUPTED = (
    "connect_tcp.complete",
    "start_tls.complete",
    "send_connection_init.started",
    "send_connection_init.complete",
)


class StockTransport(httpx.AsyncHTTPTransport):
    """Guards every request, and so also those that the client's user sends."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        with _guarded(request):
            return await super().handle_async_request(request)


async def send_guarded(
    client: httpx.AsyncClient, request: httpx.Request, **options: Any
) -> httpx.Response:
    with _guarded(request):
        return await client.send(request, **options)


@contextlib.contextmanager
def _guarded(request: httpx.Request) -> Iterator[None]:
    connected: Any = None
    extensions = request.extensions

    async def trace(step: str, info: dict[str, Any]) -> None:
        nonlocal connected
        guard.shield = step.endswith(_UNINTERRUPTED)
        if step.endswith("connect_tcp.complete"):
            connected = info["return_value"]
            with contextlib.suppress(OSError, AttributeError):  # It may be closed, or not be TCP.
                enable_keepalive(connected.get_extra_info("socket"))
        elif step.endswith("start_tls.failed") and connected:
            await close_shielded(connected)
        elif step == "http2.send_request_headers.started":
            mend_the_tracer()
        if "trace" in extensions:
            await extensions["trace"](step, info)

    request.extensions = {**extensions, "trace": trace}
    try:
        with trio.CancelScope() as guard:
            yield
    finally:
        request.extensions = extensions
