"""Hubs as programs: events are published over HTTP, and the hub's CPU time is measured."""

import asyncio
import contextlib
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jwt

from tests.support import free_port, program, serving

from .harness import cpu_seconds, heading, medians, number, pin, row
from .serving import Server, run

NCHAN = Path("/usr/lib/nginx/modules/ngx_nchan_module.so")
NGINX_CONF = """
load_module {module}; daemon off; worker_processes 1; worker_rlimit_nofile 16384;
pid {folder}/nginx.pid; error_log {folder}/error.log;
events {{ worker_connections 16000; }}
http {{
    access_log off; keepalive_requests 1000000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port} backlog=2048;
        nchan_channel_id news;
        location = / {{ nchan_subscriber eventsource; }}
        location = /publish {{
            nchan_publisher; nchan_eventsource_event delta; nchan_message_buffer_length 1000;
        }}
    }}
}}
"""


class Program(Server):
    """A hub that is not one of `servers`."""

    def __init__(self, command, port, **options):
        self.address, self.transports = ("127.0.0.1", port), []
        self._running = contextlib.ExitStack()
        quiet = {"stdout": subprocess.DEVNULL}
        self.process = self._running.enter_context(serving(command, port, **quiet, **options))

    def __exit__(self, *exc_info):
        for transport in self.transports:
            transport.abort()
        self.process.terminate()
        self.process.wait()
        self._running.close()


@contextlib.contextmanager
def ours():
    secret, port = secrets.token_hex(32), free_port()
    claims = {"subscribe": ["*"], "publish": ["*"], "exp": time.time() + 3600}
    command = [sys.executable, "-m", "trio_sse", "hub", "--port", str(port)]
    with Program(command, port, env={**os.environ, "TRIO_SSE_SECRET": secret}) as hub:
        hub.token = jwt.encode(claims, secret)
        hub.path = f"/events?topic=news&token={hub.token}".encode()
        hub.publish_path = "/events?topic=news&event=delta"
        yield hub, hub.process.pid


@contextlib.contextmanager
def nchan():
    with tempfile.TemporaryDirectory() as folder:
        port, conf = free_port(), Path(folder, "nginx.conf")
        conf.write_text(NGINX_CONF.format(module=NCHAN, folder=folder, port=port))
        with Program([program("nginx"), "-p", folder, "-c", conf], port) as nginx:
            children = Path(f"/proc/{nginx.process.pid}/task/{nginx.process.pid}/children")
            while not children.read_text():
                time.sleep(0.01)
            yield nginx, int(children.read_text())


@contextlib.contextmanager
def sse_starlette():
    with Server("queues", "uvicorn") as server:
        yield server, server.process.pid


HUBS = {"`trio-sse hub`": ours, "nginx with nchan": nchan, "sse-starlette, uvicorn": sse_starlette}
if not NCHAN.exists():  # Debian has it as libnginx-mod-nchan.
    del HUBS["nginx with nchan"]


@contextlib.asynccontextmanager
async def publisher(hub):
    async def publish(n):
        body = f'{{"text":"the next few words","n":{n}}}'
        head = (
            f"host: 127.0.0.1\r\nauthorization: Bearer {hub.token}\r\ncontent-length: {len(body)}"
        )
        writer.write(f"POST {hub.publish_path} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        assert answer.startswith(b"http/1.1 2"), answer
        await reader.readexactly(int(answer.partition(b"content-length:")[2].split()[0]))

    reader, writer = await asyncio.open_connection(*hub.address)
    with contextlib.closing(writer):
        yield publish


async def deliveries(start, subscribers, count):
    """Return µs of CPU for each delivery, and the ms until the last subscriber has an event."""
    with start() as (hub, pid):
        pin(pid, 0)
        hub.count, delays, costs = count, [], []
        readers = await hub.open(subscribers)
        async with publisher(hub) as publish:
            for n in range(count):
                used, sent_at, mark = cpu_seconds(pid), time.monotonic(), b'"n":%d}' % n
                await publish(n)
                for reader in readers:
                    while mark not in reader.tail:  # noqa: ASYNC110
                        await asyncio.sleep(0.02)
                costs.append(cpu_seconds(pid) - used)
                delays.append(max(reader.reads[-1][0] for reader in readers) - sent_at)
    for reader in readers:
        reader.check(count)
    return [statistics.mean(costs) / subscribers * 1e6, statistics.median(delays) * 1000]


def single_events(url):
    heading("Single events, published over HTTP", *HUBS)
    for subscribers, count in (1000, 30), (10_000, 6):
        results = medians(lambda h, a=(subscribers, count): run(deliveries(h, *a)), HUBS.values())
        costs, delays = zip(*results, strict=True)
        row(f"µs for each of {subscribers:,} subscribers", costs)
        row(f"ms until the last of {subscribers:,} has it", delays)


async def publish_rate(start, connections, count=5000):
    async def publish_some():
        async with publisher(hub) as publish:
            for n in range(count // connections):
                await publish(n)

    with start() as (hub, pid):
        pin(pid, 0)
        hub.count = 0
        await hub.open(1)
        started = time.monotonic()
        await asyncio.gather(*(publish_some() for _ in range(connections)))
        return count / (time.monotonic() - started)


def publishing(url):
    heading("Publishes a second over HTTP, with one subscriber", *HUBS)
    for connections in 1, 50:
        rates = medians(lambda hub, c=connections: run(publish_rate(hub, c)), HUBS.values())
        print(f"| from {connections} | {' | '.join(map(number, rates))} |", flush=True)


TABLES = [single_events, publishing]
