"""Telling a URL from a saved stream, and reading the latter."""

import contextlib
import io
import os
import re
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from trio.to_thread import run_sync

from .. import Decoder, Event, JsonLinesDecoder, SseDecoder
from .._http.connection import MAX_READ_SIZE
from .._streams.rules import ResponseEnd, Rules, Verdict
from .._streams.upstream import GivenUpstream
from .terminal import CommandError

_LIKE_SSE = re.compile(rb"(\xef\xbb\xbf)?\s*(\Z|:|retry:|id:|event:)")
_LIKE_A_HOST = re.compile(r"([^/]+@[^/]+|localhost|[^/]*:\d+|[\w-]+(\.[\w-]+)+(?=[/?]))([/?].*)?")


def is_url(argument: str) -> bool:
    """Without a scheme, only what no file is named and only a host looks like."""
    return "://" in argument or (
        not os.path.exists(argument) and bool(_LIKE_A_HOST.fullmatch(argument))
    )


class SavedStream(GivenUpstream):
    """A file, or "-" for standard input."""

    def __init__(self, path: str, framing: Callable[[], Decoder] | None) -> None:
        by_name = JsonLinesDecoder if path.lower().endswith((".ndjson", ".jsonl")) else SseDecoder
        rules = _SavedRules(path)
        super().__init__(rules.read(), (framing or by_name)())
        self.rules = rules


class _SavedRules(Rules):
    """A file with text but no event is in some other format."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self._start = b""
        self._has_events = False

    async def read(self) -> AsyncIterator[bytes]:
        async with contextlib.aclosing(read_saved(self._path)) as chunks:
            async for chunk in chunks:
                self._start = self._start or chunk[:64]
                yield chunk

    def screen(self, events: list[Event]) -> list[Event]:
        self._has_events = True
        return events

    def judge(self, end: ResponseEnd) -> Verdict:
        verdict = super().judge(end)
        if not (self._has_events or verdict.events or _LIKE_SSE.match(self._start)):
            verdict.failure = CommandError(
                f"{self._path} holds no events; it must be a stream's body in UTF-8, "
                "and for JSON lines, pass --framing ndjson"
            )
        return verdict


async def read_saved(path: str) -> AsyncGenerator[bytes, None]:
    try:
        # A pipe can block in either call for ever, so cancelling leaves the thread behind.
        with await run_sync(_open, path, abandon_on_cancel=True) as file:
            fd = file.fileno()
            while chunk := await run_sync(os.read, fd, MAX_READ_SIZE, abandon_on_cancel=True):
                yield chunk
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None


def _open(path: str) -> io.FileIO:
    return io.FileIO(sys.stdin.fileno(), closefd=False) if path == "-" else io.FileIO(path)
