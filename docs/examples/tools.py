"""A tool-calling loop.

Usage: API_KEY=... python tools.py https://api.openai.com/v1 MODEL
"""

import os
import sys

import trio

import trio_sse
from trio_sse import llm

NUMBERS = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": NUMBERS}}]


def run_tool(call):
    print(call.name, call.arguments)
    match call.name, call.arguments:
        case "add", {"a": int() | float() as a, "b": int() | float() as b}:
            return str(a + b)
    return "That is not a valid call."


async def main(base_url, model):
    messages = [{"role": "user", "content": "What is 2 + 3?"}]
    headers = {"authorization": f"Bearer {os.getenv('API_KEY')}"}
    async with trio_sse.open_client(base_url=base_url, headers=headers) as client:
        for _ in range(10):
            request = {"model": model, "stream": True, "messages": messages, "tools": TOOLS}
            reply = await llm.collect(
                "/chat/completions", llm.OpenAIChat, client=client, json=request
            )
            if not reply.tool_calls:
                print(reply.refusal or reply.text)
                return
            messages.append(reply.message)
            for call in reply.tool_calls:
                messages.append(
                    {"role": "tool", "tool_call_id": call.id, "content": run_tool(call)}
                )


trio.run(main, *sys.argv[1:])
