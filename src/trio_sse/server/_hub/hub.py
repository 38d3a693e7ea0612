"""The hub: what publishers and routes call."""

import contextlib
import functools
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from types import MappingProxyType
from typing import Any

import attrs
import trio

from ..._streams.buffer import ITEMS_PER_TURN
from ..._streams.nursery import open_hidden_nursery
from ..._wire import frames
from ..._wire.errors import StreamError
from ..._wire.event import Event
from ..._wire.log import logger
from .._body import require_trio
from .._outbox import Outbox
from .._producer import FAILED, Producer, ProducerSource, check_source
from .._response import EventResponse
from .dispatch import Dispatcher
from .drafts import count_events, drafts_of
from .errors import HubUnavailable, TopicFinished
from .history import History
from .memory import MemoryStore
from .response import HubResponder, HubResponse
from .statistics import Counts, HubStatistics
from .store import Draft, Store
from .subscriber import Interest, Sink, Subscriber
from .subscription import HubSubscription

MAX_TOPICS = 100
MAX_TOPIC_SIZE = 512
_TO_FINISH = 5.0


@contextlib.asynccontextmanager
async def open_hub(
    url: str | None = None,
    *,
    history: int | None = None,
    ttl: float | None = None,
    prefix: str = "trio_sse",
) -> AsyncIterator["Hub"]:
    """Open a hub for `async with`: in this process, or across all that share a Redis `url`.

    Each topic keeps its last `history` events (1,000), up to 16 MiB, until `ttl` seconds (3,600)
    after its last one. A process that leaves them out does not shorten what another has set.
    `prefix` starts every Redis key. Entering blocks until Redis answers, and raises
    `HubUnavailable` if it does not. Leaving closes the hub.
    """
    require_trio()
    if (history is not None and history < 1) or (ttl is not None and not 0 < ttl < 1e9):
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
        self._history = History(self._store)
        self._counts = Counts()
        self._closed = False

    async def publish(self, topic: str | Iterable[str], event: Event | bytes) -> str:
        """Store an `Event` or a frame, and return the id that it gets in place of its own.

        Given up to 100 topics, it stores one event with one id on all of them, or on none.
        It waits for Redis, or in memory while a whole burst is queued behind a broadcast, but never
        for a slow subscriber. Raises `EventTooLarge` past 1 MiB,
        `TopicFinished`, `HubUnavailable`, or `trio.ClosedResourceError`. In memory a cancelled
        call stores nothing; on Redis, at most one copy. An event named `done` finishes the topic,
        and raises `ValueError` for several.
        """
        is_one = isinstance(topic, str) or not isinstance(topic, Iterable)
        topics = _distinct([topic] if is_one else topic)
        drafts = drafts_of(event)
        if not drafts or any(draft.done for draft in drafts[:-1]):
            raise ValueError(
                "a frame to publish must hold an event, a comment or a retry, "
                "and no event after a done"
            )
        if drafts[-1].done and len(topics) > 1:
            raise ValueError("a done ends one topic; finish each topic by itself")
        self._check_open()
        return await self._append(topics, drafts, keep_all=False)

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
        _check_topic(topic)
        self._check_open()
        check_source(source)
        await self._store.claim(topic)
        outbox, progress = Outbox(), _Progress()
        failure: str | None = "the stream was stopped before its end"
        try:
            task_status.started()
            async with open_hidden_nursery() as nursery:
                producer = Producer(source, outbox, done=True)
                producer.start(nursery)
                try:
                    await self._publish_all(topic, outbox, progress)
                except TopicFinished:
                    failure = None
                except (StreamError, trio.ClosedResourceError) as error:
                    logger.error("publishing the topic %r failed: %s", topic, error)
                    failure = "the server failed while publishing this stream"
                else:
                    failure = None
                    await producer.wait_ended()
        finally:
            with trio.move_on_after(_TO_FINISH, shield=True), contextlib.suppress(StreamError):
                if failure:
                    error_event = [] if progress.sent_error else drafts_of(frames.failure(failure))
                    await self._append((topic,), error_event + drafts_of(FAILED), keep_all=True)
            self._store.release(topic)

    def subscribe(
        self,
        *topics: str,
        last_event_id: str | None = None,
        replay: bool = False,
        latest: bool = False,
    ) -> HubSubscription:
        """Return a channel of these topics' events, in the order of publishing, for `async with`.

        It starts after `last_event_id`, with an event named `gap` first if the history cannot
        vouch for that. Without an id it gets only new events; before them `replay` adds all that
        are kept, and `latest` each topic's newest. Raises `ValueError` for no topic or over 100.
        Events count as new from when the `async with` has been entered.
        """
        interest = Interest(_distinct(topics), last_event_id or "", replay, latest)
        self._check_open()
        return HubSubscription(functools.partial(self._subscriber, interest))

    def response(
        self,
        *topics: str,
        last_event_id: str | None = None,
        replay: bool = False,
        latest: bool = False,
        lifetime: float | None = None,
        ping: float | None = 15,
        send_timeout: float | None = 30,
        headers: Mapping[str, str] | None = None,
    ) -> EventResponse:
        """Like `subscribe`, as a response that resumes from the request's `Last-Event-ID`.

        `last_event_id` counts when the request has no such header. After `lifetime` seconds the
        response ends, so that the client resumes and the route authorises it again. A client that
        has seen the `done` of every topic gets 204. Pings come up to a tenth early, so that a crowd
        does not get them all at once.
        """
        interest = Interest(_distinct(topics), last_event_id or "", replay, latest)
        return HubResponse(
            HubResponder(self._subscriber, interest, lifetime, ping, send_timeout, headers)
        )

    def statistics(self) -> HubStatistics:
        """Return this process's subscribers by topic, and what it has counted so far."""
        subscribers = MappingProxyType(self._dispatcher.count_subscribers())
        counts = attrs.asdict(self._counts)
        return HubStatistics(subscribers, **counts, connected=self._store.is_connected())

    def close(self) -> None:
        """End every subscription, without blocking and with no `done`, so that clients resume."""
        self._closed = True
        self._dispatcher.close(trio.ClosedResourceError("the hub was closed"))

    def _subscriber(self, interest: Interest, sink: Sink) -> Subscriber:
        return Subscriber(
            self._nursery, self._dispatcher, self._history, self._counts, interest, sink
        )

    def _check_open(self) -> None:
        if self._closed:
            raise trio.ClosedResourceError("the hub was closed")

    async def _append(self, topics: tuple[str, ...], drafts: list[Draft], *, keep_all: bool) -> str:
        position = await self._store.append(topics, drafts, keep_all=keep_all)
        self._counts.events_published += count_events(drafts)
        return str(position)

    async def _publish_all(self, topic: str, outbox: Outbox, progress: "_Progress") -> None:
        while ready := await outbox.take(sys.maxsize):  # A limit could split a frame.
            drafts: list[Draft] = []
            try:
                for frame in ready:
                    drafts += drafts_of(frame)
            finally:  # Those before an event that is too large still count.
                for start in range(0, len(drafts), ITEMS_PER_TURN):
                    self._check_open()
                    some = drafts[start : start + ITEMS_PER_TURN]
                    if not any(draft.body.startswith(b"event: error\n") for draft in some):
                        await self._append((topic,), some, keep_all=True)
                        continue
                    # Shielded, or a cancelled run could not tell whether it still owes an error.
                    with trio.move_on_after(_TO_FINISH, shield=True) as patience:
                        await self._append((topic,), some, keep_all=True)
                        progress.sent_error = True
                    if patience.cancelled_caught:
                        raise HubUnavailable("Redis did not answer in time; check that it is up")


class _Progress:
    sent_error = False


def _distinct(topics: Iterable[Any]) -> tuple[str, ...]:
    """Sorted, so that subscribers to the same topics share, and agree on an event's topic."""
    given = list(topics)
    if not 0 < len(given) <= MAX_TOPICS:
        raise ValueError(f"give from 1 to {MAX_TOPICS} topics, not {len(given)}")
    for topic in given:
        _check_topic(topic)
    return tuple(sorted(set(given)))


def _check_topic(topic: object) -> None:
    if not isinstance(topic, str) or not 0 < len(topic.encode()) <= MAX_TOPIC_SIZE:
        raise ValueError(f"a topic must be text of 1 to {MAX_TOPIC_SIZE} bytes")
