"""Chat rooms on FastAPI, with a hub that lives as long as the application.

Usage: hypercorn --worker-class trio fastapi_hub:app

Set REDIS_URL to share the hub between several workers.
"""

import contextlib
import os

from fastapi import FastAPI, Request
from pydantic import BaseModel, Field

import trio_sse
from trio_sse.server import open_hub


@contextlib.asynccontextmanager
async def lifespan(app):
    async with open_hub(os.getenv("REDIS_URL")) as hub:
        yield {"hub": hub}


app = FastAPI(lifespan=lifespan)


class Message(BaseModel):
    text: str = Field(max_length=10_000)


@app.post("/rooms/{room}")
async def post(room: int, message: Message, request: Request):
    event = trio_sse.event("said", message.model_dump())
    return {"id": await request.state.hub.publish(f"room:{room}", event)}


@app.get("/rooms/{room}")
async def follow(room: int, request: Request):
    return request.state.hub.response(f"room:{room}", replay=True).starlette()
