"""The reader: it moves an upstream's events into a sink, response after response."""

import math
from collections.abc import Awaitable, Callable
from typing import Protocol

import trio

from .._http.connection import MAX_READ_SIZE
from .._http.errors import ConnectionLost
from .._wire.decoders import Decoder
from .._wire.errors import StreamError
from .._wire.event import Event
from .._wire.reader import CONTINUE, STOP, Flow
from .buffer import weigh
from .errors import Ending, as_failure
from .nursery import open_hidden_nursery
from .statistics import StreamState, StreamStatistics
from .upstream import Upstream

SMALL_READ = 4096  # Bytes that a sink takes whenever it has any room.
_TWO_READS = 2 * MAX_READ_SIZE


class Sink(Protocol):
    """Where a reader's events go. It can hold the reader back."""

    def deliver(self, events: list[Event], size: int, /) -> Flow:
        """Take the events of one read, which keep about `size` bytes alive."""

    def has_room(self, size: int, /) -> bool:
        """Whether a read of `size` bytes may be decoded now; for 0, whether to read at all."""

    async def wait_for_room(self, size: int, /) -> None:
        """Block until `has_room`."""


class Reader:
    def __init__(self, upstream: Upstream, sink: Sink) -> None:
        self.upstream = upstream
        self.events_received = 0
        self._sink = sink
        self._rules = upstream.rules
        self._decoder: Decoder | None = None  # While a response is being read.
        self._opened_at = 0.0
        self._opened_after = 0  # Bytes of earlier responses.
        self._clock = trio.lowlevel.current_clock()  # Half the cost of `trio.current_time`.
        self._last_event_at: float | None = None
        self._unread = b""  # A read that the sink had no room for.
        self._bytes_received = 0
        self._unweighed = 0  # Bytes since the last event.
        self._flow = CONTINUE
        self._timer = math.inf  # When the task that keeps the rules' deadline will next look.

    async def run(self, first: Callable[[], Awaitable[None]] | None = None) -> Ending:
        """The life of a reader task: await `first`, read to the end, and close the upstream."""
        state: StreamState = "closed"
        try:
            try:
                if first:
                    await first()
                await self._read()
            finally:
                await self.upstream.aclose()
            state = "ended"
            return Ending()
        except Exception as error:
            state, self.upstream.last_error = "failed", as_failure(error)
            return Ending(self.upstream.last_error)
        finally:
            self.upstream.state = state

    async def advance(self) -> bool:
        """Read until the sink is full or a response ends. Return whether the stream goes on."""
        upstream, rules = self.upstream, self._rules
        if self._decoder is None:
            assert upstream.decoder
            rules.begin(upstream.decoder)
            self._decoder, self._opened_at = upstream.decoder, self._clock.current_time()
            self._opened_after = self._bytes_received
        cut: StreamError | None = None
        try:
            unread, self._unread = self._unread, b""
            ended = (not unread or self._consume(unread)) and await self._feed()
        except ConnectionLost as error:
            ended, cut = True, upstream.explain(error)
        if self._flow is STOP or not (ended or rules.hang_up):
            return self._flow is not STOP

        self._decoder = None
        if ended and not cut:
            cut = upstream.find_cut()
        seconds = self._clock.current_time() - self._opened_at
        is_empty = self._bytes_received == self._opened_after
        verdict = rules.judge(upstream.describe_end(cut, seconds, is_empty))
        self._deliver(verdict.events, weigh(verdict.events))
        if verdict.failure:
            raise verdict.failure
        if not verdict.again or self._flow is STOP:
            return False
        await upstream.close_body()
        if not self._sink.has_room(0):  # A response that waits unread would seem to last longer.
            await self._sink.wait_for_room(0)
        await upstream.reopen(cut, verdict)
        return True

    def statistics(self, *, consumers: int, buffered: int, dropped: int) -> StreamStatistics:
        return StreamStatistics(
            state=self.upstream.state,
            attempts=self.upstream.attempts,
            last_error=self.upstream.last_error,
            consumers=consumers,
            bytes_received=self._bytes_received,
            events_received=self.events_received,
            last_event_id=self._rules.last_event_id,
            last_event_at=self._last_event_at,
            events_skipped=self._rules.events_skipped,
            events_buffered=buffered,
            events_dropped=dropped,
        )

    async def _read(self) -> None:
        sink = self._sink
        while True:
            if not sink.has_room(len(self._unread)):
                since = trio.current_time()
                await sink.wait_for_room(len(self._unread))
                self._rules.deadline += trio.current_time() - since
            if not await self.advance():
                return

    def _consume(self, chunk: bytes) -> bool:
        """The rest of the step, after HTTP: decode a read, and give its events to the sink."""
        sink, rules, decoder, size = self._sink, self._rules, self._decoder, len(chunk)
        assert decoder
        if size > SMALL_READ and not sink.has_room(size):
            self._unread = chunk
            return False
        self._bytes_received += size
        self._unweighed += size
        if events := decoder.push_bytes(chunk):
            size, self._unweighed = self._unweighed, 0
            if events := rules.screen(events, size):
                self.events_received += len(events)
                self._last_event_at = self._clock.current_time()
                # So many bytes were either one large event or mostly pings; weighing tells which.
                self._flow = sink.deliver(events, size if size <= _TWO_READS else weigh(events))
            if self._flow is STOP or rules.hang_up:
                return False
            if decoder.failure:
                raise decoder.failure
        return sink.has_room(0) and rules.deadline >= self._timer

    def _feed(self) -> Awaitable[bool]:
        assert self.upstream.body
        self._timer = self._rules.deadline
        feed = self.upstream.body.feed
        return feed(self._consume) if self._timer == math.inf else self._feed_with_timer(feed)

    async def _feed_with_timer(self, feed: Callable[..., Awaitable[bool]]) -> bool:
        # In a task, because cancelling a read would break any transport but ours.
        async def keep_time() -> None:
            while not rules.hang_up:
                self._timer = rules.deadline
                await trio.sleep_until(self._timer)
                if rules.deadline <= self._timer:
                    events = rules.expire()
                    self._deliver(events, weigh(events))
            nursery.cancel_scope.cancel()

        rules = self._rules
        async with open_hidden_nursery() as nursery:
            nursery.start_soon(keep_time)
            return await feed(self._consume)
        return False

    def _deliver(self, events: list[Event], size: int) -> None:
        if events:
            self.events_received += len(events)
            self._last_event_at = self._clock.current_time()
            self._flow = self._sink.deliver(events, size)
