"""The two ways to read a reply: all at once, or piece by piece."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import NoReturn, Unpack

import httpx
import trio

from .._http.source import SourceLike, SourceOptions, as_source
from .._streams.channel import ClosableChannel
from .._streams.errors import log_unreceived
from .._streams.mailbox import DEFAULT_BUFFER, Mailbox
from .._streams.nursery import open_hidden_nursery
from ._dialect import Dialect
from ._reply import Piece, Reply
from ._request import ReplyUpstream


async def collect(
    url_or_source: SourceLike,
    dialect: Callable[[], Dialect] | Dialect,
    *,
    client: httpx.AsyncClient | None = None,
    **source_options: Unpack[SourceOptions],
) -> Reply:
    """Request a reply, and block until it is whole. The keywords are `open_stream`'s.

    Raises what entering `open_stream` raises; or `ProviderError`, `Truncated` or `BadPayload`,
    with the partial `.reply`. `reconnect` applies only before the first event. Cancelling closes
    the connection at once.
    """
    upstream = _upstream(url_or_source, dialect, client, source_options)
    if failure := await upstream.run(upstream.outlet, upstream.open):
        raise failure
    assert upstream.reply
    return upstream.reply


@contextlib.asynccontextmanager
async def open_reply(
    url_or_source: SourceLike,
    dialect: Callable[[], Dialect] | Dialect,
    *,
    client: httpx.AsyncClient | None = None,
    **source_options: Unpack[SourceOptions],
) -> AsyncIterator["ReplyStream"]:
    """Like `collect`, for `async with`: yields a channel of the pieces as they arrive.

    Entering blocks until the response is checked. A later failure is raised by a receive, after
    the pieces before it. Leaving early closes the connection at once.
    """
    upstream = _upstream(url_or_source, dialect, client, source_options)
    async with contextlib.aclosing(upstream), open_hidden_nursery() as nursery:
        await upstream.open()
        with contextlib.closing(ReplyStream(upstream)) as pieces:
            nursery.start_soon(pieces._read, name="trio_sse reader")
            yield pieces


class ReplyStream(ClosableChannel[Piece]):
    """A channel of `Text`, `Reasoning` and, once each has all its arguments, `ToolCall`."""

    def __init__(self, upstream: ReplyUpstream) -> None:
        outlet = upstream.outlet
        outlet.dialect.pieces = []
        self._mailbox = outlet.mailbox = Mailbox[Piece](DEFAULT_BUFFER, outlet.room.unpark_all)
        super().__init__(self._mailbox)
        self._upstream = upstream
        self._scope = trio.CancelScope()
        self._failure: Exception | None = None
        self._failure_seen = False

    @property
    def response(self) -> httpx.Response:
        """The provider's response, for its headers."""
        assert self._upstream.response
        return self._upstream.response

    def result(self) -> Reply:
        """Return the whole reply, without blocking.

        Raises the stream's failure; or `Truncated`, with what has come, if called before the end.
        """
        if self._failure:
            self._raise_failure()
        return self._upstream.reply or self._upstream.outlet.dialect.result()

    def close(self) -> None:
        """Hang up, without waiting for the connection to close."""
        self._mailbox.close()
        self._scope.cancel()
        if self._failure and not self._failure_seen:
            self._failure_seen = True
            log_unreceived(self._failure)

    async def _read(self) -> None:
        with self._scope:
            self._failure = await self._upstream.run(
                self._upstream.outlet, trio.lowlevel.checkpoint
            )
            self._mailbox.end(self._raise_failure if self._failure else None)

    def _raise_failure(self) -> NoReturn:
        assert self._failure
        self._failure_seen = True
        raise self._failure


def _upstream(
    url_or_source: SourceLike,
    dialect: Callable[[], Dialect] | Dialect,
    client: httpx.AsyncClient | None,
    options: SourceOptions,
) -> ReplyUpstream:
    instance = dialect if isinstance(dialect, Dialect) else dialect()
    return ReplyUpstream(as_source(url_or_source, options), client, instance)
