"""Print an answer as it arrives, from any server that speaks OpenAI's chat API.

Usage: API_KEY=... python answer.py https://api.openai.com/v1 MODEL QUESTION
"""

import os
import sys

import trio

from trio_sse import llm


async def main(base_url, model, question):
    async with llm.open_reply(
        f"{base_url}/chat/completions",
        llm.OpenAIChat,
        headers={"authorization": f"Bearer {os.getenv('API_KEY')}"},
        json={"model": model, "stream": True, "messages": [{"role": "user", "content": question}]},
    ) as pieces:
        async for piece in pieces:
            if isinstance(piece, llm.Text):
                print(piece.text, end="", flush=True)
        print(pieces.result().refusal or "")


trio.run(main, *sys.argv[1:])
