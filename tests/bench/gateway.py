"""A whole gateway, from a provider's socket to a client's: the gateway's CPU time per token."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import tempfile

import trio

import trio_sse
from tests.support import free_port, serving
from trio_sse import llm

from .harness import cpu_seconds, heading, medians, row
from .serving import TRIO, Server
from .shapes import WORDS

KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM will not start without one.
REQUEST = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "hi"}]}


@contextlib.contextmanager
def in_process(app, server, upstream):
    with Server(app, server, upstream=upstream) as running:
        yield running.address[1], running.process.pid


@contextlib.contextmanager
def litellm(upstream):
    model = {"model": "openai/m", "api_base": upstream, "api_key": "key"}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        json.dump({"model_list": [{"model_name": "m", "litellm_params": model}]}, config)
        config.flush()
        port = free_port()
        command = ["litellm", "--config", config.name, "--host", "127.0.0.1", "--port", str(port)]
        offline = {**os.environ, "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": KEY}
        quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        with serving([*command, "--telemetry", "False"], port, env=offline, **quiet) as process:
            yield port, process.pid


async def load(port, pid, replies, tokens):
    async def ask():
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        reply = await llm.collect(url, llm.OpenAIChat, client=client, json=REQUEST)
        assert reply.text == "".join(WORDS[n % 10] for n in range(tokens))

    # Each reply starts as it arrives, as a gateway may not open all its connections at once.
    async with trio_sse.open_client(headers={"authorization": f"Bearer {KEY}"}) as client:
        for count in 1, replies:  # The first warms up.
            start = cpu_seconds(pid)
            with trio.fail_after(120):
                async with trio.open_nursery() as nursery:
                    for _ in range(count):
                        nursery.start_soon(ask)
        return (cpu_seconds(pid) - start) / replies / tokens * 1e6


def gateways(url):
    contenders = {
        "ours, `serve`": lambda upstream: in_process("gateway", "serve", upstream),
        "ours, Hypercorn": lambda upstream: in_process("gateway", TRIO, upstream),
        "openai SDK, uvicorn": lambda upstream: in_process("sdk_gateway", "uvicorn", upstream),
    }
    if shutil.which("litellm"):  # It needs an environment of its own: `uv tool install`.
        contenders["LiteLLM"] = litellm
    heading("A gateway: µs per token", *contenders)
    shape = "reply-OpenAIChat-text"
    for label, replies, tokens, upstream in [
        (
            "200 at 50 a second",
            200,
            100,
            url("paced", shape=shape, count=100, rate=50, streams=1),
        ),
        ("one at full speed", 1, 5000, url("flood", shape=shape, count=5000)),
    ]:

        def one(start, upstream=upstream, work=(replies, tokens)):
            with start(upstream) as (port, pid):
                return trio.run(load, port, pid, *work)

        row(label, medians(one, contenders.values()))


TABLES = [gateways]
