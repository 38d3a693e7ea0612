"""What to request."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

import attrs
import httpx

from .._wire.decoders import Decoder
from .._wire.event import Event
from .backoff import Reconnect, check_plain_function
from .errors import describe
from .http11 import NOT_IN_A_VALUE, TOKEN

HeadersLike = Mapping[str, str] | Mapping[bytes, bytes] | Iterable[tuple[str | bytes, str | bytes]]

_recent_urls = functools.lru_cache(maxsize=32)(httpx.URL)  # Parsing is a tenth of opening a stream.


def _parse_url(url: object) -> httpx.URL:
    try:
        parsed = url if isinstance(url, httpx.URL) else _recent_urls(str(url))
    except httpx.InvalidURL:
        # httpx's message can quote part of a password.
        raise ValueError("the URL is not valid; check its host, port and characters") from None
    if parsed.scheme not in ("http", "https", ""):
        raise ValueError("the URL must start with http:// or https://")
    return parsed


def _upper(method: str) -> str:
    return method.upper()


def _empty_if_none(id: str | None) -> str:
    return "" if id is None else str(id)


def parse_headers(headers: HeadersLike | None) -> tuple[tuple[bytes, bytes], ...]:
    if not headers:
        return ()
    pairs = headers.items() if isinstance(headers, Mapping) else headers
    parsed = []
    for pair in pairs:
        name, value = (part.encode() if isinstance(part, str) else part for part in pair)
        if not TOKEN.fullmatch(name):
            raise ValueError("a header's name is empty, or holds a space, a colon or the like")
        if not isinstance(value, bytes):
            raise TypeError(f"the header {name.decode()} must be str or bytes")
        if NOT_IN_A_VALUE.search(value):
            raise ValueError(f"the header {name.decode()} holds a line break or a NUL")
        parsed.append((name, value.strip(b" \t")))
    return tuple(parsed)


def _id_in(headers: tuple[tuple[bytes, bytes], ...]) -> str:
    return next((value.decode() for name, value in headers if name.lower() == b"last-event-id"), "")


def _id_in_headers(source: "Source") -> str:
    return _id_in(source.headers)


def _usual_method(source: "Source") -> str:
    return "POST" if source.has_body else "GET"


@attrs.frozen(repr=False, weakref_slot=False)
class Source:
    """What to request, and how to read it. Raises `ValueError` for what could not be sent.

    `headers`, `params`, `json`, `content` and `auth` are as in httpx, but `params` adds to the
    URL's own query. `method` is POST when there is a body. `decoder` is a factory; by default the
    content type picks SSE or NDJSON.

    By default an SSE stream that was requested with GET resumes from its last event id, if it has
    one. `reconnect=True` or a `Reconnect` always reconnects, and `False` never does.
    `last_event_id` is where to start. `idle_timeout` is the seconds without any byte after which
    the connection counts as broken. The repr shows no credentials and no query.

    `cursor(event)` returns the event's id, or None to keep the last one. Once there is an id,
    `resume(id)` returns the source to request in place of this one, and any method and framing
    can resume. With `allow_json`, a JSON body in place of a stream is its one, last event.
    """

    url: httpx.URL = attrs.field(converter=_parse_url)
    headers: tuple[tuple[bytes, bytes], ...] = attrs.field(
        default=None, converter=parse_headers, kw_only=True
    )
    params: Any = attrs.field(default=None, kw_only=True)
    json: Any = attrs.field(default=None, kw_only=True)
    content: bytes | str | None = attrs.field(default=None, kw_only=True)
    method: str = attrs.field(
        default=attrs.Factory(_usual_method, takes_self=True), converter=_upper, kw_only=True
    )
    auth: Any = attrs.field(default=None, kw_only=True)
    decoder: Callable[[], Decoder] | None = attrs.field(default=None, kw_only=True)
    reconnect: Reconnect | bool | None = attrs.field(default=None, kw_only=True)
    last_event_id: str = attrs.field(
        default=attrs.Factory(_id_in_headers, takes_self=True),
        converter=_empty_if_none,
        kw_only=True,
    )
    idle_timeout: float | None = attrs.field(default=None, kw_only=True)
    cursor: Callable[[Event], str | int | None] | None = attrs.field(default=None, kw_only=True)
    resume: Callable[[str], "SourceLike"] | None = attrs.field(default=None, kw_only=True)
    allow_json: bool = attrs.field(default=False, kw_only=True)

    @property
    def has_body(self) -> bool:
        return self.json is not None or self.content is not None

    def __attrs_post_init__(self) -> None:
        if not TOKEN.fullmatch(self.method.encode()):
            raise ValueError(f"{self.method!r} is not an HTTP method")
        if self.json is not None and self.content is not None:
            raise ValueError("pass json or content, not both")
        if not isinstance(self.content, bytes | str | None):
            raise TypeError("content must be bytes or str, so that it can be sent again")
        if self.decoder is not None and not callable(self.decoder):
            raise TypeError("decoder must be a factory: pass SseDecoder, not SseDecoder()")
        if not isinstance(self.reconnect, Reconnect | bool | None):
            raise TypeError("reconnect must be None, True, False or a Reconnect(...)")
        if NOT_IN_A_VALUE.search(self.last_event_id.encode()):
            raise ValueError("last_event_id cannot hold a line break or a NUL")
        if self.idle_timeout is not None and not self.idle_timeout > 0:
            raise ValueError("idle_timeout must be a number of seconds above zero, or None")
        if self.cursor is not None or self.resume is not None:
            check_plain_function("cursor", self.cursor)
            check_plain_function("resume", self.resume)

    def __repr__(self) -> str:
        return f"<Source {self.method} {describe(self.url)}>"


class SourceOptions(TypedDict, total=False):
    """`Source`'s options, for the functions that take them as keywords."""

    method: str
    headers: HeadersLike | None
    params: Any
    json: Any
    content: bytes | str | None
    auth: Any
    decoder: Callable[[], Decoder] | None
    reconnect: Reconnect | bool | None
    last_event_id: str | None
    idle_timeout: float | None
    cursor: Callable[[Event], str | int | None] | None
    resume: Callable[[str], "SourceLike"] | None
    allow_json: bool


SourceLike = Source | httpx.URL | str


def resuming(source: Source, last_event_id: str) -> Source:
    """Return what to request in order to continue after `last_event_id`."""
    if NOT_IN_A_VALUE.search(last_event_id.encode()):
        raise ValueError("an event's id holds a line break or a NUL, so it cannot be sent back")
    if source.resume is None:
        return source
    request = source.resume(last_event_id)
    if not isinstance(request, SourceLike):
        raise TypeError(f"resume must return a Source or a URL, not {type(request).__name__}")
    request = as_source(request, {})
    return attrs.evolve(request, idle_timeout=request.idle_timeout or source.idle_timeout)


_recent_sources = functools.lru_cache(maxsize=32)(Source)


def as_source(source: SourceLike, options: SourceOptions) -> Source:
    if not isinstance(source, Source):
        return (
            _recent_sources(source)
            if type(source) is str and not options
            else Source(source, **options)
        )
    if not options:
        return source
    changes: dict[str, Any] = dict(options)
    if source.method == "GET" and any(changes.get(k) is not None for k in ("json", "content")):
        changes.setdefault("method", "POST")
    if "headers" in changes:
        changes["headers"] = parse_headers(changes["headers"])
        changes.setdefault("last_event_id", _id_in(changes["headers"]) or source.last_event_id)
    return attrs.evolve(source, **changes)
