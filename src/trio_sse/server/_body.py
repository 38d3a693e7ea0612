"""The body of one response: pings, the send time-out, and shutting down."""

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Self

import trio

from .._http.backoff import jitter
from .._streams.nursery import open_hidden_nursery
from .._wire.log import logger
from ._feed import Feed
from ._hypercorn import HypercornRequest
from ._outbox import Outbox

_TO_SAY_GOODBYE = 0.5  # Seconds that a write gets in a shutdown.

_open_bodies: trio.lowlevel.RunVar[set["Body"]] = trio.lowlevel.RunVar("open_bodies")


def end_streams() -> None:
    """End every open `EventResponse` of this Trio run, without blocking; for a shutdown.

    Producers are cancelled, and their clients get `error` and `done`. A hub's clients get no
    `done`, so they resume elsewhere. A client that is not reading is dropped.
    """
    for body in _open_bodies.get(set()):
        body.shut_down_by(-math.inf)


def require_trio() -> None:
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "trio_sse needs Trio, and this is another event loop; serve the application with "
            "`hypercorn --worker-class trio module:app`"
        )


class Body:
    """Iterating yields the bytes of each write, which counts as under way until the next step.

    Inside `with`, `end_streams` reaches the body, and a hang-up or a time-out cancels the block.
    """

    def __init__(
        self,
        outbox: Outbox,
        feed: Feed,
        hypercorn: HypercornRequest | None,
        ping: float,
        send_timeout: float,
    ) -> None:
        self.outbox = outbox
        self.scope = trio.CancelScope()
        self.finished = False
        self.feed = feed
        # A crowd that had one event together must not all be pinged in one turn.
        self._ping = ping * jitter(0.9, 1) if feed.resumable else ping
        self._send_timeout = send_timeout
        self.hypercorn = hypercorn
        self._shut_down_at = math.inf
        self._nap = trio.CancelScope()

    def __enter__(self) -> Self:
        _open_bodies.set(bodies := _open_bodies.get(set()))
        bodies.add(self)
        self.scope.__enter__()
        return self

    def __exit__(self, *exc_info: Any) -> bool | None:
        _open_bodies.get().discard(self)
        if self.hypercorn:
            self.hypercorn.release()
        return self.scope.__exit__(*exc_info)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        hypercorn = self.hypercorn
        if hypercorn and hypercorn.is_ours() and hypercorn.backed_up:
            await hypercorn.drain()
        if frames := await self.outbox.take():
            return b"".join(frames)
        if hypercorn:
            await (hypercorn.cut() if self.outbox.cut else hypercorn.finish())
            hypercorn.release()  # Now, as the connection's next request may follow the last write.
        raise StopAsyncIteration

    def shut_down_by(self, deadline: float) -> None:
        self._shut_down_at = min(self._shut_down_at, deadline)
        self._nap.cancel()

    async def watch(self, wait_hang_up: Callable[[], Awaitable[None]] | None = None) -> None:
        """Send pings, drop a client that stops reading, and end the feed when that is due.

        A `wait_hang_up` that is safe to cancel can be awaited here, which saves it a task.
        """
        outbox, hypercorn = self.outbox, self.hypercorn
        patience, told_feed = self._send_timeout, False
        expires_at = self.feed.expires_at
        while True:
            now = trio.current_time()
            if hypercorn and hypercorn.shutdown.is_set():
                # An answer gets the server's grace period, less the time to say that it is over.
                grace = hypercorn.graceful_timeout - 2 * _TO_SAY_GOODBYE
                self.shut_down_by(now if self.feed.resumable else now + grace)
                hypercorn = None
            if self._shut_down_at < math.inf:
                patience = min(patience, _TO_SAY_GOODBYE)
            if self._shut_down_at <= now and not told_feed:
                told_feed = True
                self.feed.shut_down()
            if expires_at <= now:
                expires_at = math.inf
                self.feed.expire()
            if not outbox.writing and now >= outbox.taken_at + self._ping:
                if outbox.ping:
                    outbox.put(outbox.ping)
                outbox.taken_at = now

            # A write that starts during the nap cannot time out before the nap ends.
            give_up_at = (outbox.taken_at if outbox.writing else now) + patience
            if now >= give_up_at:
                return await self._drop()
            ping_at = (now if outbox.writing else outbox.taken_at) + self._ping
            wake_at = min(
                give_up_at, ping_at, expires_at, math.inf if told_feed else self._shut_down_at
            )
            with trio.move_on_at(wake_at) as self._nap:
                if wait_hang_up:
                    await wait_hang_up()
                    return self.hang_up()
                await (hypercorn.shutdown.wait() if hypercorn else trio.sleep_forever())

    def hang_up(self) -> None:
        # Servers also report a disconnect when a response is complete, and clients leave at `done`.
        outbox = self.outbox
        if not (self.finished or (outbox.ended and not (outbox.frames or outbox.writing))):
            self.scope.cancel()
            self.feed.close()  # The write under way may be shielded.

    async def _drop(self) -> None:
        logger.info("dropped a client that stopped reading")
        self.scope.cancel()
        self.feed.close()
        if self.hypercorn:
            await self.hypercorn.drop()


@contextlib.asynccontextmanager
async def open_watch(body: Body) -> AsyncIterator[trio.Nursery]:
    """Run the body's `watch` during the block."""
    with body:
        async with open_hidden_nursery() as nursery:
            nursery.start_soon(body.watch)
            yield nursery


@contextlib.asynccontextmanager
async def open_body(
    body: Body, wait_hang_up: Callable[[], Awaitable[None]] | None = None
) -> AsyncIterator[Body]:
    """The block writes the body. A hang-up or the send time-out cancels it and the feed."""

    async def listen(wait: Callable[[], Awaitable[None]]) -> None:
        await wait()
        body.hang_up()

    async with open_watch(body) as nursery:
        with contextlib.closing(body.outbox), contextlib.closing(body.feed):
            body.feed.start(nursery)
            if wait_hang_up:
                nursery.start_soon(listen, wait_hang_up)
            yield body
            body.outbox.writing = False
            await body.feed.wait_ended()
