"""The listener's HTTP: what it reads, what it refuses, and what it makes of a route's answer."""

import contextlib
import contextvars
import socket

import httpx
import hypothesis
import pytest
import trio
import trio.testing
from hypothesis import strategies

from tests.running import examples
from tests.server.raw import (
    CHUNKED,
    CLOSE,
    bodies,
    connected,
    echo,
    exchange,
    parse,
    post,
    read_all,
    read_until,
    request,
    statuses,
)
from tests.support import as_route, listener, memory_below
from trio_sse import Event, done
from trio_sse.server import EventResponse, Response, serve

LAST = request("GET /last", CLOSE)
H2C = "connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAMAAABk"
CHUNKS = b"2;name=value\r\nhe\r\n3\r\nllo\r\n0\r\nx-trailer: 1\r\n\r\n"


def recording(seen):
    async def route(request):
        seen.append(request)
        return await echo(request)

    return route


async def test_what_a_route_is_given():
    seen, body = [], b'{"a": 1}'
    fields = "X-Key:  secret ", "x-two: 1", "X-Two: 2", f"content-length: {len(body)}", CLOSE
    async with listener(recording(seen)) as url:
        await exchange(url, request("PUT /a%20%C3%A9?t=1&t=%C3%A9+b&empty", *fields, body=body))
    (got,) = seen
    assert (got.method, got.path, got.json()) == ("PUT", "/a é", {"a": 1})
    assert got.query.multi_items() == [("t", "1"), ("t", "é b"), ("empty", "")]
    assert (got.headers["x-key"], got.headers.get_list("x-two")) == ("secret", ["1", "2"])
    assert repr(got) == "<Request PUT '/a é'>"


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"[" * 10**5], ids=lambda body: body[:2])
async def test_a_body_that_is_not_json_is_a_value_error(body):
    seen = []
    async with listener(recording(seen)) as url:
        await exchange(url, post(body, CLOSE))
    with pytest.raises(ValueError, match=r"Expecting|decode|nested"):
        seen[0].json()


@pytest.mark.parametrize(
    ("line", "path"),
    [("GET http://x/a?b", "/a"), ("GET http://x", "/"), ("GET //a", "//a"), ("OPTIONS *", "*")],
)
async def test_forms_of_target(line, path):
    seen = []
    async with listener(recording(seen)) as url:
        await exchange(url, request(line, CLOSE))
    assert seen[0].path == path


async def test_a_connection_is_kept_alive():
    async with listener(echo) as url, connected(url) as stream:
        for n in range(3):
            await stream.send_all(post(b"n=%d" % n))
            (response,) = parse(await read_until(stream, b"n=%d" % n))
            assert response.headers["connection"] == "keep-alive"


async def test_pipelined_requests_are_answered_in_order_until_one_says_close():
    data = b"".join(post(b"%d" % n) for n in range(300)) + LAST + request("GET /never")
    async with listener(echo) as url:
        responses = await exchange(url, data)
    assert bodies(responses) == [*(b"POST / %d" % n for n in range(300)), b"GET /last "]
    assert responses[-1].headers["connection"] == "close"


async def test_requests_behind_a_stream_wait_for_its_end():
    async def source():
        yield Event("a")
        await sent.wait()

    async def route(request):
        return EventResponse(source) if request.path == "/events" else await echo(request)

    sent = trio.Event()
    async with listener(route) as url, connected(url, request("GET /events") + post(b"1")) as raw:
        data = await read_until(raw, b"data: a")
        await raw.send_all(post(b"2") + LAST)
        await trio.sleep(0.02)
        sent.set()
        data += await read_all(raw)
    assert bodies(parse(data)) == [
        b"data: a\n\n" + done({}),
        b"POST / 1",
        b"POST / 2",
        b"GET /last ",
    ]


async def test_a_client_that_has_closed_its_half_still_gets_its_answer():
    async with listener(echo) as url, connected(url, post(b"1")) as stream:
        await stream.send_eof()
        assert bodies(parse(await read_all(stream))) == [b"POST / 1"]


@pytest.mark.parametrize("offer", [(), H2C], ids=["plain", "h2c"])
@pytest.mark.parametrize(("framing", "body"), [("content-length: 5", b"hello"), (CHUNKED, CHUNKS)])
async def test_bodies_are_read_and_trailers_are_not_headers(framing, body, offer):
    seen = []
    async with listener(recording(seen)) as url:
        responses = await exchange(url, request("PUT /a", framing, *offer, body=body) + LAST)
    assert bodies(responses) == [b"PUT /a hello", b"GET /last "]
    assert "x-trailer" not in seen[0].headers


async def test_a_trailer_that_says_close_closes():
    data = request("POST /", CHUNKED, body=b"0\r\nconnection: close\r\n\r\n")
    async with listener(echo) as url:
        assert statuses(await exchange(url, data + LAST)) == [200]


async def test_a_client_that_expects_100_continue_gets_one():
    head = request("POST /", "content-length: 2", "Expect: 100-Continue", CLOSE)
    async with listener(echo) as url, connected(url, head) as stream:
        assert await read_until(stream, b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        for byte in b"h", b"i":
            await stream.send_all(byte)
            await trio.sleep(0.01)
        rest = await read_all(stream)
    assert rest.startswith(b"HTTP/1.1 200")
    assert bodies(parse(rest)) == [b"POST / hi"]


async def test_a_body_that_would_be_refused_is_not_invited():
    head = request("POST /", "content-length: 11", "expect: 100-continue")
    async with listener(echo, max_body_size=10) as url, connected(url, head) as stream:
        assert (await read_all(stream)).startswith(b"HTTP/1.1 413")


async def test_http_1_0_is_kept_alive_only_if_it_asks():
    asks = request("GET /a", "connection: keep-alive", version="1.0")
    async with listener(echo) as url:
        responses = await exchange(url, asks + b"GET /b HTTP/1.0\r\n\r\n" + LAST)
    assert bodies(responses) == [b"GET /a ", b"GET /b "]


async def test_a_stream_over_http_1_0_has_no_chunks_and_ends_with_the_connection():
    async def source():
        yield Event("a")

    asks = request("GET /", "connection: keep-alive", version="1.0")
    async with listener(as_route(EventResponse(source))) as url:
        (response,) = await exchange(url, asks)
    assert (response.headers["transfer-encoding"], response.headers["connection"]) == (
        None,
        "close",
    )
    assert response.body == b"data: a\n\n" + done({})


async def test_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    async with listener(echo, host="::1") as url:
        assert url.startswith("http://[::1]:")
        assert bodies(await exchange(url, LAST)) == [b"GET /last "]


def with_head_of(size):
    return request("GET /", CLOSE, "x: " + "a" * (size - len(request("GET /", CLOSE, "x: "))))


def in_chunks(size):
    return request("POST /", CHUNKED, CLOSE, body=b"%x\r\n%b\r\n0\r\n\r\n" % (size, b"a" * size))


@pytest.mark.parametrize(
    ("make", "options", "limit", "status"),
    [
        (with_head_of, {}, 64 * 1024, 431),
        (with_head_of, {"max_head_size": 200}, 200, 431),
        (with_head_of, {"max_head_size": 2**18}, 2**18, 431),
        (lambda size: post(b"a" * size, CLOSE), {}, 16 * 2**20, 413),
        (lambda size: post(b"a" * size, CLOSE), {"max_body_size": 0}, 0, 413),
        (in_chunks, {}, 16 * 2**20, 413),
        (in_chunks, {"max_body_size": 10}, 10, 413),
    ],
)
async def test_a_limit_is_exact(make, options, limit, status):
    async with listener(as_route(Response()), **options) as url:
        assert statuses(await exchange(url, make(limit))) == [200]
        assert statuses(await exchange(url, make(limit + 1))) == [status]


ENDLESS = {
    "url": (b"GET /", b"a", 414),
    "name": (b"GET / HTTP/1.1\r\n", b"a", 431),
    "value": (b"GET / HTTP/1.1\r\nx: ", b"a", 431),
    "spaces": (b"GET / HTTP/1.1\r\nx: ", b" ", 431),
    "fields": (b"GET / HTTP/1.1\r\n", b"x:\r\n", 431),
    "blank lines": (b"", b"\r\n", 431),
    "chunk size": (request("POST /", CHUNKED), b"0", 431),
    "extension": (request("POST /", CHUNKED, body=b"1;"), b"a", 431),
    "trailers": (request("POST /", CHUNKED, body=b"0\r\n"), b"x: y\r\n", 431),
    "chunks": (request("POST /", CHUNKED), b"10\r\n0123456789abcdef\r\n", 413),
    "body": (request("POST /", f"content-length: {10**15}"), b"a", 413),
}


@pytest.mark.parametrize(("start", "filler", "status"), ENDLESS.values(), ids=ENDLESS)
async def test_a_refusal_reaches_a_client_that_keeps_sending_and_takes_little_memory(
    start, filler, status
):
    block = filler * (2**16 // len(filler))
    async with listener(echo, max_body_size=2**16) as url, connected(url, start) as stream:
        with memory_below(3):
            for _ in range(300):
                await stream.send_all(block)
            assert statuses(parse(await read_all(stream))) == [status]


async def upload_for(seconds, url, clock):
    """Like `http.client`, it reads nothing until it has sent everything."""
    async with await trio.open_tcp_stream("127.0.0.1", httpx.URL(url).port) as stream:
        await stream.send_all(request("POST /", f"content-length: {10**9}"))
        for _ in range(seconds):
            await stream.send_all(bytes(10_000))
            await trio.testing.wait_all_tasks_blocked(0.002)
            clock.jump(1)
        return parse(await read_all(stream))


async def test_a_refusal_reaches_a_client_whose_upload_takes_some_seconds(mock_clock):
    async with listener(echo) as url:
        assert statuses(await upload_for(10, url, mock_clock)) == [413]


async def test_a_refused_upload_is_not_read_for_ever(mock_clock):
    async with listener(echo) as url:
        with pytest.raises(trio.BrokenResourceError):
            await upload_for(60, url, mock_clock)


BAD = {
    "length and chunks": request("POST /", "content-length: 5", CHUNKED, body=b"0\r\n\r\n"),
    "chunks and length": request("POST /", CHUNKED, "content-length: 5", body=b"0\r\n\r\n"),
    "both, with h2c": request("POST /", *H2C, CHUNKED, "content-length: 5", body=b"0\r\n\r\n"),
    "two lengths": post(b"a", "content-length: 2"),
    "a list of lengths": request("POST /", "content-length: 1, 1", body=b"a"),
    "signed length": request("POST /", "content-length: +1", body=b"a"),
    "negative length": request("POST /", "content-length: -1"),
    "empty length": request("POST /", "content-length:"),
    "huge length": request("POST /", "content-length: " + "9" * 5000),
    "gzip": request("POST /", "transfer-encoding: gzip, chunked", body=b"0\r\n\r\n"),
    "identity": request("POST /", "transfer-encoding: identity"),
    "empty coding": request("POST /", "transfer-encoding:"),
    "chunked twice": request("POST /", CHUNKED, CHUNKED, body=b"0\r\n\r\n"),
    "chunks in 1.0": request("POST /", CHUNKED, body=b"0\r\n\r\n", version="1.0"),
    "bad chunk size": request("POST /", CHUNKED, body=b"0x1\r\na\r\n0\r\n\r\n"),
    "long chunk": request("POST /", CHUNKED, body=b"1\r\nab\r\n0\r\n\r\n"),
    "bare LF in chunks": request("POST /", CHUNKED, body=b"1\na\n0\n\n"),
    "space before colon": request("POST /", "content-length : 1", body=b"a"),
    "folded": request("GET /", "x: a", " b"),
    "bare LF": request("GET /", "x: a\ny: b"),
    "bare CR": request("GET /", "x: a\ry: b"),
    "NUL": request("GET /", "x: \0"),
    "no host": b"GET / HTTP/1.1\r\n\r\n",
    "two hosts": request("GET /", "host: y"),
    "path not UTF-8": request("GET /%ff"),
    "query not UTF-8": request("GET /?a=%ff"),
    "bad URL": request("GET http://[x/"),
    "no slash": request("GET *a"),
    "tunnel": request("CONNECT x:443"),
    "tunnel to a path": request("CONNECT /"),
    "TLS": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
    "HTTP/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "text": b"hello secret\r\n",
}


@pytest.mark.parametrize("bad", BAD.values(), ids=BAD)
async def test_a_bad_request_is_refused_and_nothing_after_it_is_read(bad, caplog):
    seen = []
    async with listener(recording(seen)) as url:
        responses = await exchange(url, post(b"good") + bad + LAST)
    assert statuses(responses) == [200, 400]
    assert responses[1].headers["connection"] == "close"
    assert b"secret" not in responses[1].body
    assert (len(seen), caplog.records) == (1, [])


async def test_another_version_is_505():
    async with listener(echo) as url:
        assert statuses(await exchange(url, request(version="2.0"))) == [505]


async def trickle(url, start, piece, count):
    """Return the responses to a request that gets another piece every 20 ms."""

    async def send():
        with reset_is_fine():
            for _ in range(count):
                await stream.send_all(piece)
                await trio.sleep(0.02)

    def reset_is_fine():  # With no response to protect, the server may close on unread bytes.
        return (
            contextlib.suppress(trio.BrokenResourceError) if not start else contextlib.nullcontext()
        )

    data = b""
    async with connected(url, start) as stream, trio.open_nursery() as nursery:
        nursery.start_soon(send)
        with reset_is_fine():
            data = await read_all(stream)
        nursery.cancel_scope.cancel()
    return parse(data)


@pytest.mark.parametrize(
    ("start", "piece", "expected"),
    [
        (b"GET /", b"a", [408]),
        (b"GET / HTTP/1.1\r\n", b"x: y\r\n", [408]),
        (request("POST /", "content-length: 9999"), b"a", [408]),
        (request("POST /", "content-length: 99999", body=b"a" * 50_000), b"", [408]),
        (request("POST /", CHUNKED), b"1\r\na\r\n", [408]),
        (b"", b"\r\n", []),
        (b"", b"", []),
        (request(), b"", [200]),
    ],
    ids=["url", "head", "body", "stalled body", "chunks", "blank lines", "idle", "idle after one"],
)
async def test_a_trickle_or_silence_is_not_waited_for(start, piece, expected):
    async with listener(echo, idle_timeout=0.15) as url:
        began = trio.current_time()
        assert statuses(await trickle(url, start, piece, 500)) == expected
        assert 0.15 <= trio.current_time() - began < 3


async def test_a_steady_upload_may_take_longer_than_the_idle_timeout():
    head = request("POST /", "content-length: 30000", CLOSE)
    async with listener(echo, idle_timeout=0.4) as url:
        assert statuses(await trickle(url, head, b"a" * 1000, 30)) == [200]


async def test_a_slow_route_and_a_quiet_stream_are_not_idle():
    async def source(send):
        await trio.sleep(0.2)

    async def route(request):
        await trio.sleep(0.2)
        return EventResponse(source)

    async with listener(route, idle_timeout=0.1) as url:
        assert bodies(await exchange(url, LAST)) == [done({})]


def fails(error):
    raise error


@pytest.mark.parametrize(
    ("answer", "logged"),
    [
        (lambda: fails(KeyError("secret")), "KeyError: 'secret'"),
        (lambda: fails(ConnectionResetError("secret")), "ConnectionResetError: secret"),
        (lambda: fails(ExceptionGroup("", [trio.TooSlowError("secret")])), "TooSlowError: secret"),
        (lambda: None, "not NoneType"),
        (lambda: "secret", "not str"),
        (lambda: Response("secret"), "takes a status"),
        (lambda: Response(200, {"secret": 1}), "takes a status"),
        (lambda: Response(101), "from 200 to 599"),
        (lambda: Response(200, "", {"a": "secret\r\nb: c"}), "line break"),
    ],
)
async def test_a_route_that_fails_is_a_logged_500_and_the_connection_goes_on(
    answer, logged, caplog
):
    async def route(request):
        return await echo(request) if request.path == "/last" else answer()

    async with listener(route) as url:
        responses = await exchange(url, request() + LAST)
    assert statuses(responses) == [500, 200]
    assert responses[0].body == b"the server failed while answering this request\n"
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert logged in caplog.text


async def test_a_routes_headers_cannot_break_the_framing():
    headers = {"Content-Length": "1", "Transfer-Encoding": "chunked", "Content-Type": "a/b"}
    async with listener(as_route(Response(201, "é!", headers))) as url:
        responses = await exchange(url, request() + LAST)
    assert [(r.status, r.body.decode()) for r in responses] == [(201, "é!")] * 2
    assert responses[0].headers.get_all("content-type") == ["a/b"]


async def test_a_route_can_close_the_connection():
    async with listener(as_route(Response(200, "a", {"Connection": "close"}))) as url:
        assert bodies(await exchange(url, request() * 2)) == [b"a"]


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
async def test_answers_that_have_no_body(method, status):
    data = request(f"{method} /") + request(f"{method} /", CLOSE)
    async with listener(as_route(Response(status, "body"))) as url, connected(url, data) as stream:
        *heads, rest = (await read_all(stream)).split(b"\r\n\r\n")
    assert ([head[:12] for head in heads], rest) == ([b"HTTP/1.1 %d" % status] * 2, b"")
    assert (b"content-length: 4" in heads[0]) == (method == "HEAD")


async def test_a_request_does_not_see_the_context_variables_of_the_last():
    async def source():
        yield Event(user.get())

    async def route(request):
        before.append(user.get())
        user.set(request.path)
        return EventResponse(source) if request.path == "/stream" else Response()

    user, before = contextvars.ContextVar("user"), []
    user.set("the server's")
    async with listener(route) as url:
        responses = await exchange(url, request() + request("GET /stream") + request() + LAST)
    assert before == ["the server's"] * 4
    assert responses[1].body.startswith(b"data: /stream\n")


@pytest.mark.parametrize(
    "options", [{"route": None}, {"max_head_size": 0}, {"max_body_size": -1}, {"idle_timeout": 0}]
)
async def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match="must be"):
        await serve(**{"route": echo, "port": 0, **options})


async def test_a_port_that_is_taken_is_a_plain_os_error():
    async with listener(echo) as url:
        with pytest.raises(OSError, match="in use"):
            await serve(echo, port=httpx.URL(url).port)


def spelled(body, is_chunked, offer):
    if not is_chunked:
        return post(body, *offer)
    chunks = b"".join(b"1;x=y\r\n%c\r\n" % byte for byte in body)
    return request("POST /", CHUNKED, *offer, body=chunks + b"0\r\nx: y\r\n\r\n")


@hypothesis.settings(max_examples=examples(60))
@hypothesis.given(
    strategies.lists(
        strategies.tuples(
            strategies.binary(max_size=8) | strategies.just(LAST),
            strategies.booleans(),
            strategies.sampled_from([(), H2C, ("expect: 100-continue",)]),
        ),
        max_size=3,
    ),
    strategies.lists(strategies.integers(1, 60), min_size=1),
)
def test_any_split_gives_the_same_requests(requests, sizes):
    async def scenario():
        data = b"".join(spelled(*each) for each in requests) + LAST
        async with listener(echo) as url, connected(url) as stream:
            while data:
                sizes.append(size := sizes.pop(0))
                await stream.send_all(data[:size])
                data = data[size:]
                for _ in range(3):  # So that the listener reads each piece by itself.
                    await trio.lowlevel.checkpoint()
            return bodies(parse(await read_all(stream)))

    assert trio.run(scenario) == [*(b"POST / " + body for body, *_ in requests), b"GET /last "]
