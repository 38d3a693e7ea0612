"""Headless Chromium and its own EventSource: on docs/examples/chat, and through nginx."""

import concurrent.futures
import contextlib
import functools
import os
import re
import sys
import types

import httpx
import pytest
import trio
from playwright.sync_api import sync_playwright
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Route

from tests.llm.replies import chat, sse
from tests.support import ROOT, free_port, hypercorn, program, serving
from trio_sse import llm
from trio_sse.server import EventResponse, relay
from trio_sse.testing import Cut, ScriptedServer, Stall, Status

PATIENCE = 15
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]
END = sse(chat("stop"), "[DONE]")


def says(*texts):
    return sse(*(chat(content=text) for text in texts))


class Tab:
    """A Playwright page whose methods are awaited, and run on Playwright's thread."""

    def __init__(self, thread, page):
        self._thread, self._page = thread, page

    def __getattr__(self, name):
        async def call(*args, **options):
            future = self._thread.submit(getattr(self._page, name), *args, **options)
            return await trio.to_thread.run_sync(future.result)

        return call

    async def ask(self, url, question="Why?"):
        await self.goto(url)
        await self.fill("#prompt", question)
        await self.press("#prompt", "Enter")

    async def shows(self, selector, text):
        with trio.move_on_after(PATIENCE):
            while await self.text_content(selector) != text:  # noqa: ASYNC110
                await trio.sleep(0.04)
        assert await self.text_content(selector) == text


@pytest.fixture(scope="module")
def chromium():
    """Playwright's sync API runs an asyncio loop, and works only on the thread that started it."""
    path = program("chromium", "chromium-browser")
    with concurrent.futures.ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as stack:

        def run(fn, *args, **options):
            return thread.submit(fn, *args, **options).result()

        playwright = run(sync_playwright().start)
        stack.callback(run, playwright.stop)
        browser = run(playwright.chromium.launch, executable_path=path, args=FLAGS)
        stack.callback(run, browser.close)
        # One context, as each costs a window. Its first page keeps that open when a tab closes.
        context = run(browser.new_context)
        run(context.set_default_timeout, PATIENCE * 1000)
        run(context.new_page)
        yield types.SimpleNamespace(thread=thread, run=run, context=context)


@pytest.fixture
def tab(chromium):
    page, script_errors = chromium.run(chromium.context.new_page), []
    chromium.run(page.on, "pageerror", lambda error: script_errors.append(error))
    yield Tab(chromium.thread, page)
    chromium.run(page.close)
    assert script_errors == []


@contextlib.contextmanager
def chat_server(*arguments):
    port = free_port()
    command = [sys.executable, ROOT / "docs/examples/chat/server.py", "--port", str(port)]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with serving([*command, *arguments], port, env={**env, "API_KEY": "test-key"}):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def relaying_server():
    port = free_port()
    with chat_server("--url", f"http://127.0.0.1:{port}/v1", "--model", "tiny") as url:
        yield url, port


class Wire:
    """A TCP proxy that records what passes, and can cut it."""

    def __init__(self, port):
        self._port, self._scopes, self._sent, self._received = port, [], [], []

    async def serve(self, browser):
        async def pump(source, target, log):
            log.append(record := bytearray())
            with contextlib.suppress(trio.BrokenResourceError):
                async for data in source:
                    record += data
                    await target.send_all(data)
            nursery.cancel_scope.cancel()

        server = await trio.open_tcp_stream("127.0.0.1", self._port)
        async with server, trio.open_nursery() as nursery:
            self._scopes.append(nursery.cancel_scope)
            nursery.start_soon(pump, browser, server, self._sent)
            nursery.start_soon(pump, server, browser, self._received)

    def cut(self):
        for scope in self._scopes:
            scope.cancel()

    def count_sent(self, pattern):
        return len(re.findall(pattern, b"".join(self._sent), re.IGNORECASE))

    def count_received(self, pattern):
        return len(re.findall(pattern, b"".join(self._received), re.IGNORECASE))


@pytest.fixture
def asking(tab, relaying_server):
    """Ask a question on the page, by way of a `Wire`, of a provider that plays this script."""
    url, provider_port = relaying_server

    @contextlib.asynccontextmanager
    async def ask(*script, question="Why?"):
        provider, wire = ScriptedServer(script), Wire(httpx.URL(url).port)
        async with provider.listen(provider_port), trio.open_nursery() as nursery:
            serve = functools.partial(trio.serve_tcp, wire.serve, 0, host="127.0.0.1")
            (listener,) = await nursery.start(serve)
            await tab.ask(f"http://127.0.0.1:{listener.socket.getsockname()[1]}", question)
            yield provider, wire
            nursery.cancel_scope.cancel()

    return ask


async def test_the_fake_model_gives_a_whole_answer(tab):
    with chat_server() as url:
        await tab.ask(url, "Qu'est-ce que 🌊?")
        await tab.shows("#status", "Done.")
    answer = await tab.text_content("#answer")
    assert answer.startswith("You asked: Qu'est-ce que 🌊?\n\nI am a fake model")
    assert answer.endswith("on the spot.")
    assert await tab.is_enabled("#ask")
    assert await tab.is_disabled("#stop")


async def test_a_provider_given_by_url(tab, asking):
    async with asking(says("Be", "cause."), END) as (provider, _):
        await tab.shows("#status", "Done.")
    await tab.shows("#answer", "Because.")
    (request,) = provider.requests
    assert request.url.path == "/v1/chat/completions"
    assert request.headers["authorization"] == "Bearer test-key"
    assert request.json()["model"] == "tiny"
    assert request.json()["messages"] == [{"role": "user", "content": "Why?"}]


async def test_a_cut_loses_and_repeats_nothing(tab, asking):
    cut, resumed = trio.Event(), trio.Event()
    async with asking(says("1", "2"), cut, says("3", "4"), resumed, says("5"), END) as (_, wire):
        await tab.shows("#answer", "12")
        wire.cut()
        cut.set()
        await tab.shows("#status", "Reconnecting…")
        await tab.shows("#answer", "1234")
        resumed.set()
        await tab.shows("#status", "Done.")
    await tab.shows("#answer", "12345")
    assert wire.count_sent(b"last-event-id: ") == 1
    assert await tab.is_hidden("#gap")


async def test_a_reload_shows_all_of_the_answer(tab, asking):
    reloaded = trio.Event()
    async with asking(says("1", "2"), reloaded, says("3"), END) as (provider, _):
        await tab.shows("#answer", "12")
        await tab.reload()
        await tab.shows("#answer", "12")
        reloaded.set()
        await tab.shows("#status", "Done.")
        await tab.shows("#answer", "123")

        await tab.reload()
        await tab.shows("#status", "Done.")
        await tab.shows("#answer", "123")
    await tab.shows("#question", "Why?")
    assert [request.hung_up for request in provider.requests] == [False]


async def test_stop_hangs_up_on_the_provider(tab, asking):
    async with asking(says("So far"), Stall()) as (provider, _):
        await tab.shows("#answer", "So far")
        await tab.click("#stop")
        with trio.fail_after(PATIENCE):
            await provider.wait_hang_up()
        await tab.shows("#status", "Stopped.")
    await tab.shows("#answer", "So far")
    assert await tab.is_enabled("#ask")


async def test_nothing_loops_after_done(tab, asking):
    """The page closes its EventSource. One left open asks once more, and ends at the 204."""
    async with asking(says("Hi"), END) as (_, wire):
        await tab.shows("#status", "Done.")
        await tab.evaluate("""() => {
            const source = new EventSource(`answers/${JSON.parse(sessionStorage.answer).id}`);
            window.seen = [];
            for (const name of ["open", "delta", "gap", "done"])
                source.addEventListener(name, () => seen.push(name));
            source.onerror = () => seen.push(source.readyState === 2 ? "closed" : "retrying");
        }""")
        await tab.wait_for_function("seen.includes('closed')")
    assert await tab.evaluate("seen") == ["open", "delta", "done", "retrying", "closed"]
    # The page's own retry would have been due first, and would be a fourth request.
    assert wire.count_sent(b"GET /answers/") == 3
    assert wire.count_received(b"HTTP/1.1 204") == 1


async def test_markup_is_shown_as_text(tab, asking):
    markup = "<img src=x onerror=\"document.title='run'\"><b>&amp;</b>"
    frame = "\n\nevent: done\ndata: {}\n\n"
    async with asking(says(markup, frame, "<i", ">"), END, question=markup):
        await tab.shows("#status", "Done.")
    await tab.shows("#question", markup)
    await tab.shows("#answer", f"{markup}{frame}<i>")
    assert await tab.evaluate("document.querySelectorAll('p *').length") == 0


@pytest.mark.parametrize(
    ("script", "answer", "why"),
    [
        ([Status(401, body="bad key test-key")], "", "status 401"),
        ([says("So far"), Cut()], "So far", "Truncated"),
    ],
)
async def test_the_servers_error_is_not_taken_for_a_cut(tab, asking, script, answer, why):
    async with asking(*script) as (_, wire):
        await tab.shows("#status", f"Failed: the upstream model failed: {why}")
    await tab.shows("#answer", answer)
    assert wire.count_received(b"test-key") == 0


async def test_a_gap_is_shown(tab, asking):
    await tab.set_extra_http_headers({"last-event-id": "from-another-hub"})
    async with asking(says("Hi"), END):
        await tab.shows("#status", "Done.")
    await tab.shows("#answer", "Hi")
    assert await tab.is_visible("#gap")


async def test_a_forgotten_answer_is_not_waited_for(tab, relaying_server):
    await tab.goto(relaying_server[0])
    await tab.evaluate("sessionStorage.answer = JSON.stringify({id: 'old', question: 'Why?'})")
    await tab.reload()
    await tab.shows("#status", "This answer is no longer available.")
    assert await tab.is_enabled("#ask")


@pytest.mark.parametrize(
    ("question", "headers", "status"),
    [
        (" ", {}, 400),
        ("x" * 8001, {}, 413),
        ("Why?", {"sec-fetch-site": "cross-site"}, 403),
        ("Why?", {"host": "other.test"}, 400),
    ],
    ids=["empty", "long", "another site", "another host"],
)
def test_refused_questions(relaying_server, question, headers, status):
    response = httpx.post(f"{relaying_server[0]}/answers", content=question, headers=headers)
    assert response.status_code == status


RELAY_PAGE = """<!doctype html><p id="answer"></p><script>
const source = new EventSource("/events");
source.addEventListener("delta", (event) => answer.append(JSON.parse(event.data).text));
</script>"""


@contextlib.asynccontextmanager
async def relay_behind(nginx, upstream):
    async def page(request):
        return HTMLResponse(RELAY_PAGE)

    async def events(request):
        reply = llm.open_reply(upstream.url, llm.OpenAIChat, json={})
        # No pings: a failed write must not be what reveals the hang-up.
        return EventResponse(relay(reply), ping=None).starlette()

    app = Starlette(routes=[Route("/", page), Route("/events", events)])
    async with upstream.listen(), hypercorn(app) as url:
        yield nginx(f"location / {{ proxy_pass {url}; }}")["http"]


async def test_through_nginx_events_come_singly_and_a_closed_tab_hangs_up(tab, nginx):
    shown = trio.Event()
    upstream = ScriptedServer([says("1"), shown, says("2"), Stall()])
    async with relay_behind(nginx, upstream) as url:
        await tab.goto(url)
        await tab.shows("#answer", "1")
        shown.set()
        await tab.shows("#answer", "12")
        assert not upstream.requests[0].hung_up
        await tab.close()
        with trio.fail_after(PATIENCE):
            await upstream.wait_hang_up()


async def test_a_closed_tab_hangs_up_on_an_upstream_that_never_answered(tab, nginx):
    upstream = ScriptedServer([trio.Event(), Status(200)])
    async with relay_behind(nginx, upstream) as url:
        await tab.goto(url)
        with trio.fail_after(PATIENCE):
            assert not (await upstream.wait_request()).hung_up
            await tab.close()
            await upstream.wait_hang_up()
