"""Requesting one reply: feeding its dialect, and saying why if it is not whole."""

import contextlib
import math
from collections.abc import Awaitable, Callable

import attrs
import trio

from .._http.backoff import RETRIED_STATUSES, is_transient
from .._http.errors import (
    BadContentType,
    BadResponse,
    BadStatus,
    ConnectFailed,
    ConnectionLost,
    IdleTimeout,
)
from .._http.likeness import ClientLike
from .._http.source import Source
from .._streams.errors import Ending
from .._streams.fanout import Fanout
from .._streams.reader import Reader
from .._streams.remote import RemoteUpstream
from .._streams.rules import Rules
from .._wire.decoders import Decoder
from .._wire.errors import StreamError
from .._wire.event import Event
from .._wire.reader import STOP, Flow, absorb_each
from ._deltas import Deltas
from ._dialect import Dialect
from ._errors import ProviderError, ReplyError, Stalled, Truncated
from ._framing import BARE
from ._reply import Piece, Reply, Timings
from ._rules import OneResponse, ResumedReply, patience

_RETRIED_STATUSES = RETRIED_STATUSES | set(range(500, 600))  # Anthropic's "overloaded" is 529.
_ADVICE = {"true": True, "false": False}
_HARMLESS = {b"accept", b"accept-encoding", b"connection", b"content-type", b"user-agent"}
# Seconds to wait for the body's end after the end marker, so that the connection can be reused.
_FOR_THE_LAST_CHUNK = 0.1


class _ReplySink:
    """Feeds the dialect, and passes each read's pieces to the consumers, if there are any."""

    def __init__(self, dialect: Dialect, rules: Rules, fanout: Fanout[Piece] | None) -> None:
        self.begun = trio.Event()
        self.first_piece_at: float | None = None
        self.patience = math.inf
        self._dialect = dialect
        self._rules = rules
        self._fanout = fanout
        self._events = 0
        self._callers_pieces = None if fanout else dialect.pieces
        dialect.pieces = [] if self._callers_pieces is None else self._callers_pieces

    def deliver(self, events: list[Event], size: int) -> Flow:
        dialect = self._dialect
        flow = absorb_each(dialect, events)
        self._events += len(events)
        if dialect.complete or self.patience < math.inf:
            self.patience = patience(dialect, self._events)
            self._rules.deadline = trio.current_time() + self.patience
        if pieces := dialect.pieces:
            if self.first_piece_at is None:
                self.first_piece_at = trio.current_time()
                self.begun.set()
            dialect.pieces = [] if self._fanout else self._callers_pieces
            if self._fanout and self._fanout.deliver(pieces, size) is STOP:
                return STOP
        return flow

    def has_room(self, size: int) -> bool:
        return self._fanout is None or self._fanout.has_room(size)

    async def wait_for_room(self, size: int) -> None:
        if self._fanout:
            await self._fanout.wait_for_room(size)


class _ReplyUpstream(RemoteUpstream):
    def __init__(self, source: Source, client: ClientLike | None, rules: Rules) -> None:
        if source.cursor or source.resume or source.allow_json:
            raise ValueError("cursor, resume and allow_json do not apply to an LLM reply")
        super().__init__(source, client, rules)

    def find_cut(self) -> None:
        """Report no cut, because the dialect decides whether the reply is whole."""

    def _with_ids(self, decoder: Decoder) -> Decoder:
        return decoder

    def _is_transient(self, error: StreamError) -> bool:
        if isinstance(error, BadStatus) and error.headers.get("x-should-retry") in _ADVICE:
            return _ADVICE[error.headers["x-should-retry"]]
        return is_transient(error, _RETRIED_STATUSES)


class ReplyReader(Reader):
    """Reads one reply. After `run`, either `reply` is set or the ending says why it is not."""

    upstream: RemoteUpstream
    _sink: _ReplySink

    def __init__(
        self,
        source: Source,
        client: ClientLike | None,
        dialect: Dialect,
        fanout: Fanout[Piece] | None = None,
    ) -> None:
        if source.decoder is None:
            source = attrs.evolve(source, decoder=type(dialect).decoder)
        resumes = isinstance(dialect, Deltas)
        rules = ResumedReply(source, trio.current_time) if resumes else OneResponse(source)
        super().__init__(_ReplyUpstream(source, client, rules), _ReplySink(dialect, rules, fanout))
        if isinstance(source.json, dict):
            dialect._take_request(source.json)
        self.dialect = dialect
        self.reply: Reply | None = None
        self.begun = self._sink.begun
        """Set at the first piece, or at the end if there is none."""
        self._requested_at = trio.current_time()

    @property
    def has_pieces(self) -> bool:
        return self._sink.first_piece_at is not None

    async def open(self) -> None:
        try:
            await self.upstream.open()
        except BadContentType as error:
            # Some providers report an error as JSON with status 200.
            self.dialect.absorb(Event(error.body.decode("utf-8-sig", "replace"), BARE))
            try:
                self.dialect.result()
            except ProviderError as reported:
                raise self._redacted(reported) from None
            except ReplyError:
                pass
            raise

    async def run(self, first: Callable[[], Awaitable[None]] | None = None) -> Ending:
        try:
            return await super().run(first)
        finally:
            self.begun.set()

    def _consume(self, chunk: bytes) -> bool:
        if self._sink.patience < math.inf:  # Even a ping shows that more may come.
            self._rules.deadline = trio.current_time() + self._sink.patience
        return super()._consume(chunk)

    async def _read(self) -> None:
        cut = await self._read_to_the_end()
        await trio.lowlevel.checkpoint_if_cancelled()  # A reply that was hung up on has not failed.
        try:
            reply = self.dialect.result()
        except ReplyError as error:
            error.reply = self._timed(error.reply, trio.current_time())
            if not (cut and isinstance(error, Truncated)):
                raise self._redacted(error) from None
            kind = Stalled if isinstance(cut, IdleTimeout) else Truncated
            raise kind(f"{cut.summary}; ask again, or make do with .reply", error.reply) from cut
        self._sink.deliver([], 0)  # Deliver the pieces that `result` has just released.
        self.reply = self._timed(
            reply, max(self._last_event_at or 0, self._sink.first_piece_at or 0)
        )
        if self.dialect.stopped and self.upstream.body and not self.upstream.owns_client:
            with trio.move_on_after(_FOR_THE_LAST_CHUNK), contextlib.suppress(StreamError):
                await self.upstream.body.feed(bool)

    async def _read_to_the_end(self) -> StreamError | None:
        """Read the stream, and return the error that cut it short, or None if it ended cleanly."""
        try:
            await super()._read()
        except (ConnectionLost, IdleTimeout, ConnectFailed, BadResponse) as error:
            if isinstance(error, ConnectFailed | BadResponse) and not self.events_received:
                raise
            self.dialect.take_cut()
            return error
        return None

    def _timed(self, reply: Reply, ended_at: float) -> Reply:
        start, first = self._requested_at, self._sink.first_piece_at
        timings = Timings(
            first_piece=None if first is None else first - start, end=ended_at - start
        )
        return attrs.evolve(reply, timings=timings)

    def _redacted(self, error: ReplyError) -> ReplyError:
        """Blank out the request's secrets in the message, since a provider may quote the key."""
        source, response = self.upstream.source, self.upstream.response
        headers = [*self.upstream.client.headers.raw, *source.headers]
        sent = [value.decode("latin-1") for name, value in headers if name.lower() not in _HARMLESS]
        sent += [*source.url.params.merge(source.params).values()]
        if response:
            sent += response.request.headers.get_list("authorization")
        message = str(error)
        for value in sent:
            if len(secret := value.rpartition(" ")[2]) >= 6:
                message = message.replace(secret, "[redacted]")
        error.args = (message,)
        return error
