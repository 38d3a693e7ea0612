"""Every compression is read, with whichever library is there, and none without a bound."""

import functools
import gzip
import sys

import brotli
import httpx
import pytest
import trio
import zstandard

from tests.support import data_of, data_until_failure, memory_below, numbered
from trio_sse import (
    BadStatus,
    ConnectionLost,
    EventTooLarge,
    SseDecoder,
    StreamError,
    open_reader,
    open_stream,
    sse_events,
)
from trio_sse.testing import ScriptedServer, Stall, Status

COMPRESS = {
    "gzip": functools.partial(gzip.compress, compresslevel=1),
    "br": functools.partial(brotli.compress, quality=2),
    "zstd": zstandard.compress,
}
STANDARD_ZSTD = ["compression.zstd", "backports.zstd"]
# The codings, and the libraries to hide so that another is used.
CASES = {
    "brotli": ("br", []),
    "brotlicffi": ("br", ["brotli"]),
    "zstd": ("zstd", ["zstandard"]),
    "zstandard": ("zstd", STANDARD_ZSTD),
    "gzip twice": ("gzip, gzip", []),
    "all": ("zstd, br, gzip", []),
}


@pytest.fixture(params=CASES)
def codings(request, monkeypatch):
    codings, hidden = CASES[request.param]
    for name in hidden:
        monkeypatch.setitem(sys.modules, name, None)
    return codings


def compressed(codings, body):
    for coding in codings.split(", "):
        body = COMPRESS[coding](body)
    return body


@functools.cache
def bomb(codings):
    return compressed(codings, b"data: a\n\ndata: " + b"x" * 2**26)


def head(codings, status=200, **more):
    return Status(
        status, {"content-type": "text/event-stream", "content-encoding": codings, **more}
    )


@pytest.mark.parametrize(("read_size", "count"), [(1, 50), (1000, 30_000), (10**6, 30_000)])
async def test_a_compressed_stream(codings, read_size, count):
    body = compressed(codings, numbered(0, count))
    reads = [body[start : start + read_size] for start in range(0, len(body), read_size)]
    server = ScriptedServer([head(codings), *reads])
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        assert await data_of(stream) == [str(n) for n in range(count)]


@pytest.mark.parametrize("size", [1, 40_000, 65_528, 300_000])
async def test_an_event_that_was_flushed_is_not_held_back(codings, size, autojump_clock):
    first, _, rest = codings.partition(", ")
    frame = b"data: %b\n\n" % (b"x" * size)
    if first == "br":
        compressor = brotli.Compressor(quality=2)
        body = compressor.process(frame) + compressor.flush()
    elif first == "zstd":
        compressor = zstandard.ZstdCompressor().compressobj()
        body = compressor.compress(frame) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    else:
        body = gzip.compress(frame)
    server = ScriptedServer([head(codings), compressed(rest, body) if rest else body, Stall()])
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        with trio.fail_after(1):
            assert len((await stream.receive()).data) == size


@pytest.mark.parametrize("codings", ["zstd", "zstandard"], indirect=True)
async def test_several_zstd_frames(codings):
    body = b"".join(zstandard.compress(numbered(n, n + 1)) for n in range(20))
    server = ScriptedServer([head(codings), body])
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        assert await data_of(stream) == [str(n) for n in range(20)]


@pytest.mark.parametrize("fault", ["ended inside", "corrupt"])
async def test_compression_that_is_cut_or_corrupt(codings, fault):
    body = b"\xff" * 50 if fault == "corrupt" else compressed(codings, numbered(0, 50))[:-2]
    server = ScriptedServer([head(codings), body])
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        assert fault in str((await data_until_failure(stream, ConnectionLost))[1])


async def test_a_bomb_in_a_response_that_the_caller_opened(codings, client):
    script = [head(codings), bomb(codings)]
    async with ScriptedServer(script, script).listen() as url:
        with memory_below(20):
            async with (
                client.stream("GET", url) as response,
                open_reader(response, SseDecoder(max_event_size=2**20)) as stream,
            ):
                assert (await data_until_failure(stream, EventTooLarge))[0] == ["a"]
            async with client.stream("GET", url) as response, sse_events(response) as payloads:
                assert await anext(payloads) == "a"


async def test_a_bomb_in_an_error_page(codings, client):
    async with ScriptedServer([head(codings, 500), bomb(codings)]).listen() as url:
        with memory_below(20), pytest.raises(BadStatus) as caught:
            async with open_stream(url, client=client, headers={"accept-encoding": codings}):
                pass
    assert len(caught.value.body) == 65536


async def test_a_bomb_in_a_challenge():
    challenge = head("gzip", 401, **{"www-authenticate": 'Digest realm="r", nonce="n"'})
    server = ScriptedServer([challenge, bomb("gzip")], ["data: a\n\n"])
    async with server.listen() as url:
        with memory_below(20):
            async with open_stream(url, auth=httpx.DigestAuth("u", "p")) as stream:
                assert await data_of(stream) == ["a"]
    assert server.requests[1].headers["authorization"].startswith("Digest ")


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("br", "'br'; to read it, install brotli"),
        ("gzip, zstd", "'zstd'; to read it, install"),
        ("compress", "'compress'; to read it, have the server"),
        ("gzip," * 6, "more than 5 times"),
    ],
)
async def test_compression_that_cannot_be_read(label, message, monkeypatch):
    for name in "brotli", "brotlicffi", "zstandard", *STANDARD_ZSTD:
        monkeypatch.setitem(sys.modules, name, None)
    server = ScriptedServer([head(label), b"data: a\n\n"])
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        with pytest.raises(StreamError, match=message):
            await stream.receive()
