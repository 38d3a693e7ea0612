"""Sending an `EventResponse` on the listener.

Most frames go straight to the socket, from the task that puts them in the outbox. So the writer
is a task only while something waits, and an idle subscriber costs its connection's task alone.
"""

from collections.abc import Awaitable, Callable

import trio

from ..._streams.nursery import open_hidden_nursery
from .._body import Body
from .._responder import RawHeaders, settle_head
from .writer import Writer


def _nobody() -> None:
    pass


class Stream:
    _nursery: trio.Nursery

    def __init__(self, body: Body, headers: RawHeaders, writer: Writer) -> None:
        self.body = body
        self._headers = headers
        self._writer = writer
        self._may_start_writing = False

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
                    body.outbox.wake_writer, body.outbox.write_now = _nobody, None
                    body.feed.close()

    async def _begin(self) -> None:
        outbox = self.body.outbox
        status, headers = await settle_head(self.body.feed, 200, self._headers)
        await self._writer.send_head(status, headers, None)
        outbox.write_now, outbox.wake_writer = self._writer.send_nowait, self._start_writing
        await self._write()

    def _start_writing(self) -> None:
        if self._may_start_writing:
            self._may_start_writing = False
            self._nursery.start_soon(self._write, name="trio_sse writer")

    async def _write(self) -> None:
        body, outbox = self.body, self.body.outbox
        while outbox.frames:
            await self._writer.send_part(b"".join(await outbox.take()))
        outbox.writing = False
        if not outbox.ended:
            self._may_start_writing = True
            return
        if not outbox.cut:
            await self._writer.send_end()
        body.finished = True
        await body.feed.wait_ended()
        body.scope.cancel()
