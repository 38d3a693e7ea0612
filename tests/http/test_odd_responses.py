"""Whatever httpx or a browser reads, we read."""

import gzip

import httpx
import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.running import examples, sampled
from tests.support import data_of
from trio_sse import BadContentType, open_client, open_reader, open_stream
from trio_sse.testing import Cut, Raw, ScriptedServer, Stall, Status

OK = b"HTTP/1.1 200 OK\r\n"
TYPE = b"content-type: text/event-stream\r\n"
CHUNKED = b"transfer-encoding: chunked\r\n"
BODY = b"data: a;\n\n"


def plain(fields=b"", start=OK, body=BODY):
    return start + TYPE + fields + b"\r\n" + body


def chunked(fields=b"", after_size=b"", trailers=b""):
    chunks = b"2%b\r\nda\r\n8%b\r\nta: a;\n\n\r\n0%b\r\n" % ((after_size,) * 3)
    return plain(fields + CHUNKED, body=chunks + trailers + b"\r\n")


READ_BY_HTTPX = [
    *(plain(b"content-encoding: %b\r\n" % label) for label in [b"none", b"UTF-8", b"", b"a, b"]),
    plain(b"content-encoding: none, gzip\r\n", body=gzip.compress(BODY, mtime=0) + b"\r\n\0"),
    plain(b"x: a\r\n b\r\n\tc\r\n"),
    OK + b"content-type:\r\n text/event-stream\r\n\r\n" + BODY,
    plain(b"set-cookie: a=\x01\x7f\xff\r\n"),
    plain(b"content-length: 10\r\ncontent-length: 10\r\n") + b"data: extra\n\n",
    plain(b"content-length: 10, 10\r\n"),
    plain(b"connection: upgrade\r\nupgrade: h2c\r\n"),
    plain().replace(b"\r\n", b"\n"),
    chunked(b"content-length: 3\r\n"),
    *(chunked(after_size=s) for s in [b"; a=b", b";", b';a="b', b";a=\x01;;", b" ", b"\t", b";a "]),
    *(chunked(trailers=t) for t in [b"a: \x01\r\n b\r\n", b"content-length: 3\r\n", CHUNKED]),
    plain(start=b"HTTP/1.0 100 Continue\r\n\r\n" + OK),
    plain(start=b"HTTP/1.1 103 Hints\r\ncontent-length: 5\r\n\r\n" + OK),
    *(plain(start=b"HTTP/%b\r\n" % s) for s in [b"1.1 200", b"1.2 200 \xe9", b"1.0 201 Created"]),
]
READ_BY_US_TOO = [
    plain(b"no colon\r\na b: c\r\nname : value\r\n: nameless\r\n"),
    plain(b"x: a\rb\x0c\r\n"),
    plain(b"content-length: unknown\r\n"),
    plain(b"transfer-encoding: identity\r\n"),
    plain(start=b"\r\nhttp/1.1  200  OK\r\n"),
    chunked(CHUNKED),
    chunked(after_size=b" ; a=b"),
]


@pytest.mark.parametrize("response", READ_BY_HTTPX, ids=repr)
async def test_what_httpx_reads(response):
    async with ScriptedServer(lambda request: [Raw(response)]).listen() as url:
        async with httpx.AsyncClient(verify=False) as stock:
            assert (await stock.get(url)).content == BODY
        async with open_stream(url) as stream:
            assert await data_of(stream) == ["a;"]


@pytest.mark.parametrize("response", READ_BY_HTTPX + READ_BY_US_TOO, ids=repr)
async def test_split_at_any_byte(response, autojump_clock):
    splits = [[response[:at], response[at:]] for at in sampled(range(1, len(response)))]
    for reads in [*splits, [bytes([byte]) for byte in response]]:
        server = ScriptedServer([step for read in reads for step in (Raw(read), Stall(1))])
        async with server.client() as client, open_stream(server.url, client=client) as stream:
            assert await data_of(stream) == ["a;"]


def joined(*parts, max_size=6):
    return st.lists(st.sampled_from(parts), max_size=max_size).map(b"".join)


@st.composite
def responses(draw):
    """Irregular responses that httpx reads, whose bodies look like chunk framing."""
    value = joined(b"a", b" ", b"\t", b"\x01", b"\x7f", b"\xff", b",", b":", b"\r\n b")
    fields = [b"X-%d:%b" % each for each in enumerate(draw(st.lists(value, max_size=3)))]
    piece = joined(b"\r\n", b"\n", b"5", b"a", b";", b" ", b"x", b"\n0;", max_size=9)
    pieces = draw(st.lists(piece.filter(bool), max_size=5))
    body, framing = b"".join(pieces), draw(st.sampled_from(["chunks", "both", "length", "close"]))
    if framing in ("length", "both"):
        fields += [b"Content-Length: %d" % len(body)] * draw(st.integers(1, 2))
    if framing in ("chunks", "both"):
        fields.append(b"Transfer-Encoding: Chunked")
        extension = st.just(b"") | joined(b" ", b"a", b"=", b'"', b";", b"\x01").map(b";".__add__)
        body = b"".join(b"%X%b\r\n%b\r\n" % (len(p), draw(extension), p) for p in [*pieces, b""])
    start = draw(joined(b"HTTP/1.0 100 Continue\r\n\r\n", b"HTTP/1.1 102\na: b\n\n", max_size=2))
    start += draw(st.sampled_from([b"HTTP/1.1 200 OK", b"HTTP/1.0 203", b"HTTP/1.1 404 \xe9 "]))
    newline = draw(st.sampled_from([b"\r\n", b"\n"]))
    return newline.join([start, *draw(st.permutations(fields)), b"", body])


@settings(max_examples=examples(200))
@given(responses(), st.integers(1, 40))
def test_any_response_is_read_as_httpx_reads_it(response, read_size):
    async def read(client, url):
        got = await client.get(url)
        fields = [(name, value.split()) for name, value in got.headers.raw if name[:2] == b"X-"]
        return got.status_code, got.http_version, fields, got.content

    async def main():
        async with (
            ScriptedServer([Raw(response)], [Raw(response)]).listen() as url,
            httpx.AsyncClient(verify=False) as stock,
            open_client() as ours,
        ):
            expected = await read(stock, url)
            assert await read(ours, url) == expected
        return expected

    async def in_pieces():
        reads = [response[at : at + read_size] for at in range(0, len(response), read_size)]
        server = ScriptedServer([step for each in reads for step in (Raw(each), Stall(1))])
        async with server.client() as client:
            return await read(client, server.url)

    clock = trio.testing.MockClock(autojump_threshold=0)
    assert trio.run(in_pieces, clock=clock) == trio.run(main)


@pytest.mark.parametrize(
    ("types", "is_stream"),
    [
        ([b"application/json, text/event-stream"], True),
        ([b"text/html", b"text/event-stream; charset=utf-8"], True),
        ([b"text/event-stream, */*", b"nonsense", b""], True),
        ([b'text/event-stream; a="\\", text/html"'], True),
        ([b"text/event-stream, text/html"], False),
        ([b'text/html; a=", text/event-stream;"'], False),
    ],
)
async def test_the_last_valid_content_type_counts(types, is_stream):
    fields = b"".join(b"content-type: %b\r\n" % each for each in types)
    async with ScriptedServer([Raw(OK + fields + b"\r\n" + BODY)]).listen() as url:
        try:
            async with open_stream(url) as stream:
                assert await data_of(stream) == ["a;"]
        except BadContentType:
            assert not is_stream
        else:
            assert is_stream


@pytest.mark.parametrize("status", [201, 202, 206, 299])
async def test_any_2xx_can_carry_a_stream(status, client):
    script = [Status(status, {"content-type": "text/event-stream"}), BODY]
    async with ScriptedServer(script).listen() as url, open_stream(url, client=client) as stream:
        assert await data_of(stream) == ["a;"]


@pytest.mark.parametrize("end", [b"\r\n", b"content-length: 0\r\n\r\n", CHUNKED + b"\r\n0\r\n\r\n"])
@pytest.mark.parametrize("start", [b"200 OK", b"202", b"202\r\ncontent-type: application/json"])
async def test_an_empty_2xx_has_no_events(start, end, client):
    script = [Raw(b"HTTP/1.1 %b\r\n%b" % (start, end))]
    async with ScriptedServer(script, script).listen() as url:
        headers = {"connection": "close"}
        async with open_stream(url, client=client, headers=headers) as stream:
            assert await data_of(stream) == []
        async with client.stream("GET", url) as response, open_reader(response) as stream:
            assert await data_of(stream) == []


@pytest.mark.parametrize("rest", [Raw(b"2\r\nhi\r\n0\r\n\r\n"), Stall(), Cut()])
async def test_a_2xx_with_no_type_that_is_not_known_to_be_empty(rest, autojump_clock):
    server = ScriptedServer([Raw(b"HTTP/1.1 202\r\n" + CHUNKED + b"\r\n"), rest])
    async with server.client() as client:
        with pytest.raises(BadContentType, match="no content type"):
            async with open_stream(server.url, client=client):
                pass
