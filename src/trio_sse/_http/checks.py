"""Is this response a stream, and in which framing?"""

import re

import httpx

from .._wire.decoders import Decoder, JsonLinesDecoder, SseDecoder
from .body import origin_of
from .errors import BadContentType, BadStatus, is_kind
from .response import read_start, was_empty

REDIRECTED_FROM = "trio_sse.redirected_from"
"""A response's extension: the other origin that the request, with its credentials, was for."""

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_MEDIA_TYPE = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+/[-!#$%&'*+.^_`|~0-9a-z]+")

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
    407: "check the proxy's credentials",
    429: "wait and try again",
}


async def check(
    response: httpx.Response, decoder: Decoder | None, *, named: bool = True
) -> Decoder:
    """Return the decoder for `response`, or close it and raise `BadStatus` or `BadContentType`.

    A `decoder` that the caller `named` vouches for any content type but those of error pages.
    """
    status = response.status_code
    if not 200 <= status < 300:
        raise await bad_status(response)

    media_type = media_type_of(response)
    if decoder is None or not named:
        if media_type in _FRAMINGS or status == 204:
            return decoder or _FRAMINGS.get(media_type, SseDecoder)()
    elif status == 204 or not _is_error_page(media_type, decoder):
        return decoder
    body = await read_start(response)
    # Frameworks give an empty 202 their default type, but an empty 200 with a type is a page.
    if was_empty(response) and not (media_type and status == 200):
        return decoder or SseDecoder()
    sent = f"{media_type[:80]!r}" if media_type else "no content type"
    raise BadContentType(
        f"{origin_of(response)} sent {sent}, not an event stream; check the URL and that the "
        "request asks for streaming, or name the framing with decoder=",
        response,
        body,
    )


async def bad_status(response: httpx.Response) -> BadStatus:
    """Close `response`, and return the error for its status."""
    status = response.status_code
    advice = _ADVICE.get(status, "try again later" if status >= 500 else "check the request")
    if status in (401, 403) and (home := response.extensions.get(REDIRECTED_FROM)):
        advice = (
            f"the redirect from {home} to another origin dropped any credentials, "
            "so request the new URL directly if you trust it"
        )
    elif response.has_redirect_location:
        advice = "the client does not follow redirects, so request the URL in its Location header"
    answer = f"{status} {httpx.codes.get_reason_phrase(status)}".strip()
    message = f"{origin_of(response)} answered {answer}; {advice}"
    # Closed unread, as by the block in which `auth` asked for a token, it has no body to give.
    try:
        body = await read_start(response)
    except RuntimeError as error:
        if not is_kind(error, "StreamError"):
            raise
        body = b""
    return BadStatus(message, response, body)


def framing_of(response: httpx.Response) -> Decoder:
    """Return the decoder for a response that the caller opened, and so vouches for."""
    return _FRAMINGS.get(media_type_of(response), SseDecoder)()


def media_type_of(response: httpx.Response) -> str:
    """Return the last valid type, as Fetch does: a proxy may have added its own."""
    types = [value for name, value in response.headers.raw if name.lower() == b"content-type"]
    joined = b",".join(types).decode("latin-1").lower()
    if joined in _FRAMINGS:
        return joined
    listed = [each.partition(";")[0].strip() for each in _QUOTED.sub('""', joined).split(",")]
    valid = [each for each in listed if each != "*/*" and _MEDIA_TYPE.fullmatch(each)]
    return (valid or listed)[-1]


def _is_error_page(media_type: str, decoder: Decoder) -> bool:
    if media_type in ("application/json", "application/problem+json"):
        return not decoder.reads_json
    return media_type in ("text/html", "application/xhtml+xml")
