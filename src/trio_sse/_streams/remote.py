"""An upstream that makes its own requests, and backs off between them."""

import httpx
import trio

from .._http.backoff import Reconnect, delay, is_transient
from .._http.body import close_shielded
from .._http.checks import check
from .._http.client import open_client
from .._http.errors import ConnectFailed, ConnectionLost, IdleTimeout, describe, is_kind
from .._http.request import send
from .._http.response import open_body
from .._http.source import Source
from .._wire.decoders import Decoder
from .._wire.errors import StreamError
from .._wire.log import logger
from .resume import Resume
from .rules import Rules, Verdict
from .upstream import Upstream

_CAUTIOUS = Reconnect(max_attempts=10)
_BROWSER = Reconnect()


class RemoteUpstream(Upstream):
    def __init__(
        self, source: Source, client: httpx.AsyncClient | None, rules: Rules | None = None
    ) -> None:
        rules = rules or Resume(source, trio.current_time)
        super().__init__(rules, source.decoder() if source.decoder else None)
        self.source = source
        self.owns_client = client is None
        self.client = client or open_client()
        self._policy = _CAUTIOUS if source.reconnect is None else _BROWSER
        if isinstance(source.reconnect, Reconnect):
            self._policy = source.reconnect
        self._fruitless = 0  # Attempts since the last progress,
        self._waits = 0  # and waits.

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
        seconds = self.source.idle_timeout
        if not (seconds and cut.__cause__ and is_kind(cut.__cause__, "ReadTimeout")):
            return cut
        return IdleTimeout(
            f"{describe(self.source.url)} sent nothing for {seconds:g} s; "
            "if it is only quiet, raise idle_timeout or have it send pings"
        )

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
        accept = (self.decoder or Decoder).media_type
        try:
            response = await send(self.client, self.source, accept, self.rules.last_event_id)
        except ConnectFailed as error:
            raise self.explain(error) from error.__cause__
        self.decoder = await check(response, self.decoder, named=bool(self.source.decoder))
        self.body = open_body(response, self.source.idle_timeout)
        self.response, self.state = response, "open"

    async def _retry(self, error: StreamError | None) -> None:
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
