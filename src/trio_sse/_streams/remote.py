"""An upstream that makes its own requests, and backs off between them."""

from typing import cast

import httpx
import trio

from .._http.backoff import Reconnect, delay, is_transient
from .._http.body import close_shielded
from .._http.checks import check, media_type_of
from .._http.client import open_client
from .._http.errors import ConnectFailed, ConnectionLost, IdleTimeout, describe, is_kind
from .._http.likeness import ClientLike
from .._http.request import send
from .._http.response import open_body
from .._http.source import Source, resuming
from .._wire.decoders import MAX_EVENT_SIZE, DataLineDecoder, Decoder, JsonLinesDecoder, SseDecoder
from .._wire.errors import StreamError
from .._wire.log import logger
from .cursor import CursorTracker, IdTracker
from .json_reply import WholeBody, WholeBodyDecoder, is_json_reply
from .resume import Resume
from .rules import ResponseEnd, Rules, Verdict
from .upstream import Upstream

_CAUTIOUS = Reconnect(max_attempts=10)
_BROWSER = Reconnect()
_OUR_DECODERS = SseDecoder, JsonLinesDecoder, DataLineDecoder, WholeBodyDecoder


class RemoteUpstream(Upstream):
    def __init__(
        self, source: Source, client: ClientLike | None, rules: Rules | None = None
    ) -> None:
        super().__init__(rules or Resume(source, trio.current_time), None)
        self._framing = source.decoder() if source.decoder else None  # `decoder` may wrap it.
        self._request = source  # What was last requested, which `resume` can change.
        self.source = source
        self.owns_client = client is None
        self.client = cast(httpx.AsyncClient, client or open_client())
        self._policy = _CAUTIOUS if source.reconnect is None else _BROWSER
        if isinstance(source.reconnect, Reconnect):
            self._policy = source.reconnect
        self._fruitless = 0  # Attempts since the last progress.
        self._waits = 0  # Waits since then, each of which doubles the next.

    async def open(self) -> None:
        try:
            await self._attempt()
        except StreamError as error:
            if not self.source.reconnect:
                raise
            await self._retry(error)

    async def reopen(self, cut: StreamError | None, verdict: Verdict) -> None:
        if verdict.reset_attempts:
            self._fruitless = 0
        if verdict.reset_delay:
            self._waits = 0
        await self._retry(cut)

    def explain(self, cut: StreamError) -> StreamError:
        seconds = self._request.idle_timeout
        if not (seconds and cut.__cause__ and is_kind(cut.__cause__, "ReadTimeout")):
            return cut
        return IdleTimeout(
            f"{describe(self._request.url)} sent nothing for {seconds:g} s; "
            "if it is only quiet, raise idle_timeout or have it send pings"
        )

    def describe_end(self, cut: StreamError | None, seconds: float, is_empty: bool) -> ResponseEnd:
        assert self.response
        status, is_json = self.response.status_code, isinstance(self.body, WholeBody)
        is_last = status == 204 or (is_json and not (cut or is_empty))
        is_bare = False
        if is_empty and not cut:
            is_bare = status != 200 or is_json or not media_type_of(self.response)
        return ResponseEnd(cut, seconds, is_last, is_bare)

    async def aclose(self) -> None:
        try:
            await self.close_body()
        finally:
            if self.owns_client:
                await close_shielded(self.client)

    def _is_transient(self, error: StreamError) -> bool:
        return is_transient(error)

    async def _attempt(self) -> None:
        self.attempts += 1
        self._fruitless += 1
        source, last_event_id = self.source, self.rules.last_event_id
        request = self._request = resuming(source, last_event_id) if last_event_id else source
        accept = (self._framing or Decoder).media_type
        if source.allow_json:
            accept += ", application/json"
        try:
            response = await send(self.client, request, accept, last_event_id)
        except ConnectFailed as error:
            raise self.explain(error) from error.__cause__
        decoder: Decoder
        if source.allow_json and is_json_reply(response):
            limit = self._framing.max_event_size if self._framing else MAX_EVENT_SIZE
            decoder = WholeBodyDecoder()
            self.body = WholeBody(open_body(response, request.idle_timeout), response, limit)
        else:
            decoder = await check(response, self._framing, named=bool(source.decoder))
            self._framing, self.body = decoder, open_body(response, request.idle_timeout)
        self.decoder = self._with_ids(decoder) if source.cursor or source.decoder else decoder
        self.response, self.state = response, "open"

    def _with_ids(self, decoder: Decoder) -> Decoder:
        source = self.source
        if source.cursor:
            return CursorTracker(decoder, source.cursor)
        if type(decoder) in _OUR_DECODERS:
            return decoder
        may_resume = source.resume or source.reconnect or isinstance(decoder, SseDecoder)
        return IdTracker(decoder) if may_resume else decoder

    async def _retry(self, error: StreamError | None) -> None:
        """Return with a new response open. `error` is None after a clean end."""
        url = describe(self.source.url)
        while True:
            self.last_error = error or self.last_error
            if error and not (self._policy.retry_if or self._is_transient)(error):
                raise error
            if self._policy.max_attempts and self._fruitless >= self._policy.max_attempts:
                error = error or ConnectionLost(
                    f"the stream from {url} keeps ending with no event; check the server"
                )
                error.add_note(f"gave up after {self._fruitless} attempts without progress")
                raise error
            seconds = delay(self._policy, self._waits, self.rules.retry, error)
            self._waits += 1
            self.state = "reconnecting"
            log = logger.warning if error else logger.info
            reason = error.summary if error else f"the stream from {url} ended"
            log("%s; reconnecting in %.2f s (attempt %d)", reason, seconds, self._fruitless + 1)
            if not self.client.is_closed:
                await trio.sleep(seconds)
            if self.client.is_closed:
                raise ConnectionLost(
                    f"the client was closed under the stream from {url}; close the stream first"
                ) from error
            try:
                return await self._attempt()
            except StreamError as failure:
                error = failure
