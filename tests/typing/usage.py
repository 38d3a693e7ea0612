"""Typical user code. It is never run: `nox -s lint` checks it with mypy and with pyright.

Each `type: ignore` marks a mistake that the checkers must find, as an unused one is an error.
"""

import functools
from collections.abc import AsyncIterator
from typing import Any, assert_type

import httpx
import httpx2
import starlette.responses
import trio

import trio_sse
from trio_sse import Event, Flow, Source, llm, server, testing

URL = "http://localhost:8000/feed"


def sources() -> list[trio_sse.SourceLike]:
    options: trio_sse.SourceOptions = {"headers": {"a": "b"}, "idle_timeout": 30}
    return [
        Source(URL),
        Source(httpx.URL(URL), method="put", json={"a": 1}, last_event_id=None),
        Source(URL, headers=[("a", "b")], reconnect=trio_sse.Reconnect(max_attempts=3)),
        Source(URL, cursor=lambda event: event.json()["n"], resume=lambda id: f"{URL}?after={id}"),
        Source(URL, decoder=trio_sse.JsonLinesDecoder),
        Source(URL, **options),
        Source(URL, idle_timeout="30"),  # type: ignore[arg-type]
    ]


class Counter:
    count = 0

    def absorb(self, event: Event) -> Flow:
        self.count += 1
        return Flow.Continue


async def reading(overflow: trio_sse.Overflow) -> None:
    for client in trio_sse.open_client(), httpx.AsyncClient(), httpx2.AsyncClient():
        async with trio_sse.open_stream(URL, client=client, reconnect=False) as stream:
            async for event in stream.subscribe("tick", overflow=overflow):
                assert_type(event, Event)
            assert_type(await stream.receive_batch(10), list[Event])
            assert_type(await stream.drain(Counter()), Counter)
            assert_type(stream.statistics().state, trio_sse.StreamState)
    trio_sse.open_stream(URL, client=httpx.Client())  # type: ignore[arg-type]
    trio_sse.open_stream(URL, reconect=True)  # type: ignore[call-arg]


async def reading_a_response(client: httpx2.AsyncClient) -> None:
    async with client.stream("GET", URL) as response:
        payloads: trio_sse.Payloads = trio_sse.sse_events(response)
        async for payload in payloads:
            assert_type(payload, str)
        async with trio_sse.open_reader(response) as stream:
            assert_type(await stream.receive(), Event)


async def merging(client: httpx2.AsyncClient) -> None:
    try:
        async with trio_sse.open_streams({1: URL, 2: Source(URL)}, client=client) as merged:
            async for key, event in merged:
                assert_type((key, event), tuple[int, Event])
    except trio_sse.BadStatus as error:
        assert_type(error.status_code, int)


async def replies(client: httpx2.AsyncClient) -> None:
    assert_type(await llm.collect(URL, llm.OpenAIChat, client=client, json={}), llm.Reply)
    attempts = [llm.open_reply(URL, dialect, json={}) for dialect in (llm.Anthropic, llm.Gemini)]
    async with llm.open_first(*attempts, stagger=2) as pieces:
        async for piece in pieces:
            if isinstance(piece, llm.Text):
                assert_type(piece.text, str)
        assert_type(pieces.result().usage, llm.Usage)


async def answer(send: server.Sender) -> dict[str, Any]:
    await send.send(trio_sse.delta("a"))
    await send.send(Event("a", "tick"))
    await send.send("text")  # type: ignore[arg-type]
    return {}


async def ticks() -> AsyncIterator[bytes]:
    yield trio_sse.event("tick", {"n": 1})


def in_starlette() -> starlette.responses.Response:
    return server.EventResponse(ticks()).starlette()


async def serving(nursery: trio.Nursery) -> None:
    async def route(request: server.Request) -> server.EventResponse | server.Response:
        match request.path:
            case "/answer":
                return server.EventResponse(answer)
            case "/ticks":
                return server.EventResponse(ticks)
            case "/relay":
                reply = llm.open_reply(URL, llm.Ollama, json=request.json())
                return server.EventResponse(server.relay(reply, to=llm.OpenAIChat))
            case "/news":
                return hub.response("news", lifetime=60)
            case _:
                return server.Response(404, "nothing here")

    async with server.open_hub() as hub, hub.subscribe("news") as events:
        await nursery.start(functools.partial(server.serve, route, port=0))
        assert_type(await hub.publish(["news", "all"], Event("a")), str)
        assert_type((await events.receive()).topic, str)


async def with_the_kit() -> None:
    script: list[testing.Step] = [Event("a", id="1"), testing.Stall(1), testing.Cut()]
    scripted = testing.ScriptedServer(script, testing.fake_reply(llm.OpenAIChat, "a b"))
    async with scripted.client() as client, trio_sse.open_stream(scripted.url, client=client):
        assert_type((await scripted.wait_request()).headers, httpx.Headers)
