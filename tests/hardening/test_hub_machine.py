"""The hub in memory against a model: one log of all that was published, and what of it is kept."""

import contextlib

import attrs
import pytest
import trio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.hardening.stepping import Driver, Receiver
from tests.running import examples
from trio_sse import Event
from trio_sse.server import TopicFinished, open_hub

HISTORY, TTL = 3, 100
FOREIGN = "0123456789ab-1"

topic_names = st.sampled_from("abc")
topic_sets = st.lists(topic_names, min_size=1, max_size=3, unique=True)
which = st.integers(0, 30)
has_subscribers = precondition(lambda self: self.subscribers)


@attrs.frozen
class Entry:
    index: int
    topic: str
    id: str
    done: bool


@attrs.define
class Topic:
    kept: list = attrs.Factory(list)
    trimmed: bool = False
    idle: int = 0


@attrs.define(eq=False)
class Subscriber:
    receiver: Receiver
    topics: list
    unfinished: set
    due: list = attrs.Factory(list)
    gap: bool | None = False  # None where either will do.
    waiting: bool = False

    def offer(self, entry):
        if entry.topic in self.topics and self.unfinished:
            name, data = "message", str(entry.index)
            if entry.done:
                self.unfinished.discard(entry.topic)
                name = "topic-done" if self.unfinished else "done"
            if name == "topic-done":
                data = f'{{"data":{data},"topic":"{entry.topic}"}}'
            self.due.append(Event(data, name, entry.id))


class Hub(RuleBasedStateMachine):
    driver = None

    @initialize(seed=st.integers(0, 9))
    def open(self, seed):
        self.driver = Driver(open_hub(history=HISTORY, ttl=TTL), seed)
        self.hub = self.driver.value
        self.log, self.topics, self.subscribers = [], {}, []
        self.newest_expired = -1

    def teardown(self):
        if self.driver:
            with contextlib.closing(self.driver):
                while self.subscribers:
                    self.close(0, read_all=True)

    def is_finished(self, name):
        return name in self.topics and self.topics[name].kept[-1].done

    def append(self, name, done):
        index = len(self.log)
        call = (
            (self.hub.finish, name, index) if done else (self.hub.publish, name, Event(f"{index}"))
        )
        if self.is_finished(name):
            with pytest.raises(TopicFinished):
                self.driver.run(*call)
            return
        entry = Entry(index, name, self.driver.run(*call), done)
        assert entry.id not in [earlier.id for earlier in self.log]
        self.log.append(entry)
        topic = self.topics.setdefault(name, Topic())
        topic.trimmed |= len(topic.kept) == HISTORY
        topic.kept, topic.idle = [*topic.kept, entry][-HISTORY:], 0
        for subscriber in self.subscribers:
            subscriber.offer(entry)

    @rule(names=st.lists(topic_names, min_size=1, max_size=6))
    def publish(self, names):
        for name in names:
            self.append(name, done=False)

    @rule(name=topic_names)
    def finish(self, name):
        self.append(name, done=True)

    @rule(seconds=st.sampled_from([TTL // 2, TTL - 1, TTL]))
    def wait(self, seconds):
        self.driver.settle()
        self.driver.clock.jump(seconds)
        self.driver.settle()
        for name, topic in list(self.topics.items()):
            topic.idle += seconds
            if topic.idle >= TTL:
                self.newest_expired = max(self.newest_expired, topic.kept[-1].index)
                del self.topics[name]

    @rule(names=topic_sets, replay=st.booleans(), id=st.sampled_from([None, None, "x", FOREIGN]))
    def subscribe(self, names, replay, id):
        if replay or id == FOREIGN:
            trimmed = any(self.topics[name].trimmed for name in names if name in self.topics)
            self.join(names, -1, bool(id) or trimmed, replay=replay, last_event_id=id)
            return
        after = len(self.log) - 1
        if all(map(self.is_finished, names)):  # It still gets the last done.
            after = max(self.topics[name].kept[-1].index for name in names) - 1
        gap = bool(id) or (None if self.newest_expired > after else False)
        self.join(names, after, gap, last_event_id=id)

    @precondition(lambda self: self.log)
    @rule(names=topic_sets, replay=st.booleans(), back=which)
    def resume(self, names, replay, back):
        last = self.log[-1 - back % len(self.log)]
        kept = self.kept(names)
        gap = any(e.topic in names and e not in kept for e in self.log[last.index + 1 :])
        if not gap and self.newest_expired > last.index:
            gap = None  # The hub does not remember the names of the topics that have expired.
        self.join(names, last.index, gap, replay=replay, last_event_id=last.id)

    def kept(self, names):
        entries = (e for name in names if name in self.topics for e in self.topics[name].kept)
        return sorted(entries, key=lambda entry: entry.index)

    def join(self, names, after, gap, **options):
        async def subscribe():
            return self.hub.subscribe(*names, **options)

        kept = self.kept(names)
        unfinished = set(names) - {e.topic for e in kept if e.done and e.index <= after}
        subscriber = Subscriber(
            Receiver(self.driver, self.driver.run(subscribe)), names, unfinished
        )
        subscriber.gap = gap
        for entry in kept:
            if entry.index > after:
                subscriber.offer(entry)
        self.subscribers.append(subscriber)
        self.driver.settle()

    @has_subscribers
    @rule(index=which, times=st.integers(1, 5), iterating=st.booleans())
    def receive(self, index, times, iterating):
        self.take(self.subscribers[index % len(self.subscribers)], times, iterating)

    @has_subscribers
    @rule(index=which)
    def cancel(self, index):
        subscriber = self.subscribers[index % len(self.subscribers)]
        subscriber.receiver.cancel()
        subscriber.waiting = False

    @has_subscribers
    @rule(index=which, read_all=st.booleans())
    def close(self, index, read_all):
        subscriber = self.subscribers.pop(index % len(self.subscribers))
        if read_all:
            self.take(subscriber, len(subscriber.due) + 2, True)
        subscriber.receiver.channel.close()
        if not subscriber.waiting:
            subscriber.receiver.start(False)
        self.driver.settle()
        assert subscriber.receiver.received == [trio.ClosedResourceError]

    def take(self, subscriber, times, iterating):
        for _ in range(times):
            if not subscriber.waiting:
                subscriber.receiver.start(iterating)
                subscriber.waiting = True
                self.driver.settle()
                self.compare(subscriber)

    def compare(self, subscriber):
        if not subscriber.waiting:
            return
        if not subscriber.receiver.received:
            assert subscriber.unfinished
            assert not subscriber.due
            assert not subscriber.gap
            return
        got, subscriber.waiting = subscriber.receiver.received.pop(), False
        is_gap = isinstance(got, Event) and got.event == "gap"
        assert subscriber.gap in (None, is_gap)
        subscriber.gap = False
        if not is_gap:
            assert subscriber.due or not subscriber.unfinished
            assert got == (subscriber.due.pop(0) if subscriber.due else trio.EndOfChannel)

    @invariant()
    def waiting_subscribers_get_what_is_due(self):
        self.driver.settle()
        for subscriber in self.subscribers:
            self.compare(subscriber)


TestHub = Hub.TestCase
TestHub.settings = settings(max_examples=examples(120), stateful_step_count=30)
