"""What only a shared backend can suffer: dead processes, restarts and cuts."""

import contextlib
import functools
import random
import re
import sys

import pytest
import trio

from tests.running import EXHAUSTIVE
from tests.server.conftest import running, wait_while
from tests.server.hubs import names, publish, take
from tests.support import free_port, serving
from trio_sse import Event, open_stream
from trio_sse.server import HubUnavailable, open_hub


def server_process(redis, port):
    return serving([sys.executable, "-m", "tests.server.hub_process", redis.url, str(port)], port)


async def test_clients_of_a_killed_server_resume_on_the_other(redis, nginx):
    async def follow():
        async with open_stream(f"{url}/numbers") as stream:
            seen = []
            async for event in stream.subscribe("message"):
                seen.append(int(event.data))
                if len(seen) == count * 3 // 10:
                    first.kill()
                    killed.set()
        assert seen == list(range(count))
        assert stream.statistics().attempts > 1

    count, killed = 100_000 if EXHAUSTIVE else 10_000, trio.Event()
    ports = free_port(), free_port()
    url = nginx(f"""
        location / {{ proxy_pass http://127.0.0.1:{ports[0]}; error_page 502 = @other; }}
        location @other {{ proxy_pass http://127.0.0.1:{ports[1]}; }}
        proxy_http_version 1.1;
    """)["http"]
    with server_process(redis, ports[0]) as first, server_process(redis, ports[1]):
        async with open_hub(redis.url, history=200_000) as hub, trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(follow)
            for start in range(0, count, 50):
                await hub.publish(
                    "numbers", b"".join(b"data: %d\n\n" % n for n in range(start, start + 50))
                )
            await killed.wait()
            await hub.finish("numbers")


async def test_a_run_whose_process_died_is_finished_by_another(redis):
    port = free_port()
    async with open_hub(redis.url) as hub:
        with server_process(redis, port):
            async with open_stream(f"http://127.0.0.1:{port}/answer") as stream:
                await stream.receive()
        with trio.fail_after(30):
            assert await names(hub.subscribe("answer", replay=True)) == ["delta", "error", "done"]


async def restart(redis):
    redis.kill()
    await trio.sleep(0.1)
    await trio.to_thread.run_sync(redis.start)


async def test_a_restart_with_its_data_keeps_every_event_but_cannot_vouch_for_that(redis):
    async with open_hub(redis.url) as hub, hub.subscribe("a") as events:
        first, _ = await publish(hub, "a", 1, 2)
        assert await take(events, 2) == ["1", "2"]
        redis.ask("SAVE")
        await restart(redis)
        await publish(hub, "a", 3)
        assert await take(events, 2) == ["gap", "3"]
    async with open_hub(redis.url) as hub, hub.subscribe("a", last_event_id=first) as events:
        assert await take(events, 3) == ["gap", "2", "3"]


@pytest.mark.parametrize("loss", ["everything", "the end", "flushed"])
async def test_lost_data_is_a_gap_even_if_nothing_more_is_published(loss, redis):
    async with open_hub(redis.url) as hub, hub.subscribe("a") as events:
        ids = await publish(hub, "a", 1)
        if loss == "the end":
            redis.ask("SAVE")
        ids += await publish(hub, "a", 2)
        await take(events, 2)
        redis.ask("FLUSHALL") if loss == "flushed" else await restart(redis)
        assert await take(events, 1) == ["gap"]
        assert not set(await publish(hub, "a", 3, 4)) & set(ids)
        assert await take(events, 2) == ["3", "4"]
        for id in ids:
            async with hub.subscribe("a", last_event_id=id) as resumed:
                assert await take(resumed, 3) == ["gap", "3", "4"]


@contextlib.asynccontextmanager
async def link_to(redis, stalls_at=None):
    """A relay to Redis. Yields its URL, and a set of its connections' cancel scopes."""

    async def copy(source, target):
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in source:
                if stalls_at and stalls_at in data:
                    await trio.sleep_forever()
                await target.send_all(data)

    async def relay(client):
        async with (
            await trio.open_tcp_stream("127.0.0.1", redis.port) as server,
            trio.open_nursery() as both,
        ):
            scopes.append(both.cancel_scope)
            both.start_soon(copy, server, client)
            await copy(client, server)
            both.cancel_scope.cancel()

    scopes = []
    async with trio.open_nursery() as nursery:
        (listener,) = await nursery.start(
            functools.partial(trio.serve_tcp, relay, 0, host="127.0.0.1")
        )
        yield f"redis://127.0.0.1:{listener.socket.getsockname()[1]}", scopes
        nursery.cancel_scope.cancel()


async def test_across_cuts_a_publish_is_stored_once_or_raises(redis):
    async def keep_cutting(chance):
        while True:
            await trio.sleep(chance.uniform(0, 0.15))
            chance.choice(scopes[-2:]).cancel()

    stored, doubtful = [], []
    async with (
        link_to(redis) as (url, scopes),
        open_hub(url, history=10**5) as hub,
        open_hub(redis.url, history=10**5) as direct,
        hub.subscribe("a") as events,
    ):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keep_cutting, random.Random(1))
            for n in range(1500):
                try:
                    await publish(hub if n % 100 < 50 else direct, "a", n)
                    stored.append(n)
                except HubUnavailable:
                    doubtful.append(n)
            nursery.cancel_scope.cancel()
        await direct.finish("a")
        seen = [int(event.data) async for event in events if event.event != "done"]
    assert len(scopes) > 6
    assert len(seen) == len(set(seen))
    assert [n for n in seen if n not in doubtful] == stored


async def test_one_silent_connection_is_noticed_while_the_other_is_busy(redis, monkeypatch):
    async def keep_publishing():
        while True:
            await publish(direct, "a", "busy")
            await trio.sleep(0.01)

    monkeypatch.setattr("trio_sse.server._hub.redis._BEAT", 0.1)
    async with (
        link_to(redis, stalls_at=b"into the void") as (url, _),
        open_hub(url) as hub,
        open_hub(redis.url) as direct,
        hub.subscribe("a"),
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(keep_publishing)
        with trio.fail_after(10), pytest.raises(HubUnavailable):
            await publish(hub, "b", "into the void")
        await publish(hub, "b", "again")
        nursery.cancel_scope.cancel()


async def test_subscribers_cost_no_connections_and_leave_nothing_behind(redis):
    async with open_hub(redis.url) as hub:
        before = redis.key_names()
        async with contextlib.AsyncExitStack() as stack:
            for n in range(200):
                await stack.enter_async_context(hub.subscribe(f"made up {n}", last_event_id="x"))
            assert "connected_clients:3\r" in redis.ask("INFO clients")  # Two, and the one asking.
        await publish(hub, "real", 1)
        with trio.fail_after(5):
            while "made" in redis.ask("PUBSUB CHANNELS"):
                await trio.lowlevel.checkpoint()
        assert not [key for key in redis.key_names() if "made" in key]
        assert before == ["trio_sse:v1:meta"]


async def test_the_stored_format_is_the_documented_one(redis):
    """Users keep these keys and ids, so a change here needs a new version and a migration."""
    for command in [
        "HSET trio_sse:v1:meta epoch 0123456789ab newest 8",
        "HSET trio_sse:v1:topic:a%20b floor 0 size 18",
        r'XADD trio_sse:v1:events:a%20b 7-0 frame "data: 1\n\n"',
        r'XADD trio_sse:v1:events:a%20b 8-0 frame "data: 2\n\n"',
    ]:
        redis.ask(command)
    async with (
        open_hub(redis.url) as hub,
        hub.subscribe("a b", last_event_id="0123456789ab-7") as events,
    ):
        assert await events.receive() == Event("2", id="0123456789ab-8")
        assert await hub.publish("a b", Event("3")) == "0123456789ab-9"
    assert [key.removeprefix("trio_sse:v1:") for key in redis.key_names()] == [
        "events:a%20b",
        "meta",
        "topic:a%20b",
        "topics",
    ]


async def test_all_that_the_first_release_stored_opens_whole(redis):
    run_id = re.search(r"run_id:(\w+)", redis.ask("INFO server"))[1]
    meta = f"epoch 0123456789ab newest 1302 expired 2 holes '5:100 ' run_id {run_id}"
    commands = [
        f"HSET trio_sse:v1:meta {meta}",
        "ZADD trio_sse:v1:expiries 1 3 99999999999999 1302",
        "HSET trio_sse:v1:topic:long floor 4 trimmed 1 size 10809",
        *(rf'XADD trio_sse:v1:events:long {n}-0 frame "data: x\n\n"' for n in range(101, 1301)),
        "EXPIRE trio_sse:v1:topic:long 86400",
        "HSET trio_sse:v1:topic:over floor 0 size 22 done 1302",
        r'XADD trio_sse:v1:events:over 1302-0 frame "event: done\ndata: {}\n\n"',
    ]
    redis.ask("\r\n".join(commands))
    async with open_hub(redis.url) as hub:
        assert await names(hub.subscribe("over", replay=True)) == ["done"]
        await publish(hub, "long", "new")
        async with hub.subscribe("long", last_event_id="0123456789ab-101") as events:
            assert await take(events, 1200) == ["x"] * 1199 + ["new"]
        for topic, number in ("long", 50), ("expired", 2):
            async with hub.subscribe(topic, last_event_id=f"0123456789ab-{number}") as events:
                assert await take(events, 1) == ["gap"]
    assert int(redis.ask("TTL trio_sse:v1:events:long")[1:]) > 80_000


@pytest.mark.parametrize("witness", ["none", "one that heard nothing"])
async def test_a_stale_snapshot_is_a_gap_though_no_hub_saw_what_was_lost(witness, redis):
    async with contextlib.AsyncExitStack() as stack:
        if witness != "none":
            hub = await stack.enter_async_context(open_hub(redis.url))
        async with open_hub(redis.url) as publisher:
            (first,) = await publish(publisher, "a", 1)
            redis.ask("SAVE")
            await publish(publisher, "a", "lost")
        await restart(redis)
        if witness == "none":
            hub = await stack.enter_async_context(open_hub(redis.url))
        (later,) = await publish(hub, "a", 2)
        await publish(hub, "a", 3)
        for start, expected in (first, ["gap", "2"]), (later, ["3"]), (None, ["gap", "1", "2"]):
            async with hub.subscribe("a", last_event_id=start, replay=True) as events:
                assert await take(events, len(expected)) == expected


async def test_a_failover_to_a_replica_that_lagged_is_a_gap(redis, tmp_path_factory):
    redis.ask("CONFIG SET repl-diskless-sync-delay 0")
    with running(tmp_path_factory.mktemp("replica"), redis.kind) as replica:
        async with open_hub(redis.url) as hub:
            (first,) = await publish(hub, "a", 1)
            replica.ask(f"REPLICAOF 127.0.0.1 {redis.port}")
            await wait_while(lambda: "trio_sse:v1:events:a" not in replica.key_names())
            replica.ask("REPLICAOF NO ONE")
            await publish(hub, "a", "lost")
        async with open_hub(replica.url) as hub, hub.subscribe("a", last_event_id=first) as events:
            await publish(hub, "a", 2)
            assert await take(events, 2) == ["gap", "2"]


async def test_databases_and_prefixes_keep_hubs_apart(redis):
    async with (
        open_hub(redis.url) as hub,
        open_hub(f"{redis.url}/1") as other_database,
        open_hub(redis.url, prefix="other") as other_prefix,
        hub.subscribe("a") as events,
    ):
        for publisher, data in (other_database, 1), (other_prefix, 2), (hub, 3):
            await publish(publisher, "a", data)
        assert await take(events, 1) == ["3"]


async def test_a_redis_that_cannot_be_used_says_so_without_the_password(redis):
    redis.ask("CONFIG SET requirepass p@ss")
    for port in redis.port, free_port():
        with pytest.raises(HubUnavailable, match=re.escape(f"127.0.0.1:{port}")) as caught:
            async with open_hub(f"redis://:secret@127.0.0.1:{port}"):
                pass
        assert "secret" not in str(caught.value)
    async with open_hub(f"redis://:p%40ss@127.0.0.1:{redis.port}") as hub:
        await publish(hub, "a", 1)
