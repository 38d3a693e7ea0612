import json
import math
import signal

import pytest
import trio

from tests.cli.command import COMMAND, read_until, run, started
from tests.support import data_of, data_until_failure
from trio_sse import ConnectionLost, llm, open_stream
from trio_sse.testing import Cut, ScriptedServer, Stall, Status, body_of, fake_reply, load_recording

HEAD = Status(200, {"content-type": "text/event-stream"})
VERSION_1 = b"""trio-sse recording 1
content-type "text/event-stream"
0.000 "id: 1\\ndata: \\udcc3"
1.500 "\\udca9\\r\\n\\r\\n"
0.250 end
"""
SCRIPT = [HEAD, b"id: 1\ndata: \xc3", Stall(1.5), b"\xa9\r\n\r\n", Stall(0.25)]


def load(tmp_path, content, **options):
    (tmp_path / "file").write_bytes(content)
    return load_recording(tmp_path / "file", **options)


@pytest.mark.parametrize(
    "content",
    [VERSION_1, VERSION_1.strip(), b"\xef\xbb\xbf\n" + VERSION_1.replace(b"\n", b" \r\n\r\n")],
    ids=["as written", "no final newline", "from an editor"],
)
def test_version_1_opens(content, tmp_path):
    assert load(tmp_path, content) == SCRIPT
    assert load(tmp_path, content, speed=3)[2] == Stall(0.5)
    assert len(load(tmp_path, content, speed=math.inf)) == 3


def test_a_recording_interrupted_at_any_byte_opens_and_ends_in_a_cut(tmp_path):
    for length in range(len("trio-sse recording 1"), len(VERSION_1) - 1):
        script = load(tmp_path, VERSION_1[:length])
        assert script[-1] == Cut()
        assert body_of(SCRIPT).startswith(body_of(script))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"trio-sse recording 2\n", "version '2'"),
        (VERSION_1.replace(b"1.500", b"-1"), "line 4"),
        (VERSION_1.replace(b"0.250 end", b"0 [1]"), "line 5"),
        (VERSION_1 * 2, "line 5 ends"),
        ("data: a\n\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_file_names_the_cause(content, complaint, tmp_path):
    with pytest.raises(ValueError, match=complaint):
        load(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfdata: 1\r\n\r\n\r\ndata: {}",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\nset-cookie: a\r\n\r\ndata: 1\n\ndata: {}\n\n",
    ],
)
async def test_a_saved_body_replays(content, tmp_path):
    server = ScriptedServer(load(tmp_path, content), load(tmp_path, b"{}\r\n"))
    async with server.client() as client:
        for expected in ["1", "{}"], ["{}"]:
            async with open_stream(server.url, client=client) as stream:
                assert await data_of(stream) == expected


async def test_record_then_replay(tmp_path):
    reads = [b"id: 1\ndata: \x1b\xc2\x9b\xe2\x82", b"\xac\xff\n\n"]
    status = Status(200, {"set-cookie": "secret", "x-echo": "secret"})
    async with ScriptedServer([status, reads[0], Stall(0.3), reads[1]]).listen() as url:
        secrets = ["-H", "authorization: secret", "-u", "u:secret", "-d", "secret"]
        assert await run("record", f"{url}?secret", *secrets, "-o", tmp_path / "it") == (0, "", "")
    text = (tmp_path / "it").read_text()
    assert "secret" not in text
    assert text.replace("\n", "").isprintable()
    script = load_recording(tmp_path / "it")
    assert [step for step in script if isinstance(step, bytes)] == reads
    assert sum(step.seconds for step in script if isinstance(step, Stall)) > 0.1

    async with started("replay", tmp_path / "it", "--speed", "10") as replay:
        url = (await read_until(replay.stdout, b"\n")).decode().strip()
        status, output, _ = await run("tail", url)
    assert (status, json.loads(output)["data"]) == (0, "\x1b\x9b€\ufffd")


@pytest.mark.parametrize("how", ["cut", "ctrl-c", "max-time"])
async def test_a_recording_that_did_not_reach_the_end(how, tmp_path):
    server = ScriptedServer([b"data: a\n\n", Cut() if how == "cut" else Stall()])
    options = ["--max-time", "0.2"] if how == "max-time" else []
    async with server.listen() as url, started("record", url, *options) as process:
        content = await read_until(process.stdout, b"data: a")
        if how == "ctrl-c":
            process.send_signal(signal.SIGINT)
        assert await process.wait() == {"cut": 1, "ctrl-c": 130, "max-time": 0}[how]
    replayed = ScriptedServer(load(tmp_path, content))
    async with replayed.client() as client, open_stream(url, client=client) as stream:
        with trio.fail_after(5):
            assert (await data_until_failure(stream, ConnectionLost))[0] == ["a"]


def recording(*reads, content_type="text/event-stream", end="0 end\n"):
    lines = "".join(f"3600 {json.dumps(read)}\n" for read in reads)
    return f'trio-sse recording 1\ncontent-type "{content_type}"\n{lines}{end}'.encode()


@pytest.mark.parametrize(
    ("content", "status", "output", "complaint"),
    [
        (b"\xef\xbb\xbf\n" + VERSION_1.replace(b"\n", b"\r\n"), 0, "é\n", ""),
        (recording("1\n2", "\n", content_type="Application/X-NDJSON; a=b"), 0, "1\n2\n", ""),
        (recording(), 0, "", ""),
        (recording("data: a\n\ndata: ha", end=""), 1, "a\n", "stops before the end"),
        (recording("data: a\n\n", end="oops\n"), 1, "a\n", "line 4"),
    ],
    ids=["from an editor", "NDJSON", "empty", "cut", "damaged"],
)
async def test_tail_reads_a_recording(content, status, output, complaint, tmp_path):
    (tmp_path / "it").write_bytes(content)
    result = await run("tail", tmp_path / "it", "--format=data")
    assert result[:2] == (status, output)
    assert complaint in result[2]
    assert len(result[2].splitlines()) == status


async def test_tail_follows_a_recording_that_is_still_being_written():
    async with started("tail", "--format=data") as process:
        for byte in recording("data: a\n\n", end=""):
            await process.stdin.send_all(bytes([byte]))
        assert await read_until(process.stdout, b"\n") == b"a\n"


@pytest.mark.parametrize(("kept", "status"), [(None, 0), (-2, 1)])
async def test_tail_reads_a_recorded_reply(kept, status):
    reads = [read.decode() for read in fake_reply(llm.OpenAIChat, "a b")[1:][:kept]]
    result = await run("tail", "--llm=openai-chat", stdin=recording(*reads[: kept and 2], end=""))
    assert (result[0], result[1][0]) == (status, "a")


@pytest.mark.parametrize("command", ["tail", "record"])
@pytest.mark.parametrize(("closed", "status"), [(">&-", 1), ("2>&-", 0), ("<&-", 0)])
async def test_a_closed_standard_stream_gives_no_traceback(command, closed, status):
    async with ScriptedServer([b"data: a\n\n"]).listen() as url:
        result = await trio.run_process(
            ["sh", "-c", f'"$@" {closed}', "sh", *COMMAND, command, url],
            capture_stdout=True,
            capture_stderr=True,
            check=False,
        )
    assert result.returncode == status
    assert result.stderr == b"trio-sse: standard output is closed\n" * status
