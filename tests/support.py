"""Small things that many tests need."""

import contextlib
import functools
import itertools
import os
import shutil
import socket
import subprocess
import time
import tracemalloc
from pathlib import Path

import pytest
import trio
from hypercorn import Config
from hypercorn.trio import serve

from trio_sse import Flow, StreamError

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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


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
                time.sleep(0.02)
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
