"""Servers that resume in their own way, answer in JSON, or say nothing."""

import pytest
import trio

from tests.support import data_of, data_until_failure
from trio_sse import (
    BadContentType,
    BadStatus,
    ConnectionLost,
    Decoder,
    Event,
    EventTooLarge,
    IdleTimeout,
    Reconnect,
    Source,
    SseDecoder,
    done,
    json_lines_events,
    llm,
    open_reader,
    open_stream,
    open_streams,
    sse_events,
)
from trio_sse.testing import Cut, Raw, ScriptedServer, Stall, Status

NDJSON = Status(200, {"content-type": "application/x-ndjson"})
JSON = Status(200, {"content-type": "application/json"})
END = [Status(204)]


def seq(event):
    return event.json().get("seq")


def after(id):
    return Source("http://scripted.test/more", params={"after": id})


def lines(*numbers):
    return "".join(f'{{"seq":{n}}}\n' for n in numbers)


def asked(server):
    return [(r.method, r.url.raw_path, r.headers.get("last-event-id")) for r in server.requests]


async def read(server, **options):
    async with server.client() as client, open_stream(server.url, client=client, **options) as s:
        return [event async for event in s]


async def read_until(kind, server, **options):
    async with server.client() as client, open_stream(server.url, client=client, **options) as s:
        return (await data_until_failure(s, kind))[0]


async def test_a_post_of_ndjson_resumes_by_its_cursor_and_skips_repeats(autojump_clock):
    server = ScriptedServer(
        [NDJSON, lines(1, 2), "{}\n", '{"se', Cut()], [NDJSON, lines(2, 3)], END
    )
    events = await read(server, json={}, headers={"x-key": "k"}, cursor=seq, resume=after)
    assert [(e.id, seq(e)) for e in events] == [("1", 1), ("2", 2), ("2", None), ("3", 3)]
    assert asked(server) == [
        ("POST", b"/", None),
        ("GET", b"/more?after=2", "2"),
        ("GET", b"/more?after=3", "3"),
    ]
    assert "x-key" not in server.requests[1].headers


async def test_a_cursor_replaces_id_lines_and_keeps_the_servers_retry(autojump_clock):
    server = ScriptedServer(["retry: 7000\n\n", Event('{"seq":5}', id="x"), Cut()], END)
    assert [event.id for event in await read(server, cursor=seq)] == ["5"]
    assert asked(server)[1] == ("GET", b"/", "5")
    assert server.requests[1].time >= 7


async def test_ndjson_is_not_assumed_to_read_last_event_id():
    server = ScriptedServer([NDJSON, lines(1), Cut()])
    assert await read_until(ConnectionLost, server, cursor=seq) == ['{"seq":1}']


@pytest.mark.parametrize("body", [[lines(1) + "oops\n"], [lines(1), "oops\n"]])
async def test_a_cursors_error_comes_after_the_events_before_it(body):
    server = ScriptedServer([NDJSON, *body, Stall()])
    assert await read_until(ValueError, server, cursor=seq, resume=after) == ['{"seq":1}']


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"cursor": lambda event: [1]}, TypeError),
        ({"cursor": lambda event: "a\r\nx-other: b"}, ValueError),
        ({"resume": lambda id: None}, TypeError),
    ],
)
async def test_a_bad_return_value_is_an_error(options, kind, autojump_clock):
    await read_until(kind, ScriptedServer([Event("a", id="1"), Cut()]), **options)


@pytest.mark.parametrize("bad", ["seq", trio.sleep])
async def test_hooks_must_be_plain_functions(bad):
    for name in ("cursor", "resume"):
        with pytest.raises(TypeError, match=name):
            Source("http://scripted.test/", **{name: bad})
    with pytest.raises(TypeError, match="retry_if"):
        Reconnect(retry_if=bad)
    with pytest.raises(TypeError, match="on_end"):
        await open_streams({}, on_end=bad).__aenter__()


async def test_a_reply_refuses_the_options_that_it_would_ignore():
    with pytest.raises(ValueError, match="LLM reply"):
        await llm.collect("http://scripted.test/", llm.OpenAIChat, resume=after)


async def test_a_custom_decoders_ids_count(autojump_clock):
    class Numbered(Decoder):
        def parse(self, text):
            return [Event(line, id=line) for line in text.split()]

    server = ScriptedServer(["1\n2\n", Cut()], ["2\n3\n"], END)
    events = await read(server, decoder=Numbered, resume=after)
    assert [event.data for event in events] == ["1", "2", "3"]
    assert [id for _, _, id in asked(server)] == [None, "2", "3"]


async def test_a_saved_id_goes_straight_to_the_resuming_request():
    server = ScriptedServer(END)
    await read(server, json={}, resume=after, last_event_id="7")
    assert asked(server) == [("GET", b"/more?after=7", "7")]


@pytest.mark.parametrize(
    ("body", "reconnect"), [("data: a\n\n", None), ("id: 1\ndata: a\n\nid:\n\n", True)]
)
async def test_a_job_with_no_id_to_resume_from_is_not_started_again(body, reconnect):
    server = ScriptedServer([body, Cut()])
    options = {"json": {}, "resume": after, "reconnect": reconnect}
    assert await read_until(ConnectionLost, server, **options) == ["a"]


async def test_the_resuming_request_keeps_the_idle_timeout(autojump_clock):
    server = ScriptedServer([Event("a", id="1"), Cut()], [Stall()])
    policy = Reconnect(retry_if=lambda error: isinstance(error, ConnectionLost))
    await read_until(IdleTimeout, server, resume=after, idle_timeout=5, reconnect=policy)


async def test_retry_if_replaces_the_usual_list(autojump_clock):
    server = ScriptedServer([Status(404)], [Event("a"), Cut()], [Status(503)])
    policy = Reconnect(retry_if=lambda error: getattr(error, "status_code", 0) != 503)
    assert await read_until(BadStatus, server, reconnect=policy) == ["a"]


@pytest.mark.parametrize("status", [520, 521, 522, 523, 524, 529])
async def test_a_cdns_statuses_are_retried(status, autojump_clock):
    server = ScriptedServer([Event("a", id="1"), Cut()], [Status(status)], [done({})])
    assert len(await read(server)) == 2


@pytest.mark.parametrize("reconnect", [None, True])
async def test_a_json_body_is_one_event_and_the_last(reconnect):
    body = '{\n "seq": 1,\n "text": "' + "é" * 9000 + '"\n}'
    server = ScriptedServer([JSON, body.encode()[:30], body.encode()[30:]])
    events = await read(server, allow_json=True, cursor=seq, reconnect=reconnect)
    assert events == [Event(body, id="1")]
    assert server.requests[0].headers["accept"] == "text/event-stream, application/json"


async def test_a_json_body_must_be_allowed_whole_and_within_the_limit():
    with pytest.raises(BadContentType):
        await read(ScriptedServer([JSON, "{}"]))
    with pytest.raises(BadStatus):
        await read(ScriptedServer([Status(400, JSON.headers, "{}")]), allow_json=True)
    cut = ScriptedServer([JSON, '{"a":', Cut()])
    assert await read_until(ConnectionLost, cut, allow_json=True) == []
    options = {"allow_json": True, "decoder": lambda: SseDecoder(max_event_size=8)}
    endless = ScriptedServer([JSON, "[1,2,", "3,4,5", Stall()])
    assert await read_until(EventTooLarge, endless, **options) == []


@pytest.mark.parametrize("options", [{}, {"reconnect": True}, {"allow_json": True}])
@pytest.mark.parametrize(
    "step",
    [
        Status(202),
        Status(202, JSON.headers),
        Status(201, {"content-type": "text/event-stream"}),
        Raw(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"),
    ],
)
async def test_an_empty_success_ends_with_no_events(step, options):
    assert await read(ScriptedServer([step]), json={}, **options) == []


async def test_an_empty_success_does_not_hide_a_cut(autojump_clock):
    server = ScriptedServer([Event("a", id="1"), Cut()], [Status(202)])
    assert await read_until(ConnectionLost, server) == ["a"]


async def test_statistics_tell_the_last_event(autojump_clock):
    server = ScriptedServer([Stall(3), Event("a", id="1"), Stall(3), ": ping\n\n", Stall()])
    async with server.client() as client, open_stream(server.url, client=client) as stream:
        assert (stream.statistics().last_event_id, stream.statistics().last_event_at) == ("", None)
        await stream.receive()
        await trio.sleep(10)
        assert (stream.statistics().last_event_id, stream.statistics().last_event_at) == ("1", 3)


async def test_on_end_follows_the_last_event_and_may_add(autojump_clock):
    server, log = ScriptedServer([Event("a"), Event("b")], [Event("c"), Cut()]), []

    def on_end(key):
        log.append("end")
        merged.add(key, server.url)

    hooks = {"on_end": on_end, "on_error": lambda key, error: log.append("error")}
    async with (
        server.client() as client,
        open_streams({"k": server.url}, client=client, **hooks) as merged,
    ):
        async for _, event in merged:
            log.append(event.data)
    assert (log, trio.current_time()) == (["a", "b", "end", "c", "error"], 0)


async def test_an_empty_stream_that_on_end_keeps_adding_backs_off(autojump_clock):
    server = ScriptedServer(lambda request: END)
    async with (
        server.client() as client,
        open_streams(
            {"k": server.url}, client=client, on_end=lambda key: merged.add(key, server.url)
        ) as merged,
    ):
        with trio.move_on_after(10):
            await merged.receive()
    assert 5 < len(server.requests) < 10


def until_close(body, media_type=b"text/event-stream"):
    return ScriptedServer([Raw(b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\n\r\n" % media_type + body)])


@pytest.mark.parametrize(
    ("payloads", "body"),
    [
        (sse_events, b"data: 1\n\ndata: pay 100"),
        (sse_events, b"data: 1\n\nda"),
        (json_lines_events, b'1\n{"pay": 100'),
        (json_lines_events, b"1\n100"),
    ],
)
async def test_half_a_line_before_a_close_is_a_cut_for_payloads(client, payloads, body):
    async with until_close(body).listen() as url, client.stream("GET", url) as response:
        events = payloads(response)
        assert await events.receive() == "1"
        with pytest.raises(ConnectionLost, match="middle of a line"):
            await events.receive()


async def test_half_a_line_before_a_close_is_a_cut_for_streams(client):
    body = b"data: 1\n\ndata: pay 100"
    async with until_close(body).listen() as url, open_stream(url, client=client) as stream:
        assert (await data_until_failure(stream, ConnectionLost))[0] == ["1"]
    async with (
        until_close(body).listen() as url,
        client.stream("GET", url) as response,
        open_reader(response) as stream,
    ):
        assert (await data_until_failure(stream, ConnectionLost))[0] == ["1"]
    async with (
        until_close(b'{"a": 1,\n', b"application/json").listen() as url,
        open_stream(url, client=client, allow_json=True) as stream,
    ):
        assert (await data_until_failure(stream, ConnectionLost))[0] == []


@pytest.mark.parametrize("last", ['{"pay": 100}', "[DONE]", "pay 100\n"])
async def test_a_last_line_that_is_visibly_whole_is_delivered(last):
    assert await data_of_server(until_close(b"data: " + last.encode())) == [last.strip()]


async def test_a_body_with_a_real_end_needs_no_last_line_break():
    assert await data_of_server(ScriptedServer(["data: pay 100"])) == ["pay 100"]


async def data_of_server(server):
    async with server.listen() as url, open_stream(url) as stream:
        return await data_of(stream)
