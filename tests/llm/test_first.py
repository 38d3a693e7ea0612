"""Falling back and racing, on the virtual clock."""

import contextlib
import pickle

import pytest
import trio

from tests.hardening.stepping import sweep
from tests.llm.replies import chat, sse
from trio_sse import BadStatus, IdleTimeout, llm
from trio_sse.testing import Cut, ScriptedServer, Stall, Status

END = sse(chat("stop"), "[DONE]")
PINGS = [Stall(1), ": ping\n\n", sse(chat(role="assistant", content=""))] * 100


def says(text):
    return sse(chat(content=text))


@contextlib.asynccontextmanager
async def providers(*scripts):
    server = ScriptedServer(lambda request: scripts[int(request.url.path[1:])])
    async with server.client() as client:
        urls = [f"{server.url}{number}" for number in range(len(scripts))]
        yield server, [llm.open_reply(url, llm.OpenAIChat, client=client) for url in urls]


def times(server):
    return sorted((int(r.url.path[1:]), r.time, r.hung_up_at) for r in server.requests)


@pytest.mark.parametrize(
    ("first", "options", "seen"),
    [
        ([Stall(9), says("a"), END], {}, ("a", 9, [(0, 0, None)])),
        ([Stall(2), Status(429)], {}, ("b", 3, [(0, 0, None), (1, 2, None)])),
        ([sse(chat(role="assistant")), Cut()], {}, ("b", 1, [(0, 0, None), (1, 0, None)])),
        ([sse({"error": {"message": "no"}})], {}, ("b", 1, [(0, 0, None), (1, 0, None)])),
        (PINGS, {"timeout": 5.5}, ("b", 6.5, [(0, 0, 5.5), (1, 5.5, None)])),
        ([Stall(99), Status(200)], {"timeout": 5}, ("b", 6, [(0, 0, 5), (1, 5, None)])),
        ([Stall()], {"stagger": 2}, ("b", 3, [(0, 0, 3), (1, 2, None)])),
        ([Stall()], {"stagger": 0}, ("b", 1, [(0, 0, 1), (1, 0, None)])),
        ([Stall(2.5), says("a"), END], {"stagger": 2}, ("a", 2.5, [(0, 0, None), (1, 2, 2.5)])),
        ([says("a"), Stall(9), END], {"stagger": 2, "timeout": 3}, ("a", 0, [(0, 0, None)])),
        ([END], {}, ("", 0, [(0, 0, None)])),
    ],
)
async def test_who_wins_and_when(first, options, seen, autojump_clock):
    async with providers(first, [Stall(1), says("b"), Stall(10), END]) as (server, replies):
        async with llm.open_first(*replies, **options) as pieces:
            won_at = trio.current_time()
            text = "".join([piece.text async for piece in pieces])
        assert pieces.result().text == text
    assert (text, won_at, times(server)) == seen


async def test_there_is_no_switching_after_the_first_piece(autojump_clock):
    async with providers([says("a") + sse({"error": "no"})], [END]) as (server, replies):
        async with llm.open_first(*replies) as pieces:
            assert await pieces.receive() == llm.Text("a")
            with pytest.raises(llm.ProviderError):
                await pieces.receive()
        assert len(server.requests) == 1


@pytest.mark.parametrize("stagger", [None, 0, 1])
async def test_one_error_holds_every_failure_in_order(stagger, autojump_clock, caplog):
    async with providers([Stall()], [Status(503)], [Cut()]) as (_, replies):
        with pytest.raises(llm.AllFailed, match=r"\(2\) .* 503") as caught:
            async with llm.open_first(*replies, stagger=stagger, timeout=5):
                pass
    errors = pickle.loads(pickle.dumps(caught.value)).errors
    assert list(map(type, errors)) == [IdleTimeout, BadStatus, llm.Truncated]
    assert not caplog.records


async def test_a_mistake_in_the_program_is_not_a_failure_to_fall_back_from():
    with pytest.raises(ValueError, match="http"):
        async with llm.open_first(llm.open_reply("ftp://x", llm.OpenAIChat)):
            pass
    for replies in [], [[llm.open_reply("http://x", llm.OpenAIChat)]]:
        with pytest.raises(TypeError, match=r"\*replies"):
            async with llm.open_first(*replies):
                pass


async def test_a_piece_at_the_very_deadline_is_won_whole_or_lost_whole(autojump_clock):
    for _ in range(30):  # The order of the tasks is random.
        scripts = [[Stall(5), says("a"), Stall(1), says("a"), END], [says("bb"), END]]
        async with providers(*scripts) as (_, replies), llm.open_first(*replies, timeout=5) as won:
            assert "".join([piece.text async for piece in won]) in ("aa", "bb")


@pytest.mark.parametrize("kind", ["block", "call"])
async def test_cancelled_at_every_step(kind, autojump_clock):
    closing = Status(200, {"connection": "close"})
    scripts = [[Status(503, closing.headers)]] + [
        [closing, says(f"{name}1"), says(f"{name}2"), END] for name in "ab"
    ]

    async def scenario(trial):
        seen = []
        async with providers(*scripts) as (_, replies), trial.leaving_no_task():
            with trial.block():
                async with llm.open_first(*replies, stagger=0) as pieces:
                    await trial.read(pieces, seen)
        name = seen[0].text[0] if seen else "a"
        trial.check([piece.text for piece in seen], [f"{name}1", f"{name}2"])

    await sweep(scenario, kind)
