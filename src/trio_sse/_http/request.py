"""Sending a source's request through any httpx or httpx2 client, and following its redirects."""

import functools
from typing import Any

import httpx

from .body import close_shielded
from .client import Client
from .errors import ConnectFailed, connect_failed, describe, is_kind
from .source import Source
from .stock import send_guarded

MAX_REDIRECTS = 20

# All that a request keeps when it is redirected to another origin, besides our own headers.
_BODY_HEADERS = {b"host", b"content-type", b"content-length", b"transfer-encoding"}
_NOT_THE_CLIENTS = {b"accept-encoding", b"last-event-id"}


async def send(
    client: httpx.AsyncClient, source: Source, accept: str, last_event_id: str
) -> httpx.Response:
    """Return the final response, open and unchecked. Raises `ConnectFailed`."""
    ours = {
        b"accept": accept.encode(),
        b"accept-encoding": b"gzip, deflate",  # What can be inflated in bounded steps.
        b"cache-control": b"no-cache",
    }
    if last_event_id:
        # HTTP cannot carry a value's outer spaces.
        ours[b"last-event-id"] = last_event_id.encode().strip(b" \t")
    request = _build(client, source, ours)
    auth: dict[str, Any] = {} if source.auth is None else {"auth": source.auth}
    direct = isinstance(client, Client) and client.is_direct
    send_one: Any = client.send if direct else functools.partial(send_guarded, client)
    home, left_home = _origin(request.url), False
    for _ in range(MAX_REDIRECTS + 1):
        try:
            response: httpx.Response = await send_one(
                request, stream=True, follow_redirects=False, **auth
            )
        except Exception as error:
            if _is_bad_location(error):
                raise ConnectFailed(
                    f"{describe(request.url)} redirected to an invalid URL; check the server",
                    retryable=False,
                ) from None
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
    url: Any = source.url if isinstance(client, httpx.AsyncClient) else str(source.url)
    params: Any = None
    if source.params or client.params:  # httpx would let either replace the URL's own query.
        params = source.url.params.merge(source.params).multi_items()
    timeout = {**client.timeout.as_dict(), "read": source.idle_timeout}
    request = client.build_request(
        source.method,
        url,
        params=params,
        json=source.json,
        content=source.content,
        extensions={"timeout": timeout},
    )
    if not request.url.host:
        raise ValueError("the URL must start with http:// or https://")

    # Merged here, because httpx takes longer over it than over the rest of the request.
    fields: dict[bytes, list[tuple[bytes, bytes]]] = {}
    for field in request.headers.raw:
        fields.setdefault(field[0].lower(), []).append(field)
    for name, value in ours.items():
        if name in _NOT_THE_CLIENTS or name not in fields or fields[name][0][1] == b"*/*":
            fields[name] = [(name, value)]
    for name in dict.fromkeys(name.lower() for name, _ in source.headers):
        if name != b"last-event-id":  # The source has taken it as the place to start.
            fields[name] = [field for field in source.headers if field[0].lower() == name]
    request.headers = type(request.headers)([field for same in fields.values() for field in same])
    return request


def _is_bad_location(error: Exception) -> bool:
    # httpx builds the next request inside send(), and its errors quote the URL.
    if is_kind(error, "RemoteProtocolError"):
        return "location header" in str(error)
    return is_kind(error, "InvalidURL") or type(error).__module__.startswith("idna")


def _origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc
