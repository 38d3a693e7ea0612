"""The work that many subscribers and many topics cause, counted rather than timed."""

import random
import re

import trio

from tests.server.conftest import wait_while
from tests.server.hubs import publish, take
from trio_sse.server import open_hub


def counted(redis, pattern):
    return int(re.search(rf"{pattern}(\d+)", redis.ask("INFO all"))[1])


async def test_a_crowd_joins_and_recovers_in_few_commands(redis):
    async def follow(topic):
        async with hub.subscribe(topic, last_event_id=start) as events:
            assert await take(events, 1) == ["before"]
            joined.append(topic)
            assert await take(events, 1) == ["after"]

    topics, joined = [str(n) for n in range(500)], []
    async with open_hub(redis.url) as hub, trio.open_nursery() as nursery:
        (start,) = await publish(hub, "other", 1)
        for topic in topics:
            await publish(hub, topic, "before")
        redis.ask("CONFIG RESETSTAT")
        for topic in topics:
            nursery.start_soon(follow, topic)
        await wait_while(lambda: len(joined) < len(topics))
        redis.ask("CLIENT KILL TYPE pubsub")
        await wait_while(lambda: "topic:" not in redis.ask("PUBSUB CHANNELS"))
        assert counted(redis, "cmdstat_subscribe:calls=") < 50
        assert counted(redis, "cmdstat_evalsha:calls=") < 100
        for topic in topics:
            await publish(hub, topic, "after")


async def fill_100_topics(hub):
    topics, chance = [str(n) for n in range(100)], random.Random(1)
    for start in range(0, 12_000, 3):
        frames = b"".join(b"data: %0200d\n\n" % n for n in range(start, start + 3))
        await hub.publish(chance.choice(topics), frames)
    return topics


async def test_a_replay_of_100_topics_is_in_order(hub_url):
    async with open_hub(hub_url) as hub:
        topics = await fill_100_topics(hub)
        async with hub.subscribe(*topics, replay=True) as events:
            assert list(map(int, await take(events, 12_000))) == list(range(12_000))


async def test_a_replay_of_100_topics_fetches_each_event_about_once(redis):
    async with open_hub(redis.url) as hub:
        topics = await fill_100_topics(hub)
        redis.ask("CONFIG RESETSTAT")
        async with hub.subscribe(*topics, replay=True) as events:
            await take(events, 12_000)
    assert counted(redis, "total_net_output_bytes:") < 1.5 * 12_000 * 230
