"""Speaking to an HTTP proxy: it forwards an http request, and opens a tunnel for an https one."""

import base64
import functools
import ssl

import httpx

from .connection import Connection
from .dialer import Dialer
from .exchange import NO_BODY
from .http11 import ResponseParser, request_head
from .tls import start_tls

DEFAULT_PORTS = {"http": 80, "https": 443}


class HttpProxy:
    """No error from here quotes the credentials or the proxy's answer, which may echo them."""

    def __init__(self, proxy: httpx.Proxy) -> None:
        url = proxy.url
        if url.scheme not in DEFAULT_PORTS:
            raise ValueError("Transport takes an http:// or https:// proxy; open_client has SOCKS")
        if proxy.ssl_context and url.scheme == "http":
            raise ValueError("a proxy's ssl_context needs its URL to start with https://")
        self._proxy = proxy
        self._host = url.raw_host.decode()
        self._port = DEFAULT_PORTS[url.scheme] if url.port is None else url.port
        self._name = f"the proxy at {_authority(self._host, self._port)}"
        self._fields = proxy.headers.raw
        if proxy.raw_auth and "proxy-authorization" not in proxy.headers:
            credentials = b"Basic " + base64.b64encode(b":".join(proxy.raw_auth))
            self._fields = [(b"Proxy-Authorization", credentials), *self._fields]

    def forwarding_head(self, request: httpx.Request) -> bytes:
        """Return the head of an http request, with the whole URL as its target."""
        url = request.url
        target = b"http://" + url.netloc + request.extensions.get("target", url.raw_path)
        fields = [field for field in self._fields if field[0].decode() not in request.headers]
        return _head(request.method, target, [*request.headers.raw, *fields])

    async def connect(self, dialer: Dialer) -> Connection:
        try:
            connection = await dialer.connect(self._host, self._port)
            if self._proxy.url.scheme == "http":
                return connection
            return await start_tls(connection, self._proxy.ssl_context or _context(), self._host)
        except OSError as error:
            reason = f"{self._name} cannot be reached ({error.strerror or error})"
            raise OSError(error.errno, reason) from error

    async def tunnel(self, dialer: Dialer, host: str, port: int) -> Connection:
        """Return a connection whose other end is `host`. Raises `httpx.ProxyError` if refused."""
        target = _authority(host, port).encode()
        fields = (
            self._fields if "host" in self._proxy.headers else [(b"Host", target), *self._fields]
        )
        head = _head("CONNECT", target, fields)
        connection = await self.connect(dialer)
        try:
            self._check(await _status_of(connection, head))
        except BaseException:
            connection.close()
            raise
        return connection

    def _check(self, status: int) -> None:
        if not status:
            raise httpx.ProxyError(f"{self._name} gave no HTTP answer to the request for a tunnel")
        if not 200 <= status < 300:
            # The status comes first, as in httpx's own error.
            answer = f"{status} {httpx.codes.get_reason_phrase(status)}".strip()
            problem = "wants valid credentials" if status == 407 else "refused the tunnel"
            raise httpx.ProxyError(f"{answer}: {self._name} {problem}")


async def _status_of(connection: Connection, head: bytes) -> int:
    """Send `head`, and return the answer's status, or 0 if there is none."""
    parser = ResponseParser(expects_body=False)
    try:
        await connection.send_all(head)
        while not (parser.status or parser.error):
            await connection.wait_readable()
            if (data := connection.receive_nowait()) is not None:
                parser.feed(data)
    except OSError:
        return 0
    return parser.status


def _head(method: str, target: bytes, fields: list[tuple[bytes, bytes]]) -> bytes:
    extensions = {"target": target}
    return request_head(
        httpx.Request(method, "", headers=fields, stream=NO_BODY, extensions=extensions)
    )


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@functools.cache
def _context() -> ssl.SSLContext:
    """Trust for a proxy what httpx does: its usual authorities, and the system's."""
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    return context
