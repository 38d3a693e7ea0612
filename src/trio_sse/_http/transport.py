"""An httpx transport made for streams."""

import functools
import os
import ssl

import httpx
import trio

from .body import within
from .connection import Connection
from .dialer import Dialer
from .exchange import Exchange
from .http11 import request_head
from .pool import Origin, Pool
from .proxies import ProxyLike, as_proxy
from .tls import start_tls
from .tunnel import DEFAULT_PORTS, HttpProxy

ANSWER = "trio_sse.answer"
"""A request's extension: the response that it has already had, for httpx to follow up."""

_FORWARDED: Origin = "http", "", 0, ""  # One connection to a proxy serves any http origin.
_SAFE_METHODS = {"GET", "HEAD", "OPTIONS"}


def default_ssl_context(trust_env: bool = True) -> ssl.SSLContext:
    """Return httpx's default context, built once: loading the authorities takes many ms."""
    return _ssl_context(trust_env, os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))


@functools.lru_cache(maxsize=4)
def _ssl_context(trust_env: bool, *cache_key: str | None) -> ssl.SSLContext:
    return httpx.create_ssl_context(trust_env=trust_env)


class Transport(httpx.AsyncBaseTransport):
    """HTTP/1.1 for Trio, with no cap on connections. Most programs get one from `open_client`.

    A body is handed up as one chunk for all that has arrived. Up to `max_idle` connections are
    kept for `idle_expiry` seconds: a little less than the 5 after which many servers close them.
    Every request goes through `proxy`, if that is given: an http:// or https:// one.
    Raises httpx's own errors. Cancelling a request closes its connection.
    """

    def __init__(
        self,
        *,
        ssl_context: ssl.SSLContext | None = None,
        proxy: ProxyLike | None = None,
        trust_env: bool = True,
        max_idle: int = 256,
        idle_expiry: float = 4.0,
    ) -> None:
        self._ssl_context = ssl_context
        self._proxy = None if proxy is None else HttpProxy(as_proxy(proxy))
        self._trust_env = trust_env
        self._dialer = Dialer()
        self._pool = Pool(max_idle, idle_expiry)
        self._active: dict[Exchange, Origin] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send `request`, and return once the response's headers have arrived."""
        if ANSWER in request.extensions:
            answer: httpx.Response = request.extensions.pop(ANSWER)
            return answer
        url = request.url
        if url.scheme not in DEFAULT_PORTS:
            raise httpx.UnsupportedProtocol("the URL must start with http:// or https://")
        if self._proxy and url.scheme == "http":
            head, origin = self._proxy.forwarding_head(request), _FORWARDED
        else:
            head = request_head(request)
            host = url.raw_host.decode()
            port = DEFAULT_PORTS[url.scheme] if url.port is None else url.port
            origin = url.scheme, host, port, request.extensions.get("sni_hostname") or host

        await trio.lowlevel.checkpoint_if_cancelled()
        pooled = self._pool.take(origin)
        while True:
            timeout = request.extensions.get("timeout", {}).get("connect")
            connection = pooled or await within(timeout, httpx.ConnectTimeout, self._open(origin))
            exchange = Exchange(connection, request, self._release)
            self._active[exchange] = origin
            try:
                return await exchange.start(head, request)
            except BaseException as error:
                exchange.close()
                # The server may have closed an idle connection just as the request went out.
                # It may also have acted on it, so only a harmless request is sent again.
                closed = isinstance(error, httpx.ReadError | httpx.RemoteProtocolError)
                harmless = request.method in _SAFE_METHODS
                if not (pooled and closed and harmless and not exchange.parser.started):
                    raise
                pooled = None

    async def aclose(self) -> None:
        """Close every connection, in use or idle, without blocking."""
        self._pool.close()
        for exchange in list(self._active):
            exchange.close()

    async def _open(self, origin: Origin) -> Connection:
        scheme, host, port, hostname = origin
        try:
            proxy, dialer = self._proxy, self._dialer
            if scheme == "http":
                return await (proxy.connect(dialer) if proxy else dialer.connect(host, port))
            context = self._ssl_context or default_ssl_context(self._trust_env)
            opening = proxy.tunnel(dialer, host, port) if proxy else dialer.connect(host, port)
            return await start_tls(await opening, context, hostname)
        except (OSError, UnicodeError, OverflowError) as error:
            raise httpx.ConnectError(str(error)) from error

    def _release(self, exchange: Exchange, reusable: bool) -> None:
        origin = self._active.pop(exchange)
        if reusable:
            self._pool.put(origin, exchange.connection)
        else:
            exchange.connection.close()
