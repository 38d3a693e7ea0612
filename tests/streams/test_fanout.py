import contextlib

import pytest
import trio
from trio.testing import assert_checkpoints, wait_all_tasks_blocked

from tests.support import Take, data_of, data_until_failure, flood, numbered, source_of
from trio_sse import ConnectionLost, Event, SlowConsumer, open_reader, open_stream
from trio_sse.testing import Cut, ScriptedServer, Stall


@contextlib.asynccontextmanager
async def stream_of(script):
    server = ScriptedServer(script)
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        yield stream


def singly(count):
    return [Event(str(n)) for n in range(count)]


def numbers(start, stop):
    return [str(n) for n in range(start, stop)]


async def test_every_subscriber_gets_what_it_asked_for(autojump_clock):
    async with stream_of([Event("1", "a"), Event("2", "b"), Event("3")]) as stream:
        everything = stream.subscribe()
        await trio.sleep(100)
        some = stream.subscribe("a", "message")
        assert await data_of(everything) == ["1", "2", "3"]
        assert await data_of(some) == ["1", "3"]


async def test_one_consumer_leaving_disturbs_no_other(autojump_clock):
    sinks = Take(1), Take(3000), Take()
    async with stream_of(singly(5000)) as stream, trio.open_nursery() as nursery:
        for sink in sinks:
            nursery.start_soon(stream.drain, sink)
    assert [sink.data for sink in sinks] == [numbers(0, count) for count in (1, 3000, 5000)]


async def test_direct_reading_and_subscriptions_do_not_mix(autojump_clock):
    async with stream_of(singly(2)) as stream:
        await stream.receive()
        with pytest.raises(RuntimeError, match="directly"):
            stream.subscribe()
    async with stream_of(singly(2)) as stream, stream.subscribe():
        for _ in range(2):
            with pytest.raises(RuntimeError, match="subscriptions"):
                await stream.receive()


@pytest.mark.parametrize("options", [{"buffer": 0}, {"overflow": "drop"}])
async def test_bad_options(options, autojump_clock):
    async with stream_of([]) as stream:
        with pytest.raises(ValueError, match=next(iter(options))):
            stream.subscribe(**options)


async def test_wait_holds_the_server_back_and_loses_nothing(autojump_clock):
    async with stream_of(flood(per_write=10)) as stream, stream.subscribe(buffer=100) as events:
        for n in range(1000):
            assert (await events.receive()).data == str(n)
            await trio.sleep(1)
            assert events.statistics().events_buffered <= 110


@pytest.mark.parametrize("overflow", ["wait", "drop_oldest", "disconnect"])
@pytest.mark.parametrize("names", [(), ("message",)])
async def test_buffers_are_bounded_in_bytes(overflow, names, autojump_clock):
    async with stream_of([Event("x" * 2**20)] * 40) as stream:
        events = stream.subscribe(*names, overflow=overflow)
        await events.receive()
        await trio.sleep(1)
        assert 7 <= events.statistics().events_buffered <= 9


async def test_an_empty_buffer_accepts_any_read(autojump_clock):
    async with stream_of([numbered(0, 500)]) as stream:
        assert await data_of(stream.subscribe(buffer=1, overflow="disconnect")) == numbers(0, 500)


async def test_drop_oldest_keeps_the_newest_and_counts_the_rest(autojump_clock):
    async with stream_of([numbered(0, 50), *singly(100)[50:]]) as stream:
        stalled = stream.subscribe(buffer=10, overflow="drop_oldest")
        assert await data_of(stream.subscribe()) == numbers(0, 100)
        assert await data_of(stalled) == numbers(90, 100)
        assert stalled.statistics().events_dropped == stream.statistics().events_dropped == 90


async def test_disconnect_fails_that_consumer_alone_after_its_buffer(autojump_clock):
    async with stream_of(singly(100)) as stream:
        stalled = stream.subscribe(buffer=10, overflow="disconnect")
        assert await data_of(stream.subscribe()) == numbers(0, 100)
        assert (await data_until_failure(stalled, SlowConsumer))[0] == numbers(0, 10)


@pytest.mark.parametrize("overflow", ["drop_oldest", "disconnect"])
async def test_a_burst_does_not_make_a_quick_consumer_slow(overflow, autojump_clock):
    burst = source_of(*(numbered(n, n + 2000) for n in range(0, 20_000, 2000)))
    async with open_reader(burst) as stream:
        assert await data_of(stream.subscribe(overflow=overflow)) == numbers(0, 20_000)


async def test_every_consumer_gets_the_failure_after_its_events(caplog, autojump_clock):
    async with stream_of([Event("a"), b"data: half", Cut()]) as stream:
        for events in [stream.subscribe(), stream.subscribe()]:
            assert (await data_until_failure(events, ConnectionLost))[0] == ["a"]
            with pytest.raises(ConnectionLost):
                await events.receive()
        assert stream.statistics().state == "failed"
    assert not caplog.records


async def test_a_failure_that_nobody_received_is_logged(caplog, autojump_clock):
    async with stream_of([Event("a"), Cut()]) as stream:
        await stream.receive()
        await trio.sleep(1)
    (message,) = caplog.messages
    assert "ConnectionLost" in message


async def test_a_cancelled_receive_loses_nothing(autojump_clock):
    async with stream_of([numbered(0, 100), Stall(1), numbered(100, 200)]) as stream:
        seen = []
        while len(seen) < 200:
            for step in stream.receive, stream.__anext__:
                with trio.CancelScope() as scope:
                    scope.cancel()
                    await step()
                assert scope.cancelled_caught
            with trio.move_on_after(0.25):
                seen.append((await anext(stream)).data)
        assert seen == numbers(0, 200)


async def test_receive_is_a_checkpoint_and_async_for_yields_every_32(autojump_clock):
    async def count_turns():
        while True:
            turns.append(len(seen))
            await trio.lowlevel.checkpoint()

    turns, seen = [], []
    async with stream_of([numbered(0, 2000)]) as stream, trio.open_nursery() as nursery:
        for _ in range(3):
            with assert_checkpoints():
                await stream.receive()
        nursery.start_soon(count_turns)
        async for event in stream:
            seen.append(event)
        nursery.cancel_scope.cancel()
    assert len(turns) >= len(seen) // 32 - 1  # Two tasks can swap places within a turn.


async def test_workers_share_out_one_channel(autojump_clock):
    async def work(events):
        async for event in events:
            started.append((event.data, trio.current_time()))
            await trio.sleep(10)

    started = []
    async with stream_of([Stall(1), numbered(0, 3), Stall(50)]) as stream, trio.open_nursery() as n:
        for _ in range(3):
            n.start_soon(work, stream)
    assert started == [("0", 1), ("1", 1), ("2", 1)]


async def test_receive_nowait(autojump_clock):
    async with stream_of([Event("a")]) as stream:
        with pytest.raises(trio.WouldBlock):
            stream.receive_nowait()
        await wait_all_tasks_blocked()
        assert stream.receive_nowait() == Event("a")
        with pytest.raises(trio.EndOfChannel):
            stream.receive_nowait()


async def test_statistics(autojump_clock):
    async with stream_of([numbered(0, 3), Stall()]) as stream:
        assert stream.statistics().bytes_received == 0
        first, second = stream.subscribe(), stream.subscribe()
        await first.receive()
        statistics = stream.statistics()
        assert (statistics.state, statistics.consumers) == ("open", 2)
        assert (statistics.events_received, statistics.bytes_received) == (3, 27)
        assert (statistics.events_buffered, second.statistics().events_buffered) == (5, 3)


@pytest.mark.parametrize("take", ["receive", "__anext__"])
@pytest.mark.parametrize("buffer", [1, 10, 95, 100])
async def test_a_subscription_blocks_others_only_while_it_is_full(buffer, take, autojump_clock):
    async with stream_of([numbered(0, 100), Event("rare", "rare"), Stall()]) as stream:
        busy, rare = stream.subscribe("message", buffer=buffer), stream.subscribe("rare")
        for _ in range(100 - buffer + 1):
            assert stream.statistics().events_received <= 100
            await getattr(busy, take)()
        with trio.fail_after(1):
            await rare.receive()
