"""Subscribing from inside the process."""

from collections.abc import Callable
from typing import Self

import trio

from ..._streams.buffer import MAX_BUFFER_SIZE, Buffer
from ..._streams.channel import ClosableChannel
from ..._streams.errors import Ending
from ..._wire.decoders import SseDecoder
from .._outbox import WriteNow
from .batch import Batch
from .event import HubEvent
from .store import MAX_BACKLOG, Position
from .subscriber import Sink, Subscriber


class _Backlog(Buffer[HubEvent]):
    """History fills it only half-way, or joining the live feed would count as being slow."""

    def __init__(self) -> None:
        super().__init__(MAX_BACKLOG)
        self._room = trio.lowlevel.ParkingLot()

    def refill(self, wanted: int = 1) -> bool:
        if self._room:
            self._room.unpark()
        self._release_taken()
        return super().refill(wanted)

    async def wait_half_empty(self) -> None:
        while len(self) > MAX_BACKLOG // 2 or self.size > MAX_BUFFER_SIZE // 2:
            await self._room.park()


class _BufferSink:
    shortcut: WriteNow | None = None

    def __init__(self) -> None:
        self.buffer = _Backlog()
        self.located = trio.Event()

    @property
    def full(self) -> bool:
        return self.buffer.full

    def put(self, batch: Batch) -> None:
        if batch.events:  # Comments and `retry:` mean nothing to a channel.
            self.buffer.put(batch.events, len(batch.frames))

    def put_gap(self, frame: bytes, id: str) -> None:
        (event,) = SseDecoder().push_bytes(frame)
        self.buffer.put([HubEvent(event.data, event.event, event.id or id)], len(frame))

    def put_position(self, position: Position) -> None:
        """A channel has no way to say it."""

    def on_located(self) -> None:
        self.located.set()

    async def wait_drained(self) -> None:
        await self.buffer.wait_half_empty()

    def end(self, why: Exception | None) -> None:
        self.located.set()
        self.buffer.end(Ending(why))


class HubSubscription(ClosableChannel[HubEvent]):
    """A channel of a hub's events. It ends after `done`; close it, or use `async with`.

    After what it has buffered, a receive raises `SlowConsumer` if it fell 4,096 events or 8 MiB
    behind, and `trio.ClosedResourceError` if the hub was closed.
    """

    def __init__(self, subscribe: Callable[[Sink], Subscriber]) -> None:
        sink = _BufferSink()
        super().__init__(sink.buffer)
        self._subscriber = subscribe(sink)
        self._located = sink.located
        self._subscriber.start()

    async def __aenter__(self) -> Self:
        """Block until the subscription is sure to get every later publish."""
        try:
            await self._located.wait()
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """Unsubscribe, without blocking."""
        self._subscriber.end(None)
        self._buffer.close()

    def __del__(self) -> None:
        if not self._buffer.closed:
            self._when_dropped(self._subscriber.end, None)
