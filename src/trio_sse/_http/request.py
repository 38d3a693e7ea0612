"""Sending a source's request through any httpx or httpx2 client, and following its redirects."""

import functools
from typing import Any

import httpx

from .._wire.httpx_details import is_about_a_location
from .body import close_shielded
from .client import Client
from .errors import ConnectFailed, connect_failed, describe, is_kind
from .exchange import NO_BODY
from .source import Source
from .stock import send_guarded

MAX_REDIRECTS = 20

Field = tuple[bytes, bytes]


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
    send_one: Any = functools.partial(send_guarded, client)
    if isinstance(client, Client) and client.direct:
        send_one = client.send_directly
    home, left_home = request.url, False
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
        if left_home := left_home or _origin(request.url) != _origin(home):
            kept = [field for field in request.headers.raw if field[0].lower() in _BODY_HEADERS]
            request.headers = type(request.headers)([*kept, *ours.items()])
            auth = {"auth": None}
    raise ConnectFailed(
        f"{describe(source.url)} redirected more than {MAX_REDIRECTS} times; check it for a loop",
        retryable=False,
    )


def _build(client: httpx.AsyncClient, source: Source, ours: dict[bytes, bytes]) -> httpx.Request:
    extensions = {"timeout": {**client.timeout.as_dict(), "read": source.idle_timeout}}
    url, has_body = source.url, source.method != "GET" or source.has_body
    if type(client) is Client and url.raw_host and not (has_body or client.cookies):
        # There is nothing for httpx to add, and finding that out is a seventh of opening a stream.
        fields = _merged([(b"Host", url.netloc), *client.headers.raw], ours, source)
        request = httpx.Request("GET", url, headers=fields, stream=NO_BODY, extensions=extensions)
        request.read()
    else:
        request = client.build_request(
            source.method,
            url if isinstance(client, httpx.AsyncClient) else str(url),
            json=source.json,
            content=source.content,
            extensions=extensions,
        )
        if not request.url.host:
            raise ValueError("the URL must start with http:// or https://")
        request.headers = type(request.headers)(_merged(request.headers.raw, ours, source))
    if source.params or client.params:
        request.url = request.url.copy_with(query=_query(client, source))
    return request


def _merged(clients: list[Field], ours: dict[bytes, bytes], source: Source) -> list[Field]:
    fields: dict[bytes, list[Field]] = {}
    for field in clients:
        fields.setdefault(field[0].lower(), []).append(field)
    del fields.get(b"host", [])[:-1]
    for name, value in ours.items():
        if name in _NOT_THE_CLIENTS or name not in fields or fields[name][0][1] == b"*/*":
            fields[name] = [(name, value)]
    for name in dict.fromkeys([name.lower() for name, _ in source.headers]):
        if name != b"last-event-id":  # The source has taken it as the place to start.
            fields[name] = [field for field in source.headers if field[0].lower() == name]
    return [field for same in fields.values() for field in same]


def _query(client: httpx.AsyncClient, source: Source) -> bytes:
    """Add to the URL's own query without touching it, as it may be signed. httpx would not."""
    added = httpx.QueryParams(source.params)
    defaults = [
        (name, value)
        for name, value in client.params.multi_items()
        if name not in added and name not in source.url.params
    ]
    more = str(httpx.QueryParams([*defaults, *added.multi_items()])).encode()
    return b"&".join(filter(None, [source.url.query, more]))


def _is_bad_location(error: Exception) -> bool:
    # httpx builds the next request inside send(), and its errors quote the URL.
    if is_kind(error, "RemoteProtocolError"):
        return is_about_a_location(error)
    return is_kind(error, "InvalidURL") or type(error).__module__.startswith("idna")


def _origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc
