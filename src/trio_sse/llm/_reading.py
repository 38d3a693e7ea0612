"""The two ways to read a reply: all at once, or piece by piece."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Unpack, get_args

from .._http.likeness import ClientLike
from .._http.source import SourceLike, SourceOptions, as_source
from .._streams.buffer import DEFAULT_BUFFER
from .._streams.fanout import Fanout, Overflow
from .._streams.nursery import open_hidden_nursery
from .._streams.stream import BaseSubscription, ReadChannel
from ._dialect import Dialect
from ._reply import Piece, Reply, ToolCall, Withdrawn
from ._request import ReplyReader


async def collect(
    url_or_source: SourceLike,
    dialect: Callable[[], Dialect] | Dialect,
    *,
    client: ClientLike | None = None,
    **source_options: Unpack[SourceOptions],
) -> Reply:
    """Request a reply, block until it is whole, and return it.

    The keywords are those of `open_stream`. `reconnect` applies only before the first event, unless
    the dialect is `Deltas` and the events have ids. Cancelling closes the connection at once.

    If the request fails, this raises what entering `open_stream` raises. If the reply is not whole,
    it raises `ProviderError`, `Truncated` or `BadPayload`, each with the partial `.reply`.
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
    client: ClientLike | None = None,
    partial: bool = False,
    **source_options: Unpack[SourceOptions],
) -> AsyncIterator["ReplyStream"]:
    """Request a reply, and yield a channel of its pieces as they arrive.

    The arguments and the errors are those of `collect`. With `partial`, the arguments of a tool
    call also arrive as the model writes them, in `ToolCallDelta` pieces.

    Entering blocks until the response's status and headers have been checked. A later failure is
    raised by a receive, after the pieces that came before it. Leaving the block early closes the
    connection at once.
    """
    fanout = Fanout(_weigh, read_ahead=DEFAULT_BUFFER)
    source = as_source(url_or_source, source_options)
    reader = ReplyReader(source, client, _instance(dialect), fanout)
    reader.dialect.partial = partial
    async with open_hidden_nursery() as nursery:
        try:
            await reader.open()
        except BaseException:
            await reader.upstream.aclose()
            raise
        with contextlib.closing(ReplyStream(nursery, reader, fanout)) as pieces:
            yield pieces


class ReplySubscription(BaseSubscription[Piece]):
    """One consumer's channel of pieces. Closing it, or dropping it unclosed, hangs up."""


class ReplyStream(ReadChannel[Piece]):
    """The channel of a reply's pieces, which `open_reply` yields.

    `Text` and `Reasoning` come as they are written, and a `ToolCall` comes once all of its
    arguments have. Nothing is delivered before the first receive, so subscriptions made before then
    miss nothing.
    """

    _reader: ReplyReader

    @property
    def dialect(self) -> Dialect:
        """The dialect that is putting the reply together. Its `so_far()` gives what has arrived."""
        return self._reader.dialect

    def subscribe(
        self, *kinds: type[Piece], buffer: int = DEFAULT_BUFFER, overflow: Overflow = "wait"
    ) -> ReplySubscription:
        """Return a new channel of the pieces of these classes, or of all pieces if none is given.

        `Withdrawn` pieces are always included. `buffer` and `overflow` are as in
        `EventStream.subscribe`. Raises `TypeError` if one of `kinds` is not a class of piece.
        """
        if not all(kind in get_args(Piece) for kind in kinds):
            raise TypeError("subscribe takes classes of pieces, as in subscribe(llm.Text)")
        wanted = (*kinds, Withdrawn)

        def select(pieces: list[Piece]) -> list[Piece]:
            return [piece for piece in pieces if isinstance(piece, wanted)]

        consumer = self._fanout.subscribe(select if kinds else None, buffer, overflow)
        return ReplySubscription(self._fanout, consumer)

    async def wait_first_piece(self) -> None:
        """Block until a piece has come or the reply is whole, and take nothing from the channel.

        Raises the stream's failure if that comes before any piece.
        """
        await self._reader.begun.wait()
        if not self._reader.has_pieces:
            self.result()

    def result(self) -> Reply:
        """Return the whole reply, without blocking.

        If the stream has failed, this raises that failure. If the reply is not yet whole, it raises
        `Truncated`, whose `.reply` holds what has arrived.
        """
        if (ending := self._fanout.ending) and ending.failure:
            ending.throw()
        return self._reader.reply or self._reader.dialect.result()


def _instance(dialect: Callable[[], Dialect] | Dialect) -> Dialect:
    return dialect if isinstance(dialect, Dialect) else dialect()


def _weigh(pieces: list[Piece]) -> int:
    texts = (p.raw_arguments if isinstance(p, ToolCall) else getattr(p, "text", "") for p in pieces)
    return sum(map(len, texts))
