"""The MCP client against the real server, and the ingester under `kill -9`."""

import contextlib
import json
import re
import sqlite3
import sys

import pytest
import trio

from tests.support import ROOT, free_port, serving
from trio_sse import Event
from trio_sse.testing import Cut, ScriptedServer, Stall, Status

PROGRESS = "".join(f"progress: {n}\n" for n in range(1, 5))
RESULT = "result: ran 1 time(s)\n"


def command(name, *arguments):
    return [sys.executable, "-W", "error", ROOT / "docs" / "examples" / name, *arguments]


async def output_of(command):
    result = await trio.run_process(command, capture_stdout=True, capture_stderr=True, check=False)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


def mcp_server(mode):
    port = free_port()
    with serving([sys.executable, "tests/streams/mcp_server.py", str(port), mode], port):
        yield port


@pytest.fixture(scope="module")
def streaming_port():
    yield from mcp_server("sse")


@pytest.fixture
def json_port():
    yield from mcp_server("json")


async def call_tool(port, arguments, cut_after=None):
    """Run the client through a relay; return its output, its methods and the statuses it got."""
    sent, received = bytearray(), bytearray()

    async def copy(source, target, log, scope):
        nonlocal cut_after
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in source:
                log += data
                await target.send_all(data)
                if cut_after and cut_after in data:
                    cut_after = None
                    break
        scope.cancel()

    async def relay(client):
        async with (
            await trio.open_tcp_stream("127.0.0.1", port) as server,
            trio.open_nursery() as pair,
        ):
            pair.start_soon(copy, client, server, sent, pair.cancel_scope)
            pair.start_soon(copy, server, client, received, pair.cancel_scope)

    async with trio.open_nursery() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, relay, listeners)
        url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}/mcp"
        output = await output_of(command("mcp_client.py", url, "count", json.dumps(arguments)))
        nursery.cancel_scope.cancel()
    methods = re.findall(r"(POST|GET|DELETE) /mcp", sent.decode())
    return output.replace(".0\n", "\n"), methods, re.findall(r"HTTP/1.1 (\d+)", received.decode())


async def test_a_cut_tool_call_is_resumed_by_get_and_runs_once(streaming_port):
    output, methods, statuses = await call_tool(streaming_port, {"name": "a"}, b'"progress":2')
    assert output == PROGRESS + RESULT
    assert methods == ["POST", "POST", "POST", "GET", "DELETE"]
    assert statuses[:3] == ["200", "202", "200"]


async def test_a_server_that_closes_is_polled(streaming_port):
    output, methods, _ = await call_tool(streaming_port, {"name": "b", "close_after": 1})
    assert output == PROGRESS + RESULT
    assert methods == ["POST", "POST", "POST", "GET", "DELETE"]


async def test_a_server_that_answers_in_json(json_port):
    output, methods, _ = await call_tool(json_port, {"name": "c"})
    assert (output, methods) == (RESULT, ["POST", "POST", "POST", "DELETE"])


FEEDS = [*(f"feeds/{n}" for n in range(498)), "prices", "orders"]
LENGTH = 12


class Feeds:
    """Each response gives four events and is cut. The first token expires part-way."""

    def __init__(self):
        self.published = 8
        self.accepted = 0
        self.refused = 0

    def __call__(self, request):
        feed, token = request.url.path[1:], "old" if self.accepted < 600 else "new"
        if feed == "token":
            return [Status(200, {"content-type": "text/plain"}, token)]
        if request.headers["authorization"] != f"Bearer {token}":
            self.refused += 1
            return [Status(401)]
        self.accepted += 1
        if name := {"prices": "since", "orders": "after"}.get(feed):
            after = int(request.url.params.get(name, 0))
        else:
            after = int(request.headers.get("last-event-id", 0))
        numbers = range(after + 1, min(after + 4, self.published) + 1)
        if not numbers:
            return [Status(204) if after == LENGTH else Stall()]
        if feed == "orders":
            lines = "".join(f'{{"cursor":{n}}}\n' for n in numbers)
            return [Status(200, {"content-type": "application/x-ndjson"}, lines), '{"cur', Cut()]
        return [*(Event(f'{{"cursor":{n}}}', id=str(n)) for n in numbers), "data: ha", Cut()]


def rows_of(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        try:
            return database.execute("select feed, id, data from events").fetchall()
        except sqlite3.OperationalError:  # The table is not there yet.
            return []


async def test_the_ingester_stores_every_row_once_across_a_kill(tmp_path):
    feeds, path = Feeds(), tmp_path / "events.db"
    async with ScriptedServer(feeds).listen() as url:
        ingest = command("ingest.py", url.removesuffix("/"), path)
        with (tmp_path / "log").open("wb") as log:
            process = await trio.lowlevel.open_process(ingest, stderr=log)
        try:
            while not (feeds.refused and len(rows_of(path)) > 5 * len(FEEDS)):
                assert process.poll() is None, (tmp_path / "log").read_text()
                await trio.sleep(0.05)
        finally:
            process.kill()
            await process.wait()
        feeds.published = LENGTH
        output = await output_of(ingest)
    assert sorted(output.splitlines()) == sorted(f"{feed} ended" for feed in FEEDS)
    assert sorted(rows_of(path)) == sorted(
        (feed, str(n), f'{{"cursor":{n}}}') for feed in FEEDS for n in range(1, LENGTH + 1)
    )
