"""Thousands of streams: the cost of opening and holding them, merging, and delays."""

import gc
import os
import resource
import statistics
import time
from pathlib import Path

import trio

from .clients import run, tls
from .harness import heading, measure, medians, number, row
from .reading import PACINGS, PEERS, cost, slow_streams

SCHEMES = [("plain", "http"), ("TLS", "https")]


def resident_kib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1024


def report_and_exit(result):
    print(result, flush=True)
    os._exit(0)  # Closing thousands of streams is not what is measured, and is slow for some.


def open_cost(contender, url, streams):
    """Return µs of CPU and KiB per stream, once all have their first event."""

    async def warm_up(events):
        nonlocal start
        async for _ in events:
            start = resident_kib(), time.process_time()
            return

    async def hold(events):
        nonlocal unopened
        async for _ in events:
            if not (unopened := unopened - 1):
                used = time.process_time() - start[1]
                report_and_exit([used / streams * 1e6, (resident_kib() - start[0]) / streams])

    start, unopened = None, streams
    run(contender, url, streams, hold, warm_up)


async def merged_open_cost(url, streams):
    import trio_sse

    async with trio_sse.open_client(verify=tls()) as client:
        async with trio_sse.open_stream(url, client=client) as warm_up:
            await warm_up.receive()
        memory, start = resident_kib(), time.process_time()
        async with trio_sse.open_streams(
            dict.fromkeys(range(streams), url), client=client
        ) as merged:
            for _ in range(streams):
                await anext(merged)
            used = time.process_time() - start
            report_and_exit([used / streams * 1e6, (resident_kib() - memory) / streams])


def opening(url):
    contenders = ["open_streams", "ours", "launchdarkly", "httpx2"]
    heading("3,000 streams, per stream", "`open_streams`", "`open_stream`", *contenders[2:])
    for label, scheme in SCHEMES:

        def one(contender, idle=url("idle", scheme)):  # noqa: B008
            if contender == "open_streams":
                return measure(merged_open_cost, idle, 3000)
            return measure(open_cost, contender, idle, 3000)

        times, sizes = zip(*medians(one, contenders), strict=True)
        row(f"µs to open, {label}", times)
        row(f"KiB when idle, {label}", sizes)


async def merged_cost(url, streams, count):
    import trio_sse

    sources, events = dict.fromkeys(range(streams), url), 0
    async with (
        trio_sse.open_client(verify=tls()) as client,
        trio_sse.open_streams(sources, client=client) as merged,
    ):
        for _ in range(streams):
            await anext(merged)
        start = time.process_time()
        async for _ in merged:
            events += 1
    assert events == streams * (count - 1)
    return (time.process_time() - start) / events * 1e6


def merged(url):
    heading("200 paced streams, merged for us and unmerged for the peers: µs per event", *PEERS[:2])
    for label, scheme, moments in PACINGS:

        def one(peer, scheme=scheme, moments=moments):
            paced = slow_streams(url, scheme, moments)
            return measure(*((merged_cost,) if peer == "ours" else (cost, peer)), paced, 200, 150)

        row(label, medians(one, PEERS[:2]))


def growth(url):
    heading(
        "`open_streams` as it grows, at 10,000 events a second in all", "1,000 streams", "10,000"
    )

    def one(streams):
        rate = 10_000 // streams
        paced = url("paced", shape="chat", count=8 * rate, rate=rate, streams=streams)
        per_stream = measure(merged_open_cost, url("idle"), streams)
        return [*per_stream, measure(merged_cost, paced, streams, 8 * rate)]

    results = zip(*medians(one, [1000, 10_000]), strict=True)
    for label, values in zip(["µs to open", "KiB when idle", "µs per event"], results, strict=True):
        row(label, values)


def percentiles(seconds):
    cuts = statistics.quantiles(seconds, n=100)
    return [cuts[49] * 1000, cuts[98] * 1000]


async def delivery_delays(url):
    import trio_sse

    async with (
        trio_sse.open_client(verify=tls()) as client,
        trio_sse.open_streams(dict.fromkeys(range(1000), url), client=client) as merged,
    ):
        delays = [time.monotonic() - float(event.data) async for _, event in merged]
    return percentiles(delays[1000:])


async def lone_delays(url):
    import trio_sse

    async with (
        trio_sse.open_client(verify=tls()) as client,
        trio_sse.open_stream(url, client=client) as stream,
    ):
        return percentiles([time.monotonic() - float(event.data) async for event in stream][1:])


async def hang_up_delays(watched, closes):
    import trio_sse

    hang_ups = []
    async with trio_sse.open_client(verify=tls()) as client:
        for _ in range(200):
            async with trio_sse.open_stream(watched, client=client) as stream:
                async with stream.subscribe() as events:
                    await events.receive()
                    hang_ups.append(time.monotonic())
                await trio.sleep(0.005)
        async with trio_sse.open_stream(closes, client=client) as stream:
            seen = (await stream.receive()).json()
    return percentiles([b - a for a, b in zip(hang_ups, seen, strict=True)])


def delays(url):
    heading("Delays, in ms", "median", "99th percentile")
    for label, scheme in SCHEMES:
        calls = {
            "write to consumer, a lone stream of 200 events a second": lambda s=scheme: measure(
                lone_delays, url("paced", s, shape="stamped", count=400, rate=200, streams=1)
            ),
            "write to consumer, 1,000 streams of 10 events a second": lambda s=scheme: measure(
                delivery_delays,
                url("paced", s, shape="stamped", count=40, rate=10, streams=1000),
            ),
            "hang-up to the origin seeing the close": lambda s=scheme: measure(
                hang_up_delays, url("watched", s), url("closes")
            ),
        }
        for name, result in zip(calls, medians(lambda call: call(), calls.values()), strict=True):
            print(f"| {name}, {label} | {' | '.join(map(number, result))} |", flush=True)


TABLES = [opening, merged, growth, delays]
