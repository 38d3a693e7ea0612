"""A server process: one library's application on one server, with the same routes for all.

Every stream waits until `/go` is requested and stays open after its last event, so that opening
and closing are not measured. Each line on stdin is answered with the CPU time and memory used.
"""

import asyncio
import contextlib
import functools
import gc
import json
import os
import socket
import sys
import threading
import time
from collections.abc import AsyncIterable
from pathlib import Path

import anyio
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

# The encoder that `trio_sse.event` uses, so that JSON costs sse-starlette the same.
to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Work:
    """What to send: `count` events, in bursts of `burst` that start `pause` seconds apart."""

    def __init__(
        self, sleep, count=0, burst=1, pause=0, streams=1, stamped=False, redis=None, upstream=None
    ):
        self.upstream = upstream
        self.sleep, self.count, self.burst, self.pause = sleep, count, burst, pause
        self.streams, self.stamped, self.redis = streams, stamped, redis
        self.started, self.opened, self.start = anyio.Event(), 0, None

    async def go(self):
        self.start = time.monotonic()
        self.started.set()

    async def turn(self):
        """Wait for the start. Return when a stream's first event is due, evenly out of phase."""
        phase, self.opened = self.opened / self.streams, self.opened + 1
        await self.started.wait()
        return self.start + phase * self.pause

    def payloads(self, first):
        """Yield each payload with the seconds to sleep before it, or None inside a burst."""
        for n in range(self.count):
            wait = None
            if self.pause and not n % self.burst:
                wait = max(first + n // self.burst * self.pause - time.monotonic(), 0)
            yield wait, {"text": "the next few words", "n": n}

    async def publish(self, publish):
        for wait, payload in self.payloads(time.monotonic()):
            if wait is not None:
                await self.sleep(wait)
            if self.stamped:
                payload["at"] = time.monotonic()
            await publish(payload)


def starlette_app(stream, go, publish=None):
    async def start(request):
        await go()
        return Response()

    async def take(request):
        await publish(await request.json())
        return Response()

    routes = [Route("/go", start), Route("/publish", take, methods=["POST"])]
    return Starlette(routes=[*routes, Route("/{path:path}", stream, methods=["GET", "POST"])])


@contextlib.asynccontextmanager
async def ours(work, style):
    import trio_sse
    from trio_sse.server import EventResponse

    async def generator():
        for wait, payload in work.payloads(await work.turn()):
            if wait is not None:
                await work.sleep(wait)
            yield trio_sse.event("delta", payload)
        await anyio.sleep_forever()

    async def function(send):
        for wait, payload in work.payloads(await work.turn()):
            if wait is not None:
                await work.sleep(wait)
            await send.send(trio_sse.event("delta", payload))
        await anyio.sleep_forever()

    yield lambda body: EventResponse(generator() if style == "generator" else function), work.go


def sse_starlette(work):
    from sse_starlette import EventSourceResponse, ServerSentEvent

    async def generator():
        for wait, payload in work.payloads(await work.turn()):
            if wait is not None:
                await work.sleep(wait)
            yield ServerSentEvent(to_json(payload), event="delta")
        await anyio.sleep_forever()

    async def stream(request):
        return EventSourceResponse(generator())

    return starlette_app(stream, work.go)


def fastapi(work):
    from fastapi import FastAPI
    from fastapi.sse import EventSourceResponse
    from pydantic import BaseModel

    class Delta(BaseModel):
        text: str
        n: int

    app = FastAPI()
    app.get("/go")(work.go)

    # A declared model is FastAPI's fast path, at the price of events with no name.
    @app.get("/", response_class=EventSourceResponse)
    async def stream() -> AsyncIterable[Delta]:
        for wait, payload in work.payloads(await work.turn()):
            if wait is not None:
                await work.sleep(wait)
            yield Delta(**payload)
        await anyio.sleep_forever()

    return app


def bare(work):
    """The least that an application can do: no pings, no time-out, and no noticing a hang-up."""

    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await anyio.sleep_forever()
        await send({"type": "http.response.start", "status": 200, "headers": []})
        if scope["path"] == "/go":
            await work.go()
            await send({"type": "http.response.body"})
            return
        for wait, payload in work.payloads(await work.turn()):
            if wait is not None:
                await work.sleep(wait)
            frame = f"event: delta\ndata: {to_json(payload)}\n\n".encode()
            await send({"type": "http.response.body", "body": frame, "more_body": True})
        await anyio.sleep_forever()

    return app


@contextlib.asynccontextmanager
async def hub(work):
    import trio_sse
    from trio_sse.server import open_hub

    def publish(payload):
        return hub.publish("news", trio_sse.event("delta", payload))

    async with open_hub(work.redis) as hub:
        yield lambda body: hub.response("news"), lambda: work.publish(publish)


def queues(work):
    """A hub as sse-starlette's users write it. All the queues share one event, with its JSON."""
    from sse_starlette import EventSourceResponse, ServerSentEvent

    subscribers = []

    async def drain(queue):
        while True:
            yield await queue.get()

    async def stream(request):
        subscribers.append(asyncio.Queue())
        return EventSourceResponse(drain(subscribers[-1]))

    async def publish(payload):
        event = ServerSentEvent(to_json(payload), event="delta", id=str(payload["n"]))
        for queue in subscribers:
            queue.put_nowait(event)

    return starlette_app(stream, lambda: work.publish(publish), publish)


@contextlib.asynccontextmanager
async def gateway(work):
    import trio_sse
    from trio_sse import llm
    from trio_sse.server import EventResponse, relay

    def complete(body):
        reply = llm.open_reply(work.upstream, llm.OpenAIChat, client=client, json=json.loads(body))
        return EventResponse(relay(llm.open_first(reply), to=llm.OpenAIChat))

    async with trio_sse.open_client() as client:
        yield complete, work.go


def sdk_gateway(work):
    import openai
    from sse_starlette import EventSourceResponse

    async def complete(request):
        chunks = await client.chat.completions.create(**await request.json())

        async def generator():
            async for chunk in chunks:
                yield chunk.model_dump_json(exclude_unset=True)
            yield "[DONE]"

        return EventSourceResponse(generator())

    client = openai.AsyncOpenAI(api_key="key", base_url=work.upstream, max_retries=0)
    return Starlette(routes=[Route("/v1/chat/completions", complete, methods=["POST"])])


OURS = {  # Each yields a function from a request's body to its response, and one for `/go`.
    "generator": functools.partial(ours, style="generator"),
    "function": functools.partial(ours, style="function"),
    "hub": hub,
    "gateway": gateway,
}
APPS = {app.__name__: app for app in (sse_starlette, fastapi, bare, queues, sdk_gateway)}


def answer_stdin():
    for question in sys.stdin:
        if question == "cpu\n":
            print(time.process_time(), flush=True)
        else:
            gc.collect()
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(pages * os.sysconf("SC_PAGE_SIZE") / 1024, flush=True)
    os._exit(0)  # The runner is done, or has died.


async def on_listener(name, options, port):
    import trio

    from trio_sse import server

    async def route(request):
        if request.path != "/go":
            return respond(request.body)
        await go()
        return server.Response()

    work = Work(trio.sleep, **options)
    async with OURS[name](work) as (respond, go), trio.open_nursery() as nursery:
        await nursery.start(functools.partial(server.serve, route, port=port))
        threading.Thread(target=answer_stdin, daemon=True).start()


async def on_hypercorn(name, options, config):
    import hypercorn.trio
    import trio

    async def stream(request):
        return respond(await request.body()).starlette()

    work = Work(trio.sleep, **options)
    if name not in OURS:
        return await hypercorn.trio.serve(APPS[name](work), config)
    async with OURS[name](work) as (respond, go):
        await hypercorn.trio.serve(starlette_app(stream, go), config)


def main(name, server, descriptor, options):
    options = json.loads(options)
    if server == "serve":
        import trio

        with socket.socket(fileno=int(descriptor)) as reserved:
            port = reserved.getsockname()[1]
        trio.run(on_listener, name, options, port)
        return

    threading.Thread(target=answer_stdin, daemon=True).start()
    if server == "uvicorn":
        import uvicorn

        app = APPS[name](Work(asyncio.sleep, **options))
        config = uvicorn.Config(app, loop="uvloop", http="httptools", log_level="warning")
        uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])
        return

    import hypercorn

    config = hypercorn.Config.from_mapping(
        bind=f"fd://{descriptor}", backlog=2048, loglevel="WARNING"
    )
    if server == "hypercorn-trio":
        import trio

        trio.run(on_hypercorn, name, options, config)
    else:
        import hypercorn.asyncio
        import uvloop

        uvloop.run(hypercorn.asyncio.serve(APPS[name](Work(asyncio.sleep, **options)), config))


if __name__ == "__main__":
    main(*sys.argv[1:])
