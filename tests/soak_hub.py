"""The hub at full size, on Redis and two workers: python -m tests.soak_hub [LOAD ...]

Every reader checks that it gets each numbered event once and in order. Each load has a Redis and
workers of its own, on loopback, and prints its figures beside their limits.
"""

import contextlib
import itertools
import logging
import resource
import sys
import tempfile

import trio

import trio_sse
from tests.server.conftest import Redis
from tests.soak_hub_worker import HISTORY
from tests.support import free_port, numbered, serving
from trio_sse import Event
from trio_sse.server import HubUnavailable, open_hub

SECONDS_FOR_A_LOAD = 120
missed = []


def report(what, figure, limit=None):
    verdict = "" if limit is None else f" (limit {limit}{', MISSED' if figure > limit else ''})"
    print(f"  {what}: {figure:.2f}{verdict}", flush=True)
    if limit is not None and figure > limit:
        missed.append(what)


class Site:
    """Two workers. On Hypercorn they also share a port; on `serve`, clients take them in turn."""

    def __init__(self, kind, redis, hub, client, processes):
        self.kind, self.redis, self.hub, self.client = kind, redis, hub, client
        self._processes, self._ports = processes, [free_port() for _ in range(3)]
        *self.urls, shared = (f"http://127.0.0.1:{port}" for port in self._ports)
        self._entrances = itertools.cycle([shared] if kind == "hypercorn" else self.urls)
        self.workers = {}

    @property
    def url(self):
        return next(self._entrances)

    async def start_worker(self, index):
        command = [sys.executable, "-m", "tests.soak_hub_worker", self.kind, self.redis.url]
        port = self._ports[index]
        worker = serving([*command, str(self._ports[-1]), str(port)], port)
        self.workers[index] = await trio.to_thread.run_sync(self._processes.enter_context, worker)

    async def figures(self, name):
        return [(await self.client.get(f"{url}/figures")).json()[name] for url in self.urls]

    async def wait_for_subscribers(self, count):
        while sum(await self.figures("subscribers")) < count:  # noqa: ASYNC110
            await trio.sleep(0.2)

    async def read(self, path, count, arrivals=None, url=None):
        """With `arrivals`, note there when each event came, and stay connected."""
        source = trio_sse.Source(f"{url or self.url}/{path}", idle_timeout=None)
        async with trio_sse.open_stream(source, client=self.client) as stream:
            for number in range(count):
                event = await anext(stream)
                assert (event.event, event.data) == ("message", str(number)), (event, number)
                if arrivals is not None:
                    arrivals.append(trio.current_time())
            if arrivals is not None:
                await trio.sleep_forever()


async def wait_for(arrivals, count):
    while len(arrivals) < count:  # noqa: ASYNC110
        await trio.sleep(0.05)


async def cut(site):
    """10,000 subscribers with a topic each join at once, and the connections to Redis are cut."""

    async def publish_to_all(hub, number):
        for start in range(0, len(topics), 100):
            await hub.publish(topics[start : start + 100], Event(str(number)))

    topics, arrivals = [f"user:{n}" for n in range(10_000)], []
    await publish_to_all(site.hub, 0)
    started = trio.current_time()
    async with trio.open_nursery() as nursery:
        for topic in topics:
            nursery.start_soon(site.read, f"{topic}?replay", 2, arrivals)
        await wait_for(arrivals, len(topics))
        report("seconds to join", arrivals[-1] - started)
        started = trio.current_time()
        site.redis.ask("CLIENT KILL TYPE pubsub\r\nCLIENT KILL TYPE normal")
        async with open_hub(site.redis.url) as uncut:
            await publish_to_all(uncut, 1)
        await wait_for(arrivals, 2 * len(topics))
        report("seconds from the cut until all have the next event", arrivals[-1] - started, 5)
        nursery.cancel_scope.cancel()


async def crowd(site):
    """4,000 subscribers replay 1,000 events at once, while the workers publish elsewhere."""
    await site.hub.publish("news", numbered(0, 1000))
    started = trio.current_time()
    async with trio.open_nursery() as nursery:
        for _ in range(4000):
            nursery.start_soon(site.read, "news?replay", 1000)
    report("seconds until all have caught up", trio.current_time() - started)
    slowest = 1000 * max(await site.figures("slowest_publish"))
    unpaused = 1000 * max(await site.figures("slowest_unpaused"))
    # One full collection over Hypercorn's connections can take longer than the limit by itself.
    report("slowest publish, ms", slowest, 250 if site.kind == "serve" else None)
    report("slowest publish without the garbage collector's pauses, ms", unpaused, 250)


async def slow(site):
    """50 readers take 1 MB/s each, and 10 MiB are published at once."""

    async def read_slowly():
        decoder, number = trio_sse.SseDecoder(), 0
        while number < 1024:  # One that falls 8 MiB behind is disconnected, and resumes.
            decoder.reset(decoder.last_event_id)
            headers = {"last-event-id": decoder.last_event_id}
            async with site.client.stream("GET", f"{site.url}/big", headers=headers) as response:
                async for chunk in response.aiter_bytes():
                    for event in decoder.push_bytes(chunk):
                        assert int(event.data.rstrip(".")) == number
                        number += 1
                    if number == 1024:
                        break
                    await trio.sleep(len(chunk) / 1e6)

    async with trio.open_nursery() as nursery:
        for _ in range(50):
            nursery.start_soon(read_slowly)
        await site.wait_for_subscribers(50)
        for number in range(1024):
            await site.hub.publish("big", Event(str(number).ljust(10 * 1024, ".")))
    report("peak memory of a worker, MiB", max(await site.figures("peak")), 100)


async def wide(site):
    """10,000 events are replayed from one topic, and from 100."""

    async def seconds(path):
        times = []
        for url in site.urls * 3:
            started = trio.current_time()
            await site.read(f"{path}?replay", 10_000, url=url)
            times.append(trio.current_time() - started)
        return min(times)

    await site.hub.publish("one", numbered(0, 10_000))
    for number in range(10_000):
        await site.hub.publish(f"t{number % 100}", Event(str(number)))
    one, many = await seconds("one"), await seconds(",".join(f"t{n}" for n in range(100)))
    report("µs for each event of one topic", one * 100)
    report("times that for 100 topics", many / one, 2)


async def full(site):
    """Redis is full under noeviction, while 200 subscribers join and replay."""
    arrivals = []
    await site.hub.publish("news", numbered(0, 1000))
    site.redis.ask("CONFIG SET maxmemory-policy noeviction\r\nCONFIG SET maxmemory 1")
    await trio.sleep(7)  # Longer than a hub takes to give a connection up.
    started = trio.current_time()
    async with trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(site.read, "news?replay", 1001, arrivals)
        await wait_for(arrivals, 200 * 1000)
        report("seconds until all have caught up", arrivals[-1] - started)
        refusal = ""
        try:
            await site.hub.publish("news", Event("refused"))
        except HubUnavailable as error:
            refusal = str(error)
        print(f"  publish says: {refusal}")
        assert "memory" in refusal
        site.redis.ask("CONFIG SET maxmemory 0")
        await site.hub.publish("news", Event("1000"))
        await wait_for(arrivals, 200 * 1001)
        nursery.cancel_scope.cancel()


async def restart(site):
    """Two workers with 2,000 subscribers get SIGTERM 1.5 s apart, and are replaced."""
    arrivals = []
    async with trio.open_nursery() as nursery:
        for _ in range(2000):
            nursery.start_soon(site.read, "news", 10, arrivals)
        await site.wait_for_subscribers(2000)
        await site.hub.publish("news", numbered(0, 5))
        await wait_for(arrivals, 2000 * 5)
        started = trio.current_time()
        # Nothing is published meanwhile, so many resume on the second and get an empty response.
        site.workers[0].terminate()
        await trio.sleep(1.5)
        site.workers[1].terminate()
        for index in 0, 1:
            assert await trio.to_thread.run_sync(site.workers[index].wait, 30) == 0
            await site.start_worker(index)
        await site.hub.publish("news", numbered(5, 10))
        await wait_for(arrivals, 2000 * 10)
        report("seconds from the first SIGTERM until all have resumed", arrivals[-1] - started)
        nursery.cancel_scope.cancel()


async def run(load, kind):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as processes:
        redis = Redis(folder)
        redis.start()
        processes.callback(redis.kill)
        async with (
            open_hub(redis.url, history=HISTORY) as hub,
            trio_sse.open_client(timeout=SECONDS_FOR_A_LOAD) as client,
        ):
            site = Site(kind, redis, hub, client, processes)
            for index in 0, 1:
                await site.start_worker(index)
            with trio.fail_after(SECONDS_FOR_A_LOAD):
                await load(site)


LOADS = {load.__name__: load for load in (cut, crowd, slow, wide, full, restart)}

if __name__ == "__main__":
    logging.getLogger("trio_sse").setLevel(logging.ERROR)  # Thousands reconnect, as they should.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 20_000), most_files))
    for name in sys.argv[1:] or LOADS:
        print(f"{name}: {LOADS[name].__doc__}", flush=True)
        for kind in "serve", "hypercorn":
            print(f" on {kind}", flush=True)
            trio.run(run, LOADS[name], kind)
    sys.exit(f"over the limit: {'; '.join(missed)}" if missed else 0)
