"""`EventResponse` as Quart's own response. Quart itself cancels the body on a hang-up."""

import contextlib
import contextvars
import math
from collections.abc import AsyncIterable
from typing import Any

import quart
import trio
from quart.wrappers.response import ResponseBody

from ._body import Body, open_body, open_watch, require_trio
from ._hypercorn import HypercornRequest
from ._outbox import Outbox
from ._relay_feed import RelayFeed
from ._responder import Responder, with_keep_alive


class _QuartBody(ResponseBody):
    def __init__(self, body: contextlib.AbstractAsyncContextManager[Body], outbox: Outbox) -> None:
        self._body = body
        self._outbox = outbox
        self._context = contextvars.copy_context()

    async def __aenter__(self) -> AsyncIterable[bytes]:
        # Quart has left the request's context. Pushing it again would run the teardowns twice.
        for variable, value in self._context.items():
            variable.set(value)
        return await self._body.__aenter__()

    async def __aexit__(self, *exc_info: Any) -> Any:
        swallowed = await self._body.__aexit__(*exc_info)
        if self._outbox.cut and (swallowed or exc_info[0] is None):
            # Quart ends a body cleanly unless it is cancelled, and logs any exception.
            _request_nursery().cancel_scope.cancel()
            await trio.lowlevel.checkpoint()
        return swallowed


def quart_response(responder: Responder) -> quart.Response:
    """This may run in a thread, for a plain `def` route, so it leaves Trio to `attach_body`."""
    scope = quart.request.scope
    headers = with_keep_alive(responder.headers, scope)
    ours = quart.current_app.response_class(b"")
    ours.headers.clear()
    ours.headers.extend([(name.decode(), value.decode()) for name, value in headers])
    ours.timeout = None

    # The status is fixed before the body starts, and a hub needs to await to know it.
    @quart.after_this_request
    async def attach_body(final: Any) -> Any:
        require_trio()
        if final is not ours:
            await responder.skip_feed()
            return final
        outbox = Outbox()
        ours.status_code, feed = await responder.prepare(
            outbox, quart.request.method, scope["headers"], ours.status_code
        )
        if feed is None:
            return ours
        hypercorn = HypercornRequest.find()
        if isinstance(feed, RelayFeed):
            # The body cannot be entered here, as Quart may never open it and so never leave it.
            feed.start(_request_nursery())
            async with open_watch(Body(outbox, feed, hypercorn, math.inf, math.inf)):
                failed, changes = await feed.wait_head()
            ours.status_code = failed or ours.status_code
            ours.headers.update(changes)
        if hypercorn:
            hypercorn.expect(ours.headers.get("content-type", "").encode())
        ours.response = _QuartBody(open_body(responder.body(outbox, feed, hypercorn)), outbox)
        return ours

    return ours


def _request_nursery() -> trio.Nursery:
    """Quart cancels this on a hang-up, and after the response."""
    nursery = trio.lowlevel.current_task().parent_nursery
    assert nursery
    return nursery
