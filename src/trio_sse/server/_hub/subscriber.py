"""One subscriber: it reads history up to the live feed, and joins it with no gap or repeat.

It starts LOCATING, and is then BEHIND. From there it is READING for each page of history, and keeps
what comes live meanwhile. A page that reaches the present makes it LIVE. Any other page leaves it
BEHIND, and so does a break in the live feed. Every state can go to ENDED, which is final.
It has a task only until it is LIVE.
"""

import enum
from typing import Protocol

import attrs
import trio

from ..._streams.errors import SlowConsumer
from ..._wire import frames
from .._outbox import WriteNow
from .batch import Batch, as_topic_done
from .dispatch import Dispatcher
from .history import Ask, History, Read
from .statistics import Counts
from .store import Entry, Page, Position

_GAP = "events may be missing: the history no longer reaches back to the last one received"
_TOO_SLOW = "this subscriber fell behind; subscribe again with the last id that it handled"


class State(enum.Enum):
    LOCATING = enum.auto()
    BEHIND = enum.auto()
    READING = enum.auto()
    LIVE = enum.auto()
    ENDED = enum.auto()


@attrs.frozen
class Interest:
    """What a subscriber asks for."""

    topics: tuple[str, ...]
    last_event_id: str
    replay: bool
    latest: bool


class Sink(Protocol):
    shortcut: WriteNow | None
    """What may be tried with a batch's frames, in place of `put`."""

    @property
    def full(self) -> bool:
        """Whether so much waits that the subscriber counts as slow."""

    def put(self, batch: Batch) -> None: ...

    def put_gap(self, frame: bytes, id: str) -> None: ...

    def put_position(self, position: Position) -> None:
        """Tell the client where to resume from, when no event does."""

    def on_located(self) -> None:
        """It is live, so that no publish can overtake it, or has history to hand over."""

    async def wait_drained(self) -> None:
        """Block until there is room for more history, and for live events after it."""

    def end(self, why: Exception | None) -> None: ...


class Subscriber:
    __slots__ = (
        "_counts",
        "_dispatcher",
        "_excused",
        "_gap",
        "_history",
        "_interest",
        "_latest",
        "_meanwhile",
        "_nursery",
        "_position",
        "_reading_up",
        "_shortcut",
        "_sink",
        "_state",
        "_subscribed_at",
        "_told",
        "_unfinished",
        "topics",
    )

    def __init__(
        self,
        nursery: trio.Nursery,
        dispatcher: Dispatcher,
        history: History,
        counts: Counts,
        interest: Interest,
        sink: Sink,
    ) -> None:
        self.topics = interest.topics
        self._nursery = nursery
        self._dispatcher = dispatcher
        self._history = history
        self._counts = counts
        self._interest = interest
        self._sink = sink
        self._state = State.LOCATING
        self._subscribed_at = history.newest()
        self._position: Position | None = None  # Everything up to here has been put, or passed.
        self._told = interest.last_event_id  # The id that the client would resume from.
        self._gap = False
        self._excused: dict[str, int] = {}  # Each topic's loss that needs no further `gap`.
        self._unfinished = set(self.topics)
        self._shortcut: WriteNow | None = None  # Only while LIVE.
        self._latest: Batch | None = None  # What is to be put before anything else.
        self._meanwhile: list[Batch] = []  # What has come live while READING.
        self._reading_up: trio.CancelScope | None = None

    @property
    def ended(self) -> bool:
        return self._state is State.ENDED

    @property
    def resume_from(self) -> Position | None:
        """Where a client that has had no event can resume with nothing lost, if that is known."""
        if self._told:
            return Position.parse(self._told)
        return None if self._latest else self._position

    async def locate(self) -> bool:
        """Fix where to start, and return whether anything can still come."""
        interest = self._interest
        asked = Position.parse(interest.last_event_id)
        page = (await self._ask(Ask.STATES)).page
        newest, dones = page.newest, [topic.done or 0 for topic in page.topics.values()]
        if asked and asked.epoch == newest.epoch and asked.number <= newest.number:
            self._position = asked
            return not all(dones) or asked.number < max(dones)

        self._gap = bool(interest.last_event_id)
        # All that this sequence holds is new to a client that comes from another.
        if interest.replay or (asked and asked.epoch != newest.epoch):
            self._start_over(page)
        elif interest.latest:
            read = await self._ask(Ask.LATEST)
            self._position, self._latest = read.covered, read.batch if read.batch.entries else None
        else:
            start = (self._subscribed_at or newest).number
            self._position = Position(
                newest.epoch, min(start, max(dones) - 1) if all(dones) else start
            )
        return True

    def start(self) -> None:
        """Feed the sink until it is ended."""
        if not self.ended:
            self._dispatcher.register(self)
            self._start_reading_up()

    def end(self, why: Exception | None) -> None:
        if not self.ended:
            self._state, self._shortcut = State.ENDED, None
            self._meanwhile.clear()
            self._dispatcher.unregister(self)
            if self._reading_up:
                self._reading_up.cancel()
            self._sink.end(why)

    def deliver(self, batch: Batch) -> None:
        # In a crowd the cost is in how many objects are touched, so the usual case has a shortcut.
        write = self._shortcut
        if write and self._position is batch.goes_on_from and write(batch.frames, batch.made_at):
            self._position = batch.entries[-1].position
            self._counts.events_delivered += batch.event_count
        elif self._state is State.LIVE:
            self._deliver_live(batch)
        elif self._state is State.READING:
            self._meanwhile.append(batch)

    def _deliver_live(self, batch: Batch) -> None:
        position, first = self._position, batch.entries[0].position
        assert position
        if first.epoch != position.epoch:
            self.fall_behind(None)
        elif self._sink.full:
            self._counts.subscribers_dropped += 1
            self.end(SlowConsumer(_TOO_SLOW))
        else:
            if position < first and not batch.has_done:
                batch.goes_on_from = position
            self._put_news(batch, position)
            self._shortcut = None if self.ended else self._sink.shortcut

    def fall_behind(self, heard_up_to: Position | None) -> None:
        """Leave the live feed, which has broken after `heard_up_to`, and read up again."""
        if self._state is State.LIVE:
            assert self._position
            self._told = str(self._position)
            if heard_up_to and heard_up_to.epoch == self._position.epoch:
                self._position = max(self._position, heard_up_to)
            self._start_reading_up()
        if self._state in (State.LIVE, State.READING):
            self._state, self._shortcut = State.BEHIND, None

    def _start_reading_up(self) -> None:
        if not (self._reading_up or self.ended):
            self._reading_up = trio.CancelScope()
            self._nursery.start_soon(self._read_up, self._reading_up, name="trio_sse subscriber")

    async def _read_up(self, scope: trio.CancelScope) -> None:
        try:
            with scope:
                if self._position is None and not await self.locate():
                    self.end(None)
                if self._state is State.LOCATING:
                    self._state = State.BEHIND
                    self._put_latest()
                await self._catch_up()
                self._sink.on_located()
        finally:
            self._reading_up = None
            if self._state is not State.LIVE:  # Ended, or cancelled with the hub.
                self.end(trio.ClosedResourceError("the hub was closed"))

    async def _ask(self, question: Ask) -> Read:
        with self._history.shelf(self.topics) as shelf:
            read, _ = await shelf.read(question)
        return read

    async def _catch_up(self) -> None:
        with self._history.shelf(self.topics) as shelf:
            while self._state is State.BEHIND:
                assert self._position
                self._state = State.READING
                read, is_current = await shelf.read(self._position)
                if self.ended:  # The page and the end came in the same turn.
                    return
                unbroken, self._state = self._state is State.READING, State.BEHIND
                meanwhile, self._meanwhile = self._meanwhile, []
                if read.covered.epoch != self._position.epoch:
                    self._gap = True
                    self._start_over(read.page)
                    continue
                self._take(read)
                if not read.is_last or self._sink.full:
                    self._sink.on_located()  # The consumer must start, to make room.
                    await self._sink.wait_drained()
                elif is_current and unbroken and not self.ended:
                    self._state = State.LIVE
                    for batch in meanwhile:
                        self.deliver(batch)

    def _start_over(self, page: Page) -> None:
        self._position = Position(page.newest.epoch, 0)
        self._unfinished = set(self.topics)
        self._excused = {name: topic.floor for name, topic in page.topics.items()}
        self._gap |= any(topic.trimmed for topic in page.topics.values())

    def _take(self, read: Read) -> None:
        position, covered = self._position, read.covered
        assert position
        for name, topic in read.page.topics.items():
            if topic.floor > max(position.number, self._excused.get(name, 0)):
                self._gap, self._excused[name] = True, topic.floor
            if topic.done and topic.done <= position.number:
                self._unfinished.discard(name)

        if read.batch.entries:
            self._put_gap(None)  # An id would move a client past the events that follow.
            self._put_news(read.batch, position)
        elif self._gap:
            self._put_gap(None if str(covered) == self._told else str(covered))
        elif not self._told:
            self._sink.put_position(covered)
        self._position, self._told = covered, str(covered)
        if not self._unfinished:
            self.end(None)

    def _put_latest(self) -> None:
        if latest := self._latest:
            assert self._position
            self._latest = None
            self._put_gap(None)
            self._put(latest)
            self._told = str(self._position)
            if not self.ended:  # The events may be old, and an old id can get a needless gap.
                self._sink.put_position(self._position)

    def _put_gap(self, id: str | None) -> None:
        """Say so, if a gap is owed."""
        if self._gap:
            self._gap = False
            self._counts.gaps += 1
            self._sink.put_gap(frames.event("gap", {"reason": _GAP}, id=id), self._told)

    def _put_news(self, batch: Batch, after: Position) -> None:
        entries = batch.entries
        if entries[0].position.number <= after.number:
            batch = Batch(entries := [entry for entry in entries if entry.position > after])
        if entries:
            self._position = entries[-1].position
            self._put(batch)

    def _put(self, batch: Batch) -> None:
        if batch.has_done:
            batch = Batch([self._noting_done(entry) for entry in batch.entries])
        self._counts.events_delivered += batch.event_count
        self._sink.put(batch)
        if not self._unfinished:
            self.end(None)

    def _noting_done(self, entry: Entry) -> Entry:
        if entry.done:
            self._unfinished.discard(entry.topic)
            if self._unfinished:  # A client stops at `done`, so only the last topic may send it.
                return as_topic_done(entry)
        return entry
