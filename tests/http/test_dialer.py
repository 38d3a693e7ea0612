"""A name with two addresses, whose first stops answering after it was remembered."""

import contextlib
import socket
import sys

import httpx
import pytest
import trio

from tests.support import data_of
from trio_sse import Event, open_client, open_stream
from trio_sse.testing import ScriptedServer


class Resolver(trio.abc.HostnameResolver):
    def __init__(self, *ports):
        self.ports, self.lookups = ports, 0

    async def getaddrinfo(self, *args, **options):
        self.lookups += 1
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", p)) for p in self.ports]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


@contextlib.contextmanager
def silent(port):
    """A listener whose backlog is full, so that the kernel drops what else comes."""
    address = "127.0.0.1", port
    with socket.create_server(address, backlog=0), socket.create_connection(address):
        yield


@pytest.mark.skipif(sys.platform != "linux", reason="other systems treat a full backlog otherwise")
@pytest.mark.parametrize("fault", [silent, contextlib.nullcontext], ids=["silent", "refusing"])
async def test_new_streams_move_to_the_other_address(fault):
    async def read():
        async with open_stream("http://feed.test/", client=client) as stream:
            seen.extend(await data_of(stream))

    seen = []
    async with (
        ScriptedServer(lambda request: [Event("second")]).listen() as second,
        open_client(limits=httpx.Limits(max_keepalive_connections=0)) as client,
    ):
        async with ScriptedServer(lambda request: [Event("first")]).listen() as first:
            resolver = Resolver(httpx.URL(first).port, httpx.URL(second).port)
            trio.socket.set_custom_hostname_resolver(resolver)
            await read()
            await read()
            assert resolver.lookups == 1
        with fault(httpx.URL(first).port), trio.fail_after(3):
            async with trio.open_nursery() as nursery:
                for _ in range(40):
                    nursery.start_soon(read)
    assert seen == ["first"] * 2 + ["second"] * 40
    assert resolver.lookups < 20
