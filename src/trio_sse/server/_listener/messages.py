"""What a route is given, and the plain answer that it can return."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

import attrs
import httpx

from ..._http.request_parser import BadRequest, RawRequest
from ..._http.source import parse_headers


@attrs.frozen(repr=False)
class Request:
    """One request, with all of its body."""

    method: str
    path: str
    """With its percent escapes decoded, and without the query."""
    query: httpx.QueryParams
    """`query.get(name)` returns the first value, and `query.get_list(name)` all of them."""
    headers: httpx.Headers
    """Names match in any letter case."""
    body: bytes

    def json(self) -> Any:
        """Parse the body as JSON. Raises `ValueError` if it is not."""
        try:
            return json.loads(self.body)
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.path!r}>"  # The rest may hold credentials.


@attrs.frozen
class Response:
    """An answer that is not a stream. A `body` that is text is sent as UTF-8.

    The content type is plain text unless `headers` has another. Raises `ValueError` for a status
    outside 200 to 599, or for a header that HTTP cannot carry.
    """

    status: int = 200
    body: bytes | str = b""
    headers: Mapping[str, str] | None = None

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.status, int) or not isinstance(self.body, bytes | str):
            raise TypeError('a response takes a status and then text or bytes: Response(200, "hi")')
        if not 200 <= self.status <= 599:
            raise ValueError("a response's status must be from 200 to 599")
        parse_headers(self.headers)


def as_request(raw: RawRequest) -> Request:
    """Raises `BadRequest`."""
    if raw.version == "1.1" and len(raw.values(b"host")) != 1:
        raise BadRequest(400, "a request needs exactly one Host header")
    if raw.method == "CONNECT":  # A 2xx from the route would tell the client it has a tunnel.
        raise BadRequest(400, "this server is not a proxy")
    try:
        path, _, query = raw.target.decode().partition("?")
        if not path.startswith(("/", "*")):  # The form for proxies, which servers must take too.
            path = urlsplit(path).path or "/"
        path = unquote(path, errors="strict")
        unquote(query, errors="strict")  # Or different bytes would read as the same text.
    except ValueError:
        raise BadRequest(400, "the URL is not valid, or not UTF-8") from None
    if not (path.startswith("/") or path == "*"):
        raise BadRequest(400, "the URL's path must start with a slash")
    headers = httpx.Headers(raw.fields)
    return Request(raw.method, path, httpx.QueryParams(query), headers, bytes(raw.body))
