"""Each async entry point, cancelled at every step of the scheduler."""

import contextlib
import itertools
import logging
import re

import pytest
import trio

import trio_sse
from tests.hardening.stepping import sweep
from tests.support import Take
from trio_sse import ConnectionLost, Event, EventReader, delta, llm, open_stream
from trio_sse.server import EventResponse, Failure, open_hub, relay
from trio_sse.testing import Cut, ScriptedServer, Stall, Status, fake_reply, open_asgi_client

URL = "http://scripted.test/"
OK = Status(200, {"connection": "close"})  # So that no connection stays, idle, in the pool.
CHUNKS = [b"data: a\n\ndata: b\n\nda", b"ta: c\n", b"\ndata: d\n\n"]
ABCD = list("abcd")
REPLY = [OK, *fake_reply(llm.OpenAIChat, "a b c")[1:]]

both_kinds = pytest.mark.parametrize("kind", ["block", "call"])


@pytest.fixture(autouse=True)
def logs_nothing(caplog):
    yield
    records = [r for r in caplog.get_records("call") if r.levelno >= logging.WARNING]
    # Cuts are reported whoever cancels; and coredis logs a cancelled handshake as a failed one.
    messages = [record.getMessage() for record in records if record.name != "coredis"]
    assert not [text for text in messages if not re.search("reconnecting|/cut broke", text)]


@contextlib.asynccontextmanager
async def served(way, trial, *scripts):
    async with way.serve(*map(way.paced, scripts)) as client, trial.leaving_no_task():
        yield client


def data(events):
    return [event.data for event in events]


def names(events):
    return [event.event for event in events]


class Chunks:
    """A source of bytes that knows whether it was closed."""

    def __init__(self):
        self.closed, self._left = False, list(CHUNKS)

    def __aiter__(self):
        return self

    async def __anext__(self):
        await trio.lowlevel.checkpoint()
        if not self._left:
            raise StopAsyncIteration
        return self._left.pop(0)

    async def aclose(self):
        self.closed = True
        await trio.lowlevel.checkpoint()


@both_kinds
async def test_reading_directly_across_reconnections(kind, way, autojump_clock):
    async def scenario(trial):
        seen = []
        first = [b"id: 1\ndata: a\n\nid: 2\ndata: b\n\nid: 3\nda", Cut()]
        last = [Event("c", id="3"), Event("d", id="4"), Stall()]
        async with served(way, trial, first, [Status(503, OK.headers)], last) as client:
            with trial.block():
                async with open_stream(URL, client=client) as stream:
                    await trial.read(stream, seen, 4)
        trial.check(data(seen), ABCD)

    await sweep(scenario, kind, way.seeds)


@both_kinds
async def test_subscriptions_and_a_sink(kind, way, autojump_clock):
    async def scenario(trial):
        one, other, sink = [], [], Take(3)
        async with served(way, trial, [OK, *CHUNKS]) as client:
            with trial.block():
                async with open_stream(URL, client=client) as stream, trio.open_nursery() as tasks:
                    tasks.start_soon(trial.read, stream.subscribe(buffer=1), one)
                    tasks.start_soon(trial.read, stream.subscribe(overflow="disconnect"), other)
                    await stream.drain(sink)
        trial.check(data(one), ABCD)
        trial.check(data(other), ABCD)
        trial.check(sink.data, ABCD[:3])

    await sweep(scenario, kind, way.seeds)


async def test_a_cancelled_drain_disturbs_no_other_consumer(autojump_clock):
    async def scenario(trial):
        seen, sink = [], Take()
        async with trio_sse.open_reader(Chunks()) as stream, trio.open_nursery() as nursery:
            nursery.start_soon(trial.read, stream.subscribe(buffer=1), seen)
            with trial.block():
                await stream.drain(sink)
        assert data(seen) == ABCD
        trial.check(sink.data, ABCD)

    await sweep(scenario, "block")


async def test_start_stream(way, autojump_clock):
    async def scenario(trial):
        seen = []
        async with served(way, trial, [*CHUNKS, Stall()]) as client, trio.open_nursery() as nursery:
            with trial.block():
                async with await trio_sse.start_stream(nursery, URL, client=client) as stream:
                    await trial.read(stream, seen, 4)
        trial.check(data(seen), ABCD)

    await sweep(scenario, "block", way.seeds)


async def test_a_consumer_outside_a_cancelled_nursery_is_told(way, autojump_clock):
    async def consume(stream, seen):
        with contextlib.suppress(ConnectionLost):
            async for event in stream:
                seen.append(event.data)
            assert seen == ABCD

    async def scenario(trial):
        seen = []
        async with served(way, trial, [OK, *CHUNKS]) as client, trio.open_nursery() as outside:
            with trial.block():
                async with trio.open_nursery() as nursery:
                    stream = await trio_sse.start_stream(nursery, URL, client=client)
                    outside.start_soon(consume, stream, seen)
        trial.check(seen, ABCD)

    await sweep(scenario, "block", way.seeds)


@both_kinds
async def test_open_reader(kind, autojump_clock):
    async def scenario(trial):
        seen, source = [], Chunks()
        async with trial.leaving_no_task():
            with trial.block():
                async with trio_sse.open_reader(source) as stream:
                    await trial.read(stream, seen)
        assert source.closed
        trial.check(data(seen), ABCD)

    await sweep(scenario, kind)


@both_kinds
async def test_open_streams(kind, way, autojump_clock):
    async def scenario(trial):
        def again(key, error):
            merged.add(key, URL)

        def script(request):
            return [*CHUNKS[:2], Cut()] if request.url.path == "/cut" else [OK, *CHUNKS]

        seen, sources = [], {"x": f"{URL}cut", "y": URL}
        async with served(way, trial, script) as client:
            with trial.block():
                async with trio_sse.open_streams(sources, client=client, on_error=again) as merged:
                    await trial.read(merged, seen)
        for key, expected in {"x": ["a", "b", *ABCD], "y": ABCD}.items():
            trial.check([event.data for of, event in seen if of == key], expected)

    await sweep(scenario, kind, way.seeds)


@both_kinds
async def test_sse_events(kind, way, autojump_clock):
    async def scenario(trial):
        seen = []
        async with served(way, trial, [OK, *CHUNKS]) as client:
            with trial.block():
                response = await client.send(client.build_request("GET", URL), stream=True)
                async with trio_sse.sse_events(response) as payloads:
                    await trial.read(payloads, seen)
        trial.check(seen, ABCD)

    await sweep(scenario, kind, way.seeds)


async def test_event_reader_over_a_response(way, autojump_clock):
    async def scenario(trial):
        sink = Take(3)
        async with served(way, trial, [*CHUNKS, Stall()]) as client:
            with trial.block():
                async with client.stream("GET", URL) as response:
                    await EventReader(sink).read(response.aiter_bytes())
        trial.check(sink.data, ABCD[:3])

    await sweep(scenario, "block", way.seeds)


async def test_a_cancelled_request_leaves_the_client_usable():
    async def scenario(trial):
        async with trial.leaving_no_task(), trio_sse.open_client() as client:
            with trial.block():
                for body in b"1", b"2":
                    assert (await client.post(url, content=body)).content == body * 2
            assert (await client.post(url, content=b"3")).content == b"33"

    async with ScriptedServer(lambda request: [request.body] * 2).listen() as url:
        await sweep(scenario, "block")


async def test_collect(way, autojump_clock):
    async def scenario(trial):
        async with served(way, trial, [Status(503, OK.headers)], REPLY) as client:
            with trial.block():
                reply = await llm.collect(URL, llm.OpenAIChat, client=client, reconnect=True)
                assert reply.text == "a b c"

    await sweep(scenario, "block", way.seeds)


@both_kinds
async def test_open_reply(kind, way, autojump_clock):
    async def scenario(trial):
        seen = []
        async with served(way, trial, REPLY) as client:
            with trial.block():
                async with llm.open_reply(URL, llm.OpenAIChat, client=client) as pieces:
                    await trial.read(pieces, seen)
                    assert pieces.result().text == "a b c"
        trial.check([piece.text for piece in seen], ["a", " b", " c"])

    await sweep(scenario, kind, way.seeds)


async def serve(trial, response, hang_up):
    """Return the events that `response` sends. The trial cancels its handler, or hangs up."""

    async def receive():
        if not hang_up:
            await trio.sleep_forever()
        with trial.block():
            await trio.sleep_forever()
        return {"type": "http.disconnect"}

    async def send(message):
        await trio.lowlevel.checkpoint()
        body.append(message.get("body", b""))

    body = []
    with contextlib.nullcontext() if hang_up else trial.block():
        await response({"type": "http", "method": "GET"}, receive, send)
    return trio_sse.SseDecoder().push_bytes(b"".join(body))


@pytest.mark.parametrize("hang_up", [False, True])
@pytest.mark.parametrize("source", ["function", "generator", "relay"])
async def test_event_response(source, hang_up, way, autojump_clock):
    async def generator():
        for text in "a", " b", " c":
            await trio.sleep(2)
            yield delta(text)

    async def function(send):
        async with contextlib.aclosing(generator()) as frames:
            async for frame in frames:
                await send.send(frame)

    async def scenario(trial):
        async with served(way, trial, REPLY) as client:
            relayed = relay(llm.open_reply(URL, llm.OpenAIChat, client=client))
            sources = {"function": function, "generator": generator(), "relay": relayed}
            events = await serve(trial, EventResponse(sources[source]), hang_up)
        texts = [event.json().get("text", event.event) for event in events]
        trial.check(texts, ["a", " b", " c", "done"])

    await sweep(scenario, "block", way.seeds)


@both_kinds
async def test_open_asgi_client(kind, autojump_clock):
    async def scenario(trial):
        async def answer(send):
            for text in ABCD:
                await trial.call(send.send, Event(text))
                await trio.sleep(1)

        seen = []
        async with trial.leaving_no_task():
            with trial.block():
                async with (
                    open_asgi_client(EventResponse(answer, done=False)) as client,
                    open_stream(URL, client=client) as stream,
                ):
                    await trial.read(stream, seen)
        trial.check(data(seen), ABCD)

    await sweep(scenario, kind)


topics = map(str, itertools.count())


@contextlib.asynccontextmanager
async def lasting_hub(url):
    async with open_hub(url) as hub:
        await hub.publish("warm-up", Event(""))  # By now its own generators have started.
        yield hub


async def publish_all(hub, topic, texts):
    for text in texts:
        await hub.publish(topic, Event(text))
    await hub.finish(topic, 0)


@both_kinds
async def test_hub_in_memory(kind, autojump_clock):
    async def scenario(trial):
        seen = []
        async with trial.leaving_no_task():
            with trial.block():
                async with open_hub() as hub, trio.open_nursery() as nursery:
                    await trial.call(hub.publish, "t", Event("a"))
                    async with hub.subscribe("t", replay=True) as events:
                        nursery.start_soon(trial.read, events, seen)
                        for text in "bcd":
                            await trial.call(hub.publish, "t", Event(text))
                        await trial.call(hub.finish, "t", 0)
                        await trio.sleep(1)
        trial.check(data(seen), [*ABCD, "0"])

    await sweep(scenario, kind)


async def test_a_subscriber_outside_a_cancelled_hub_is_told(hub_url):
    async def consume(events, seen):
        with contextlib.suppress(trio.ClosedResourceError):
            async for event in events:
                seen.append(event.data)
            assert seen == ["a", "0"]

    async def scenario(trial):
        seen, topic = [], next(topics)
        with trio.fail_after(10):
            async with trio.open_nursery() as outside:
                with trial.block():
                    async with open_hub(hub_url) as hub:
                        outside.start_soon(consume, hub.subscribe(topic, replay=True), seen)
                        await publish_all(hub, topic, "a")
        assert seen == ["a", "0"][: len(seen)]

    await sweep(scenario, "block")


@both_kinds
async def test_hub_subscribe(kind, hub_url):
    async def scenario(trial):
        seen, topic = [], next(topics)
        await hub.publish(topic, Event("a"))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(publish_all, hub, topic, "bcd")
            with trial.block():
                async with hub.subscribe(topic, replay=True) as events:
                    await trial.read(events, seen)
        trial.check(data(seen), [*ABCD, "0"])

    async with lasting_hub(hub_url) as hub:
        await sweep(scenario, kind)


async def test_a_cancelled_publish_is_stored_at_most_once(hub_url):
    async def scenario(trial):
        topic = next(topics)
        with trial.block():
            await hub.publish(topic, Event("a"))
        await publish_all(hub, topic, "b")
        stored = "".join([event.data async for event in hub.subscribe(topic, replay=True)])
        assert stored in (["ab0"] if not trial.stopped else ["b0", "ab0"] if hub_url else ["b0"])

    async with lasting_hub(hub_url) as hub:
        await sweep(scenario, "block")


@pytest.mark.parametrize("ending", ["returns", "raises", "sends an error"])
async def test_a_run_ends_with_at_most_one_error_and_one_done(ending, hub_url):
    async def source(send):
        await send.send(delta("a") * 31)  # So that an error and its done are stored apart.
        if ending == "raises":
            raise Failure("no")
        if ending == "sends an error":
            await send.send(trio_sse.failure("no"))
        for _ in range(5):
            await trio.lowlevel.checkpoint()

    async def scenario(trial):
        topic = next(topics)
        async with trio.open_nursery() as nursery:
            await nursery.start(hub.run, topic, source)
            trial.aim_at(nursery.cancel_scope)
        trial.aim_at()
        events = [event async for event in hub.subscribe(topic, replay=True)]
        end = [name for name in names(events) if name != "delta"]
        assert names(events)[-len(end) :] == end
        whole = ending == "returns" and len(events) == 32
        assert end == (["done"] if whole else ["error", "done"])

    async with lasting_hub(hub_url) as hub:
        await sweep(scenario, "block")


@pytest.mark.parametrize("hang_up", [False, True])
async def test_hub_response(hang_up, autojump_clock):
    async def scenario(trial):
        async with open_hub() as hub, trial.leaving_no_task(), trio.open_nursery() as nursery:
            nursery.start_soon(publish_all, hub, "t", ABCD)
            events = await serve(trial, hub.response("t", replay=True), hang_up)
        trial.check(data(events), [*ABCD, "0"])

    await sweep(scenario, "block")
