"""Recordings: a stream's reads and their timing, as text. docs/formats.md gives the format."""

import codecs
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from .._wire.decoders import JsonLinesDecoder
from .._wire.frames import CONTENT_TYPE
from ._script import Cut, Stall, Status, Step

_TITLE = "trio-sse recording"
_VERSION = "1"
# JSON leaves these characters unescaped, but a terminal or an editor would act on them. The last
# range holds the surrogates that stand for bytes which are not UTF-8.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\udc80-\udcff]")
_HTTP_HEAD = re.compile(rb"(?:HTTP/[\d.]+ \d{3}[^\n]*\n(?:[^\r\n][^\n]*\n)*+\r?\n)++")
_SSE_BLOCK = re.compile(rb"(?:[^\r\n]++(?:\r\n|\r|\n)?)*+(?:\r\n|\r|\n)?")


def head_lines(content_type: str) -> str:
    return f"{_TITLE} {_VERSION}\ncontent-type {_quoted(content_type)}\n"


def read_line(pause: float, chunk: bytes) -> str:
    return f"{pause:.3f} {_quoted(chunk.decode(errors='surrogateescape'))}\n"


def end_line(pause: float, *, clean: bool) -> str:
    return f"{pause:.3f} {'end' if clean else 'cut'}\n"


def load_recording(path: str | os.PathLike[str], *, speed: float = 1) -> list[Step]:
    """Read a file made by `trio-sse record`, or a saved response body, and return it as a script.

    Pauses are divided by `speed`, and `math.inf` leaves them out. A recording that was interrupted
    ends in a `Cut`. A saved body is sent unchanged, with one event in each read.

    This blocks while it reads the file. Raises `OSError` if the file cannot be read, and
    `ValueError` if `speed` or a line of the recording is wrong.
    """
    if not speed > 0:
        raise ValueError("speed must be above zero")
    return parse_recording(Path(path).read_bytes(), speed)


def parse_recording(content: bytes, speed: float) -> list[Step]:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("the file is in UTF-16; save it as UTF-8")
    if not is_recording(content):
        return _saved_body(content)
    parser = RecordingParser(speed)
    steps = [*parser.feed(content), *parser.feed(b"")]
    return [
        Status(200, {"content-type": parser.content_type} if parser.content_type else {}),
        *steps,
    ]


def is_recording(start: bytes) -> bool | None:
    """Return whether a file that starts this way is a recording, or None if it is too early."""
    text = (
        b"" if codecs.BOM_UTF8.startswith(start) else start.removeprefix(codecs.BOM_UTF8).lstrip()
    )
    if len(text) < len(_TITLE) and _TITLE.encode().startswith(text):
        return None
    return text.startswith(_TITLE.encode())


class RecordingParser:
    """Turns a recording into steps as it arrives. Raises `ValueError` for a line that is wrong."""

    def __init__(self, speed: float = math.inf) -> None:
        self.content_type = ""
        self._speed = speed
        self._partial = bytearray()
        self._number = 0
        self._has_title = False
        self._ended_on: int | None = None

    def feed(self, content: bytes) -> Iterator[Step]:
        """Take the next read of the file, or b"" at its end, and yield the steps it completes."""
        self._partial += content
        if content and b"\n" not in content and b"\r" not in content:
            return
        lines = self._partial.splitlines(keepends=True)
        self._partial = lines.pop() if content and not lines[-1].endswith(b"\n") else bytearray()
        for line in lines:
            self._number += 1
            if text := line.removeprefix(codecs.BOM_UTF8).strip():
                yield from self._steps(bytes(text), is_whole=line.endswith((b"\n", b"\r")))
        if not content and self._ended_on is None:
            yield Cut()

    def _steps(self, line: bytes, *, is_whole: bool) -> list[Step]:
        if self._ended_on:
            raise ValueError(f"line {self._ended_on} ends the recording, but more follows it")
        if not self._has_title:
            self._has_title = True
            version = line[len(_TITLE) :].strip()[:9].decode("latin-1")
            if version != _VERSION:
                raise ValueError(f"this is a recording of version {version!r}; upgrade trio-sse")
            return []
        try:
            first, rest = line.decode().split(maxsplit=1)
            if first == "content-type":
                self.content_type = _checked_type(json.loads(rest))
                return []
            if not 0 <= (pause := float(first)) < math.inf:
                raise ValueError
            steps: list[Step] = [Stall(pause / self._speed)] if pause / self._speed else []
            if rest not in ("end", "cut"):
                return [*steps, json.loads(rest).encode(errors="surrogateescape")]
        except (ValueError, AttributeError, TypeError, RecursionError):
            if not is_whole:
                return []  # The recorder was stopped in the middle of this line.
            raise ValueError(
                f"line {self._number} is not a pause and then a JSON string, end or cut"
            ) from None
        self._ended_on = self._number
        return steps if rest == "end" else [*steps, Cut()]


def _saved_body(content: bytes) -> list[Step]:
    if head := _HTTP_HEAD.match(content):  # `curl -i` saves the headers too.
        content = content[head.end() :]
    if content.removeprefix(codecs.BOM_UTF8).lstrip()[:1] in (b"{", b"["):
        return [
            Status(200, {"content-type": JsonLinesDecoder.media_type}),
            *content.splitlines(True),
        ]
    return [Status(200, {"content-type": CONTENT_TYPE}), *filter(None, _SSE_BLOCK.findall(content))]


def _checked_type(content_type: str) -> str:
    if not content_type.isprintable():
        raise ValueError
    return content_type


def _quoted(text: str) -> str:
    return _UNPRINTABLE.sub(lambda m: f"\\u{ord(m[0]):04x}", json.dumps(text, ensure_ascii=False))
