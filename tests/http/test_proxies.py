"""Streams through a small proxy on the loopback interface."""

import base64
import contextlib
import functools
import traceback

import httpx
import pytest
import trio

from tests.support import data_of, free_port
from trio_sse import BadStatus, ConnectFailed, Event, open_client, open_stream
from trio_sse._http.exchange import exchange_of
from trio_sse.testing import ScriptedServer, Stall

PASSWORD = "hunter2"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
SCHEMES = pytest.mark.parametrize("scheme", ["http", "https"])


class Proxy:
    """Passes a connection on to the port that its first request names, or gives `answer`."""

    def __init__(self, answer=None):
        self.answer, self.heads = answer, []

    @contextlib.asynccontextmanager
    async def listen(self, context=None):
        async with trio.open_nursery() as nursery:
            serve = functools.partial(trio.serve_tcp, host="127.0.0.1")
            (listener,) = await nursery.start(serve, functools.partial(self.serve, context), 0)
            scheme = "https" if context else "http"
            yield f"{scheme}://me:{PASSWORD}@127.0.0.1:{listener.socket.getsockname()[1]}"
            nursery.cancel_scope.cancel()

    async def serve(self, context, client):
        if context:
            client = trio.SSLStream(client, context, server_side=True, https_compatible=True)
        with contextlib.suppress(trio.BrokenResourceError):
            head = await client.receive_some()
            self.heads.append(head.decode())
            if self.answer is not None:
                return await client.send_all(self.answer)
            method, target, _ = head.decode().split(" ", 2)
            port = httpx.URL(f"//{target}" if method == "CONNECT" else target).port
            async with await trio.open_tcp_stream("127.0.0.1", port) as origin:
                if method == "CONNECT":
                    await client.send_all(b"HTTP/1.0 200 Connection established\r\n\r\n")
                else:
                    await origin.send_all(head)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(pipe, client, origin, nursery.cancel_scope)
                    nursery.start_soon(pipe, origin, client, nursery.cancel_scope)


async def pipe(source, sink, scope):
    with contextlib.suppress(trio.BrokenResourceError):
        async for chunk in source:
            await sink.send_all(chunk)
    scope.cancel()


@SCHEMES
@pytest.mark.parametrize("secure_proxy", [False, True])
async def test_streams_share_a_connection_and_hang_up(scheme, secure_proxy, tls):
    large = Event("x" * 300_000)
    proxy, origin = Proxy(), ScriptedServer([large], [Event("a"), Stall(0.02), Event("b"), Stall()])
    async with (
        origin.listen(ssl_context=tls.server if scheme == "https" else None) as url,
        proxy.listen(tls.server if secure_proxy else None) as via,
    ):
        via = httpx.Proxy(
            via, headers={"x-team": "7"}, ssl_context=(secure_proxy and tls.client) or None
        )
        async with open_client(proxy=via, verify=tls.client) as client:
            async with open_stream(f"{url}feed?a=%20#part", client=client) as stream:
                assert await data_of(stream) == [large.data]
            async with open_stream(url, client=client) as stream:
                assert exchange_of(stream.response)
                assert [(await stream.receive()).data for _ in "ab"] == ["a", "b"]
            await origin.wait_hang_up(1)

    (head,) = proxy.heads
    authority = httpx.URL(url).netloc.decode()
    start = f"CONNECT {authority}" if scheme == "https" else f"GET {url}feed?a=%20"
    assert head.startswith(f"{start} HTTP/1.1\r\nHost: {authority}\r\n")
    assert f"Proxy-Authorization: Basic {BASIC}\r\nx-team: 7\r\n" in head
    if scheme == "https":
        assert not {"proxy-authorization", "x-team"} & set(origin.requests[0].headers)


@SCHEMES
async def test_a_variables_proxy_is_served_by_our_transport(scheme, tls, monkeypatch):
    proxy, origin = Proxy(), ScriptedServer([Event("a")])
    async with (
        origin.listen(ssl_context=tls.server if scheme == "https" else None) as url,
        proxy.listen() as via,
    ):
        monkeypatch.setenv(f"{scheme}_proxy", via)
        async with open_client(verify=tls.client) as client, open_stream(url, client=client) as s:
            assert exchange_of(s.response)
            assert await data_of(s) == ["a"]
    assert BASIC in proxy.heads[0]


async def failure_through(proxy, url, kind=ConnectFailed, **options):
    async with open_client(proxy=proxy, **options) as client:
        with pytest.raises(kind) as caught:
            async with open_stream(url, client=client):
                pass
    shown = "".join(traceback.format_exception(caught.value))
    assert PASSWORD not in shown
    assert BASIC not in shown
    return caught.value


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (f"HTTP/1.1 407 {BASIC}\r\n\r\n{PASSWORD}", "407 Proxy Auth.* wants valid credentials"),
        ("HTTP/1.1 403 No\r\ncontent-length: 9\r\n\r\n", "403 Forbidden.* refused the tunnel"),
        (f"{BASIC}\r\n\r\n", "gave no HTTP answer"),
        ("", "gave no HTTP answer"),
    ],
)
async def test_a_refused_tunnel(answer, words):
    async with Proxy(answer.encode()).listen() as via:
        error = await failure_through(via, f"https://127.0.0.1:{free_port()}")
    with pytest.raises(ConnectFailed, match=words):
        raise error


async def test_a_407_for_a_forwarded_request():
    async with Proxy(b"HTTP/1.1 407 No\r\ncontent-length: 0\r\n\r\n").listen() as via:
        error = await failure_through(via, f"http://127.0.0.1:{free_port()}", BadStatus)
    assert error.status_code == 407


@SCHEMES
async def test_a_proxy_that_is_down_is_named(scheme):
    place = f"127.0.0.1:{free_port()}"
    error = await failure_through(f"http://me:{PASSWORD}@{place}", f"{scheme}://{place}")
    assert f"the proxy at {place} cannot be reached" in str(error)


async def test_both_certificates_are_checked(tls):
    async with ScriptedServer([]).listen(ssl_context=tls.server) as url:
        async with Proxy().listen(tls.server) as via:
            assert not (await failure_through(via, url, verify=tls.client)).retryable
        async with Proxy().listen() as via:
            assert not (await failure_through(via, url)).retryable


@pytest.mark.parametrize(
    "url", [f"http://me:{PASSWORD}/x@localhost", f"ftp://{PASSWORD}@localhost"]
)
def test_an_invalid_proxy_is_not_quoted(url):
    with pytest.raises(ValueError, match="percent-encoded") as caught:
        open_client(proxy=url)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
