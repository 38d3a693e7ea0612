"""Recordings: a stream's reads and their timing, as text. docs/testing.md gives the format."""

import codecs
import json
import math
import os
import re
from pathlib import Path

from .._wire.decoders import JsonLinesDecoder
from .._wire.frames import CONTENT_TYPE
from ._script import Cut, Stall, Status, Step

_TITLE = "trio-sse recording"
_VERSION = "1"
# What JSON leaves raw, but a terminal or an editor would act on; and the stand-ins for stray bytes.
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
    """Return a script from a file of `trio-sse record`, or from a saved body. It reads the file.

    Pauses are divided by `speed`; `math.inf` leaves them out. A recording that was interrupted
    ends in a `Cut`. A saved body is sent as it is, an event a read. Raises `OSError`, or
    `ValueError` naming the line that is wrong.
    """
    if not speed > 0:
        raise ValueError("speed must be above zero")
    return parse_recording(Path(path).read_bytes(), speed)


def parse_recording(content: bytes, speed: float) -> list[Step]:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("the file is in UTF-16; save it as UTF-8")
    text = content.removeprefix(codecs.BOM_UTF8)
    if not text.lstrip().startswith(_TITLE.encode()):
        return _saved_body(content)

    lines = [
        (number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()
    ]
    if (version := lines[0][1][len(_TITLE) :].strip()) != _VERSION.encode():
        raise ValueError(
            f"this is a recording of version {version[:9].decode('latin-1')!r}; upgrade trio-sse"
        )
    script: list[Step] = [Status(200)]
    for number, line in lines[1:]:
        try:
            first, rest = line.decode().split(maxsplit=1)
            if first == "content-type":
                script[0] = Status(200, {first: _checked_type(json.loads(rest))})
                continue
            if not 0 <= (pause := float(first)) < math.inf:
                raise ValueError
            step = (
                None
                if rest in ("end", "cut")
                else json.loads(rest).encode(errors="surrogateescape")
            )
        except (ValueError, AttributeError, TypeError, RecursionError):
            if number == lines[-1][0] and not text.endswith((b"\n", b"\r")):
                break  # The recorder was stopped in the middle of this line.
            raise ValueError(
                f"line {number} is not a pause and then a JSON string, end or cut"
            ) from None
        script += [Stall(pause / speed)] if pause / speed else []
        if step is None:
            if number != lines[-1][0]:
                raise ValueError(f"line {number} ends the recording, but more follows it")
            return script if rest == "end" else [*script, Cut()]
        script.append(step)
    return [*script, Cut()]


def _saved_body(content: bytes) -> list[Step]:
    if head := _HTTP_HEAD.match(content):  # From `curl -i`.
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
