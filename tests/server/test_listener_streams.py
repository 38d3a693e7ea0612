"""The listener under strain: slow and broken clients, crowds, no descriptors, and cancellation."""

import contextlib
import functools
import gc
import http.client
import itertools
import os
import subprocess
import sys
import tracemalloc

import pytest
import trio
import trio.testing

from tests.hardening.stepping import sweep
from tests.server.conftest import wait_while
from tests.server.hubs import publish
from tests.server.raw import (
    CLOSE,
    PATIENCE,
    bodies,
    connected,
    echo,
    exchange,
    parse,
    post,
    read_all,
    read_until,
    request,
    statuses,
)
from tests.support import as_route, free_port, listener, memory_below, on_listener, serving
from trio_sse import Event, SseDecoder, done, llm
from trio_sse._http.connection import reset_on_close
from trio_sse.server import EventResponse, Response, open_hub, relay, serve
from trio_sse.testing import ScriptedServer, Stall

LAST = request("GET /last", CLOSE)
versions = pytest.mark.parametrize("version", ["1.0", "1.1"])


def data_in(body):
    return [event.data for event in SseDecoder().push_bytes(body) if event.event == "message"]


class Flood:
    def __init__(self):
        self.stopped = trio.Event()

    async def __call__(self, send):
        try:
            while True:
                await send.send(Event("x" * 10_000))
        finally:
            self.stopped.set()


async def quiet(send):
    await send.send(Event("a"))
    await trio.sleep_forever()


def streaming(response):
    async def route(request):
        return response if request.path == "/events" else await echo(request)

    return route


@versions
@pytest.mark.parametrize("through", ["hub", "producer"])
async def test_a_client_that_reads_late_gets_every_byte_in_order(through, version):
    """Each event comes alone, so it is written directly, until the socket takes part of one."""

    async def source(send):
        for n, item in enumerate(data):
            await trio.sleep(0.001)
            if n % 30 == 29:
                pauses.release()
            await send.send(Event(item))

    data = [f"{n} " * (10, 9_001, 30_000)[n % 3] for n in range(90)]
    pauses, received = trio.Semaphore(0), b""
    async with open_hub() as hub, trio.open_nursery() as nursery:
        response = hub.response("a") if through == "hub" else EventResponse(source)
        async with (
            on_listener(response) as url,
            connected(url, request("GET /", CLOSE, version=version)) as stream,
        ):
            if through == "hub":
                received = await read_until(stream, b"id: ")
                nursery.start_soon(hub.run, "a", source)
            for n in 28, 58:
                with trio.move_on_after(0.15):  # A producer waits for the client; a hub does not.
                    await pauses.acquire()
                while b"data: %d " % n not in received:
                    received += await stream.receive_some(2**20)
            received += await read_all(stream)
    (body,) = bodies(parse(received))
    assert data_in(body) == data
    assert body.endswith(done({}))


@versions
async def test_a_stream_that_is_dropped_never_looks_whole(version):
    flood = Flood()
    async with (
        on_listener(EventResponse(flood, send_timeout=0.1)) as url,
        connected(url, request(version=version)) as stream,
    ):
        await flood.stopped.wait()
        with pytest.raises((trio.BrokenResourceError, http.client.IncompleteRead)):
            parse(await read_all(stream))


@versions
async def test_a_hubs_stream_that_a_shutdown_cuts_never_looks_whole(version):
    shutdown = trio.Event()
    async with (
        open_hub() as hub,
        on_listener(hub.response("a"), shutdown) as url,
        connected(url, request(version=version)) as stream,
    ):
        received = await read_until(stream, b"id: ")
        await publish(hub, "a", *["x" * 10**6] * 8)
        await trio.sleep(0.05)
        shutdown.set()
        await trio.sleep(0.05)
        with pytest.raises((trio.BrokenResourceError, http.client.IncompleteRead)):
            parse(received + await read_all(stream))


async def test_a_request_that_is_given_up_does_not_get_the_answer_to_the_next():
    upstream = ScriptedServer([Stall()])
    async with upstream.client() as client:
        reply = llm.open_reply(upstream.url, llm.OpenAIChat, client=client, json={})
        async with (
            listener(streaming(EventResponse(relay(reply, to=llm.OpenAIChat)))) as url,
            connected(url, request("GET /events") + LAST) as stream,
        ):
            await upstream.wait_request()
            await stream.send_eof()  # Which counts as a hang-up, before the first head has gone.
            with contextlib.suppress(trio.BrokenResourceError):
                assert await read_all(stream) == b""
            await upstream.wait_hang_up()


async def test_a_client_that_floods_behind_a_stream_is_dropped():
    block = request() * 2000
    async with (
        listener(as_route(EventResponse(quiet)), max_body_size=2**16) as url,
        connected(url) as stream,
    ):
        with memory_below(3), pytest.raises(trio.BrokenResourceError):  # noqa: PT012
            for _ in range(1000):
                await stream.send_all(block)


async def test_answers_that_are_not_read_do_not_pile_up():
    def respond():
        answered.append(True)
        return Response(200, bytes(100_000))

    answered = []
    async with on_listener(respond) as url:
        with memory_below(3):
            async with connected(url, request() * 1000):
                await trio.testing.wait_all_tasks_blocked(0.05)
                assert 0 < len(answered) < 200


async def test_an_open_stream_does_not_keep_its_requests_body():
    data = post(bytes(2**20))
    async with on_listener(EventResponse(quiet)) as url, contextlib.AsyncExitStack() as stack:
        with memory_below(8):
            for _ in range(16):
                await read_until(await stack.enter_async_context(connected(url, data)), b"data: a")


async def test_bad_and_stalled_clients_disturb_no_other(caplog):
    events = request("GET /events", CLOSE)
    nuisances = [b"", b"GET /", post(b"ab")[:-1], b"\0" * 999, events, post(bytes(2**22))]
    data = [f"{n} " * 10_000 for n in range(50)]
    async with (
        open_hub() as hub,
        listener(streaming(hub.response("a"))) as url,
        connected(url, events) as good,
        contextlib.AsyncExitStack() as stack,
    ):
        received = [await read_until(good, b"id: ")]
        for nuisance in nuisances:
            await stack.enter_async_context(connected(url, nuisance))
            async with connected(url, nuisance) as stream:
                reset_on_close(stream.socket)
        for item in data:
            await publish(hub, "a", item)
            received.append(await read_until(good, b"\n\n"))
            assert bodies(await exchange(url, LAST)) == [b"GET /last "]
        await hub.finish("a")
        received.append(await read_all(good))
    assert data_in(parse(b"".join(received))[0].body) == data
    assert not caplog.records


FEW_DESCRIPTORS = """
import resource, sys, trio
from trio_sse.server import Response, serve

async def route(request):
    return Response(200, "served")

resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
trio.run(lambda: serve(route, port=int(sys.argv[1])))
"""


async def test_running_out_of_descriptors_only_makes_new_clients_wait(tmp_path):
    port, log = free_port(), tmp_path / "log"
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-c", FEW_DESCRIPTORS, str(port)]
    with (
        log.open("w") as errors,
        serving(command, port, stdin=subprocess.DEVNULL, stderr=errors) as process,
    ):
        async with contextlib.AsyncExitStack() as stack:
            first, *crowd, last = [
                await stack.enter_async_context(connected(url)) for _ in range(40)
            ]
            await last.send_all(LAST)
            await trio.sleep(0.2)
            await first.send_all(request())
            await read_until(first, b"served")
            assert log.read_text().count("ulimit -n") == 1
            for stream in crowd:
                await stream.aclose()
            assert statuses(parse(await read_all(last))) == [200]
        assert process.poll() is None


async def test_cancelling_lets_an_answer_finish_and_closes_the_rest_at_once():
    async def route(request):
        shutdown.set()
        assert await read_all(idle) == b""
        return Response(200, "late")

    shutdown = trio.Event()
    async with listener(route, shutdown) as url, connected(url) as idle:
        (response,) = await exchange(url, request())
        assert (response.body, response.headers["connection"]) == (b"late", "close")
        with pytest.raises(OSError, match="connect"):
            await exchange(url, LAST)


async def test_cancelling_waits_one_second_for_a_route_that_hangs(mock_clock):
    async def route(request):
        shutdown.set()
        mock_clock.autojump_threshold = 0.02
        await trio.sleep_forever()

    shutdown = trio.Event()
    async with listener(route, shutdown) as url:
        assert await exchange(url, request()) == []
    assert trio.current_time() == 1


async def test_cancelled_at_any_step_it_leaves_no_task_and_no_descriptor(caplog):
    async def source():
        yield Event("a")

    async def visit(url, data):
        with contextlib.suppress(OSError, trio.BrokenResourceError):
            async with connected(url, data) as stream:
                await read_all(stream)

    async def scenario(trial):
        before = sorted(os.listdir("/dev/fd"))
        async with trial.leaving_no_task(), trio.open_nursery() as clients:
            with trial.block():
                async with trio.open_nursery() as nursery:
                    route = streaming(EventResponse(source))
                    url = await nursery.start(functools.partial(serve, route, port=0))
                    clients.start_soon(visit, url, b"GET /")
                    await visit(url, post(b"a") + request("GET /events") + LAST)
                    nursery.cancel_scope.cancel()
        assert sorted(os.listdir("/dev/fd")) == before

    await sweep(scenario, "block", seeds=[1])
    assert not caplog.records


@pytest.mark.parametrize("close_after", [None, 100, 200])
async def test_a_broadcast_to_a_crowd_loses_repeats_and_reorders_nothing(close_after, monkeypatch):
    """Publishers, joiners and `close` all get their turns in the middle of a broadcast."""

    async def listen(seen, task_status=trio.TASK_STATUS_IGNORED):
        with contextlib.suppress(trio.ClosedResourceError):
            async with hub.subscribe("a", "b", replay=True) as events:
                task_status.started()
                async for event in events:
                    seen.append(event.id)

    async def publisher(topic):
        with contextlib.suppress(trio.ClosedResourceError):
            for n in range(100):
                ids.append(await hub.publish(topic, Event(str(n))))
                if n % 5 == 0:
                    joiners.append([])
                    nursery.start_soon(listen, joiners[-1])
                    await trio.sleep(0.001)

    async def close_midway():
        while len(ids) < close_after or len(crowd[0]) == len(crowd[-1]):
            await trio.lowlevel.checkpoint()
        published.extend(ids)
        hub.close()

    monkeypatch.setattr("trio_sse.server._hub.dispatch._LONGEST_TURN", 0)
    ids, published, joiners, crowd = [], [], [], [[] for _ in range(300)]
    with trio.fail_after(PATIENCE * 3):
        async with open_hub() as hub, trio.open_nursery() as nursery:
            for seen in crowd:
                await nursery.start(listen, seen)
            if close_after:
                nursery.start_soon(close_midway)
            async with trio.open_nursery() as publishers:
                for topic in "aab":
                    publishers.start_soon(publisher, topic)
            if not close_after:
                ids += [await hub.finish("a"), await hub.finish("b")]
    ids.sort(key=lambda id: int(id.split("-")[1]))
    for seen in itertools.chain(crowd, joiners):
        assert seen == (ids[: len(seen)] if close_after else ids)
    assert all(set(published) <= set(seen) for seen in crowd)


async def test_publishers_that_outrun_a_broadcast_are_held_back_and_close_frees_them():
    async def publisher():
        with contextlib.suppress(trio.ClosedResourceError):
            for _ in range(20):
                ids.append(await hub.publish("a", Event("x" * 50_000)))

    async def listen(seen, task_status):
        with contextlib.suppress(trio.ClosedResourceError):
            async with hub.subscribe("a") as events:
                task_status.started()
                async for event in events:
                    seen.append(event.id)
                    if len(seen) == 60:
                        hub.close()

    ids, crowd = [], [[] for _ in range(100)]
    with trio.fail_after(PATIENCE):
        async with open_hub() as hub, trio.open_nursery() as nursery:
            for seen in crowd:
                await nursery.start(listen, seen)
            for _ in range(10):
                nursery.start_soon(publisher)
    ids.sort(key=lambda id: int(id.split("-")[1]))
    assert 60 <= len(ids) < 200
    assert all(len(seen) >= 60 and seen == ids[: len(seen)] for seen in crowd)


async def test_what_a_client_leaves_behind_is_freed_without_a_collection():
    async def route(request):
        return hub.response("a", send_timeout=0.1)

    async with open_hub(history=1) as hub, listener(route) as url:
        gc.disable()
        tracemalloc.start()
        try:
            async with connected(url) as uploader:
                await uploader.send_all(post(bytes(8 * 2**20))[:-1])
            async with connected(url) as stalled:
                await stalled.send_all(request("GET /"))
                await read_until(stalled, b"id: ")
                for _ in range(100):
                    await hub.publish("a", Event("x" * 100_000))
                await wait_while(lambda: hub.statistics().subscribers)
            await wait_while(lambda: tracemalloc.get_traced_memory()[0] > 2**20)
        finally:
            tracemalloc.stop()
            gc.enable()
