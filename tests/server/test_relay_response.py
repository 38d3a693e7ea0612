"""`relay(to=)` as a response: status, hang-ups and shutdown, in frameworks and on the listener."""

import contextlib
import json
import runpy

import pytest
import trio
from quart_trio import QuartTrio
from starlette.applications import Starlette
from starlette.routing import Route

from tests.hardening.stepping import sweep
from tests.llm.replies import fold
from tests.support import ROOT, asgi_client, listener_client
from trio_sse import llm
from trio_sse.server import EventResponse, end_streams, relay
from trio_sse.testing import ScriptedServer, Stall, Status, fake_reply, open_asgi_client

HEAD, *FRAMES = fake_reply(llm.OpenAIChat, "one two three")


def on_starlette(respond):
    async def route(request):
        return respond().starlette()

    return open_asgi_client(Starlette(routes=[Route("/", route)]))


def on_quart(respond):
    app = QuartTrio(__name__)

    @app.get("/")
    async def route():
        return respond().quart()

    return open_asgi_client(app)


IN_MEMORY = [asgi_client, on_starlette, on_quart]


@pytest.fixture(params=[*IN_MEMORY, listener_client])
def gateway(request):
    @contextlib.asynccontextmanager
    async def open_gateway(*scripts, to=llm.Anthropic):
        """Several scripts are fallbacks."""
        upstream = ScriptedServer(*scripts)

        def respond():
            replies = [
                llm.open_reply(upstream.url, llm.OpenAIChat, client=inner, json={}) for _ in scripts
            ]
            reply = llm.open_first(*replies) if scripts[1:] else replies[0]
            return EventResponse(relay(reply, to=to), headers={"x-mine": "1"})

        async with upstream.client() as inner, request.param(respond) as client:
            yield upstream, client

    return open_gateway


@pytest.mark.parametrize(
    ("upstreams", "status", "kind"),
    [
        ([429], 429, "rate_limit_error"),
        ([400], 400, "invalid_request_error"),
        ([401], 502, "api_error"),
        ([429, 429], 429, "rate_limit_error"),
        ([429, 400], 502, "api_error"),
    ],
)
async def test_an_early_failure_is_a_status(gateway, upstreams, status, kind, autojump_clock):
    headers = {"retry-after": "7", "x-key": "sk-secret"}
    scripts = [[Stall(40), Status(code, headers, "sk-secret")] for code in upstreams]
    async with gateway(*scripts) as (_, client):
        response = await client.get("/")
    assert (response.status_code, response.json()["error"]["type"]) == (status, kind)
    assert [response.headers[name] for name in ("content-type", "retry-after", "x-mine")] == [
        "application/json",
        "7",
        "1",
    ]
    assert "sk-secret" not in response.text + str(response.headers.raw)


async def test_ndjson_is_kept_alive_with_json(gateway, autojump_clock):
    async with gateway([HEAD, *FRAMES[:2], Stall(40), *FRAMES[2:]], to=llm.Ollama) as (_, client):
        response = await client.get("/")
    assert response.headers["content-type"] == "application/x-ndjson"
    said = [json.loads(line)["message"]["content"] for line in response.text.splitlines()]
    assert said == ["one", "", "", " two", " three", ""]


@pytest.mark.parametrize("script", [[Stall()], [HEAD, *FRAMES[:2], Stall()]], ids=["wait", "body"])
async def test_a_hang_up_closes_the_upstream(gateway, script, autojump_clock):
    async with gateway(script) as (upstream, client):
        with trio.move_on_after(1):
            await client.get("/")
        with trio.fail_after(0.1):
            await upstream.wait_hang_up()


async def test_a_shutdown_is_an_error(gateway, autojump_clock):
    async with (
        gateway([HEAD, *FRAMES[:2], Stall()]) as (_, client),
        client.stream("GET", "/") as response,
    ):
        await trio.sleep(1)
        end_streams()
        body = await response.aread()
    with pytest.raises(llm.ProviderError, match="shutting down"):
        fold(llm.Anthropic, body).result()


async def test_head_asks_no_model(gateway):
    async with gateway([HEAD, *FRAMES]) as (upstream, client):
        assert (await client.head("/")).status_code == 200
    assert not upstream.requests


@pytest.mark.parametrize("gateway", IN_MEMORY, indirect=True)
@pytest.mark.parametrize("kind", ["block", "call"])
async def test_cancelled_at_every_step(gateway, kind, autojump_clock):
    """Cancelling the block stops the server too; cancelling the call is a client that hangs up."""

    def script(request):
        return [Stall(1), HEAD, *FRAMES[:2], Stall(1), *FRAMES[2:]]

    async def scenario(trial):
        async with trial.leaving_no_task():
            with trial.block():
                async with gateway(script) as (_, client):
                    response = await trial.call(client.get, "/")
                    assert fold(llm.Anthropic, response.content).result().text == "one two three"

    await sweep(scenario, kind, seeds=[1])


def test_a_dialect_with_no_writer_is_refused_at_once():
    with pytest.raises(ValueError, match="use OpenAIChat"):
        relay(llm.open_reply("http://scripted.test/", llm.Gemini), to=llm.Dialect)


async def test_the_gateway_example(capsys):
    make_app = runpy.run_path(ROOT / "docs" / "examples" / "gateway.py")["make_app"]
    upstream = ScriptedServer([Status(401)], [HEAD, *FRAMES])
    upstreams = [("http://scripted.test/a", "big"), ("http://scripted.test/b", "small")]
    async with upstream.client() as inner, open_asgi_client(make_app(upstreams, inner)) as client:
        url = "/v1/chat/completions"
        reply = await llm.collect(
            f"http://asgi.test{url}", llm.OpenAIChat, client=client, json={"stream": True}
        )
        assert (await client.post(url, json={})).status_code == 400
    assert reply.text == "one two three"
    assert [request.json()["model"] for request in upstream.requests] == ["big", "small"]
    logged = json.loads(capsys.readouterr().out)
    assert logged == {"model": "fake-model", "ending": "stop", "input": 10, "output": 3}
