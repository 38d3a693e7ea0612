"""What consumers hold: the stream, and subscriptions to it."""

import contextlib

import httpx
import trio

from .._http.body import origin_of
from .._wire.event import Event
from .._wire.reader import STOP, SinkT
from .channel import ClosableChannel
from .fanout import Consumer, Fanout, Overflow
from .mailbox import DEFAULT_BUFFER
from .statistics import StreamStatistics, SubscriptionStatistics, snapshot
from .upstream import Upstream


class Subscription(ClosableChannel[Event]):
    """One consumer's channel of events. Closing it, or dropping it unclosed, hangs up."""

    def __init__(self, fanout: Fanout, consumer: Consumer) -> None:
        super().__init__(consumer.mailbox)
        self._fanout = fanout
        self._consumer = consumer

    def close(self) -> None:
        """Hang up, discarding what is buffered. If no consumer is left, the connection closes."""
        self._fanout.leave(self._consumer)

    def statistics(self) -> SubscriptionStatistics:
        """Return how many events wait in this subscription, and how many it has dropped."""
        return SubscriptionStatistics(
            events_buffered=len(self._consumer.mailbox), events_dropped=self._consumer.dropped
        )

    def __del__(self) -> None:
        if not self._consumer.mailbox.closed:
            self._when_dropped(self._fanout.leave, self._consumer)


class EventStream(ClosableChannel[Event]):
    """A channel of one stream's events, read either directly or through subscriptions.

    Reading starts at the first receive, so subscriptions made before it miss nothing.
    """

    def __init__(self, upstream: Upstream, fanout: Fanout, reader_done: trio.Event) -> None:
        self._mailbox = fanout.direct_mailbox()
        super().__init__(self._mailbox)
        self._fanout = fanout
        self._upstream = upstream
        self._reader_done = reader_done

    @property
    def response(self) -> httpx.Response:
        """The latest response. Raises `AttributeError` for a stream over plain bytes."""
        if self._upstream.response is None:
            raise AttributeError("this stream does not come from an HTTP response")
        return self._upstream.response

    def subscribe(
        self, *event_names: str, buffer: int = DEFAULT_BUFFER, overflow: Overflow = "wait"
    ) -> Subscription:
        """Return a channel of the events with these names, or of all events, from now on.

        When `buffer` events or 8 MiB are waiting in it, `overflow` decides: "wait" holds the
        socket back, "drop_oldest" drops and counts, and "disconnect" raises `SlowConsumer` in
        this consumer after what it has buffered. Raises `RuntimeError` if the stream is being
        read directly, and `trio.ClosedResourceError` once its last consumer has left.
        """
        return Subscription(self._fanout, self._fanout.subscribe(event_names, buffer, overflow))

    async def drain(self, sink: SinkT) -> SinkT:
        """Run `sink` as a subscriber until it stops or the stream ends, and return it.

        Raises the stream's failure, or the sink's. Leaving in any way hangs this consumer up.
        """
        with contextlib.closing(self.subscribe()) as events:
            async for event in events:
                if sink.absorb(event) is STOP:
                    break
        await trio.lowlevel.cancel_shielded_checkpoint()  # Lets the reader close the connection.
        return sink

    def statistics(self) -> StreamStatistics:
        """Return a snapshot of the stream's state and counts."""
        consumers = self._fanout.consumers
        return snapshot(
            self._upstream,
            self._fanout,
            consumers=len(consumers),
            buffered=sum(len(consumer.mailbox) for consumer in consumers),
            dropped=self._fanout.events_dropped,
        )

    def close(self) -> None:
        """Hang up for every consumer, without waiting for the connection to close."""
        self._mailbox.close()
        self._fanout.close()

    async def aclose(self) -> None:
        """`close`, and wait until the connection is closed. It closes even when cancelled."""
        self.close()
        await self._reader_done.wait()

    def __repr__(self) -> str:
        return f"<EventStream from {origin_of(self._upstream.response)}, {self._upstream.state}>"

    def __del__(self) -> None:
        if self._fanout.direct is not False and not self._mailbox.closed:
            self._when_dropped(self._fanout.close)
