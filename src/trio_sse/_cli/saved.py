"""Reading a response's body from a file, which holds either the body or a recording of it."""

import contextlib
import io
import os
import sys
from collections.abc import AsyncGenerator
from typing import Self

from trio.to_thread import run_sync

from .. import ConnectionLost
from .._http.connection import MAX_READ_SIZE
from ..testing._recording import RecordingParser, is_recording
from ..testing._script import Cut
from .terminal import CommandError


class SavedFile:
    """An async iterator of the body. It raises `ConnectionLost` where a recording is cut."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.start = b""
        """The first bytes of the body."""
        self._recording = RecordingParser()
        self._chunks = self._read()

    @property
    def content_type(self) -> str:
        """The content type of a recording that has been opened, and otherwise ""."""
        return self._recording.content_type

    async def open(self) -> None:
        await anext(self._chunks)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        chunk = await anext(self._chunks)
        self.start = self.start or chunk[:64]
        return chunk

    async def aclose(self) -> None:
        await self._chunks.aclose()

    async def _read(self) -> AsyncGenerator[bytes, None]:
        """Yield b"" once the content type is known, and then the body."""
        async with contextlib.aclosing(_read_file(self.path)) as reads:
            chunk = await anext(reads)
            while is_recording(chunk) is None and (more := await anext(reads)):
                chunk += more
            if not is_recording(chunk):
                yield b""
                while chunk:
                    yield chunk
                    chunk = await anext(reads)
                return
            is_open = False
            while True:
                body, failure = self._unwrap(chunk)
                if not is_open and (is_open := bool(body or failure or not chunk)):
                    yield b""
                if body:
                    yield body
                if failure:
                    raise failure
                if not chunk:
                    return
                chunk = await anext(reads)

    def _unwrap(self, chunk: bytes) -> tuple[bytes, Exception | None]:
        """Return the body in this part of a recording, and what broke it off."""
        parts = []
        failure: Exception | None = None
        try:
            for step in self._recording.feed(chunk):
                if isinstance(step, bytes):
                    parts.append(step)
                elif isinstance(step, Cut):
                    failure = ConnectionLost(f"{self.path} stops before the end of its stream")
        except ValueError as error:
            failure = CommandError(f"cannot read {self.path}: {error}")
        return b"".join(parts), failure


async def _read_file(path: str) -> AsyncGenerator[bytes, None]:
    """Yield the file's bytes as they are read, and then b"" for ever."""
    try:
        # A pipe can block in either call for ever, so cancelling leaves the thread behind.
        with await run_sync(_open, path, abandon_on_cancel=True) as file:
            fd = file.fileno()
            while chunk := await run_sync(os.read, fd, MAX_READ_SIZE, abandon_on_cancel=True):
                yield chunk
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    while True:
        yield b""


def _open(path: str) -> io.FileIO:
    return io.FileIO(sys.stdin.fileno(), closefd=False) if path == "-" else io.FileIO(path)
