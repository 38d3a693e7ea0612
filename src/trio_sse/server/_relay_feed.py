"""The feed behind `relay(to=)`: a reply in a provider's form, after a status that waits for it."""

import time

import trio

from .._wire.errors import StreamError
from .._wire.log import logger
from ..llm import Reasoning, ReplyStream, Text, ToolCall, Usage, Withdrawn
from ..llm._writer import Unwritable, Writer, to_json
from ._feed import Feed
from ._outbox import FULL, Outbox
from ._producer import FIXED_TEXT, SHUTTING_DOWN, Failure, first_leaf
from ._relay_source import Relay
from ._single_use import claim
from ._upstream_errors import WITHDRAWN, report, retry_after, status_for

BATCH = 256  # Pieces that are taken at once.


class RelayFeed(Feed):
    def __init__(self, relay: Relay, outbox: Outbox) -> None:
        self._relay = relay
        self._outbox = outbox
        self._writer: Writer | None = None
        self._scope = trio.CancelScope()
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._has_head = trio.Event()
        self._ended = trio.Event()
        self._started = False
        outbox.ping = b""  # The body may yet be an error's JSON.

    def start(self, nursery: trio.Nursery) -> None:
        """A framework that needs the status before it opens the body starts this twice."""
        if not self._started:
            self._started = True
            nursery.start_soon(self._relay_reply)

    async def wait_head(self) -> tuple[int | None, dict[str, str]]:
        await self._has_head.wait()
        return self._status, self._headers

    async def wait_ended(self) -> None:
        await self._ended.wait()

    def close(self) -> None:
        self._scope.cancel()

    def shut_down(self) -> None:
        self._scope.cancel()
        self._fail(503, SHUTTING_DOWN)

    async def _relay_reply(self) -> None:
        try:
            claim(self._relay.reply)
            with self._scope:
                async with self._relay.reply as pieces:
                    self._outbox.ping = self._relay.writer.ping
                    self._has_head.set()
                    await self._write_pieces(pieces)
                    reply = pieces.result()
                # After the block: a client that has the end hangs up, which would cancel the exit.
                writer = self._writer or self._start(reply.id, reply.model, reply.usage)
                writer.end(reply)
                self._outbox.put(writer.take())
                self._outbox.end()
        except* Exception as group:
            error = first_leaf(group)
            self._fail(status_for(error), _message_for(group), retry_after(error))
        finally:
            self._ended.set()

    async def _write_pieces(self, pieces: ReplyStream) -> None:
        outbox, read = self._outbox, pieces.dialect
        while True:
            try:
                batch = await pieces.receive_batch(BATCH)
            except trio.EndOfChannel:
                return
            # Not on entering: the id and the model are known only once an event has been read.
            writer = self._writer or self._start(read.id, read.model, read.usage)
            for piece in batch:  # A `ToolCallDelta` is skipped, as its whole call follows.
                if type(piece) is Text:
                    writer.text(piece.text)
                elif type(piece) is Reasoning:
                    writer.reasoning(piece.text)
                elif type(piece) is ToolCall:
                    writer.call(piece)
                elif type(piece) is Withdrawn:
                    raise Failure(WITHDRAWN)
            if frames := writer.take():
                outbox.put(frames)
            while outbox.size >= FULL:
                await outbox.wait_taken()

    def _start(self, id: str, model: str, usage: Usage) -> Writer:
        self._writer = self._relay.writer(id=id, model=model, usage=usage, created=int(time.time()))
        return self._writer

    def _fail(self, status: int, message: str, wait: int | None = None) -> None:
        if self._has_head.is_set():
            writer = self._writer or self._start("", "", Usage())
            writer.fail(message)
            self._outbox.put(writer.take())
        else:
            self._status, self._headers = status, {"content-type": "application/json"}
            if wait is not None:
                self._headers["retry-after"] = str(wait)
            self._outbox.put(to_json(self._relay.writer.error_body(status, message)))
            self._has_head.set()
        self._outbox.end()


def _message_for(group: ExceptionGroup[Exception]) -> str:
    _, bugs = group.split((StreamError, Failure, Unwritable))
    if bugs:
        logger.error("a relay failed", exc_info=bugs)
        return FIXED_TEXT
    error = first_leaf(group)
    if isinstance(error, StreamError):
        return report(error)
    logger.warning("a relayed reply failed: %s", error)
    return str(error)
