"""Running an `auth` as httpx would, except that httpx reads a challenge's body without a bound."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import httpx

from .body import close_shielded
from .response import read_start

Send = Callable[..., Awaitable[httpx.Response]]


async def send_with_auth(send: Send, request: httpx.Request, auth: Any) -> httpx.Response:
    """Return the last response, open. `send` takes a request and httpx's `auth`."""
    if not hasattr(auth, "async_auth_flow"):
        if callable(auth):
            return await send(auth(request), _as_it_is)
        return await send(request, auth)
    async with contextlib.aclosing(auth.async_auth_flow(request)) as flow:
        request = await anext(flow)
        while True:
            response = await send(request, _as_it_is)
            try:
                request = await flow.asend(response)
            except StopAsyncIteration:
                return response
            except BaseException:
                await close_shielded(response)
                raise
            # Reading it keeps the connection, to which some schemes tie their challenge.
            if not response.is_closed:
                await read_start(response)


def _as_it_is(request: httpx.Request) -> httpx.Request:
    """Stands for no `auth`. With None, httpx would put in the URL's user and password."""
    return request
