import collections
import contextlib
import itertools
import subprocess
import sys

import pytest
import trio

from tests.support import flood, memory_below, numbered
from trio_sse import BadStatus, ConnectionLost, Event, Source, open_streams
from trio_sse.testing import Cut, ScriptedServer, Stall, Status


def by_path(**scripts):
    """A server with a script, or a function that makes one, for each path."""

    def script(request):
        chosen = scripts[request.url.path[1:]]
        return chosen() if callable(chosen) else chosen

    return ScriptedServer(script)


@contextlib.asynccontextmanager
async def merge(server, paths, **options):
    paths = paths if isinstance(paths, dict) else {path: path for path in paths}
    async with (
        server.client(base_url=server.url) as c,
        open_streams(paths, client=c, **options) as m,
    ):
        yield m


async def pairs(merged):
    return [(key, event.data) async for key, event in merged]


async def test_all_events_arrive_in_order_within_each_stream(client):
    server = ScriptedServer(lambda request: [numbered(n, n + 100) for n in range(0, 3000, 100)])
    seen = collections.defaultdict(list)
    async with server.listen() as url, open_streams({1: url, "b": Source(url)}, client=client) as m:
        async for key, event in m:
            seen[key].append(int(event.data))
    assert seen == {1: list(range(3000)), "b": list(range(3000))}


async def test_nothing_to_merge():
    async with open_streams({}) as merged:
        assert await pairs(merged) == []


@pytest.mark.parametrize("floods", [1, 200])
@pytest.mark.exhaustive_if(floods=200)
async def test_floods_cannot_starve_a_quiet_stream(floods, autojump_clock):
    server = by_path(flood=lambda: flood(5000), quiet=[Stall(10), Event("here")])
    async with merge(server, {**dict.fromkeys(range(floods), "flood"), "q": "quiet"}) as merged:
        await merged.receive()
        await trio.sleep(20)
        assert "q" in [(await merged.receive())[0] for _ in range(100)]


async def test_floods_share_alike_also_past_the_budget(autojump_clock):
    async with merge(by_path(f=lambda: flood(2000)), dict.fromkeys(range(60), "f")) as merged:
        counts = collections.Counter([(await anext(merged))[0] for _ in range(360_000)])
    assert len(counts) == 60
    assert min(counts.values()) >= 2000


async def test_a_failure_comes_after_its_events_and_the_others_go_on(autojump_clock):
    server = by_path(a=[numbered(0, 100), Cut()], b=[Stall(5), Event("b")])
    async with merge(server, "ab") as merged:
        await trio.sleep(1)
        assert len([await merged.receive() for _ in range(100)]) == 100
        with pytest.raises(ConnectionLost) as caught:
            await merged.receive()
        assert caught.value.key == "a"
        assert await pairs(merged) == [("b", "b")]


async def test_an_uncaught_failure_leaves_the_block_ungrouped(autojump_clock):
    with pytest.raises(BadStatus):
        async with merge(by_path(a=[Status(404)], b=[Stall()]), "ab") as merged:
            await pairs(merged)


async def test_a_stream_that_hangs_or_backs_off_holds_up_no_other(autojump_clock):
    server = by_path(a=[Stall(999), Status(200)], b=[b"retry: 999000\nid: 1\n\n"], c=[Event("c")])
    async with merge(server, "abc") as merged:
        assert (await merged.receive(), trio.current_time()) == (("c", Event("c")), 0)
        await trio.sleep(1)
        states = {key: statistics.state for key, statistics in merged.statistics().items()}
    assert states == {"a": "connecting", "b": "reconnecting", "c": "ended"}


async def test_on_error_can_add_the_key_again_and_does_not_hammer(autojump_clock):
    def on_error(key, error):
        errors.append((key, error.status_code))
        merged.add(key, "a")

    errors, server = [], ScriptedServer(*[[Status(401)]] * 8, [Event("in")])
    async with merge(server, "a", on_error=on_error) as merged:
        assert await pairs(merged) == [("a", "in")]
    assert errors == [("a", 401)] * 8
    assert trio.current_time() > 10


async def test_a_key_that_backs_off_holds_no_place(autojump_clock):
    server = by_path(bad=[Status(404)], good=[Event("x")])
    async with merge(server, ["bad"], limit=1, on_error=lambda k, e: merged.add(k, k)) as merged:
        with trio.move_on_after(100):
            await merged.receive()
        merged.add("good", "good")
        assert (await merged.receive(), trio.current_time()) == (("good", Event("x")), 100)


async def test_add_remove_and_keep_open(autojump_clock):
    server = by_path(old=flood, new=[Event("new")])
    async with merge(server, {"k": "old"}, keep_open=True) as merged:
        await merged.receive()
        with pytest.raises(ValueError, match="already"):
            merged.add("k", "new")
        merged.remove("k")
        merged.add("k", "new")
        assert await merged.receive() == ("k", Event("new"))
        await server.wait_hang_up(0)
        with trio.move_on_after(100) as waited:
            await merged.receive()
        assert waited.cancelled_caught
        assert "k" not in merged
    with pytest.raises(trio.ClosedResourceError):
        merged.add("k", "new")


async def test_removing_the_last_stream_ends_a_waiting_receiver(autojump_clock, nursery):
    async def remove_soon():
        await trio.sleep(1)
        merged.remove("a")

    async with merge(by_path(a=[Stall()]), "a") as merged:
        nursery.start_soon(remove_soon)
        assert await pairs(merged) == []


async def test_limit(autojump_clock):
    server = by_path(a=[Stall(10), Event("x")])
    async with merge(server, dict.fromkeys(range(8), "a"), limit=3) as merged:
        merged.remove(0)
        merged.remove(7)
        assert sorted(await pairs(merged)) == [(key, "x") for key in range(1, 7)]
    assert [request.time for request in server.requests] == [0, 0, 0, 10, 10, 10]


async def test_closing_hangs_up_on_all(client):
    server = ScriptedServer([Event("a"), Stall()], flood())
    async with server.listen() as url, open_streams({1: url, 2: url}, client=client) as merged:
        await server.wait_request(1)
        await merged.aclose()
        with trio.fail_after(5):
            await server.wait_hang_up(0)
            await server.wait_hang_up(1)
        with pytest.raises(trio.ClosedResourceError):
            await merged.receive()


async def test_a_stalled_consumer_costs_bounded_memory(autojump_clock):
    read = (b"data: " + b"x" * 100 + b"\n\n") * 100
    server = by_path(f=lambda: itertools.repeat(read))
    with memory_below(80):  # Of which the server's side of each connection is 180 KiB.
        async with merge(server, dict.fromkeys(range(300), "f")) as merged:
            await trio.sleep(100)
            assert sum(s.bytes_received for s in merged.statistics().values()) < 8 * 2**20


async def test_streams_that_drop_together_come_back_spread_out(autojump_clock):
    def script(request):
        return [Status(204)] if request.time else [Event("a", id="1"), Stall(10), Cut()]

    server = ScriptedServer(script)
    async with merge(server, dict.fromkeys(range(1000), "a")) as merged:
        assert len(await pairs(merged)) == 1000
    per_10_ms = collections.Counter(int(request.time * 100) for request in server.requests[1000:])
    assert per_10_ms.total() == 1000
    assert max(per_10_ms.values()) < 100


async def test_a_failure_that_nobody_received_is_logged(autojump_clock, caplog):
    async with merge(by_path(a=[Status(404)]), "a"):
        await trio.sleep(1)
    assert "404" in caplog.text


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_running_out_of_descriptors_names_the_limit(host):
    program = """if True:
        import sys, trio, trio_sse
        async def main():
            async with trio_sse.open_streams(dict.fromkeys(range(100), sys.argv[1])) as merged:
                await merged.receive()
        trio.run(main)"""
    async with ScriptedServer(lambda request: [Stall()]).listen() as url:
        command = ["sh", "-c", 'ulimit -n 50; exec "$@"', "sh", sys.executable, "-c", program]
        command.append(url.replace("127.0.0.1", host))
        result = await trio.run_process(
            command, capture_stderr=True, check=False, stdin=subprocess.DEVNULL
        )
    last_line = result.stderr.decode().splitlines()[-1]
    assert "may have 50 (RLIMIT_NOFILE)" in last_line
    assert "ulimit -n" in last_line
