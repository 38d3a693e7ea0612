"""Connections in memory, behind the real `Transport`. Each write arrives as one read."""

import contextlib
from collections.abc import Callable

import trio

from .._http.connection import MAX_READ_SIZE, Connection
from .._http.transport import Transport

_WRITES_IN_FLIGHT = 16  # A writer blocks after this many unread writes, as on a full socket.


class _End:
    def __init__(
        self, send: trio.MemorySendChannel[bytes], receive: trio.MemoryReceiveChannel[bytes]
    ) -> None:
        self._send = send
        self._receive = receive

    async def _write(self, data: bytes | bytearray | memoryview) -> None:
        for start in range(0, len(data), MAX_READ_SIZE):
            await self._send.send(bytes(data[start : start + MAX_READ_SIZE]))

    async def _read(self) -> bytes:
        try:
            return await self._receive.receive()
        except trio.EndOfChannel:
            return b""

    def close(self) -> None:
        self._send.close()
        self._receive.close()


class ServerEnd(_End, trio.abc.Stream):
    @property
    def client_has_closed(self) -> bool:
        return not self._receive.statistics().open_send_channels

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._write(data)

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await self._read()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()


class _ClientEnd(_End, Connection):
    _arrived: bytes | None = None

    async def wait_readable(self) -> None:
        self._arrived = await self._read()

    def receive_nowait(self) -> bytes | None:
        data, self._arrived = self._arrived, None
        if data is not None:
            return data
        try:
            with contextlib.suppress(trio.WouldBlock):
                return self._receive.receive_nowait()
        except (trio.EndOfChannel, trio.ClosedResourceError):
            return b""
        return None

    async def send_all(self, data: bytes) -> None:
        try:
            await self._write(data)
        except trio.BrokenResourceError:
            raise BrokenPipeError("the server closed the connection") from None


class MemoryTransport(Transport):
    """Sends every request, whatever its URL, to `accept`. An https URL is served without TLS."""

    def __init__(self, accept: Callable[[trio.abc.Stream], None]) -> None:
        super().__init__()
        self._accept = accept

    async def _open(self, origin: object) -> Connection:
        await trio.lowlevel.checkpoint()
        to_server, from_client = trio.open_memory_channel[bytes](_WRITES_IN_FLIGHT)
        to_client, from_server = trio.open_memory_channel[bytes](_WRITES_IN_FLIGHT)
        self._accept(ServerEnd(to_client, from_client))
        return _ClientEnd(to_server, from_server)
