"""Sending a source's request through any httpx or httpx2 client, and following its redirects."""

from typing import Any

import httpx

from .body import close_shielded
from .errors import ConnectFailed, connect_failed, describe, is_kind
from .source import Source

MAX_REDIRECTS = 20

# All that a request keeps when it is redirected to another origin, besides our own headers.
_BODY_HEADERS = {b"host", b"content-type", b"content-length", b"transfer-encoding"}


async def send(client: httpx.AsyncClient, source: Source, accept: str) -> httpx.Response:
    """Return the final response, open and unchecked. Raises `ConnectFailed`."""
    ours = {
        b"accept": accept.encode(),
        b"accept-encoding": b"gzip, deflate",  # What can be inflated in bounded steps.
        b"cache-control": b"no-cache",
    }
    request = _build(client, source, ours)
    auth: dict[str, Any] = {} if source.auth is None else {"auth": source.auth}
    home, left_home = _origin(request.url), False
    for _ in range(MAX_REDIRECTS + 1):
        try:
            response = await client.send(request, stream=True, follow_redirects=False, **auth)
        except Exception as error:
            if not is_kind(error, "RequestError"):
                raise
            quotes_a_header = is_kind(error, "LocalProtocolError")
            raise connect_failed(error, request.url) from (None if quotes_a_header else error)
        if response.next_request is None:
            return response
        await close_shielded(response)
        request = response.next_request
        if left_home := left_home or _origin(request.url) != home:
            kept = [field for field in request.headers.raw if field[0].lower() in _BODY_HEADERS]
            request.headers = type(request.headers)([*kept, *ours.items()])
            auth = {"auth": None}
    raise ConnectFailed(
        f"{describe(source.url)} redirected more than {MAX_REDIRECTS} times; check it for a loop",
        retryable=False,
    )


def _build(client: httpx.AsyncClient, source: Source, ours: dict[bytes, bytes]) -> httpx.Request:
    given = {name.lower() for name, _ in source.headers}
    if client.headers.get("accept", "*/*") != "*/*":
        given.add(b"accept")
    if "cache-control" in client.headers:
        given.add(b"cache-control")
    url: Any = source.url if isinstance(client, httpx.AsyncClient) else str(source.url)
    params: Any = None
    if source.params or client.params:  # httpx would let either replace the URL's own query.
        params = source.url.params.merge(source.params).multi_items()
    request = client.build_request(
        source.method,
        url,
        params=params,
        headers=[*source.headers, *(field for field in ours.items() if field[0] not in given)],
        json=source.json,
        content=source.content,
        extensions={"timeout": {**client.timeout.as_dict(), "read": None}},
    )
    if not request.url.host:
        raise ValueError("the URL must start with http:// or https://")
    return request


def _origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc
