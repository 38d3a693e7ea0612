"""The payloads of an open response, for code that wants strings and no task of ours."""

import trio

from .._http.exchange import exchange_of
from .._http.likeness import ResponseLike
from .._wire.decoders import BLANKS, Decoder, JsonLinesDecoder, SseDecoder
from .._wire.event import Event
from .._wire.reader import CONTINUE, Flow
from .buffer import Buffer
from .channel import BufferedChannel
from .errors import Ending, as_failure
from .reader import Reader
from .upstream import GivenUpstream


def sse_events(response: ResponseLike) -> "Payloads":
    """Iterate over the data of an open SSE response: trimmed, without blanks and `[DONE]`.

    Iterating raises `BadStatus` or `BadContentType` for an error page, and `ConnectionLost` for a
    network error, or for half a line at the end of a body that only the connection's close ends.
    The response is closed at the end, on failure, and by `aclose`. On
    `open_client`, a cancelled step loses nothing; httpx's own transport closes the connection,
    and the next step raises `ConnectionLost`.
    """
    return Payloads(response, SseDecoder())


def json_lines_events(response: ResponseLike) -> "Payloads":
    """Like `sse_events`, for the lines of an NDJSON response."""
    return Payloads(response, JsonLinesDecoder())


class Payloads(BufferedChannel[str]):
    """A closable async iterator of payload strings."""

    def __init__(self, response: ResponseLike, decoder: Decoder) -> None:
        self._upstream = GivenUpstream(response, decoder)
        super().__init__(_PayloadBuffer(self._upstream))

    async def aclose(self) -> None:
        """Close the response, even when cancelled."""
        self._buffer.close()
        await self._upstream.aclose()
        await trio.lowlevel.checkpoint()


class _PayloadBuffer(Buffer[str]):
    """It is its reader's sink, and a receiver that finds it empty runs that reader."""

    def __init__(self, upstream: GivenUpstream) -> None:
        super().__init__()
        self._reader = Reader(upstream, self)
        self._busy = False
        self._has_news = False  # Since this read began.

    def deliver(self, events: list[Event], size: int) -> Flow:
        trimmed = [event.data.strip(BLANKS) for event in events]
        if (
            payloads := [data for data in trimmed if data and data != "[DONE]"]
        ) and not self.closed:
            self.put(payloads, size)
            self._has_news = True
        return CONTINUE

    def has_room(self, size: int) -> bool:
        return not self._has_news

    async def wait_for_room(self, size: int) -> None:
        raise AssertionError("only a receiver that wants more reads")

    async def wait_for_change(self) -> None:
        if self._busy:
            raise trio.BusyResourceError("another task is reading this response")
        await trio.lowlevel.checkpoint_if_cancelled()
        self._busy, self._has_news = True, False
        try:
            await self._read()
        finally:
            self._busy = False

    def _may_grow_to(self, limit: int) -> bool:
        # To give up waiting for a read would break any transport but ours.
        response = self._reader.upstream.response
        return bool(response and exchange_of(response)) and super()._may_grow_to(limit)

    async def _read(self) -> None:
        upstream, ending = self._reader.upstream, Ending()
        try:
            if upstream.state == "connecting":
                await upstream.open()
            while await self._reader.advance():
                if self._has_news or self.closed:
                    return
        except Exception as error:
            ending = Ending(as_failure(error))
        self.ending = self.ending or ending
        await upstream.aclose()
