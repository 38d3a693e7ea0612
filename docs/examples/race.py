"""Ask several providers at once, keep the first whole answer, and hang up on the rest.

Usage: API_KEY_1=... API_KEY_2=... python race.py BASE_URL=MODEL BASE_URL=MODEL ...
"""

import os
import sys

import trio

import trio_sse
from trio_sse import llm

MESSAGES = [{"role": "user", "content": "Why is the sky blue?"}]


async def ask(base_url, model, key, race):
    try:
        reply = await llm.collect(
            f"{base_url}/chat/completions",
            llm.OpenAIChat,
            headers={"authorization": f"Bearer {key}"},
            json={"model": model, "stream": True, "messages": MESSAGES},
        )
    except trio_sse.StreamError as error:
        print("out of the race:", error)
    else:
        if not race.cancel_called:
            print(f"{base_url} won: {reply.text}")
            race.cancel()  # Closes the other connections, so those providers stop generating.


async def main(*entrants):
    async with trio.open_nursery() as nursery:
        for number, entrant in enumerate(entrants, 1):
            key = os.getenv(f"API_KEY_{number}")
            nursery.start_soon(ask, *entrant.split("=", 1), key, nursery.cancel_scope)


trio.run(main, *sys.argv[1:])
