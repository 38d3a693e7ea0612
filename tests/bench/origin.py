"""The origin: a process that sends one HTTP chunk per event, on asyncio so that it stays cheap."""

import asyncio
import collections
import functools
import json
import random
import ssl
import sys
import time
from urllib.parse import parse_qsl, urlsplit

import trustme
import uvloop

from .shapes import frames

LAST_CHUNK = b"0\r\n\r\n"
arrived = collections.defaultdict(list)
closes = []


def chunk(frame):
    return b"%x\r\n%b\r\n" % (len(frame), frame)


@functools.lru_cache(maxsize=2)
def chunks(shape, count):
    return [chunk(frame) for frame in frames(shape, count)]


class Origin(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.request = transport, b""

    def data_received(self, data):
        self.request += data
        if not self.request.startswith((b"GET", b"POST")):
            self.request = b""  # The rest of a request's body.
        elif b"\r\n\r\n" in self.request:
            url = urlsplit(self.request.split()[1].decode())
            self.request = b""
            # The options are in the path, because the vendors' SDKs add their own paths to a URL.
            route, query = url.path.split("/")[1:3]
            options = dict(parse_qsl(query))
            kind = b"application/x-ndjson" if "ndjson" in query else b"text/event-stream"
            self.transport.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n" % kind
            )
            getattr(self, route)(**options)

    def flood(self, shape, count):
        self.transport.write(b"".join([*chunks(shape, int(count)), LAST_CHUNK]))

    def idle(self):
        self.transport.write(stamped())

    def watched(self):
        """Stay silent, and note when the client hangs up."""
        self.connection_lost = lambda error: closes.append(time.monotonic())
        self.eof_received = self.transport.abort
        self.idle()

    def closes(self):
        self.transport.write(chunk(b"data: %r\n\n" % closes) + LAST_CHUNK)
        closes.clear()

    def paced(self, shape, count, rate, streams, run, moments="bunches"):
        """Send one event now, and the rest once all streams are open."""
        body = None if shape == "stamped" else chunks(shape, int(count))
        self.transport.write(body[0] if body else stamped())
        arrived[run].append(self.transport)
        if len(arrived[run]) == int(streams):
            writes = pace(arrived.pop(run), body, int(count), float(rate), moments == "random")
            self.task = asyncio.create_task(writes)


def stamped():
    return chunk(b"data: %r\n\n" % time.monotonic())


async def pace(transports, body, count, rate, at_random):
    """In bunches a millisecond apart, or each write at a random moment of its stream's period."""
    await asyncio.sleep(0.3)
    start, generator, streams = time.monotonic(), random.Random(1), len(transports)
    for n in range(1, count):
        phases = [generator.random() if at_random else k / streams for k in range(streams)]
        for phase, position in sorted(zip(phases, range(streams), strict=True)):
            if (early := start + (n - 1 + phase) / rate - time.monotonic()) > 0:
                if at_random:
                    time.sleep(early)  # noqa: ASYNC251 (the loop's timers tick in milliseconds)
                else:
                    await asyncio.sleep(max(early, 0.001))
            if not (transport := transports[position]).is_closing():
                frame = body[n] if body else stamped()
                transport.write(frame + LAST_CHUNK if n == count - 1 else frame)
            if at_random:
                await asyncio.sleep(0)  # uvloop writes at the end of a turn.


async def main(ca_file):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    urls = {}
    for scheme, tls in ("http", None), ("https", context):
        loop = asyncio.get_running_loop()
        server = await loop.create_server(Origin, "127.0.0.1", 0, ssl=tls, backlog=4096)
        urls[scheme] = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    print(json.dumps(urls), flush=True)
    await asyncio.to_thread(sys.stdin.read)  # The runner closes it when it is done, or dies.


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
