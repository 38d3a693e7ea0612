"""`reply.message` holds what the vendors' own SDKs put together from the same recordings."""

import json

import anthropic
import httpx
import httpx2
import ollama
import openai
import pytest
from google import genai

from tests.llm.replies import fold, load, recordings

# The SDKs' models warn about other vendors' fields.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def answering(body, http=httpx2):
    response = http.Response(200, headers={"content-type": "text/event-stream"}, content=body)
    return http.MockTransport(lambda request: response)


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def ours_and_client(name, sdk):
    dialect, body, _ = load(name)
    client = sdk(api_key="key", http_client=httpx2.Client(transport=answering(body)))
    return fold(dialect, body).result().message, client


@pytest.mark.parametrize(
    "name", [name for name in recordings("anthropic") if "trailing" not in name]
)
def test_anthropic(name):
    """The SDK cannot read the recording with a trailing [DONE]."""
    message, client = ours_and_client(name, anthropic.Anthropic)
    with client.beta.messages.stream(model="m", max_tokens=1, messages=[]) as stream:
        theirs = [block.to_dict() for block in stream.get_final_message().content]
    assert without_nulls(message) == {"role": "assistant", "content": without_nulls(theirs)}


@pytest.mark.parametrize(
    "name",
    ["openai-parallel-tools", "openai-refusal", "openai-three-choices", "deepseek-reasoning-tool"],
)
def test_openai_chat(name):
    message, client = ours_and_client(f"recordings/openai_chat/{name}.sse", openai.OpenAI)
    with client.chat.completions.stream(model="m", messages=[]) as stream:
        theirs = without_nulls(stream.get_final_completion().choices[0].message.to_dict())
    for call in theirs.get("tool_calls", []):
        del call["index"]
    expected = {key: value for key, value in theirs.items() if value}
    if "tool_calls" not in expected:  # The SDK has a null here, which the API would refuse.
        expected.setdefault("content", "")
    assert without_nulls(message) == expected


@pytest.mark.parametrize("name", recordings("openai_responses"))
def test_openai_responses(name):
    message, client = ours_and_client(name, openai.OpenAI)
    *_, last = client.responses.create(model="m", input="", stream=True)
    assert message == [item.to_dict() for item in last.response.output]


@pytest.mark.usefixtures("one_authority")
@pytest.mark.parametrize("name", recordings("gemini"))
def test_gemini(name):
    dialect, body, _ = load(name)
    options = {"httpx_client": httpx.Client(transport=answering(body, httpx))}
    with genai.Client(api_key="key", http_options=options) as client:
        chunks = list(client.models.generate_content_stream(model="m", contents="hi"))
    theirs = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    content = json.dumps(fold(dialect, body).result().message)
    ours = genai.types.Content.model_validate_json(content).parts

    def summary(parts):
        """The SDK keeps every fragment of text as a part; we join those without a signature."""
        texts = [
            "".join(p.text or "" for p in parts if bool(p.thought) is t) for t in (False, True)
        ]
        return texts, [part for part in parts if part.thought_signature or part.text is None]

    assert summary(ours) == summary(theirs)


@pytest.mark.parametrize("name", [name for name in recordings("ollama") if "generate" not in name])
def test_ollama(name):
    dialect, body, _ = load(name)
    chunks = list(ollama.Client(transport=answering(body, httpx)).chat("m", stream=True))
    ours = ollama.Message(**fold(dialect, body).result().message)
    assert ours.content == "".join(chunk.message.content for chunk in chunks)
    assert (ours.thinking or "") == "".join(chunk.message.thinking or "" for chunk in chunks)
    assert (ours.tool_calls or []) == [call for c in chunks for call in c.message.tool_calls or []]
