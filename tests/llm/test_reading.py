import itertools

import pytest
import trio

from tests.llm.replies import chat, sse, stream
from trio_sse import BadContentType, BadStatus, IdleTimeout, llm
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
