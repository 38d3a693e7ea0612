"""For `Source(allow_json=True)`: a JSON body in place of a stream is one event."""

import httpx

from .._http.body import Body, Consume
from .._http.checks import media_type_of
from .._wire.decoders import Decoder
from .._wire.errors import EventTooLarge
from .._wire.event import Event
from .cuts import cut_short, ends_at_close, is_whole_json

# One is a stream of lines, and the other an error page.
_NOT_A_REPLY = "application/stream+json", "application/problem+json"


def is_json_reply(response: httpx.Response) -> bool:
    media_type = media_type_of(response)
    is_json = media_type == "application/json" or media_type.endswith("+json")
    return is_json and media_type not in _NOT_A_REPLY and 200 <= response.status_code < 300


class WholeBody:
    """Hands `body` on in one piece, once it has ended."""

    def __init__(self, body: Body, response: httpx.Response, max_size: int) -> None:
        self._body = body
        self._response = response
        self._max_size = max_size
        self._received = bytearray()
        self._has_ended = False

    async def feed(self, consume: Consume) -> bool:
        if self._has_ended:
            return True
        await self._body.feed(self._keep)
        whole, self._has_ended = bytes(self._received), True
        self._received.clear()
        if whole and ends_at_close(self._response) and not is_whole_json(whole):
            raise cut_short(self._response)
        return not whole or consume(whole)

    async def aclose(self) -> None:
        await self._body.aclose()

    def _keep(self, chunk: bytes) -> bool:
        if len(self._received) + len(chunk) > self._max_size:
            raise EventTooLarge(self._max_size)
        self._received += chunk
        return True


class WholeBodyDecoder(Decoder):
    """Makes an event of what `WholeBody` hands on."""

    def parse(self, text: str) -> list[Event]:
        return [Event(text, id=self.last_event_id)] if text.strip() else []

    def push_bytes(self, chunk: bytes) -> list[Event]:
        return self.parse(chunk.decode("utf-8-sig", "replace"))
