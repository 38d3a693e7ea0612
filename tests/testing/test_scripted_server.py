import contextlib

import httpx
import httpx_sse
import pytest
import trio

from tests.support import data_of
from trio_sse import Event, StreamError, done, open_client, open_stream
from trio_sse.testing import Cut, ScriptedServer, Stall, Status, body_of


async def test_an_hour_of_stalls_and_back_off_on_the_virtual_clock(autojump_clock):
    server = ScriptedServer(
        [Event("a", id="1"), Stall(1800), Cut()],
        [Status(503, {"retry-after": "1800"})],
        [Event("b", id="2"), done({})],
    )
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        assert await data_of(stream) == ["a", "b", "{}"]
    assert server.requests[2].headers["last-event-id"] == "1"
    assert server.requests[2].time > 3600
    assert not any(request.hung_up for request in server.requests)


async def test_a_request_beyond_the_last_script_fails_the_test_even_if_errors_are_swallowed():
    server = ScriptedServer([Event("a")])
    with pytest.raises(AssertionError, match=r"has 1 script.*request 2: GET http://scripted.test/"):  # noqa: PT012
        async with server.client() as client:
            for _ in range(2):
                with contextlib.suppress(Exception):
                    await client.get(server.url)


async def test_a_hang_up_can_be_waited_for(autojump_clock):
    server = ScriptedServer([Stall()])
    async with server.client() as client:
        async with open_stream(server.url, client=client):
            await trio.sleep(7)
        assert (await server.wait_hang_up()).hung_up_at == 7


async def test_a_hang_up_just_before_the_block_ends_is_recorded():
    server = ScriptedServer([Event("a"), Stall()])
    async with server.client() as client, client.stream("GET", server.url):
        pass
    assert server.requests[0].hung_up


@pytest.mark.parametrize("secure", [False, True])
async def test_on_a_port_only_a_client_that_left_before_the_block_ended_hung_up(secure, tls):
    server = ScriptedServer([Stall()], [Stall()])
    async with (
        open_client(verify=tls.client) as client,
        server.listen(ssl_context=tls.server if secure else None) as url,
    ):
        await client.send(client.build_request("GET", url), stream=True)
        async with client.stream("GET", url):
            pass
    assert [request.hung_up for request in server.requests] == [False, True]


def test_it_serves_a_client_that_is_not_ours(sse_live_server):
    server = sse_live_server([Event("a\nb", "x", "1"), Stall(0.01), "data: c\n\n", Cut()])
    seen = []
    with (
        pytest.raises(httpx.RemoteProtocolError),
        httpx.Client() as client,
        httpx_sse.connect_sse(client, "GET", server.url) as source,
    ):
        seen.extend((event.event, event.data, event.id) for event in source.iter_sse())
    assert seen == [("x", "a\nb", "1"), ("message", "c", "1")]


def test_in_a_thread_a_request_too_many_fails_the_block():
    with (
        pytest.raises(AssertionError, match="0 script"),
        ScriptedServer().listen_in_thread() as url,
    ):
        httpx.get(url)


def test_steps_must_be_in_a_list():
    with pytest.raises(TypeError, match="list of steps"):
        ScriptedServer(Event("a"))


def test_body_of():
    assert body_of([Status(200, body="a"), Stall(1), b"b", Event("c"), Cut()]) == b"abdata: c\n\n"


@pytest.mark.parametrize("listening", [False, True])
@pytest.mark.parametrize("caught", [(), StreamError])
@pytest.mark.parametrize("part_way", [False, True])
async def test_a_scripts_exception_always_comes_out(part_way, caught, listening):
    def steps():
        yield "data: a\n\n"
        raise KeyError

    def script(request):
        return steps() if part_way else {}["missing"]

    async def use(server):
        async with server.listen() if listening else server.client() as given:
            with contextlib.suppress(caught):
                async with open_stream(server.url, client=None if listening else given) as stream:
                    await data_of(stream)

    for _ in range(20):  # The order of the tasks is random.
        with pytest.raises(KeyError):
            await use(ScriptedServer(script))


async def test_it_reads_any_id_that_a_client_sends_back(autojump_clock):
    server = ScriptedServer([Event("a", id="1\x02\x7fé"), Cut()], [Status(204)])
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        assert [event.data async for event in stream] == ["a"]
    assert server.requests[1].headers["last-event-id"] == "1\x02\x7fé"
