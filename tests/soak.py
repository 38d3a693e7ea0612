"""Opens, cuts, cancels and removes streams for a long time, then looks for what was left behind."""

import gc
import itertools
import logging
import os
import random
import resource
import ssl
import sys
from collections import Counter
from pathlib import Path

import httpx
import trio
import trustme

import trio_sse
from trio_sse import Event, Reconnect
from trio_sse.testing import Cut, ScriptedServer, Stall, Status

ROUND = 5.0
chance, seen = random.Random(1), Counter()


def script(request):
    if request.url.path == "/silent":
        return [Stall()]
    if chance.random() < 0.1:
        return [Status(chance.choice([404, 503]))]
    start = int(request.headers.get("last-event-id", 0)) + 1
    events = [Event("x" * 200, id=str(n)) for n in range(start, start + chance.randrange(1, 30))]
    return [*events, chance.choice([Cut(), Stall(), trio_sse.done({})])]


def source(urls):
    return trio_sse.Source(chance.choice(urls), reconnect=Reconnect(0.01, 0.02), idle_timeout=0.05)


async def consume(events):
    async with events:
        expected = itertools.count(1)
        with trio.move_on_after(chance.uniform(0, 0.1)):
            async for event in events:
                assert event.event == "done" or event.id == str(next(expected))
                seen["events"] += 1


async def single_streams(urls, clients):
    while True:
        seen["streams"] += 1
        try:
            with trio.move_on_after(chance.uniform(0, 0.1)):
                async with (
                    trio_sse.open_stream(source(urls), client=chance.choice(clients)) as stream,
                    trio.open_nursery() as nursery,
                ):
                    for _ in range(2):
                        nursery.start_soon(consume, stream.subscribe(buffer=4))
                    stream.subscribe()  # Dropped unclosed.
        except* trio_sse.BadStatus:
            seen["failures"] += 1


async def churn(merged, urls):
    while True:
        merged.remove(key := chance.randrange(50))
        merged.add(key, source(urls))
        seen["streams"] += 1
        with trio.move_on_after(0.005):
            async for _ in merged:
                seen["events"] += 1


def count_tasks(task):
    children = (child for nursery in task.child_nurseries for child in nursery.child_tasks)
    return 1 + sum(map(count_tasks, children))


def usage():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "tasks": count_tasks(trio.lowlevel.current_root_task()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "objects": len(gc.get_objects()),
        "MiB": round(pages * resource.getpagesize() / 2**20, 1),
    }


async def main(seconds):
    authority = trustme.CA()
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    plain, secure = ScriptedServer(script), ScriptedServer(script)
    no_pool = httpx.Limits(max_keepalive_connections=0)
    async with (
        plain.listen() as plain_url,
        secure.listen(ssl_context=serving) as secure_url,
        trio_sse.open_client(verify=trusting, limits=httpx.Limits(keepalive_expiry=0.5)) as ours,
        httpx.AsyncClient(verify=trusting, limits=no_pool) as stock,
        trio_sse.open_streams({}, client=ours, keep_open=True, on_error=lambda *_: None) as merged,
    ):
        urls, rounds = [plain_url, secure_url], max(int(seconds / (ROUND + 1)), 4)
        for number in range(rounds):
            with trio.move_on_after(ROUND):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(churn, merged, urls)
                    for _ in range(10):
                        nursery.start_soon(single_streams, urls, [ours, ours, stock])
            for key in merged.statistics():
                merged.remove(key)
            await trio.sleep(0.8)
            async with ours.stream("GET", plain_url + "silent"):
                pass  # Using the client closes its expired idle connections.
            await trio.sleep(0.2)
            plain.requests.clear()
            secure.requests.clear()
            now = usage()
            if number == rounds // 5:
                warm = now
            if number % 10 == 0 or rounds < 10:
                print(now, dict(seen), flush=True)

    print(f"after the warm-up: {warm}\nat the end:        {now}\n{dict(seen)}")
    assert (now["tasks"], now["descriptors"]) == (warm["tasks"], warm["descriptors"])
    assert now["objects"] < warm["objects"] + 3000  # Trio keeps up to 1,000 spent deadlines.
    assert now["MiB"] < warm["MiB"] + 5


if __name__ == "__main__":
    logging.getLogger("trio_sse").setLevel(logging.ERROR)
    trio.run(main, float(sys.argv[1]) if sys.argv[1:] else 600)
