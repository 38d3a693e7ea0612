"""Sending through httpx's own transport without leaks.

It leaves TCP keepalive off. Cancelled in a TLS handshake, it leaves the socket open; cancelled
just after connecting, it keeps the connection, unusable, in one of its pool's places for ever.
"""

import contextlib
from typing import Any

import httpx
import trio

from .body import close_shielded
from .connection import enable_keepalive


async def send_guarded(
    client: httpx.AsyncClient, request: httpx.Request, **options: Any
) -> httpx.Response:
    connected: Any = None

    async def trace(step: str, info: dict[str, Any]) -> None:
        nonlocal connected
        # Between these steps and the next there is only a free lock to take.
        guard.shield = step.endswith(("connect_tcp.complete", "start_tls.complete"))
        if step.endswith("connect_tcp.complete"):
            connected = info["return_value"]
            with contextlib.suppress(OSError, AttributeError):  # It may be closed, or not be TCP.
                enable_keepalive(connected.get_extra_info("socket"))
        elif step.endswith("start_tls.failed") and connected:
            await close_shielded(connected)

    request.extensions = {**request.extensions, "trace": trace}
    with trio.CancelScope() as guard:
        return await client.send(request, **options)
    raise AssertionError("the guard only shields, and is never cancelled")
