"""Is a choice with an `index` above 0 another answer, or more of the first?

A few servers send one choice whose index counts the chunks: 0, 1, 2 and so on. Several choices
can begin the same way, so such chunks are held until the stream shows which it is:

- There are several once a chunk has two, or the index does not go up.
- There is one if choice 0 began with a role and the next index has none.
- Failing that, there are several once choice 0 finishes; and there is one if the index passes the
  most choices that an API allows, or if the stream ends with no sign of several.
"""

import enum
from typing import Any

_MAX_CHOICES = 128


class _Count(enum.Enum):
    unknown = enum.auto()
    one = enum.auto()
    several = enum.auto()


class FirstChoice:
    def __init__(self) -> None:
        self.highest = 0
        """While this is 0, a choice with index 0 need not go through `sort`."""
        self.held: list[dict[str, Any]] = []
        self._count = _Count.unknown

    def sort(
        self, choice: dict[str, Any], *, has_rival: bool, continues: bool = False
    ) -> list[dict[str, Any]]:
        """Return the chunks that are now known to be the first choice's.

        `has_rival` and `continues` are the dialect's own evidence of several choices, and of one.
        """
        index = choice.get("index") or 0
        goes_up, self.highest = index > self.highest, max(index, self.highest)
        if self._count is _Count.one:
            if not goes_up and (choice.get("delta") or {}).get("content"):
                raise ValueError  # There were several after all, and they are mixed by now.
            return [choice]
        if self._count is _Count.several or has_rival or not goes_up:
            self._count, self.held = _Count.several, []
            return [] if index else [choice]
        self.held.append(choice)
        return self.release() if continues or index >= _MAX_CHOICES else []

    def release(self) -> list[dict[str, Any]]:
        """Return what was held, since there is only one choice."""
        held, self.held, self._count = self.held, [], _Count.one
        return held
