"""The README, the tutorial and the recipes for reading do what their pages say."""

import ast
import contextlib
import functools
import inspect
import itertools
import re
import sys

import pytest
import trio

import trio_sse
from tests.llm.replies import chat, sse
from tests.support import ROOT
from trio_sse import Event, done, server
from trio_sse.testing import Cut, ScriptedServer, Stall, Status


def block(page, holding):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    [code] = [code for code in blocks if holding in code]
    return code


async def run_here(code, url=""):
    """Return the names that `code` defines."""
    code = code.replace("http://localhost:8000/", url)
    names = {"__name__": "manual", "trio": trio, "trio_sse": trio_sse}
    compiled = compile(code, "<manual>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(result := eval(compiled, names)):
        await result
    return names


async def run_program(code, url):
    command = [sys.executable, "-W", "error", "-c", code.replace("http://localhost:8000/", url)]
    result = await trio.run_process(command, capture_stdout=True, capture_stderr=True, check=False)
    return result.stdout.decode(), result.stderr.decode()


@contextlib.asynccontextmanager
async def serving(page):
    route = (await run_here(block(page, "async def route")))["route"]
    async with trio.open_nursery() as nursery:
        yield await nursery.start(functools.partial(server.serve, route, port=0))
        nursery.cancel_scope.cancel()


async def test_the_readmes_program_fans_out_the_tutorials_stream():
    async with serving("docs/tutorial.md") as url:
        output, errors = await run_program(block("README.md", '"preview"'), url)
    assert errors == ""
    assert sorted(output.splitlines()) == [
        'preview {"text":"The "}',
        'screen {"text":"The "}',
        'screen {"text":"is "}',
        'screen {"text":"sky "}',
    ]


async def test_the_readmes_server():
    async with serving("README.md") as url, trio_sse.open_stream(url) as stream:
        assert await stream.receive() == Event("0", "tick")


async def test_the_tutorials_server_stops_when_its_last_reader_leaves(capsys):
    code = block("docs/tutorial.md", "wait_for_blue")
    code = re.sub(r" *nursery.start_soon\(show.*\n", "", code)
    async with serving("docs/tutorial.md") as url:
        assert await run_program(code, url) == ("[found it] \n", "")
        with trio.fail_after(1.5):  # The rest of the sentence would take 2.4 seconds.
            while "the producer has stopped" not in capsys.readouterr().out:  # noqa: ASYNC110
                await trio.sleep(0.01)


def token(value):
    return [Status(200, {"content-type": "application/json"}, f'{{"access_token":"{value}"}}')]


TOKEN_RECIPE = block("docs/reading-recipes.md", "class RefreshingToken")


async def refreshing_token(client, url):
    definition = TOKEN_RECIPE.partition("async with trio_sse.open_client")[0]
    return (await run_here(definition))["RefreshingToken"](client, f"{url}token", "SECRET")


async def test_a_token_that_expires_is_replaced_and_the_stream_resumes(capsys):
    fake = ScriptedServer(
        token("old"),
        [Event("a", id="1"), Cut()],
        [Status(401)],
        token("new"),
        [Event("b", id="2"), done({})],
    )
    async with fake.listen() as url:
        await run_here(TOKEN_RECIPE, url)
    assert capsys.readouterr().out == "a\nb\n{}\n"
    assert fake.requests[-1].headers["authorization"] == "Bearer new"
    assert fake.requests[-1].headers["last-event-id"] == "1"


async def test_a_new_token_that_is_refused_raises():
    fake = ScriptedServer(token("old"), [Status(401)], token("new"), [Status(401)])
    async with fake.listen() as url:
        with pytest.raises(trio_sse.BadStatus, match="401"):
            await run_here(TOKEN_RECIPE, url)


async def test_a_resuming_stream_waits_for_the_token_service(autojump_clock):
    fake = ScriptedServer(
        token("old"),
        [Event("a", id="1"), Cut()],
        [Status(401)],
        [Status(503)],
        [Status(401)],
        token("new"),
        [Event("b", id="2"), done({})],
    )
    async with fake.client() as client:
        auth = await refreshing_token(client, fake.url)
        async with trio_sse.open_stream(fake.url, client=client, auth=auth) as stream:
            assert [event.data async for event in stream] == ["a", "b", "{}"]


async def test_streams_that_share_an_auth_fetch_one_new_token(autojump_clock):
    numbers = itertools.count(1)

    def answer(request):
        if request.method == "POST":
            return [Stall(1), *token(next(numbers))]
        return [done({})] if request.headers["authorization"] == "Bearer 2" else [Status(401)]

    fake = ScriptedServer(answer)
    async with fake.client() as client:
        source = trio_sse.Source(fake.url, auth=await refreshing_token(client, fake.url))
        async with trio_sse.open_streams(dict.fromkeys(range(5), source), client=client) as merged:
            assert sorted([key async for key, _ in merged]) == [0, 1, 2, 3, 4]
    assert next(numbers) == 3


async def test_bad_payloads_are_skipped_and_good_ones_are_typed(capsys):
    payloads = ['{"n":1}', '{"n":"two"}', "not JSON", '{"n":4}']
    ticks = [Event(data, "tick", str(id)) for id, data in enumerate(payloads, 1)]
    async with ScriptedServer([*ticks, done({})]).listen() as url:
        names = await run_here(block("docs/reading-recipes.md", "class Tick"), url)
    assert names["ticks"] == [names["Tick"](1), names["Tick"](4)]
    assert re.findall(r"skipped event (\d)", capsys.readouterr().out) == ["2", "3"]


REPLY = [sse(chat(content="Hel")), sse(chat("stop", content="lo"), "[DONE]")]


async def test_a_synchronous_program_reads_a_feed_and_a_reply():
    async with ScriptedServer(["id: 1\ndata: a\n\nid: 2\nda", "ta: b"], REPLY).listen() as url:
        result = await run_program(block("docs/without-trio.md", "httpx.Client"), url)
    assert result == ("a\ncut short: b\nresume from 1\nHello\n", "")


async def test_an_asyncio_program_prints_a_reply():
    async with ScriptedServer(REPLY).listen() as url:
        result = await run_program(block("docs/without-trio.md", "asyncio.run"), url)
    assert result == ("Hello [stop]\n", "")


async def test_an_asyncio_program_learns_that_a_reply_is_not_whole():
    async with ScriptedServer(REPLY[:1]).listen() as url:
        output, errors = await run_program(block("docs/without-trio.md", "asyncio.run"), url)
    assert output == "Hel"
    assert "Truncated" in errors
