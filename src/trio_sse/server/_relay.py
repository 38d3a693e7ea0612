"""Passing a model's reply on."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, overload

import trio

from .._wire.errors import StreamError
from .._wire.frames import delta
from ..llm import Dialect, ReplyStream, Text, Withdrawn
from ..llm._deltas import summary
from ..llm._writers import writer_for
from ._producer import Failure, Sender
from ._relay_feed import BATCH
from ._relay_source import Relay
from ._single_use import claim
from ._upstream_errors import WITHDRAWN, report


@overload
def relay(
    reply: AbstractAsyncContextManager[ReplyStream], *, to: None = None
) -> Callable[[Sender], Awaitable[Any]]: ...
@overload
def relay(reply: AbstractAsyncContextManager[ReplyStream], *, to: type[Dialect]) -> Relay: ...
def relay(
    reply: AbstractAsyncContextManager[ReplyStream], *, to: type[Dialect] | None = None
) -> Callable[[Sender], Awaitable[Any]] | Relay:
    """Return a source that enters `llm.open_reply(...)` or `llm.open_first(...)`, and sends it on.

    Without `to`, it sends the text as delta / error / done, and `done` holds the finish reason and
    any usage, refusal and tool calls. With `to`, it writes the reply as that dialect's provider
    would, and is a source for `EventResponse` alone. The headers then wait until the reply is
    entered, and a failure up to then is a status: 429 and 400 as they are, otherwise 502.

    The client is told an upstream failure's status or kind only, because a provider's message can
    echo keys. Cancelling the source closes the upstream at once. It serves one request.
    """
    if to is not None:
        return Relay(reply, writer_for(to), to.decoder().media_type)

    async def send_on(send: Sender) -> Any:
        claim(reply)
        try:
            async with reply as pieces:
                await _send_text(pieces, send)
                return summary(pieces.result())
        except StreamError as error:
            raise Failure(report(error)) from error

    return send_on


async def _send_text(pieces: ReplyStream, send: Sender) -> None:
    while True:
        try:
            batch = await pieces.receive_batch(BATCH)
        except trio.EndOfChannel:
            return
        frames = []
        for piece in batch:
            if isinstance(piece, Text):
                frames.append(delta(piece.text))
            elif isinstance(piece, Withdrawn) and any(isinstance(p, Text) for p in piece.pieces):
                raise Failure(WITHDRAWN)
        if frames:
            await send.send(b"".join(frames))
