"""Subscribing over HTTP."""

import math
from collections.abc import Callable, Mapping

import trio

from ..._streams.buffer import MAX_BUFFER_SIZE
from .._body import Feed
from .._outbox import Outbox
from .._response import EventResponse, Responder
from .store import MAX_BACKLOG, Batch, Position
from .subscriber import Sink, Subscriber

_TO_LOCATE = 2.0  # With Redis down, the headers go out anyway: a browser never retries a 503.
_SHORTEST_EMPTY = 1.2  # Our client takes a quicker empty response for a server that cannot resume.


class _HubFeed:
    resumable = True

    def __init__(
        self, outbox: Outbox, subscribe: Callable[[Sink], Subscriber], resumed: bool
    ) -> None:
        self._outbox = outbox
        self._may_end_at = trio.current_time() + (_SHORTEST_EMPTY if resumed else 0)
        self.subscriber = subscribe(self)

    async def run(self) -> None:
        await self.subscriber.run()
        await trio.sleep_until(self._may_end_at)
        self._outbox.end()

    def shut_down(self) -> None:
        self.subscriber.end(None)

    @property
    def full(self) -> bool:
        return self._outbox.count >= MAX_BACKLOG or self._outbox.size >= MAX_BUFFER_SIZE

    def put(self, batch: Batch) -> None:
        self._may_end_at = -math.inf
        self._outbox.put(batch.frames, len(batch.entries))

    def put_gap(self, frame: bytes, id: str) -> None:
        self._outbox.put(frame)

    def put_position(self, position: Position) -> None:
        self._outbox.put(f"id: {position}\n\n".encode())

    async def wait_drained(self) -> None:
        if self._outbox.frames:
            await self._outbox.wait_taken()

    def end(self, why: Exception | None) -> None:
        """`run` ends the body. Without `done` before that, the client resumes."""


class HubResponse(EventResponse):
    def __init__(self, responder: "HubResponder") -> None:
        self._responder = responder


class HubResponder(Responder):
    def __init__(
        self,
        subscribe: Callable[[str, Sink], Subscriber],
        ping: float | None,
        send_timeout: float | None,
        headers: Mapping[str, str] | None,
    ) -> None:
        super().__init__(ping, send_timeout, headers)
        self._subscribe = subscribe

    async def open_feed(self, outbox: Outbox, last_event_id: str) -> Feed | None:
        feed = _HubFeed(
            outbox, lambda sink: self._subscribe(last_event_id, sink), bool(last_event_id)
        )
        with trio.move_on_after(_TO_LOCATE):
            if not await feed.subscriber.locate():
                return None
        return feed

    async def skip_feed(self) -> None:
        """Nothing is open before the feed runs."""
