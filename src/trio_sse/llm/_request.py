"""Requesting one reply: retried only before its first event, and read to its dialect's end."""

import contextlib

import attrs
import httpx
import trio

from .._http.backoff import RETRIED_STATUSES, is_transient
from .._http.errors import BadContentType, ConnectionLost, IdleTimeout
from .._http.source import Source
from .._streams.mailbox import Mailbox, Meter
from .._streams.remote import RemoteUpstream
from .._streams.upstream import Outlet
from .._wire.errors import StreamError
from .._wire.event import Event
from .._wire.reader import Flow, absorb_each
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


class ReplyOutlet(Meter):
    """Feeds the dialect, and passes each read's pieces to the mailbox, if there is one."""

    def __init__(self, dialect: Dialect) -> None:
        super().__init__()
        self.dialect = dialect
        self.mailbox: Mailbox[Piece] | None = None
        self.crowded = False
        self.room = trio.lowlevel.ParkingLot()
        self.patience = trio.CancelScope()
        self._whole_at_once: bool | None = None

    def absorb(self, event: Event) -> Flow:
        return self.absorb_all([event])

    def absorb_all(self, events: list[Event]) -> Flow:
        dialect = self.dialect
        flow = absorb_each(dialect, events)
        self.deliver(self.measure(events))
        if dialect.complete and not dialect.stopped:
            # A reason in the first event may be one in every event.
            if self._whole_at_once is None:
                self._whole_at_once = self.events_received == 1
            settled = dialect.output_tokens is not None and not self._whole_at_once
            self.patience.relative_deadline = _FOR_AN_END_MARKER if settled else _FOR_MORE
            self.crowded = False  # Waiting for the consumer would use the patience up.
        return flow

    def deliver(self, size: int = 0) -> None:
        if (pieces := self.dialect.pieces) and self.mailbox is not None and not self.mailbox.closed:
            self.dialect.pieces = []
            self.crowded = self.mailbox.put(pieces, size)

    async def make_room(self, size: int, *, in_hand: bool) -> None:
        while self.mailbox is not None and self.mailbox.full:
            await self.room.park()
        self.crowded = False


class ReplyUpstream(RemoteUpstream):
    def __init__(self, source: Source, client: httpx.AsyncClient | None, dialect: Dialect) -> None:
        if source.decoder is None:
            source = attrs.evolve(source, decoder=type(dialect).decoder)
        super().__init__(source, client)
        self.outlet = ReplyOutlet(dialect)
        self.reply: Reply | None = None

    async def open(self) -> None:
        try:
            await super().open()
        except BadContentType as error:
            # Some providers report an error as JSON with status 200.
            self.outlet.dialect.absorb(Event(error.body.decode("utf-8-sig", "replace"), BARE))
            try:
                self.outlet.dialect.result()
            except ProviderError as reported:
                raise self._redacted(reported) from None
            except ReplyError:
                pass
            raise

    async def feed(self, outlet: Outlet) -> None:
        """Set `reply`, or raise why there is none."""
        dialect = self.outlet.dialect
        while (cut := await self._read_once()) or not dialect.complete:
            if outlet.events_received or not self.source.reconnect:
                break
            await self._close_body()
            await self._reconnect(cut)
        try:
            self.reply = dialect.result()
        except Truncated as truncated:
            if cut is None:
                raise
            kind = Stalled if isinstance(cut, IdleTimeout) else Truncated
            raise kind(
                f"{cut.summary}; ask again, or make do with .reply", truncated.reply
            ) from cut
        except ReplyError as error:
            raise self._redacted(error) from None
        self.outlet.deliver()
        if dialect.stopped and self._body and not self._owns_client:
            with trio.move_on_after(_FOR_THE_LAST_CHUNK), contextlib.suppress(StreamError):
                while await self._body.receive_some():
                    pass

    async def _read_once(self) -> StreamError | None:
        """Return what cut the response, if anything did."""
        assert self._decoder
        self._decoder.reset()
        self.outlet.patience = trio.CancelScope()
        cut = None
        try:
            with self.outlet.patience:
                await self._pump(self.outlet, self._decoder, self.outlet)
        except ConnectionLost as error:
            cut = self._name_silence(error)
        # After a cut too: a whole payload counts, and half of one tells.
        begun = self.outlet.events_received and not self.outlet.dialect.stopped
        if begun and (event := self._decoder.flush()):
            self.outlet.dialect.absorb(event)
            self.outlet.deliver()
        return cut

    def _is_transient(self, error: StreamError) -> bool:
        return is_transient(error, _RETRIED_STATUSES)

    def _redacted(self, error: ReplyError) -> ReplyError:
        """A provider's error can quote the key that it was sent."""
        headers = [*self._client.headers.raw, *self.source.headers]
        sent = [value.decode("latin-1") for name, value in headers if name.lower() not in _HARMLESS]
        sent += [*self.source.url.params.merge(self.source.params).values()]
        if self.response:
            sent += self.response.request.headers.get_list("authorization")
        message = str(error)
        for value in sent:
            if len(secret := value.rpartition(" ")[2]) >= 6:
                message = message.replace(secret, "[redacted]")
        error.args = (message,)
        return error
