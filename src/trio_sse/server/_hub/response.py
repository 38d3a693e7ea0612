"""Subscribing over HTTP."""

import math
from collections.abc import Callable, Mapping

import attrs
import trio

from ..._streams.buffer import MAX_BUFFER_SIZE
from ..._wire import frames
from .._feed import Feed
from .._outbox import FULL, Outbox, WriteNow
from .._responder import Responder
from .._response import EventResponse
from .batch import Batch
from .store import MAX_BACKLOG, Position
from .subscriber import Interest, Sink, Subscriber

Subscribe = Callable[[Interest, Sink], Subscriber]

_TO_LOCATE = 2.0  # With Redis down, the headers go out anyway: a browser never retries a 503.
_COME_BACK = frames.retry(1)


class _HubFeed(Feed):
    resumable = True

    def __init__(
        self, outbox: Outbox, subscribe: Subscribe, interest: Interest, lifetime: float
    ) -> None:
        self._outbox = outbox
        self.expires_at = trio.current_time() + lifetime
        self._has_news = False
        self.shortcut: WriteNow | None = None
        self.subscriber = subscribe(interest, self)

    def start(self, nursery: trio.Nursery) -> None:
        self.subscriber.start()

    async def wait_ended(self) -> None:
        """The subscriber's tasks are the hub's."""

    def close(self) -> None:
        self._outbox.end(cut=not self._outbox.ended)
        self.subscriber.end(None)

    def expire(self) -> None:
        self.subscriber.end(None)

    def shut_down(self) -> None:
        self.subscriber.end(None)
        if self._outbox.size >= FULL:  # A slow client would hold the shutdown up, and can resume.
            self._outbox.clear()
            self._outbox.end(cut=True)

    @property
    def full(self) -> bool:
        return self._outbox.count >= MAX_BACKLOG or self._outbox.size >= MAX_BUFFER_SIZE

    def put(self, batch: Batch) -> None:
        self._has_news, self.shortcut = True, self._outbox.write_now
        self._outbox.put(batch.frames, len(batch.entries))

    def put_gap(self, frame: bytes, id: str) -> None:
        self._outbox.put(frame)

    def put_position(self, position: Position) -> None:
        self._outbox.put(f"id: {position}\n\n".encode())

    def on_located(self) -> None:
        """The headers have gone already."""

    async def wait_drained(self) -> None:
        while self._outbox.frames:
            await self._outbox.wait_taken()

    def end(self, why: Exception | None) -> None:
        """Without `done` before the end of the body, the client resumes."""
        if self._has_news:
            self._outbox.end()
        elif position := self.subscriber.resume_from:
            # Without both of these, a client can take an empty response for the end of the stream.
            self.put_position(position)
            self._outbox.put(_COME_BACK)
            self._outbox.end()
        else:
            self._outbox.end(cut=True)


class HubResponse(EventResponse):
    def __init__(self, responder: "HubResponder") -> None:
        self._responder = responder


class HubResponder(Responder):
    def __init__(
        self,
        subscribe: Subscribe,
        interest: Interest,
        lifetime: float | None,
        ping: float | None,
        send_timeout: float | None,
        headers: Mapping[str, str] | None,
    ) -> None:
        super().__init__(ping, send_timeout, headers)
        self._subscribe = subscribe
        self._interest = interest
        self._lifetime = math.inf if lifetime is None else lifetime
        if not self._lifetime > 0:
            raise ValueError("lifetime must be seconds above zero, or None")

    async def open_feed(self, outbox: Outbox, last_event_id: str) -> Feed | None:
        interest = self._interest
        if last_event_id:
            interest = attrs.evolve(interest, last_event_id=last_event_id)
        feed = _HubFeed(outbox, self._subscribe, interest, self._lifetime)
        if not last_event_id and (given := Position.parse(interest.last_event_id)):
            feed.put_position(given)  # The route knows this id, but the client does not yet.
        with trio.move_on_at(min(trio.current_time() + _TO_LOCATE, feed.expires_at)):
            if not await feed.subscriber.locate():
                return None
        return feed

    async def skip_feed(self) -> None:
        """Nothing is open before the feed runs."""
