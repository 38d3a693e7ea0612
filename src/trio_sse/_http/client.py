"""The client that streams share."""

import math
import sys
from typing import Any

import httpx

from .proxies import proxies_from_environment
from .transport import ANSWER, Transport, default_ssl_context

_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=256, keepalive_expiry=4.0)
_TIMEOUT = httpx.Timeout(30.0, read=None)


def open_client(**httpx_options: Any) -> httpx.AsyncClient:
    """Return an `httpx.AsyncClient` on `Transport`, to enter with `async with` and share.

    It takes httpx's options, but by default has no cap on connections, no read time-out, and
    30 seconds for the other time-outs. Proxied requests, `http2=True` and `limits` with a
    `max_connections` are served by httpx's own transport. Nothing is connected yet.
    """
    return Client(**{"limits": _LIMITS, "timeout": _TIMEOUT, **httpx_options})


class Client(httpx.AsyncClient):
    def __init__(self, **options: Any) -> None:
        if not options.get("transport"):
            options.update(_transports(options))
        super().__init__(**options)
        self.streams_follow_redirects = bool(options.get("follow_redirects", True))
        """httpx's default is not to follow, but a stream follows unless it is told not to."""
        others = options.get("proxy") or any((options.get("mounts") or {}).values())
        transport = options["transport"]
        self.direct = transport if isinstance(transport, Transport) and not others else None
        """The transport, if every request goes straight to ours."""

    async def send_directly(self, request: httpx.Request, **options: Any) -> httpx.Response:
        """`send`, through `direct`. It passes httpx's layers by if they have nothing to do."""
        assert self.direct
        has_auth = options.get("auth", self.auth) or request.url.userinfo
        if not (has_auth or any(self.event_hooks.values()) or self.is_closed):
            response = await self.direct.handle_async_request(request)
            names = [name.lower() for name, _ in response.headers.raw]
            if b"location" not in names and b"set-cookie" not in names:
                response.request = request
                return response
            request.extensions[ANSWER] = response
        return await self.send(request, **options)


def _transports(options: dict[str, Any]) -> dict[str, Any]:
    """Return the `transport` and the `mounts` that serve a client with these options."""
    limits, trust_env = options["limits"], options.get("trust_env", True)
    verify, cert = options.get("verify", True), options.get("cert")
    context = None  # Loading the usual authorities can wait for the first https URL.
    if verify is not True or cert:
        context = httpx.create_ssl_context(verify=verify, cert=cert, trust_env=trust_env)

    def stock(proxy: Any = None) -> httpx.AsyncHTTPTransport:
        versions = {name: options[name] for name in ("http1", "http2") if name in options}
        verify = context or default_ssl_context(trust_env)
        proxy = httpx.Proxy(proxy) if isinstance(proxy, str) else proxy
        return httpx.AsyncHTTPTransport(verify=verify, limits=limits, proxy=proxy, **versions)

    transport: httpx.AsyncBaseTransport
    if options.get("http2") or limits.max_connections is not None:
        transport = stock()
    else:
        max_idle, idle_expiry = limits.max_keepalive_connections, limits.keepalive_expiry
        transport = Transport(
            ssl_context=context,
            trust_env=trust_env,
            max_idle=sys.maxsize if max_idle is None else max_idle,
            idle_expiry=math.inf if idle_expiry is None else idle_expiry,
        )
    proxies = proxies_from_environment() if trust_env else {}
    if proxy := options.get("proxy"):
        proxies = {"all://": proxy}
    mounts = {pattern: proxy and stock(proxy) for pattern, proxy in proxies.items()}
    return {"transport": transport, "mounts": mounts | (options.get("mounts") or {}), "proxy": None}
