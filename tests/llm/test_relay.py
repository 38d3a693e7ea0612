"""Any provider's reply, written as any other's: read back by our dialects and by the SDKs."""

import contextlib
import json

import anthropic
import ollama
import openai
import pytest
import trio
from google import genai

from tests.llm.replies import DIALECTS, chat, fold, load, recordings, sse
from tests.running import repetition
from tests.support import WEB_SERVERS, asgi_client
from tests.testing import test_fakes as sdks
from tests.testing.test_fakes import ALL, ARGUMENTS, CONTENT, TEXT, THOUGHT
from trio_sse import llm
from trio_sse.server import EventResponse, relay
from trio_sse.testing import ScriptedServer, Stall, Status, fake_reply

SECRET = "sk-secret"
TAKE_OBJECTS = llm.Anthropic, llm.Gemini, llm.Ollama
COUNTS = {
    llm.Gemini: ("input", "output", "cached", "reasoning"),
    llm.Ollama: ("input", "output"),
}
SDKS = {
    llm.OpenAIChat: (sdks.by_openai_chat, openai.APIError),
    llm.OpenAIResponses: (sdks.by_openai_responses, openai.APIError),
    llm.Anthropic: (sdks.by_anthropic, anthropic.APIError),
    llm.Gemini: (sdks.by_gemini, genai.errors.APIError),
    llm.Ollama: (sdks.by_ollama, ollama.ResponseError),
}


@contextlib.asynccontextmanager
async def gateway(source, to, *scripts, ping=None, **options):
    upstream = ScriptedServer(*scripts)

    def respond():
        reply = llm.open_reply(upstream.url, source, client=client, json={}, **options)
        return EventResponse(relay(reply, to=to), ping=ping)

    async with upstream.client() as client:
        yield respond


async def relayed(source, to, script, **options):
    async with gateway(source, to, script, **options) as respond, asgi_client(respond) as client:
        response = await client.post("/")
    assert response.headers["content-type"] == to.decoder().media_type
    return response.content


def result_of(dialect, body):
    try:
        return fold(dialect, body).result(), None
    except llm.ReplyError as error:
        return error.reply, error


@pytest.mark.parametrize("to", ALL)
@pytest.mark.parametrize("name", recordings())
async def test_every_recording_in_every_dialect(name, to):
    source, body, _ = load(name)
    sent, failed = result_of(source, body)
    got, error = result_of(to, await relayed(source, to, [body]))
    assert (got.text, got.reasoning) == (sent.text, sent.reasoning)

    calls = [call for call in sent.tool_calls if call.complete or to not in TAKE_OBJECTS]
    malformed = calls != sent.tool_calls and sent.ending != "length"
    if failed or malformed or (to is llm.Ollama and sent.refusal):
        assert type(error) is llm.ProviderError
        return
    assert error is None
    assert [(c.name, c.arguments, c.complete) for c in got.tool_calls] == [
        (c.name, c.arguments, c.complete) for c in calls
    ]
    assert all(a.id == b.id for a, b in zip(calls, got.tool_calls, strict=True) if a.id)
    assert (got.ending, got.refusal, got.model) == (sent.ending, sent.refusal, sent.model)
    for count in COUNTS.get(to, ("input", "output", "cached", "cache_written", "reasoning")):
        assert (getattr(got.usage, count) or 0) == (getattr(sent.usage, count) or 0), count


@pytest.mark.parametrize("to", ALL)
async def test_streamed_arguments_are_written_once(to):
    script = fake_reply(llm.Anthropic, **CONTENT)
    reply = fold(to, await relayed(llm.Anthropic, to, script, partial=True)).result()
    assert [call.arguments for call in reply.tool_calls] == [ARGUMENTS]


@pytest.mark.parametrize("to", ALL)
async def test_a_custom_call_is_passed_on_or_is_an_error(to):
    call = llm.ToolCall("c", "sql", "select 1", "select 1", kind="custom")
    script = fake_reply(llm.OpenAIResponses, tool_calls=[call])
    reply, error = result_of(to, await relayed(llm.OpenAIResponses, to, script))
    if to in TAKE_OBJECTS:
        assert "cannot express" in error.message
    else:
        assert [(c.kind, c.raw_arguments) for c in reply.tool_calls] == [("custom", "select 1")]


@pytest.mark.parametrize("to", ALL)
async def test_format_characters_in_the_id_the_model_and_the_text(to):
    script = [sse({**chat("stop", content='%s "\n'), "id": "%d", "model": "100%b"}, "[DONE]")]
    reply = fold(to, await relayed(llm.OpenAIChat, to, script)).result()
    assert (reply.text, reply.model) == ('%s "\n', "100%b")


@pytest.mark.parametrize("to", ALL)
@pytest.mark.parametrize("raw", ["", '{"city": "Os'])
async def test_a_call_that_is_cut_short_never_looks_whole(raw, to):
    call = {"index": 0, "id": "c", "function": {"name": "weather", "arguments": raw}}
    script = [sse(chat(tool_calls=[call]), chat("length"), "[DONE]")]
    reply = fold(to, await relayed(llm.OpenAIChat, to, script)).result()
    assert (reply.ending, [call for call in reply.tool_calls if call.complete]) == ("length", [])


class Recanting(llm.OpenAIChat):
    def take_done(self):
        self.pieces.append(llm.Withdrawn((llm.Text("Hi"),)))
        super().take_done()


@pytest.mark.parametrize("to", [*ALL, None])
async def test_a_withdrawn_piece_is_an_error(to):
    script = [sse(chat(content="Hi"), "[DONE]")]
    async with gateway(Recanting, to, script) as respond, asgi_client(respond) as client:
        body = (await client.post("/")).content
    with pytest.raises(llm.ProviderError, match="took back"):
        fold(to or llm.Deltas, body).result()


@pytest.mark.usefixtures("one_authority")
@pytest.mark.parametrize("web_server", [WEB_SERVERS[0], *map(repetition, WEB_SERVERS[1:])])
@pytest.mark.parametrize("to", SDKS)
@pytest.mark.parametrize("source", DIALECTS.values())
async def test_the_sdks_read_a_relay_and_its_failures(source, to, web_server):
    read, raised = SDKS[to]
    head, *frames = fake_reply(source, **CONTENT)
    scripts = [
        [head, Stall(0.03), *frames[:4], Stall(0.03), *frames[4:]],  # With pings in both pauses.
        [Status(429, body=json.dumps({"error": SECRET}))],
        fake_reply(source, TEXT, error=SECRET),
        fake_reply(source, TEXT, cut=True),
    ]
    async with gateway(source, to, *scripts, ping=0.01) as respond, web_server(respond) as url:
        assert await trio.to_thread.run_sync(read, url) == (TEXT, THOUGHT, ARGUMENTS)
        for kind in "status 429", "ProviderError", "Truncated":
            with pytest.raises(raised, match=kind) as caught:
                await trio.to_thread.run_sync(read, url)
            assert SECRET not in str(caught.value)
            if kind == "status 429":
                assert (getattr(caught.value, "status_code", None) or caught.value.code) == 429
