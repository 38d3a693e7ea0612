"""What consumers hold: the stream, and subscriptions to it."""

import contextlib
from typing import TypeVar

import httpx
import trio

from .._http.body import origin_of
from .._http.errors import ConnectionLost
from .._wire.event import Event
from .._wire.reader import STOP, SinkT
from .buffer import DEFAULT_BUFFER
from .channel import ClosableChannel
from .errors import Ending
from .fanout import Consumer, Fanout, Overflow
from .reader import Reader
from .statistics import StreamStatistics, SubscriptionStatistics

T = TypeVar("T")

_CANCELLED = "the stream's reader was cancelled; keep its nursery open while it has consumers"


class BaseSubscription(ClosableChannel[T]):
    def __init__(self, fanout: Fanout[T], consumer: Consumer[T]) -> None:
        super().__init__(consumer)
        self._fanout = fanout
        self._consumer = consumer

    def close(self) -> None:
        """Hang up, discarding what is buffered. If no consumer is left, the connection closes."""
        self._fanout.leave(self._consumer)

    def statistics(self) -> SubscriptionStatistics:
        """Return how many events wait in this subscription, and how many it has dropped."""
        return SubscriptionStatistics(
            events_buffered=len(self._consumer), events_dropped=self._consumer.dropped
        )

    def __del__(self) -> None:
        if not self._consumer.closed:
            self._when_dropped(self._fanout.leave, self._consumer)


class Subscription(BaseSubscription[Event]):
    """One consumer's channel of events. Closing it, or dropping it unclosed, hangs up."""


class ReadChannel(ClosableChannel[T]):
    """The channel of a reader task, which it starts in `nursery`. The upstream is open."""

    def __init__(self, nursery: trio.Nursery, reader: Reader, fanout: Fanout[T]) -> None:
        super().__init__(fanout.direct)
        self._fanout = fanout
        self._reader = reader
        self._reader_done = trio.Event()
        nursery.start_soon(_read, reader, fanout, self._reader_done, name="trio_sse reader")

    @property
    def response(self) -> httpx.Response:
        """The latest response. Raises `AttributeError` for a stream over plain bytes."""
        if self._reader.upstream.response is None:
            raise AttributeError("this stream does not come from an HTTP response")
        return self._reader.upstream.response

    def close(self) -> None:
        """Hang up for every consumer, without waiting for the connection to close."""
        self._fanout.close()

    async def aclose(self) -> None:
        """`close`, and wait until the connection is closed. It closes even when cancelled."""
        self.close()
        await self._reader_done.wait()

    def __repr__(self) -> str:
        upstream = self._reader.upstream
        return f"<{type(self).__name__} from {origin_of(upstream.response)}, {upstream.state}>"

    def __del__(self) -> None:
        if self._fanout.is_direct is not False and not self._buffer.closed:
            self._when_dropped(self._fanout.close)


class EventStream(ReadChannel[Event]):
    """A channel of one stream's events, read either directly or through subscriptions.

    Nothing is delivered before the first receive, so subscriptions made before it miss nothing.
    """

    def subscribe(
        self, *event_names: str, buffer: int = DEFAULT_BUFFER, overflow: Overflow = "wait"
    ) -> Subscription:
        """Return a channel of the events with these names, or of all events, from now on.

        When `buffer` events or 8 MiB are waiting in it, `overflow` decides: "wait" holds the
        socket back, "drop_oldest" drops and counts, and "disconnect" raises `SlowConsumer` in
        this consumer after what it has buffered. Raises `RuntimeError` if the stream is being
        read directly, and `trio.ClosedResourceError` once its last consumer has left.
        """
        if not all(isinstance(name, str) for name in event_names):
            raise TypeError('event names must be strings, as in subscribe("delta", "done")')
        names = frozenset(event_names)

        def select(events: list[Event]) -> list[Event]:
            return [event for event in events if event.event in names]

        consumer = self._fanout.subscribe(select if names else None, buffer, overflow)
        return Subscription(self._fanout, consumer)

    async def drain(self, sink: SinkT) -> SinkT:
        """Run `sink` as a subscriber until it stops or the stream ends, and return it.

        Raises the stream's failure, or the sink's. Leaving in any way hangs this consumer up.
        """
        with contextlib.closing(self.subscribe()) as events:
            async for event in events:
                if sink.absorb(event) is STOP:
                    break
        if self._fanout.hung_up:
            await self._reader_done.wait()
        return sink

    def statistics(self) -> StreamStatistics:
        """Return a snapshot of the stream's state and counts."""
        consumers = self._fanout.consumers
        return self._reader.statistics(
            consumers=len(consumers),
            buffered=sum(map(len, consumers)),
            dropped=self._fanout.dropped,
        )


async def _read(reader: Reader, fanout: Fanout[T], done: trio.Event) -> None:
    ending = None
    try:
        with fanout.reader_scope:
            ending = await reader.run()
    except BaseException:
        if not fanout.hung_up:
            ending = Ending(ConnectionLost(_CANCELLED), received=True)
        raise
    finally:
        ending = ending or Ending()
        if fanout.hung_up and not ending.failure:
            reader.upstream.state = "closed"
        done.set()
        fanout.end(ending)
