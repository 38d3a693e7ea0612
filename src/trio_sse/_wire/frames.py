"""Events to bytes, and the headers that go before them."""

import json
import math
from typing import Any

import msgspec

from .event import Event

CONTENT_TYPE = "text/event-stream"

_to_json = msgspec.json.Encoder().encode
_from_json = msgspec.json.Decoder().decode
_STRICT = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def encode(event: Event) -> bytes:
    """Return the frame for any event. A CR or CRLF in the data is read back as LF.

    Raises `ValueError` for a line break in the name or id, a NUL in the id, or a lone surrogate.
    """
    data = event.data
    if "\r" in data:
        data = data.replace("\r\n", "\n").replace("\r", "\n")
    data = data.replace("\n", "\ndata: ")
    name = "" if event.event == "message" else event.event
    return f"{_fields(name, event.id or None)}data: {data}\n\n".encode()


def event(name: str, data: Any, *, id: str | None = None) -> bytes:
    """Return the frame for an event whose data is `data` as compact JSON.

    Raises `ValueError` as `encode` does, and for NaN; `TypeError` for what JSON cannot hold.
    """
    return b"%bdata: %b\n\n" % (_fields(name, id).encode(), _json_bytes(data))


def delta(text: str) -> bytes:
    """Return the frame for the next piece of an answer."""
    return b'event: delta\ndata: {"text":%b}\n\n' % _json_bytes(text)


def failure(message: str) -> bytes:
    """Return the frame that tells the client why an answer failed."""
    return event("error", {"error": message})


def done(data: Any) -> bytes:
    """Return the frame that ends an answer."""
    return event("done", data)


def retry(seconds: float) -> bytes:
    """Return the frame that tells the client how long to wait before it reconnects.

    It is rounded to milliseconds. Raises `ValueError` unless `seconds` is finite and not negative.
    """
    if not 0 <= seconds * 1000 < math.inf:
        raise ValueError("seconds must be a finite number that is not negative")
    return b"retry: %d\n\n" % round(seconds * 1000)


def comment(text: str) -> bytes:
    """Return a frame that clients ignore. No line of `text` can be read as a field.

    Raises `ValueError` for a lone surrogate.
    """
    lines = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n", "\n: ")
    return f": {lines}\n\n".encode()


def headers(http_version: str = "1.1") -> dict[str, str]:
    """Return the response headers that keep caches and proxies from holding events back."""
    fields = {
        "content-type": CONTENT_TYPE,
        "cache-control": "no-cache, no-transform",
        "x-accel-buffering": "no",
    }
    if http_version == "1.1":
        fields["connection"] = "keep-alive"
    return fields


def _json_bytes(data: Any) -> bytes:
    # msgspec would write NaN as null and a set as a list, so its answer must read back the same.
    try:
        encoded = _to_json(data)
        if type(data) is str or _from_json(encoded) == data:
            return encoded
    except (TypeError, ValueError):
        pass
    # For a lone surrogate, Python's backslash escape is also JSON's.
    return _STRICT.encode(data).encode("utf-8", "backslashreplace")


def _fields(name: str, id: str | None) -> str:
    if "\n" in name or "\r" in name:
        raise ValueError(f"an event's name cannot hold a line break: {name!r}")
    fields = f"event: {name}\n" if name else ""
    if id is None:
        return fields
    if "\n" in id or "\r" in id or "\0" in id:
        raise ValueError(f"an event's id cannot hold a line break or a NUL: {id!r}")
    return f"{fields}id: {id}\n"
