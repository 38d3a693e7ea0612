"""TLS over any connection.

The records go through memory buffers: one `recv` then brings in every record that has arrived,
where `ssl.SSLSocket` makes two system calls for each.
"""

import ssl
from collections.abc import Awaitable

import trio

from .connection import Connection
from .poller import Step

_RECORD_SIZE = 16 * 1024


async def start_tls(inner: Connection, context: ssl.SSLContext, hostname: str) -> Connection:
    """Return `inner` secured. It is closed if that fails or is cancelled."""
    try:
        secured = TlsConnection(inner, context, hostname)
        await secured.handshake()
    except BaseException:
        inner.close()
        raise
    return secured


class TlsConnection(Connection):
    __slots__ = ("_end", "_incoming", "_inner", "_outgoing", "_tls")

    def __init__(self, inner: Connection, context: ssl.SSLContext, hostname: str) -> None:
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        # Set each time, as httpx does: an HTTP/2 client may share the context.
        context.set_alpn_protocols(["http/1.1"])
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=hostname)
        self._end: bytes | ssl.SSLError | None = None  # Reported after the data before it.

    async def handshake(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._inner.send_all(self._outgoing.read())
                await self._inner.wait_readable()
                if (records := self._inner.receive_nowait()) == b"":
                    raise ConnectionResetError("the server hung up in the TLS handshake") from None
                self._incoming.write(records or b"")
            else:
                return await self._inner.send_all(self._outgoing.read())

    def wait_readable(self) -> Awaitable[None]:
        if self._end is not None:
            return trio.lowlevel.checkpoint()
        if self._outgoing.pending:
            return self._answer_then_wait()
        return self._inner.wait_readable()

    def lend(self, step: Step) -> Awaitable[None]:
        # The socket tells nothing of an end that is already decrypted, or of an answer that is due.
        if self._end is not None or self._outgoing.pending:
            return self.step_once(step)
        return self._inner.lend(lambda: step() and self._end is None and not self._outgoing.pending)

    def receive_nowait(self) -> bytes | None:
        if self._end is None:
            records = self._inner.receive_nowait()
            if records is None:
                return None
            if not records:
                # Anyone on the path can close a socket; only close_notify ends a TLS stream.
                raise ConnectionResetError("the connection closed without TLS close_notify")
            self._incoming.write(records)
            if data := self._decrypt():
                return data
        if isinstance(self._end, ssl.SSLError):
            raise self._end
        return self._end

    async def send_all(self, data: bytes) -> None:
        # In steps, because the buffer keeps its largest size for as long as the stream lives.
        view = memoryview(data)
        for start in range(0, len(view), _RECORD_SIZE):
            self._tls.write(view[start : start + _RECORD_SIZE])
            await self._inner.send_all(self._outgoing.read())

    def close(self) -> None:
        self._inner.close()

    def _decrypt(self) -> bytes:
        parts = []
        try:
            while self._incoming.pending:
                if not (part := self._tls.read(_RECORD_SIZE)):
                    self._end = b""
                    break
                parts.append(part)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._end = error
        return b"".join(parts)

    async def _answer_then_wait(self) -> None:
        # A renegotiation or a key update. Half of a record must never be sent.
        with trio.move_on_after(30, shield=True):
            await self._inner.send_all(self._outgoing.read())
        await self._inner.wait_readable()
