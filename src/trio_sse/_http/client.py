"""The client that streams share."""

import datetime
import math
import sys
import time
from typing import Any

import httpx

from .proxies import ProxyLike, as_proxy, proxies_from_environment
from .stock import StockTransport
from .transport import ANSWER, Transport, default_ssl_context

_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=256, keepalive_expiry=4.0)
_TIMEOUT = httpx.Timeout(30.0, read=None)
_FOR_A_TRANSPORT = "verify", "cert", "http1", "http2", "limits"


def open_client(**httpx_options: Any) -> httpx.AsyncClient:
    """Return an `httpx.AsyncClient` on `Transport`, to enter with `async with` and share.

    It takes httpx's options, but by default has no cap on connections, no read time-out, and
    30 seconds for the other time-outs. A SOCKS proxy, `http2=True` and `limits` with a
    `max_connections` are served by httpx's own transport. Nothing is connected yet.
    Raises `ValueError` for an option that could have no effect.
    """
    _check(httpx_options)
    return Client(**{"limits": _LIMITS, "timeout": _TIMEOUT, **httpx_options})


class Client(httpx.AsyncClient):
    def __init__(self, **options: Any) -> None:
        if not options.get("transport"):
            options.update(_transports(options))
        super().__init__(**options)
        self._encoding = options.get("default_encoding", "utf-8")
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
            began = time.perf_counter()
            response = await self.direct.handle_async_request(request)
            names = [name.lower() for name, _ in response.headers.raw]
            if b"location" not in names and b"set-cookie" not in names:
                response.request, response.default_encoding = request, self._encoding
                response.elapsed = datetime.timedelta(seconds=time.perf_counter() - began)
                return response
            request.extensions[ANSWER] = response
        return await self.send(request, **options)


def _check(options: dict[str, Any]) -> None:
    """Refuse what httpx would accept and then ignore."""
    if removed := options.keys() & {"app", "proxies"}:  # httpx 0.27 still takes them.
        raise TypeError(f"open_client has no option {min(removed)!r}; use transport= or mounts=")
    if not (options.get("http1", True) or options.get("http2")):
        raise ValueError("http1=False leaves no protocol to speak; add http2=True")
    unused = [name for name in _FOR_A_TRANSPORT if name in options]
    if unused and options.get("transport") and not options.get("proxy"):
        raise ValueError(f"{unused[0]}= has no effect beside transport=; set it on that transport")


def _transports(options: dict[str, Any]) -> dict[str, Any]:
    """Return the `transport` and the `mounts` that serve a client with these options."""
    limits, trust_env = options["limits"], options.get("trust_env", True)
    verify, cert = options.get("verify", True), options.get("cert")
    context = None  # Loading the usual authorities can wait for the first https URL.
    if verify is not True or cert:
        context = httpx.create_ssl_context(verify=verify, trust_env=trust_env)
        if cert:  # Apart, because httpx drops it when `verify` is a path.
            context = httpx.create_ssl_context(verify=context, cert=cert)

    def through(given: ProxyLike | None) -> httpx.AsyncBaseTransport:
        proxy = as_proxy(given) if given else None
        socks = proxy and proxy.url.scheme.startswith("socks")
        if socks or options.get("http2") or limits.max_connections is not None:
            versions = {name: options[name] for name in ("http1", "http2") if name in options}
            verify = context or default_ssl_context(trust_env)
            return StockTransport(verify=verify, limits=limits, proxy=proxy, **versions)
        max_idle, idle_expiry = limits.max_keepalive_connections, limits.keepalive_expiry
        return Transport(
            ssl_context=context,
            proxy=proxy,
            trust_env=trust_env,
            max_idle=sys.maxsize if max_idle is None else max_idle,
            idle_expiry=math.inf if idle_expiry is None else idle_expiry,
        )

    proxy, mounts = options.get("proxy"), options.get("mounts") or {}
    if proxy and not mounts:  # There is no route to choose, so streams can pass httpx by.
        return {"transport": through(proxy), "proxy": None}
    proxies = {"all://": proxy} if proxy else proxies_from_environment() if trust_env else {}
    routes = {pattern: through(proxy) if proxy else None for pattern, proxy in proxies.items()}
    return {"transport": through(None), "mounts": routes | dict(mounts), "proxy": None}
