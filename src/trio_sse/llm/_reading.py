"""The two ways to read a reply: all at once, or piece by piece."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Unpack

import httpx
import trio

from .._http.source import SourceLike, SourceOptions, as_source
from .._streams.fanout import Fanout
from .._streams.nursery import open_hidden_nursery
from .._streams.stream import ReadChannel
from ._dialect import Dialect
from ._reply import Piece, Reply, ToolCall
from ._request import ReplyReader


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
    reader = ReplyReader(as_source(url_or_source, source_options), client, _instance(dialect))
    if (ending := await reader.run(reader.open)).failure:
        ending.throw()
    assert reader.reply
    return reader.reply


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
    source, fanout = as_source(url_or_source, source_options), Fanout(_weigh)
    reader = ReplyReader(source, client, _instance(dialect), fanout)
    async with open_hidden_nursery() as nursery:
        try:
            await reader.open()
        except BaseException:
            await reader.upstream.aclose()
            raise
        with contextlib.closing(ReplyStream(nursery, reader, fanout)) as pieces:
            yield pieces


class ReplyStream(ReadChannel[Piece]):
    """A channel of `Text`, `Reasoning` and, once each has all its arguments, `ToolCall`."""

    _reader: ReplyReader

    def __init__(self, nursery: trio.Nursery, reader: ReplyReader, fanout: Fanout[Piece]) -> None:
        reader.dialect.pieces = []
        super().__init__(nursery, reader, fanout)
        fanout.start(fanout.direct)

    def result(self) -> Reply:
        """Return the whole reply, without blocking.

        Raises the stream's failure; or `Truncated`, with what has come, if called before the end.
        """
        if (ending := self._fanout.ending) and ending.failure:
            ending.throw()
        return self._reader.reply or self._reader.dialect.result()


def _instance(dialect: Callable[[], Dialect] | Dialect) -> Dialect:
    return dialect if isinstance(dialect, Dialect) else dialect()


def _weigh(pieces: list[Piece]) -> int:
    return sum(len(p.raw_arguments if isinstance(p, ToolCall) else p.text) for p in pieces)
