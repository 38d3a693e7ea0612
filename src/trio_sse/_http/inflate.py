"""Inflating in bounded steps, so that a decoder's size limit acts before a bomb goes off."""

import zlib

import trio

from .body import Body, Consume
from .connection import READ_SIZE
from .errors import ConnectionLost

CODINGS = {"gzip", "x-gzip", "deflate"}


class InflatedBody:
    def __init__(self, body: Body, coding: str) -> None:
        self._body = body
        self._inflater = Inflater(coding)

    async def aclose(self) -> None:
        await self._body.aclose()

    async def feed(self, consume: Consume) -> bool:
        inflater, wanted = self._inflater, True

        def inflate(compressed: bytes) -> bool:
            nonlocal wanted
            inflater.write(compressed)
            if chunk := inflater.read():
                wanted = consume(chunk)
            return wanted and not inflater.has_more

        while wanted:
            if inflater.has_more:
                await trio.lowlevel.checkpoint()
                inflate(b"")
            elif await self._body.feed(inflate):
                inflater.finish()
                return True
        return False


class Inflater:
    def __init__(self, coding: str) -> None:
        self._coding = coding
        self._zlib: zlib._Decompress | None = None
        self._input = b""
        self._failure: ConnectionLost | None = None
        self.has_more = False
        """Whether `read` may return more without another `write`."""

    def write(self, compressed: bytes) -> None:
        self._input += compressed

    def read(self) -> bytes:
        """Return up to `READ_SIZE` bytes, or b"" when more input is needed."""
        chunk = b""
        while not chunk and (self._input or self.has_more):
            if self._failure:
                raise self._failure
            if self._zlib is None or self._zlib.eof:  # A gzip body may have several members.
                self._zlib = zlib.decompressobj(self._window_bits())
            before = self._zlib.copy()
            try:
                chunk = self._zlib.decompress(self._input, READ_SIZE)
            except zlib.error as error:
                self._failure = ConnectionLost(
                    f"the stream's {self._coding} compression is corrupt ({error}); "
                    "events may be missing, so open it again"
                )
                self.has_more = True
                return self._salvage(before) or self.read()
            self._input = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            self.has_more = bool(self._input) or (len(chunk) == READ_SIZE and not self._zlib.eof)
        return chunk

    def finish(self) -> None:
        if self._zlib and not self._zlib.eof:
            raise ConnectionLost(
                f"the stream ended inside its {self._coding} compression; "
                "events may be missing, so open it again"
            )

    def _window_bits(self) -> int:
        if self._coding != "deflate":
            return zlib.MAX_WBITS | 16
        # "deflate" should have a zlib header, whose low bits are 8, but some servers send none.
        return zlib.MAX_WBITS if self._input[0] & 0x0F == 8 else -zlib.MAX_WBITS

    def _salvage(self, state: "zlib._Decompress") -> bytes:
        """Return what came before the fault, which zlib discards when it raises."""
        parts = []
        try:
            for position in range(len(self._input)):
                parts.append(state.decompress(self._input[position : position + 1]))
        except zlib.error:
            pass
        return b"".join(parts)
