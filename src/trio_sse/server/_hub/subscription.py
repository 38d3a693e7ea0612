"""Subscribing from inside the process."""

from collections.abc import Callable
from typing import NoReturn, Self

import trio
from msgspec.structs import replace

from ..._streams.channel import ClosableChannel
from ..._streams.mailbox import MAX_BUFFER_SIZE, Mailbox
from ..._wire.decoders import SseDecoder
from ..._wire.event import Event
from .store import MAX_BACKLOG, Batch, Position
from .subscriber import Sink, Subscriber


class _Backlog(Mailbox[Event]):
    """History fills it only half-way, or joining the live feed would count as being slow."""

    def __init__(self) -> None:
        self._room = trio.lowlevel.ParkingLot()
        super().__init__(MAX_BACKLOG, self._room.unpark)

    def refill(self) -> bool:
        if self._room:
            self._room.unpark()
        return super().refill()

    async def wait_half_empty(self) -> None:
        while len(self) > MAX_BACKLOG // 2 or self._size > MAX_BUFFER_SIZE // 2:
            await self._room.park()


class _MailboxSink:
    def __init__(self) -> None:
        self.mailbox = _Backlog()

    @property
    def full(self) -> bool:
        return self.mailbox.full

    def put(self, batch: Batch) -> None:
        self.mailbox.put(batch.events, len(batch.frames))

    def put_gap(self, frame: bytes, id: str) -> None:
        (event,) = SseDecoder().push_bytes(frame)
        self.mailbox.put([replace(event, id=event.id or id)], len(frame))

    def put_position(self, position: Position) -> None:
        """A channel has no way to say it."""

    async def wait_drained(self) -> None:
        await self.mailbox.wait_half_empty()

    def end(self, why: Exception | None) -> None:
        def raise_why() -> NoReturn:
            assert why
            raise why.with_traceback(None)

        self.mailbox.end(raise_why if why else None)


class HubSubscription(ClosableChannel[Event]):
    """A channel of a hub's events. It ends after `done`; close it, or use `async with`.

    After what it has buffered, a receive raises `SlowConsumer` if it fell 4,096 events or 8 MiB
    behind, and `trio.ClosedResourceError` if the hub was closed.
    """

    def __init__(self, nursery: trio.Nursery, subscribe: Callable[[Sink], Subscriber]) -> None:
        sink = _MailboxSink()
        super().__init__(sink.mailbox)
        self._mailbox = sink.mailbox
        self._subscriber = subscribe(sink)
        nursery.start_soon(self._subscriber.run, name="trio_sse subscriber")

    async def __aenter__(self) -> Self:
        """Block until the subscription is sure to get every later publish."""
        try:
            await self._subscriber.located.wait()
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        """Unsubscribe, without blocking."""
        self._subscriber.end(None)
        self._mailbox.close()

    def __del__(self) -> None:
        if not self._mailbox.closed:
            self._when_dropped(self._subscriber.end, None)
