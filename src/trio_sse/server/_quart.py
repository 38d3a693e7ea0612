"""`EventResponse` as Quart's own response. Quart itself cancels the body on a hang-up."""

import contextlib
from collections.abc import AsyncIterable
from typing import Any

import quart
import trio
from quart.wrappers.response import ResponseBody

from ._body import Feed, require_trio
from ._outbox import Outbox
from ._relay_feed import RelayFeed
from ._response import Responder, last_event_id_in, with_keep_alive


class _QuartBody(ResponseBody):
    def __init__(self, responder: Responder, outbox: Outbox, feed: Feed) -> None:
        self._body = responder.open_body(outbox, feed)
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> AsyncIterable[bytes]:
        return await self._stack.enter_async_context(self._body)

    async def __aexit__(self, *exc_info: Any) -> Any:
        return await self._stack.__aexit__(*exc_info)


def quart_response(responder: Responder) -> quart.Response:
    require_trio()
    scope = quart.request.scope
    headers = with_keep_alive(responder.headers, scope)
    ours = quart.current_app.response_class(b"")
    ours.headers.clear()
    ours.headers.extend([(name.decode(), value.decode()) for name, value in headers])
    ours.timeout = None

    # The status is fixed before the body starts, and a hub needs to await to know it.
    @quart.after_this_request
    async def attach_body(final: Any) -> Any:
        outbox = Outbox()
        feed = await responder.open_feed(outbox, last_event_id_in(scope))
        if feed is None:
            ours.status_code = 204
        if feed is None or scope.get("method") == "HEAD" or final is not ours:
            await responder.skip_feed()
        else:
            if isinstance(feed, RelayFeed):
                # A block entered here could not be left in order, as Quart may never open the
                # body. Quart cancels this task's nursery on a hang-up, and after the response.
                nursery = trio.lowlevel.current_task().parent_nursery
                assert nursery
                feed.start_in(nursery)
                ours.status_code, changes = await feed.wait_head()
                ours.headers.update(changes)
            ours.response = _QuartBody(responder, outbox, feed)
        return final

    return ours
