"""Each fault gives the right error, quickly, in bounded memory, after the events before it."""

import gzip
import itertools
import pickle
import ssl
import traceback
import zlib

import pytest
import trio

import trio_sse
from tests.support import data_of, data_until_failure, free_port, memory_below, numbered
from trio_sse import (
    BadContentType,
    BadStatus,
    ConnectFailed,
    ConnectionLost,
    Event,
    EventTooLarge,
    open_stream,
)
from trio_sse.testing import Cut, Raw, ScriptedServer, Stall, Status

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
GZIP = Status(200, {"content-encoding": "gzip"})


async def refusal(kind, url, client, **options):
    """Return the error of opening `url` with credentials, which it must not show."""
    secret = "hunter" + "2"
    url = url.replace("://", f"://user:{secret}@") + f"?key={secret}"
    with trio.fail_after(10), pytest.raises(kind) as caught:
        async with open_stream(url, client=client, **options):
            pass
    assert secret not in "".join(traceback.format_exception(caught.value)) + repr(caught.value)
    return caught.value


async def failure_of(script, kind, client, **options):
    async with (
        ScriptedServer(script).listen() as url,
        open_stream(url, client=client, **options) as s,
    ):
        with trio.fail_after(20):
            return await data_until_failure(s, kind)


async def test_a_refused_connection(client):
    error = await refusal(ConnectFailed, f"http://127.0.0.1:{free_port()}/", client)
    assert "refused" in str(error)


@pytest.mark.parametrize("fault", ["another name", "an unknown authority"])
async def test_a_bad_certificate(fault, make_client, tls):
    context, trusted = tls.server, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if fault == "another name":
        context, trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), tls.client
        tls.authority.issue_cert("other.test").configure_cert(context)
    async with (
        ScriptedServer().listen(ssl_context=context) as url,
        make_client(verify=trusted) as c,
    ):
        error = await refusal(ConnectFailed, url, c)
    assert "certificate" in str(error)
    assert not error.retryable


async def test_an_error_status(client):
    status = Status(401, {"content-type": "text/html", "x-why": "expired"}, b"no key")
    async with ScriptedServer([status]).listen() as url:
        error = pickle.loads(pickle.dumps(await refusal(BadStatus, url, client)))
    assert (error.status_code, error.headers["x-why"], error.body) == (401, "expired", b"no key")
    assert "401 Unauthorized; check the credentials" in str(error)


@pytest.mark.parametrize(
    ("rest", "size"), [(itertools.repeat(b"x" * 5000), 65536), ([b"abc", Cut()], 3)]
)
async def test_an_endless_or_broken_error_body(rest, size, client):
    async with ScriptedServer(itertools.chain([Status(500)], rest)).listen() as url:
        assert len((await refusal(BadStatus, url, client)).body) == size


async def test_an_error_body_that_stalls(autojump_clock):
    server = ScriptedServer([Status(500), b"abc", Stall()])
    async with server.client() as client:
        assert (await refusal(BadStatus, server.url, client)).body == b"abc"


@pytest.mark.parametrize("content_type", ["text/html", "application/json"])
@pytest.mark.parametrize("decoder", [None, trio_sse.SseDecoder])
async def test_an_error_page_with_status_200(content_type, decoder, client):
    async with ScriptedServer(
        [Status(200, {"content-type": content_type}, "oops")]
    ).listen() as url:
        error = await refusal(BadContentType, url, client, decoder=decoder)
    assert error.body == b"oops"
    assert content_type in str(error)


@pytest.mark.parametrize("sent", [b"", HEAD])
async def test_a_server_that_hangs_up_before_its_head_is_whole(sent, client):
    async with ScriptedServer([Raw(sent)]).listen() as url:
        assert "the server is up" in str(await refusal(ConnectFailed, url, client))


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (b"SSH-2.0-OpenSSH\r\n", "status line"),
        (b"HTTP/1.1 2000 OK\r\n", "status line"),
        (HEAD + b"content-length: 1\r\ncontent-length: 2\r\n", "Content-Length"),
        (HEAD + b"transfer-encoding: gzip, chunked\r\n", "Transfer-Encoding"),
        (HEAD + b"transfer-encoding: gzip\r\ntransfer-encoding: chunked\r\n", "Transfer-Encoding"),
        (HEAD + b"transfer-encoding: gzip\r\n", "Transfer-Encoding"),
        (HEAD + b"x-echo: hunter2\0\r\n", ""),
    ],
)
async def test_a_head_that_cannot_be_read(head, cause, client):
    async with ScriptedServer([Raw(head + b"\r\n"), Stall()]).listen() as url:
        with trio.fail_after(10), pytest.raises(ConnectFailed, match="cannot be read") as caught:
            async with open_stream(url, client=client):
                pass
    assert cause in str(caught.value)
    assert "hunter2" not in str(caught.value)


async def test_another_protocols_greeting_is_refused_without_waiting():
    async with ScriptedServer([Raw(b"220 mail ready\r\n"), Stall()]).listen() as url:
        assert "cannot be read" in str(await refusal(ConnectFailed, url, None))


@pytest.mark.parametrize(
    ("start", "repeated"),
    [(HEAD, b"a: b\r\n"), (HEAD + b"a: ", b"b"), (b"", b"HTTP/1.1 102 Processing\r\n\r\n")],
)
async def test_endless_headers(start, repeated):
    script = itertools.chain([Raw(start)], itertools.repeat(Raw(repeated * 1000)))
    async with ScriptedServer(script).listen() as url:
        with memory_below(20):
            assert "headers are larger" in str(await refusal(ConnectFailed, url, None))


@pytest.mark.parametrize("start", [b"1;", b"0\r\ntrailer: "])
async def test_an_endless_chunk_header_or_trailer(start):
    script = itertools.chain([Event("a"), Raw(start)], itertools.repeat(Raw(b"x" * 5000)))
    assert (await failure_of(script, ConnectionLost, None))[0] == ["a"]


@pytest.mark.parametrize("garbage", [b"zz\r\n", b"1\r\nabc\r\n", b"-1\r\n"])
async def test_broken_chunk_framing(garbage, client):
    body = b"transfer-encoding: chunked\r\n\r\n9\r\ndata: a\n\n\r\n" + garbage
    assert (await failure_of([Raw(HEAD + body), Stall()], ConnectionLost, client))[0] == ["a"]


@pytest.mark.parametrize("framing", ["chunked", "length"])
async def test_a_body_cut_at_any_byte(framing, client):
    frames = ["data: é\r\n\r\n".encode(), b"data: b\n\n"]
    if framing == "chunked":
        head = HEAD + b"transfer-encoding: chunked\r\n\r\n"
        body = b"".join(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in [*frames, b""])
    else:
        body = b"".join(frames)
        head = HEAD + b"content-length: %d\r\n\r\n" % len(body)
    for cut in range(len(body)):
        sent = body[:cut]
        expected = ["é"] * (frames[0][:-1] in sent) + ["b"] * (frames[1] in sent)
        assert (await failure_of([Raw(head + sent)], ConnectionLost, client))[0] == expected


def small_limit():
    return trio_sse.SseDecoder(max_event_size=2**20)


@pytest.mark.parametrize("repeated", [b"x", b"data: xxxxxxxxxxxxxxxxxxxxxxxxxxxxx\n"])
async def test_an_endless_line_or_event(repeated, client):
    script = itertools.chain([Event("a")], itertools.repeat(repeated * 2000))
    with memory_below(20):
        assert (await failure_of(script, EventTooLarge, client, decoder=small_limit))[0] == ["a"]


@pytest.fixture(scope="module")
def bomb():
    return gzip.compress(b"data: a\n\ndata: ") + gzip.compress(b"x" * 2**25) * 32


async def test_a_compression_bomb(bomb, client):
    with memory_below(12):
        seen, _ = await failure_of([GZIP, bomb], EventTooLarge, client, decoder=small_limit)
    assert seen == ["a"]


async def test_a_compression_bomb_in_an_error_page(bomb, client):
    async with ScriptedServer([Status(500, GZIP.headers), bomb]).listen() as url:
        with memory_below(12):
            assert len((await refusal(BadStatus, url, client)).body) == 65536


@pytest.mark.parametrize(("coding", "bits"), [("GZIP", 31), ("deflate", 15), ("deflate", -15)])
@pytest.mark.parametrize("read_size", [1, 10**6])
async def test_compressed_streams(coding, bits, read_size):
    count = 100 if read_size == 1 else 50_000
    body = zlib.compress(numbered(0, count), wbits=bits)
    reads = [body[start : start + read_size] for start in range(0, len(body), read_size)]
    server = ScriptedServer([Status(200, {"content-encoding": coding}), *reads])
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        assert await data_of(stream) == [str(n) for n in range(count)]


@pytest.mark.parametrize("rest", [b"", b"\xff" * 20])
async def test_compression_that_is_cut_or_corrupt(rest, client):
    compressor = zlib.compressobj(wbits=31)
    start = compressor.compress(b"data: a\n\n") + compressor.flush(zlib.Z_SYNC_FLUSH)
    assert (await failure_of([GZIP, start + rest], ConnectionLost, client))[0] == ["a"]
