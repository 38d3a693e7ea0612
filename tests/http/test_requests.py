"""What is sent, through our client and through stock ones."""

import httpx
import pytest

from tests.support import data_of
from trio_sse import (
    BadStatus,
    ConnectFailed,
    Event,
    JsonLinesDecoder,
    Source,
    SseDecoder,
    open_client,
    open_stream,
)
from trio_sse.testing import ScriptedServer, Stall, Status


async def request_for(client, path="", **options):
    server = ScriptedServer([Event("a")])
    async with server.listen() as url, open_stream(url + path, client=client, **options) as stream:
        assert await data_of(stream) == ["a"]
    return server.requests[0]


async def test_the_default_request(client):
    request = await request_for(client)
    assert request.method == "GET"
    assert request.headers["accept"] == "text/event-stream"
    assert request.headers["cache-control"] == "no-cache"


async def test_options(client):
    headers = httpx.Headers({"Accept": "a/b", "X-Key": " k "})
    options = {"json": {"q": "é"}, "params": {"b": 2}, "headers": headers, "auth": ("u", "p")}
    request = await request_for(client, "path?a=1", **options)
    assert (request.method, request.url.raw_path) == ("POST", b"/path?a=1&b=2")
    assert request.json() == {"q": "é"}
    assert (request.headers["accept"], request.headers["x-key"]) == ("a/b", "k")
    assert request.headers["authorization"] == "Basic dTpw"


async def test_the_clients_own_settings_apply(make_client):
    server = ScriptedServer([Event("a")])
    async with (
        server.listen() as url,
        make_client(base_url=url, params={"k": 1}, headers={"x-a": "b"}) as client,
        open_stream(Source("/feed?q=2"), client=client, content="body"),
    ):
        request = server.requests[0]
    assert (request.method, request.url.path, request.headers["x-a"]) == ("POST", "/feed", "b")
    assert dict(request.url.params) == {"k": "1", "q": "2"}


SIGNED = "topic=a&q=a%20b+c&raw=%FF%2f&flag&&empty=&list=a,b:c/d[0]"


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("content", [None, "body"])
@pytest.mark.parametrize(
    ("clients", "params", "added"),
    [
        (None, None, ""),
        (None, {"topic": []}, ""),
        (None, {"topic": ["b", "c"]}, "&topic=b&topic=c"),
        ({"key": "k", "topic": "default", "n": 1}, {"n": 2}, "&key=k&n=2"),
        ({"key": "k"}, None, "&key=k"),
    ],
)
async def test_params_leave_the_urls_query_as_it_is(
    clients, params, added, content, relative, make_client
):
    server = ScriptedServer([Event("a")])
    async with server.listen() as url, make_client(base_url=url + "v1", params=clients) as client:
        target = ("" if relative else url + "v1") + f"/feed?{SIGNED}"
        async with open_stream(target, client=client, params=params, content=content):
            assert server.requests[0].url.raw_path.decode() == f"/v1/feed?{SIGNED}{added}"


async def test_the_clients_read_timeout_does_not_end_a_quiet_stream(make_client):
    async with (
        ScriptedServer([Stall(0.1), Event("a")]).listen() as url,
        make_client(timeout=(5, 0.01, 5, 5)) as client,
        open_stream(url, client=client) as stream,
    ):
        assert await data_of(stream) == ["a"]


@pytest.mark.parametrize(
    ("content_type", "decoder", "data"),
    [
        ("Text/Event-Stream; charset=latin-1;", None, ["é"]),
        ("application/x-ndjson", None, ["data: é"]),
        ("application/json", JsonLinesDecoder, ["data: é"]),
        ("text/plain", SseDecoder, ["é"]),
    ],
)
async def test_the_framing(content_type, decoder, data, client):
    server = ScriptedServer([Status(200, {"Content-Type": content_type}), "data: é\n\n"])
    async with server.listen() as url, open_stream(url, client=client, decoder=decoder) as stream:
        assert await data_of(stream) == data


async def test_no_content_is_an_empty_stream(client):
    async with ScriptedServer([Status(204)]).listen() as url, open_stream(url, client=client) as s:
        assert await data_of(s) == []


@pytest.mark.parametrize(
    ("status", "method"), [(301, "GET"), (302, "GET"), (303, "GET"), (307, "POST"), (308, "POST")]
)
async def test_a_redirect_within_the_origin_keeps_credentials(status, method, client):
    server = ScriptedServer([Status(status, {"location": "/next"}), Stall()], [Event("a")])
    options = {"json": 1, "auth": ("u", "p"), "headers": {"x-key": "k"}}
    async with server.listen() as url, open_stream(url, client=client, **options) as stream:
        assert await data_of(stream) == ["a"]
    second = server.requests[1]
    assert (second.method, second.body) == (method, b"1" if method == "POST" else b"")
    assert {"authorization", "x-key"} <= set(second.headers)


@pytest.mark.parametrize("auth", [None, ("caller", "secret")])
async def test_a_redirect_to_another_origin_carries_no_credentials(auth, make_client):
    other = ScriptedServer([Status(302, {"location": "/again"})], [Event("a")])
    own = {"headers": {"x-client": "secret"}, "cookies": {"c": "secret"}, "auth": ("u", "secret")}
    async with (
        other.listen() as other_url,
        ScriptedServer([Status(307, {"location": other_url})]).listen() as url,
        make_client(**own) as client,
        open_stream(url, client=client, headers={"x-api-key": "secret"}, auth=auth) as stream,
    ):
        assert await data_of(stream) == ["a"]
    for request in other.requests:
        assert set(request.headers) == {"host", "accept", "accept-encoding", "cache-control"}


@pytest.mark.parametrize("location", ["https:feed", "http://xn--/", "http://u:secret/x@h/"])
async def test_a_redirect_to_an_invalid_url(location):
    server = ScriptedServer([Status(302, {"location": location})])
    async with server.client() as client:
        with pytest.raises(ConnectFailed, match=r"redirected to an invalid URL; check the server$"):
            async with open_stream(server.url, client=client):
                pass


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_refusal_after_a_redirect_says_whether_credentials_were_dropped(elsewhere, client):
    async with ScriptedServer([Status(401)]).listen() as other:
        redirect = [Status(302, {"location": other if elsewhere else "/next"})]
        async with ScriptedServer(redirect, [Status(401)]).listen() as url:
            advice = "dropped any credentials" if elsewhere else "check the credentials"
            with pytest.raises(BadStatus, match=advice) as caught:
                async with open_stream(url + "?key=secret", client=client, auth=("u", "p")):
                    pass
    assert "secret" not in str(caught.value)


async def test_a_client_that_was_told_not_to_follow_redirects():
    server = ScriptedServer([Status(302, {"location": "/next"})])
    async with server.listen() as url, open_client(follow_redirects=False) as client:
        with pytest.raises(BadStatus, match="does not follow redirects") as caught:
            async with open_stream(url, client=client):
                pass
    assert (caught.value.status_code, caught.value.headers["location"]) == (302, "/next")


@pytest.mark.parametrize("limit", [0, 2, 25])
async def test_the_clients_limit_on_redirects(limit, make_client):
    server = ScriptedServer(lambda request: [Status(302, {"location": "/"})])
    async with server.listen() as url, make_client(max_redirects=limit) as client:
        with pytest.raises(ConnectFailed, match=f"more than {limit} times"):
            async with open_stream(url, client=client):
                pass
    assert len(server.requests) == limit + 1


async def test_a_redirect_loop(client):
    server = ScriptedServer(lambda request: [Status(302, {"location": "/"})])
    async with server.listen() as url:
        with pytest.raises(ConnectFailed, match="redirected"):
            async with open_stream(url, client=client):
                pass
    assert len(server.requests) == 21


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"x-key": "secret\r\nx-other: 1"}},
        {"headers": {"x-key: secret": "1"}},
        {"method": "GET / HTTP/1.1"},
        {"json": 1, "content": b"secret"},
        {"decoder": SseDecoder()},
        {"url": "ftp://u:secret@host/"},
        {"url": "http://u:secret/@host/"},
    ],
)
def test_a_source_that_cannot_be_sent(options):
    with pytest.raises((ValueError, TypeError)) as caught:
        Source(**{"url": "http://host/", **options})
    assert "secret" not in str(caught.value)


def test_a_sources_repr_has_no_secrets():
    source = Source("https://u:secret@host/feed?k=secret", headers={"a": "secret"}, json="secret")
    assert repr(source) == "<Source POST https://host/feed>"


async def test_a_cookie_that_is_not_ascii_goes_back_when_resuming(client):
    head = Status(200, {"set-cookie": "name=zoë"})
    server = ScriptedServer([head, "retry: 1\nid: 1\ndata: a\n\n"], [Status(204)])
    async with server.listen() as url, open_stream(url, client=client) as stream:
        assert [event.data async for event in stream] == ["a"]
    headers = server.requests[1].headers
    assert (headers["cookie"], headers["accept-encoding"]) == ("name=zoë", "gzip, deflate")
