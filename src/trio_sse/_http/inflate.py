"""Inflating in bounded steps, so that a decoder's size limit acts before a bomb goes off."""

import trio

from .body import Body, Consume
from .codings import Codec, Corrupt, codec_for
from .connection import READ_SIZE
from .errors import ConnectionLost

_PADDING = b"\0\t\n\r "  # Some servers write it after the compressed bytes.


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
        make_codec = codec_for(coding)
        assert make_codec
        self._coding, self._make_codec = coding, make_codec
        self._codec: Codec | None = None
        self._input = b""
        self._failure: ConnectionLost | None = None
        self.has_more = False
        """Whether `read` may return more without another `write`."""

    def write(self, compressed: bytes) -> None:
        self._input += compressed

    def read(self) -> bytes:
        """Return one step's output, or b"" when more input is needed."""
        chunk = b""
        while not chunk and (self._input or self.has_more):
            if self._failure:
                raise self._failure
            if self._codec and self._codec.eof and not self._input.lstrip(_PADDING):
                self._input, self.has_more = b"", False
                break
            if self._codec is None or self._codec.eof:  # A body may have several members.
                self._codec = self._make_codec(self._input[0])
            try:
                chunk, self._input = self._codec.step(self._input)
            except Corrupt as error:
                self._failure = ConnectionLost(
                    f"the stream's {self._coding} compression is corrupt ({error}); "
                    "events may be missing, so open it again"
                )
                self.has_more = True
                return error.salvaged or self.read()
            self.has_more = bool(self._input) or (len(chunk) >= READ_SIZE and not self._codec.eof)
        return chunk

    def finish(self) -> None:
        if self._codec and not self._codec.eof:
            raise ConnectionLost(
                f"the stream ended inside its {self._coding} compression; "
                "events may be missing, so open it again"
            )
