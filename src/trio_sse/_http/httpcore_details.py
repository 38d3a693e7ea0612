"""All that we rely on of httpcore and httpcore2 beyond their documented interface.

Their HTTP/2 connection suits short requests that are read to the end. `mend` changes one
connection object, never its class, so that long streams can share it:

- Closing an unfinished response resets its stream, and gives back the window that it used.
- A stream that nobody reads cannot use up the connection's window.
- A cancelled write does not tear a frame, and a read time-out fails only its own stream.
- A stream whose data has come does not queue behind a quiet one that is reading the socket.
"""

import contextlib
import functools
import inspect
import math
import sys
from collections.abc import Awaitable, Callable
from types import AsyncGeneratorType, SimpleNamespace
from typing import Any

import trio

from .._wire.httpx_details import response_behind, transports_body

_CANCEL = 0x8  # RST_STREAM's error code.
_MAX_WINDOW = 2**31 - 1
_HTTPCORES_WINDOW = 2**24 + 2**16  # For each of at most 100 streams, but also for all together.
_RESET_TIMEOUT = 5.0
_WRITE_TIMEOUT = 30.0  # For a request that has none: a shield needs a limit.

NAMES = """
    _connection_error _events _expire_at _h2_state _network_stream _receive_events
    _receive_stream_event _response_closed _send_request_headers _state _wait_for_outgoing_flow
    _write_outgoing_data
""".split()  # noqa: SIM905

Receive = Callable[[Any, int], Awaitable[Any]]


def mend_behind(source: object) -> None:
    """Mend the HTTP/2 connection, if any, of a response or of one of its iterators."""
    response = response_behind(source) if isinstance(source, AsyncGeneratorType) else source
    if getattr(response, "http_version", None) == "HTTP/2":
        body = getattr(transports_body(response), "_stream", None)
        mend(getattr(body, "_connection", None))


def mend_the_tracer() -> None:
    """From a `trace` callback, mend the connection that called it: nothing else leads there."""
    frame = inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").endswith("._async.http2"):
        frame = frame.f_back
    if frame:
        mend(frame.f_locals.get("self"))


def mend(connection: Any) -> None:
    if not hasattr(connection, "trio_sse") and all(hasattr(connection, name) for name in NAMES):
        connection.trio_sse = _Mended(connection)


class _Mended:
    """Puts each of its async methods around one of the connection's."""

    def __init__(self, connection: Any) -> None:
        self._connection, self._h2 = connection, connection._h2_state
        self._waiting: dict[trio.lowlevel.Task, tuple[trio.CancelScope, Callable[[], bool]]] = {}
        self._heard_at = trio.current_time()
        self._widened = False
        wrappers: list[tuple[Any, str, Any]] = [
            (connection, "_send_request_headers", self._send_headers),
            (connection, "_response_closed", self._close),
            (connection, "_receive_events", self._read),
            (connection, "_receive_stream_event", functools.partial(self._wait, self._has_event)),
            (connection, "_wait_for_outgoing_flow", functools.partial(self._wait, self._may_send)),
            (connection._network_stream, "write", self._write),
        ]
        for owner, name, wrapper in wrappers:
            setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))

    async def _send_headers(self, send: Any, request: Any, stream_id: int) -> None:
        # If the last stream closed while this one was starting, the pool would close us as idle.
        connection, states = self._connection, type(self._connection._state)
        if connection._state is states.IDLE:
            connection._state, connection._expire_at = states.ACTIVE, None
        await send(request=request, stream_id=stream_id)

    async def _close(self, close: Any, stream_id: int) -> None:
        # Errors here mean that the connection is gone, which is a hang-up too.
        with trio.move_on_after(_RESET_TIMEOUT, shield=True), contextlib.suppress(Exception):
            if (stream := self._h2.streams.get(stream_id)) and not stream.closed:
                self._h2.reset_stream(stream_id, _CANCEL)
            for event in self._connection._events[stream_id]:
                if unread := getattr(event, "flow_controlled_length", 0):
                    self._h2.acknowledge_received_data(unread, stream_id)
            await self._connection._write_outgoing_data(_timeouts(write=_RESET_TIMEOUT))
        await close(stream_id=stream_id)

    async def _write(self, write: Any, buffer: bytes, timeout: float | None = None) -> None:
        if buffer:
            with trio.CancelScope(shield=True):
                await write(buffer, _WRITE_TIMEOUT if timeout is None else timeout)

    async def _read(self, read: Any, request: Any, stream_id: int | None = None) -> None:
        """Read the socket for all streams, and wake those that got what they wait for."""
        if not self._widened:
            self._widened = True
            with contextlib.suppress(Exception):  # The connection is closed, as `read` will say.
                self._h2.increment_flow_control_window(_MAX_WINDOW - _HTTPCORES_WINDOW)
        reader = trio.lowlevel.current_task()
        if reader in self._waiting:  # Then `_wait` keeps the time.
            request = _timeouts(write=request.extensions.get("timeout", {}).get("write"))
        try:
            await read(request, stream_id)
            self._heard_at = trio.current_time()
        finally:
            for task, (scope, is_ready) in self._waiting.items():
                if task is not reader and is_ready():
                    scope.cancel()

    async def _wait(
        self, is_ready: Callable[[int], bool], receive: Receive, request: Any, stream_id: int
    ) -> Any:
        """Call `receive`, which waits for its turn at the socket unless `is_ready` already."""
        timeout = request.extensions.get("timeout", {}).get("read")
        timeout = math.inf if timeout is None else timeout
        task, deadline = trio.lowlevel.current_task(), trio.current_time() + timeout
        while not is_ready(stream_id):
            if trio.current_time() >= deadline:
                library = sys.modules[type(self._connection).__module__.partition(".")[0]]
                raise library.ReadTimeout(f"timed out after {timeout:g} s")
            with trio.CancelScope(deadline=deadline) as scope:
                self._waiting[task] = scope, functools.partial(is_ready, stream_id)
                try:
                    return await receive(request, stream_id)
                finally:
                    del self._waiting[task]
                    if trio.current_time() >= self._heard_at + timeout:
                        # The whole connection may be dead, so new requests go elsewhere.
                        self._connection._connection_error = True
        return await receive(request, stream_id)

    def _has_event(self, stream_id: int) -> bool:
        return bool(self._connection._events.get(stream_id))

    def _may_send(self, stream_id: int) -> bool:
        return stream_id in self._h2.streams and self._h2.local_flow_control_window(stream_id) > 0


def _timeouts(*, write: float | None) -> Any:
    """Return a stand-in for a request, of which reads and writes want only the time-outs."""
    return SimpleNamespace(extensions={"timeout": {"write": write}})
