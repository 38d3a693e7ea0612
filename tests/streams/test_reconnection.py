import contextlib
import email.utils
import itertools
import logging
import socket
import time

import httpx
import pytest
import trio

from tests.support import data_of, data_until_failure, source_of
from trio_sse import (
    BadStatus,
    ConnectFailed,
    ConnectionLost,
    Event,
    EventTooLarge,
    IdleTimeout,
    Reconnect,
    Source,
    SseDecoder,
    StreamError,
    done,
    open_stream,
)
from trio_sse.testing import Cut, Raw, ScriptedServer, Stall, Status

END = [Status(204)]
REFUSE = [Raw(b"")]


def ids(*numbers):
    return [Event(str(number), id=str(number)) for number in numbers]


@contextlib.asynccontextmanager
async def stream_from(server, **options):
    async with server.client() as client, open_stream(server.url, client=client, **options) as s:
        yield s


async def read(server, **options):
    async with stream_from(server, **options) as stream:
        return await data_of(stream)


async def read_until(kind, server, **options):
    async with stream_from(server, **options) as stream:
        return await data_until_failure(stream, kind)


def sent_ids(server):
    return [request.headers.get("last-event-id") for request in server.requests]


def gaps(server):
    return [b.time - a.time for a, b in itertools.pairwise(server.requests)]


async def test_the_newest_whole_id_is_sent_and_survives_failed_attempts(autojump_clock):
    server = ScriptedServer(
        [*ids(1, 2), b"id: 3\ndata: half", Cut()], REFUSE, [Status(503)], ids(3), [Cut()], END
    )
    assert await read(server) == ["1", "2", "3"]
    assert sent_ids(server) == [None, "2", "2", "2", "3", "3"]


@pytest.mark.parametrize(
    "options", [{"last_event_id": "7"}, {"headers": {"Last-Event-ID": "7"}}], ids=str
)
async def test_a_saved_id_is_where_to_start_and_no_more(options, autojump_clock):
    server = ScriptedServer([Event("a"), *ids(8)], [Event("b")], END)
    async with stream_from(server, **options) as stream:
        assert [event async for event in stream] == [
            Event("a", id="7"),
            *ids(8),
            Event("b", id="8"),
        ]
    assert sent_ids(server) == ["7", "8", "8"]


@pytest.mark.parametrize(("id", "sent"), [("é🙂", "é🙂"), (" 7 ", "7")])
async def test_an_unusual_id(id, sent, client):
    server = ScriptedServer([b"retry: 0\n", Event("a", id=id), Cut()], END)
    async with server.listen() as url, open_stream(url, client=client) as stream:
        assert await data_of(stream) == ["a"]
    assert sent_ids(server) == [None, sent]


async def test_an_id_without_an_event_counts(autojump_clock):
    server = ScriptedServer([b"id: 1\n\n"], [b"id: 2\n\n"], [Event("a")], END)
    assert await read(server) == ["a"]
    assert sent_ids(server) == [None, "1", "2", "2"]


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ([Event("1")], {}),
        ([*ids(1), b"id\n\n"], {}),
        (ids(1), {"json": {}}),
        (ids(1), {"reconnect": False}),
        ([Status(200, {"content-type": "application/x-ndjson"}), "1\n"], {"last_event_id": "5"}),
    ],
    ids=["no id", "a reset id", "a POST", "never", "NDJSON"],
)
async def test_what_cannot_be_resumed_is_requested_once(script, options, autojump_clock):
    assert await read(ScriptedServer(script), **options) == ["1"]
    assert (await read_until(ConnectionLost, ScriptedServer([*script, Cut()]), **options))[0] == [
        "1"
    ]


async def test_a_browser_reconnects_anything_from_the_first_attempt(autojump_clock):
    server = ScriptedServer(REFUSE, [Status(502)], [Event("a"), Cut()], [], [Event("a")], END)
    assert await read(server, json={"q": 1}, reconnect=True) == ["a", "a"]
    assert [request.json() for request in server.requests] == [{"q": 1}] * 6


@pytest.mark.parametrize(("script", "kind"), [(REFUSE, ConnectFailed), ([Status(503)], BadStatus)])
async def test_by_default_a_failed_first_connection_raises(script, kind, autojump_clock):
    with pytest.raises(kind):
        await read(ScriptedServer(script), last_event_id="1")


@pytest.mark.parametrize("reconnect", [None, True])
@pytest.mark.parametrize("end", [done({}), b"data: [DONE]\n\n", b"data: [DONE]"])
async def test_a_clean_end_after_done_is_final(end, reconnect, autojump_clock):
    assert len(await read(ScriptedServer([*ids(1), end]), reconnect=reconnect)) == 2


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
async def test_a_passing_error_is_retried(status, autojump_clock):
    assert await read(ScriptedServer(ids(1), [Status(status)], ids(2), END)) == ["1", "2"]


@pytest.mark.parametrize("status", [400, 401, 404, 501])
async def test_any_other_status_raises(status, autojump_clock):
    seen, error = await read_until(
        BadStatus, ScriptedServer(ids(1), [Status(status)]), reconnect=True
    )
    assert (seen, error.status_code) == (["1"], status)


async def test_a_large_event_is_not_asked_for_again(autojump_clock):
    server = ScriptedServer([*ids(1), Event("x" * 100)])
    await read_until(EventTooLarge, server, decoder=lambda: SseDecoder(max_event_size=50))


async def test_a_bad_certificate_is_not_retried(tls):
    async with ScriptedServer().listen(ssl_context=tls.server) as url:
        with trio.fail_after(5), pytest.raises(ConnectFailed, match="certificate"):
            async with open_stream(url, reconnect=True):
                pass


async def test_auth_runs_again_for_each_attempt(autojump_clock):
    def sign(request, tokens=itertools.count()):  # noqa: B008
        request.headers["authorization"] = f"Bearer {next(tokens)}"
        return request

    server = ScriptedServer(ids(1), [Status(503)], END)
    await read(server, auth=sign)
    assert [request.headers["authorization"][-1] for request in server.requests] == ["0", "1", "2"]


async def test_the_tenth_fruitless_attempt_raises_after_growing_waits(autojump_clock):
    server = ScriptedServer(ids(1), *[[Cut()]] * 10)
    seen, error = await read_until(ConnectionLost, server)
    assert (seen, len(server.requests)) == (["1"], 11)
    assert "10 attempts" in error.__notes__[0]
    for number, gap in enumerate(gaps(server)):
        assert 0.5 <= gap / min(0.5 * 2**number, 30) <= 1


@pytest.mark.parametrize("script", [[], [Cut()], [b"retry: 0\n\n"], REFUSE])
async def test_a_server_that_accepts_and_closes_is_not_hammered(script, autojump_clock):
    server = ScriptedServer(lambda request: script)
    with pytest.raises((ConnectionLost, ConnectFailed)):
        await read(server, reconnect=Reconnect(max_attempts=12))
    assert len(server.requests) == 12
    assert min(gaps(server)) >= 0.01
    assert sum(gaps(server)) > 10


async def test_true_never_gives_up(autojump_clock):
    server = ScriptedServer(*[REFUSE] * 1100, [Event("a"), done({})])
    assert await read(server, reconnect=True) == ["a", "{}"]
    assert max(gaps(server)) <= 30


@pytest.mark.parametrize("progress", [ids(2), [Stall(31), Cut()]])
async def test_progress_resets_the_back_off_and_the_count(progress, autojump_clock):
    failures = [[Status(503)]] * 8
    server = ScriptedServer(ids(1), *failures, progress, *failures, END)
    await read(server)
    assert gaps(server)[10] <= 1


async def test_retry_is_honoured_and_outlives_its_connection(autojump_clock):
    server = ScriptedServer([b"retry: 45000\n", *ids(1)], ids(2), END)
    await read(server)
    assert all(45 <= gap <= 54 for gap in gaps(server))


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"Retry-After": "120"}, 120, 144),
        (
            {"retry-after": "Sun, 06 Nov 1994 08:51:37 GMT", "date": "Sun Nov  6 08:49:37 1994"},
            120,
            144,
        ),
        (lambda: {"retry-after": email.utils.formatdate(time.time() + 120)}, 110, 144),
        ({"retry-after": "9" * 5000}, 86400, 86400 * 1.2),
        *(({"retry-after": value}, 0.5, 1) for value in ["0", "-5", "soon", "nan", "٣"]),
    ],
)
async def test_retry_after(headers, least, most, autojump_clock):
    server = ScriptedServer(ids(1), [Status(429, headers() if callable(headers) else headers)], END)
    await read(server)
    assert least <= gaps(server)[1] <= most


async def test_an_empty_answer_lets_the_earlier_end_stand(autojump_clock):
    assert await read(ScriptedServer([*ids(1), b"data: last"], [])) == ["1", "last"]
    seen, error = await read_until(ConnectionLost, ScriptedServer([*ids(1), Cut()], []))
    assert seen == ["1"]
    assert "did not resume" in str(error)
    assert await read(ScriptedServer([*ids(1), done({}), Cut()], [])) == ["1", "{}"]
    assert await read(ScriptedServer(ids(1), [Stall(5)], ids(2), END)) == ["1", "2"]


async def test_an_unterminated_event_is_discarded_when_the_stream_resumes(autojump_clock):
    server = ScriptedServer(
        [*ids(1), b"event: x\nid: 2\ndata: \xe2"], [b"\xef\xbb\xbfdata: b\n\n"], END
    )
    async with stream_from(server) as stream:
        assert [event async for event in stream] == [*ids(1), Event("b", id="1")]


async def test_a_silent_server_is_noticed(autojump_clock):
    server = ScriptedServer([*ids(1), Stall()], [Stall(99), Status(200)], ids(2), END)
    assert await read(server, idle_timeout=20) == ["1", "2"]
    assert [r.hung_up_at - r.time for r in server.requests[:2]] == pytest.approx([20, 20])
    seen, _ = await read_until(IdleTimeout, ScriptedServer([Event("a"), Stall()]), idle_timeout=20)
    assert seen == ["a"]


async def test_idle_timeout_through_every_client(client):
    async with (
        ScriptedServer([Stall()]).listen() as url,
        open_stream(url, client=client, idle_timeout=0.3) as stream,
    ):
        await data_until_failure(stream, IdleTimeout)


async def test_idle_timeout_through_a_transport_that_ignores_time_outs(autojump_clock):
    async def body():
        async for chunk in source_of(b"data: a\n\n"):
            yield chunk
        await trio.sleep_forever()

    response = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=body())
    async with (
        httpx.AsyncClient(transport=httpx.MockTransport(lambda request: response)) as client,
        open_stream("http://x/", client=client, idle_timeout=5) as stream,
    ):
        assert (await data_until_failure(stream, IdleTimeout))[0] == ["a"]


async def test_a_healthy_quiet_stream_goes_on(autojump_clock):
    assert await read(ScriptedServer([Stall(10**6), Event("a")])) == ["a"]
    pings = [Stall(15), b": ping\n"] * 100
    assert await read(ScriptedServer([*pings, Event("a")]), idle_timeout=20) == ["a"]


async def test_waiting_for_a_consumer_is_not_idleness(autojump_clock):
    async with stream_from(ScriptedServer([Event("a")] * 5), idle_timeout=1) as stream:
        seen = [await trio.sleep(60) async for _ in stream.subscribe(buffer=1)]
    assert len(seen) == 5


async def test_tcp_keepalive_is_on(client, monkeypatch):
    options, setsockopt = [], socket.socket.setsockopt
    monkeypatch.setattr(
        socket.socket, "setsockopt", lambda s, *a: options.append(a) or setsockopt(s, *a)
    )
    async with ScriptedServer([Stall()]).listen() as url, open_stream(url, client=client):
        assert (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1) in options


async def test_a_hang_up_during_the_back_off_ends_everything(autojump_clock):
    server = ScriptedServer([b"retry: 60000\n", *ids(1), Cut()])
    async with stream_from(server) as stream:
        async with stream.subscribe() as events:
            await events.receive()
            await trio.sleep(1)
            statistics = stream.statistics()
            assert (statistics.state, statistics.attempts) == ("reconnecting", 1)
            assert isinstance(statistics.last_error, ConnectionLost)
        await trio.testing.wait_all_tasks_blocked()
        assert not trio.lowlevel.current_task().child_nurseries[-1].child_tasks
        await trio.sleep(3600)
    assert len(server.requests) == 1


async def test_each_attempt_is_logged_without_secrets(autojump_clock, caplog):
    caplog.set_level(logging.INFO, "trio_sse")
    server = ScriptedServer(ids(1), [Status(503, body="secret")], END)
    async with stream_from(server, params={"key": "secret"}) as stream:
        await data_of(stream)
        assert stream.statistics().attempts == 3
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]
    assert "secret" not in caplog.text


async def test_an_auth_whose_channel_ended_is_no_clean_end(autojump_clock):
    def sign(request):
        if "last-event-id" in request.headers:
            raise trio.EndOfChannel
        return request

    assert (await read_until(StreamError, ScriptedServer(ids(1)), auth=sign))[0] == ["1"]


async def test_someone_elses_error_is_logged_by_its_type_alone(autojump_clock, caplog):
    async def raise_for_status(response):
        response.raise_for_status()

    server = ScriptedServer(ids(1), [Status(500)])
    async with (
        server.client(event_hooks={"response": [raise_for_status]}) as client,
        open_stream(f"{server.url}?key=secret", client=client) as stream,
    ):
        await stream.receive()
        await trio.sleep(10)
    assert caplog.messages == ["a stream failed, and no consumer received it: HTTPStatusError"]


async def test_a_closed_client_is_not_asked_again(autojump_clock):
    server = ScriptedServer([*ids(1), Stall()])
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        await stream.receive()
        await client.aclose()
        await data_until_failure(stream, ConnectionLost)


async def test_a_header_gives_a_source_its_id(autojump_clock):
    server = ScriptedServer(END)
    async with (
        server.client() as client,
        open_stream(Source(server.url), client=client, headers={"Last-Event-ID": "5"}),
    ):
        assert sent_ids(server) == ["5"]
