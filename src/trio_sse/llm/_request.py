"""Requesting one reply: retried only before its first event, and read to its dialect's end."""

import contextlib

import attrs
import httpx
import trio

from .._http.backoff import RETRIED_STATUSES, is_transient
from .._http.errors import BadContentType, IdleTimeout
from .._http.source import Source
from .._streams.fanout import Fanout
from .._streams.reader import Reader
from .._streams.remote import RemoteUpstream
from .._streams.rules import ResponseEnd, Rules, Verdict
from .._wire.decoders import Decoder
from .._wire.errors import StreamError
from .._wire.event import Event
from .._wire.reader import STOP, Flow, absorb_each
from ._dialect import Dialect
from ._errors import ProviderError, ReplyError, Stalled, Truncated
from ._framing import BARE
from ._reply import Piece, Reply

_RETRIED_STATUSES = RETRIED_STATUSES | set(range(500, 600))  # Anthropic's "overloaded" is 529.
_HARMLESS = {b"accept", b"accept-encoding", b"connection", b"content-type", b"user-agent"}

# How long to wait, in seconds:
_FOR_THE_LAST_CHUNK = 0.1  # after the end marker, so that the connection can be used again;
_FOR_AN_END_MARKER = 1.0  # after a finish reason and the usage;
_FOR_MORE = 5.0  # after a finish reason that the usage, or more text, may follow.


class _ReplyRules(Rules):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self.cut: StreamError | None = None
        self.events = 0
        self._source = source

    @property
    def last_event_id(self) -> str:
        return self._source.last_event_id

    def begin(self, decoder: Decoder) -> None:
        super().begin(decoder)
        decoder.reset()

    def screen(self, events: list[Event]) -> list[Event]:
        self.events += len(events)
        return events

    def judge(self, end: ResponseEnd) -> Verdict:
        self.cut, self.retry = end.cut, self.decoder.retry
        # After a cut too: a whole payload counts, and half of one tells.
        last = self.decoder.flush() if self.events or not end.cut else None
        again = bool(self._source.reconnect) and not (self.events or last)
        return Verdict([last] if last else [], again=again)


class _ReplySink:
    """Feeds the dialect, and passes each read's pieces to the consumers, if there are any."""

    def __init__(self, dialect: Dialect, rules: _ReplyRules, fanout: Fanout[Piece] | None) -> None:
        self._dialect = dialect
        self._rules = rules
        self._fanout = fanout
        self._whole_at_once: bool | None = None

    def deliver(self, events: list[Event], size: int) -> Flow:
        dialect = self._dialect
        flow = absorb_each(dialect, events)
        if (pieces := dialect.pieces) and self._fanout:
            dialect.pieces = []
            if self._fanout.deliver(pieces, size) is STOP:
                return STOP
        if dialect.complete and not dialect.stopped:
            # A reason in the first event may be one in every event.
            if self._whole_at_once is None:
                self._whole_at_once = self._rules.events == 1
            settled = dialect.output_tokens is not None and not self._whole_at_once
            patience = _FOR_AN_END_MARKER if settled else _FOR_MORE
            self._rules.deadline = trio.current_time() + patience
        return flow

    def has_room(self, size: int) -> bool:
        return self._fanout is None or self._fanout.has_room(size)

    async def wait_for_room(self, size: int) -> None:
        if self._fanout:
            await self._fanout.wait_for_room(size)


class _ReplyUpstream(RemoteUpstream):
    def _is_transient(self, error: StreamError) -> bool:
        return is_transient(error, _RETRIED_STATUSES)


class ReplyReader(Reader):
    """Running it sets `reply`, or ends with why there is none."""

    upstream: RemoteUpstream

    def __init__(
        self,
        source: Source,
        client: httpx.AsyncClient | None,
        dialect: Dialect,
        fanout: Fanout[Piece] | None = None,
    ) -> None:
        if source.decoder is None:
            source = attrs.evolve(source, decoder=type(dialect).decoder)
        rules = self._reply_rules = _ReplyRules(source)
        super().__init__(_ReplyUpstream(source, client, rules), _ReplySink(dialect, rules, fanout))
        self.dialect = dialect
        self.reply: Reply | None = None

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

    async def _read(self) -> None:
        await super()._read()
        await trio.lowlevel.checkpoint_if_cancelled()  # A reply that was hung up on has not failed.
        try:
            self.reply = self.dialect.result()
        except Truncated as truncated:
            if (cut := self._reply_rules.cut) is None:
                raise
            kind = Stalled if isinstance(cut, IdleTimeout) else Truncated
            raise kind(
                f"{cut.summary}; ask again, or make do with .reply", truncated.reply
            ) from cut
        except ReplyError as error:
            raise self._redacted(error) from None
        self._sink.deliver([], 0)  # The calls that only the end has closed.
        if self.dialect.stopped and self.upstream.body and not self.upstream.owns_client:
            with trio.move_on_after(_FOR_THE_LAST_CHUNK), contextlib.suppress(StreamError):
                await self.upstream.body.feed(bool)

    def _redacted(self, error: ReplyError) -> ReplyError:
        """A provider's error can quote the key that it was sent."""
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
