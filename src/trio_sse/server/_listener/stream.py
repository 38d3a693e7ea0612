"""Sending an `EventResponse` on the listener.

Most frames go straight to the socket, from the task that puts them in the outbox. So the writer
is a task only while something waits, and an idle subscriber costs its connection's task alone.
"""

import functools
from collections.abc import Awaitable, Callable

import trio

from ..._http.http11 import chunk
from ..._streams.nursery import open_hidden_nursery
from .._body import Body
from .._outbox import MAX_WRITE
from .._responder import RawHeaders, settle_head
from .writer import Writer

_A_BURST = 0.0002  # Seconds. Frames that follow a write this closely are left to the writer.

# A hub gives the same frames to one subscriber after another.
_shared_chunk = functools.lru_cache(maxsize=1)(chunk)


class Stream:
    __slots__ = (
        "_headers",
        "_is_chunked",
        "_is_idle",
        "_is_over",
        "_nursery",
        "_outbox",
        "_socket",
        "_unsent",
        "_writer",
        "body",
    )

    def __init__(self, body: Body, headers: RawHeaders, writer: Writer) -> None:
        self.body = body
        self._outbox = body.outbox
        self._headers = headers
        self._writer = writer
        self._socket, self._is_chunked = writer.socket, writer.is_chunked
        self._is_idle = False  # If so, the outbox is empty and not ended, and nothing is unsent.
        self._is_over = False
        self._unsent = b""

    async def send(self, wait_hang_up: Callable[[], Awaitable[None]]) -> None:
        """Return when the body has been written, or the client has gone or been given up on."""
        body = self.body
        with body:
            async with open_hidden_nursery() as self._nursery:
                try:
                    body.feed.start(self._nursery)
                    self._nursery.start_soon(self._begin)
                    await body.watch(wait_hang_up)
                    await trio.sleep_forever()  # The writer ends the response.
                finally:
                    self._is_idle, self._is_over = False, True
                    body.feed.close()
                    self._outbox.close()
                    self._unsent = b""

    async def _begin(self) -> None:
        status, headers = await settle_head(self.body.feed, 200, self._headers)
        await self._writer.send_head(status, headers, None)
        self._outbox.write_now, self._outbox.wake_writer = self._write_now, self._start_writing
        await self._write()

    def _write_now(self, frames: bytes, now: float) -> bool:
        outbox = self._outbox
        if not self._is_idle or now < outbox.taken_at + _A_BURST or len(frames) > MAX_WRITE:
            return False
        data = _shared_chunk(frames) if self._is_chunked else frames
        try:
            sent = self._socket.send(data)
        except OSError:  # Full or broken: the writer deals with both.
            return False
        outbox.taken_at = now
        if sent < len(data):
            self._unsent, outbox.writing = data[sent:], True
            self._start_writing()
        return True

    def _start_writing(self) -> None:
        if self._is_idle:
            self._is_idle = False
            self._nursery.start_soon(self._write, name="trio_sse writer")

    async def _write(self) -> None:
        body, outbox, send_all = self.body, self._outbox, self._writer.connection.send_all
        if self._unsent:
            await send_all(self._unsent)
            self._unsent = b""
        while outbox.frames:
            frames = b"".join(await outbox.take())
            await send_all(chunk(frames) if self._is_chunked else frames)
            if outbox.size >= MAX_WRITE:  # `send_all` does not yield while the socket has room.
                await trio.lowlevel.checkpoint()
        outbox.writing = False
        if self._is_over:  # The outbox has been emptied, so a last chunk would hide a cut.
            return
        if not outbox.ended:
            self._is_idle = True
            return
        if not outbox.cut:
            await self._writer.send_end()
        body.finished = True
        await body.feed.wait_ended()
        body.scope.cancel()
