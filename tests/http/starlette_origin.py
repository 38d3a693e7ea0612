"""An origin that we did not write: sse-starlette, to run on uvicorn."""

import asyncio

from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

running = set()


async def numbers(request):
    """Sends events up to `count`, from where the client left off; then `done`, or silence."""

    async def events():
        running.add(request)
        try:
            start = int(request.headers.get("last-event-id", -1)) + 1
            for n in range(start, int(request.query_params["count"])):
                yield {"event": "number", "id": str(n), "data": f"é {n}\nsecond line"}
                if n % 100 == 0:
                    await asyncio.sleep(0)
            if "silence" in request.query_params:
                await asyncio.Event().wait()
            yield {"event": "done", "data": "{}"}
        finally:
            running.discard(request)

    return EventSourceResponse(events())


async def producers(request):
    return JSONResponse(len(running))


app = Starlette(routes=[Route("/numbers", numbers), Route("/producers", producers)])
