"""The hub's contract, on both backends."""

import pytest
import trio

import trio_sse
from tests.server.hubs import names, publish, take
from tests.support import data_until_failure, hypercorn, numbered
from trio_sse import Event, EventTooLarge, SlowConsumer, delta, llm, open_stream
from trio_sse.server import Failure, TopicFinished, open_hub


async def test_a_new_subscriber_gets_only_new_events_of_its_topics(hub_url):
    async with open_hub(hub_url) as hub:
        await publish(hub, "a", "old")
        async with hub.subscribe("a", "b", "a") as events:
            await publish(hub, "c", "other")
            first = await hub.publish("a", Event("é\r\n2", "name", id="mine"))
            second = await hub.publish("b", delta("x"))
            assert await events.receive() == Event("é\n2", "name", first)
            assert await events.receive() == Event('{"text":"x"}', "delta", second)


async def test_replay_joins_the_live_feed_for_several_topics_while_publishers_run(hub_url):
    async def publisher(topic):
        for n in range(1500):
            ids.append(await hub.publish(topic, Event(f"{topic}{n}")))

    ids, seen = [], []
    async with open_hub(hub_url, history=5000) as hub, trio.open_nursery() as nursery:
        for topic in "abc":
            nursery.start_soon(publisher, topic)
        while len(seen) < 4500:
            last = seen[-1].id if seen else None
            async with hub.subscribe(*"abc", last_event_id=last, replay=True) as events:
                seen += [await events.receive() for _ in range(90)]
        async with hub.subscribe(*"abc", replay=True) as events:
            assert [await events.receive() for _ in range(4500)] == seen
    assert [event.id for event in seen] == sorted(ids, key=lambda id: int(id.split("-")[1]))


async def test_lost_history_is_a_gap(hub_url):
    async with open_hub(hub_url, history=3) as hub:
        ids = await publish(hub, "a", *range(5))
        for options, expected in [
            ({"last_event_id": ids[1]}, ["2", "3", "4"]),
            ({"last_event_id": ids[0]}, ["gap", "2", "3", "4"]),
            ({"replay": True}, ["gap", "2", "3", "4"]),
        ]:
            async with hub.subscribe("a", "quiet", **options) as events:
                assert await take(events, len(expected)) == expected


async def test_history_is_bounded_in_bytes(hub_url):
    async with open_hub(hub_url) as hub:
        await publish(hub, "a", *["x" * 10**6] * 20)
        await hub.finish("a")
        assert await names(hub.subscribe("a", replay=True)) == ["gap", *["message"] * 16, "done"]


async def test_an_idle_topic_expires(hub_url):
    async with open_hub(hub_url, ttl=0.2) as hub:
        first, _ = await publish(hub, "a", 1, 2)
        await trio.sleep(0.3)
        async with hub.subscribe("a", last_event_id=first) as before:
            await publish(hub, "a", 3)
            assert await take(before, 2) == ["gap", "3"]
        async with hub.subscribe("a", last_event_id=first) as after:
            assert await take(after, 2) == ["gap", "3"]
        async with hub.subscribe("a", replay=True) as events:
            assert await take(events, 1) == ["3"]


@pytest.mark.parametrize(
    "bad",
    [
        "x",
        "{id}0000",
        "{id}" + "9" * 10**5,
        "{epoch}--1",
        "{epoch}-٣",
        "0" * 12 + "-1",
        "*\r\n",
        "{id}\n",
    ],
    ids=lambda bad: repr(bad[:20]),
)
async def test_a_bad_id_gets_a_gap_and_no_other_topics_events(bad, hub_url):
    async with open_hub(hub_url) as hub:
        (id,) = await publish(hub, "secret", "secret")
        async with hub.subscribe("a", last_event_id=bad.format(id=id, epoch=id[:12])) as events:
            gap = await events.receive()
            await publish(hub, "a", 1)
            assert (gap.event, await take(events, 1)) == ("gap", ["1"])
        async with hub.subscribe("a", last_event_id=gap.id) as events:
            assert await take(events, 1) == ["1"]


async def test_topic_names_stay_text(hub_url):
    topics = ["*", "a b\r\n", "{a}", "é", "%C3%A9", "meta", "events:*", "\0"]
    async with open_hub(hub_url) as hub:
        for topic in topics:
            async with hub.subscribe(topic, replay=True) as events:
                await hub.publish(topic, Event(repr(topic)))
                assert await take(events, 1) == [repr(topic)]


async def test_limits(hub_url):
    async with open_hub(hub_url) as hub:
        await hub.publish("t" * 512, Event("x" * 2**20))
        async with hub.subscribe(*map(str, range(100))):
            pass
        with pytest.raises(EventTooLarge):
            await hub.publish("a", Event("x" * (2**20 + 1)))
        for topics in [], [""], ["t" * 513], [*map(str, range(101))]:
            for subscribe in hub.subscribe, hub.response:
                with pytest.raises(ValueError, match="topic"):
                    subscribe(*topics)


async def test_a_slow_subscriber_is_disconnected_and_can_resume(hub_url):
    async def source(send):
        for n in range(10_000):
            await send.send(Event(str(n)))

    async with open_hub(hub_url) as hub, hub.subscribe("a") as slow, hub.subscribe("a") as quick:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hub.run, "a", source)
            assert len(await names(quick)) == 10_001
        with pytest.raises(SlowConsumer):
            async for last in slow:  # noqa: B007
                pass
        async with hub.subscribe("a", last_event_id=last.id) as rest:
            assert [event.data async for event in rest][:-1] == [
                str(n) for n in range(int(last.data) + 1, 10_000)
            ]


async def test_a_long_replay_does_not_make_a_subscriber_slow(hub_url):
    async with open_hub(hub_url, history=10_000) as hub:
        await hub.publish("a", numbered(0, 9000))  # More than Lua can unpack at once.
        async with hub.subscribe("a", replay=True) as events:
            seen = []
            for n in range(9000, 17_000, 1000):
                seen += await take(events, 2000)
                await trio.sleep(0.02)
                await hub.publish("a", numbered(n, n + 1000))
                await trio.sleep(0.02)
            seen += await take(events, 1000)
    assert seen == [str(n) for n in range(17_000)]


async def test_finishing(hub_url):
    async with open_hub(hub_url) as hub:
        live, both = hub.subscribe("a"), hub.subscribe("a", "b")
        async with live, both:
            (first,) = await publish(hub, "a", 1)
            last = await hub.finish("a", {"n": 1})
            await publish(hub, "b", 2)
            await hub.finish("b")
            assert await names(live) == ["message", "done"]
            assert await names(both) == ["message", "topic-done", "message", "done"]
        assert await names(hub.subscribe("a")) == ["done"]
        assert await names(hub.subscribe("a", last_event_id=first)) == ["done"]
        assert await names(hub.subscribe("a", last_event_id="bad")) == ["gap", "done"]
        assert await names(hub.subscribe("a", last_event_id=last)) == []
        assert await names(hub.subscribe("a", "b", last_event_id=last)) == ["message", "done"]
        with pytest.raises(TopicFinished):
            await publish(hub, "a", 3)
        with pytest.raises(TopicFinished):
            await hub.run("a", print)


@pytest.mark.parametrize("fault", ["raises", "too large", "cancelled"])
async def test_a_run_always_finishes_its_topic(fault, hub_url):
    async def source(send):
        await send.send(delta("a"))
        if fault == "raises":
            raise Failure("no")
        if fault == "too large":
            await send.send(delta("x" * 2**21))
        await trio.sleep_forever()

    async with open_hub(hub_url) as hub:
        with trio.move_on_after(0.2 if fault == "cancelled" else 20):
            await hub.run("a", source)
        assert await names(hub.subscribe("a", replay=True)) == ["delta", "error", "done"]


async def test_a_quiet_run_does_not_expire_and_is_not_run_twice(hub_url, nursery):
    async def source(send):
        await send.send(delta("a"))
        await trio.sleep(2)

    async with open_hub(hub_url, ttl=1.5) as hub, trio.open_nursery() as nursery:
        await nursery.start(hub.run, "a", source)
        with pytest.raises(TopicFinished):
            await hub.run("a", source)
        await trio.sleep(1.8)
        assert await names(hub.subscribe("a", replay=True)) == ["delta", "done"]


async def test_closing_sends_no_done(hub_url):
    async with open_hub(hub_url) as hub, hub.subscribe("a") as events:
        await publish(hub, "a", 1)
        await take(events, 1)
        hub.close()
        assert (await data_until_failure(events, trio.ClosedResourceError))[0] == []
        with pytest.raises(trio.ClosedResourceError):
            await publish(hub, "a", 2)


async def test_a_reloaded_page_gets_all_of_an_answer_and_then_204(hub_url):
    async def answer(send):
        for n in range(3000):
            await send.send(delta(f"{n} "))
        await reloaded.wait()
        return {"finish_reason": "stop"}

    reloaded = trio.Event()
    async with (
        open_hub(hub_url, history=10) as hub,
        hypercorn(hub.response("a", replay=True)) as url,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(hub.run, "a", answer)
        async with open_stream(url) as stream:
            await stream.receive()
        reloaded.set()
        reply = await llm.collect(url, llm.Deltas)
        assert (reply.text.split(), reply.finish_reason) == ([str(n) for n in range(3000)], "stop")
        async with open_stream(url) as stream:
            *_, last = [event async for event in stream]
        async with open_stream(url, last_event_id=last.id) as stream:
            assert stream.response.status_code == 204


async def test_a_client_can_resume_before_its_first_event(hub_url):
    async with open_hub(hub_url) as hub, hypercorn(hub.response("a")) as url:
        async with trio_sse.open_client() as client, client.stream("GET", url) as response:
            decoder = trio_sse.SseDecoder()
            reader = trio_sse.EventReader(None, decoder)
            with trio.move_on_after(0.2):
                await reader.read(response.aiter_bytes())
            assert "access-control-allow-origin" not in response.headers
        await publish(hub, "a", "meanwhile")
        async with open_stream(url, last_event_id=decoder.last_event_id) as stream:
            assert await take(stream, 1) == ["meanwhile"]


async def test_a_shutdown_sends_clients_elsewhere(hub_url):
    shutdown = trio.Event()
    async with open_hub(hub_url) as hub:
        (id,) = await publish(hub, "a", 1)
        async with (
            hypercorn(hub.response("a"), shutdown, graceful_timeout=60) as url,
            open_stream(url, last_event_id=id) as stream,
        ):
            shutdown.set()
            with trio.move_on_after(2):
                await stream.receive()
            assert stream.statistics().state == "reconnecting"
            assert stream.statistics().events_received == 0
