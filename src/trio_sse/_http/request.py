"""Sending a source's request through any httpx or httpx2 client, and following its redirects."""

import contextlib
import functools
from typing import Any

import httpx

from .._wire.httpx_details import is_about_a_location
from .auth import send_with_auth
from .body import close_shielded
from .checks import REDIRECTED_FROM, bad_status
from .client import Client
from .errors import ConnectFailed, connect_failed, describe, is_kind
from .exchange import NO_BODY
from .head import Field
from .redaction import install_filters, sending
from .source import Source
from .stock import send_guarded

# All that a request keeps when it is redirected to another origin, besides our own headers.
_BODY_HEADERS = {b"host", b"content-type", b"content-length", b"transfer-encoding"}
_NOT_THE_CLIENTS = {b"accept-encoding", b"last-event-id"}
# If all headers are ASCII, httpx fails to add a cookie that is not. `_merged` replaces this one.
_IN_UTF_8 = {b"accept-encoding": "é".encode()}


async def send(
    client: httpx.AsyncClient, source: Source, accept: str, last_event_id: str
) -> httpx.Response:
    """Return the final response, open and unchecked. Raises `ConnectFailed` or `BadStatus`."""
    ours = {
        b"accept": accept.encode(),
        b"accept-encoding": b"gzip, deflate",  # What needs no other library.
        b"cache-control": b"no-cache",
    }
    if last_event_id:
        # HTTP cannot carry a value's outer spaces.
        ours[b"last-event-id"] = last_event_id.encode().strip(b" \t")
    request = _build(client, source, ours)
    auth = client.auth if source.auth is None else source.auth
    home, left_home = request.url, False
    for _ in range(client.max_redirects + 1):
        try:
            if auth is None:
                response = await _send_one(client, request, None)
            else:
                response = await send_with_auth(functools.partial(_send_one, client), request, auth)
        except Exception as error:
            await _raise_as_ours(error, client, request)
            raise
        if left_home:
            response.extensions[REDIRECTED_FROM] = describe(home)
        # httpx's own setting is off by default, so only our client can tell that it was chosen.
        if response.next_request is None or not getattr(client, "streams_follow_redirects", True):
            return response
        await close_shielded(response)
        request = response.next_request
        if left_home := left_home or _origin(request.url) != _origin(home):
            kept = [field for field in request.headers.raw if field[0].lower() in _BODY_HEADERS]
            request.headers = type(request.headers)([*kept, *ours.items()])
            auth = None
    raise ConnectFailed(
        f"{describe(home)} redirected more than {client.max_redirects} times; "
        "check it for a loop, or raise the client's max_redirects",
        retryable=False,
    )


async def _send_one(client: httpx.AsyncClient, request: httpx.Request, auth: Any) -> httpx.Response:
    send_one: Any = functools.partial(send_guarded, client)
    if isinstance(client, Client) and client.direct:
        send_one = client.send_directly
    install_filters()
    token = sending.set(request)
    try:
        response: httpx.Response = await send_one(
            request, stream=True, follow_redirects=False, auth=auth
        )
    finally:
        sending.reset(token)
    return response


async def _raise_as_ours(error: Any, client: httpx.AsyncClient, request: httpx.Request) -> None:
    """Return only if `error` is the caller's own. One from `auth` counts as if from the feed."""
    if _is_bad_location(error):
        raise ConnectFailed(
            f"{describe(request.url)} redirected to an invalid URL; check the server",
            retryable=False,
        ) from None
    if is_kind(error, "HTTPStatusError"):
        from_a_hook = error.request is request and client.event_hooks["response"]
        if not from_a_hook:
            raise await bad_status(error.response) from None  # httpx's message quotes the URL.
    elif is_kind(error, "RequestError"):
        url = request.url
        with contextlib.suppress(RuntimeError):  # It need not have a request.
            url = error.request.url
        quotes_a_header = is_kind(error, "LocalProtocolError")
        raise connect_failed(error, url) from (None if quotes_a_header else error)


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
            headers=_IN_UTF_8,
            extensions=extensions,
        )
        if not request.url.host:
            raise ValueError("the URL must start with http:// or https://")
        request.headers = type(request.headers)(_merged(request.headers.raw, ours, source))
    if source.params or client.params:
        request.url = request.url.copy_with(query=_query(client, source) or None)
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
