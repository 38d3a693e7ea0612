"""Passing a model's reply on."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from .._http.errors import BadStatus
from .._wire.errors import StreamError
from .._wire.frames import delta
from .._wire.log import logger
from ..llm import ReplyStream, Text
from ..llm._deltas import summary
from ._producer import Failure, Sender


def relay(reply: AbstractAsyncContextManager[ReplyStream]) -> Callable[[Sender], Awaitable[Any]]:
    """Return a source that enters `llm.open_reply(...)` and sends it on as delta / error / done.

    `done` holds the finish reason, and any usage, refusal and tool calls. The client is told an
    upstream failure's status or kind only, because a provider's message can echo keys. Cancelling
    the source closes the upstream at once. It serves one request.
    """

    async def send_on(send: Sender) -> Any:
        try:
            async with reply as pieces:
                async for piece in pieces:
                    if isinstance(piece, Text):
                        await send.send(delta(piece.text))
                return summary(pieces.result())
        except StreamError as error:
            logger.warning("a relayed reply failed: %s", error)
            kind = (
                f"status {error.status_code}"
                if isinstance(error, BadStatus)
                else type(error).__name__
            )
            raise Failure(f"the upstream model failed: {kind}") from error

    return send_on
