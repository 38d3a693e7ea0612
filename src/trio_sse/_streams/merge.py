"""Many streams, one channel."""

import contextlib
import inspect
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from typing import Generic, TypeVar, cast

import httpx
import trio

from .._http.backoff import Reconnect, delay
from .._http.client import open_client
from .._http.source import SourceLike, as_source
from .._wire.event import Event
from .channel import ClosableChannel
from .errors import log_unreceived
from .lanes import Lane, Road
from .nursery import open_hidden_nursery
from .remote import RemoteUpstream
from .statistics import StreamStatistics, snapshot
from .upstream import Upstream

K = TypeVar("K", bound=Hashable)

_AFTER_ON_ERROR = Reconnect(initial_delay=0.1)


@contextlib.asynccontextmanager
async def open_streams(
    sources: Mapping[K, SourceLike],
    *,
    client: httpx.AsyncClient | None = None,
    limit: int | None = None,
    on_error: Callable[[K, Exception], object] | None = None,
    keep_open: bool = False,
) -> AsyncIterator["MergedStreams[K]"]:
    """Read many streams as one channel of `(key, event)`, for `async with`.

    Entering does not wait for any connection. At most `limit` are open at once. The channel ends
    when every stream has, unless `keep_open`. A stream's failure comes after its events: a receive
    raises it, with `.key` set, or calls the plain function `on_error(key, error)`. Either way the
    other streams go on. Leaving the block closes them all.
    """
    if limit is not None and limit < 1:
        raise ValueError("limit must be at least 1")
    if inspect.iscoroutinefunction(on_error):
        raise TypeError("on_error must be a plain function; it can start a task for slow work")
    async with (
        contextlib.nullcontext(client) if client else open_client() as client,
        open_hidden_nursery() as nursery,
    ):
        merged = MergedStreams(nursery, client, limit, on_error, keep_open)
        with contextlib.closing(merged):
            for key, source in sources.items():
                merged.add(key, source)
            yield merged


class MergedStreams(ClosableChannel[tuple[K, Event]], Generic[K]):
    """A channel of `(key, event)`: in order within a stream, and in turns between streams."""

    def __init__(
        self,
        nursery: trio.Nursery,
        client: httpx.AsyncClient,
        limit: int | None,
        on_error: Callable[[K, Exception], object] | None,
        keep_open: bool,
    ) -> None:
        self._road = Road(self._retire, lambda: not (self._lanes or keep_open))
        super().__init__(self._road)
        self._nursery = nursery
        self._client = client
        self._limit = limit
        self._on_error = on_error
        self._lanes: dict[K, Lane] = {}
        self._queued: OrderedDict[Lane, None] = OrderedDict()  # Waiting for one of `limit` places.
        self._placed: set[Lane] = set()
        self._being_reported: Lane | None = None

    def add(self, key: K, source: SourceLike) -> None:
        """Start another stream, without blocking.

        Raises `ValueError` if `key` is in use, and `trio.ClosedResourceError` once closed. A key
        that `on_error` adds again backs off first, for longer each time that it gives no event.
        """
        self._add(key, RemoteUpstream(as_source(source, {}), self._client))

    def remove(self, key: K) -> None:
        """Hang up on a stream, and discard its buffered events. Does nothing if it has ended."""
        if lane := self._lanes.pop(key, None):
            self._queued.pop(lane, None)
            self._road.discard(lane)
            if lane.failure:
                log_unreceived(lane.failure)
            if lane.finished:
                self._free_place(lane)

    def __contains__(self, key: object) -> bool:
        """Whether `key` is in use: until it is removed, or the receiver has passed its end."""
        return key in self._lanes

    def statistics(self) -> dict[K, StreamStatistics]:
        """Return a snapshot of each stream."""
        return {
            key: snapshot(lane.upstream, lane, consumers=1, buffered=len(lane.events), dropped=0)
            for key, lane in self._lanes.items()
        }

    def close(self) -> None:
        """Hang up on every stream, without blocking."""
        self._road.closed = True
        self._road.receivers.unpark_all()
        self._ready.clear()
        self._queued.clear()
        for key in list(self._lanes):
            self.remove(key)

    def _add(self, key: K, upstream: Upstream) -> None:
        if self._road.closed:
            raise trio.ClosedResourceError("these streams were closed")
        if key in self._lanes:
            raise ValueError("this key already has a stream; remove it first")
        lane = self._lanes[key] = Lane(key, upstream, self._road)
        if (failed := self._being_reported) and failed.key == key:
            lane.failures = 1 if failed.events_received else failed.failures + 1
            self._nursery.start_soon(self._queue_after_back_off, lane)
        else:
            self._queue(lane)

    async def _queue_after_back_off(self, lane: Lane) -> None:
        with lane.scope:
            await trio.sleep(delay(_AFTER_ON_ERROR, lane.failures - 1, None, None))
        if not lane.scope.cancel_called:
            lane.scope = trio.CancelScope()
            self._queue(lane)

    def _queue(self, lane: Lane) -> None:
        self._queued[lane] = None
        self._start_queued()

    def _start_queued(self) -> None:
        while self._queued and (self._limit is None or len(self._placed) < self._limit):
            lane, _ = self._queued.popitem(last=False)
            self._placed.add(lane)
            self._nursery.start_soon(self._read, lane, name="trio_sse reader")

    def _free_place(self, lane: Lane) -> None:
        self._placed.discard(lane)
        self._start_queued()

    async def _read(self, lane: Lane) -> None:
        with lane.scope:
            lane.finish(await lane.upstream.run(lane, lane.upstream.open))
        if lane.scope.cancel_called:
            self._free_place(lane)

    def _retire(self, lane: Lane) -> None:
        # A place is freed only now, or a stalled receiver would let finished streams pile up.
        key = cast(K, lane.key)
        del self._lanes[key]
        self._free_place(lane)
        if not self._lanes:
            self._road.receivers.unpark_all()
        if lane.failure is None:
            return
        lane.failure.key = key  # type: ignore[attr-defined]
        if self._on_error is None:
            raise lane.failure
        self._being_reported = lane
        try:
            self._on_error(key, lane.failure)
        finally:
            self._being_reported = None
