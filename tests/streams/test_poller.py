"""Many streams on real sockets, which one task reads for them all."""

import contextlib
import contextvars
import gzip
import itertools
import os
import selectors
import socket
import sys
import time

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tests.hardening.stepping import sweep
from tests.support import data_of, data_until_failure, flood, numbered
from trio_sse import (
    ConnectionLost,
    Event,
    EventTooLarge,
    IdleTimeout,
    SlowConsumer,
    SseDecoder,
    open_client,
    open_stream,
    open_streams,
    sse_events,
)
from trio_sse.testing import ScriptedServer, Stall, Status

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="loopback must deliver at once")

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"  # A close ends the body.
leader_or_not = pytest.mark.parametrize("which", [0, 1], ids=["leader", "follower"])


class Origin:
    """A server with no task of its own: the test writes to its sockets."""

    def __init__(self, stack):
        self._stack = stack
        self._listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/"

    async def answer(self, opening):
        """Await `opening()`, which makes one request. Return its result and the server's socket."""

        async def accept():
            await trio.lowlevel.wait_readable(self._listener)
            peers.append(peer := self._stack.enter_context(self._listener.accept()[0]))
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await trio.lowlevel.wait_readable(peer)
            peer.recv(4096)
            peer.sendall(HEAD)

        peers = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(accept)
            return await opening(), peers[0]


class Polled:
    """A stream that a task of its own holds open, and the server's end of it."""

    async def hold(self, url, options, task_status):
        with trio.CancelScope() as self.scope:
            async with open_stream(url, **options) as self.stream:
                task_status.started()
                await trio.sleep_forever()

    async def passes(self, data, channel=None):
        self.peer.sendall(f"data: {data}\n\n".encode())
        assert (await (channel or self.stream).receive()).data == data


@contextlib.asynccontextmanager
async def polling():
    """Yield a function that opens a stream, and leaves it on the poller. The first one leads."""

    async def start(subscribe=None, **options):
        polled, options = Polled(), {"client": client, **options}
        _, polled.peer = await origin.answer(
            lambda: nursery.start(polled.hold, origin.url, options)
        )
        polled.channel = subscribe(polled.stream) if subscribe else polled.stream
        await polled.passes("first", polled.channel)  # Its own task reads this one.
        await wait_all_tasks_blocked()
        return polled

    with contextlib.ExitStack() as stack:
        origin = Origin(stack)
        async with open_client() as client, trio.open_nursery() as nursery:
            yield start
            nursery.cancel_scope.cancel()


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def waits_for_io():
    return trio.lowlevel.current_statistics().io_statistics.tasks_waiting_read


def raising(error):
    class Raising(SseDecoder):
        def push_bytes(self, chunk):
            if b"bad" in chunk:
                raise error
            return super().push_bytes(chunk)

    return Raising


async def test_one_task_waits_for_all_the_sockets():
    async with polling() as start:
        before = waits_for_io()
        streams = [await start() for _ in range(5)]
        assert waits_for_io() == before + 1
        for polled in streams:
            await polled.passes("a")


@leader_or_not
@pytest.mark.parametrize("kind", [KeyError, OSError, trio.BusyResourceError])
async def test_a_decoder_that_raises_fails_only_its_stream(which, kind):
    error = kind("mine")
    async with polling() as start:
        streams = [await start(decoder=raising(error) if n == which else None) for n in range(3)]
        failing = streams.pop(which)
        streams[0].peer.sendall(b"data: before\n\n")
        failing.peer.sendall(b"data: bad\n\n")
        streams[1].peer.sendall(b"data: after\n\n")
        assert await data_until_failure(failing.stream, kind) == ([], error)
        assert failing.peer.recv(1) == b""
        for polled, data in zip(streams, ["before", "after"], strict=True):
            assert (await polled.stream.receive()).data == data
            await polled.passes("later")


@leader_or_not
@pytest.mark.parametrize("how", ["cancelled", "closed", "ended"])
async def test_a_stream_that_leaves_disturbs_no_other(which, how):
    async with polling() as start:
        streams = [await start() for _ in range(4)]
        for polled in streams:
            polled.peer.sendall(b"data: a\n\n")
        # With the next in line, which would otherwise take the lead.
        for polled in streams.pop(which), streams.pop(which):
            ways = {"cancelled": polled.scope.cancel, "closed": polled.stream.close}
            ways.get(how, polled.peer.close)()
        streams.append(await start())  # On a descriptor that has just been freed.
        for polled in streams[:2]:
            assert (await polled.stream.receive()).data == "a"
        for polled in streams:
            await polled.passes("b")


@pytest.mark.parametrize("first", ["/cancelled", "/bystander"])
async def test_a_cancellation_at_any_step_disturbs_no_other_stream(first, autojump_clock):
    def script(request):
        yield Status(200, {"connection": "close"})
        for n in range(4):
            yield from (Stall(0.5 if request.url.path == first and not n else 1), Event(str(n)))

    async def bystander(client):
        async with open_stream(f"{url}bystander", client=client) as stream:
            assert await data_of(stream) == list("0123")

    async def scenario(trial):
        seen = []
        async with trial.leaving_no_task(), open_client() as client, trio.open_nursery() as tasks:
            tasks.start_soon(bystander, client)
            with trial.block():
                async with open_stream(f"{url}cancelled", client=client) as stream:
                    await trial.read(stream, seen)
        trial.check([event.data for event in seen], list("0123"))

    async with ScriptedServer(script).listen() as url:
        await sweep(scenario, "block", seeds=[1])


async def test_a_decoder_runs_in_the_context_of_its_own_stream():
    name = contextvars.ContextVar("name")

    class Naming(SseDecoder):
        def push_bytes(self, chunk):
            seen.append(name.get())
            return super().push_bytes(chunk)

    seen = []
    async with polling() as start:
        name.set("leader")
        await start()
        name.set("follower")
        await (await start(decoder=Naming)).passes("a")
    assert seen == ["follower"] * 2


async def test_no_descriptor_or_task_outlives_the_last_stream():
    async with polling() as start:
        before = descriptors(), trio.lowlevel.current_statistics().tasks_living
        for _ in range(2):  # The next stream gets a poller again.
            for polled in [await start() for _ in range(3)]:
                await polled.passes("a")
                polled.scope.cancel()
                await wait_all_tasks_blocked()
                polled.peer.close()
            assert (descriptors(), trio.lowlevel.current_statistics().tasks_living) == before


async def test_closing_the_client_ends_its_streams_and_no_others():
    async with polling() as start, open_client() as client:
        orphans, other = [await start(client=client) for _ in range(2)], await start()
        await client.aclose()
        for orphan in orphans:
            await data_until_failure(orphan.stream, ConnectionLost)
        await other.passes("a")


@leader_or_not
async def test_a_full_buffer_takes_the_socket_out_and_loses_nothing(which):
    async with polling() as start:
        streams = [await start(lambda stream: stream.subscribe(buffer=2)) for _ in range(2)]
        full, other = streams.pop(which), streams.pop()
        for n in range(10):
            full.peer.sendall(numbered(n, n + 1))
            await wait_all_tasks_blocked()  # Never, if an unread socket kept waking the poller.
            await other.passes("a", other.channel)
        assert full.stream.statistics().events_received == 1 + 2
        full.peer.close()
        assert await data_of(full.channel) == [str(n) for n in range(10)]


@leader_or_not
async def test_idle_timeout_counts_from_a_streams_own_last_read(which, mock_clock):
    async with polling() as start:
        streams = [await start(idle_timeout=10) for _ in range(2)]
        quiet, busy = streams.pop(which), streams.pop()
        for second in range(1, 20):
            mock_clock.jump(1)
            await busy.passes("a")
            if second == 5:
                quiet.peer.sendall(b": ping\n\n")
            await wait_all_tasks_blocked()
            assert quiet.stream.statistics().state == ("open" if second < 15 else "failed")
        await data_until_failure(quiet.stream, IdleTimeout)


async def test_bytes_that_came_while_the_program_was_held_up_are_no_silence(mock_clock):
    async with polling() as start:
        streams = [await start(idle_timeout=10) for _ in range(3)]
        for polled in streams:
            polled.peer.sendall(b"data: a\n\n")
        mock_clock.jump(60)
        for polled in streams:
            assert (await polled.stream.receive()).data == "a"
            await polled.passes("b")


async def test_many_busy_streams_under_a_clock_that_stands_still(mock_clock):
    async with polling() as start:
        streams = [await start() for _ in range(50)]
        for data in "abcdef":
            for polled in streams:
                polled.peer.sendall(f"data: {data}\n\n".encode())
            for polled in streams:
                assert (await polled.stream.receive()).data == data
            if data == "b":
                mock_clock.jump(0.011)  # On a real clock, this load would make the poller rest.


async def test_under_load_the_poller_loses_nothing_and_survives_its_leaders():
    async with polling() as start:
        streams = [await start() for _ in range(40)]
        until = time.monotonic()
        for n in itertools.count():
            for polled in streams:
                polled.peer.sendall(numbered(n, n + 1))
            if time.monotonic() > until:
                streams.pop(0).scope.cancel()
                until = time.monotonic() + 0.02
            for polled in streams:
                assert (await polled.stream.receive()).data == str(n)
            if len(streams) < 30:
                break


@pytest.mark.parametrize("overflow", ["drop_oldest", "disconnect"])
async def test_lossy_subscriptions_under_a_clock_that_stands_still(overflow, mock_clock):
    async with polling() as start:
        polled = await start(lambda stream: stream.subscribe(buffer=2, overflow=overflow))
        stalled = polled.stream.subscribe(buffer=2, overflow=overflow)
        for n in range(0, 1000, 100):
            polled.peer.sendall(numbered(n, n + 100))
            for expected in range(n, n + 100):
                assert (await polled.channel.receive()).data == str(expected)
        polled.peer.close()
        if overflow == "disconnect":
            assert len((await data_until_failure(stalled, SlowConsumer))[0]) == 100
        else:
            assert await data_of(stalled) == [str(n) for n in range(900, 1000)]


@pytest.mark.parametrize("coding", ["identity", "gzip"])
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "TLS"])
@pytest.mark.parametrize("selector", ["DefaultSelector", "SelectSelector"])
async def test_slow_streams_beside_floods(
    selector, secure, coding, tls, monkeypatch, autojump_clock
):
    """`SelectSelector` has no descriptor, as on Windows, so each stream's own task reads it."""

    def script(request):
        yield Status(200, {"content-encoding": coding})
        for part in itertools.islice(flood(per_write[request.url.path[1]]), 4):
            yield from (Stall(1), gzip.compress(part) if coding == "gzip" else part)

    monkeypatch.setattr(selectors, "DefaultSelector", getattr(selectors, selector))
    per_write = {"a": 1, "b": 1, "c": 6000}
    seen = {key: [] for key in per_write}
    async with (
        ScriptedServer(script).listen(ssl_context=tls.server if secure else None) as url,
        open_client(verify=tls.client) as client,
        open_streams({key: url + key for key in per_write}, client=client) as merged,
    ):
        async for key, event in merged:
            seen[key].append(int(event.data))
    assert seen == {key: list(range(4 * count)) for key, count in per_write.items()}


async def test_a_failure_that_comes_with_a_cancellation_is_raised_by_the_next_receive():
    """`sse_events` has no task, so it is the receiver that lends the socket."""

    async def receive_once():
        with scope, contextlib.suppress(EventTooLarge):
            await payloads.receive()

    def cancel_and_fail(self, chunk):
        if b"bad" in chunk:
            scope.cancel()
            raise EventTooLarge(1, "a test says so")
        return []

    with contextlib.ExitStack() as stack:
        origin, scope = Origin(stack), trio.CancelScope()
        async with open_client() as client:
            request = client.build_request("GET", origin.url)
            response, peer = await origin.answer(lambda: client.send(request, stream=True))
            stack.enter_context(pytest.MonkeyPatch.context()).setattr(
                SseDecoder, "push_bytes", cancel_and_fail
            )
            async with sse_events(response) as payloads:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(receive_once)
                    for data in b": ping\n\n", b"data: bad":
                        await wait_all_tasks_blocked()
                        peer.sendall(data)
                with trio.fail_after(1), pytest.raises(EventTooLarge):
                    await payloads.receive()
