"""A worker for the hub's soak: python -m tests.soak_hub_worker SERVER REDIS_URL PORT ..."""

import contextlib
import functools
import gc
import json
import re
import signal
import sys
import time
import warnings
from pathlib import Path

import trio
from hypercorn import Config
from hypercorn.trio import serve

from trio_sse import Event, server
from trio_sse.server import HubUnavailable, open_hub

HISTORY = 10_000


def peak_mebibytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class Collections:
    """Times Python's garbage collector, whose pauses grow with the number of connections."""

    seconds = 0.0

    def __call__(self, phase, info):
        self.seconds += time.monotonic() * (1 if phase == "stop" else -1)


async def main(kind, redis_url, *ports):
    async def keep_publishing():
        while True:
            await trio.sleep(0.05)
            started, paused = trio.current_time(), collections.seconds
            with contextlib.suppress(HubUnavailable):
                await hub.publish("probe", Event("x"))
            publishes.append(trio.current_time() - started)
            unpaused.append(publishes[-1] - (collections.seconds - paused))

    def respond(path, replay):
        if path != "/figures":
            return hub.response(*path[1:].split(","), replay=replay)
        figures = {
            "subscribers": sum(hub.statistics().subscribers.values()),
            "slowest_publish": max(publishes, default=0),
            "slowest_unpaused": max(unpaused, default=0),
            "peak": peak_mebibytes(),
        }
        return server.Response(200, json.dumps(figures))

    async def route(request):
        return respond(request.path, "replay" in request.query)

    async def app(scope, receive, send):
        response = respond(scope.get("path", "/none"), scope.get("query_string") == b"replay")
        if not isinstance(response, server.Response):
            return await response(scope, receive, send)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": response.body.encode()})

    publishes, unpaused = [], []
    gc.callbacks.append(collections := Collections())
    config = Config.from_mapping(
        bind=[f"127.0.0.1:{port}" for port in ports],
        workers=2,  # With more than one, Hypercorn lets them share a port.
        backlog=4096,
        keep_alive_timeout=60,
        loglevel="WARNING",
    )
    with trio.open_signal_receiver(signal.SIGTERM) as signals, trio.move_on_after(600):
        async with open_hub(redis_url, history=HISTORY) as hub, trio.open_nursery() as nursery:
            nursery.start_soon(keep_publishing)
            if kind == "hypercorn":
                await serve(app, config, shutdown_trigger=signals.__anext__)
            else:
                nursery.start_soon(functools.partial(server.serve, route, port=int(ports[-1])))
                await anext(signals)
            nursery.cancel_scope.cancel()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The config `workers`")
    trio.run(main, *sys.argv[1:])
