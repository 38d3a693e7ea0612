"""Every way to leave closes the upstream, while the block is still open."""

import contextlib
import gc

import pytest
import trio

from tests.support import Take, flood
from trio_sse import ConnectionLost, Event, EventReader, open_reader, open_stream, start_stream
from trio_sse.testing import ScriptedServer, Stall


async def close_the_stream(stream):
    await stream.receive()
    await stream.aclose()


async def close_unread(stream):
    stream.subscribe().close()


async def close_a_subscription(stream):
    async with stream.subscribe() as events:
        await events.receive()


async def raise_in_a_subscription(stream):
    with contextlib.suppress(KeyError):
        async with stream.subscribe() as events:
            raise KeyError(await events.receive())


async def be_cancelled(stream):
    with trio.CancelScope() as scope:
        async with stream.subscribe() as events:
            async for _ in events:
                scope.cancel()


async def stop_a_sink(stream):
    await stream.drain(Take(1))


async def drop_a_subscription(stream):
    async for _ in stream.subscribe():
        break


async def drop_a_subscription_in_a_cycle(stream):
    cycle = [stream.subscribe()]
    cycle.append(cycle)
    await cycle[0].receive()
    del cycle
    gc.collect()


async def leave_with_a_full_buffer(stream):
    async with stream.subscribe(buffer=1) as events:
        await events.receive()
        await trio.sleep(0.01)


WAYS = [
    close_the_stream,
    close_unread,
    close_a_subscription,
    raise_in_a_subscription,
    be_cancelled,
    stop_a_sink,
    drop_a_subscription,
    drop_a_subscription_in_a_cycle,
    leave_with_a_full_buffer,
]


@pytest.fixture(params=["silent", "flooding"])
def server(request):
    return ScriptedServer([Event("0"), Stall()] if request.param == "silent" else flood())


async def hung_up(server):
    with trio.fail_after(5):
        await server.wait_hang_up()


@pytest.mark.parametrize("leave", WAYS)
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_the_server_sees_the_last_consumer_leave(leave, scheme, server, client, tls, caplog):
    context = tls.server if scheme == "https" else None
    async with server.listen(ssl_context=context) as url, open_stream(url, client=client) as stream:
        await leave(stream)
        await hung_up(server)
        with pytest.raises(trio.ClosedResourceError):
            stream.subscribe()
    assert stream.response.is_closed
    assert stream.statistics().state == "closed"
    assert not caplog.records


async def test_leaving_the_block_closes_every_subscription(server, client):
    async with server.listen() as url:
        async with open_stream(url, client=client) as stream:
            events = stream.subscribe()
            await events.receive()
        await hung_up(server)
        with pytest.raises(trio.ClosedResourceError):
            await events.receive()
    assert not client.is_closed


async def test_a_response_of_the_callers_is_closed_too(server, client):
    async with (
        server.listen() as url,
        client.stream("GET", url) as response,
        open_reader(response) as stream,
    ):
        await stream.drain(Take(1))
        await hung_up(server)


async def test_a_bare_reader_closes_httpxs_iterator(server, client):
    async with server.listen() as url, client.stream("GET", url) as response:
        await EventReader(Take(1)).read(response.aiter_bytes())
        await hung_up(server)


async def test_a_started_stream_that_is_dropped_ends_its_task(server, client):
    async with server.listen() as url:
        with trio.fail_after(5):
            async with trio.open_nursery() as nursery:
                await (await start_stream(nursery, url, client=client)).receive()
        await hung_up(server)


async def test_a_subscription_outlives_a_dropped_stream(nursery):
    async with ScriptedServer(flood()).client() as client:
        events = (await start_stream(nursery, "http://x/", client=client)).subscribe()
        gc.collect()
        async with events:
            assert [int((await events.receive()).data) for _ in range(2000)] == list(range(2000))


async def test_cancelling_the_readers_nursery_is_no_clean_end():
    server = ScriptedServer([Event("a"), Stall()])
    async with server.client() as client:
        async with trio.open_nursery() as nursery:
            stream = await start_stream(nursery, server.url, client=client)
            await stream.receive()
            nursery.cancel_scope.cancel()
        await hung_up(server)
        with pytest.raises(ConnectionLost, match="nursery"):
            await stream.receive()


async def test_cancelling_while_the_headers_are_awaited(client):
    server = ScriptedServer([Stall()])
    async with server.listen() as url:
        with trio.move_on_after(0.1):
            async with open_stream(url, client=client):
                await trio.sleep_forever()
        await hung_up(server)


@pytest.mark.parametrize(
    "error", [KeyError(), KeyboardInterrupt(), ExceptionGroup("", [OSError()])]
)
@pytest.mark.parametrize("cancelled", [False, True])
async def test_the_callers_exception_comes_out_as_it_is(error, cancelled):
    async with ScriptedServer([Stall()]).client() as client:
        with pytest.raises(type(error)) as caught, trio.CancelScope() as scope:  # noqa: PT012
            async with open_stream("http://x/", client=client):
                if cancelled:
                    scope.cancel()
                raise error
    assert repr(caught.value) == repr(error)
    assert caught.value.__context__ is None


async def test_closing_wakes_a_waiting_receiver(nursery):
    async def close_soon(events):
        await trio.testing.wait_all_tasks_blocked()
        events.close()

    async with (
        ScriptedServer([Stall()]).client() as client,
        open_stream("http://x/", client=client) as stream,
    ):
        nursery.start_soon(close_soon, stream)
        with pytest.raises(trio.ClosedResourceError):
            await stream.receive()
