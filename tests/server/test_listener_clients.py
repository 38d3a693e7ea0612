"""Other people's clients on the listener: directly, and behind nginx."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import httpx
import pytest
import trio

from tests.server.conftest import wait_while
from tests.server.hubs import publish
from tests.server.raw import PATIENCE, echo
from tests.server.test_browser import chromium, tab  # noqa: F401
from tests.support import listener, program, source_of, unavailable
from trio_sse import SseDecoder, retry
from trio_sse.server import Response, end_streams, open_hub

PROXIES = {
    "direct": None,
    "nginx": "",
    "nginx with 1.1": 'proxy_http_version 1.1; proxy_set_header Connection "";',
}

# It is left open after `done`, so that only the 204 ends it.
WATCH = """(url, EventSource, report) => {
    const source = new EventSource(url), seen = [];
    source.onmessage = (event) => seen.push(event.data);
    for (const name of ["gap", "done"]) source.addEventListener(name, () => seen.push(name));
    source.onerror = () => source.readyState === 2 && report(seen);
}"""
STORY = ["1", "é\n🌊", "while away", "3", "done"]


class Site:
    def __init__(self, hub):
        self.hub, self.url, self.requests = hub, None, []

    async def route(self, request):
        self.requests.append(request)
        if request.path == "/events":
            return self.hub.response("a", ping=None)
        if request.path == "/":
            return Response(200, "<!doctype html>", {"content-type": "text/html"})
        return await echo(request)

    async def wait_subscribers(self, count):
        await wait_while(lambda: self.hub.statistics().subscribers.get("a", 0) != count)

    async def tell_story(self):
        """End the stream halfway, and publish while the client is away."""
        await self.wait_subscribers(1)
        await self.hub.publish("a", retry(0.05))
        await publish(self.hub, "a", *STORY[:2])
        await wait_while(lambda: self.hub.statistics().events_delivered < 2)
        end_streams()
        await self.wait_subscribers(0)
        await publish(self.hub, "a", STORY[2])
        await self.wait_subscribers(1)
        await publish(self.hub, "a", STORY[3])
        await self.hub.finish("a")

    def resumptions(self):
        return ["last-event-id" in r.headers for r in self.requests if r.path == "/events"]


@contextlib.asynccontextmanager
async def open_site(nginx=None, proxy=None):
    async with open_hub() as hub:
        site = Site(hub)
        async with listener(site.route) as site.url:
            if proxy is not None:
                # The fixture takes what is inside `server`, and an upstream must be outside it.
                address = httpx.URL(site.url).netloc.decode()
                urls = nginx(
                    f"location / {{ proxy_pass http://pool; {proxy} }} }}"
                    f"upstream pool {{ server {address}; keepalive 2;"
                )
                site.url = f"{urls['http']}/"
            with trio.fail_after(3 * PATIENCE):
                yield site


@pytest.fixture(params=PROXIES)
def opening(request):
    proxy = PROXIES[request.param]
    nginx = None if proxy is None else request.getfixturevalue("nginx")
    return lambda: open_site(nginx, proxy)


async def curl(*arguments, stdin=b""):
    command = [program("curl"), "--disable", "--silent", "--show-error", *arguments]
    return (await trio.run_process(command, stdin=stdin, capture_stdout=True)).stdout


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--http1.0"],
        ["--http2"],
        ["--header", "transfer-encoding: chunked"],
        ["--header", "expect: 100-continue", "--expect100-timeout", "60"],
    ],
    ids=["plain", "1.0", "h2c", "chunked", "continue"],
)
async def test_curl_posts(options):
    body = bytes(range(256)) * 1000
    async with open_site() as site:
        answer = await curl(*options, "--data-binary", "@-", f"{site.url}echo", stdin=body)
    assert answer == b"POST /echo " + body


async def test_curl_uses_one_connection_for_a_stream_and_what_follows():
    async with open_site() as site:
        await site.hub.finish("a")
        answer = await curl("--write-out", "[%{num_connects}]", f"{site.url}events", f"{site.url}b")
    assert answer.endswith(b"data: {}\n\n[1]GET /b [0]")


async def test_curl_resumes(opening):
    async with opening() as site:
        first, _ = await publish(site.hub, "a", 1, 2)
        await site.hub.finish("a")
        body = await curl("--no-buffer", "--header", f"last-event-id: {first}", f"{site.url}events")
    assert [event.data for event in SseDecoder().push_bytes(body)] == ["2", "{}"]


async def test_httpx_posts_gets_each_event_alone_hangs_up_and_resumes(opening):
    async def read(client):
        async with client.stream("GET", "events") as response:
            async for line in response.aiter_lines():
                if line.startswith("data"):
                    lines.send_nowait(line)

    lines, received = trio.open_memory_channel(3)
    async with opening() as site, httpx.AsyncClient(base_url=site.url) as client:
        assert (await client.post("echo", content=source_of(b"a", b"b"))).text == "POST /echo ab"
        async with trio.open_nursery() as nursery:
            nursery.start_soon(read, client)
            await site.wait_subscribers(1)
            for n in range(3):
                (id,) = await publish(site.hub, "a", n)
                assert await received.receive() == f"data: {n}"
            nursery.cancel_scope.cancel()
        await site.wait_subscribers(0)
        await publish(site.hub, "a", 3)
        last = await site.hub.finish("a")
        rest = await client.get("events", headers={"last-event-id": id})
        assert [event.data for event in SseDecoder().push_bytes(rest.content)] == ["3", "{}"]
        assert (await client.get("events", headers={"last-event-id": last})).status_code == 204


@pytest.mark.exhaustive_if(opening="nginx with 1.1")
async def test_chromium_resumes_and_stops_at_the_204(opening, tab):  # noqa: F811
    script = f"new Promise((resolve) => ({WATCH})('/events', EventSource, resolve))"
    async with opening() as site, trio.open_nursery() as nursery:
        await tab.goto(site.url)
        nursery.start_soon(site.tell_story)
        assert await tab.evaluate(script) == STORY
    assert site.resumptions() == [False, True, True]


@pytest.fixture
def node():
    folders = filter(None, os.environ.get("NODE_PATH", "").split(os.pathsep))
    if not any(Path(folder, "eventsource").is_dir() for folder in folders):
        unavailable("npm's eventsource package, in NODE_PATH,")
    return program("node", "nodejs")


@pytest.mark.exhaustive_if(opening="nginx with 1.1")
async def test_nodes_eventsource_resumes_and_stops_at_the_204(opening, node):
    script = f"""({WATCH})(process.argv[1], require("eventsource").EventSource,
        (seen) => console.log(JSON.stringify(seen)))"""
    async with opening() as site, trio.open_nursery() as nursery:
        nursery.start_soon(site.tell_story)
        command = [node, "--eval", script, f"{site.url}events"]
        result = await trio.run_process(command, stdin=subprocess.DEVNULL, capture_stdout=True)
    assert json.loads(result.stdout) == STORY
    assert site.resumptions() == [False, True, True]
