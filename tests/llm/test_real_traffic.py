"""Recorded replies and the quirk cases: whole, split, and cut."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.llm.replies import DIALECTS, ERRORS, fold, load, outcome, recordings, stream, values
from tests.running import examples
from tests.support import shared
from trio_sse import llm
from trio_sse.testing import Cut


def splits(body, seed):
    chance = random.Random(seed)
    points = [0, *sorted(chance.sample(range(len(body)), min(len(body), 40))), len(body)]
    return [body[points[n] : points[n + 1]] for n in range(len(points) - 1)]


async def check(dialect, body, expected):
    assert outcome(fold(dialect, body)) == expected
    assert outcome(fold(dialect, *(body[n : n + 1] for n in range(len(body))))) == expected
    assert (
        outcome(fold(dialect, b"\xef\xbb\xbf" + b"\r\n".join(body.splitlines()) + b"\r\n"))
        == expected
    )
    for seed in range(3):
        pieces, end = await stream(dialect, splits(body, seed))
        reply = getattr(end, "reply", end)
        assert values(reply, ERRORS.get(type(end))) == expected
        for kind, whole in (llm.Text, reply.text), (llm.Reasoning, reply.reasoning):
            assert "".join(piece.text for piece in pieces if type(piece) is kind) == whole
        if not expected["error"]:
            assert [piece for piece in pieces if type(piece) is llm.ToolCall] == reply.tool_calls
        json.dumps(reply.message, ensure_ascii=False, allow_nan=False).encode()


@pytest.mark.parametrize("name", recordings())
async def test_recording(name):
    await check(*load(name))


@pytest.mark.parametrize("number", range(48))
async def test_case(number):
    case = json.loads(shared("cases/llm.json").read_bytes())[number]
    await check(DIALECTS[case["dialect"]], case["stream"].encode(), case["expected"])


def reached_the_end(dialect, sent):
    """Judged apart from the dialects, from the whole payloads in what was sent."""
    for line in sent.decode(errors="replace").splitlines():
        text = line.removeprefix("data:").strip()
        try:
            payload = json.loads(text)
        except ValueError:
            payload = text
        match dialect.__name__, payload:
            case (
                ("OpenAIChat", "[DONE]" | {"choices": [{"finish_reason": str()}, *_]})
                | ("OpenAIResponses", {"type": "response.completed" | "response.incomplete"})
                | ("Anthropic", {"type": "message_stop"})
                | ("Gemini", {"candidates": [{"finishReason": str()}]})
                | ("Ollama", {"done": True})
            ):
                return True
    return False


@pytest.mark.parametrize("name", recordings())
@settings(max_examples=examples(25))
@given(data=st.data())
async def test_a_cut_at_any_byte_is_never_silent(name, data):
    dialect, body, expected = load(name)
    cut = len(body) - data.draw(st.integers(1, min(len(body), 900)) | st.integers(1, len(body)))
    for ending in [], [Cut()]:
        pieces, end = await stream(dialect, [body[:cut], *ending])
        if isinstance(end, llm.ProviderError):
            assert expected["error"] == "provider"
        elif not isinstance(end, llm.Truncated):
            assert reached_the_end(dialect, body[:cut])
        reply = getattr(end, "reply", end)
        assert expected["text"].startswith(reply.text)
        handed_over = [piece for piece in pieces if type(piece) is llm.ToolCall]
        for call in [*handed_over, *(call for call in reply.tool_calls if call.complete)]:
            assert {"id": call.id, "name": call.name, "arguments": call.arguments} in expected[
                "tool_calls"
            ]
