"""Telling a cut from the end, in a body that ends when its connection does."""

import httpx
import msgspec

from .._http.body import origin_of
from .._http.errors import ConnectionLost


def ends_at_close(response: httpx.Response) -> bool:
    # Not `http_version`, which also says HTTP/1.1 of a response that came over no connection.
    if response.extensions.get("http_version") not in (b"HTTP/1.0", b"HTTP/1.1"):
        return False
    if codings := response.headers.get("transfer-encoding"):
        return not codings.lower().endswith("chunked")
    return "content-length" not in response.headers


def may_be_half(line: bytes) -> bool:
    """Whether a last line that has no line break might have gone on."""
    payload = line.strip().removeprefix(b"data:").lstrip()
    return bool(line.strip()) and payload != b"[DONE]" and not is_whole_json(payload)


def is_whole_json(text: bytes) -> bool:
    text = text.removeprefix("\ufeff".encode())
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return not text[-1:].isdigit()  # Half a number is a number too.


def cut_short(response: httpx.Response) -> ConnectionLost:
    return ConnectionLost(
        f"the stream from {origin_of(response)} broke before its end: the connection closed in "
        "the middle of a line; events may be missing, so open it again"
    )
