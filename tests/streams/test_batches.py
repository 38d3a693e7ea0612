"""`receive_batch`, on every kind of channel."""

import contextlib

import httpx
import pytest
import trio
import trio.testing

from tests.llm.replies import chat, sse
from tests.support import flood
from trio_sse import ConnectionLost, Event, StreamError, llm, open_stream, open_streams, sse_events
from trio_sse.server import open_hub
from trio_sse.testing import Cut, ScriptedServer, Stall

FROM_A_SERVER = ["stream", "subscription", "merged", "reply", "payloads"]
every_channel = pytest.mark.parametrize("kind", [*FROM_A_SERVER, "hub"])


@contextlib.asynccontextmanager
async def channel_of(kind, *steps):
    """Yield a channel that gets these steps, of which each string is one item."""
    if kind == "hub":
        async with open_hub() as hub, hub.subscribe("t") as channel, trio.open_nursery() as nursery:
            nursery.start_soon(publish, hub, steps)
            yield channel
            nursery.cancel_scope.cancel()
        return
    frame = (lambda text: sse(chat(content=text))) if kind == "reply" else Event
    script = [frame(step) if isinstance(step, str) else step for step in steps]
    server = ScriptedServer(script + [sse(chat("stop"), "[DONE]")] * (kind == "reply"))
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        client = await enter(server.client())
        if kind == "merged":
            yield await enter(open_streams({"k": server.url}, client=client))
        elif kind == "reply":
            yield await enter(llm.open_reply(server.url, llm.OpenAIChat, client=client))
        elif kind == "payloads":
            yield await enter(sse_events(await enter(client.stream("GET", server.url))))
        else:
            stream = await enter(open_stream(server.url, client=client))
            yield stream if kind == "stream" else stream.subscribe()


async def publish(hub, steps):
    for step in steps:
        await (hub.publish("t", Event(step)) if isinstance(step, str) else trio.sleep(step.seconds))


def texts(batch):
    items = [item[1] if isinstance(item, tuple) else item for item in batch]
    return "".join(getattr(item, "data", None) or getattr(item, "text", item) for item in items)


@every_channel
async def test_the_wait_starts_at_the_first_item(kind, autojump_clock):
    async with channel_of(kind, Stall(3), "a", Stall(1), "b", Stall(2), "c", Stall()) as channel:
        assert (texts(await channel.receive_batch(9, within=2)), trio.current_time()) == ("ab", 5)
        assert (texts(await channel.receive_batch(9)), trio.current_time()) == ("c", 6)


@every_channel
async def test_a_full_batch_does_not_wait(kind, autojump_clock):
    async with channel_of(kind, *"abcd", Stall()) as channel:
        assert texts(await channel.receive_batch(3, within=60)) == "abc"
        with trio.testing.assert_checkpoints():
            assert texts(await channel.receive_batch(1, within=60)) == "d"
        assert trio.current_time() == 0


@every_channel
async def test_cancelling_loses_nothing(kind, autojump_clock):
    async with channel_of(kind, "a", Stall(2), "b", Stall()) as channel:
        for seconds in (1, 0):
            with trio.move_on_after(seconds) as scope:
                await channel.receive_batch(9, within=seconds * 60)
            assert scope.cancelled_caught
        assert texts(await channel.receive_batch(2, within=60)) == "ab"


@pytest.mark.parametrize("kind", FROM_A_SERVER)
@pytest.mark.parametrize(("last", "ending"), [(Stall(0), trio.EndOfChannel), (Cut(), StreamError)])
async def test_an_ending_comes_after_the_items(kind, last, ending, autojump_clock):
    async with channel_of(kind, "a", Stall(1), "b", last) as channel:
        assert (texts(await channel.receive_batch(9, within=60)), trio.current_time()) == ("ab", 1)
        with pytest.raises(ending):
            await channel.receive_batch(9, within=60)


async def test_a_hubs_ending_comes_after_the_items(autojump_clock):
    async with open_hub() as hub, hub.subscribe("t") as channel:
        await hub.publish("t", Event("a"))
        await hub.finish("t")
        assert [e.event for e in await channel.receive_batch(9, within=60)] == ["message", "done"]
        with pytest.raises(trio.EndOfChannel):
            await channel.receive_batch(9)
        assert trio.current_time() == 0


@pytest.mark.parametrize("kind", ["stream", "subscription", "merged", "reply", "hub"])
async def test_closing_wakes_a_batch(kind, autojump_clock):
    async def close_soon():
        await trio.sleep(1)
        channel.close()

    async with channel_of(kind, "a", Stall()) as channel, trio.open_nursery() as nursery:
        nursery.start_soon(close_soon)
        with pytest.raises(trio.ClosedResourceError):
            await channel.receive_batch(9, within=60)
        assert trio.current_time() == 1


@pytest.mark.parametrize("kind", ["stream", "merged", "payloads"])
async def test_a_batch_is_bounded_in_bytes(kind, autojump_clock):
    async with channel_of(kind, *["x" * 2**20] * 30, Stall()) as channel:
        assert 4 < len(await channel.receive_batch(1000, within=60)) < 12


async def test_batches_and_iteration_share_a_flood_in_order():
    async with ScriptedServer(flood()).listen() as url, open_stream(url) as stream:
        seen = []
        for limit in (1, 7, 5000, 33, 2000) * 3:
            seen += [*await stream.receive_batch(limit, within=0.01), await anext(stream)]
    assert [int(event.data) for event in seen] == list(range(len(seen)))


async def test_payloads_of_a_stock_client_do_not_give_up_on_a_read():
    more = trio.Event()
    server = ScriptedServer([Event("a"), more, Event("b"), Cut()])
    async with (
        server.listen() as url,
        httpx.AsyncClient() as client,
        client.stream("GET", url) as response,
        sse_events(response) as payloads,
    ):
        assert await payloads.receive_batch(9, within=0.01) == ["a"]
        more.set()
        assert await payloads.receive_batch(9, within=0.01) == ["b"]
        with pytest.raises(ConnectionLost):
            await payloads.receive_batch(9)


@pytest.mark.parametrize("arguments", [(0,), (2.5,), (1, -1), (1, float("nan"))])
async def test_bad_arguments(arguments):
    async with channel_of("stream", "a") as channel:
        with pytest.raises((ValueError, TypeError), match="limit must"):
            await channel.receive_batch(*arguments)
