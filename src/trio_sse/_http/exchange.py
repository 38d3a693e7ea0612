"""One request and its response, on one connection."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import httpx
import trio

from .._wire.closing import close_source
from .connection import READ_SIZE, Connection
from .errors import ConnectionLost, connection_lost, describe
from .http11 import ResponseParser

T = TypeVar("T")

_FITS_A_BUFFER = 4096  # A request this small cannot block, so it needs no time-out.


async def within(
    seconds: float | None, timeout: type[httpx.TimeoutException], step: Awaitable[T]
) -> T:
    if seconds is None:
        return await step
    with trio.move_on_after(seconds):
        return await step
    raise timeout(f"timed out after {seconds:g} s")


class Exchange(httpx.AsyncByteStream):
    """Sends the request, reads the head, and then is the response's body.

    `release` is called once, with whether the connection can serve another request.
    """

    def __init__(
        self,
        connection: Connection,
        request: httpx.Request,
        release: Callable[["Exchange", bool], None],
    ) -> None:
        self.connection = connection
        self.parser = ResponseParser(expects_body=request.method != "HEAD")
        self._read_timeout: float | None = request.extensions.get("timeout", {}).get("read")
        self._url = request.url
        self._release = release
        self._sent = False
        self._released = False

    async def start(self, head: bytes, request: httpx.Request) -> httpx.Response:
        parser = self.parser
        # A server that refuses a body may answer and close; its answer is the better error.
        with contextlib.suppress(httpx.WriteError):
            await self._send_request(head, request)
            self._sent = True
        while not parser.status:
            if parser.error:
                raise parser.error
            try:
                await within(self._read_timeout, httpx.ReadTimeout, self.connection.wait_readable())
            except (OSError, trio.ClosedResourceError) as error:
                raise httpx.ReadError("the connection or its client was closed") from error
            self._read()
        headers, parser.headers = parser.headers, []
        return httpx.Response(
            parser.status,
            headers=headers,
            stream=self,
            extensions={"http_version": parser.http_version, "reason_phrase": parser.reason},
        )

    async def receive_some(self) -> bytes:
        """Return all of the body that is ready, or b"" at its end. Cancellation loses nothing.

        Raises `ConnectionLost`, whose cause is the error that httpx would raise.
        """
        parser = self.parser
        body = parser.body
        if body or parser.complete:
            await trio.lowlevel.checkpoint()
        try:
            while not (body or parser.complete):
                if parser.error:
                    raise parser.error
                if self._released:
                    raise httpx.ReadError("the response or its client was closed")
                try:
                    readable = self.connection.wait_readable()
                    if self._read_timeout is not None:
                        readable = within(self._read_timeout, httpx.ReadTimeout, readable)
                    await readable
                except trio.ClosedResourceError:
                    continue
                except OSError as error:
                    raise httpx.ReadError(str(error)) from error
                self._read()
        except httpx.TransportError as error:
            raise connection_lost(error, describe(self._url)) from error
        chunk = b"".join(body)
        body.clear()
        return chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self.receive_some():
                yield chunk
        except ConnectionLost as lost:
            raise lost.__cause__ or lost from None
        finally:
            self.close()

    def close(self) -> None:
        if not self._released:
            self._released = True
            self._release(self, self._sent and self.parser.reusable)

    async def aclose(self) -> None:
        self.close()

    def _read(self) -> None:
        try:
            data = self.connection.receive_nowait()
        except OSError as error:
            raise httpx.ReadError(str(error)) from error
        if data is not None:
            self.parser.feed(data)
            if self.parser.complete or self.parser.error:
                self.close()

    async def _send_request(self, head: bytes, request: httpx.Request) -> None:
        assert isinstance(request.stream, httpx.AsyncByteStream)
        timeout = request.extensions.get("timeout", {}).get("write")
        framing = {name.lower(): value for name, value in request.headers.raw}
        chunked, owed = b"transfer-encoding" in framing, int(framing.get(b"content-length", 0))
        if isinstance(request.stream, httpx.ByteStream) and not chunked:
            body = request.read()
            if len(body) == owed and len(head) + owed <= _FITS_A_BUFFER:
                return await self._send(head + body, None)
        parts = aiter(request.stream)
        try:
            async for part in parts:
                owed -= len(part)
                if not chunked and owed < 0:
                    break
                if chunked and part:
                    part = b"%x\r\n%b\r\n" % (len(part), part)
                await self._send(head + part, timeout)
                head = b""
        finally:
            await close_source(parts)
        if not chunked and owed:
            raise httpx.LocalProtocolError("the body's length differs from its Content-Length")
        await self._send(head + b"0\r\n\r\n" if chunked else head, timeout)

    async def _send(self, data: bytes, timeout: float | None) -> None:
        # In steps, so that the time-out bounds a stall and not the whole upload.
        try:
            for start in range(0, len(data), READ_SIZE):
                step = self.connection.send_all(data[start : start + READ_SIZE])
                await within(timeout, httpx.WriteTimeout, step)
        except (OSError, trio.ClosedResourceError) as error:
            raise httpx.WriteError(str(error)) from error
