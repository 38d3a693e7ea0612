"""The fast path: a run of SSE blocks that all have the same fields, taken apart by one regex.

A fast server sends little else. Anything unusual is declined, and goes line by line.
"""

import functools
import re
from collections.abc import Iterable
from itertools import repeat

from .event import Event

_MAX_LINES = 16
_PREFIX = re.compile(r"^(?:(?:data|event|id): ?)?", re.MULTILINE)


def parse_run(text: str, last_id: str) -> list[Event] | None:
    """Return the events of whole blocks, or None unless each is laid out like the first."""
    first_block = text[: text.find("\n\n")]
    if first_block.count("\n") >= _MAX_LINES:
        return None
    prefixes = tuple(_PREFIX.findall(first_block))
    if not (pattern := _pattern(prefixes)):
        return None
    parts = pattern.split(text)
    stride = len(prefixes) + 1
    if any(parts[::stride]):  # Text between the matches.
        return None

    names: Iterable[str] = repeat("message")
    ids: Iterable[str] = repeat(last_id)
    data = []
    for position, prefix in enumerate(prefixes, 1):
        column = parts[position::stride]
        if prefix.startswith("data"):
            data.append(column)
        elif prefix.startswith("event"):
            names = column
        elif "\0" in "".join(ids := column):
            return None
    payloads = data[0] if len(data) == 1 else map("\n".join, zip(*data, strict=True))
    return list(map(Event, payloads, names, ids))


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
