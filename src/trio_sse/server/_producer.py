"""Running a user's source so that, whatever it does, at most one `error` and one `done` end it."""

import abc
import inspect
import re
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import Any

import trio

from .._streams.buffer import ITEMS_PER_TURN
from .._wire import frames
from .._wire.closing import close_iteration
from .._wire.decoders import SseDecoder
from .._wire.event import Event
from .._wire.log import logger
from ._feed import Feed
from ._outbox import FULL, Outbox
from ._relay_source import Relay
from ._single_use import SPENT, note_use

ProducerSource = (
    Callable[["Sender"], Awaitable[Any]]
    | AsyncIterable[Event | bytes]
    | Callable[[], AsyncIterable[Event | bytes]]
)

FAILED = frames.done({"finish_reason": "error"})
FIXED_TEXT = "the server failed while producing this stream"
SHUTTING_DOWN = "the server is shutting down"
_FRAME_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r", b"\n\r\n", b"\n\r")
_MAY_BE_AN_END = re.compile(rb"event: ?(?:done|error)")
_FRAME = re.compile(rb"(?:[^\r\n]++(?:\r\n|\r|\n))*+(?:\r\n|\r|\n)")
_TO_WIND_DOWN = 1.0  # Seconds that a producer may run on after its own `done`.
_LONG_TURN = 0.005  # A producer that computes for this long without awaiting is holding frames up.


class Failure(Exception):
    """Raise this in a producer to send its message to the client, as the `error` event.

    Any other exception is logged, and the client is told only that the server failed.
    """


def check_source(source: object) -> None:
    if isinstance(source, Relay):
        raise TypeError(
            "relay(..., to=...) is a source for EventResponse alone, because it sets the "
            "response's status and ends the stream as its provider does; for a hub, leave "
            "out `to`"
        )
    if not (callable(source) or isinstance(source, AsyncIterable)):
        raise TypeError(
            "the source must be an async function that takes `send`, or an async iterable "
            f"of Events or frames, not {type(source).__name__}"
        )


def as_frames(item: Event | bytes) -> bytes:
    if isinstance(item, Event):
        return frames.encode(item)
    if not isinstance(item, bytes):
        raise TypeError(
            f"expected an Event or a frame such as delta(text), not {type(item).__name__}"
        )
    if not item.endswith(_FRAME_ENDS):
        raise ValueError("a frame must end with a blank line; wrap other bytes in an Event")
    return item


class Sender(trio.abc.SendChannel[Event | bytes]):
    """The `send` that a producer is given. It takes an `Event`, or whole frames as bytes."""

    @abc.abstractmethod
    async def send(self, value: Event | bytes) -> None:
        """Queue `value`, blocking while 256 KiB are waiting. A cancelled call sends nothing.

        Like `async for` on a stream, it checks for cancellation each time but yields to other
        tasks only every 32, so that frames which are ready together go out in one write. Raises
        `TypeError` or `ValueError` for what cannot be sent.
        """

    @abc.abstractmethod
    def send_nowait(self, value: Event | bytes) -> None:
        """Like `send`, but raises `trio.WouldBlock` where that would block."""

    @abc.abstractmethod
    async def aclose(self) -> None:
        """Refuse further events, and checkpoint. The stream ends when the producer returns."""


class Producer(Sender, Feed):
    """A feed from a user's source, which knows it only as its `Sender`."""

    def __init__(
        self, source: ProducerSource, outbox: Outbox, *, done: bool, again: bool = False
    ) -> None:
        """`again` says that `source` has been served before."""
        self._source = source
        self._outbox = outbox
        self._owes_done = done
        self._again = again
        self._scope = trio.CancelScope()
        self._ended = trio.Event()
        self._closed = False
        self._is_ending = False  # Whether the source has sent its own error or done.
        self._sent_error = False
        self._unyielded = 0
        self._put_at = 0.0

    async def send(self, value: Event | bytes) -> None:
        outbox = self._outbox
        await trio.lowlevel.checkpoint_if_cancelled()
        while outbox.size >= FULL:
            await outbox.wait_taken()
        now, was_waiting = time.monotonic(), bool(outbox.frames)
        self._put(as_frames(value))
        held_up, self._put_at = was_waiting and now - self._put_at > _LONG_TURN, now
        self._unyielded += 1
        if held_up or self._unyielded >= ITEMS_PER_TURN or self._is_ending:
            self._unyielded = 0
            # See the write through, unless the client has yet to take the one before it.
            give_up_at = now + _LONG_TURN if held_up and not outbox.writing else now
            await trio.lowlevel.cancel_shielded_checkpoint()
            while (outbox.frames or outbox.writing) and time.monotonic() < give_up_at:
                await trio.lowlevel.cancel_shielded_checkpoint()

    def send_nowait(self, value: Event | bytes) -> None:
        if self._outbox.size >= FULL:
            raise trio.WouldBlock
        self._put(as_frames(value))

    async def aclose(self) -> None:
        self._closed = True
        await trio.lowlevel.checkpoint()

    def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._run, name="trio_sse producer")

    async def wait_ended(self) -> None:
        await self._ended.wait()

    def close(self) -> None:
        """Its task is cancelled with the nursery."""

    async def _run(self) -> None:
        """Run the source to its end, and end the outbox. Only cancellation gets out."""
        try:
            result = None
            with self._scope:
                result = await self._run_source(self._source)
            if result is None or self._outbox.ended or not self._owes_done:
                self._end(FAILED if self._sent_error else frames.done({}))
            else:
                self._end(frames.done(result))
        except* Exception as group:
            failures, others = group.split(Failure)
            if others:
                lone = others.exceptions[0] if len(others.exceptions) == 1 else others
                logger.error("a stream's producer failed", exc_info=lone)
            self._fail(str(first_leaf(failures)) if failures else FIXED_TEXT)
        self._ended.set()

    def shut_down(self) -> None:
        self._scope.cancel()
        if self._owes_done:
            self._fail(SHUTTING_DOWN)
        self._outbox.end()

    async def _run_source(self, source: Any) -> Any:
        if inspect.isasyncgenfunction(source):
            return await self._send_all(source(), None, again=False)
        if not isinstance(source, AsyncIterable):
            return await source(self)
        items = aiter(source)
        again = note_use(items) or (self._again and items is source)
        if again and hasattr(items, "aclose"):  # It is closed, or another request is reading it.
            raise RuntimeError(SPENT)
        again |= self._again and hasattr(source, "aclose")  # New iterator, closed source.
        return await self._send_all(items, source, again=again)

    async def _send_all(
        self, items: AsyncIterator[Event | bytes], source: object, *, again: bool
    ) -> None:
        try:
            async for item in items:
                await self.send(item)
        finally:
            # Not shielded: a generator that yields inside `async with` holds cancel scopes.
            await close_iteration(items, source)
        if again and not self._put_at:  # An iterator that starts over would have given something.
            raise RuntimeError(SPENT)

    def _put(self, data: bytes) -> None:
        if self._closed:
            raise trio.ClosedResourceError("this sender was closed")
        if self._is_ending or _MAY_BE_AN_END.search(data):
            self._put_checked(data)
        else:
            self._outbox.put(data)

    def _put_checked(self, data: bytes) -> None:
        """Queue frames that may be an error or a done, or may come after one."""
        for frame in _FRAME.findall(data):
            name = next((event.event for event in SseDecoder().push_bytes(frame)), None)
            if self._outbox.ended or (self._sent_error and name not in ("done", None)):
                if not self._scope.cancel_called:
                    logger.warning("a producer was stopped for sending after its error or done")
                return self._scope.cancel()
            self._outbox.put(frame)
            if name == "done":
                self._outbox.end()
                self._is_ending = True
                self._scope.relative_deadline = _TO_WIND_DOWN
            elif name == "error" and self._owes_done:
                self._sent_error = self._is_ending = True

    def _fail(self, message: str) -> None:
        if not self._sent_error:
            self._outbox.put(frames.failure(message))
        self._end(FAILED)

    def _end(self, done: bytes) -> None:
        if self._owes_done:
            self._outbox.put(done)
        self._outbox.end()


def first_leaf(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
