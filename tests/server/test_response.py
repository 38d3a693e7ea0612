"""`EventResponse` on the listener, and on Hypercorn: bare, in each framework, and over HTTP/2."""

import asyncio
import contextlib
import itertools
import time

import fastapi
import h2.connection
import h2.events
import httpx
import pytest
import quart_trio
import trio
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import Route

from tests.llm.replies import chat, sse
from tests.support import hypercorn, on_hypercorn, on_listener
from trio_sse import Event, delta, done, failure, llm, open_client, open_stream
from trio_sse.server import EventResponse, Failure, end_streams, open_hub, relay
from trio_sse.testing import Cut, ScriptedServer, Stall, Status


async def pass_through(request, call_next):
    return await call_next(request)


MIDDLEWARE = [
    Middleware(BaseHTTPMiddleware, dispatch=pass_through),
    Middleware(GZipMiddleware, minimum_size=1),
    Middleware(CORSMiddleware, allow_origins=["*"]),
]


def in_starlette(response):
    async def route(request):
        return response.starlette()

    return Starlette(routes=[Route("/", route)])


def in_fastapi(response):
    app = fastapi.FastAPI(middleware=MIDDLEWARE)

    @app.api_route("/", methods=["GET", "HEAD"])
    async def route():
        return response.starlette()

    return app


def in_quart(response):
    app = quart_trio.QuartTrio(__name__)
    app.config["RESPONSE_TIMEOUT"] = 0.01

    @app.get("/")
    async def route():
        return response.quart()

    @app.after_request
    async def add_a_header(response):
        response.headers["x-added"] = "1"
        return response

    return app


def framed(wrap):
    return lambda response: hypercorn(wrap(response))


HOSTS = {
    "listener": on_listener,
    "bare": on_hypercorn,
    "starlette": framed(in_starlette),
    "fastapi": framed(in_fastapi),
    "quart": framed(in_quart),
}


def on_each_version(*names):
    """Parametrise `host` and `version`. The listener has no HTTP/2."""
    cases = [
        pytest.param(HOSTS[name], version, id=f"{name}-{version}")
        for name in names
        for version in (["1.1"] if name == "listener" else ["1.1", "2"])
    ]
    return pytest.mark.parametrize(("host", "version"), cases)


everywhere = on_each_version(*HOSTS)
on_each_host = pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)


def client_for(version):
    return open_client(http1=False, http2=True) if version == "2" else open_client()


async def returns(send):
    async with send:
        await send.send(delta("a"))
    await trio.sleep(0.02)
    return {"n": 1}


async def raises(send):
    await send.send(Event("a", "delta"))
    raise KeyError("secret")


async def raises_a_failure(send):
    raise ExceptionGroup("", [ExceptionGroup("", [Failure("no\n\nevent: x")])])


async def raises_a_group(send):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(raises, send)
        raise OSError("secret")


async def sends_done(send):
    await send.send(delta("done") + done({"n": 1}).replace(b"\n", b"\r\n") + delta("b"))
    raise KeyError("secret")


async def sends_errors(send):
    await send.send(failure("first"))
    await send.send(failure("second"))


async def returns_nonsense(send):
    return object()


def yields(*items):
    async def generate():
        for item in items:
            yield item

    return generate


FIXED = ("error", {"error": "the server failed while producing this stream"})
FAILED = ("done", {"finish_reason": "error"})
A = ("delta", {"text": "a"})
ENDINGS = {
    "returns": (returns, [A, ("done", {"n": 1})]),
    "raises": (raises, [("delta", "a"), FIXED, FAILED]),
    "failure": (raises_a_failure, [("error", {"error": "no\n\nevent: x"}), FAILED]),
    "group": (raises_a_group, [FIXED, FAILED]),
    "own done": (sends_done, [("delta", {"text": "done"}), ("done", {"n": 1})]),
    "own errors": (sends_errors, [("error", {"error": "first"}), FAILED]),
    "bad result": (returns_nonsense, [FIXED, FAILED]),
    "iterable": (yields(delta("a")), [A, ("done", {})]),
    "not a frame": (yields(delta("a"), b"data: half"), [A, FIXED, FAILED]),
    "text": (yields("data: a\n\n"), [FIXED, FAILED]),
    "bad name": (yields(Event("", "a\nb")), [FIXED, FAILED]),
}


async def read(url, client=None):
    async with open_stream(url, client=client, reconnect=False) as stream:
        return [(e.event, e.json() if e.data[0] == "{" else e.data) async for e in stream]


@pytest.mark.parametrize(("source", "expected"), ENDINGS.values(), ids=ENDINGS)
@everywhere
async def test_done_comes_once_and_last(source, expected, host, version):
    async with host(EventResponse(source)) as url, client_for(version) as client:
        assert await read(url, client) == expected


async def test_a_hidden_failure_is_logged_and_done_can_be_left_out(caplog, web_server):
    async with web_server(EventResponse(raises, done=False)) as url:
        assert await read(url) == [("delta", "a"), FIXED]
    assert "KeyError: 'secret'" in caplog.text


class Producer:
    def __init__(self, frames=()):
        self.frames, self.sent = frames, 0
        self.started, self.stopped = trio.Event(), trio.Event()

    async def __call__(self, send):
        self.started.set()
        try:
            for frame in self.frames:
                await send.send(frame)
                self.sent += len(frame)
            await trio.sleep_forever()
        finally:
            self.stopped.set()


def flooding():
    return Producer(itertools.repeat(delta("x" * 1000)))


@everywhere
async def test_headers_go_out_at_once_and_a_hang_up_cancels_the_producer(host, version):
    producer = Producer()
    async with host(EventResponse(producer, headers={"X-Mine": "1"})) as url:
        async with client_for(version) as client, open_stream(url, client=client) as stream:
            headers = stream.response.headers
            await producer.started.wait()
        with trio.fail_after(1):
            await producer.stopped.wait()
    assert (headers["x-mine"], headers["x-accel-buffering"]) == ("1", "no")
    assert headers.get("connection") == ("keep-alive" if version == "1.1" else None)
    assert "content-length" not in headers


@everywhere
async def test_head_starts_no_producer(host, version):
    producer = Producer()
    async with host(EventResponse(producer)) as url, client_for(version) as client:
        assert (await client.head(url)).headers["content-type"] == "text/event-stream"
    assert not producer.started.is_set()


async def test_options_is_204_and_starts_no_producer(web_server):
    producer = Producer()
    async with web_server(EventResponse(producer)) as url, open_client() as client:
        assert (await client.options(url)).status_code == 204
    assert not producer.started.is_set()


async def test_end_streams_ends_a_stream_and_leaves_the_server_running(web_server):
    async with web_server(EventResponse(Producer([delta("a")]))) as url, open_client() as client:
        for _ in range(2):
            async with open_stream(url, client=client) as stream:
                await stream.receive()
                end_streams()
                assert [event.event async for event in stream] == ["error", "done"]


@contextlib.asynccontextmanager
async def stalled_client(url, version):
    """Send a request, and yield a function that returns once the server has dropped it."""
    http2 = h2.connection.H2Connection()
    http2.initiate_connection()
    fields = {":method": "GET", ":path": "/", ":scheme": "http", ":authority": "x"}
    http2.send_headers(1, list(fields.items()), end_stream=True)

    async def wait_dropped():
        with trio.fail_after(5), contextlib.suppress(trio.BrokenResourceError):
            async for data in stream:
                if version == "2" and h2.events.StreamReset in map(type, http2.receive_data(data)):
                    return

    async with await trio.open_tcp_stream("127.0.0.1", httpx.URL(url).port) as stream:
        request = b"GET / HTTP/1.1\r\nhost: x\r\n\r\n"
        await stream.send_all(http2.data_to_send() if version == "2" else request)
        yield wait_dropped


@everywhere
async def test_a_client_that_stops_reading_costs_bounded_memory_and_is_dropped(host, version):
    producer = flooding()
    async with (
        host(EventResponse(producer, send_timeout=0.3)) as url,
        stalled_client(url, version) as wait_dropped,
    ):
        with trio.fail_after(5):
            await producer.stopped.wait()
        await wait_dropped()
    assert producer.sent < (2 if version == "2" else 20) * 2**20  # The kernel holds some for TCP.


@on_each_version("listener", "bare")
@pytest.mark.parametrize("explicit", [False, True])
async def test_shutting_down_ends_streams_and_does_not_wait_for_stalled_clients(
    explicit, host, version
):
    async def stall(url):
        async with stalled_client(url, version):
            await trio.sleep_forever()

    producers, shutdown, prompt = [Producer(), flooding()], trio.Event(), False
    app = EventResponse(lambda send: producers[producers[0].started.is_set()](send))
    async with trio.open_nursery() as nursery, client_for(version) as client:
        async with (
            host(app, shutdown, graceful_timeout=60 if explicit else 1.5) as url,
            open_stream(url, client=client) as stream,
        ):
            nursery.start_soon(stall, url)
            await producers[1].started.wait()
            nursery.cancel_scope.relative_deadline = 10
            shutdown.set()
            if explicit:
                end_streams()
            assert [event.event async for event in stream] == ["error", "done"]
        prompt = not nursery.cancel_scope.cancel_called
        nursery.cancel_scope.cancel()
    assert prompt
    assert producers[1].stopped.is_set()


async def call(app, on_write=None, **scope):
    """Serve one request with no server, and return the time and bytes of each write."""

    async def send(message):
        if message.get("body"):
            writes.append((trio.current_time(), message["body"]))
            await (on_write or trio.lowlevel.checkpoint)()

    writes = []
    await app({"type": "http", "method": "GET", **scope}, trio.sleep_forever, send)
    return writes


async def test_pings_come_only_when_idle(autojump_clock, client_of):
    async def source(send):
        for pause in 10, 10, 40:
            await trio.sleep(pause)
            await send.send(delta("a"))

    async with client_of(EventResponse(source)) as client, client.stream("GET", "/") as response:
        writes = [(round(trio.current_time(), 1), data) async for data in response.aiter_raw()]
    assert [at for at, data in writes if data.startswith(b":")] == [35, 50]
    assert [at for at, data in writes if b"delta" in data] == [10, 20, 60]


async def test_frames_that_are_ready_together_go_out_together(autojump_clock):
    async def source(send):
        for _ in range(20):
            send.send_nowait(delta("a"))
        await trio.sleep(1)

    assert await call(EventResponse(source)) == [(0, delta("a") * 20), (1, done({}))]


async def test_a_producer_that_computes_without_awaiting_does_not_hold_its_frames_up():
    async def source(send):
        for n in range(6):
            time.sleep(0.006)  # noqa: ASYNC251
            await send.send(delta("a"))
            behind.append(n + 1 - sum(written))

    async def send(message):
        for _ in range(3):  # As Hypercorn's writes do.
            await trio.lowlevel.checkpoint()
        written.append(message.get("body", b"").count(b"delta"))

    behind, written = [], []
    await EventResponse(source)({"type": "http", "method": "GET"}, trio.sleep_forever, send)
    assert min(behind) == 0


@pytest.mark.parametrize("through_a_channel", [False, True])
async def test_a_burst_on_a_hub_goes_out_in_one_write(through_a_channel, autojump_clock):
    async def publish():
        await trio.sleep(1)
        for _ in range(50):
            if through_a_channel:
                await trio.lowlevel.checkpoint()
            await hub.publish("t", Event("a"))
        await hub.finish("t")

    async with open_hub() as hub, trio.open_nursery() as nursery:
        nursery.start_soon(publish)
        writes = await call(hub.response("t"))
    assert [data.count(b"data: a") for _, data in writes if b"data: a" in data] == [50]


async def test_send_timeout_cancels_the_producer_under_a_shielded_write(autojump_clock):
    async def shielded_write():
        with trio.CancelScope(shield=True):
            await producer.stopped.wait()

    producer = Producer([delta("a")])
    await call(EventResponse(producer), shielded_write)
    assert trio.current_time() == 30


async def test_a_producer_may_wind_down_after_its_own_done_but_not_for_ever(autojump_clock):
    async def source(send):
        await send.send(done({}))
        await trio.sleep(0.5)
        saved.append(True)
        await trio.sleep_forever()

    saved = []
    assert await call(EventResponse(source)) == [(0, done({}))]
    assert (saved, trio.current_time()) == ([True], 1)


async def test_a_generator_that_holds_a_stream_is_closed_on_a_hang_up(web_server):
    async def source():
        async with open_stream(upstream.url) as stream:
            async for event in stream:
                yield event

    upstream = ScriptedServer(itertools.repeat(delta("a") * 1000))
    async with upstream.listen(), web_server(EventResponse(source)) as url:
        async with open_stream(url) as stream:
            await stream.receive()
            await trio.sleep(0.1)
        with trio.fail_after(5):
            await upstream.wait_hang_up()


@on_each_host
async def test_a_finished_hub_topic_is_204_in_every_framework(host):
    async with (
        open_hub() as hub,
        host(hub.response("a")) as url,
        open_client() as client,
    ):
        id = await hub.finish("a")
        assert await read(url) == [("done", {})]
        assert (await client.get(url, headers={"last-event-id": id})).status_code == 204


def test_under_asyncio_the_error_says_what_to_do():
    with pytest.raises(RuntimeError, match=r"needs Trio.*hypercorn --worker-class trio"):
        asyncio.run(EventResponse(returns)({"type": "http"}, None, None))


@pytest.mark.parametrize(
    "options", [{"headers": {"a": "b\r\nc: d"}}, {"ping": 0}, {"source": [b""]}]
)
def test_bad_options(options):
    with pytest.raises((ValueError, TypeError)):
        EventResponse(**{"source": returns, **options})


def relaying(upstream):
    return lambda: EventResponse(relay(llm.open_reply(upstream.url, llm.OpenAIChat, json={})))


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ([Status(401, body="secret")], "status 401"),
        ([sse({"error": {"message": "secret", "type": "secret"}})], "ProviderError"),
        ([Cut()], "Truncated"),
    ],
)
async def test_a_relay_tells_only_the_kind_of_failure(script, told, web_server):
    upstream = ScriptedServer(script)
    async with upstream.listen(), web_server(relaying(upstream)) as url:
        assert await read(url) == [
            ("error", {"error": f"the upstream model failed: {told}"}),
            FAILED,
        ]


async def test_a_relayed_reply_reads_back_as_it_was(web_server):
    call = {"id": "c", "function": {"name": "f", "arguments": '{"a":1}'}}
    body = sse(
        chat(content="a"), {**chat("stop", tool_calls=[call]), "usage": {"prompt_tokens": 3}}
    )
    upstream = ScriptedServer([body])
    async with upstream.listen(), web_server(relaying(upstream)) as url:
        reply = await llm.collect(url, llm.Deltas)
    assert (reply.text, reply.finish_reason, reply.input_tokens) == ("a", "stop", 3)
    assert reply.tool_calls == [llm.ToolCall("c", "f", {"a": 1}, '{"a":1}')]


async def test_through_nginx_each_event_arrives_alone_and_a_hang_up_travels_upstream(
    nginx, web_server
):
    arrived = trio.Event()
    upstream = ScriptedServer([sse(chat(content="a")), arrived, sse(chat(content="b")), Stall()])
    async with upstream.listen(), web_server(relaying(upstream)) as url:
        with trio.fail_after(10):
            async with open_stream(nginx(f"location / {{ proxy_pass {url}; }}")["http"]) as stream:
                assert (await stream.receive()).json() == {"text": "a"}
                arrived.set()
                assert (await stream.receive()).json() == {"text": "b"}
            await upstream.wait_hang_up()


@on_each_host
async def test_a_flood_arrives_whole_when_the_socket_takes_only_part_of_a_write(host):
    async def source():
        for n in range(600):
            yield Event(f"{n} " * 10_000)

    async with host(EventResponse(source)) as url, open_client() as client:
        for _ in range(2):  # The connection serves the next request too.
            async with open_stream(url, client=client) as stream:
                await trio.sleep(0.1)
                seen = [event.data async for event in stream.subscribe("message")]
            assert seen == [f"{n} " * 10_000 for n in range(600)]
