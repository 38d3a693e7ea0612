"""Our dialects read the fakes back, and so do the vendors' SDKs, over a real socket."""

import json

import anthropic
import ollama
import openai
import pytest
from google import genai

from tests.llm.replies import DIALECTS, stream
from trio_sse import llm
from trio_sse.testing import fake_reply

TEXT, THOUGHT, ARGUMENTS = " Héllo,\n\nworld 🙂 ", "Let me see.", {"city": "Zürich", "days": [1, 2]}
CONTENT = {"text": TEXT, "reasoning": THOUGHT, "tool_calls": [("weather", ARGUMENTS)]}
ALL = [*DIALECTS.values(), llm.Deltas]


@pytest.mark.parametrize("dialect", ALL)
async def test_read_back(dialect):
    _, reply = await stream(dialect, fake_reply(dialect, **CONTENT))
    assert (reply.text, reply.reasoning) == (TEXT, THOUGHT)
    assert [(c.id, c.name, c.arguments) for c in reply.tool_calls] == [
        ("call_1", "weather", ARGUMENTS)
    ]
    assert reply.finish_reason
    assert reply.output_tokens


@pytest.mark.parametrize("dialect", ALL)
async def test_an_error_or_a_cut(dialect):
    _, error = await stream(dialect, fake_reply(dialect, TEXT, error="busy"))
    assert (error.message, error.reply.text) == ("busy", TEXT)
    _, error = await stream(dialect, fake_reply(dialect, TEXT, cut=True))
    assert (type(error), error.reply.text) == (llm.Truncated, TEXT)


@pytest.mark.parametrize("dialect", ALL)
async def test_the_usage_and_the_ending(dialect):
    usage = llm.Usage(input=90, cached=60, output=30, reasoning=20)
    _, reply = await stream(dialect, fake_reply(dialect, TEXT, usage=usage, ending="length"))
    assert (reply.ending, reply.usage.input, reply.usage.output) == ("length", 90, 30)
    if dialect is not llm.Ollama:
        assert (reply.usage.cached, reply.usage.reasoning) == (60, 20)


def strict(sdk, url):
    return sdk(api_key="key", base_url=url, max_retries=0, _strict_response_validation=True)


def by_openai_chat(url):
    with (
        strict(openai.OpenAI, url) as sdk,
        sdk.chat.completions.stream(model="m", messages=[]) as s,
    ):
        message = s.get_final_completion().choices[0].message
    return (
        message.content,
        message.reasoning_content,
        json.loads(message.tool_calls[0].function.arguments),
    )


def by_openai_responses(url):
    with strict(openai.OpenAI, url) as sdk, sdk.responses.stream(model="m", input="") as s:
        thought, message, call = s.get_final_response().output
    return message.content[0].text, thought.summary[0].text, json.loads(call.arguments)


def by_anthropic(url):
    request = {"model": "m", "max_tokens": 9, "messages": []}
    with strict(anthropic.Anthropic, url) as sdk, sdk.messages.stream(**request) as s:
        thought, text, call = s.get_final_message().content
    return text.text, thought.thinking, call.input


def by_gemini(url):
    with genai.Client(api_key="key", http_options={"base_url": url}) as sdk:
        chunks = list(sdk.models.generate_content_stream(model="m", contents="hi"))
    parts = [part for chunk in chunks for part in chunk.parts]
    texts = ("".join(p.text or "" for p in parts if bool(p.thought) is t) for t in (False, True))
    return *texts, parts[-2].function_call.args


def by_ollama(url):
    with ollama.Client(url) as sdk:
        messages = [chunk.message for chunk in sdk.chat("m", stream=True)]
    texts = (
        "".join(m[field] or "" for m in messages if field in m) for field in ("content", "thinking")
    )
    return *texts, messages[-2].tool_calls[0].function.arguments


@pytest.mark.usefixtures("one_authority")
@pytest.mark.parametrize(
    ("dialect", "read", "raised"),
    [
        (llm.OpenAIChat, by_openai_chat, openai.APIError),
        (llm.OpenAIResponses, by_openai_responses, openai.APIError),
        (llm.Anthropic, by_anthropic, anthropic.APIError),
        (llm.Gemini, by_gemini, genai.errors.APIError),
        (llm.Ollama, by_ollama, ollama.ResponseError),
    ],
)
def test_the_vendors_sdk_accepts_it(dialect, read, raised, sse_live_server):
    server = sse_live_server(
        fake_reply(dialect, **CONTENT), fake_reply(dialect, TEXT, error="busy")
    )
    assert read(server.url) == (TEXT, THOUGHT, ARGUMENTS)
    with pytest.raises(raised, match="busy"):
        read(server.url)
