"""Every event arrives once and in order, whatever happens to the connection."""

import contextlib
import itertools
import random
import sys

import trio

from tests.support import free_port, serving
from trio_sse import Reconnect, open_stream
from trio_sse.testing import Raw, ScriptedServer, Stall, Status

COUNT = 100_000
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(n):
    frame = f"event: number\r\nid: {n}\r\ndata: é {n}\r\ndata: second line\r\n\r\n".encode()
    return b"%x\r\n%b\r\n" % (len(frame), frame)


async def check_three_subscribers(stream, on_event=lambda n: None):
    async def consume(events, pause_every):
        expected = itertools.count()
        async for event in events:
            n = next(expected)
            assert (event.id, event.data) == (str(n), f"é {n}\nsecond line")
            if not pause_every:
                on_event(n)
            elif n % pause_every == 0:
                await trio.sleep(0.001)
        assert next(expected) == COUNT

    async with trio.open_nursery() as nursery:
        for buffer, pause_every in (1024, 0), (10, 5000), (3000, 300):
            nursery.start_soon(consume, stream.subscribe("number", buffer=buffer), pause_every)


async def test_cuts_at_random_bytes_with_errors_and_stalls_between():
    chance, cut_before = random.Random(7), set()

    def script(request):
        start = int(request.headers.get("last-event-id", -1)) + 1
        if start == COUNT:
            return [Status(204)]
        if start and chance.random() < 0.1:
            return [Status(503)]
        body = b"".join(map(chunk, range(start, min(start + 700, COUNT))))
        cut = chance.randrange(0 if start else 100, 50_000)
        if chance.random() < 0.05:
            cut = body.rfind(b"\xa9", 0, cut + 100)
        cut_before.add(body[cut : cut + 1])
        stall = [Stall()] if chance.random() < 0.01 else []
        return [Raw(HEAD + b"9\r\nretry: 0\n\r\n" + body[:cut]), *stall]

    server = ScriptedServer(script)
    async with server.listen() as url, open_stream(url, idle_timeout=0.3) as stream:
        await check_three_subscribers(stream)
    assert len(server.requests) > 250
    assert {b"\xa9", b"\n", b"\r", b":", b"7"} <= cut_before  # Inside a character, a CRLF, an id.


async def test_behind_nginx_while_the_origin_is_killed_and_restarted(nginx):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "tests.http.starlette_origin:app"]
    command += ["--port", str(port), "--log-level", "error"]
    url = nginx(f"location / {{ proxy_pass http://127.0.0.1:{port}; proxy_http_version 1.1; }}")
    kill, kills = trio.Semaphore(0), []

    async def keep_restarting(task_status):
        for life in itertools.count():
            with contextlib.ExitStack() as stack:
                await trio.to_thread.run_sync(stack.enter_context, serving(command, port))
                if life == 0:
                    task_status.started()
                await kill.acquire()
            kills.append(life)

    async with trio.open_nursery() as nursery:
        await nursery.start(keep_restarting)
        source = f"{url['http']}/numbers?count={COUNT}"
        async with open_stream(source, reconnect=Reconnect(0.05, 0.2)) as stream:
            await check_three_subscribers(stream, lambda n: n in (5000, 30_000) and kill.release())
        nursery.cancel_scope.cancel()
    assert len(kills) == 2
    assert stream.statistics().attempts >= 3
