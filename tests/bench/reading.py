"""Reading over real sockets: the reader's CPU time per event."""

import time

import trio

from .clients import Tally, run, tls
from .harness import heading, measure, medians, number, row
from .shapes import SSE_SHAPES

PEERS = ["ours", "launchdarkly", "httpx_sse", "httpx2"]
COUNT = 100_000
PACINGS = [
    ("in bunches", "http", "bunches"),
    ("in bunches, TLS", "https", "bunches"),
    ("at random moments", "http", "random"),
    ("at random moments, TLS", "https", "random"),
]


def cost(contender, url, streams, count):
    tally = Tally()
    run(contender, url, streams, tally.count)
    return tally.cost(streams * (count - 1))


def full_speed(url):
    heading("One stream at full speed: µs per event", *PEERS)
    for shape, scheme in [*((shape, "http") for shape in SSE_SHAPES), ("chat", "https")]:
        flood = url("flood", scheme, shape=shape, count=COUNT)
        costs = medians(lambda peer, flood=flood: measure(cost, peer, flood, 1, COUNT), PEERS)
        row(f"{shape}, TLS" if scheme == "https" else shape, costs)


def paced(url):
    heading("200 streams of 50 events a second: µs per event", *PEERS[:3])
    for label, scheme, moments in PACINGS:

        def one(peer, scheme=scheme, moments=moments):
            return measure(cost, peer, slow_streams(url, scheme, moments), 200, 150)

        row(label, medians(one, PEERS[:3]))


def slow_streams(url, scheme, moments):
    return url("paced", scheme, shape="chat", count=150, rate=50, streams=200, moments=moments)


async def subscribers_cost(url, subscribers):
    import trio_sse

    tally = Tally()
    async with trio_sse.open_stream(url) as stream, trio.open_nursery() as nursery:
        for _ in range(subscribers):
            nursery.start_soon(tally.count, stream.subscribe())
    return tally.cost(subscribers * (COUNT - 1)) * subscribers


def subscribers(url):
    heading("Fan-out: µs per event", "1 subscriber", "9 subscribers", "each further one")
    flood = url("flood", shape="chat", count=COUNT)
    one, nine = medians(lambda count: measure(subscribers_cost, flood, count), [1, 9])
    further = (nine - one) / 8
    print(f"| chat | {number(one)} | {number(nine)} | {further / one:.2f} of the first |")


async def interface_cost(interface, url):
    import trio_sse

    class Counter:
        events = 0

        def absorb(self, event, answer=trio_sse.Flow.Continue):
            self.events += 1
            return answer

    count = 0
    # The origin takes a proxy's form of request too, so it stands in for one.
    proxy = url.partition("/flood")[0] if interface == "proxy" else None
    async with trio_sse.open_client(verify=tls(), proxy=proxy) as client:
        start = time.process_time()
        if interface == "sse_events":
            async with client.stream("GET", url) as response:
                async for _ in trio_sse.sse_events(response):
                    count += 1
        else:
            cursor = (lambda event: event.data[-20:]) if interface == "cursor" else None
            async with trio_sse.open_stream(url, client=client, cursor=cursor) as stream:
                if interface == "drain":
                    count = (await stream.drain(Counter())).events
                elif interface == "receive_batch":
                    while count < COUNT:
                        count += len(await stream.receive_batch(500, within=0.01))
                elif interface in ("cursor", "proxy"):
                    async for _ in stream:
                        if (count := count + 1) == COUNT:
                            break
                else:
                    for _ in range(COUNT):
                        await stream.receive()
                        count += 1
    assert count == COUNT
    return (time.process_time() - start) / COUNT * 1e6


def interfaces(url):
    heading("Our other interfaces, chat at full speed", "µs per event")
    flood, lines = (url("flood", shape=shape, count=COUNT) for shape in ("chat", "ndjson"))
    calls = {
        "`async for`": (cost, "ours", flood, 1, COUNT),
        "`drain`": (interface_cost, "drain", flood),
        "`sse_events`": (interface_cost, "sse_events", flood),
        "NDJSON": (cost, "ours", lines, 1, COUNT),
        "`receive_batch(500)`": (interface_cost, "receive_batch", flood),
        "`cursor=`": (interface_cost, "cursor", flood),
        "through an HTTP proxy": (interface_cost, "proxy", flood),
        "`receive()`": (interface_cost, "receive", flood),
        "a stock httpx client": (cost, "ours_on_stock_httpx", flood, 1, COUNT),
        "httpx-sse on the same client": (cost, "httpx_sse", flood, 1, COUNT),
    }
    for label, result in zip(calls, medians(lambda c: measure(*c), calls.values()), strict=True):
        row(label, [result])


TABLES = [full_speed, paced, subscribers, interfaces]
