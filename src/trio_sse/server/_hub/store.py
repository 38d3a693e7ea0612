"""What the hub needs of a backend.

Every event of a hub gets the next number of one sequence, whatever its topic, so one id marks a
place in any set of topics. The epoch names that sequence.
"""

import re
import secrets
from collections.abc import Collection
from typing import NamedTuple, Protocol

import attrs

DEFAULT_HISTORY = 1000
DEFAULT_TTL = 3600
MAX_HISTORY_SIZE = 16 * 1024 * 1024
MAX_BACKLOG = 4096  # Events that may wait for one subscriber.
PAGE_EVENTS = 256
PAGE_SIZE = 256 * 1024

_ID = re.compile(r"([0-9a-f]{12})-(0|[1-9][0-9]{0,17})")


def new_epoch() -> str:
    return secrets.token_hex(6)


def page_limits(topics: int) -> tuple[int, int]:
    """Return a page's events and bytes. Each topic costs a look, which more events pay off."""
    return max(PAGE_EVENTS, 24 * topics), max(PAGE_SIZE, 16 * 1024 * topics)


class Position(NamedTuple):
    epoch: str
    number: int

    def __str__(self) -> str:
        return f"{self.epoch}-{self.number}"

    @classmethod
    def parse(cls, id: str) -> "Position | None":
        match = _ID.fullmatch(id)
        return cls(match[1], int(match[2])) if match else None


class Draft(NamedTuple):
    body: bytes  # A frame without an id.
    done: bool

    def frame(self, position: Position) -> bytes:
        return f"id: {position}\n".encode() + self.body


@attrs.define(eq=False)
class Entry:
    topic: str
    position: Position
    frame: bytes
    done: bool

    @classmethod
    def of(cls, topic: str, position: Position, draft: Draft) -> "Entry":
        return cls(topic, position, draft.frame(position), draft.done)


@attrs.frozen
class TopicPage:
    entries: list[Entry]
    more: bool
    floor: int
    """Events up to this number may be gone."""
    trimmed: bool
    """Whether some events certainly are gone."""
    done: int | None


@attrs.frozen
class Page:
    newest: Position
    topics: dict[str, TopicPage]


class Listener(Protocol):
    def on_entry(self, entry: Entry) -> None:
        """Take a new event of a watched topic. They come in order, with none left out."""

    async def wait_for_room(self) -> None:
        """Block while a whole burst waits behind the one that is going out. No checkpoint."""

    def on_progress(self, position: Position) -> None:
        """Every watched event up to `position` has been passed on."""

    def on_break(self) -> None:
        """Events may have been left out: every subscriber must read up again."""


class Store(Protocol):
    def is_connected(self) -> bool: ...

    def newest(self) -> Position | None:
        """Return the newest position, if that needs no waiting."""

    async def append(
        self, topics: tuple[str, ...], drafts: list[Draft], *, keep_all: bool
    ) -> Position:
        """Store each draft under one number on every topic, and return the last one's position.

        Stores all or none, and raises `TopicFinished` if any of the topics is. The listener hears
        one entry for each draft and watched topic, ordered by number.
        """

    async def read(self, topics: Collection[str], after: int | None) -> Page:
        """Return a page of each topic's events after a number, or with None only their states.

        Waits for as long as the store is unreachable. For a watched topic, every event past the
        page's `newest` goes to the listener.
        """

    async def latest(self, topics: Collection[str]) -> Page:
        """Like `read`, but each topic's `entries` hold only its newest one, if it has any."""

    def watch(self, topic: str) -> None: ...

    def unwatch(self, topic: str) -> None: ...

    async def claim(self, topic: str) -> None:
        """Hold a topic for a run, so that it does not expire. Raises `TopicFinished`."""

    def release(self, topic: str) -> None: ...
