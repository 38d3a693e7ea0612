"""An `auth` that fails, and what other libraries log of our requests."""

import logging
import traceback

import httpx
import pytest

from tests.support import data_of, data_until_failure, hypercorn
from trio_sse import BadStatus, Event, open_stream
from trio_sse.server import EventResponse
from trio_sse.testing import Cut, ScriptedServer, Status

SECRET = "hunter" + "2"


class Token(httpx.Auth):
    """Asks a service for a token before each request."""

    def __init__(self, service):
        self._service = service

    async def async_auth_flow(self, request):
        async with (
            self._service.client() as client,
            client.stream("GET", f"http://tokens.test/?key={SECRET}") as response,
        ):
            await response.raise_for_status().aread()
        request.headers["authorization"] = response.text
        yield request


def feed():
    return ScriptedServer([Event("a", id="1"), Cut()], [Event("b", id="2")], [Status(204)])


@pytest.mark.parametrize("outage", [[Cut()], [Status(503)], [Status(429)]])
async def test_a_token_service_that_is_down_is_waited_for(outage, autojump_clock):
    server, auth = feed(), Token(ScriptedServer(["t1"], outage, outage, ["t2"], ["t3"]))
    async with server.client() as client, open_stream(server.url, client=client, auth=auth) as s:
        assert [(await s.receive()).data for _ in "ab"] == ["a", "b"]
    assert server.requests[1].headers["authorization"] == "t2"


async def test_a_token_service_that_refuses_ends_the_stream(autojump_clock):
    server, auth = feed(), Token(ScriptedServer(["t1"], [Status(400)]))
    async with server.client(auth=auth) as client, open_stream(server.url, client=client) as s:
        seen, error = await data_until_failure(s, BadStatus)
    assert seen == ["a"]
    assert "http://tokens.test/ answered 400" in str(error)
    assert SECRET not in "".join(traceback.format_exception(error))


async def test_a_hooks_own_error_comes_out_as_it_is():
    async def hook(response):
        response.raise_for_status()

    server = ScriptedServer([Status(404)])
    async with server.client(event_hooks={"response": [hook]}) as client:
        with pytest.raises(httpx.HTTPStatusError):
            async with open_stream(server.url, client=client):
                pass


def add_a_key(request):
    return type(request)("GET", request.url.copy_add_param("signature", SECRET))


@pytest.mark.parametrize("auth", [None, add_a_key])
async def test_our_requests_are_logged_without_secrets(auth, client, caplog):
    caplog.set_level(logging.DEBUG)
    redirect = [Status(302, {"location": f"/next?key={SECRET}"})]
    async with ScriptedServer(redirect, [Event("a")], [Event("b")]).listen() as url:
        secret_url = url.replace("://", f"://user:{SECRET}@") + f"?key={SECRET}"
        async with open_stream(secret_url, client=client, auth=auth) as stream:
            assert await data_of(stream) == ["a"]
            await client.get(url + "?mine=1")
    assert SECRET not in caplog.text
    assert f'GET {url}next "HTTP/1.1 200' in caplog.text
    assert f'GET {url}?mine=1 "HTTP/1.1 200' in caplog.text


async def test_a_request_that_auth_makes_is_logged_as_ever(caplog):
    caplog.set_level(logging.INFO)
    server, auth = ScriptedServer([Event("a")]), Token(ScriptedServer(["t"]))
    async with server.client() as client, open_stream(server.url, client=client, auth=auth):
        assert f"GET http://tokens.test/?key={SECRET}" in caplog.text


async def test_nothing_leaks_over_http2(make_client, caplog):
    async def app(scope, receive, send):
        await EventResponse(lambda sender: sender.send(Event("a")))(scope, receive, send)

    def from_the_client(record):
        return not (record.name == "hpack.hpack" and record.msg.startswith("Decod"))

    caplog.set_level(logging.DEBUG)
    async with (
        hypercorn(app) as url,
        make_client(http1=False, http2=True) as client,
        open_stream(f"{url}/?key={SECRET}", client=client) as stream,
    ):
        await stream.receive()
    logged = [record.getMessage() for record in caplog.records if from_the_client(record)]
    assert any("HTTP/2 200" in message for message in logged)
    assert [message for message in logged if SECRET in message] == []
