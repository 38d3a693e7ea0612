"""A read of history that waits its turn, and its form to and from hub.lua."""

from urllib.parse import quote

import attrs
import trio

from .store import Draft, Entry, Page, Position, TopicPage, page_limits


def escaped(topic: str) -> str:
    """So that no name reads as a pattern, a hash tag or a control character."""
    return quote(topic, safe=":/")


@attrs.define(eq=False)
class Read:
    topics: tuple[str, ...]
    start: int | str
    """A number to read after, "latest", or "" for no events."""
    answered: trio.Event = attrs.Factory(trio.Event)
    answer: Page | str = ""
    """The page, or why Redis could not make it."""

    def arguments(self) -> tuple[object, ...]:
        count = len(self.topics)
        return self.start, *page_limits(count), count, *map(escaped, self.topics)

    def resolve(self, newest: Position, pages: list[bytes] | bytes) -> None:
        if isinstance(pages, bytes):
            self.answer = pages.decode(errors="replace")
        else:
            named = zip(self.topics, pages, strict=True)
            self.answer = Page(newest, {t: _topic_page(t, newest.epoch, page) for t, page in named})
        self.answered.set()


def _topic_page(topic: str, epoch: str, page: bytes) -> TopicPage:
    """A line of numbers, with a number and a size for each event, and then the events."""
    start = page.index(b"\n") + 1
    more, floor, trimmed, done, *events = map(int, page[:start].split())
    entries = []
    for number, size in zip(events[::2], events[1::2], strict=True):
        draft = Draft(page[start : start + size], number == done)
        entries.append(Entry.of(topic, Position(epoch, number), draft))
        start += size
    return TopicPage(entries, bool(more), floor, bool(trimmed), done or None)
