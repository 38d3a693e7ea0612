"""The payloads of an open response, for code that wants strings and no task of ours."""

from typing import NoReturn

import httpx
import trio

from .._http.body import Body, close_shielded, open_body
from .._http.checks import check
from .._wire.decoders import BLANKS, Decoder, JsonLinesDecoder, SseDecoder
from .._wire.event import Event
from .._wire.reader import CONTINUE, EventReader, Flow
from .channel import BatchedChannel, Supply


def sse_events(response: httpx.Response) -> "Payloads":
    """Iterate over the data of an open SSE response: trimmed, without blanks and `[DONE]`.

    Iterating raises `BadStatus` or `BadContentType` for an error page, and `ConnectionLost` for a
    network error. The response is closed at the end, on failure, and by `aclose`. On
    `open_client`, a cancelled step loses nothing; httpx's own transport closes the connection,
    and the next step raises `ConnectionLost`.
    """
    return Payloads(response, SseDecoder())


def json_lines_events(response: httpx.Response) -> "Payloads":
    """Like `sse_events`, for the lines of an NDJSON response."""
    return Payloads(response, JsonLinesDecoder())


class Payloads(BatchedChannel[str]):
    """A closable async iterator of payload strings."""

    def __init__(self, response: httpx.Response, decoder: Decoder) -> None:
        self._puller = _Puller(response, decoder)
        super().__init__(self._puller)

    async def aclose(self) -> None:
        """Close the response, even when cancelled."""
        self._ready.clear()
        await self._puller.finish(trio.ClosedResourceError("this iterator was closed"))
        await trio.lowlevel.checkpoint()


class _Puller(Supply[str]):
    """Reads the response in the consumer's own task."""

    def __init__(self, response: httpx.Response, decoder: Decoder) -> None:
        super().__init__()
        self._reader = EventReader(self, decoder)
        self._response = response
        self._body: Body | None = None
        self._end: Exception | None = None
        self._busy = False

    def absorb(self, event: Event) -> Flow:
        payload = event.data.strip(BLANKS)
        if payload and payload != "[DONE]":
            self.ready.append(payload)
        return CONTINUE

    def refill(self) -> bool:
        return False

    def raise_why_empty(self) -> NoReturn:
        raise self._end or trio.WouldBlock

    async def wait(self) -> None:
        if self._end:
            await trio.lowlevel.checkpoint()
            raise self._end
        if self._busy:
            raise trio.BusyResourceError("another task is reading this response")
        await trio.lowlevel.checkpoint_if_cancelled()
        self._busy = True
        try:
            if self._body is None:
                await check(self._response, self._reader.decoder)
                self._body = open_body(self._response)
            chunk = await self._body.receive_some()
            if self._end:
                return
            if chunk:
                self._reader.feed(chunk)
            else:
                self._reader.finish()
                await self.finish(trio.EndOfChannel())
        except Exception as error:
            await self.finish(self._end or error)
        finally:
            self._busy = False

    async def finish(self, end: Exception) -> None:
        self._end = end
        await (self._body.aclose() if self._body else close_shielded(self._response))
