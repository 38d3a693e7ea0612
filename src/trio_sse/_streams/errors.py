"""Failures on their way to consumers."""

import trio

from .._wire.errors import StreamError
from .._wire.log import logger


class SlowConsumer(StreamError):
    """This consumer's buffer overflowed, so it was disconnected. Other consumers go on."""


def as_failure(error: Exception) -> Exception:
    """Wrap what a consumer would take for its own channel's end or state."""
    misleading = trio.EndOfChannel | StopAsyncIteration | trio.WouldBlock | trio.ClosedResourceError
    if not isinstance(error, misleading):
        return error
    failure = StreamError(f"reading the stream raised {type(error).__name__}; see its __cause__")
    failure.__cause__ = error
    return failure


def log_unreceived(failure: Exception) -> None:
    # Only our own messages are known to hold no credentials.
    detail = f": {failure}" if isinstance(failure, StreamError) else ""
    logger.warning(
        "a stream failed, and no consumer received it: %s%s", type(failure).__name__, detail
    )
