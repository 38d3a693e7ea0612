"""The ways of chunking a body that break parsers."""

import itertools
import random
import re
from collections.abc import Iterable, Iterator

_WORK = 32 * 1024 * 1024  # Bytes that all the two-way splits of one body may add up to.
_SINGLE_BYTES = 64 * 1024
_RANDOM_SPLITS = 20
_CONTEXT = 20
# Line ends, the separators of a field, and the bytes of a character that is not ASCII.
_DELICATE = re.compile(rb"[\r\n:\x80-\xff]")

unfinished: list["Split"] = []
"""Holds the current split while an `every_split` loop runs, for the pytest plugin to report."""


class Split(list[bytes]):
    """A list of the chunks that one body was split into. Its repr says where the splits are."""

    def __init__(self, body: bytes, points: Iterable[int], label: str) -> None:
        edges = [0, *points, len(body)]
        super().__init__(body[start:end] for start, end in itertools.pairwise(edges) if end > start)
        self.label = label
        """Describes the split, as in "split at byte 7"."""

    def __repr__(self) -> str:
        if len(self) == 2:
            return f"<{self.label}: {self[0][-_CONTEXT:]!r} | {self[1][:_CONTEXT]!r}>"
        return f"<{self.label}>"


def every_split(body: bytes | str, *, seed: int = 0) -> Iterator[Split]:
    """Yield `body` whole, split in two at each byte, byte by byte, and at seeded random points.

    Each `Split` is a list of chunks, so it can also be used as a script. Under pytest, a failure
    inside the loop names the split that caused it.

    Large bodies get fewer splits. Above about 6 KB, the two-way splits are a seeded sample that
    favours line ends and the insides of characters. Above 64 KiB, only the start of the body goes
    byte by byte.
    """
    body = body.encode() if isinstance(body, str) else body
    for split in _splits(body, random.Random(seed), seed):
        unfinished[:] = [split]
        yield split
    unfinished.clear()


def _splits(body: bytes, chance: random.Random, seed: int) -> Iterator[Split]:
    inside = range(1, len(body))
    yield Split(body, [], "the whole body")
    if not inside:
        return
    for point in _two_way_points(body, chance):
        yield Split(body, [point], f"split at byte {point}")
    yield Split(body, inside[:_SINGLE_BYTES], "byte by byte")
    for _ in range(min(_RANDOM_SPLITS, max(2, _WORK // 4 // len(body)))):
        points = sorted(chance.sample(inside, min(len(inside), chance.randint(2, 12))))
        yield Split(body, points, f"split at bytes {points}, from seed {seed}")


def _two_way_points(body: bytes, chance: random.Random) -> Iterable[int]:
    count = max(8, _WORK // len(body))
    if count >= len(body) - 1:
        return range(1, len(body))
    points = {1, 2, len(body) - 1}  # Inside a BOM, and inside the last line end.
    for _ in range(count):
        point = chance.randrange(1, len(body) - 1)
        if chance.random() < 0.8 and (found := _DELICATE.search(body, point, len(body) - 1)):
            point = chance.choice(found.span())
        points.add(point)
    return sorted(points)
