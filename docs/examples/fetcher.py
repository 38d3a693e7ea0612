"""Follow every feed that a file lists, and keep up as the file is edited.

Usage: python fetcher.py FILE [SECONDS]
"""

import math
import sys

import trio

import trio_sse


async def follow_the_list(path, feeds):
    listed = set()
    while True:
        wanted = set((await trio.Path(path).read_text("utf-8-sig")).split())
        for url in listed - wanted:
            feeds.remove(url)
        for url in wanted - listed:
            feeds.add(url, trio_sse.Source(url, reconnect=True, idle_timeout=90))
        listed = wanted
        await trio.sleep(1)


def report(url, error):
    print("gave up:", error)


async def main(path, seconds=math.inf):
    with trio.move_on_after(float(seconds)):
        async with (
            trio_sse.open_streams({}, keep_open=True, on_error=report) as feeds,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(follow_the_list, path, feeds)
            async for url, event in feeds:
                print(url, event.event, event.data)


trio.run(main, *sys.argv[1:])
