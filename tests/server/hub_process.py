"""A server process on a shared hub: python -m tests.server.hub_process REDIS_URL PORT"""

import sys

import trio

from tests.support import hypercorn
from trio_sse import delta
from trio_sse.server import open_hub


async def endless_answer(send):
    await send.send(delta("a"))
    await trio.sleep_forever()


async def main(redis_url, port):
    async def app(scope, receive, send):
        if scope.get("path") == "/answer":
            await nursery.start(hub.run, "answer", endless_answer)
        await hub.response(scope.get("path", "/none")[1:], replay=True)(scope, receive, send)

    async with (
        open_hub(redis_url, history=200_000) as hub,
        trio.open_nursery() as nursery,
        hypercorn(app, bind=[f"127.0.0.1:{port}"]),
    ):
        await trio.sleep(300)


trio.run(main, *sys.argv[1:])
