"""The documented limits, at the limit and ten times past it; and that time is linear."""

import contextlib
import gzip
import itertools
import json
import time

import pytest
import trio

import trio_sse
from tests.hardening.conftest import OnThePoller
from tests.llm.replies import chat, fold, sse
from tests.support import memory_below
from trio_sse import BadStatus, ConnectFailed, ConnectionLost, Event, EventTooLarge, llm
from trio_sse._http.inflate import Inflater
from trio_sse.server import EventResponse, open_hub
from trio_sse.testing import Raw, ScriptedServer, Stall, Status

pytestmark = pytest.mark.timeout(60)

URL = "http://scripted.test/"
KIB, MIB = 2**10, 2**20
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"


async def read_all(way, *scripts):
    async with (
        way.serve(*map(way.paced, scripts)) as client,
        trio_sse.open_stream(URL, client=client) as stream,
    ):
        return [event.data async for event in stream]


def raises_if(past, kind):
    return pytest.raises(kind) if past else contextlib.nullcontext()


def in_reads(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


# Reading.


@pytest.mark.parametrize(
    ("dialect", "start", "filler"),
    [
        (llm.Deltas, b"data: ", b"x"),
        (llm.Ollama, b"{\n", b"x" * 8191 + b"\n"),
        (llm.OpenAIChat, b"", b"data: " + b"x" * 8185 + b"\n"),
    ],
    ids=["one line", "pretty", "many lines"],
)
@pytest.mark.exhaustive_if(way=OnThePoller, dialect=llm.Ollama)
@pytest.mark.exhaustive_if(way=OnThePoller, dialect=llm.OpenAIChat)
async def test_an_event_of_640_mib(dialect, start, filler, way):
    read = filler * (256 * KIB // len(filler))
    async with way.serve(itertools.chain([start], itertools.repeat(read, 2560))) as client:
        with memory_below(100), pytest.raises(EventTooLarge):
            await llm.collect(URL, dialect, client=client)


@pytest.mark.parametrize("read_size", [1000, 256 * KIB])
@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.parametrize("shape", ["one", "many", "1xx", "trailer"])
@pytest.mark.exhaustive_if(way=OnThePoller, read_size=1000)
async def test_headers_of_128_kib(shape, times, read_size, way, autojump_clock):
    room = times * 128 * KIB - 100
    field, body = b"x: %b\r\n" % (b"y" * room), b"\r\ndata: a\n\n"
    chunked = b"transfer-encoding: chunked\r\n\r\n9\r\ndata: a\n\n\r\n0\r\n"
    response = {
        "one": HEAD + field + body,
        "many": HEAD + b"x-header: abcd\r\n" * (room // 16) + body,
        "1xx": b"HTTP/1.1 100 Continue\r\n\r\n" * (room // 25) + HEAD + body,
        "trailer": HEAD + chunked + field + b"\r\n",
    }[shape]
    failure = ConnectionLost if shape == "trailer" else ConnectFailed
    with memory_below(16), raises_if(times > 1, failure):
        assert await read_all(way, map(Raw, in_reads(response, read_size))) == ["a"]


@pytest.mark.parametrize("times", [1, 10])
async def test_an_error_body_of_64_kib(times, way, autojump_clock):
    with memory_below(8), pytest.raises(BadStatus) as caught:
        await read_all(way, [Status(400, body=b"x" * times * 64 * KIB)])
    assert caught.value.body == b"x" * 64 * KIB


@pytest.mark.parametrize("times", [1, 10])
async def test_an_error_body_that_takes_a_second(times, way, autojump_clock):
    async with way.serve([Status(400), *[Stall(0.099), b"x"] * 10 * times]) as client:
        with pytest.raises(BadStatus) as caught:
            async with trio_sse.open_stream(URL, client=client):
                pass
    assert caught.value.body == b"x" * 10
    assert trio.current_time() <= 1


@pytest.mark.parametrize("times", [1, 10])
async def test_a_read_of_256_kib(times):
    server = ScriptedServer([bytes(times * 256 * KIB)])
    async with (
        server.listen() as url,
        trio_sse.open_client(trust_env=False) as client,
        client.stream("GET", url) as response,
    ):
        sizes = [len(read) async for read in response.aiter_raw()]
    assert max(sizes) <= 256 * KIB
    assert sum(sizes) == times * 256 * KIB


@pytest.mark.parametrize("count", [20, 21, 200])
async def test_20_redirects(count, way, autojump_clock):
    with raises_if(count > 20, ConnectFailed):
        assert await read_all(way, *[[Status(302, {"location": "/"})]] * count, [Event("a")]) == [
            "a"
        ]


@pytest.mark.parametrize("times", [1, 10])
def test_inflating_64_kib_a_step(times):
    inflater = Inflater("gzip")
    inflater.write(gzip.compress(bytes(times * 64 * KIB)))
    assert [len(step) for step in iter(inflater.read, b"")] == [64 * KIB] * times


@pytest.mark.parametrize(("size", "limit"), [(1, 1024), (64 * KIB, 128)], ids=["events", "bytes"])
@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.exhaustive_if(way=OnThePoller, times=10)
async def test_a_buffer_of_1024_events_or_8_mib(size, limit, times, way, autojump_clock):
    frame = trio_sse.encode(Event("x" * max(size - 8, 1)))
    async with (
        way.serve(way.paced(itertools.repeat(frame, limit * times))) as client,
        trio_sse.open_stream(URL, client=client) as stream,
    ):
        idle, busy = stream.subscribe(overflow="drop_oldest"), stream.subscribe()
        with memory_below(12) if size > 1 else contextlib.nullcontext():
            assert sum([1 async for _ in busy]) == limit * times
        assert limit <= sum([1 async for _ in idle]) <= min(limit + 1, limit * times)


@pytest.mark.parametrize("count", [256, 2560])
async def test_256_idle_connections_for_4_seconds(count, mock_clock):
    opened = []

    class Idle:
        def __init__(self):
            self.closed = False
            opened.append(self)

        def close(self):
            self.closed = True

    async with trio_sse.open_client() as client:
        pool = client._transport._pool
        for _ in range(count):
            pool.put("here", Idle())
        for seconds, left in (3.9, 256), (0.2, 0):
            mock_clock.jump(seconds)
            pool.take("elsewhere")
            assert sum(not connection.closed for connection in opened) == left


# Serving.


async def test_a_producer_blocks_at_256_kib(autojump_clock):
    sent = 0

    async def source(send):
        nonlocal sent
        for _ in range(2560):
            await send.send(Event("x" * (KIB - 8)))
            sent += 1

    async def write(message):
        if message.get("body"):
            await trio.sleep_forever()

    scope = {"type": "http", "method": "GET", "http_version": "1.1", "headers": []}
    with memory_below(4):
        await EventResponse(source)(scope, trio.sleep_forever, write)
    assert 256 <= sent <= 2 * 256  # What waits, and the write that is stuck.
    assert 30 <= trio.current_time() < 31


async def replayed(hub):
    async with hub.subscribe("t", replay=True) as events:
        return [event.event async for event in events]


@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.exhaustive_if(hub_url="redis", times=10)
async def test_a_history_of_1000_events(times, hub_url):
    async with open_hub(hub_url) as hub:
        for _ in range(1000 * times - 1):
            await hub.publish("t", Event("x"))
        await hub.finish("t")
        assert await replayed(hub) == ["gap"] * (times > 1) + ["message"] * 999 + ["done"]


@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.exhaustive_if(hub_url="redis", times=10)
async def test_a_run_keeps_16_mib(times, hub_url):
    async def source(send):
        for _ in range(16 * times):
            await send.send(Event("x" * (MIB - 100)))

    async with open_hub(hub_url, history=1) as hub:
        with memory_below(32):
            await hub.run("t", source)
        assert await replayed(hub) == ["gap"] * (times > 1) + ["message"] * 16 + ["done"]


@pytest.mark.parametrize("seconds", [3599, 3601, 36_000])
async def test_a_topic_lives_an_hour(seconds, autojump_clock):
    async with open_hub() as hub:
        first, _ = [await hub.publish("t", Event("x")) for _ in range(2)]
        await trio.sleep(seconds)
        async with hub.subscribe("t", last_event_id=first) as events:
            assert (await events.receive()).event == ("gap" if seconds > 3600 else "message")


async def test_a_hubs_sizes_are_in_bytes(hub_url):
    async with open_hub(hub_url) as hub:
        await hub.publish("é" * 256, Event("é" * (MIB // 2)))
        await hub.publish("t", Event(("x" * 57 + "\n") * (MIB // 64)))  # Each `data: ` counts.
        for data in "é" * (MIB // 2 + 1), "é" * 5 * MIB:
            with memory_below(100), pytest.raises(EventTooLarge):
                await hub.publish("t", Event(data))
        for topics in ["é" * 257], ["é" * 2560], map(str, range(1000)):
            with pytest.raises(ValueError, match="topic"):
                hub.subscribe(*topics)


@pytest.mark.parametrize(("size", "limit"), [(1, 4096), (64 * KIB, 128)], ids=["events", "bytes"])
@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.exhaustive_if(hub_url="redis", times=10)
async def test_a_backlog_of_4096_events_or_8_mib(size, limit, times, hub_url):
    frame, count = b"data: %s\n\n" % (b"x" * max(size - 40, 1)), 0
    at_once = 1 if size > 1 else 64  # Fewer round trips to Redis.
    async with open_hub(hub_url, history=at_once) as hub, hub.subscribe("t") as events:
        with memory_below(40) if size > 1 else contextlib.nullcontext():
            for left in range(limit * times - 1, 0, -at_once):
                await hub.publish("t", frame * min(left, at_once))
        await hub.finish("t")
        with raises_if(times > 1, trio_sse.SlowConsumer):
            async for _ in events:
                count += 1
    assert limit <= count <= 2 * limit


# Linear time.


def call(arguments, name=None, id=None, reason=None, index=0):
    function = {"name": name, "arguments": arguments}
    return chat(reason, tool_calls=[{"index": index, "id": id, "function": function}])


def one_call(n, piece="x" * 50, **fields):
    return sse(call('{"a":"', "f", "a")) + sse(call(piece, **fields)) * n + sse(call('"}'))


def pretty(n, prefix=""):
    text = json.dumps(chat(content="a", unknown=[{"x": "y" * 50}] * n), indent=1)
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def gemini(part):
    return sse({"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]})


def gemini_path(path, more=True):
    partial = {"jsonPath": path, "stringValue": "x" * 50}
    return gemini({"functionCall": {"name": "f", "partialArgs": [partial], "willContinue": more}})


def anthropic(n):
    start = {"type": "content_block_start", "content_block": {"type": "tool_use"}}
    delta = {"type": "input_json_delta", "partial_json": "x" * 50}
    return sse(start) + sse({"type": "content_block_delta", "delta": delta}) * n


def item(number):
    fields = {"id": str(number), "type": "message", "content": [{"type": "output_text"}]}
    return {"type": "response.output_item.done", "output_index": 0, "item": fields}


CHAT = llm.OpenAIChat
SHAPES = {
    "one line": (llm.Deltas, lambda n: trio_sse.delta("é" * 200 * n).decode()),
    "many lines": (llm.Deltas, lambda n: f"data: {'x' * 50}\r" * 4 * n),
    "no blank lines": (CHAT, lambda n: sse(chat(content="x" * 50))[:-1] * n),
    "pretty": (CHAT, lambda n: pretty(n, "data: ")),
    "pretty and bare": (CHAT, pretty),
    "pretty NDJSON": (llm.Ollama, pretty),
    "open quotes": (CHAT, lambda n: 'data: {"' + '\\"' * 100 * n + "\n"),
    "a reason on each": (CHAT, lambda n: one_call(n, reason="stop")),
    "a name on each": (CHAT, lambda n: one_call(n, name="f", id="a")),
    "a brace on each": (CHAT, lambda n: one_call(n, "{" * 5, name="f", id="other")),
    "objects run together": (CHAT, lambda n: one_call(n) + sse(call('{"b":1}')) * n),
    "many calls": (CHAT, lambda n: sse(*(call("{ }", "f", i, "stop", i) for i in range(n)))),
    "two spellings": (CHAT, lambda n: sse(chat(reasoning="a" * 50), chat(thinking="b")) * n),
    "details": (CHAT, lambda n: sse(chat(reasoning_details=[{"text": "x" * 50}])) * n),
    "anthropic arguments": (llm.Anthropic, anthropic),
    "many items": (llm.OpenAIResponses, lambda n: sse(*map(item, range(n)))),
    "gemini text": (llm.Gemini, lambda n: gemini({"text": "x" * 50}) * n),
    "gemini arguments": (llm.Gemini, lambda n: gemini_path("$.a") * n + gemini_path("$.a", False)),
    "gemini path": (llm.Gemini, lambda n: gemini_path("['" * 2 * n, False)),
}


def cpu_time(dialect, body):
    start = time.process_time()
    with contextlib.suppress(llm.ReplyError):
        fold(dialect, *in_reads(body.encode(), 500)).result()
    return time.process_time() - start


@pytest.mark.parametrize("shape", SHAPES)
def test_time_is_linear(shape):
    dialect, make = SHAPES[shape]
    # Twenty times the size takes 400 times as long if it is quadratic. Noise gets three tries.
    assert any(
        cpu_time(dialect, make(10_000)) < 60 * cpu_time(dialect, make(500)) + 0.02 for _ in range(3)
    )
