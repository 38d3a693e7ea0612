import itertools

import pytest
import trio

from tests.llm.replies import chat, sse, stream
from trio_sse import BadContentType, BadStatus, IdleTimeout, delta, done, event, llm
from trio_sse.testing import Cut, ScriptedServer, Stall, Status

A, B = sse(chat(content="a")), sse(chat(content="b"))
END = sse(chat("stop"), "[DONE]")
JSON = {"content-type": "application/json"}


async def test_pieces_arrive_as_the_bytes_do(autojump_clock):
    server = ScriptedServer([A, Stall(10), B, Stall(10), END])
    async with (
        server.client() as client,
        llm.open_reply(server.url, llm.OpenAIChat, client=client) as pieces,
    ):
        assert [(piece.text, trio.current_time()) async for piece in pieces] == [
            ("a", 0),
            ("b", 10),
        ]
    assert pieces.result().text == "ab"


@pytest.mark.parametrize("rest", [[Stall()], itertools.repeat(B * 100)], ids=["silent", "flooding"])
async def test_leaving_early_hangs_up(rest, client):
    server = ScriptedServer(*(itertools.chain([A], rest) for _ in range(2)))
    async with server.listen() as url:
        async with llm.open_reply(url, llm.OpenAIChat, client=client, json={}) as pieces:
            assert await pieces.receive() == llm.Text("a")
        with pytest.raises(llm.Truncated):
            pieces.result()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: llm.collect(url, llm.OpenAIChat, client=client, json={}))
            await server.wait_request(1)
            nursery.cancel_scope.cancel()
        with trio.fail_after(5):
            await server.wait_hang_up(0)
            await server.wait_hang_up(1)


async def test_a_finished_reply_leaves_its_connection_reusable(client):
    server = ScriptedServer(lambda request: [A, END, Stall(0.001)])
    async with server.listen() as url:
        await llm.collect(url, llm.OpenAIChat, client=client, json={"stream": True})
        async with llm.open_reply(url, llm.OpenAIChat, client=client, json={}) as pieces:
            assert [piece async for piece in pieces] == [llm.Text("a")]
        await llm.collect(url, llm.OpenAIChat, client=client, json={})
    assert [request.connection for request in server.requests] == [0, 0, 0]
    assert server.requests[0].json() == {"stream": True}


@pytest.mark.parametrize(
    ("end", "wait"),
    [
        (END, 0.1),
        (sse({**chat("stop"), "usage": {"completion_tokens": 1}}), 1),
        (sse(chat("stop")), 5),
    ],
)
async def test_a_body_left_open_does_not_hold_the_caller(end, wait, autojump_clock):
    _, reply = await stream(llm.OpenAIChat, [A, end, Stall()])
    assert (reply.text, trio.current_time()) == ("a", pytest.approx(wait))


async def test_a_slow_consumer_holds_the_server_back_and_loses_nothing(autojump_clock):
    server = ScriptedServer([*[A * 100] * 100, sse(chat("stop")), *[B * 100] * 30])
    async with (
        server.client() as client,
        llm.open_reply(server.url, llm.OpenAIChat, client=client) as pieces,
    ):
        await trio.sleep(60)
        with pytest.raises(llm.Truncated) as early:
            pieces.result()
        assert len(early.value.reply.text) < 1200
        assert len([await trio.sleep(1) async for _ in pieces]) == 13_000


@pytest.mark.parametrize("status", [429, 500, 529])
async def test_a_failure_before_the_first_event_follows_reconnect(status, autojump_clock):
    with pytest.raises(BadStatus):
        await stream(llm.OpenAIChat, [Status(status)])
    scripts = [Status(status)], [": hold on\n\ndata: {", Cut()], [A, END]
    assert (await stream(llm.OpenAIChat, *scripts, reconnect=True))[1].text == "a"


@pytest.mark.parametrize("options", [{"reconnect": True}, {"method": "GET"}])
@pytest.mark.parametrize("ending", [[], [Cut()], [Stall()]])
async def test_nothing_is_sent_again_after_it(options, ending, autojump_clock):
    pieces, error = await stream(
        llm.OpenAIChat, ["id: 1\n" + A, *ending], idle_timeout=9, **options
    )
    assert isinstance(error, llm.Truncated)
    assert isinstance(error, IdleTimeout) == (ending == [Stall()])
    assert (pieces, error.reply.text) == ([llm.Text("a")], "a")


@pytest.mark.parametrize("dialect", [llm.OpenAIChat, llm.Ollama, llm.Deltas])
async def test_a_json_error_with_status_200_does_not_show_the_key(dialect):
    script = [Status(200, JSON), '{"error": {"message": "bad key sk-secret"}}']
    _, error = await stream(
        dialect, script, headers={"authorization": "Bearer sk-secret"}, reconnect=True
    )
    assert error.raw == {"error": {"message": "bad key sk-secret"}}
    assert "bad key [redacted]" in str(error)


async def test_a_request_that_did_not_ask_for_a_stream():
    with pytest.raises(BadContentType, match="asks for streaming"):
        await stream(
            llm.OpenAIChat, [Status(200, JSON), '{"choices": [{"finish_reason": "stop"}]}']
        )


def gemini(text):
    candidate = {"content": {"parts": [{"text": text}]}, "finishReason": "STOP"}
    return sse({"candidates": [candidate], "usageMetadata": {"candidatesTokenCount": 1}})


@pytest.mark.parametrize("pause", [1.5, 60])
@pytest.mark.parametrize("together", [False, True])
async def test_a_reason_in_every_chunk_is_no_end_wherever_reads_end(
    together, pause, autojump_clock
):
    start = [gemini("a") + gemini("b")] if together else [gemini("a"), gemini("b")]
    assert (await stream(llm.Gemini, [*start, Stall(pause), gemini("c")]))[1].text == "abc"
    assert isinstance((await stream(llm.Gemini, [*start, Cut()]))[1], llm.Truncated)


@pytest.mark.parametrize("ping", [": ping\n\n", "\n", sse({"choices": []})])
async def test_a_server_that_is_still_sending_is_read_on(ping, autojump_clock):
    def call(n):
        function = {"name": f"f{n}", "arguments": "{}"}
        return sse(chat("tool_calls", tool_calls=[{"index": n, "id": n, "function": function}]))

    _, reply = await stream(llm.OpenAIChat, [A, call(0), *[Stall(2), ping] * 9, call(1), END])
    assert [call.name for call in reply.tool_calls] == ["f0", "f1"]


async def test_the_provider_can_say_whether_to_retry(autojump_clock):
    with pytest.raises(BadStatus):
        await stream(llm.OpenAIChat, [Status(529, {"X-Should-Retry": "false"})], reconnect=True)
    again = [Status(409, {"x-should-retry": "true"})]
    assert (await stream(llm.OpenAIChat, again, [A, END], reconnect=True))[1].text == "a"


def numbered(n, text):
    return event("delta", {"text": text}, id=str(n))


@pytest.mark.parametrize("ending", [[], [Cut()]])
@pytest.mark.parametrize("repeats", [[], [numbered(2, "b")], [numbered(1, "a"), numbered(2, "b")]])
async def test_deltas_with_ids_resume(repeats, ending, autojump_clock):
    first = [numbered(1, "a"), numbered(2, "b"), *ending]
    rest = [*repeats, numbered(3, "b"), done({})]
    pieces, reply = await stream(llm.Deltas, first, [Status(503)], rest, method="GET")
    assert (reply.text, len(pieces)) == ("abb", 3)


@pytest.mark.parametrize(
    ("scripts", "options"),
    [
        ([[delta("a"), Cut()]], {"reconnect": True}),
        ([[numbered(1, "a"), Cut()]], {}),
        ([[numbered(1, "a"), Cut()], [Status(404)]], {"method": "GET"}),
        ([[numbered(1, "a"), Cut()], [numbered(1, "z"), done({})]], {"method": "GET"}),
        ([[b"id: 1\n\n", delta("a"), Cut()], [delta("a"), done({})]], {"method": "GET"}),
        ([[numbered(1, "a"), Cut()], [numbered(1, "z"), done({})]], {"reconnect": True}),
    ],
    ids=["no id", "a POST", "gone", "started over", "perhaps a repeat", "asked again"],
)
async def test_deltas_that_cannot_be_resumed_are_truncated(scripts, options, autojump_clock):
    _, error = await stream(llm.Deltas, *scripts, **options)
    assert (type(error), error.reply.text) == (llm.Truncated, "a")


async def test_a_second_run_that_differs_late_is_not_joined_on(autojump_clock):
    first = [numbered(n, "a") for n in range(200)]
    second = [*first[:140], *(numbered(n, "b") for n in range(140, 210)), done({})]
    _, error = await stream(llm.Deltas, [*first, Cut()], second, method="GET")
    assert (type(error), error.reply.text) == (llm.Truncated, "a" * 200)


async def test_timings_are_the_servers_and_not_the_consumers(autojump_clock):
    script = [
        Stall(1),
        Status(200),
        ": ping\n\n",
        Stall(2),
        A,
        Stall(4),
        sse(chat("stop")),
        Stall(),
    ]
    server = ScriptedServer(script, script, [A, Stall(2), Cut()])
    async with server.client() as client:
        replies = [await llm.collect(server.url, llm.OpenAIChat, client=client)]
        async with llm.open_reply(server.url, llm.OpenAIChat, client=client) as pieces:
            await trio.sleep(60)
            replies.append(pieces.result())
        with pytest.raises(llm.Truncated) as caught:
            await llm.collect(server.url, llm.OpenAIChat, client=client)
    assert [reply.timings for reply in replies] == [llm.Timings(first_piece=3, end=7)] * 2
    assert caught.value.reply.timings == llm.Timings(first_piece=0, end=2)


async def test_subscriptions_get_every_piece_and_the_last_hangs_up(autojump_clock):
    server = ScriptedServer([sse(chat(reasoning="hm")), A, B, Stall()])
    async with (
        server.client() as client,
        llm.open_reply(server.url, llm.OpenAIChat, client=client) as pieces,
    ):
        await trio.sleep(1)
        with pytest.raises(TypeError, match=r"llm\.Text"):
            pieces.subscribe("text")
        async with pieces.subscribe() as everything, pieces.subscribe(llm.Text) as texts:
            assert await texts.receive_batch(9) == [llm.Text("a"), llm.Text("b")]
            assert await everything.receive() == llm.Reasoning("hm")
        with trio.fail_after(1):
            await server.wait_hang_up()
