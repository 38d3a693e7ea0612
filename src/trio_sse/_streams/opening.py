"""The ways to open a stream, and the reader task that each of them starts."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Unpack

import trio

from .._http.likeness import ClientLike, ResponseLike
from .._http.source import SourceLike, SourceOptions, as_source
from .._wire.decoders import Decoder
from .buffer import weigh
from .fanout import Fanout
from .nursery import open_hidden_nursery
from .reader import Reader
from .remote import RemoteUpstream
from .stream import EventStream
from .upstream import GivenUpstream, Upstream


def open_stream(
    url_or_source: SourceLike,
    *,
    client: ClientLike | None = None,
    **source_options: Unpack[SourceOptions],
) -> AbstractAsyncContextManager[EventStream]:
    """Request a stream, for `async with`. The keywords are `Source`'s.

    Entering blocks until the response is checked, and raises `ConnectFailed`, `BadStatus` or
    `BadContentType`. Leaving in any way closes the connection and every subscription; an
    exception from the block comes out as it is. `client` may be from httpx or httpx2, and stays
    open; without one the stream has a client of its own.
    """
    return _open(RemoteUpstream(as_source(url_or_source, source_options), client))


async def start_stream(
    nursery: trio.Nursery,
    url_or_source: SourceLike,
    *,
    client: ClientLike | None = None,
    **source_options: Unpack[SourceOptions],
) -> EventStream:
    """Like `open_stream`, with the reader task in `nursery`, into which it never raises.

    The task ends with the stream, or when the last consumer hangs up. If `nursery` is cancelled
    first, consumers elsewhere get `ConnectionLost`. Cancelling this call leaves nothing open.
    """
    return await _start(nursery, RemoteUpstream(as_source(url_or_source, source_options), client))


def open_reader(
    source: ResponseLike | AsyncIterable[bytes],
    decoder: Decoder | Callable[[], Decoder] | None = None,
) -> AbstractAsyncContextManager[EventStream]:
    """Like `open_stream`, over an open response or any async iterable of bytes.

    The stream owns `source`, and closes it. Entering raises `BadStatus` or `BadContentType` for
    a response that is an error page. It never reconnects.
    """
    return _open(GivenUpstream(source, decoder() if callable(decoder) else decoder))


@contextlib.asynccontextmanager
async def _open(upstream: Upstream) -> AsyncIterator[EventStream]:
    async with open_hidden_nursery() as nursery:
        stream = await _start(nursery, upstream)
        try:
            yield stream
        finally:
            stream.close()


async def _start(nursery: trio.Nursery, upstream: Upstream) -> EventStream:
    # What an empty answer to a saved id means depends on how long it lasts, so it is read at once.
    fanout = Fanout(weigh, read_ahead=1 if upstream.rules.last_event_id else 0)
    try:
        await upstream.open()
        return EventStream(nursery, Reader(upstream, fanout), fanout)
    except BaseException:
        await upstream.aclose()
        raise
