"""Keep the latest value of a feed inside a long-lived service.

Usage: python service.py URL
"""

import sys

import trio

import trio_sse


class Latest:
    value = None

    async def start(self, nursery, url):
        # The reader lives in the service's nursery, and never raises into it.
        stream = await trio_sse.start_stream(nursery, url, reconnect=True)
        nursery.start_soon(self._follow, stream.subscribe(buffer=1, overflow="drop_oldest"))

    async def _follow(self, events):
        async with events:
            try:
                async for event in events:
                    self.value = event.json()
            except trio_sse.StreamError as error:
                print("the feed failed, and the service goes on:", error)


async def main(url):
    latest = Latest()
    async with trio.open_nursery() as nursery:
        await latest.start(nursery, url)
        # The service's other tasks would start here, and read latest.value.
    print("latest:", latest.value)


trio.run(main, sys.argv[1])
