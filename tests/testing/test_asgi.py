import contextlib

import fastapi
import pytest
import quart
import quart_trio
import trio

from trio_sse import ConnectionLost, Event, open_stream
from trio_sse.server import EventResponse
from trio_sse.testing import open_asgi_client


def ticks(log, word):
    async def source(send):
        try:
            while True:
                await trio.sleep(10)
                await send.send(Event(word))
        finally:
            log.append("hung up")

    return EventResponse(source)


def on_fastapi(log):
    @contextlib.asynccontextmanager
    async def lifespan(app):
        log.append("startup")
        yield {"mark": "!"}
        log.append("shutdown")

    app = fastapi.FastAPI(lifespan=lifespan)

    @app.post("/ticks")
    async def route(request: fastapi.Request, word: str):
        return ticks(log, word + await request.json() + request.state.mark).starlette()

    return app


def on_quart(log):
    app = quart_trio.QuartTrio(__name__)

    @app.while_serving
    async def lifespan():
        log.append("startup")
        yield
        log.append("shutdown")

    @app.post("/ticks")
    async def route():
        return ticks(log, quart.request.args["word"] + await quart.request.json + "!").quart()

    return app


@pytest.mark.parametrize("make_app", [on_fastapi, on_quart])
async def test_an_endless_stream_with_its_lifespan_and_hang_up(make_app, autojump_clock):
    log = []
    async with open_asgi_client(make_app(log)) as client:
        async with open_stream("/ticks?word=a", client=client, json="b") as stream:
            for time in 10, 20, 30:
                assert ((await stream.receive()).data, trio.current_time()) == ("ab!", time)
        await trio.testing.wait_all_tasks_blocked()
        assert log == ["startup", "hung up"]
    assert log == ["startup", "hung up", "shutdown"]


async def half_a_response(scope, receive, send):
    assert scope["type"] == "http"  # No lifespan.
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if scope["path"] == "/raise":
        raise KeyError("bug")


@pytest.mark.parametrize(("path", "kind"), [("/return", ConnectionLost), ("/raise", KeyError)])
async def test_a_broken_application_fails_the_test(path, kind):
    with pytest.raises(kind):
        async with (
            open_asgi_client(half_a_response) as client,
            open_stream(path, client=client) as s,
        ):
            await s.receive()


async def test_a_failed_startup():
    async def app(scope, receive, send):
        await send({"type": "lifespan.startup.failed", "message": "no database"})

    with pytest.raises(RuntimeError, match="no database"):
        async with open_asgi_client(app):
            pass
