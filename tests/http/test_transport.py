import os
import socket
import ssl

import httpx
import pytest
import trio

from tests.support import data_of, data_until_failure, free_port, source_of
from trio_sse import BadStatus, ConnectFailed, ConnectionLost, Event, open_client, open_stream
from trio_sse.testing import Raw, ScriptedServer, Stall, Status

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
BODY = b"data: a\n\ndata: b\n\n"
CHUNKED = HEAD + b"Transfer-Encoding: Chunked\r\n\r\n12;x=y\r\n" + BODY + b"\r\n0\r\nx: y\r\n\r\n"
RESPONSES = {
    "chunked": CHUNKED,
    "length": HEAD + b"Content-Length: 18\r\n\r\n" + BODY,
    "until close": HEAD + b"\r\n" + BODY,
    "HTTP/1.0 with bare LFs": b"HTTP/1.0 200 OK\nContent-Type: text/event-stream\n\n" + BODY,
    "after 1xx": b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\na: b\r\n\r\n" + CHUNKED,
    "junk after the end": CHUNKED + b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\ndata: c\n\n",
}


async def read(url, client=None, **options):
    async with open_stream(url, client=client, **options) as stream:
        return await data_of(stream)


@pytest.mark.parametrize("response", RESPONSES.values(), ids=RESPONSES)
async def test_body_framings_whole_and_byte_by_byte(response):
    async with ScriptedServer([Raw(response)]).listen() as url:
        assert await read(url) == ["a", "b"]
    async with ScriptedServer([Raw(bytes([byte])) for byte in response]).client() as client:
        assert await read(url, client) == ["a", "b"]


async def test_it_serves_ordinary_requests_on_one_connection():
    server = ScriptedServer([b"one"], [Status(204)], [b"three"])
    async with server.listen() as url, open_client() as client:
        assert (await client.get(url)).text == "one"
        assert (await client.put(url, content=source_of(b"ab", b"", b"c"))).status_code == 204
        assert (await client.post(url, files={"f": b"content"})).text == "three"
    assert server.requests[1].body == b"abc"
    assert [request.connection for request in server.requests] == [0, 0, 0]


async def test_head_has_no_body():
    async with ScriptedServer(
        [Raw(HEAD + b"content-length: 5\r\n\r\n"), Stall()]
    ).client() as client:
        assert (await client.head("http://x/")).content == b""


@pytest.mark.parametrize("script", [[Stall(60), Status(200)], [b"start", Stall()]])
async def test_a_read_timeout_holds_for_ordinary_requests(script, autojump_clock):
    async with ScriptedServer(script).client(timeout=5) as client:
        with pytest.raises(httpx.ReadTimeout):
            await client.get("http://x/")


@pytest.mark.parametrize(
    "headers", [{"a": "b\r\nc: d"}, {"a b": "c"}, {"content-length": "1"}, {"content-length": "9"}]
)
async def test_a_request_that_would_be_misread_is_not_sent(headers):
    server = ScriptedServer()
    async with server.client() as client:
        with pytest.raises(httpx.LocalProtocolError):
            await client.post(server.url, headers=headers, content=b"abc")


@pytest.mark.parametrize("secure", [False, True])
async def test_a_pooled_connection_that_the_server_closed(secure, tls):
    server = ScriptedServer([Raw(CHUNKED)], [Event("c")])
    async with (
        server.listen(ssl_context=tls.server if secure else None) as url,
        open_client(verify=tls.client) as client,
    ):
        await read(url, client)
        await trio.testing.wait_all_tasks_blocked(0.01)
        assert await read(url, client, json={}) == ["c"]


async def test_only_a_get_is_sent_again_when_a_pooled_connection_closes_under_it():
    server = ScriptedServer([], [Raw(b"")], [Event("a")], [Raw(b"")])
    async with server.client() as client:
        await read(server.url, client)
        assert await read(server.url, client) == ["a"]
        with pytest.raises(ConnectFailed):
            await read(server.url, client, json={})
    assert [request.connection for request in server.requests] == [0, 0, 1, 1]


async def test_idle_connections_expire(autojump_clock):
    server = ScriptedServer([], [], [])
    async with server.client() as client:
        for pause in 0, 3, 5:
            await trio.sleep(pause)
            await read(server.url, client)
    assert [request.connection for request in server.requests] == [0, 0, 1]


async def test_connections_are_not_capped():
    async def hold(url, client):
        async with open_stream(url, client=client):
            await server.wait_request(149)

    server = ScriptedServer(lambda request: [Stall()])
    async with server.listen() as url, open_client() as client, trio.open_nursery() as nursery:
        for _ in range(150):
            nursery.start_soon(hold, url, client)
    assert len({request.connection for request in server.requests}) == 150


async def test_closing_the_client_breaks_its_streams():
    async with ScriptedServer([Stall()]).listen() as url, trio.open_nursery() as nursery:
        client = open_client()
        async with open_stream(url, client=client) as stream:
            nursery.start_soon(client.aclose)
            await data_until_failure(stream, ConnectionLost)


async def test_tls_without_close_notify_is_a_cut_only_if_nothing_else_ends_the_body(tls):
    server = ScriptedServer([Raw(CHUNKED)], [Raw(RESPONSES["until close"])])
    async with (
        server.listen(ssl_context=tls.server) as url,
        open_client(verify=tls.client) as client,
    ):
        assert await read(url, client) == ["a", "b"]
        async with open_stream(url, client=client) as stream:
            seen, error = await data_until_failure(stream, ConnectionLost)
    assert seen == ["a", "b"]
    assert "close_notify" in str(error)


async def serve_once(handler, context, nursery):
    (listener,) = await trio.open_ssl_over_tcp_listeners(0, context, host="127.0.0.1")

    async def serve():
        async with listener, await listener.accept() as stream:
            await stream.receive_some()
            await handler(stream)

    nursery.start_soon(serve)
    return f"https://127.0.0.1:{listener.transport_listener.socket.getsockname()[1]}/"


async def test_close_notify_ends_the_body_while_the_socket_stays_open(tls, nursery):
    async def handler(stream):
        await stream.send_all(RESPONSES["until close"])
        with pytest.raises(trio.BrokenResourceError):
            await stream.unwrap()

    async with open_client(verify=tls.client) as client:
        assert await read(await serve_once(handler, tls.server, nursery), client) == ["a", "b"]


async def test_a_large_request_body_over_tls(tls):
    server, body = ScriptedServer([Event("a")]), os.urandom(20_000_000)
    async with (
        server.listen(ssl_context=tls.server) as url,
        open_client(verify=tls.client) as client,
    ):
        assert await read(url, client, content=body) == ["a"]
    assert server.requests[0].body == body


async def test_an_answer_that_comes_before_the_body_is_sent(tls, nursery):
    async def handler(stream):
        await stream.send_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")

    url = await serve_once(handler, tls.server, nursery)
    async with open_client(verify=tls.client) as client:
        with pytest.raises(BadStatus, match="413"):
            await read(url, client, content=bytes(50_000_000))


async def test_a_client_certificate(tls):
    server_context, context = (
        ssl.SSLContext(p) for p in (ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT)
    )
    for side in server_context, context:
        tls.certificate.configure_cert(side)
        tls.authority.configure_trust(side)
    server_context.verify_mode = ssl.CERT_REQUIRED
    async with ScriptedServer([Event("a")]).listen(ssl_context=server_context) as url:
        async with open_client(verify=tls.client) as client:
            with pytest.raises(ConnectFailed):
                await read(url, client)
        async with open_client(verify=context) as client:
            assert await read(url, client) == ["a"]


async def test_verify_false_and_the_certificate_variable(tls, monkeypatch):
    async with ScriptedServer([Event("a")], [Event("b")]).listen(ssl_context=tls.server) as url:
        async with open_client(verify=False) as client:
            assert await read(url, client) == ["a"]
        with tls.authority.cert_pem.tempfile() as path:
            monkeypatch.setenv("SSL_CERT_FILE", path)
            assert await read(url) == ["b"]


async def test_ipv6(tls):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    server = ScriptedServer([Event("a")])
    async with (
        server.listen(host="::1", ssl_context=tls.server) as url,
        open_client(verify=tls.client) as client,
    ):
        assert await read(url, client) == ["a"]
    assert server.requests[0].headers["host"].startswith("[::1]:")


async def test_the_proxy_variables(monkeypatch):
    proxy, origin = ScriptedServer([Event("proxied"), Stall()]), ScriptedServer([Event("direct")])
    async with proxy.listen(), origin.listen():
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        async with open_stream(origin.url) as stream:
            assert (await stream.receive()).data == "proxied"
        assert (await proxy.wait_hang_up()).url == origin.url
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert await read(origin.url) == ["direct"]
