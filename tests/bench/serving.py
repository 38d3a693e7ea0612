"""Serving: the server process's CPU time per event, with this process as the load."""

import asyncio
import contextlib
import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time

import trio
import uvloop

from .harness import heading, measure, medians, number, pin, row
from .scale import percentiles

TRIO = "hypercorn-trio"
# Hypercorn's uvloop worker is the faster one for both peers. Its Trio worker is like for like.
PEERS = {
    "sse-starlette, uvicorn": ("sse_starlette", "uvicorn"),
    "sse-starlette, Hypercorn on uvloop": ("sse_starlette", "hypercorn-uvloop"),
    "sse-starlette, Hypercorn on Trio": ("sse_starlette", TRIO),
    "FastAPI, uvicorn": ("fastapi", "uvicorn"),
    "FastAPI, Hypercorn on uvloop": ("fastapi", "hypercorn-uvloop"),
}
HUBS = {
    "ours, `serve`": ("hub", "serve"),
    "ours, Hypercorn": ("hub", TRIO),
    "sse-starlette with queues, uvicorn": ("queues", "uvicorn"),
}
BARE = {"bare ASGI, Hypercorn on Trio": ("bare", TRIO)}
PATIENCE = 120


class Reader(asyncio.Protocol):
    """One request. It only keeps what arrives, so that the server never waits for it."""

    def __init__(self, path, count):
        self.path, self.last = path, re.compile(rb'"n":%d[,}]' % (count - 1))
        self.reads, self.tail = [], b""
        self.opened, self.ended = asyncio.Event(), asyncio.Event()

    def connection_made(self, transport):
        transport.write(
            b"GET %b HTTP/1.1\r\nhost: 127.0.0.1\r\naccept: text/event-stream\r\n\r\n" % self.path
        )

    def data_received(self, data):
        self.reads.append((time.monotonic(), data))
        self.opened.set()
        self.tail = (self.tail + data[-200:])[-200:]
        if self.last.search(self.tail):
            self.ended.set()

    def connection_lost(self, error):
        self.opened.set()
        self.ended.set()

    def check(self, count):
        """Assert that every event came once and in order. Return the number of HTTP chunks."""
        response = b"".join(data for _, data in self.reads)
        assert response.startswith(b"HTTP/1.1 200"), response[:200]
        assert list(map(int, re.findall(rb'"n":(\d+)', response))) == list(range(count))
        chunks = re.split(rb"\r\n[0-9a-f]+\r\n", response)
        return sum(b'"n":' in chunk for chunk in chunks)


class Server:
    """A process of `servers`, for `with`."""

    path, publish_path, token = b"/", "/publish", ""

    def __init__(self, app, server, **work):
        self.count, self.transports = work.get("count", 0), []
        with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
            self.address, descriptor = listener.getsockname(), listener.fileno()
            arguments = [app, server, str(descriptor), json.dumps(work)]
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tests.bench.servers", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[descriptor],
            )
        pin(self.process.pid, 0)
        self.ask(b"cpu")  # It answers once it listens.

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.communicate()
        for transport in self.transports:
            transport.abort()

    def ask(self, question):
        self.process.stdin.write(b"%b\n" % question)
        self.process.stdin.flush()
        return float(self.process.stdout.readline())

    async def request(self, path):
        transport, reader = await asyncio.get_running_loop().create_connection(
            lambda: Reader(path, self.count), *self.address
        )
        self.transports.append(transport)
        return reader

    async def open(self, streams):
        readers = []
        while len(readers) < streams:  # A few at a time, to stay inside the listen backlog.
            batch = [await self.request(self.path) for _ in range(min(streams - len(readers), 100))]
            for reader in batch:
                await reader.opened.wait()
            readers += batch
        await asyncio.sleep(0.1)  # A server still has setting up to do after the headers.
        return readers


def run(load):
    return uvloop.run(asyncio.wait_for(load, PATIENCE))


async def cost(contender, streams, count, **work):
    """Return the server's µs of CPU per event delivered, and its events per write."""
    with Server(*contender, streams=streams, count=count, **work) as server:
        readers = await server.open(streams)
        start = server.ask(b"cpu")
        await server.request(b"/go")
        for reader in readers:
            await reader.ended.wait()
        used = server.ask(b"cpu") - start
    writes = sum(reader.check(count) for reader in readers)
    return [used / (streams * count) * 1e6, streams * count / writes]


def cost_rows(label, contenders, load):
    """Events per write explain the costs, and rise for a paced stream if the server fell behind."""
    costs, batches = zip(*medians(lambda c: run(load(c)), contenders.values()), strict=True)
    row(label, costs)
    print(f"| events per write | {' | '.join(map(number, batches))} |", flush=True)


def full_speed(url):
    ours = {
        "ours, `serve`": ("generator", "serve"),
        "the same with `send`": ("function", "serve"),
        "ours, Hypercorn": ("generator", TRIO),
    }
    contenders = ours | PEERS
    heading("One producer at full speed", *contenders)

    def load(contender):  # The counts give each about half a second.
        peer_count = 15_000 if contender[0] == "sse_starlette" and contender[1] != TRIO else 5000
        return cost(contender, 1, 75_000 if contender in ours.values() else peer_count)

    cost_rows("µs per event", contenders, load)


def paced(url):
    contenders = (
        {"ours, `serve`": ("generator", "serve"), "ours, Hypercorn": ("generator", TRIO)}
        | PEERS
        | BARE
    )
    heading("100 producers of 50 events a second", *contenders)
    cost_rows("µs per event", contenders, lambda c: cost(c, 100, 50, pause=1 / 50))


def fan_out(url):
    heading("A hub with 1,000 subscribers: µs per event and subscriber", *HUBS)
    for label, burst, count in (
        ("bursts of 100", 100, 200),
        ("bursts of 10", 10, 40),
        ("single events", 1, 4),
    ):

        def load(contender, burst=burst, count=count):
            return cost(contender, 1000, count, burst=burst, pause=0.3)

        cost_rows(label, HUBS, load)


async def idle_size(contender, streams):
    with Server(*contender) as server:
        await server.open(1)
        start = server.ask(b"memory")
        readers = await server.open(streams)
        size = server.ask(b"memory") - start
        for reader in readers:
            assert not reader.ended.is_set()
            reader.check(0)
    return size / streams


def idle(url):
    contenders = HUBS | BARE
    heading("Idle subscribers: 10,000 on `serve`, 2,000 for the others", *contenders)

    def one(contender):  # Opening them is the slowest part of this suite.
        return run(idle_size(contender, 10_000 if contender == HUBS["ours, `serve`"] else 2000))

    row("KiB each", medians(one, contenders.values()))


@contextlib.contextmanager
def run_redis(program):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = host, port = probe.getsockname()
    command = [program, "--bind", host, "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as redis,
    ):
        try:
            for _ in range(200):
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(address):
                    break
                time.sleep(0.05)
            yield f"redis://{host}:{port}"
        finally:
            redis.kill()


async def publish_rate(redis, tasks, count):
    """Return publishes a second, and this process's µs of CPU for each."""
    import trio_sse
    from trio_sse.server import open_hub

    async def publish():
        for n in range(count // tasks):
            frame = trio_sse.event("delta", {"text": "the next few words", "n": n})
            ids.add(await hub.publish("rate", frame))

    ids = set()
    async with open_hub(redis) as hub:
        start, cpu = time.monotonic(), time.process_time()
        async with trio.open_nursery() as nursery:
            for _ in range(tasks):
                nursery.start_soon(publish)
        elapsed, used = time.monotonic() - start, time.process_time() - cpu
    assert len(ids) == count
    return [count / elapsed, used / count * 1e6]


async def delivery_delays(redis, count):
    work = {"count": count, "pause": 1 / 200, "stamped": True, "redis": redis}
    with Server("hub", "serve", **work) as publisher, Server("hub", "serve", **work) as server:
        (reader,) = await server.open(1)
        await publisher.request(b"/go")
        await reader.ended.wait()
    reader.check(count)
    stamp = re.compile(rb'"at":([\d.]+)}')
    return percentiles([at - float(s) for at, data in reader.reads for s in stamp.findall(data)])


def redis(url):
    if not (program := shutil.which("redis-server") or shutil.which("valkey-server")):
        print("\nThe hub on Redis is skipped: neither redis-server nor valkey-server is installed.")
        return
    with run_redis(program) as server:
        heading("Publishing on Redis", "publishes a second", "publisher's µs of CPU for each")
        loads = {"1 task": (1, 2000), "100 tasks": (100, 5000)}
        results = medians(lambda load: measure(publish_rate, server, *load), loads.values())
        for label, result in zip(loads, results, strict=True):
            print(f"| {label} | {' | '.join(map(number, result))} |", flush=True)

        heading("Publish to a client of another process, in ms", "median", "99th percentile")
        (result,) = medians(lambda count: run(delivery_delays(server, count)), [400])
        print(f"| Redis, 200 events a second | {' | '.join(map(number, result))} |", flush=True)


TABLES = [full_speed, paced, fan_out, redis, idle]
