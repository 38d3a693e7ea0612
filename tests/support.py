"""Small things that many tests need."""

import contextlib
import functools
import itertools
import os
import random
import shutil
import socket
import subprocess
import time
import tracemalloc
from pathlib import Path

import httpx
import pytest
import trio
from hypercorn import Config
from hypercorn.trio import serve

from trio_sse import Flow, StreamError, open_client, server
from trio_sse.testing import open_asgi_client

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def unavailable(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI is set")
    pytest.skip(f"{what} is missing")


def program(*names):
    path = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    found = (shutil.which(name, path=path) for name in names)
    return next(filter(None, found), None) or unavailable(names[0])


def shared(relative):
    """Return the path of some public test data."""
    path = SHARED / relative
    return path if path.exists() else unavailable(f"../shared/{relative}")


def shared_files(pattern):
    """Parameters for `shared`: one for each match, or one that will be found missing."""
    return sorted(str(path.relative_to(SHARED)) for path in SHARED.glob(pattern)) or [pattern]


def _own_ports():
    """A thousand for each worker, below those that the kernel gives to whoever asks for any."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw19").removeprefix("gw"))
    first = 12_000 + worker % 20 * 1000
    return itertools.cycle(random.sample(range(first, first + 1000), 1000))


_PORTS = _own_ports()


def free_port():
    """Return a port that no other test takes, even while nothing listens on it."""
    for port in itertools.islice(_PORTS, 1000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("all of this worker's ports are in use")


@contextlib.contextmanager
def serving(command, port, **options):
    """Run a server process for the length of the block, which starts once it listens."""
    with subprocess.Popen(command, cwd=ROOT, **options) as process:
        try:
            deadline = time.monotonic() + 60
            while True:
                assert process.poll() is None, f"{command[0]} exited"
                assert time.monotonic() < deadline, f"{command[0]} did not start to listen"
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.005)
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def memory_below(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()


def numbered(start, stop):
    return b"".join(b"data: %d\n\n" % n for n in range(start, stop))


def flood(per_write=500):
    """An endless script of numbered events."""
    return (numbered(n, n + per_write) for n in itertools.count(0, per_write))


async def source_of(*chunks):
    for chunk in chunks:
        yield chunk


async def data_of(events):
    return [event.data async for event in events]


async def data_until_failure(events, kind=StreamError):
    """Return the data that came before an error of this kind, and the error."""
    seen = []
    with pytest.raises(kind) as caught:  # noqa: PT012
        async for event in events:
            seen.append(event.data)
    return seen, caught.value


class Take:
    """A sink that keeps data, and stops once it has `count` events."""

    def __init__(self, count=None):
        self.count, self.data = count, []

    def absorb(self, event):
        self.data.append(event.data)
        return Flow.Stop if len(self.data) == self.count else Flow.Continue


@contextlib.asynccontextmanager
async def hypercorn(app, shutdown=None, **settings):
    """Serve `app` on Hypercorn's Trio worker, over HTTP/1.1 and HTTP/2, and yield its URL."""
    config = Config.from_mapping({"bind": ["127.0.0.1:0"], "loglevel": "WARNING", **settings})
    shutdown = trio.Event() if shutdown is None else shutdown
    async with trio.open_nursery() as nursery:
        start = functools.partial(serve, app, config, shutdown_trigger=shutdown.wait)
        (url,) = await nursery.start(start)
        yield url
        shutdown.set()


@contextlib.asynccontextmanager
async def listener(route, shutdown=None, **options):
    """Run `serve` and yield its URL. Setting `shutdown` cancels it, as leaving the block does."""

    async def run(task_status):
        async with trio.open_nursery() as running:
            start = functools.partial(server.serve, route, **{"port": 0, **options})
            task_status.started(await running.start(start))
            await shutdown.wait()
            running.cancel_scope.cancel()

    shutdown = trio.Event() if shutdown is None else shutdown
    async with trio.open_nursery() as nursery:
        yield await nursery.start(run)
        shutdown.set()


def as_route(response):
    """`response` is a response, or a function that makes one for each request."""

    async def route(request):
        is_made = isinstance(response, server.EventResponse | server.Response)
        return response if is_made else response()

    return route


def as_app(response):
    """Like `as_route`, for ASGI."""

    async def app(scope, receive, send):
        await (await as_route(response)(None))(scope, receive, send)

    return app


def on_hypercorn(response, shutdown=None, **settings):
    return hypercorn(as_app(response), shutdown, **settings)


def on_listener(response, shutdown=None, graceful_timeout=None):
    """The listener's grace period is fixed."""
    return listener(as_route(response), shutdown)


WEB_SERVERS = [on_hypercorn, on_listener]


def asgi_client(response):
    return open_asgi_client(as_app(response))


@contextlib.asynccontextmanager
async def listener_client(response):
    """Like `asgi_client`, over a socket. A virtual clock gives the kernel a moment to deliver."""
    clock = trio.lowlevel.current_clock()
    if getattr(clock, "autojump_threshold", None) == 0:
        clock.autojump_threshold = 0.002
    async with (
        on_listener(response) as url,
        open_client(base_url=url, timeout=httpx.Timeout(None)) as client,
    ):
        yield client
