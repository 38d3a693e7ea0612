import json
import os
import pty
import signal

import pytest
import trio

from tests.cli.command import read_until, run, started
from tests.llm.replies import chat, sse
from tests.support import flood, free_port
from trio_sse import Event
from trio_sse.testing import Cut, ScriptedServer, Stall, Status

HOSTILE = "\x1b]0;title\x07\x9b2J\x7f\u202e"


async def test_json_lines_in_a_pipe():
    server = ScriptedServer([Event("a\nb", "x", "1"), Event(HOSTILE), Cut()])
    async with server.listen() as url:
        status, output, errors = await run("tail", url.removeprefix("http://"), "--reconnect=never")
    assert [json.loads(line) for line in output.splitlines()] == [
        {"event": "x", "id": "1", "data": "a\nb"},
        {"event": "message", "id": "1", "data": HOSTILE},
    ]
    assert output.replace("\n", "").isprintable()
    assert (status, len(errors.splitlines())) == (1, 1)


async def test_curls_options(tmp_path):
    (tmp_path / "body").write_bytes(b'\xef\xbb\xbf{"q": 1}\r\n')
    (tmp_path / "headers").write_bytes(b"\xef\xbb\xbfA: 1\r\n\r\nB:2\r\n")
    server = ScriptedServer([], [])
    async with server.listen() as url:
        files = ["--json", f"@{tmp_path}/body", "-H", f"@{tmp_path}/headers"]
        assert await run("tail", "-sN", url, *files, "-u", "u:p") == (0, "", "")
        await run(
            "tail", url, "-X", "put", "-d", "a=1", "-d", "@-", "--last-event-id=7", stdin=b"b=2\n"
        )
    first, second = server.requests
    assert (first.method, first.json(), first.headers["content-type"]) == (
        "POST",
        {"q": 1},
        "application/json",
    )
    assert [first.headers[name] for name in ("a", "b", "authorization")] == ["1", "2", "Basic dTpw"]
    assert (second.method, second.body, second.headers["last-event-id"]) == ("PUT", b"a=1&b=2", "7")


async def test_event_count_and_bare_data_across_a_silence():
    server = ScriptedServer(
        [b"retry: 0\n", Event("1", "a", "1"), Event("2", "b"), Stall()], [Event("3", "a")] * 9
    )
    async with server.listen() as url:
        result = await run(
            "tail", url, "--event=a", "--count=2", "-f", "data", "--idle-timeout=0.3"
        )
    assert result == (0, "1\n3\n", "")


async def test_several_inputs_of_which_one_fails(tmp_path):
    (tmp_path / "saved.ndjson").write_bytes(b"[1]\r\n[2]")
    async with ScriptedServer([Event("a")]).listen() as url:
        dead = f"http://127.0.0.1:{free_port()}/"
        status, output, errors = await run("tail", f"{url}?key=k", dead, tmp_path / "saved.ndjson")
    lines = sorted(map(json.loads, output.splitlines()), key=lambda line: line["data"])
    assert [(line["data"], line.get("unterminated")) for line in lines] == [
        ("[1]", None),
        ("[2]", True),
        ("a", None),
    ]
    assert lines[2]["source"] == url
    assert status == 1
    assert errors.startswith(f"trio-sse: could not connect to {dead}")


async def test_standard_input():
    assert await run("tail", "-f", "data", stdin=b"\xef\xbb\xbfdata: a\r\n\r\n") == (0, "a\n", "")


@pytest.mark.parametrize(
    ("arguments", "stdin", "complaint"),
    [
        (["missing.sse"], b"", "cannot read missing.sse"),
        (["-"], "data: a\n\n".encode("utf-16"), "UTF-8"),
        (["-"], b'{"a": 1}\n', "--framing ndjson"),
        (["ftp://localhost/"], b"", "http://"),
        (["localhost", "-H", "no colon"], b"", "colon"),
        (["localhost", "--json", "@missing"], b"", "cannot read missing"),
        (["localhost", "--idle-timeout=0"], b"", "above zero"),
    ],
)
async def test_a_mistake_is_one_line(arguments, stdin, complaint):
    status, output, errors = await run("tail", *arguments, stdin=stdin)
    assert (status, output, len(errors.splitlines())) == (1, "", 1)
    assert complaint in errors


@pytest.mark.parametrize("script", [lambda r: [Event("a"), Stall()], lambda r: flood()])
@pytest.mark.parametrize("how", ["head", "ctrl-c"])
async def test_it_ends_at_once_and_quietly(how, script):
    server = ScriptedServer(script)
    async with server.listen() as url, started("tail", url) as process:
        await read_until(process.stdout, b"\n")
        if how == "head":
            await process.stdout.aclose()
        else:
            process.send_signal(signal.SIGINT)
        assert await process.wait() == (0 if how == "head" else 130)
        assert await process.stderr.receive_some() == b""
        await server.wait_hang_up()


async def test_ctrl_c_while_standard_input_is_silent():
    async with started("tail") as process:
        await process.stdin.send_all(b"data: a\n\n")
        await read_until(process.stdout, b"\n")
        process.send_signal(signal.SIGINT)
        assert (await process.wait(), await process.stderr.receive_some()) == (130, b"")


@pytest.mark.parametrize("format", [[], ["-f", "data"]])
async def test_on_a_terminal(format):
    server = ScriptedServer(
        [Event(HOSTILE, HOSTILE, HOSTILE[1:]), b"id: 1\n\n"], [Status(503)], [Stall()]
    )
    screen, terminal = pty.openpty()
    options = {"stdout": terminal, "stderr": terminal, "env": {**os.environ, "TERM": "xterm"}}
    async with (
        trio.lowlevel.FdStream(screen) as output,
        server.listen() as url,
        started("tail", url, *format, **options),
    ):
        shown = (await read_until(output, b"2 reconnects")).decode()
    os.close(terminal)
    assert r"\u001b]0;title\u0007\u009b2J\u007f\u202e" in shown
    assert not {"\x07", "\x9b", "\x7f", "\u202e"} & set(shown)
    assert "503 Service Unavailable; reconnecting" in shown
    assert "1 events" in shown


async def test_a_models_answer():
    body = sse(chat(content="Hel"), chat(content="lo"))
    async with ScriptedServer([body, sse("[DONE]")]).listen() as url:
        assert await run("tail", url, "--json", "{}", "--llm", "OpenAIChat") == (0, "Hello\n", "")
    status, output, errors = await run("tail", "--llm", "openai-chat", stdin=body.encode())
    assert (status, output) == (1, "Hello\n")
    assert "ended before the reply did" in errors
