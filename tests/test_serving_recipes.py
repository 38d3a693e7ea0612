"""The manual's recipes for serving do what their pages say."""

import os
import re
import runpy
import signal

import pytest
import trio

import trio_sse
from tests.support import ROOT, free_port, hypercorn, listener
from trio_sse import llm, server
from trio_sse.testing import ScriptedServer, fake_reply, open_asgi_client

DOCS = ROOT / "docs"


def block(page, marker, language="python"):
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)
    return next(code for code in blocks if marker in code)


def defined_by(code):
    names = {"__name__": "manual", "trio": trio, "trio_sse": trio_sse}
    exec(code, names)
    return names


@pytest.fixture
def rooms(monkeypatch):
    monkeypatch.delenv("REDIS_URL", raising=False)
    return runpy.run_path(DOCS / "examples" / "fastapi_hub.py")["app"]


@pytest.fixture
async def board(nursery):
    main = runpy.run_path(DOCS / "examples" / "htmx_board.py")["main"]
    async with trio_sse.open_client(base_url=await nursery.start(main, 0)) as client:
        yield client


def test_the_fastapi_recipe_is_the_example():
    code = block("serving-recipes.md", "lifespan")
    assert (DOCS / "examples" / "fastapi_hub.py").read_text().endswith(code)


async def test_a_room_replays_goes_live_and_resumes_on_hypercorn(rooms):
    async with hypercorn(rooms) as url, trio_sse.open_client(base_url=url) as client:

        async def say(room, text):
            return (await client.post(f"/rooms/{room}", json={"text": text})).json()["id"]

        first = await say(1, "before")
        async with trio_sse.open_stream("/rooms/1", client=client) as stream:
            assert await stream.receive() == trio_sse.Event('{"text":"before"}', "said", first)
            await say(2, "elsewhere")
            second = await say(1, "live")
            assert (await stream.receive()).json() == {"text": "live"}
        await say(1, "missed")
        async with trio_sse.open_stream("/rooms/1", client=client, last_event_id=second) as stream:
            assert (await stream.receive()).json() == {"text": "missed"}


async def test_a_room_refuses_what_the_hub_could_not_store(rooms):
    async with open_asgi_client(rooms) as client:
        assert (await client.post("/rooms/1", json={"text": "x" * 2**21})).status_code == 422


async def test_the_board_sends_escaped_html_on_several_lines(board):
    async with trio_sse.open_stream("/events", client=board) as stream:
        text = '<b title="é">Hi</b>\r\n\r\nevent: done'
        assert (await board.post("/messages", data={"text": text})).status_code == 204
        event = await stream.receive()
    assert event.event == "posted"
    assert event.data == (
        "<li>\n  <pre>&lt;b title=&quot;é&quot;&gt;Hi&lt;/b&gt;\n\nevent: done</pre>\n</li>"
    )


async def test_the_board_serves_the_markup_that_the_recipe_shows(board):
    page = await board.get("/")
    assert page.headers["content-type"].startswith("text/html")
    assert block("serving-recipes.md", "sse-connect", "html") in page.text


@pytest.mark.parametrize(("text", "status"), [("", 400), ("x" * 10_000, 413)], ids=["none", "long"])
async def test_the_board_refuses_a_bad_message(board, text, status):
    assert (await board.post("/messages", data={"text": text})).status_code == status


async def test_the_first_stream_is_what_the_guide_shows():
    route = defined_by(block("serving.md", "async def answer"))["route"]
    async with listener(route) as url, trio_sse.open_client() as client:
        assert (await client.get(url)).text == block("serving.md", "event: delta", "text") + "\n"


async def test_the_guides_fastapi_route_ticks(autojump_clock):
    app = defined_by(block("serving.md", "FastAPI()"))["app"]
    async with (
        open_asgi_client(app) as client,
        trio_sse.open_stream("/ticks", client=client) as stream,
    ):
        assert [(await stream.receive()).data for _ in range(2)] == ["tick", "tick"]


async def test_the_guides_relay_is_read_as_deltas():
    async with ScriptedServer(fake_reply(llm.OpenAIChat, "Hello")).listen() as upstream:
        code = block("serving.md", "server.relay").replace("http://localhost:8000/", upstream)
        async with listener(defined_by(code)["route"]) as url:
            assert (await llm.collect(url, llm.Deltas, json={"messages": []})).text == "Hello"


@pytest.mark.skipif(os.name == "nt", reason="SIGTERM cannot be caught on Windows")
async def test_sigterm_ends_the_streams_of_serve():
    port = free_port()
    code = block("deployment.md", "serve_until_signal")
    code = code.replace("server.serve,", f"functools.partial(server.serve, port={port}),")
    serve_until_signal = defined_by(f"import functools\n{code}")["serve_until_signal"]

    async def route(request):
        return server.EventResponse(lambda send: trio.sleep_forever())

    async with trio.open_nursery() as serving:
        serving.start_soon(serve_until_signal, route)
        async with trio_sse.open_stream(f"http://127.0.0.1:{port}", reconnect=True) as stream:
            signal.raise_signal(signal.SIGTERM)
            assert [(await stream.receive()).event for _ in range(2)] == ["error", "done"]
