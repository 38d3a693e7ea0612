"""Each private detail of another library that we lean on; docs/design.md lists them.

The code does without them in silence, so these tests are what notices a change.
"""

import inspect

import coredis
import httpx
import pytest
import trio
from hypercorn.events import RawData
from hypercorn.protocol.events import EndBody

from tests.hardening.stepping import leaving_no_generator
from tests.support import Take, hypercorn
from trio_sse import Event, EventReader, open_client, open_stream
from trio_sse._http.exchange import exchange_of
from trio_sse._http.httpcore_details import NAMES
from trio_sse._wire.httpx_details import response_behind, transports_body
from trio_sse.server import EventResponse
from trio_sse.server._hypercorn import HypercornRequest, _warn_once
from trio_sse.testing import ScriptedServer, Stall


async def test_the_collector_finds_the_generators_inside_httpxs(client):
    with leaving_no_generator():
        async with (
            ScriptedServer([Event("a"), Stall()]).listen() as url,
            client.stream("GET", url) as response,
        ):
            await EventReader(Take(1)).read(response.aiter_bytes())


async def test_httpxs_own_wrapper_of_a_body_is_recognised():
    async with (
        ScriptedServer([Stall()]).listen() as url,
        open_client() as client,
        client.stream("GET", url) as response,
    ):
        assert exchange_of(response)


async def test_httpx_names_the_location_header_when_it_is_invalid():
    def redirect(request):
        return httpx.Response(302, headers={"location": "http://localhost:x/"})

    async with httpx.AsyncClient(transport=httpx.MockTransport(redirect)) as client:
        with pytest.raises(httpx.RemoteProtocolError, match="location header"):
            await client.get("http://localhost/")


async def test_httpcores_http2_connection(make_client):
    app = EventResponse(lambda send: trio.sleep_forever())
    async with (
        hypercorn(app, graceful_timeout=0.1) as url,
        make_client(http1=False, http2=True) as client,
        open_stream(url, client=client) as stream,
    ):
        assert response_behind(stream.response.aiter_bytes()) is stream.response
        connection = transports_body(stream.response)._stream._connection
        assert [name for name in NAMES if not hasattr(connection, name)] == []
        assert connection.trio_sse
        assert type(connection).handle_async_request.__module__.endswith("._async.http2")
        assert {"IDLE", "ACTIVE"} <= set(type(connection._state).__members__)
        assert connection._events.keys() == {1}
        assert connection._h2_state.local_settings.max_concurrent_streams == 100
        assert connection._h2_state.inbound_flow_control_window > 100 * (2**24 + 2**16)

    for name, parameters in {
        "_receive_events": ["request", "stream_id"],
        "_receive_stream_event": ["request", "stream_id"],
        "_response_closed": ["stream_id"],
        "_send_request_headers": ["request", "stream_id"],
        "_wait_for_outgoing_flow": ["request", "stream_id"],
        "_write_outgoing_data": ["request"],
    }.items():
        assert [*inspect.signature(getattr(type(connection), name)).parameters][1:] == parameters


@pytest.mark.parametrize("http2", [False, True])
async def test_hypercorns_connection_objects(http2, caplog):
    async def app(scope, receive, send):
        if scope["type"] == "http":
            found.append(HypercornRequest.find())
        await EventResponse(lambda send: trio.sleep_forever())(scope, receive, send)

    found = []
    async with (
        hypercorn(app, graceful_timeout=7) as url,
        open_client(http1=not http2, http2=http2) as client,
        open_stream(url, client=client),
    ):
        (request,) = found
        assert request, "the task that runs the application, or its objects, have changed"
        assert (request.graceful_timeout, request.shutdown.is_set()) == (7, False)
        assert "RESPONSE" in type(request._stream.state).__members__
        assert (b"content-type", b"text/event-stream") in request._stream.response["headers"]
        assert "private objects" not in caplog.text
        assert isinstance(request._lock, trio.Lock)
        assert isinstance(request._server.stream, trio.SocketStream)

    assert (RawData(b"a").data, EndBody(1).stream_id) == (b"a", 1)
    if http2:  # What `drain`, `finish` and `drop` use, where a missing name is suppressed.
        protocol, buffer = request._protocol, request._buffer
        assert isinstance(buffer.buffer, bytearray)
        methods = [buffer.drain, buffer.close, protocol.stream_send, protocol._flush]
        methods += [protocol.connection.reset_stream, protocol.priority.remove_stream]
        assert all(map(callable, [*methods, request._stream.app_send]))


async def test_one_warning_says_what_is_lost_on_another_hypercorn(monkeypatch, caplog):
    async def nothing(send):
        pass

    _warn_once.cache_clear()
    monkeypatch.delattr("hypercorn.config.Config.graceful_timeout")
    async with hypercorn(EventResponse(nothing)) as url, open_client() as client:
        try:
            bodies = [(await client.get(url)).text for _ in range(2)]
        finally:
            monkeypatch.undo()
            _warn_once.cache_clear()
    assert bodies == ["event: done\ndata: {}\n\n"] * 2
    (warning,) = [record for record in caplog.records if record.name == "trio_sse"]
    assert "a client that stops reading keeps its connection" in warning.message


async def test_coredis_builds_connections_that_hold_memory_streams():
    connection = await coredis.ConnectionPool.from_url("redis://127.0.0.1")._construct_connection()
    parts = [p for p in vars(connection).values() if type(p).__name__.startswith("MemoryObject")]
    for part in parts:
        part.close()
    assert parts
    for name in "create_request", "send_command", "push_messages", "usable":
        assert hasattr(type(connection), name)
