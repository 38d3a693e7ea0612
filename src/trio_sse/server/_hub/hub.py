"""The hub: what publishers and routes call."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

import trio

from ..._streams.buffer import ITEMS_PER_TURN
from ..._streams.nursery import open_hidden_nursery
from ..._wire import frames
from ..._wire.decoders import SseDecoder
from ..._wire.errors import EventTooLarge, StreamError
from ..._wire.event import Event
from ..._wire.log import logger
from .._body import require_trio
from .._outbox import Outbox
from .._producer import FAILED, Item, Producer, ProducerSource, as_frames, check_source
from .._response import EventResponse
from .dispatch import Dispatcher
from .errors import HubUnavailable, TopicFinished
from .memory import MemoryStore
from .response import HubResponder, HubResponse
from .store import Draft, Store
from .subscriber import Sink, Subscriber
from .subscription import HubSubscription

MAX_EVENT_SIZE = 1024 * 1024
MAX_TOPICS = 100
MAX_TOPIC_SIZE = 512
_FOR_FIELD_NAMES = len("data: \n\n")
_TO_FINISH = 5.0


@contextlib.asynccontextmanager
async def open_hub(
    url: str | None = None, *, history: int = 1000, ttl: float = 3600, prefix: str = "trio_sse"
) -> AsyncIterator["Hub"]:
    """Open a hub for `async with`: in this process, or across all that share a Redis `url`.

    Each topic keeps its last `history` events, up to 16 MiB, until `ttl` seconds after its last
    one. `prefix` starts every Redis key. Entering blocks until Redis answers, and raises
    `HubUnavailable` if it does not. Leaving closes the hub.
    """
    require_trio()
    if history < 1 or not 0 < ttl < 1e9:
        raise ValueError(
            "history must be at least 1, and ttl a finite number of seconds above zero"
        )
    dispatcher = Dispatcher()
    async with open_hidden_nursery() as nursery:
        if url is None:
            dispatcher.store = memory = MemoryStore(dispatcher, history, ttl)
            nursery.start_soon(memory.expire_idle_topics)
        else:
            from .redis import RedisStore

            dispatcher.store = redis = RedisStore(url, dispatcher, history, ttl, prefix)
            await nursery.start(redis.run)
        nursery.start_soon(dispatcher.run)
        with contextlib.closing(Hub(nursery, dispatcher)) as hub:
            yield hub


class Hub:
    """Topics of events that subscribers can resume. `open_hub` makes one.

    A topic is any text of up to 512 bytes; every method raises `ValueError` for another.
    """

    def __init__(self, nursery: trio.Nursery, dispatcher: Dispatcher) -> None:
        self._nursery = nursery
        self._dispatcher = dispatcher
        self._store: Store = dispatcher.store
        self._closed = False

    async def publish(self, topic: str, event: Event | bytes) -> str:
        """Store an `Event` or a frame, and return the id that it gets in place of its own.

        Blocks for Redis, and never for a subscriber. Raises `EventTooLarge` past 1 MiB,
        `TopicFinished`, `HubUnavailable`, or `trio.ClosedResourceError`. In memory a cancelled
        call stores nothing; on Redis, at most one copy. An event named `done` finishes the topic.
        """
        drafts = _drafts(event)
        if not drafts or any(draft.done for draft in drafts[:-1]):
            raise ValueError("a frame to publish must hold an event, and nothing after a done")
        return await self._append(topic, drafts, keep_all=False)

    async def finish(self, topic: str, data: Any = None) -> str:
        """End a topic with a `done` event that holds `data` as JSON. Otherwise like `publish`."""
        return await self.publish(topic, frames.done({} if data is None else data))

    async def run(
        self,
        topic: str,
        source: ProducerSource,
        *,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Publish any `EventResponse` source, keeping up to 16 MiB of it for replay, and finish.

        Blocks until the source ends. If it fails or this is cancelled, the topic gets `error` and
        `done`; a failure is logged, not raised. Raises `TopicFinished` or `HubUnavailable` only
        before the source has started. Finishing the topic elsewhere stops it at its next event.
        """

        async def produce_then_note() -> None:
            await Producer(source, outbox, done=True).run()
            produced.set()

        self._check_open(topic)
        check_source(source)
        produced = trio.Event()
        await self._store.claim(topic)
        outbox, progress = Outbox(), _Progress()
        failure: str | None = "the stream was stopped before its end"
        try:
            task_status.started()
            async with open_hidden_nursery() as nursery:
                nursery.start_soon(produce_then_note)
                try:
                    await self._publish_all(topic, outbox, progress)
                except TopicFinished:
                    failure = None
                except (StreamError, trio.ClosedResourceError) as error:
                    logger.error("publishing the topic %r failed: %s", topic, error)
                    failure = "the server failed while publishing this stream"
                else:
                    failure = None
                    await produced.wait()
        finally:
            with trio.move_on_after(_TO_FINISH, shield=True), contextlib.suppress(StreamError):
                if failure:
                    error_event = [] if progress.sent_error else _drafts(frames.failure(failure))
                    await self._store.append(topic, error_event + _drafts(FAILED), keep_all=True)
            self._store.release(topic)

    def subscribe(
        self, *topics: str, last_event_id: str | None = None, replay: bool = False
    ) -> HubSubscription:
        """Return a channel of these topics' events, in the order of publishing, for `async with`.

        It starts after `last_event_id`, with an event named `gap` first if the history cannot
        vouch for that. Without an id it gets only new events, or with `replay` all that are kept.
        Raises `ValueError` for no topic or more than 100.
        """
        topics = _distinct(topics)
        self._check_open(*topics)
        return HubSubscription(
            self._nursery, lambda sink: self._subscriber(topics, replay, last_event_id or "", sink)
        )

    def response(
        self,
        *topics: str,
        replay: bool = False,
        ping: float | None = 15,
        send_timeout: float | None = 30,
        headers: Mapping[str, str] | None = None,
    ) -> EventResponse:
        """Like `subscribe`, as a response that resumes from the request's `Last-Event-ID`.

        A client that has seen the `done` of every topic gets 204.
        """
        topics = _distinct(topics)
        _check_topics(topics)
        responder = HubResponder(
            lambda id, sink: self._subscriber(topics, replay, id, sink), ping, send_timeout, headers
        )
        return HubResponse(responder)

    def close(self) -> None:
        """End every subscription, without blocking and with no `done`, so that clients resume."""
        self._closed = True
        self._dispatcher.close(trio.ClosedResourceError("the hub was closed"))

    def _subscriber(self, topics: tuple[str, ...], replay: bool, id: str, sink: Sink) -> Subscriber:
        return Subscriber(self._dispatcher, self._store, topics, sink, id, replay)

    def _check_open(self, *topics: str) -> None:
        _check_topics(topics)
        if self._closed:
            raise trio.ClosedResourceError("the hub was closed")

    async def _append(self, topic: str, drafts: list[Draft], *, keep_all: bool) -> str:
        self._check_open(topic)
        return str(await self._store.append(topic, drafts, keep_all=keep_all))

    async def _publish_all(self, topic: str, outbox: Outbox, progress: "_Progress") -> None:
        while ready := await outbox.take():
            drafts: list[Draft] = []
            try:
                for frame in ready:
                    drafts += _drafts(frame)
            finally:  # Those before an event that is too large still count.
                for start in range(0, len(drafts), ITEMS_PER_TURN):
                    some = drafts[start : start + ITEMS_PER_TURN]
                    if not any(draft.body.startswith(b"event: error\n") for draft in some):
                        await self._append(topic, some, keep_all=True)
                        continue
                    # Shielded, or a cancelled run could not tell whether it still owes an error.
                    with trio.move_on_after(_TO_FINISH, shield=True) as patience:
                        await self._append(topic, some, keep_all=True)
                        progress.sent_error = True
                    if patience.cancelled_caught:
                        raise HubUnavailable("Redis did not answer in time; check that it is up")


class _Progress:
    sent_error = False


def _drafts(item: Item) -> list[Draft]:
    events = [item] if isinstance(item, Event) else SseDecoder().push_bytes(as_frames(item))
    drafts = []
    for event in events:
        start = event.data[: MAX_EVENT_SIZE + 1]  # Enough to tell, without encoding a huge one.
        body = frames.encode(Event(start, event.event))
        if len(start) > MAX_EVENT_SIZE or len(body) > MAX_EVENT_SIZE + _FOR_FIELD_NAMES:
            raise EventTooLarge(MAX_EVENT_SIZE, "publish a link to it, or split it up")
        drafts.append(Draft(body, event.event == "done"))
    return drafts


def _distinct(topics: tuple[str, ...]) -> tuple[str, ...]:
    if not 0 < len(topics) <= MAX_TOPICS:
        raise ValueError(f"a subscription takes from 1 to {MAX_TOPICS} topics, not {len(topics)}")
    return tuple(dict.fromkeys(topics))


def _check_topics(topics: tuple[str, ...]) -> None:
    for topic in topics:
        if not isinstance(topic, str) or not 0 < len(topic.encode()) <= MAX_TOPIC_SIZE:
            raise ValueError(f"a topic must be text of 1 to {MAX_TOPIC_SIZE} bytes")
