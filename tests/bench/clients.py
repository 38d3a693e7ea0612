"""Each library, used as its docs say, behind one interface.

A contender is an async context manager that yields `read(url, consume)`, which opens one stream
and awaits `consume(events)`.
"""

import asyncio
import contextlib
import os
import ssl
import time

import trio


class Tally:
    """Times the reading from the moment that the last stream has its first event."""

    def __init__(self):
        self.events = 0

    async def count(self, events):
        count = -1
        async for _ in events:
            count += 1
            if not count:
                self.start = time.process_time()
        self.events += count

    def cost(self, expected):
        assert self.events == expected, (self.events, expected)
        return (time.process_time() - self.start) / self.events * 1e6


def tls():
    return ssl.create_default_context(cafile=os.environ["BENCH_CA"])


def stock_client(httpx):
    return httpx.AsyncClient(verify=tls(), timeout=None, limits=httpx.Limits(max_connections=None))


@contextlib.asynccontextmanager
async def ours(client=None):
    import trio_sse

    async def read(url, consume):
        async with trio_sse.open_stream(url, client=client) as stream:
            await consume(stream)

    async with client or trio_sse.open_client(verify=tls()) as client:
        yield read


def ours_on_stock_httpx():
    import httpx

    return ours(stock_client(httpx))


@contextlib.asynccontextmanager
async def httpx_sse():
    import httpx
    from httpx_sse import aconnect_sse

    async def read(url, consume):
        async with aconnect_sse(client, "GET", url) as source:
            await consume(source.aiter_sse())

    async with stock_client(httpx) as client:
        yield read


@contextlib.asynccontextmanager
async def httpx2():
    import httpx2

    async def read(url, consume):
        async with client.sse(url) as source:
            await consume(source)

    async with stock_client(httpx2) as client:
        yield read


@contextlib.asynccontextmanager
async def launchdarkly():
    import aiohttp
    from ld_eventsource.async_client import AsyncSSEClient
    from ld_eventsource.config.async_connect_strategy import AsyncConnectStrategy

    async def read(url, consume):
        strategy = AsyncConnectStrategy.http(url, session=session)
        async with AsyncSSEClient(strategy) as client:
            await consume(client.events)

    connector = aiohttp.TCPConnector(limit=0, ssl=tls())
    async with aiohttp.ClientSession(connector=connector) as session:
        yield read


def run(contender, url, streams, consume, warm_up=None, repeats=1):
    """Read `streams` streams at once, each in a task of its own, after one for `warm_up`."""

    async def repeat(read):
        for _ in range(repeats):
            await read(url, consume)

    async def on_trio():
        async with globals()[contender]() as read, trio.open_nursery() as nursery:
            if warm_up:
                await read(url, warm_up)
            for _ in range(streams):
                nursery.start_soon(repeat, read)

    async def on_uvloop():
        async with launchdarkly() as read:
            if warm_up:
                await read(url, warm_up)
            await asyncio.gather(*(repeat(read) for _ in range(streams)))

    if contender == "launchdarkly":
        import uvloop

        uvloop.run(on_uvloop())
    else:
        trio.run(on_trio)
