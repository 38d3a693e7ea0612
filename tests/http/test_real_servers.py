"""nginx, and sse-starlette on uvicorn."""

import sys

import pytest
import trio

from tests.support import data_of, free_port, numbered, serving
from trio_sse import Event, open_client, open_stream


@pytest.fixture(scope="module")
def uvicorn():
    port = free_port()
    options = ["--port", str(port), "--log-level", "error"]
    with serving(
        [sys.executable, "-m", "uvicorn", "tests.http.starlette_origin:app", *options], port
    ):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(params=["uvicorn", "http", "https"])
def origin(request, uvicorn, nginx):
    if request.param == "uvicorn":
        return uvicorn
    return nginx(f"location / {{ proxy_pass {uvicorn}; proxy_http_version 1.1; }}")[request.param]


async def test_sse_starlette(origin, client):
    async with open_stream(f"{origin}/numbers?count=2000", client=client) as stream:
        events = [event async for event in stream.subscribe("number")]
    assert events == [Event(f"é {n}\nsecond line", "number", str(n)) for n in range(2000)]


async def test_a_hang_up_ends_the_producer(origin, client):
    async with open_stream(f"{origin}/numbers?count=1&silence", client=client) as stream:
        async with stream.subscribe() as events:
            await events.receive()
            assert (await client.get(f"{origin}/producers")).json() == 1
        with trio.fail_after(5):
            while (await client.get(f"{origin}/producers")).json():
                await trio.lowlevel.checkpoint()


@pytest.fixture
def files(nginx, tmp_path):
    (tmp_path / "feed").write_bytes(numbered(0, 30_000))
    return nginx(f"""
        default_type text/event-stream; gzip_types *; add_header x-requests $connection_requests;
        location /plain {{ alias {tmp_path}/feed; }}
        location /gzip {{ alias {tmp_path}/feed; gzip on; }}
        location /close {{ alias {tmp_path}/feed; gzip on; chunked_transfer_encoding off; }}
        location /moved {{ return 302 /gzip; }}
    """)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_nginx_gzip_redirects_and_keep_alive(scheme, files, tls):
    seen = []
    async with open_client(verify=tls.client) as client:
        for path in "plain", "gzip", "close", "moved":
            async with open_stream(f"{files[scheme]}/{path}", client=client) as stream:
                assert await data_of(stream) == [str(n) for n in range(30_000)]
            headers = stream.response.headers
            seen.append((headers.get("content-encoding"), headers["x-requests"]))
    assert seen == [(None, "1"), ("gzip", "2"), ("gzip", "3"), ("gzip", "2")]
