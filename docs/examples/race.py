"""Ask several providers at once, print the first to answer, and hang up on the rest.

Usage: API_KEY_1=... API_KEY_2=... python race.py BASE_URL=MODEL BASE_URL=MODEL ...
"""

import os
import sys

import trio

from trio_sse import llm

MESSAGES = [{"role": "user", "content": "Why is the sky blue?"}]


def ask(number, entrant):
    base_url, model = entrant.split("=", 1)
    return llm.open_reply(
        f"{base_url}/chat/completions",
        llm.OpenAIChat,
        headers={"authorization": f"Bearer {os.getenv(f'API_KEY_{number}')}"},
        json={"model": model, "stream": True, "messages": MESSAGES},
    )


async def main(*entrants):
    replies = [ask(number, entrant) for number, entrant in enumerate(entrants, 1)]
    async with llm.open_first(*replies, stagger=0) as pieces:
        print(f"{pieces.response.url} won: ", end="")
        async for piece in pieces:
            if isinstance(piece, llm.Text):
                print(piece.text, end="", flush=True)
    print()


trio.run(main, *sys.argv[1:])
