"""`open_reader`, `sse_events` and `json_lines_events`: bytes that the caller opened."""

import subprocess
import sys

import httpx
import pytest
import trio

import trio_sse
from tests.support import data_of, data_until_failure, flood, source_of
from trio_sse import BadStatus, ConnectionLost, Event, open_reader, sse_events
from trio_sse.testing import Cut, ScriptedServer, Stall, Status


async def test_a_file(tmp_path):
    (tmp_path / "saved").write_bytes(b"\xef\xbb\xbfdata: a\r\n\r\ndata: b\r\n")
    file = await trio.open_file(tmp_path / "saved", "rb")
    async with open_reader(file) as stream:
        assert [event async for event in stream] == [Event("a"), Event("b", unterminated=True)]
    assert file.closed


async def test_a_subprocess():
    command = [sys.executable, "-c", "print(1); print(2)"]
    process = await trio.lowlevel.open_process(command, stdout=subprocess.PIPE)
    async with open_reader(process.stdout, trio_sse.JsonLinesDecoder()) as stream:
        assert await data_of(stream) == ["1", "2"]
    await process.wait()


async def test_a_source_that_never_blocks_starves_nobody():
    async def pings():
        while True:
            yield b""
            yield bytearray(b": ping\n")

    async with open_reader(pings()) as stream:
        with trio.move_on_after(0.01) as scope:
            await stream.receive()
    assert scope.cancelled_caught


@pytest.mark.parametrize(("raised", "kind"), [(OSError, ConnectionLost), (KeyError, KeyError)])
async def test_a_sources_error_comes_after_its_events(raised, kind):
    async def source():
        yield b"data: a\n\n"
        raise raised

    async with open_reader(source()) as stream:
        assert (await data_until_failure(stream, kind))[0] == ["a"]


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_response_made_by_hand(streamed):
    body = b"data: a\n\n"
    async with open_reader(httpx.Response(200, content=source_of(body) if streamed else body)) as s:
        assert await data_of(s) == ["a"]


async def test_what_is_not_a_source():
    with pytest.raises(TypeError, match="async iterable"):
        open_reader(b"data: a\n\n")


async def payloads_of(script, client, iterate=sse_events):
    async with ScriptedServer(script).listen() as url, client.stream("GET", url) as response:
        return [payload async for payload in iterate(response)]


async def test_payloads(client):
    script = [b"data:  a \ndata: b \n\ndata: \n\n: hi\n\ndata: [DONE]\n\ndata: c"]
    assert await payloads_of(script, client) == ["a \nb", "c"]
    lines = [b" 1 \r\n\n2"]
    assert await payloads_of(lines, client, trio_sse.json_lines_events) == ["1", "2"]


@pytest.mark.parametrize(
    ("script", "kind"), [([Event("a"), Cut()], ConnectionLost), ([Status(401)], BadStatus)]
)
async def test_payloads_do_not_hide_a_failure(script, kind, client):
    with pytest.raises(kind):
        await payloads_of(script, client)


async def test_closing_payloads_hangs_up(client):
    server = ScriptedServer(flood())
    async with server.listen() as url, client.stream("GET", url) as response:
        payloads = sse_events(response)
        assert await anext(payloads) == "0"
        await payloads.aclose()
        with trio.fail_after(5):
            await server.wait_hang_up()


async def test_a_cancelled_step_of_payloads_is_never_a_clean_end(client):
    go_on = trio.Event()
    server = ScriptedServer([go_on, Event("a"), Stall()])
    async with (
        server.listen() as url,
        client.stream("GET", url) as response,
        sse_events(response) as payloads,
    ):
        with trio.move_on_after(0.02):
            await anext(payloads)
        go_on.set()
        if type(client) is type(trio_sse.open_client()):
            assert await anext(payloads) == "a"
        else:
            with pytest.raises(ConnectionLost, match="cancelled"):
                await anext(payloads)
