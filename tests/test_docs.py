"""Every Python block in the manual runs, and so does every program in docs/examples."""

import ast
import inspect
import re
import sys

import pytest
import trio

import trio_sse
from tests.bench import chart
from tests.llm.replies import chat, sse
from tests.support import ROOT
from trio_sse import Event, delta, done
from trio_sse.testing import ScriptedServer, Stall, Status

BLOCKS = {
    f"{page.name}:{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S), 1)
}


def origin(request):
    """What the manual expects at http://localhost:8000."""
    match request.url.path.split("/")[1]:
        case "feed":
            after = int(request.headers.get("last-event-id", 0))
            events = [Event(f'{{"n":{n}}}', "tick", str(n)) for n in range(after + 1, 4)]
            return events or [Status(204)]
        case "token":
            return [Status(200, {"content-type": "application/json"}, '{"access_token":"fresh"}')]
        case "private":
            is_known = request.headers.get("authorization") == "Bearer fresh"
            return [Event("for members"), done({})] if is_known else [Status(401)]
        case "answer":
            return [delta("It "), delta("scatters "), delta("blue."), done({})]
        case "v1" if request.json().get("tools") and len(request.json()["messages"]) == 1:
            call = {"id": "c", "function": {"name": "add", "arguments": '{"a": 2, "b": 3}'}}
            return [sse(chat("tool_calls", tool_calls=[call]), "[DONE]")]
        case "v1":
            said = request.json()["messages"][-1]["content"]
            return [sse(chat(content="You said: "), chat("stop", content=said), "[DONE]")]
        case "orders":
            after = int(request.url.params.get("after", 0))
            lines = "".join(f'{{"seq":{n}}}\n' for n in range(after + 1, 4))
            ndjson = {"content-type": "application/x-ndjson"}
            return [Status(200, ndjson, lines) if lines else Status(204)]
        case "slow":
            return [Stall()]
        case "words":
            return [sse({"word": "Hi"}, {"over": True})]
    return [Status(404, body="no such stream")]


@pytest.fixture
async def url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with ScriptedServer(origin).listen() as url:
        yield url.removesuffix("/")


async def run_python(*arguments):
    result = await trio.run_process(
        [sys.executable, "-W", "error", *arguments],
        capture_stdout=True,
        capture_stderr=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr.decode() + result.stdout.decode()
    return result.stdout.decode()


async def example(name, *arguments):
    return await run_python(ROOT / "docs" / "examples" / name, *arguments)


async def test_resuming_across_restarts(url):
    assert await example("resume.py", f"{url}/feed") == '{"n":1}\n{"n":2}\n{"n":3}\n'
    await trio.Path("position").write_text("2")
    assert await example("resume.py", f"{url}/feed") == '{"n":3}\n'


async def test_the_fetcher(url):
    await trio.Path("feeds.txt").write_text(f"{url}/feed\r\n\r\n{url}/missing\r\n", "utf-8-sig")
    output = await example("fetcher.py", "feeds.txt", "2")
    assert output.count("/feed tick") == 3
    assert "404" in output


async def test_the_service(url):
    assert (await example("service.py", f"{url}/feed")).endswith("latest: {'n': 3}\n")


async def test_printing_an_answer(url):
    assert await example("answer.py", f"{url}/v1", "model", "Hi") == "You said: Hi\n"


async def test_the_tool_loop(url):
    assert await example("tools.py", f"{url}/v1", "model") == "add {'a': 2, 'b': 3}\nYou said: 5\n"


async def test_the_race(url):
    output = await example(
        "race.py", *(f"{url}/{path}=model" for path in ("slow", "missing", "v1"))
    )
    assert f"{url}/v1/chat/completions won: You said" in output


def test_the_chart_shows_the_current_figures():
    assert (ROOT / "docs" / "benchmarks.svg").read_text() == chart.draw()


def test_every_example_has_a_test():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert [path for path in ROOT.glob("docs/examples/**/*.py") if path.name not in tests] == []


@pytest.mark.parametrize("code", BLOCKS.values(), ids=BLOCKS)
async def test_block(code, url):
    code = code.replace("http://localhost:8000", url)
    # A server never exits, so it is only imported here; test_reading_recipes.py serves its route.
    is_server = 'if __name__ == "__main__":\n    trio.run(server.serve, route)' in code
    if re.search(r"(trio|asyncio)\.run\(|^main\(\)", code, re.M) and not is_server:
        assert await run_python("-c", code)
        return
    if "def test_" in code:
        await trio.Path("test_it.py").write_text(f"import trio, trio_sse\n{code}")
        assert "1 passed" in await run_python("-m", "pytest", "-o", "trio_mode=true", "test_it.py")
        return
    compiled = compile(code, "<manual>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(result := eval(compiled, {"trio": trio, "trio_sse": trio_sse})):
        await result
