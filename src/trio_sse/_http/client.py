"""The client that streams share."""

import math
import sys
from typing import Any

import httpx

from .transport import Transport, default_ssl_context

_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=256, keepalive_expiry=4.0)
_TIMEOUT = httpx.Timeout(30.0, read=None)


def open_client(**httpx_options: Any) -> httpx.AsyncClient:
    """Return an `httpx.AsyncClient` on `Transport`, to enter with `async with` and share.

    It takes httpx's options, but by default has no cap on connections, no read time-out, and
    30 seconds for the other time-outs. Proxied requests, `http2=True` and `limits` with a
    `max_connections` are served by httpx's own transport. Nothing is connected yet.
    """
    return _Client(**{"limits": _LIMITS, "timeout": _TIMEOUT, **httpx_options})


def is_all_ours(client: httpx.AsyncClient) -> bool:
    """Whether every request of this client goes straight to `Transport`."""
    direct = isinstance(getattr(client, "_transport", None), Transport)
    return direct and not getattr(client, "_mounts", True)


class _Cookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        # Finding none the usual way costs a sixth of opening a stream.
        if "set-cookie" in response.headers:
            super().extract_cookies(response)


class _Client(httpx.AsyncClient):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._cookies = _Cookies(self.cookies.jar)

    # Passing `transport=` would make httpx ignore the proxy variables, hence these two hooks.

    def _init_transport(self, *args: Any, **options: Any) -> httpx.AsyncBaseTransport:
        limits = options["limits"]
        if options["transport"] or options["http2"] or limits.max_connections is not None:
            return super()._init_transport(*args, **options)
        tls = {name: options[name] for name in ("verify", "cert", "trust_env")}
        max_idle, idle_expiry = limits.max_keepalive_connections, limits.keepalive_expiry
        return Transport(
            ssl_context=None if _has_default_tls(options) else httpx.create_ssl_context(**tls),
            trust_env=options["trust_env"],
            max_idle=sys.maxsize if max_idle is None else max_idle,
            idle_expiry=math.inf if idle_expiry is None else idle_expiry,
        )

    def _init_proxy_transport(self, *args: Any, **options: Any) -> httpx.AsyncBaseTransport:
        if _has_default_tls(options):
            options["verify"] = default_ssl_context(options["trust_env"])
        return super()._init_proxy_transport(*args, **options)


def _has_default_tls(options: dict[str, Any]) -> bool:
    return options["verify"] is True and not options["cert"]
