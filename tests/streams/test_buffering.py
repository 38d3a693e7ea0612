"""What waits between the reader and a consumer that is busy elsewhere."""

import itertools
import sys

import pytest
import trio

from tests.support import numbered, source_of
from trio_sse import Event, open_reader, open_streams
from trio_sse.testing import ScriptedServer, Stall, Status


def ticking(count=None):
    numbers = itertools.islice(itertools.count(), count)
    return (step for n in numbers for step in (Event(str(n)), Stall(1)))


async def test_a_large_batch_of_merged_events_after_a_pause_loses_nothing(autojump_clock):
    server, seen = ScriptedServer(ticking(600)), []
    async with server.client() as client, open_streams({1: server.url}, client=client) as merged:
        await trio.sleep(1000)
        with pytest.raises(trio.EndOfChannel):  # noqa: PT012
            while True:
                seen += [int(event.data) for _, event in await merged.receive_batch(1000)]
    assert seen == list(range(600))


async def test_a_merged_failure_reaches_a_consumer_that_always_finds_events(autojump_clock):
    def script(request):
        return [Stall(2), Status(404)] if request.url.path == "/missing" else ticking()

    server, failed = ScriptedServer(script), []
    sources = {key: server.url + key for key in ("feed", "missing")}
    async with (
        server.client() as client,
        open_streams(sources, client=client, on_error=lambda key, _: failed.append(key)) as merged,
    ):
        for _ in range(5):
            await merged.receive_batch(100)
            await trio.sleep(5)
    assert failed == ["missing"]


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("overflow", ["wait", "drop_oldest"])
@pytest.mark.exhaustive_if(overflow="drop_oldest")
async def test_closing_16_000_subscriptions_is_linear(overflow, order):
    async def lines_run_to_close(count):
        def trace(frame, event, argument):
            nonlocal lines
            lines += 1
            assert lines < 100 * count
            return trace

        lines, usual = 0, sys.gettrace()
        async with open_reader(source_of(numbered(0, 2), numbered(2, 4))) as stream:
            subscriptions = [stream.subscribe(buffer=1, overflow=overflow) for _ in range(count)]
            await subscriptions[0].receive()
            sys.settrace(trace)
            try:
                for subscription in order(subscriptions):
                    subscription.close()
            finally:
                sys.settrace(usual)
            assert stream.statistics().consumers == 0
        return lines

    assert await lines_run_to_close(16_000) < 17 * await lines_run_to_close(1000)
