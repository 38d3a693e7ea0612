"""Is a choice with an `index` above 0 another answer, or more of the first?

A few servers send one choice whose index counts the chunks: 0, 1, 2 and so on. Several choices
can begin the same way, so such chunks are held until the stream shows which it is:

- There are several as soon as one chunk has two choices, or the index fails to go up.
- There is one if choice 0 began with a role and the next index has none.
- There is one if the index reaches 128, because no API allows that many choices.
- If the stream ends with none of these signs, there is one, unless choice 0 had finished before
  the next index came. Several choices of one chunk each look just like that, so they are assumed
  unless the request is known to have asked for a single choice.
"""

import enum
from typing import Any

_MAX_CHOICES = 128


class _Count(enum.Enum):
    unknown = enum.auto()
    one = enum.auto()
    several = enum.auto()


class FirstChoice:
    """Picks out the chunks of a stream's first choice, by the rules above."""

    def __init__(self) -> None:
        self.highest = 0
        """The highest index so far. While it is 0, a choice with index 0 may skip `sort`."""
        self.one_was_requested = False
        self._held: list[dict[str, Any]] = []
        self._count = _Count.unknown
        self._first_had_finished = False

    def sort(
        self, choice: dict[str, Any], *, is_alone: bool, finished: bool, continues: bool = False
    ) -> list[dict[str, Any]]:
        """Take one chunk's choice, and return those now known to belong to the first choice.

        `is_alone` says that the chunk has no other choice, and `finished` that choice 0 has had a
        finish reason. `continues` says that choice 0 had a role and this one has none.
        """
        index = choice.get("index") or 0
        goes_up, self.highest = index > self.highest, max(index, self.highest)
        if self._count is _Count.one:
            if not goes_up and (choice.get("delta") or {}).get("content"):
                raise ValueError  # There were several after all, and their text is already mixed.
            return [choice]
        if self._count is _Count.several or not (is_alone and goes_up):
            self._count, self._held = _Count.several, []
            return [] if index else [choice]
        self._held.append(choice)
        self._first_had_finished |= finished and not continues
        if index >= _MAX_CHOICES or (continues and not self._first_had_finished):
            return self._release()
        return []

    def take_end(self, reason_field: str, *, has_marker: bool = False) -> list[dict[str, Any]]:
        """Return the held chunks if the stream has ended properly and has only one choice.

        A proper end is an end marker, or a finish reason in the last chunk that was held.
        """
        has_ended = self._held and (has_marker or self._held[-1].get(reason_field))
        is_one = self.one_was_requested or not self._first_had_finished
        return self._release() if has_ended and is_one else []

    def take_cut(self) -> None:
        """Drop the held chunks, because a sign of several choices may have been still to come."""
        self._held.clear()

    def _release(self) -> list[dict[str, Any]]:
        held, self._held, self._count = self._held, [], _Count.one
        return held
