"""Model replies over a real socket, beside the vendors' SDKs on Trio: CPU time per token."""

import time

import trio

from .harness import heading, measure, medians, row

REQUEST = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}


def collect(client, dialect):
    from trio_sse import llm

    async def ask(url):
        reply = await llm.collect(url, getattr(llm, dialect), client=client, json=REQUEST)
        return reply.text or reply.tool_calls[0].arguments

    return ask


def open_reply(client, dialect):
    from trio_sse import llm

    async def ask(url):
        async with llm.open_reply(
            url, getattr(llm, dialect), client=client, json=REQUEST
        ) as pieces:
            async for _ in pieces:
                pass
            return pieces.result().text or pieces.result().tool_calls[0].arguments

    return ask


def sdk_client(dialect, url):
    if dialect == "Anthropic":
        from anthropic import AsyncAnthropic as Client
    else:
        from openai import AsyncOpenAI as Client
    return Client(api_key="key", base_url=url, max_retries=0, timeout=600)


def by_hand(client, dialect):
    async def ask(url):
        client.base_url, parts = url, []
        if dialect == "Anthropic":
            async for event in await client.messages.create(**REQUEST, stream=True):
                if event.type == "content_block_delta":
                    parts.append(getattr(event.delta, "text", None) or event.delta.partial_json)
        else:
            async for chunk in await client.chat.completions.create(**REQUEST, stream=True):
                delta = chunk.choices[0].delta
                parts.append(
                    delta.tool_calls[0].function.arguments
                    if delta.tool_calls
                    else delta.content or ""
                )
        return "".join(parts)

    return ask


def helper(client, dialect):
    async def ask(url):
        client.base_url = url
        api = client.messages if dialect == "Anthropic" else client.chat.completions
        async with api.stream(**REQUEST) as stream:
            async for event in stream:
                last = event
            return last

    return ask


async def cost(contender, dialect, warm_up, url, replies, tokens):
    async def one(url):
        assert await ask(url)

    if contender in ("collect", "open_reply"):
        import trio_sse

        client = trio_sse.open_client()
    else:
        client = sdk_client(dialect, url)
    async with client:
        ask = globals()[contender](client, dialect)
        await one(warm_up)
        start = time.process_time()
        async with trio.open_nursery() as nursery:
            for _ in range(replies):
                nursery.start_soon(one, url)
        return (time.process_time() - start) / replies / tokens * 1e6


def costs(url, contenders, dialect, kind, tokens, replies=1):
    shape = f"reply-{dialect}-{kind}"

    def one(contender):
        target = url("flood", shape=shape, count=tokens)
        if replies > 1:
            target = url("paced", shape=shape, count=tokens, rate=50, streams=replies)
        warm_up = url("flood", shape=shape, count=10)
        return measure(cost, contender, dialect, warm_up, target, replies, tokens)

    return medians(one, contenders)


def against_sdks(url):
    contenders = ["collect", "open_reply", "by_hand", "helper"]
    heading(
        "Replies: µs per token",
        "`collect`",
        "`open_reply`",
        "the SDK, joined by hand",
        "its `.stream()`",
    )
    for dialect in "OpenAIChat", "Anthropic":
        row(f"{dialect}, 5,000 tokens", costs(url, contenders, dialect, "text", 5000))
        row(f"{dialect}, 100 tokens", costs(url, contenders, dialect, "text", 100))
        row(f"{dialect}, 200 at 50 a second", costs(url, contenders, dialect, "text", 100, 200))


def dialects(url):
    contenders = ["collect", "open_reply"]
    heading("Every dialect: µs per token", "`collect`", "`open_reply`")
    for dialect in "OpenAIChat", "OpenAIResponses", "Anthropic", "Gemini", "Ollama", "Deltas":
        row(dialect, costs(url, contenders, dialect, "text", 50_000))
    for dialect in "OpenAIChat", "Anthropic":
        row(
            f"{dialect}, 1 MB of arguments by 9 bytes",
            costs(url, contenders, dialect, "tool", 111_000),
        )


TABLES = [against_sdks, dialects]
