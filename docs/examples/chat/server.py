"""A chat page whose answer survives a reload or a cut connection. Needs starlette and hypercorn.

Usage: python server.py [--port 8000]
       API_KEY=... python server.py --url https://api.openai.com/v1 --model MODEL

Without --url, a fake model answers. Each question stands alone: no conversation is kept.
"""

import argparse
import os
import re
import secrets
import signal
from pathlib import Path

import trio
from hypercorn import Config
from hypercorn.trio import serve
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

import trio_sse
from trio_sse import llm, server

MAX_QUESTION_BYTES = 8000
MAX_ANSWERS = 100
KEEP_SECONDS = 600  # Less than the hub's ttl, so that an id we know still has its history.

FAKE_ANSWER = """You asked: {}

I am a fake model, so this is all I ever say. Reload the page while I talk: the server goes on \
without you, and the new page gets every word. If the connection drops, the browser resumes from \
the last event it saw. Press Stop, and I am cancelled on the spot."""


def fake_model(question):
    async def source(send):
        for word in re.findall(r"\S+\s*", FAKE_ANSWER.format(question)):
            await send.send(trio_sse.delta(word))
            await trio.sleep(0.08)
        return {"finish_reason": "stop"}

    return source


def provider_model(base_url, name, key):
    def model(question):
        messages = [{"role": "user", "content": question}]
        reply = llm.open_reply(
            f"{base_url.rstrip('/')}/chat/completions",
            llm.OpenAIChat,
            headers={"authorization": f"Bearer {key}"} if key else None,
            json={"model": name, "stream": True, "messages": messages},
        )
        return server.relay(reply)

    return model


async def read_question(request):
    # Any site can make a browser post here, and a question spends the key.
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "Ask from this server's own page.")
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_QUESTION_BYTES:
            raise HTTPException(413, f"A question can have at most {MAX_QUESTION_BYTES} bytes.")
    if question := body.decode(errors="replace").strip():
        return question
    raise HTTPException(400, "The question is empty.")


def make_app(hub, nursery, model):
    answers = {}  # Each answer's id, which is also its topic, and the scope that stops it.

    async def produce(topic, question, task_status):
        # The scope is inside the source, so that Stop ends the topic with no `error` event.
        async def source(send):
            with answers[topic]:
                return await model(question)(send)
            return {"finish_reason": "cancelled"}

        await hub.run(topic, source, task_status=task_status)
        await trio.sleep(KEEP_SECONDS)
        del answers[topic]

    def topic_of(request):
        # The hub would wait for an unknown topic to begin; a 404 makes EventSource give up.
        if (topic := request.path_params["id"]) not in answers:
            raise HTTPException(404, "There is no such answer.")
        return topic

    async def page(request):
        return FileResponse(Path(__file__).with_name("index.html"))

    async def ask(request):
        question = await read_question(request)
        if len(answers) >= MAX_ANSWERS:
            raise HTTPException(429, "Too many questions; try again in a few minutes.")
        topic = secrets.token_urlsafe()  # Knowing it is the only permission to read or stop.
        answers[topic] = trio.CancelScope()
        await nursery.start(produce, topic, question)  # It outlives this request.
        return JSONResponse({"id": topic}, 201)

    async def follow(request):
        return hub.response(topic_of(request), replay=True).starlette()

    async def stop(request):
        answers[topic_of(request)].cancel()
        return Response(status_code=204)

    routes = [
        Route("/", page),
        Route("/answers", ask, methods=["POST"]),
        Route("/answers/{id}", follow),
        Route("/answers/{id}/stop", stop, methods=["POST"]),
    ]
    only_local = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return Starlette(routes=routes, middleware=[only_local])


async def main(port, model):
    config = Config.from_mapping(bind=[f"127.0.0.1:{port}"])
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with server.open_hub() as hub, trio.open_nursery() as nursery:
            app = make_app(hub, nursery, model)
            await serve(app, config, shutdown_trigger=lambda: anext(signals))
            nursery.cancel_scope.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--url", help="the base URL of a server that speaks OpenAI's chat API")
    parser.add_argument("--model", help="the model to ask there")
    args = parser.parse_args()
    if bool(args.url) != bool(args.model):
        parser.error("--url and --model go together")
    model = provider_model(args.url, args.model, os.getenv("API_KEY")) if args.url else fake_model
    trio.run(main, args.port, model)
