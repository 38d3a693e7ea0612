"""Many streams, one channel."""

import contextlib
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

import trio

from .._http.backoff import Reconnect, check_plain_function, delay
from .._http.client import open_client
from .._http.likeness import ClientLike
from .._http.source import SourceLike, as_source
from .._wire.event import Event
from .channel import ClosableChannel
from .errors import Ending
from .nursery import open_hidden_nursery
from .remote import RemoteUpstream
from .statistics import StreamStatistics
from .turns import MergedBuffer, StreamBuffer
from .upstream import Upstream

K = TypeVar("K", bound=Hashable)

_WHEN_ADDED_AGAIN = Reconnect(initial_delay=0.1)


@contextlib.asynccontextmanager
async def open_streams(
    sources: Mapping[K, SourceLike],
    *,
    client: ClientLike | None = None,
    limit: int | None = None,
    on_error: Callable[[K, Exception], object] | None = None,
    on_end: Callable[[K], object] | None = None,
    keep_open: bool = False,
) -> AsyncIterator["MergedStreams[K]"]:
    """Read many streams as one channel of `(key, event)`, for `async with`.

    Entering does not wait for any connection. At most `limit` are open at once. The channel ends
    when every stream has, unless `keep_open`. A stream's failure comes after its events: a receive
    raises it, with `.key` set, or calls the plain function `on_error(key, error)`. Either way the
    other streams go on. After the last event of one that ended cleanly, a receive calls the plain
    function `on_end(key)`. Both functions may `add`. Leaving the block closes every stream.
    """
    if limit is not None and limit < 1:
        raise ValueError("limit must be at least 1")
    check_plain_function("on_error", on_error)
    check_plain_function("on_end", on_end)
    async with (
        contextlib.nullcontext(client) if client else open_client() as client,
        open_hidden_nursery() as nursery,
    ):

        def upstream_for(source: SourceLike) -> Upstream:
            return RemoteUpstream(as_source(source, {}), client)

        merged = MergedStreams(nursery, upstream_for, limit, on_error, keep_open, on_end)
        with contextlib.closing(merged):
            for key, source in sources.items():
                merged.add(key, source)
            yield merged


class MergedStreams(ClosableChannel[tuple[K, Event]], Generic[K]):
    """A channel of `(key, event)`: in order within a stream, and in turns between streams."""

    def __init__(
        self,
        nursery: trio.Nursery,
        upstream_for: Callable[[Any], Upstream],
        limit: int | None = None,
        on_error: Callable[[K, Exception], object] | None = None,
        keep_open: bool = False,
        on_end: Callable[[K], object] | None = None,
    ) -> None:
        self._merged = MergedBuffer[K](self._retire)
        super().__init__(self._merged)
        self._nursery = nursery
        self._upstream_for = upstream_for
        self._limit = limit
        self._on_error = on_error
        self._on_end = on_end
        self._keep_open = keep_open
        self._streams: dict[K, StreamBuffer[K]] = {}
        self._queued: OrderedDict[StreamBuffer[K], None] = OrderedDict()  # For a place in `limit`.
        self._placed: set[StreamBuffer[K]] = set()
        self._being_reported: StreamBuffer[K] | None = None
        self._end_if_none_is_left()

    def add(self, key: K, source: SourceLike) -> None:
        """Start another stream, without blocking.

        Raises `ValueError` if `key` is in use, and `trio.ClosedResourceError` once closed. A key
        that `on_error` adds again backs off first, for longer each time that it gives no event.
        So does one that `on_end` adds again, if it gave no event.
        """
        if self._merged.closed:
            raise trio.ClosedResourceError("these streams were closed")
        if key in self._streams:
            raise ValueError("this key already has a stream; remove it first")
        stream = self._streams[key] = StreamBuffer(key, self._upstream_for(source), self._merged)
        self._merged.ending = None
        if (old := self._being_reported) is not None and old.key == key:
            if not old.reader.events_received:
                stream.failures = old.failures + 1
            elif old.ending and old.ending.failure:
                stream.failures = 1
        if stream.failures:
            self._nursery.start_soon(self._queue_after_back_off, stream)
        else:
            self._queue(stream)

    def remove(self, key: K) -> None:
        """Hang up on a stream, and discard its buffered events. Does nothing if it has ended."""
        if (stream := self._streams.pop(key, None)) is not None:
            self._queued.pop(stream, None)
            if stream.ending:
                stream.ending.log_if_unreceived()
                self._free_place(stream)
            self._merged.discard(stream)
            self._end_if_none_is_left()

    def __contains__(self, key: object) -> bool:
        """Whether `key` is in use: until it is removed, or the receiver has passed its end."""
        return key in self._streams

    def statistics(self) -> dict[K, StreamStatistics]:
        """Return a snapshot of each stream."""
        ready = Counter(key for key, _ in self._merged.ready)
        return {
            key: stream.reader.statistics(consumers=1, buffered=len(stream) + ready[key], dropped=0)
            for key, stream in self._streams.items()
        }

    def close(self) -> None:
        """Hang up on every stream, without blocking."""
        self._merged.close()
        self._queued.clear()
        for key in list(self._streams):
            self.remove(key)

    async def _queue_after_back_off(self, stream: StreamBuffer[K]) -> None:
        with stream.scope:
            await trio.sleep(delay(_WHEN_ADDED_AGAIN, stream.failures - 1, None, None))
        if not stream.closed:
            stream.scope = trio.CancelScope()
            self._queue(stream)

    def _queue(self, stream: StreamBuffer[K]) -> None:
        self._queued[stream] = None
        self._start_queued()

    def _start_queued(self) -> None:
        while self._queued and (self._limit is None or len(self._placed) < self._limit):
            stream, _ = self._queued.popitem(last=False)
            self._placed.add(stream)
            self._nursery.start_soon(self._read, stream, name="trio_sse reader")

    def _free_place(self, stream: StreamBuffer[K]) -> None:
        self._placed.discard(stream)
        self._start_queued()

    async def _read(self, stream: StreamBuffer[K]) -> None:
        with stream.scope:
            ending = await stream.reader.run(stream.reader.upstream.open)
            if not stream.closed:
                return self._merged.finish(stream, ending)
        self._free_place(stream)

    def _retire(self, stream: StreamBuffer[K]) -> None:
        # A place is freed only now, or a stalled receiver would let finished streams pile up.
        assert stream.ending
        del self._streams[stream.key]
        self._free_place(stream)
        self._end_if_none_is_left()
        self._being_reported = stream
        try:
            if (failure := stream.ending.failure) is not None:
                failure.key = stream.key  # type: ignore[attr-defined]
                if self._on_error is None:
                    raise failure
                self._on_error(stream.key, failure)
            elif self._on_end is not None:
                self._on_end(stream.key)
        finally:
            self._being_reported = None

    def _end_if_none_is_left(self) -> None:
        if not (self._streams or self._keep_open or self._merged.closed):
            self._merged.end(Ending())
