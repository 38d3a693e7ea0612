"""Is this response a stream, and in which framing?"""

import contextlib

import httpx
import trio

from .._wire.decoders import Decoder, JsonLinesDecoder, SseDecoder
from .._wire.errors import StreamError
from .body import origin_of, receive_some
from .errors import BadContentType, BadStatus
from .response import open_body

MAX_ERROR_BODY_SIZE = 64 * 1024
_ERROR_BODY_TIMEOUT = 1.0

_FRAMINGS: dict[str, type[Decoder]] = {
    "text/event-stream": SseDecoder,
    "application/x-ndjson": JsonLinesDecoder,
    "application/ndjson": JsonLinesDecoder,
    "application/jsonl": JsonLinesDecoder,
    "application/x-jsonl": JsonLinesDecoder,
    "application/jsonlines": JsonLinesDecoder,
    "application/x-jsonlines": JsonLinesDecoder,
    "application/stream+json": JsonLinesDecoder,
}
_ADVICE = {
    401: "check the credentials",
    403: "check the credentials",
    404: "check the URL",
    405: "check the method",
    429: "wait and try again",
}


async def check(
    response: httpx.Response, decoder: Decoder | None, *, named: bool = True
) -> Decoder:
    """Return the decoder for `response`, or close it and raise `BadStatus` or `BadContentType`.

    A `decoder` that the caller `named` vouches for any content type but those of error pages.
    """
    status = response.status_code
    if status not in (200, 204):
        phrase = httpx.codes.get_reason_phrase(status)
        advice = _ADVICE.get(status, "try again later" if status >= 500 else "check the request")
        answer = f"{status} {phrase}".strip()
        message = f"{origin_of(response)} answered {answer}; {advice}"
        raise BadStatus(message, response, await _read_error_body(response))

    media_type = media_type_of(response)
    if decoder is None or not named:
        if media_type in _FRAMINGS or status == 204:
            return decoder or _FRAMINGS.get(media_type, SseDecoder)()
    elif status == 204 or not _is_error_page(media_type, decoder):
        return decoder
    sent = f"{media_type[:80]!r}" if media_type else "no content type"
    raise BadContentType(
        f"{origin_of(response)} sent {sent}, not an event stream; check the URL and that the "
        "request asks for streaming, or name the framing with decoder=",
        response,
        await _read_error_body(response),
    )


def framing_of(response: httpx.Response) -> Decoder:
    """Return the decoder for a response that the caller opened, and so vouches for."""
    return _FRAMINGS.get(media_type_of(response), SseDecoder)()


def media_type_of(response: httpx.Response) -> str:
    # The last of several wins, as in a browser: a proxy may have added its own.
    types = [value for name, value in response.headers.raw if name.lower() == b"content-type"]
    return types[-1].partition(b";")[0].strip().lower().decode("latin-1") if types else ""


def _is_error_page(media_type: str, decoder: Decoder) -> bool:
    if media_type in ("application/json", "application/problem+json"):
        return not decoder.reads_json
    return media_type in ("text/html", "application/xhtml+xml")


async def _read_error_body(response: httpx.Response) -> bytes:
    start = bytearray()
    async with contextlib.aclosing(open_body(response)) as body:
        with trio.move_on_after(_ERROR_BODY_TIMEOUT), contextlib.suppress(StreamError):
            while len(start) < MAX_ERROR_BODY_SIZE and (chunk := await receive_some(body.feed)):
                start += chunk
    return bytes(start[:MAX_ERROR_BODY_SIZE])
