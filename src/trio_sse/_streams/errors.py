"""Failures, and how they reach consumers."""

from typing import NoReturn

import trio

from .._http.errors import ConnectionLost
from .._wire.errors import StreamError
from .._wire.log import logger


class SlowConsumer(StreamError):
    """This consumer's buffer overflowed, so it was disconnected. Other consumers go on."""


class StartedOver(ConnectionLost):
    """Asked to resume, the server began again, and its new events cannot be told from old."""


class Ending:
    """What a receive raises after the last item. Several buffers may share one."""

    __slots__ = ("_traceback", "failure", "received")

    def __init__(self, failure: Exception | None = None, *, received: bool = False) -> None:
        self.failure = failure
        self.received = received
        self._traceback = failure.__traceback__ if failure else None

    def throw(self, iterating: bool = False) -> NoReturn:
        self.received = True
        if self.failure is None:
            raise StopAsyncIteration if iterating else trio.EndOfChannel
        raise self.failure.with_traceback(self._traceback)

    def log_if_unreceived(self) -> None:
        """Call this when the last consumer has left."""
        if self.failure and not self.received:
            self.received = True
            # Only our own messages are known to hold no credentials.
            detail = f": {self.failure}" if isinstance(self.failure, StreamError) else ""
            kind = type(self.failure).__name__
            logger.warning("a stream failed, and no consumer received it: %s%s", kind, detail)


def as_failure(error: Exception) -> Exception:
    """Wrap what a consumer would take for its own channel's end or state."""
    misleading = trio.EndOfChannel | StopAsyncIteration | trio.WouldBlock | trio.ClosedResourceError
    if not isinstance(error, misleading | StopIteration):
        return error
    failure = StreamError(f"reading the stream raised {type(error).__name__}; see its __cause__")
    failure.__cause__ = error
    return failure
