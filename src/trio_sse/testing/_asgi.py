"""Calling an ASGI application as a server would, with the body streaming."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import httpx
import trio

from .._http.client import open_client
from .._streams.nursery import open_hidden_nursery

App = Callable[[Any, Any, Any], Awaitable[None]]
Message = dict[str, Any]

_TO_RETURN = 5.0  # Seconds that a handler gets after the client has gone.


@contextlib.asynccontextmanager
async def open_asgi_client(app: App, **httpx_options: Any) -> AsyncIterator[httpx.AsyncClient]:
    """Yield an httpx client whose requests go to `app` in memory, so the virtual clock works.

    A response's body reaches the client as the application sends it. Closing a response sends the
    application `http.disconnect`.

    Entering blocks until the lifespan's startup is done. Leaving disconnects the open responses,
    gives their handlers 5 seconds to return, and runs the shutdown. A failed startup or shutdown
    raises `RuntimeError`, and the application's own exceptions come out of the block.
    """
    async with _lifespan(app) as state, open_hidden_nursery() as nursery:
        transport = _Transport(app, state, nursery)
        options = {"base_url": "http://asgi.test", **httpx_options}
        async with open_client(transport=transport, **options) as client:
            yield client
        with trio.move_on_after(_TO_RETURN):
            for call in list(transport.calls):
                await call.returned.wait()


@contextlib.asynccontextmanager
async def _lifespan(app: App) -> AsyncIterator[dict[str, Any]]:
    state: dict[str, Any] = {}
    tell, told = trio.open_memory_channel[Message](2)
    answer, answers = trio.open_memory_channel[Message](2)
    started = False

    async def run() -> None:
        with answer:
            try:
                scope = {"type": "lifespan", "asgi": {"version": "3.0"}, "state": state}
                await app(scope, told.receive, answer.send)
            except Exception:
                # Raising at startup is how an application says that it has no lifespan.
                if started:
                    raise

    async def stage(name: str) -> None:
        tell.send_nowait({"type": f"lifespan.{name}"})
        with contextlib.suppress(trio.EndOfChannel):
            if (message := await answers.receive())["type"].endswith("failed"):
                raise RuntimeError(f"the application's {name} failed: {message.get('message', '')}")

    async with open_hidden_nursery() as nursery:
        nursery.start_soon(run)
        await stage("startup")
        started = True
        try:
            yield state
        except Exception:
            await stage("shutdown")
            raise
        await stage("shutdown")


class _Call(httpx.AsyncByteStream):
    """One request: the application's `receive` and `send`, and the client's response body."""

    def __init__(self, body: bytes, is_head: bool) -> None:
        self.returned = trio.Event()
        self._request: bytes | None = body
        self._is_head = is_head
        self._over = trio.Event()
        self._sent, self.messages = trio.open_memory_channel[Message](16)

    async def run(self, app: App, scope: Message) -> None:
        with self._sent:
            await app(scope, self._receive, self._send)
        self.returned.set()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with contextlib.suppress(trio.ClosedResourceError):
            async for message in self.messages:
                if message.get("body") and not self._is_head:
                    yield bytes(message["body"])
                if not message.get("more_body"):
                    return
        raise httpx.RemoteProtocolError("the application stopped before its response was complete")

    async def aclose(self) -> None:
        self.messages.close()
        self._over.set()

    async def _receive(self) -> Message:
        await trio.lowlevel.checkpoint()
        body, self._request = self._request, None
        if body is not None:
            return {"type": "http.request", "body": body, "more_body": False}
        await self._over.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        with contextlib.suppress(
            trio.BrokenResourceError
        ):  # Servers ignore a send after a hang-up.
            await self._sent.send(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self._over.set()


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, app: App, state: dict[str, Any], nursery: trio.Nursery) -> None:
        self.calls: set[_Call] = set()
        self._app = app
        self._state = state
        self._nursery = nursery

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        call = _Call(await request.aread(), request.method == "HEAD")
        self.calls.add(call)
        self._nursery.start_soon(self._run, call, self._scope(request))
        try:
            start = await call.messages.receive()
        except BaseException as error:
            await call.aclose()
            if isinstance(error, trio.EndOfChannel | trio.ClosedResourceError):
                raise httpx.RemoteProtocolError("the application sent no response") from None
            raise
        return httpx.Response(start["status"], headers=list(start.get("headers", ())), stream=call)

    async def aclose(self) -> None:
        for call in self.calls:
            await call.aclose()

    async def _run(self, call: _Call, scope: Message) -> None:
        await call.run(self._app, scope)
        self.calls.discard(call)

    def _scope(self, request: httpx.Request) -> Message:
        url = request.url
        return {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "1.1",
            "method": request.method,
            "scheme": url.scheme,
            "path": url.path,
            "raw_path": url.raw_path.partition(b"?")[0],
            "query_string": url.query,
            "root_path": "",
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
            "client": ("127.0.0.1", 1),
            "server": (url.host, url.port or (443 if url.scheme == "https" else 80)),
            "state": dict(self._state),
            "extensions": {},
        }
