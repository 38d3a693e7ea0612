"""The hub's contract, on both backends."""

import re

import httpx
import pytest
import trio
import trio.testing

import trio_sse
from tests.server.hubs import names, publish, take
from tests.support import data_until_failure, numbered
from trio_sse import Event, EventTooLarge, SlowConsumer, comment, delta, llm, open_stream, retry
from trio_sse.server import Failure, TopicFinished, end_streams, open_hub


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


async def test_a_reloaded_page_gets_all_of_an_answer_and_then_204(hub_url, web_server):
    async def answer(send):
        for n in range(3000):
            await send.send(delta(f"{n} "))
        await reloaded.wait()
        return {"finish_reason": "stop"}

    reloaded = trio.Event()
    async with (
        open_hub(hub_url, history=10) as hub,
        web_server(hub.response("a", replay=True)) as url,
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


async def test_a_client_can_resume_before_its_first_event(hub_url, web_server):
    async with open_hub(hub_url) as hub, web_server(hub.response("a")) as url:
        async with trio_sse.open_client() as client, client.stream("GET", url) as response:
            decoder = trio_sse.SseDecoder()
            reader = trio_sse.EventReader(None, decoder)
            with trio.move_on_after(0.2):
                await reader.read(response.aiter_bytes())
            assert "access-control-allow-origin" not in response.headers
        await publish(hub, "a", "meanwhile")
        async with open_stream(url, last_event_id=decoder.last_event_id) as stream:
            assert await take(stream, 1) == ["meanwhile"]


async def test_a_shutdown_sends_clients_elsewhere(hub_url, web_server):
    shutdown = trio.Event()
    async with open_hub(hub_url) as hub:
        (id,) = await publish(hub, "a", 1)
        async with (
            web_server(hub.response("a"), shutdown, graceful_timeout=60) as url,
            open_stream(url, last_event_id=id) as stream,
        ):
            shutdown.set()
            with trio.move_on_after(0.5):
                await stream.receive()
            assert stream.statistics().state == "reconnecting"
            assert stream.statistics().events_received == 0


async def test_a_client_outlasts_shutdowns_in_a_row(autojump_clock, client_of):
    async def restart_twice():
        for _ in range(2):
            while not hub.statistics().subscribers:  # noqa: ASYNC110
                await trio.sleep(0.01)
            end_streams()
            await trio.sleep(0.01)
            assert not hub.statistics().subscribers
        await publish(hub, "a", 1)

    async with (
        open_hub() as hub,
        client_of(hub.response("a")) as client,
        open_stream(str(client.base_url), client=client) as stream,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(restart_twice)
        assert await take(stream, 1) == ["1"]


async def test_an_empty_response_ends_at_once_with_an_id_and_a_retry(autojump_clock, client_of):
    async with open_hub() as hub, client_of(hub.response("a")) as client:
        (id,) = await publish(hub, "a", 1)
        async with client.stream("GET", "/", headers={"last-event-id": id}) as response:
            end_streams()
            assert await response.aread() == f"id: {id}\n\nretry: 1000\n\n".encode()
        assert trio.current_time() == 0


async def test_a_response_that_has_no_id_to_give_is_cut(redis, web_server):
    async with open_hub(redis.url) as hub, web_server(hub.response("a")) as url:
        redis.kill()
        async with trio_sse.open_client() as client, client.stream("GET", url) as response:
            end_streams()
            with pytest.raises(httpx.TransportError):
                await response.aread()


async def test_a_shutdown_does_not_wait_for_a_slow_clients_backlog(autojump_clock):
    async def send(message):
        await trio.sleep(0.4)
        sent.append(message)

    sent = []
    async with open_hub() as hub, trio.open_nursery() as nursery:
        nursery.start_soon(hub.response("a"), {"type": "http"}, trio.sleep_forever, send)
        await trio.sleep(1)
        await publish(hub, "a", *["x" * 10**6] * 4)
        await trio.sleep(1)
        end_streams()
    assert sum(len(message.get("body", b"")) for message in sent) < 10**6
    assert sent[-1]["more_body"]


async def test_a_crowd_shares_its_reads_of_history(redis):
    def bytes_from_redis():
        return int(re.search(r"total_net_output_bytes:(\d+)", redis.ask("INFO stats"))[1])

    async def replay(after):
        async with hub.subscribe("a", last_event_id=ids[after]) as events:
            assert [(await anext(events)).id for _ in ids[after + 1 :]] == ids[after + 1 :]

    async with open_hub(redis.url) as hub:
        ids = await publish(hub, "a", *["x" * 100] * 600)
        before = bytes_from_redis()
        await replay(0)
        for_one = bytes_from_redis() - before
        async with trio.open_nursery() as nursery:
            for n in range(300):
                nursery.start_soon(replay, n % 5)
        assert bytes_from_redis() - before < 20 * for_one


async def test_a_publish_does_not_wait_for_a_crowd():
    async with open_hub() as hub:
        await hub.publish("a", numbered(0, 10))
        crowd = [hub.subscribe("a", replay=True) for _ in range(1000)]
        while not hub.statistics().events_delivered:
            await hub.publish("b", Event("x"))
        await hub.publish("b", Event("x"))
        assert hub.statistics().events_delivered < 1000 * 10 / 2
        for events in crowd:
            events.close()


async def test_a_backlog_goes_out_in_bounded_writes():
    async def send(message):
        await published.wait()
        writes.append(message.get("body", b""))

    async def publish_all():
        await trio.testing.wait_all_tasks_blocked()
        await publish(hub, "a", *data)
        await hub.finish("a")
        await trio.testing.wait_all_tasks_blocked()
        published.set()

    data = [str(n) * size for n, size in enumerate([10, 10**6, 10, 10**5, 10**5, 10**6])]
    writes, published = [], trio.Event()
    async with open_hub() as hub, trio.open_nursery() as nursery:
        nursery.start_soon(publish_all)
        await hub.response("a")({"type": "http"}, trio.sleep_forever, send)
    assert max(map(len, writes)) == 128 * 1024
    events = trio_sse.SseDecoder().push_bytes(b"".join(writes))
    assert [event.data for event in events] == [*data, "{}"]


async def test_a_burst_goes_out_in_one_write(autojump_clock):
    async def send(message):
        writes.append(message.get("body", b"").count(b"data: "))

    writes = []
    async with open_hub() as hub, trio.open_nursery() as nursery:
        response = hub.response("a", lifetime=2)
        nursery.start_soon(response, {"type": "http"}, trio.sleep_forever, send)
        await trio.sleep(1)
        await publish(hub, "a", *range(100))
    assert max(writes) == 100


async def test_an_event_on_several_topics_comes_once_and_names_a_topic(hub_url):
    async with open_hub(hub_url) as hub, hub.subscribe("c", "b") as live:
        id = await hub.publish(["c", "a", "b", "a"], numbered(0, 2))
        await publish(hub, "c", 2)
        for events in live, hub.subscribe("c", "b", replay=True):
            async with events:
                got = [await events.receive() for _ in range(3)]
            assert [(e.data, e.topic) for e in got] == [("0", "b"), ("1", "b"), ("2", "c")]
        async with hub.subscribe("a", latest=True) as events:
            event = await events.receive()
        assert (event.id, event.topic) == (id, "a")
        assert {Event("1", id=id)} == {event} == {got[1]}
        assert Event("2", id=id) != event


async def test_several_topics_are_refused_as_a_whole(hub_url):
    async with open_hub(hub_url) as hub:
        await hub.finish("b")
        with pytest.raises(TopicFinished):
            await hub.publish(["a", "b"], Event("x"))
        for topics in [], ["a", ""], ["a", 1], None, [*map(str, range(101))]:
            with pytest.raises(ValueError, match="topic"):
                await hub.publish(topics, Event("x"))
        with pytest.raises(ValueError, match="one topic"):
            await hub.publish(["a", "c"], trio_sse.done({}))
        await hub.finish("a")
        assert await names(hub.subscribe("a", replay=True)) == ["done"]


@pytest.mark.parametrize(
    ("data", "fields"),
    [
        ('{"n":1}', {"n": 1}),
        ('{"topic":1}', {"data": {"topic": 1}}),
        ("[1]", {"data": [1]}),
        ("no", {"data": "no"}),
    ],
)
async def test_topic_done_names_its_topic(data, fields):
    async with open_hub() as hub, hub.subscribe("a", "b") as events:
        id = await hub.publish("b", Event(data, "done"))
        event = await events.receive()
    assert (event.event, event.id, event.topic) == ("topic-done", id, "b")
    assert event.json() == {**fields, "topic": "b"}


async def test_latest_starts_with_each_topics_newest_event(hub_url):
    async with open_hub(hub_url) as hub:
        first, _ = await publish(hub, "b", "b1", "b2")
        await publish(hub, "a", "a1", "a2")
        await hub.publish("a", comment("not an event") * 300)
        async with hub.subscribe("a", "b", "empty", latest=True) as events:
            await publish(hub, "b", "b3")
            assert await take(events, 3) == ["b2", "a2", "b3"]
        async with hub.subscribe("a", "b", latest=True, last_event_id=first) as events:
            assert await take(events, 2) == ["b2", "a1"]
        async with hub.subscribe("a", latest=True, last_event_id="bad") as events:
            assert await take(events, 2) == ["gap", "a2"]
        await hub.finish("a")
        await hub.finish("b")
        assert await names(hub.subscribe("a", "b", latest=True)) == ["topic-done", "done"]


async def test_the_header_counts_before_the_routes_id(autojump_clock, client_of):
    async with open_hub() as hub:
        ids = await publish(hub, "a", 1, 2, 3)
        async with client_of(hub.response("a", last_event_id=ids[0], lifetime=1)) as client:
            plain = await client.get("/")
            resumed = await client.get("/", headers={"last-event-id": ids[1]})
    assert re.findall("id: (.*)", plain.text) == ids
    assert re.findall("id: (.*)", resumed.text) == ids[2:]


async def test_a_lifetime_makes_the_client_ask_again_and_lose_nothing(autojump_clock, client_of):
    def respond():
        requests.append(True)
        return hub.response("a", latest=True, lifetime=0.5)

    async def publish_slowly():
        for n in range(1, 4):
            await trio.sleep(20)
            await publish(hub, "a", n)

    requests = []
    async with open_hub() as hub, client_of(respond) as client, trio.open_nursery() as nursery:
        await publish(hub, "a", 0)
        nursery.start_soon(publish_slowly)
        async with open_stream(str(client.base_url), client=client) as stream:
            assert [(await stream.receive()).data for _ in range(4)] == ["0", "1", "2", "3"]
        assert sum(requests) > 10
        with pytest.raises(ValueError, match="lifetime"):
            hub.response("a", lifetime=0)


async def test_comments_and_retries_reach_clients_in_order_but_not_channels(hub_url, client_of):
    async def source(send):
        await send.send(comment("event: done") + b"retry:7\r\ndata: 1\r\n\r\n")

    async with open_hub(hub_url) as hub, client_of(hub.response("a", replay=True)) as client:
        await hub.publish("a", retry(5))
        await hub.run("a", source)
        assert re.sub("id: .*\n", "", (await client.get("/")).text) == (
            "retry: 5000\n\n: event: done\n\nretry:7\n\ndata: 1\n\nevent: done\ndata: {}\n\n"
        )
        assert await names(hub.subscribe("a", replay=True)) == ["message", "done"]
        with pytest.raises(ValueError, match="must hold"):
            await hub.publish("b", b"id: 1\n\n")


async def test_statistics(autojump_clock):
    async with open_hub() as hub, hub.subscribe("a", "b"), hub.subscribe("a", last_event_id="x"):
        await hub.publish(["a", "b"], comment("x") + delta("x"))
        await trio.sleep(1)
        early = hub.statistics()
        for _ in range(2):
            await hub.publish("b", numbered(0, 4096))
        await trio.sleep(1)
        late = hub.statistics()
    assert (early.subscribers, early.gaps, early.subscribers_dropped) == ({"a": 2, "b": 1}, 1, 0)
    assert (early.events_published, early.events_delivered) == (1, 2)
    assert (late.subscribers, late.subscribers_dropped) == ({"a": 1}, 1)


async def test_a_publish_right_after_subscribing_does_not_overtake_it(hub_url):
    async with open_hub(hub_url, history=2) as hub:
        for topic in map(str, range(10)):
            async with hub.subscribe(topic) as events:
                await hub.publish(topic, numbered(0, 5))
                assert [(await events.receive()).data for _ in range(5)] == list("01234")
