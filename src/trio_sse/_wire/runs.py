"""The fast path: a run of SSE blocks that all have the same fields, taken apart by one regex.

A fast server sends little else. Anything unusual is declined, and goes line by line.
"""

import functools
import re
from collections.abc import Iterable
from itertools import repeat

from .event import Event
from .lines import translate_line_ends

_MAX_LINES = 16
_MAX_BLOCK_SIZE = 2048  # The regex crosses longer lines more slowly than a plain search does.
_PREFIX = re.compile(r"^(?:(?:data|event|id): ?)?", re.MULTILINE)


def parse_run(blocks: memoryview, last_id: str) -> list[Event] | None:
    """Return the events of whole blocks, or None unless each is laid out like the first."""
    # A character for each byte, because one emoji would make all of the text four times as wide.
    text = str(blocks, "latin-1")
    if "\r" in text:
        text = translate_line_ends(text, True)
    first_block = text[: text.find("\n\n")]
    if first_block.count("\n") >= _MAX_LINES:
        return None
    prefixes = tuple(_PREFIX.findall(first_block))
    if not (pattern := _pattern(prefixes)):
        return None
    if prefixes == ("data: ",):
        columns = _split_data(text)
    else:
        columns = _split(pattern, text) if len(first_block) <= _MAX_BLOCK_SIZE else None
    if not columns:
        return None

    names: Iterable[str] = repeat("message")
    ids: Iterable[str] = repeat(last_id)
    data = []
    for prefix, column in zip(prefixes, columns, strict=True):
        if not text.isascii():
            try:
                column = [v if v.isascii() else v.encode("latin-1").decode() for v in column]
            except UnicodeDecodeError:
                return None
        if prefix.startswith("data"):
            data.append(column)
        elif prefix.startswith("event"):
            names = column
        elif "\0" in "".join(ids := column):
            return None
    payloads = data[0] if len(data) == 1 else map("\n".join, zip(*data, strict=True))
    return list(map(Event, payloads, names, ids))


def _split(pattern: re.Pattern[str], text: str) -> list[list[str]] | None:
    """Return the values of each block's first line, those of its second, and so on."""
    parts, stride = pattern.split(text), pattern.groups + 1
    if any(parts[::stride]):  # Text between the matches.
        return None
    return [parts[line::stride] for line in range(1, stride)]


def _split_data(text: str) -> list[list[str]] | None:
    """As `_split`, for the commonest layout, in which a plain search is faster."""
    values = text.split("\n\ndata: ")
    values[0] = values[0].removeprefix("data: ")
    values[-1] = values[-1].removesuffix("\n\n")
    return None if "\n" in "".join(values) else [values]


@functools.lru_cache(maxsize=64)
def _pattern(prefixes: tuple[str, ...]) -> re.Pattern[str] | None:
    if not all(prefixes) or not any(prefix.startswith("data") for prefix in prefixes):
        return None
    lines = []
    for prefix in prefixes:
        guard = "" if prefix.endswith(" ") else "(?! )"
        value = ".+" if prefix.startswith("event") else ".*"  # An empty name means "message".
        lines.append(f"{prefix}{guard}({value})\n")
    # The anchor keeps a failing search linear.
    return re.compile(f"^{''.join(lines)}\n", re.MULTILINE)
