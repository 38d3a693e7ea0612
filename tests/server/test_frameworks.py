"""What a route can do with a response, and the mistakes that must not pass in silence."""

import contextlib

import fastapi
import httpx
import pytest
import quart
import quart_trio
import trio
from starlette.applications import Starlette
from starlette.routing import Route

from tests.server.test_response import (
    FAILED,
    FIXED,
    A,
    Producer,
    client_for,
    in_fastapi,
    in_quart,
    in_starlette,
    read,
    returns,
    yields,
)
from tests.support import hypercorn
from trio_sse import comment, delta, done, failure, llm, retry
from trio_sse.server import EventResponse, Sender, end_streams, open_hub, relay
from trio_sse.server._feed import Feed
from trio_sse.server._responder import Responder
from trio_sse.testing import ScriptedServer, fake_reply, open_asgi_client

in_each_framework = pytest.mark.parametrize(
    "wrap",
    [lambda r: r, in_starlette, in_fastapi, in_quart],
    ids=["bare", "starlette", "fastapi", "quart"],
)
on_each_version = pytest.mark.parametrize("version", ["1.1", "2"])


@pytest.fixture
async def ask():
    """Make a reply of a model that says "one two"."""
    upstream = ScriptedServer(lambda request: fake_reply(llm.OpenAIChat, "one two"))
    async with upstream.client() as client:
        yield lambda: llm.open_reply(upstream.url, llm.OpenAIChat, client=client, json={})


@pytest.mark.parametrize("kind", ["source", "hub", "relay", "gateway"])
async def test_fastapi_without_starlette_is_told_what_to_return(kind, ask):
    app = fastapi.FastAPI()
    async with open_hub() as hub:
        response = {
            "source": EventResponse(returns),
            "hub": hub.response("a"),
            "relay": EventResponse(relay(ask())),
            "gateway": EventResponse(relay(ask(), to=llm.Anthropic)),
        }[kind]
        app.get("/")(lambda: response)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            with pytest.raises(ValueError, match=r"\.starlette\(\)"):
                await client.get("http://test/")


def test_a_fastapi_route_annotated_with_it_is_told_too():
    async def route() -> EventResponse: ...

    with pytest.raises(TypeError, match=r"\.starlette\(\)"):
        fastapi.FastAPI().get("/")(route)


class Once:
    __slots__ = ("left",)

    def __init__(self):
        self.left = [delta("a")]

    def __aiter__(self):
        return self

    async def __anext__(self):
        if not self.left:
            raise StopAsyncIteration
        return self.left.pop()


class StartsOver(Once):
    def __aiter__(self):
        self.left = [delta("a")]
        return self


async def get(app):
    async with open_asgi_client(app) as client:
        return await read("/", client)


@pytest.mark.parametrize("make", [yields(delta("a")), Once])
async def test_a_spent_iterator_is_an_error(make, caplog):
    response = EventResponse(make())
    assert [await get(response), await get(response)] == [[A, ("done", {})], [FIXED, FAILED]]
    assert "make a new one for each request" in caplog.text


@pytest.mark.parametrize("method", ["GET", "HEAD"])
async def test_a_generator_is_spent_for_other_responses_too(method):
    generator = yields(delta("a"))()
    async with open_asgi_client(EventResponse(generator)) as client:
        await client.request(method, "/")
    assert await get(EventResponse(generator)) == [FIXED, FAILED]


@pytest.mark.parametrize("source", [yields(delta("a")), StartsOver()])
async def test_a_source_that_starts_over_serves_many_requests(source):
    response = EventResponse(source)
    assert await get(response) == await get(response) == [A, ("done", {})]


@pytest.mark.parametrize("to", [None, llm.OpenAIChat])
async def test_a_spent_relay_is_an_error(to, ask, caplog):
    async with open_asgi_client(EventResponse(relay(ask(), to=to))) as client:
        first, second = await client.get("/"), await client.get("/")
    assert ("error" in first.text, "error" in second.text) == (False, True)
    assert "make a new one for each request" in caplog.text


async def test_a_hub_says_why_it_cannot_run_a_gateways_relay(ask):
    async with open_hub() as hub:
        with pytest.raises(TypeError, match="leave out `to`"):
            await hub.run("a", relay(ask(), to=llm.Anthropic))


@on_each_version
@pytest.mark.parametrize("when", ["before", "beside", "within"])
async def test_an_inner_response_that_times_out_leaves_the_connection_alone(when, version):
    async def inner(scope):
        response = EventResponse(Producer([delta("x")]), send_timeout=0.05)

        async def keep(message):
            if "body" in message:
                await trio.sleep_forever()

        await response(scope, trio.sleep_forever, keep)

    async def app(scope, receive, send):
        async def source():
            await (inner(scope) if when == "within" else trio.sleep(0.15))
            yield delta("a")

        async with trio.open_nursery() as nursery:
            if scope["type"] == "http" and when != "within":
                nursery.start_soon(inner, scope)
                await trio.sleep(0.15 if when == "before" else 0.01)
            await EventResponse(source)(scope, receive, send)

    async with hypercorn(app) as url, client_for(version) as client:
        assert await read(url, client) == [A, ("done", {})]


async def test_retry_and_comment_frames_pass_even_after_an_error():
    hints = retry(2) + comment("event: done")
    response = EventResponse(yields(hints, failure("no"), hints, retry(9)))
    async with open_asgi_client(response) as client:
        body = (await client.get("/")).content
    assert body == hints + failure("no") + hints + retry(9) + done({"finish_reason": "error"})


def test_a_sender_offers_only_what_a_producer_may_call():
    assert {name for name in dir(Sender) if name[0] != "_"} == {"send", "send_nowait", "aclose"}


@pytest.mark.parametrize("framework", ["starlette", "quart"])
@pytest.mark.parametrize("to", [None, llm.Anthropic])
async def test_a_status_set_on_the_frameworks_response_is_sent(framework, to, ask):
    async def route(request=None):
        response = getattr(EventResponse(relay(ask(), to=to)), framework)()
        response.status_code = 201
        return response

    app = Starlette(routes=[Route("/", route)])
    if framework == "quart":
        app = quart_trio.QuartTrio(__name__)
        app.get("/")(route)
    async with open_asgi_client(app) as client:
        response = await client.get("/")
    assert (response.status_code, "two" in response.text) == (201, True)


async def test_a_plain_quart_route_whose_producer_uses_the_request():
    app, teardowns = quart_trio.QuartTrio(__name__), []
    app.teardown_request(lambda error: teardowns.append(error))

    async def source(send):
        return {"q": quart.request.args["q"], "user": quart.g.user}

    @app.get("/")
    def route():
        quart.g.user = "ann"
        return EventResponse(source).quart()

    async with hypercorn(app) as url:
        assert await read(f"{url}/?q=1") == [("done", {"q": "1", "user": "ann"})]
    assert teardowns == [None]


@pytest.mark.parametrize("framework", ["bare", "quart"])
async def test_options_starts_no_producer(framework):
    producer = Producer()
    app = response = EventResponse(producer, headers={"access-control-allow-origin": "*"})
    if framework == "quart":
        app = quart_trio.QuartTrio(__name__)
        app.route("/", methods=["OPTIONS"])(lambda: response.quart())
    async with open_asgi_client(app) as client:
        answer = await client.options("/")
    assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (204, "*")
    assert not producer.started.is_set()


@in_each_framework
async def test_a_shutdown_reaches_a_relay_that_waits_for_its_headers(wrap, autojump_clock):
    @contextlib.asynccontextmanager
    async def slow_reply():
        await trio.sleep(1)
        end_streams()
        yield await trio.sleep_forever()

    app = wrap(EventResponse(relay(slow_reply(), to=llm.Gemini)))
    async with open_asgi_client(app) as client:
        with trio.fail_after(2):
            assert (await client.get("/")).json()["error"]["code"] == 503


def cut_after(data):
    """A response whose feed cuts it, as a hub's does when it has no id to give."""

    class Cutting(Responder, Feed):
        resumable = True

        async def open_feed(self, outbox, last_event_id):
            self.outbox = outbox
            return self

        async def skip_feed(self):
            pass

        def close(self):
            pass

        wait_ended, shut_down = skip_feed, close

        def start(self, nursery):
            if data:
                self.outbox.put(data)
            self.outbox.end(cut=True)

    response = EventResponse(returns)
    response._responder = Cutting(None, None, None)
    return response


@in_each_framework
@on_each_version
@pytest.mark.parametrize("count", [0, 1, 20_000])
async def test_a_cut_reaches_the_client_after_the_frames(wrap, version, count, caplog, capfd):
    data = delta("a") * count
    async with hypercorn(wrap(cut_after(data))) as url, client_for(version) as client:
        for _ in range(2):
            received = bytearray()
            async with client.stream("GET", url) as response:
                with pytest.raises(httpx.RemoteProtocolError):  # noqa: PT012
                    async for chunk in response.aiter_bytes():
                        received += chunk
            assert received == data
    assert "Traceback" not in caplog.text + capfd.readouterr().err


@pytest.mark.parametrize("wrap", [lambda r: r, in_starlette, in_quart])
async def test_on_another_server_a_cut_response_is_left_unfinished(wrap):
    async def send(message):
        sent.append(message)

    sent = []
    scope = {"type": "http", "method": "GET", "path": "/", "headers": [], "query_string": b""}
    scope |= {"http_version": "1.1", "scheme": "http"}
    await wrap(cut_after(delta("a")))(scope, trio.sleep_forever, send)
    assert (sent[-1]["body"], sent[-1]["more_body"]) == (delta("a"), True)
