"""Where `open_client` goes around httpx, it must still behave as a stock client does."""

import httpx
import pytest

from tests.support import data_of
from trio_sse import Event, open_client, open_reader, open_stream, sse_events
from trio_sse.testing import ScriptedServer


def route(name):
    return ScriptedServer(lambda request: [Event(name)])


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({}, {}),
        ({"HTTP_PROXY": "http://{a}"}, {}),
        ({"http_proxy": "{a}"}, {}),
        ({"HTTP_PROXY": "{a}", "http_proxy": "{b}"}, {}),
        ({"HTTP_PROXY": ""}, {}),
        ({"HTTPS_PROXY": "{a}"}, {}),
        ({"ALL_PROXY": "{a}"}, {}),
        ({"ALL_PROXY": "{a}", "HTTP_PROXY": "{b}"}, {}),
        ({"HTTP_PROXY": "{a}"}, {"trust_env": False}),
        ({"HTTP_PROXY": "{a}"}, {"http2": True}),
        ({"HTTP_PROXY": "{a}", "NO_PROXY": "*"}, {"proxy": "http://{b}"}),
        ({"HTTP_PROXY": "{a}"}, {"mounts": {"http://localhost": None}}),
        *(
            ({"HTTP_PROXY": "{a}", "NO_PROXY": exempt}, {})
            for exempt in [
                *["*", "x.test, *", "localhost", "LOCALHOST", ".localhost", "host", "::1"],
                *["127.0.0.1", "127.0.0.1/8", "127.0.0.0/8", "x.test, 127.0.0.1,", "{origin}"],
                *["127.0.0.1:1", "http://localhost", "https://localhost"],
            ]
        ),
    ],
    ids=str,
)
async def test_proxies_are_chosen_as_by_a_stock_client(variables, options, monkeypatch, tls):
    async def routes(make_client):
        taken = []
        async with make_client(verify=tls.client, **options) as client:
            for host in "127.0.0.1", "localhost":
                async with open_stream(url.replace("127.0.0.1", host), client=client) as stream:
                    taken += await data_of(stream)
        return taken

    async with route("origin").listen() as url, route("a").listen() as a, route("b").listen() as b:
        places = {"origin": url, "a": a, "b": b}
        places = {name: httpx.URL(place).netloc.decode() for name, place in places.items()}
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(**places))
        if "proxy" in options:
            options = {"proxy": options["proxy"].format(**places)}
        assert await routes(open_client) == await routes(httpx.AsyncClient)


class Shouting(httpx.AsyncByteStream):
    def __init__(self, stream):
        self._stream = stream

    async def __aiter__(self):
        async for chunk in self._stream:
            yield chunk.replace(b"hello", b"HELLO")

    async def aclose(self):
        await self._stream.aclose()


WRAPPERS = {
    "a class of its own": Shouting,
    "a generator in httpx's class": lambda s: (
        httpx.Response(200, content=aiter(Shouting(s))).stream
    ),
    "other bytes": lambda stream: httpx.ByteStream(b"data: HELLO\n\n"),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
async def test_a_stream_that_a_hook_wrapped_is_not_bypassed(wrap):
    async def hook(response):
        response.stream = wrap(response.stream)

    async with (
        route("hello").listen() as url,
        open_client(event_hooks={"response": [hook]}) as client,
    ):
        async with open_stream(url, client=client) as stream:
            assert await data_of(stream) == ["HELLO"]
        async with client.stream("GET", url) as response, open_reader(response) as stream:
            assert await data_of(stream) == ["HELLO"]
        async with client.stream("GET", url) as response:
            assert [payload async for payload in sse_events(response)] == ["HELLO"]
