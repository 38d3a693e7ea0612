"""Follow a feed, and go on from the same place when the program is started again.

Usage: python resume.py URL
"""

import sys

import trio

import trio_sse

POSITION = trio.Path("position")


async def main(url):
    saved = await POSITION.read_text("utf-8") if await POSITION.exists() else ""
    async with trio_sse.open_stream(url, last_event_id=saved) as stream:
        async for event in stream:
            print(event.data)
            # After the work, so that a crash repeats an event rather than losing it;
            # and by a rename, so that it cannot leave half an id.
            draft = POSITION.with_suffix(".new")
            await draft.write_text(event.id, "utf-8")
            await draft.replace(POSITION)


trio.run(main, sys.argv[1])
