"""A server that answers each request with the next script, and remembers what it saw."""

import contextlib
import json
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import attrs
import httpx
import trio

from .._http.acceptor import accept_forever, listen
from .._http.client import open_client
from .._http.errors import describe
from .._http.request_parser import BadRequest, RawRequest, RequestParser
from .._streams.nursery import open_hidden_nursery
from ._memory import MemoryTransport, ServerEnd
from ._script import Script, Step, play


@attrs.define(eq=False)
class Request:
    """A request that the server got, and what became of it. Times are on Trio's clock."""

    method: str
    """The HTTP method, such as "GET"."""
    url: httpx.URL
    """The whole URL, with its query."""
    headers: httpx.Headers
    """The request's headers."""
    body: bytes
    """The request's whole body."""
    time: float
    """When the request arrived."""
    connection: int
    """Which connection it came on, counting from 0."""
    hung_up_at: float | None = None
    """When the client hung up before the script's end, or None if it has not."""

    @property
    def hung_up(self) -> bool:
        """Whether the client closed the connection before the script had ended."""
        return self.hung_up_at is not None

    def json(self) -> Any:
        """Parse the body as JSON. Raises `ValueError` if it is not JSON."""
        return json.loads(self.body)


class ScriptedServer:
    """A test server that answers each request with the next of its scripts.

    A script is any iterable of steps. A step is an `Event`, a `bytes` or `str` to send as one read,
    a `Status`, `Stall`, `Cut` or `Raw`, or a `trio.Event` to wait for. When the steps run out, the
    response ends cleanly.

    In place of a script you can give a function that takes the `Request` and returns a script. If
    the last one is a function, it also answers all later requests. Otherwise a request beyond the
    last script raises `AssertionError` from the `async with` block. An exception in a script comes
    out there too.
    """

    def __init__(self, *scripts: Script | Callable[[Request], Script]) -> None:
        if any(isinstance(script, Step) for script in scripts):
            raise TypeError("each script is a list of steps, as in ScriptedServer([step, step])")
        self.url = "http://scripted.test/"
        """The server's URL. `listen` sets it to the address that it listens on."""
        self.requests: list[Request] = []
        """Every request so far, in the order of arrival."""
        self._scripts = scripts
        self._connections = 0
        self._failure: Exception | None = None
        self._changed = trio.lowlevel.ParkingLot()

    @contextlib.asynccontextmanager
    async def client(self, **httpx_options: Any) -> AsyncIterator[httpx.AsyncClient]:
        """Yield an httpx client that sends every request to this server, whatever the URL.

        The connections are in memory, so the virtual clock works. The keywords go to `open_client`.
        """
        async with self._open_nursery() as nursery:
            transport = MemoryTransport(lambda stream: nursery.start_soon(self._serve, stream))
            async with open_client(transport=transport, **httpx_options) as client:
                yield client

    @contextlib.asynccontextmanager
    async def listen(
        self, port: int = 0, *, host: str = "127.0.0.1", ssl_context: ssl.SSLContext | None = None
    ) -> AsyncIterator[str]:
        """Serve on a real port, for any client, and yield the URL.

        Port 0 picks a free port. Entering raises `OSError` if it cannot listen there. Leaving the
        block closes every connection.
        """

        def take(sock: socket.socket) -> None:
            stream: trio.abc.Stream = trio.SocketStream(trio.socket.from_stdlib_socket(sock))
            if ssl_context:
                stream = trio.SSLStream(stream, ssl_context, server_side=True)
            nursery.start_soon(self._serve, stream)

        listeners, self.url = await listen(host, port, "https" if ssl_context else "http")
        async with self._open_nursery() as nursery:
            for listener in listeners:
                nursery.start_soon(accept_forever, listener, take)
            yield self.url

    @contextlib.contextmanager
    def listen_in_thread(self) -> Iterator[str]:
        """Like `listen`, but on a thread of its own, for tests that are synchronous or on asyncio.

        Entering blocks until the server is listening. Leaving blocks until it has stopped, and
        raises any exception from a script.
        """
        ready: Future[Any] = Future()

        async def serve() -> None:
            async with self.listen():
                stop, token = trio.Event(), trio.lowlevel.current_trio_token()
                ready.set_result(lambda: token.run_sync_soon(stop.set))
                await stop.wait()

        with ThreadPoolExecutor(1) as thread:
            served = thread.submit(trio.run, serve)
            wait([served, ready], return_when=FIRST_COMPLETED)
            try:
                if served.done():
                    served.result()
                yield self.url
            finally:
                if ready.done():
                    with contextlib.suppress(trio.RunFinishedError):
                        ready.result()()
                    served.result()  # A request beyond the last script raises here.

    async def wait_request(self, index: int = 0) -> Request:
        """Block until the request with this index has arrived, and return it."""
        return await self._wait_until(index, lambda request: True)

    async def wait_hang_up(self, index: int = 0) -> Request:
        """Block until the client has hung up on the request with this index, and return it.

        If the client never hangs up, this never returns, so wrap it in `trio.fail_after`.
        """
        return await self._wait_until(index, lambda request: request.hung_up)

    @contextlib.asynccontextmanager
    async def _open_nursery(self) -> AsyncIterator[trio.Nursery]:
        """Open a nursery that raises a script's exception, not the client error it caused."""
        try:
            async with open_hidden_nursery() as nursery:
                yield nursery
        except (Exception, BaseExceptionGroup, trio.Cancelled):
            if not self._failure:
                raise
        if failure := self._failure:
            self._failure = None
            raise failure

    async def _wait_until(self, index: int, holds: Callable[[Request], bool]) -> Request:
        await trio.lowlevel.checkpoint()
        while not (index < len(self.requests) and holds(self.requests[index])):
            await self._changed.park()
        return self.requests[index]

    async def _serve(self, stream: trio.abc.Stream) -> None:
        connection, self._connections = self._connections, self._connections + 1
        parser = RequestParser(lenient=True)
        scheme = "https" if isinstance(stream, trio.SSLStream) else "http"
        playing: list[Request] = []

        async def respond(request: Request, script: Script) -> None:
            with contextlib.suppress(trio.BrokenResourceError):
                if await play(script, stream, playing.clear):
                    return
            nursery.cancel_scope.cancel()

        hung_up = False
        try:
            async with open_hidden_nursery() as nursery:
                with contextlib.suppress(trio.BrokenResourceError, BadRequest):
                    async for data in stream:
                        parser.unparsed += data
                        while (raw := parser.next_request()) or parser.unparsed:
                            if raw:
                                playing.append(request := _as_request(raw, scheme, connection))
                                nursery.start_soon(respond, request, self._script_for(request))
            hung_up = True
        except Exception as error:
            self._failure = self._failure or error
            raise
        finally:
            # The server's block may have ended before this task could notice a hang-up.
            if playing and (hung_up or _client_has_closed(stream)):
                for request in playing:
                    request.hung_up_at = trio.current_time()
                self._changed.unpark_all()
            with trio.CancelScope(shield=True):
                await trio.aclose_forcefully(stream)

    def _script_for(self, request: Request) -> Script:
        index = len(self.requests)
        self.requests.append(request)
        self._changed.unpark_all()
        if index >= len(self._scripts) and not (self._scripts and callable(self._scripts[-1])):
            raise AssertionError(
                f"ScriptedServer has {len(self._scripts)} script(s), but got request {index + 1}: "
                f"{request.method} {describe(request.url)}, with Last-Event-ID "
                f"{request.headers.get('last-event-id')!r}. A client resumes a stream that has "
                "ids, even after a clean end: finish with done({}), or add a script [Status(204)]"
            )
        script = self._scripts[min(index, len(self._scripts) - 1)]
        return script(request) if callable(script) else script


def _client_has_closed(stream: Any) -> bool:
    """Return whether the client has closed, without waiting. This discards its unread data."""
    if isinstance(stream, ServerEnd):
        return stream.client_has_closed
    tcp = (stream.transport_stream if isinstance(stream, trio.SSLStream) else stream).socket
    try:
        with socket.fromfd(tcp.fileno(), tcp.family, tcp.type) as plain:
            plain.setblocking(False)
            while plain.recv(2**16):
                pass
    except OSError as error:
        return isinstance(error, ConnectionError)
    return True


def _as_request(raw: RawRequest, scheme: str, connection: int) -> Request:
    headers, target = httpx.Headers(raw.fields), raw.target.decode("latin-1")
    if target.startswith("/"):  # Otherwise the client takes us for a proxy.
        target = f"{scheme}://{headers.get('host', 'localhost')}{target}"
    url, body = httpx.URL(target), bytes(raw.body)
    return Request(raw.method, url, headers, body, trio.current_time(), connection)
