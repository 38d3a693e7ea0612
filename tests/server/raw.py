"""Talking to the listener in bytes. The standard library reads its answers."""

import contextlib
import http.client
import io
import types

import httpx
import trio

from trio_sse.server import Response

PATIENCE = 10
CLOSE = "connection: close"
CHUNKED = "transfer-encoding: chunked"


def request(line="GET /", *fields, body=b"", version="1.1"):
    return "\r\n".join([f"{line} HTTP/{version}", "host: x", *fields, "\r\n"]).encode() + body


def post(body, *fields):
    return request("POST /", f"content-length: {len(body)}", *fields, body=body)


async def echo(request):
    return Response(200, f"{request.method} {request.path} ".encode() + request.body)


@contextlib.asynccontextmanager
async def connected(url, data=b""):
    url = httpx.URL(url)
    with trio.fail_after(PATIENCE):
        async with await trio.open_tcp_stream(url.host, url.port) as stream:
            await stream.send_all(data)
            yield stream


async def read_until(stream, marker):
    data = b""
    while marker not in data:
        data += (part := await stream.receive_some())
        assert part, f"closed after {data!r}"
    return data


async def read_all(stream):
    return b"".join([data async for data in stream])


class _KeptOpen(io.BytesIO):
    def close(self):
        pass


def parse(data):
    """Return each response. Raises `http.client.IncompleteRead` if one is cut."""
    file, responses = _KeptOpen(data), []
    while file.tell() < len(data):
        response = http.client.HTTPResponse(types.SimpleNamespace(makefile=lambda _: file))
        response.begin()
        responses.append(
            types.SimpleNamespace(
                status=response.status, headers=response.headers, body=response.read()
            )
        )
    return responses


async def exchange(url, data):
    """Send all of `data`, and only then read, until the server closes."""
    async with connected(url, data) as stream:
        return parse(await read_all(stream))


def bodies(responses):
    return [response.body for response in responses]


def statuses(responses):
    return [response.status for response in responses]
