"""Over HTTP/2 a hang-up reaches the server, and the other streams on the connection go on."""

import collections
import contextlib
import functools
import math

import pytest
import trio

from tests.support import data_of, hypercorn
from trio_sse import (
    BadStatus,
    IdleTimeout,
    StreamError,
    llm,
    open_client,
    open_reader,
    open_stream,
    sse_events,
)

BLOCK = b"data: " + b"x" * 2**16 + b"\n\n"
FIRST = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'


class Origin:
    """Every response lasts until the client hangs up, and sends what is put in its channel."""

    def __init__(self):
        self.ports = set()
        self.began = collections.defaultdict(trio.Event)
        self.ended = collections.defaultdict(trio.Event)
        self.feeds = collections.defaultdict(lambda: trio.open_memory_channel(math.inf))

    def say(self, path, chunk):
        self.feeds[path][0].send_nowait(chunk)

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            for _ in "startup", "shutdown":
                await send({"type": (await receive())["type"] + ".complete"})
            return
        assert scope["http_version"] == "2"
        self.ports.add(scope["client"][1])
        path = scope["path"]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.respond, path, send)
            self.began[path].set()
            while (await receive())["type"] != "http.disconnect":
                pass
            self.ended[path].set()
            nursery.cancel_scope.cancel()

    async def respond(self, path, send):
        if path.startswith("/silent"):
            return
        status = {"/error": 500, "/moved": 307}.get(path, 200)
        headers = [(b"content-type", b"text/event-stream"), (b"location", b"/there")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        chunk = BLOCK if status == 500 else FIRST
        while True:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            chunk = await self.feeds[path][1].receive()


@pytest.fixture
def connected(make_client):
    @contextlib.asynccontextmanager
    async def connected(make=make_client, **settings):
        origin = Origin()
        with trio.fail_after(20):
            async with (
                hypercorn(origin, graceful_timeout=0.1, **settings) as url,
                make(http1=False, http2=True, base_url=url) as client,
            ):
                yield origin, client

    return connected


async def leave_a_stream(origin, client, path="/a"):
    async with open_stream(path, client=client) as stream:
        await stream.receive()
    return path


async def leave_a_reply(origin, client):
    async with llm.open_reply("/a", dialect=llm.OpenAIChat, json={}, client=client) as reply:
        await reply.receive()
    return "/a"


async def leave_payloads(origin, client):
    async with client.stream("GET", "/a") as response, sse_events(response) as payloads:
        await payloads.receive()
    return "/a"


async def leave_unread_payloads(origin, client):
    async with client.stream("GET", "/a") as response, sse_events(response):
        pass
    return "/a"


async def cancel_payloads(origin, client):
    with trio.move_on_after(0.1):
        async with client.stream("GET", "/a") as response:
            await origin.began["/a"].wait()
            async for _ in sse_events(response):
                pass
    return "/a"


async def leave_a_reader(origin, client, source=lambda response: response):
    async with client.stream("GET", "/a") as response, open_reader(source(response)) as stream:
        await stream.receive()
    return "/a"


async def leave_a_reader_of_bytes(origin, client):
    return await leave_a_reader(origin, client, lambda response: response.aiter_bytes())


async def cancel_before_the_head(origin, client):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(leave_a_stream, origin, client, "/silent")
        await origin.began["/silent"].wait()
        nursery.cancel_scope.cancel()
    return "/silent"


async def meet_an_endless_error(origin, client):
    with pytest.raises(BadStatus):
        await leave_a_stream(origin, client, "/error")
    return "/error"


async def follow_an_endless_redirect(origin, client):
    return await leave_a_stream(origin, client, "/moved")


@pytest.mark.parametrize(
    "leave",
    [
        *[leave_a_stream, leave_a_reply, leave_payloads, leave_unread_payloads, cancel_payloads],
        *[leave_a_reader, leave_a_reader_of_bytes, cancel_before_the_head, meet_an_endless_error],
        follow_an_endless_redirect,
    ],
)
async def test_a_hang_up_reaches_the_server(connected, leave):
    async with connected() as (origin, client):
        path = await leave(origin, client)
        with trio.fail_after(2):
            await origin.ended[path].wait()
        await leave_a_stream(origin, client, "/next")
        assert len(origin.ports) == 1


@pytest.mark.parametrize("make_client", [open_client])
async def test_our_client_also_resets_a_response_that_we_never_see(connected):
    async with connected() as (origin, client):
        async with client.stream("GET", "/a"):
            pass
        await origin.ended["/a"].wait()


async def test_streams_that_were_left_free_their_places(connected):
    async with connected(h2_max_concurrent_streams=3) as (origin, client):
        for n in range(10):
            await leave_a_stream(origin, client, f"/{n}")
        assert len(origin.ports) == 1


async def test_a_stream_that_nobody_reads_does_not_freeze_another(connected):
    async with (
        connected() as (origin, client),
        open_stream("/a", client=client) as stream,
        client.stream("GET", "/unread"),
    ):
        await stream.receive()
        origin.say("/unread", BLOCK * 300)
        for _ in range(300):  # The server takes turns, so both pass 16 MiB.
            origin.say("/a", BLOCK)
            await stream.receive()


async def test_an_event_does_not_wait_behind_quiet_streams(connected):
    async with connected() as (origin, client), contextlib.AsyncExitStack() as stack:
        streams = [
            await stack.enter_async_context(open_stream(f"/{n}", client=client)) for n in range(4)
        ]
        for stream in streams:
            await stream.receive()
        for n in 3, 3, 0, 2, 1, 1:
            origin.say(f"/{n}", b"data: now\n\n")
            assert (await streams[n].receive()).data == "now"


async def test_a_large_request_does_not_wait_behind_a_quiet_stream(connected):
    async with connected() as (_, client), open_stream("/a", client=client) as quiet:
        await quiet.receive()
        async with open_stream("/b", content=BLOCK * 8, client=client) as stream:
            assert await stream.receive()


@pytest.mark.parametrize("path", ["/quiet", "/silent"])
async def test_an_idle_timeout_fails_only_its_own_stream(connected, path):
    async with connected() as (origin, client), open_stream("/a", client=client) as sibling:
        with pytest.raises(IdleTimeout if path == "/quiet" else StreamError):
            async with open_stream(path, client=client, idle_timeout=0.1) as stream:
                await data_of(stream)
        await origin.ended[path].wait()
        origin.say("/a", b"data: alive\n\n")
        await sibling.receive()
        assert (await sibling.receive()).data == "alive"


async def test_a_connection_that_went_silent_takes_no_new_stream(connected):
    async with connected() as (origin, client):
        await leave_a_stream(origin, client)
        with pytest.raises(StreamError):
            async with open_stream("/silent", client=client, idle_timeout=0.1):
                pass
        await leave_a_stream(origin, client, "/next")
        assert len(origin.ports) == 2


async def test_cancelling_at_any_step_leaves_a_tls_connection_whole(
    connected, make_client, tls, tmp_path
):
    pem = str(tmp_path / "server.pem")
    tls.certificate.private_key_and_cert_chain_pem.write_to_path(pem)
    async with (
        connected(certfile=pem, keyfile=pem, h2_max_concurrent_streams=3) as (origin, client),
        open_stream("/a", client=client) as sibling,
    ):
        await sibling.receive()
        for steps in range(40):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(functools.partial(leave_a_stream, origin, client, f"/{steps}"))
                for _ in range(steps):
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
            origin.say("/a", b"data: alive\n\n")
            assert (await sibling.receive()).data == "alive"
        for path in set(origin.began) - {"/a"}:
            await origin.ended[path].wait()
        assert len(origin.ports) == 1
