"""Where a stream's responses come from."""

import abc
from collections.abc import AsyncIterable
from typing import cast

import httpx

from .._http.body import Body, IterableBody, close_shielded
from .._http.checks import check, framing_of
from .._http.likeness import ResponseLike
from .._http.response import open_body
from .._wire.decoders import Decoder, SseDecoder
from .._wire.errors import StreamError
from .cuts import cut_short, ends_at_close, may_be_half
from .rules import ResponseEnd, Rules, Verdict
from .statistics import StreamState


class Upstream(abc.ABC):
    """Opened once, reopened as its rules say, and closed whatever happened."""

    def __init__(self, rules: Rules, decoder: Decoder | None) -> None:
        self.rules = rules
        self.decoder = decoder
        self.response: httpx.Response | None = None
        self.body: Body | None = None
        self.state: StreamState = "connecting"
        self.attempts = 0
        self.last_error: Exception | None = None

    @abc.abstractmethod
    async def open(self) -> None:
        """Return once there is a checked `body` to read, and a `decoder` for it."""

    async def reopen(self, cut: StreamError | None, verdict: Verdict) -> None:
        """Like `open`, for the next response."""
        raise NotImplementedError

    def explain(self, cut: StreamError) -> StreamError:
        """Return the error to report for what cut a response."""
        return cut

    def find_cut(self) -> StreamError | None:
        """Return an error if a response that seemed to end cleanly was probably cut."""
        assert self.decoder
        line, response = self.decoder.unfinished_line, self.response
        if line and response and ends_at_close(response) and may_be_half(line):
            return cut_short(response)
        return None

    def describe_end(self, cut: StreamError | None, seconds: float, is_empty: bool) -> ResponseEnd:
        return ResponseEnd(cut, seconds, is_last=False, is_bare=False)

    async def aclose(self) -> None:
        await self.close_body()

    async def close_body(self) -> None:
        body, self.body = self.body, None
        if body:
            await body.aclose()


class GivenUpstream(Upstream):
    """A response or an iterable that the caller opened."""

    def __init__(
        self, source: ResponseLike | AsyncIterable[bytes], decoder: Decoder | None
    ) -> None:
        super().__init__(Rules(), decoder)
        if isinstance(source, AsyncIterable):
            self.body, self.decoder = IterableBody(source), decoder or SseDecoder()
        elif hasattr(source, "aiter_raw"):
            self.response = cast(httpx.Response, source)
            self.decoder = decoder or framing_of(self.response)
        else:
            raise TypeError(
                f"expected an open response or an async iterable of bytes, not {type(source)}"
            )

    async def open(self) -> None:
        if self.response:
            await check(self.response, self.decoder)
            self.body = open_body(self.response)
        self.state = "open"

    async def aclose(self) -> None:
        if self.response and not self.body:
            await close_shielded(self.response)
        await super().aclose()
