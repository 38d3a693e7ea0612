"""Where a Chat reply's usage goes: most clients read `choices[0]` of every chunk."""

import json

from trio_sse import llm, open_stream
from trio_sse.server import EventResponse, relay
from trio_sse.testing import ScriptedServer, body_of, fake_reply, open_asgi_client


async def test_every_relayed_chunk_has_a_choice_though_a_fake_keeps_the_trap():
    fake = fake_reply(llm.OpenAIChat, "one two", usage=llm.Usage(input=3, output=2))
    assert b'"choices":[]' in body_of(fake)
    upstream = ScriptedServer(fake)
    async with upstream.client() as client:
        reply = llm.open_reply(upstream.url, llm.OpenAIChat, client=client, json={})
        async with (
            open_asgi_client(EventResponse(relay(reply, to=llm.OpenAIChat))) as gateway,
            open_stream(upstream.url, client=gateway) as stream,
        ):
            *chunks, _ = [event.data async for event in stream]
    assert all(json.loads(chunk)["choices"] for chunk in chunks)
    assert json.loads(chunks[-1])["usage"]["total_tokens"] == 5
