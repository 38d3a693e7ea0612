"""Each of httpx's options works for a stream on `open_client`, or raises."""

import inspect
import ssl

import httpx
import pytest
import trio

from tests.support import data_of
from trio_sse import BadStatus, ConnectFailed, Event, Transport, open_client, open_stream
from trio_sse.testing import ScriptedServer, Stall, Status


def greeter():
    return ScriptedServer(lambda request: [Event("a")])


async def read(url, client, **options):
    async with open_stream(url, client=client, **options) as stream:
        assert await data_of(stream) == ["a"]
        return stream.response


def test_httpx_has_no_option_that_is_not_tested():
    here = """
        auth base_url cert cookies default_encoding event_hooks follow_redirects headers http1
        limits max_redirects mounts params timeout transport verify
    """
    elsewhere = "http2 proxy trust_env app proxies"
    assert set(inspect.signature(httpx.AsyncClient).parameters) <= {*f"{here} {elsewhere}".split()}


async def mark(request):
    request.headers["x-mark"] = "hook"


@pytest.mark.parametrize(
    ("options", "name", "value"),
    [
        ({"auth": ("a", "b")}, "authorization", "Basic YTpi"),
        ({"headers": {"x-mark": "1"}}, "x-mark", "1"),
        ({"cookies": {"a": "b"}}, "cookie", "a=b"),
        ({"event_hooks": {"request": [mark]}}, "x-mark", "hook"),
    ],
)
async def test_options_that_add_a_header(options, name, value):
    async with (server := greeter()).listen() as url, open_client(**options) as client:
        await read(url, client)
    assert server.requests[0].headers[name] == value


async def test_base_url_and_params():
    async with (
        (server := greeter()).listen() as url,
        open_client(base_url=f"{url}v1", params={"key": "k"}) as client,
    ):
        await read("/feed?a=1", client)
    assert server.requests[0].url.raw_path == b"/v1/feed?a=1&key=k"


async def test_a_streams_response_has_default_encoding_and_elapsed():
    async with greeter().listen() as url, open_client(default_encoding="latin-1") as client:
        response = await read(url, client)
    assert response.encoding == "latin-1"
    assert response.elapsed.total_seconds() > 0


@pytest.mark.parametrize(
    ("options", "requests", "error"),
    [
        ({}, 21, ConnectFailed),
        ({"follow_redirects": True, "max_redirects": 2}, 3, ConnectFailed),
        ({"follow_redirects": False}, 1, BadStatus),
    ],
)
async def test_redirects(options, requests, error):
    server = ScriptedServer(lambda request: [Status(302, headers={"location": "/"})])
    async with server.listen() as url, open_client(**options) as client:
        with pytest.raises(error):
            await read(url, client)
    assert len(server.requests) == requests


async def test_the_connect_timeout():
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener, open_client(timeout=0.05) as client:  # Nobody answers the handshake.
        with pytest.raises(ConnectFailed, match="timed out"), trio.fail_after(5):
            await read(f"https://127.0.0.1:{listener.socket.getsockname()[1]}", client)


async def test_the_read_timeout_is_for_requests_that_are_not_streams():
    server = ScriptedServer(lambda request: [Stall(0.2), Event("a")])
    async with server.listen() as url, open_client(timeout=httpx.Timeout(5, read=0.05)) as client:
        await read(url, client)
        with pytest.raises(httpx.ReadTimeout):
            await client.get(url)


@pytest.mark.parametrize(
    ("limits", "connection"),
    [({}, 0), ({"max_keepalive_connections": 0}, 1), ({"keepalive_expiry": 0}, 1)],
)
async def test_limits_on_idle_connections(limits, connection):
    server = greeter()
    async with server.listen() as url, open_client(limits=httpx.Limits(**limits)) as client:
        await read(url, client)
        await read(url, client)
    assert server.requests[1].connection == connection


async def test_max_connections_and_the_pool_timeout():
    options = {"limits": httpx.Limits(max_connections=1), "timeout": httpx.Timeout(5, pool=0.05)}
    async with (
        ScriptedServer([Event("a"), Stall()]).listen() as url,
        open_client(**options) as client,
        open_stream(url, client=client),
    ):
        with pytest.raises(ConnectFailed, match="all in use"):
            await read(url, client)


@pytest.mark.parametrize("option", ["transport", "mounts"])
async def test_another_transport(option):
    headers = {"content-type": "text/event-stream"}
    mock = httpx.MockTransport(lambda _: httpx.Response(200, headers=headers, text="data: a\n\n"))
    given = mock if option == "transport" else {"http://": mock}
    async with (
        ScriptedServer([Event("b")]).listen() as url,
        open_client(**{option: given}) as client,
    ):
        await read(url, client)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("verify", ["path", False])
async def test_verify_and_cert(verify, tls, tmp_path):
    authority, cert = str(tmp_path / "authority.pem"), str(tmp_path / "client.pem")
    tls.authority.cert_pem.write_to_path(authority)
    tls.certificate.private_key_and_cert_chain_pem.write_to_path(cert)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority)
    context.verify_mode = ssl.CERT_REQUIRED
    tls.certificate.configure_cert(context)
    async with (
        greeter().listen(ssl_context=context) as url,
        open_client(verify=verify and authority, cert=cert) as client,
    ):
        await read(url, client)


@pytest.mark.parametrize(
    "option",
    [
        {"verify": False},
        {"cert": "a"},
        {"http1": True},
        {"http2": True},
        {"limits": httpx.Limits()},
    ],
    ids=str,
)
def test_what_a_given_transport_would_ignore_raises(option):
    with pytest.raises(ValueError, match="no effect beside transport="):
        open_client(transport=Transport(), **option)


def test_no_protocol_raises():
    with pytest.raises(ValueError, match="http2=True"):
        open_client(http1=False)


@pytest.mark.parametrize("name", ["app", "proxies", "retries"])
def test_an_unknown_option_raises(name):
    with pytest.raises(TypeError, match=name):
        open_client(**{name: None})
