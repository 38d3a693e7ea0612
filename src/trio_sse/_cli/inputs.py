"""Telling a URL from a saved stream, and reading the latter."""

import os
import re
from collections.abc import Callable

import httpx

from .. import Decoder, JsonLinesDecoder
from .._http.body import IterableBody
from .._http.checks import framing_of
from .._streams.rules import ResponseEnd, Rules, Verdict
from .._streams.upstream import Upstream
from .saved import SavedFile
from .terminal import CommandError

_LIKE_SSE = re.compile(rb"(\xef\xbb\xbf)?\s*(\Z|:|retry:|id:|event:)")
_LIKE_A_HOST = re.compile(r"([^/]+@[^/]+|localhost|[^/]*:\d+|[\w-]+(\.[\w-]+)+(?=[/?]))([/?].*)?")


def is_url(argument: str) -> bool:
    """Return whether `argument` has a scheme, or else looks like a host and names no file."""
    return "://" in argument or (
        not os.path.exists(argument) and bool(_LIKE_A_HOST.fullmatch(argument))
    )


class SavedStream(Upstream):
    """A recording or a saved body, in a file or, for "-", on standard input."""

    def __init__(self, path: str, framing: Callable[[], Decoder] | None) -> None:
        self._file = SavedFile(path)
        super().__init__(_SavedRules(self._file), framing() if framing else None)

    async def open(self) -> None:
        self.body = IterableBody(self._file)
        await self._file.open()
        content_type = self._file.content_type
        if not content_type and self._file.path.lower().endswith((".ndjson", ".jsonl")):
            content_type = JsonLinesDecoder.media_type
        head = httpx.Response(200, headers={b"content-type": content_type.encode()})
        self.decoder = self.decoder or framing_of(head)
        self.state = "open"


class _SavedRules(Rules):
    """Reports a file that has text but no events, since it must be in some other format."""

    def __init__(self, file: SavedFile) -> None:
        super().__init__()
        self._file = file

    def judge(self, end: ResponseEnd) -> Verdict:
        verdict = super().judge(end)
        if not (self.has_events or verdict.events or end.cut or _LIKE_SSE.match(self._file.start)):
            verdict.failure = CommandError(
                f"{self._file.path} holds no events; it must be a stream's body in UTF-8, "
                "and for JSON lines, pass --framing ndjson"
            )
        return verdict
