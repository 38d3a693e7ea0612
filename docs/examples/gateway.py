"""An OpenAI-compatible endpoint for streamed chat, with fallback and a usage log.

Usage: python gateway.py 127.0.0.1:8080 BASE_URL=MODEL [BASE_URL=MODEL ...]

The upstreams are tried in order. The key of the first is API_KEY_1, of the second API_KEY_2, and
so on. Each whole reply prints a line of JSON. Anyone who reaches the port can spend those keys.
"""

import contextlib
import json
import os
import sys

import trio
from hypercorn import Config
from hypercorn.trio import serve
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from trio_sse import llm, open_client
from trio_sse.server import EventResponse, relay


@contextlib.asynccontextmanager
async def logged(reply):
    async with reply as pieces:
        yield pieces
        whole = pieces.result()
    tokens = {"input": whole.usage.input, "output": whole.usage.output}
    print(json.dumps({"model": whole.model, "ending": whole.ending, **tokens}), flush=True)


def make_app(upstreams, client):
    async def completions(request):
        try:
            body = await request.json()
        except ValueError:
            body = None
        if not (isinstance(body, dict) and body.get("stream")):
            error = {"type": "invalid_request_error", "message": 'send JSON with "stream": true'}
            return JSONResponse({"error": error}, 400)
        replies = [
            llm.open_reply(
                f"{url}/chat/completions",
                llm.OpenAIChat,
                client=client,
                headers={"authorization": f"Bearer {os.getenv(f'API_KEY_{number}')}"},
                json={**body, "model": model, "stream_options": {"include_usage": True}},
            )
            for number, (url, model) in enumerate(upstreams, 1)
        ]
        first = llm.open_first(*replies, timeout=30)
        return EventResponse(relay(logged(first), to=llm.OpenAIChat)).starlette()

    return Starlette(routes=[Route("/v1/chat/completions", completions, methods=["POST"])])


async def main(bind, *upstreams):
    async with open_client() as client:
        app = make_app([upstream.rsplit("=", 1) for upstream in upstreams], client)
        await serve(app, Config.from_mapping(bind=[bind]))


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
