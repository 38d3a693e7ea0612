"""Fan-out against a model: each consumer has a list, and the socket has one too."""

import contextlib
import itertools
import socket
import struct
import sys

import attrs
import pytest
import trio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.hardening.stepping import Driver, Receiver
from tests.running import examples
from trio_sse import ConnectionLost, Event, SlowConsumer, encode, open_reader, open_stream

POLICIES = "wait", "drop_oldest", "disconnect"


class Iterable:
    """The stream's own task calls the step."""

    joins_reads = False

    def __init__(self):
        self._feed, self._reads = trio.open_memory_channel(1000)
        self.closed = False

    def open(self):
        return open_reader(self)

    def write(self, read):
        self._feed.send_nowait(read)

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (read := await self._reads.receive()) is ConnectionLost:
            raise ConnectionLost("cut")
        if read is trio.EndOfChannel:
            raise StopAsyncIteration
        return b"".join(map(encode, read))

    async def aclose(self):
        self.closed = True


class Loopback:
    """The poller calls the step."""

    joins_reads = True

    @contextlib.asynccontextmanager
    async def open(self):
        async def answer():
            await trio.lowlevel.wait_readable(listener)
            self._peer = sockets.enter_context(listener.accept()[0])
            self._peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await trio.lowlevel.wait_readable(self._peer)
            self._peer.recv(4096)
            self._peer.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")

        with contextlib.ExitStack() as sockets:
            listener = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(answer)
                async with open_stream(f"http://127.0.0.1:{listener.getsockname()[1]}") as stream:
                    self._response = stream.response
                    yield stream

    @property
    def closed(self):
        return self._response.is_closed

    def write(self, read):
        if read is ConnectionLost:  # A reset, as a plain close ends this body cleanly.
            self._peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if not isinstance(read, list):
            return self._peer.close()
        with contextlib.suppress(ConnectionError):
            self._peer.sendall(b"".join(map(encode, read)))


@attrs.define(eq=False)
class Consumer:
    receiver: Receiver
    names: tuple
    buffer: int
    overflow: str
    events: list = attrs.Factory(list)
    end: type | None = None  # What a receive raises after those.
    dropped: int = 0
    waiting: bool = False
    received: list = attrs.Factory(list)

    @property
    def full(self):
        return len(self.events) >= self.buffer

    @property
    def attached(self):
        return self.end not in (SlowConsumer, trio.ClosedResourceError)

    def offer(self, read):
        if not (read := [event for event in read if not self.names or event.event in self.names]):
            return
        if self.full and self.overflow == "disconnect":
            self.end = SlowConsumer
            return
        if self.full and self.overflow == "drop_oldest":
            surplus = min(len(self.events), len(self.events) + len(read) - self.buffer)
            del self.events[:surplus]
            self.dropped += surplus
        self.events += read

    def serve(self):
        if self.waiting and (self.events or self.end):
            self.waiting = False
            self.received.append(self.events.pop(0) if self.events else self.end)


has_consumers = precondition(lambda self: self.consumers)
which = st.integers(0, 5)


class FanOut(RuleBasedStateMachine):
    driver = None
    make_socket = Iterable

    @initialize(seed=st.integers(0, 9))
    def open(self, seed):
        self.socket = self.make_socket()
        self.driver = Driver(self.socket.open(), seed)
        self.numbers = itertools.count()
        self.consumers, self.unread = [], []
        self.started = self.hung_up = self.fed_the_end = False
        self.end = None

    def teardown(self):
        if self.driver:
            self.driver.close()
            assert self.socket.closed

    def pick(self, index):
        open_ones = [c for c in self.consumers if c.end is not trio.ClosedResourceError]
        choices = open_ones or self.consumers
        return choices[index % len(choices)]

    @precondition(lambda self: len(self.consumers) < 5)
    @rule(
        names=st.sampled_from([(), (), ("a",), ("a", "b")]),
        buffer=st.integers(1, 4),
        overflow=st.sampled_from(POLICIES),
    )
    def subscribe(self, names, buffer, overflow):
        with pytest.raises(trio.ClosedResourceError) if self.hung_up else contextlib.nullcontext():
            channel = self.driver.value.subscribe(*names, buffer=buffer, overflow=overflow)
            receiver = Receiver(self.driver, channel)
            self.consumers.append(Consumer(receiver, names, buffer, overflow, end=self.end))

    @precondition(lambda self: not self.fed_the_end)
    @rule(reads=st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=3))
    def feed(self, reads):
        for names in reads:
            self.arrive([Event(str(next(self.numbers)), name) for name in names])

    @precondition(lambda self: self.started and not self.fed_the_end)
    @rule(how=st.sampled_from([ConnectionLost, trio.EndOfChannel]))
    def cut_or_end(self, how):
        self.fed_the_end = True
        self.arrive(how)

    @has_consumers
    @rule(index=which, times=st.integers(1, 4), iterating=st.booleans())
    def receive(self, index, times, iterating):
        consumer = self.pick(index)
        for _ in range(times):
            if not consumer.waiting:
                consumer.receiver.start(iterating)
                consumer.waiting = True
                self.started |= consumer.attached
                self.settle()

    @has_consumers
    @rule(index=which, iterating=st.booleans())
    def cancel(self, index, iterating):
        consumer = self.pick(index)
        if not consumer.waiting and consumer.events:
            consumer.receiver.start(iterating)  # It finds an event ready, and must leave it.
            self.started |= consumer.attached
        consumer.receiver.cancel()
        consumer.waiting = False
        self.settle()

    @precondition(lambda self: self.consumers and (self.fed_the_end or len(self.consumers) > 1))
    @rule(index=which)
    def close(self, index):
        consumer = self.pick(index)
        consumer.receiver.channel.close()
        consumer.events, consumer.end = [], trio.ClosedResourceError
        self.settle()

    def arrive(self, read):
        self.socket.write(read)
        if self.socket.joins_reads and self.unread and isinstance(read, list):
            read = self.unread.pop() + read
        self.unread.append(read)
        self.settle()

    def settle(self):
        self.driver.settle()
        while True:
            for consumer in self.consumers:
                consumer.serve()
            attached = [consumer for consumer in self.consumers if consumer.attached]
            self.hung_up = bool(self.consumers) and not attached
            held_back = any(c.full and c.overflow == "wait" for c in attached)
            if self.hung_up or held_back or not (self.started and self.unread):
                return
            if isinstance(read := self.unread.pop(0), list):
                for consumer in attached:
                    consumer.offer(read)
            else:
                self.end = read
                for consumer in attached:
                    consumer.end = read

    @invariant()
    def agrees_with_the_model(self):
        assert self.socket.closed == bool(self.hung_up or self.end)
        for consumer in self.consumers:
            assert consumer.receiver.received == consumer.received
            statistics = consumer.receiver.channel.statistics()
            assert statistics.events_buffered == len(consumer.events)
            assert statistics.events_dropped == consumer.dropped


class FanOutOnThePoller(FanOut):
    make_socket = Loopback


TestFanOutOnThePoller = pytest.mark.skipif(
    sys.platform != "linux", reason="loopback must deliver at once"
)(FanOutOnThePoller.TestCase)
TestFanOutOnThePoller.settings = settings(max_examples=examples(80), stateful_step_count=30)
TestFanOut = FanOut.TestCase
TestFanOut.settings = settings(max_examples=examples(80), stateful_step_count=30)
