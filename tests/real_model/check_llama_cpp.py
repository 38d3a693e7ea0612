"""Replies from llama.cpp's server, with a real model. `nox -s real_model` runs this."""

import os
import sys
import time

import httpx
import openai
import pytest
import trio

from tests.support import ROOT, free_port, serving
from trio_sse import llm

# For each dialect: its path, its names for the prompt and the limit, and an unstreamed text.
APIS = {
    llm.OpenAIChat: (
        "/v1/chat/completions",
        "messages",
        "max_tokens",
        lambda body: body["choices"][0]["message"]["content"],
    ),
    llm.Anthropic: (
        "/v1/messages",
        "messages",
        "max_tokens",
        lambda body: body["content"][0]["text"],
    ),
    llm.OpenAIResponses: (
        "/v1/responses",
        "input",
        "max_output_tokens",
        lambda body: body["output"][0]["content"][0]["text"],
    ),
}


@pytest.fixture(scope="module")
def server():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [
        os.environ["LLAMA_SERVER"],
        *("--model", os.environ["LLAMA_MODEL"], "--host", "127.0.0.1", "--port", str(port)),
        *("--threads", "1", "--parallel", "1", "--ctx-size", "8192", "--slots"),
        "--no-cache-prompt",  # A cached prompt rounds differently, which can change the answer.
    ]
    with serving(command, port):
        # It listens before it has loaded the model.
        while httpx.get(f"{url}/health", trust_env=False).status_code == 503:
            time.sleep(0.1)
        yield url


@pytest.fixture
async def plain(server):
    """A stock client, so that what we compare with owes nothing to this package."""
    async with httpx.AsyncClient(base_url=server, timeout=60) as client:
        yield client


@pytest.fixture(params=APIS, ids=lambda dialect: dialect.__name__)
def dialect(request, server):
    path = APIS[request.param][0]
    if httpx.post(server + path, json={}, trust_env=False).status_code == 404:
        pytest.skip(f"this llama-server has no {path}")
    return request.param


def ask(dialect, prompt, limit):
    path, prompt_key, limit_key, _ = APIS[dialect]
    turns = [{"role": "user", "content": prompt}]
    return path, {prompt_key: turns, limit_key: limit, "temperature": 0}


async def slot_of(plain):
    """Return whether the only slot is busy, and how many tokens it made for its last request."""
    [slot] = (await plain.get("/slots")).raise_for_status().json()
    progress = slot["next_token"]
    if isinstance(progress, list):  # Older servers give the bare object.
        [progress] = progress
    return slot["is_processing"], progress["n_decoded"]


@pytest.mark.parametrize(
    "prompt",
    # The second answer has line breaks and characters that span tokens, and meets the limit.
    ["What is the capital of France?", "Describe Paris, with emoji."],
    ids=["short", "long"],
)
async def test_streamed_text_equals_unstreamed_text(server, plain, dialect, prompt):
    path, request = ask(dialect, prompt, 70)
    text_of = APIS[dialect][-1]
    expected = text_of((await plain.post(path, json=request)).raise_for_status().json())
    print(ascii(expected))
    assert "Paris" in expected

    request["stream"] = True
    reply = await llm.collect(server + path, dialect, json=request)
    assert reply.text == expected

    async with llm.open_reply(server + path, dialect, json=request) as pieces:
        texts = [piece.text async for piece in pieces]
        assert pieces.result().text == expected
    assert "".join(texts) == expected
    assert len(texts) > 1


async def test_hanging_up_frees_the_slot(server, plain, dialect):
    limit = 8000
    path, request = ask(dialect, "Tell me a long story.", limit)
    # With the end token banned, only the limit or the hang-up can stop the answer.
    request |= {"stream": True, "ignore_eos": True}

    async with llm.open_reply(server + path, dialect, json=request) as pieces:
        for _ in range(10):
            await anext(pieces)
        busy, before = await slot_of(plain)
        assert busy
        left = trio.current_time()

    with trio.fail_after(5):
        while busy:
            await trio.sleep(0.01)
            busy, after = await slot_of(plain)
    print(f"free {trio.current_time() - left:.2f} s after token {before}, at token {after}")
    assert after < limit / 10


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # The SDK's own.
async def test_the_gateway_example_falls_back_and_relays_the_answer(server, plain, tmp_path):
    path, request = ask(llm.OpenAIChat, "Describe Paris, with emoji.", 70)
    expected = (await plain.post(path, json=request)).raise_for_status().json()
    port, log = free_port(), tmp_path / "log"
    providers = f"{server}/missing=gone", f"{server}/v1=small"
    command = [sys.executable, "-u", ROOT / "docs/examples/gateway.py", f"127.0.0.1:{port}"]
    with (
        log.open("w") as output,
        serving([*command, *providers], port, stdout=output, stderr=output),
    ):
        async with (
            openai.AsyncOpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="key") as sdk,
            sdk.chat.completions.stream(model="any", **request) as chunks,
        ):
            async for _ in chunks:
                pass
            answer = chunks.current_completion_snapshot
    assert answer.choices[0].message.content == expected["choices"][0]["message"]["content"]
    assert answer.choices[0].finish_reason == expected["choices"][0]["finish_reason"]
    assert answer.usage.completion_tokens == expected["usage"]["completion_tokens"]
    assert str(answer.usage.completion_tokens) in log.read_text()
