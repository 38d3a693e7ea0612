"""An upstream that makes its own requests, and reconnects as its source says."""

import httpx
import trio

from .._http.backoff import Reconnect, delay, is_transient
from .._http.body import close_shielded, open_body
from .._http.checks import check
from .._http.client import open_client
from .._http.errors import ConnectFailed, ConnectionLost, IdleTimeout, describe, is_kind
from .._http.request import send
from .._http.source import Source
from .._wire.decoders import Decoder, SseDecoder
from .._wire.errors import StreamError
from .._wire.log import logger
from .._wire.reader import STOP, Flow
from .ledger import INHERITED, Ledger
from .upstream import Outlet, Upstream

_CAUTIOUS = Reconnect(max_attempts=10)
_BROWSER = Reconnect()
_SETTLED = 30.0  # Seconds connected that count as progress.
_AT_ONCE = 1.0  # An empty response this short says that the server has nothing to resume.


class RemoteUpstream(Upstream):
    def __init__(self, source: Source, client: httpx.AsyncClient | None) -> None:
        super().__init__()
        self.source = source
        self._decoder = source.decoder() if source.decoder else None
        self._owns_client = client is None
        self._client = client or open_client()
        self._cautious = source.reconnect is None
        self._policy = _CAUTIOUS if self._cautious else _BROWSER
        if isinstance(source.reconnect, Reconnect):
            self._policy = source.reconnect
        self._last_event_id = source.last_event_id
        self._fruitless = 0  # Attempts since the last progress,
        self._waits = 0  # and waits.

    async def open(self) -> None:
        try:
            await self._attempt()
        except StreamError as error:
            if not self.source.reconnect:
                raise
            await self._reconnect(error)

    async def feed(self, outlet: Outlet) -> None:
        ledger = Ledger(outlet, strict=self._cautious)
        # How the last response that brought anything ended.
        standing_cut: StreamError | None = None
        unterminated = None
        while self.response and self.response.status_code != 204:
            before, opened_at = (ledger.last, self._last_event_id), trio.current_time()
            flow, cut = await self._read_response(outlet, ledger)
            lasted = trio.current_time() - opened_at
            progress = ledger.last is not before[0] or self._last_event_id != before[1]
            gave_nothing = not (progress or cut or ledger.unterminated) and lasted < _AT_ONCE

            if ledger.started_over or (self._cautious and gave_nothing):
                # The server does not resume, so what came before was the whole story.
                if standing_cut and not ledger.said_done:
                    raise self._not_resumed() from standing_cut
                ledger.unterminated = unterminated
            elif flow is STOP:
                return
            elif self._may_reconnect() and (cut or not ledger.said_done):
                if progress or self.attempts == 1:
                    standing_cut, unterminated = cut, ledger.unterminated
                if progress or lasted >= _SETTLED:
                    self._fruitless = self._waits = 0
                await self._reconnect(cut)
                continue
            elif cut:
                raise cut
            if ledger.unterminated:
                outlet.absorb(ledger.unterminated)
            return

    async def aclose(self) -> None:
        try:
            await super().aclose()
        finally:
            if self._owns_client:
                await close_shielded(self._client)

    def _may_reconnect(self) -> bool:
        if self._cautious:
            has_id = bool(self._last_event_id) and isinstance(self._decoder, SseDecoder)
            return has_id and self.source.method == "GET"
        return bool(self.source.reconnect)

    def _is_transient(self, error: StreamError) -> bool:
        return is_transient(error)

    async def _attempt(self) -> None:
        self.attempts += 1
        self._fruitless += 1
        accept = (self._decoder or Decoder).media_type
        try:
            response = await send(self._client, self.source, accept, self._last_event_id)
        except ConnectFailed as error:
            raise self._name_silence(error) from error.__cause__
        self._decoder = await check(response, self._decoder, named=bool(self.source.decoder))
        self._body = open_body(response, self.source.idle_timeout)
        self.response, self.state = response, "open"

    async def _read_response(
        self, outlet: Outlet, ledger: Ledger
    ) -> tuple[Flow | None, StreamError | None]:
        """Return the sink's last answer, or what cut the response."""
        assert self._decoder
        self._decoder.reset(INHERITED if self._last_event_id else "")
        ledger.begin(self._last_event_id)
        try:
            return await self._pump(ledger, self._decoder, outlet), None
        except ConnectionLost as error:
            return None, self._name_silence(error)
        finally:
            if self._decoder.last_event_id != INHERITED:
                self._last_event_id = self._decoder.last_event_id
            await self._close_body()

    async def _reconnect(self, error: StreamError | None) -> None:
        """Return with a new response open. `error` is None after a clean end."""
        url = describe(self.source.url)
        while True:
            self.last_error = error or self.last_error
            if error and not self._is_transient(error):
                raise error
            if self._policy.max_attempts and self._fruitless >= self._policy.max_attempts:
                error = error or ConnectionLost(
                    f"the stream from {url} keeps ending with no event; check the server"
                )
                error.add_note(f"gave up after {self._fruitless} attempts without progress")
                raise error
            retry = self._decoder.retry if self._decoder else None
            seconds = delay(self._policy, self._waits, retry, error)
            self._waits += 1
            self.state = "reconnecting"
            log = logger.warning if error else logger.info
            reason = error.summary if error else f"the stream from {url} ended"
            log("%s; reconnecting in %.2f s (attempt %d)", reason, seconds, self._fruitless + 1)
            if not self._client.is_closed:
                await trio.sleep(seconds)
            if self._client.is_closed:
                raise ConnectionLost(
                    f"the client was closed under the stream from {url}; close the stream first"
                ) from error
            try:
                return await self._attempt()
            except StreamError as failure:
                error = failure

    def _name_silence(self, error: StreamError) -> StreamError:
        seconds = self.source.idle_timeout
        if not (seconds and error.__cause__ and is_kind(error.__cause__, "ReadTimeout")):
            return error
        return IdleTimeout(
            f"{describe(self.source.url)} sent nothing for {seconds:g} s; "
            "if it is only quiet, raise idle_timeout or have it send pings"
        )

    def _not_resumed(self) -> ConnectionLost:
        return ConnectionLost(
            f"the stream from {describe(self.source.url)} was cut, and the server did not resume "
            "from Last-Event-ID; events may be missing, so open it again"
        )
