"""One subscriber: it reads history up to the live feed, and joins it with no gap or repeat."""

from typing import Protocol

import attrs
import trio

from ..._streams.errors import SlowConsumer
from ..._wire import frames
from .dispatch import Dispatcher
from .store import Batch, Entry, Page, Position, Store

_GAP = "events may be missing: the history no longer reaches back to the last one received"
_TOO_SLOW = "this subscriber fell behind; subscribe again with the last id that it handled"


class Sink(Protocol):
    @property
    def full(self) -> bool:
        """Whether so much waits that the subscriber counts as slow."""

    def put(self, batch: Batch) -> None: ...

    def put_gap(self, frame: bytes, id: str) -> None: ...

    def put_position(self, position: Position) -> None:
        """Tell the client where to resume from, before any event has."""

    async def wait_drained(self) -> None:
        """Block until there is room for more history, and for live events after it."""

    def end(self, why: Exception | None) -> None: ...


class Subscriber:
    def __init__(
        self,
        dispatcher: Dispatcher,
        store: Store,
        topics: tuple[str, ...],
        sink: Sink,
        last_event_id: str,
        replay: bool,
    ) -> None:
        self.topics = topics
        self._dispatcher = dispatcher
        self._store = store
        self._sink = sink
        self._last_event_id = last_event_id
        self._replay = replay
        self._subscribed_at = store.newest()
        self._position: Position | None = None  # Everything up to here has been put, or passed.
        self._told = last_event_id  # The id that the client would resume from.
        self._gap = False
        self._excused: dict[str, int] = {}  # Floors that call for no further gap.
        self._unfinished = set(topics)
        self._live = False
        self._meanwhile: list[Batch] | None = None  # What came live during the current read.
        self._ended = False
        self.located = trio.Event()
        self._scope = trio.CancelScope()
        self._broken = trio.lowlevel.ParkingLot()

    async def locate(self) -> bool:
        """Fix where to start, and return whether anything can still come."""
        page = await self._store.read(self.topics, None)
        newest, asked = page.newest, Position.parse(self._last_event_id)
        dones = [topic.done or 0 for topic in page.topics.values()]
        if asked and asked.epoch == newest.epoch and asked.number <= newest.number:
            self._position = asked
            return not all(dones) or asked.number < max(dones)

        self._gap = bool(self._last_event_id)
        # All that this sequence holds is new to a client that comes from another.
        if self._replay or (asked and asked.epoch != newest.epoch):
            self._start_over(page)
        else:
            start = (self._subscribed_at or newest).number
            self._position = Position(
                newest.epoch, min(start, max(dones) - 1) if all(dones) else start
            )
        return True

    async def run(self) -> None:
        """Feed the sink until it is ended."""
        try:
            with self._scope, self._dispatcher.registered(self):
                if self._position is None and not await self.locate():
                    self.end(None)
                self.located.set()
                while True:
                    await self._catch_up()
                    await self._broken.park()
        finally:  # Cancelling the hub's block gets here before the hub is closed.
            self.end(trio.ClosedResourceError("the hub was closed"))

    def end(self, why: Exception | None) -> None:
        if not self._ended:
            self._ended, self._live = True, False
            self.located.set()
            self._scope.cancel()
            self._sink.end(why)

    def deliver(self, batch: Batch) -> None:
        if not self._live:
            if self._meanwhile is not None:
                self._meanwhile.append(batch)
            return
        assert self._position
        first = batch.entries[0].position
        if first.epoch != self._position.epoch:
            self.fall_behind(None)
        elif self._sink.full:
            self.end(SlowConsumer(_TOO_SLOW))
        elif first.number > self._position.number and not batch.entries[-1].done:
            self._position = batch.entries[-1].position
            self._sink.put(batch)
        else:
            self._put(batch.entries)

    def fall_behind(self, heard_up_to: Position | None) -> None:
        """Leave the live feed, which has broken after `heard_up_to`, and read up again."""
        position = self._position
        if self._live:
            self._told = str(position)
        if self._live and position and heard_up_to and heard_up_to.epoch == position.epoch:
            self._position = max(position, heard_up_to)
        self._live, self._meanwhile = False, None
        self._broken.unpark()

    async def _catch_up(self) -> None:
        while not self._live:
            assert self._position
            meanwhile: list[Batch] = []
            self._meanwhile = meanwhile
            page = await self._store.read(self.topics, self._position.number)
            unbroken, self._meanwhile = self._meanwhile is meanwhile, None
            if self._ended:  # The page and the end came in the same turn.
                return
            if page.newest.epoch != self._position.epoch:
                self._gap = True
                self._start_over(page)
            elif not self._take_page(page) or self._sink.full:
                await self._sink.wait_drained()
            elif unbroken and not self._ended:
                self._live = True
                for batch in meanwhile:
                    self.deliver(batch)

    def _start_over(self, page: Page) -> None:
        self._position = Position(page.newest.epoch, 0)
        self._unfinished = set(self.topics)
        self._excused = {name: topic.floor for name, topic in page.topics.items()}
        self._gap |= any(topic.trimmed for topic in page.topics.values())

    def _take_page(self, page: Page) -> bool:
        """Return whether it was the last."""
        assert self._position
        after = self._position.number
        for name, topic in page.topics.items():
            if topic.floor > max(after, self._excused.get(name, 0)):
                self._gap, self._excused[name] = True, topic.floor
            if topic.done and topic.done <= after:
                self._unfinished.discard(name)

        # A topic that has more may have events before the others' last ones.
        limits = [topic.entries[-1].position for topic in page.topics.values() if topic.more]
        covered = min(limits, default=page.newest)
        entries = [
            e for topic in page.topics.values() for e in topic.entries if e.position <= covered
        ]
        entries.sort(key=lambda entry: entry.position)
        if self._gap:
            # Its id must not move a client past the events that follow it.
            id = None if entries or str(covered) == self._told else str(covered)
            self._sink.put_gap(frames.event("gap", {"reason": _GAP}, id=id), self._told)
        elif not (entries or self._told):
            self._sink.put_position(covered)
        self._put(entries)
        self._gap, self._position, self._told = False, covered, str(covered)
        if not self._unfinished:
            self.end(None)
        return not limits

    def _put(self, entries: list[Entry]) -> None:
        assert self._position
        fresh = [self._noting_done(entry) for entry in entries if entry.position > self._position]
        if fresh:
            self._position = fresh[-1].position
            self._sink.put(Batch(fresh))
            if not self._unfinished:
                self.end(None)

    def _noting_done(self, entry: Entry) -> Entry:
        if entry.done:
            self._unfinished.discard(entry.topic)
            if self._unfinished:  # A client stops at `done`, so only the last topic may send it.
                frame = entry.frame.replace(b"event: done\n", b"event: topic-done\n", 1)
                return attrs.evolve(entry, frame=frame)
        return entry
