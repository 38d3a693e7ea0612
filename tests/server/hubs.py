"""Short ways to use a hub."""

import trio

from trio_sse import Event


async def publish(hub, topic, *data):
    return [await hub.publish(topic, Event(str(item))) for item in data]


async def take(events, count):
    """Return the next events' data, or their names if they have any."""
    with trio.fail_after(20):
        taken = [await anext(events) for _ in range(count)]
    return [event.data if event.event == "message" else event.event for event in taken]


async def names(events):
    async with events:
        return [event.event async for event in events]
