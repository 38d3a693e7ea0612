"""Resuming: which events of a response are new, and whether another response should follow.

An event is dropped only when it is provably a repeat. What may be one is delivered and marked.
Where the server's meaning cannot be told, the stream raises.

1. Once a resumed response has set an id, remembered events are skipped until one is new.
2. Marked are a remembered event before the response's first id, and leading events that have the
   id which the caller saved.

The default mode must also tell a finished stream from a feed:

3. One of the stream's first ids on another event, or a replay of more than is remembered, is
   starting over.
4. After a clean end, a replay from the start that is still behind after 2 s is the job running
   again, and ends the stream.
5. A response with nothing new ends the stream, unless the server behaves like a feed.

Rules 4 and 5 go by the clock, so possible repeats are held until they are settled: delivering one
could leave the reader waiting for a slow consumer, and make a short response look like a long poll.
"""

import enum
import functools
import math
from collections.abc import Callable

from msgspec.structs import replace

from .._http.errors import ConnectionLost, describe
from .._http.source import Source
from .._wire.decoders import Decoder, SseDecoder
from .._wire.errors import StreamError
from .._wire.event import Event
from .._wire.log import logger
from .buffer import MAX_BUFFER_SIZE, weigh
from .cursor import IdTracker
from .errors import StartedOver
from .history import FIRST, LAST, History, Recall
from .rules import ResponseEnd, Rules, Verdict

_REMEMBERED = FIRST + LAST
_HASHED_TOGETHER = 4096  # Bytes.
_TO_CATCH_UP = 2.0  # Seconds.
_A_LONG_POLL = 1.0  # Seconds.
_SETTLED = 30.0  # Seconds connected that count as progress.
_A_POLITE_RETRY = 100  # Milliseconds. A server that asks for less is backed off from.


class Phase(enum.Enum):
    """How far a response has got."""

    BEFORE_ID = enum.auto()  # It has set no id, so nothing can be proved a repeat.
    REPEATING = enum.auto()  # Remembered events are skipped.
    OVERLAPPING = enum.auto()  # Something was new, such as a ping, but no id has been.
    LIVE = enum.auto()  # Everything is new.


_LIVE = Phase.LIVE


class _Carried(str):
    """The id that a response resumes from, told by its type from the same id sent again."""


class _Response:
    """What is known of the response that is being read."""

    def __init__(self, phase: Phase, may_hold: bool) -> None:
        self.phase = phase
        self.recall: Recall | None = None
        self.may_hold = may_hold
        self.held: list[Event] = []
        self.held_size = 0
        self.greeting = 0  # How many of its leading events opened the stream too.
        self.repeated_id: str | None = None  # Of the latest event, if that was an old one.
        self.is_empty = True  # Whether it has had no event other than a greeting.
        self.has_news = False
        # Whether a possible repeat came more often than it had since the last id, so one is new.
        self.has_surplus = False
        self.started_over = False
        self.failure: StartedOver | None = None


class Resume(Rules):
    def __init__(self, source: Source, clock: Callable[[], float]) -> None:
        super().__init__()
        self._source = source
        self._clock = clock
        self._cautious = source.reconnect is None
        is_safe = source.method == "GET" or source.resume is not None
        self._may_reconnect = bool(source.reconnect) or (self._cautious and is_safe)
        self._resume_from = self._saved_id = source.last_event_id
        self._recent: list[Event] = []  # New events that are not yet in the history.
        self._recent_size = 0
        self._response: _Response | None = None
        self._last: Event | None = None
        self._unterminated: Event | None = None  # Delivered if nothing new follows it.
        self._has_ended_cleanly = False
        self._is_feed = False
        # What cut the last response that brought anything, or None if that one ended cleanly.
        self._cut: StreamError | None = None
        self._is_first = True

    @functools.cached_property
    def _history(self) -> History:
        return History()  # Not before it is needed: each object slows opening thousands of streams.

    @property
    def last_event_id(self) -> str:
        """Where to resume from. Repeats do not move it back."""
        if self._response is None:
            return self._resume_from
        id = self.decoder.last_event_id
        return self._resume_from if type(id) is _Carried or id == self._response.repeated_id else id

    def begin(self, decoder: Decoder) -> None:
        super().begin(decoder)
        decoder.reset(_Carried(self._resume_from) if self._resume_from else "")
        decoder.retry = None
        fresh = self._is_first and not self._resume_from
        may_hold = self._cautious and not self._is_feed
        self._response = _Response(_LIVE if fresh else Phase.BEFORE_ID, may_hold)

    def screen(self, events: list[Event], size: int) -> list[Event]:
        response = self._response
        assert response
        if response.phase is _LIVE:
            # Hashing a slow stream's small events many at a time costs a quarter as much.
            self._recent += events
            self._recent_size += size
            if self._recent_size >= _HASHED_TOGETHER:
                self._remember(response)
            return events

        passed: list[Event] = []
        recall = response.recall = response.recall or Recall(self._history)
        for position, event in enumerate(events):
            if response.phase is Phase.BEFORE_ID and (type(event.id) is _Carried or not event.id):
                passed += self._before_id(replace(event, id=str(event.id)), response, recall)
            elif response.phase is _LIVE:
                return passed + self.screen(events[position:], size)
            elif not self.hang_up:
                passed += self._with_id(event, response, recall)
        return passed

    def expire(self) -> list[Event]:
        response = self._response
        assert response
        assert response.recall
        caught_up = response.recall.caught_up or self.decoder.last_event_id == self._resume_from
        self.hang_up = response.started_over and not caught_up and not self._cut
        return [] if self.hang_up else self._release(response)

    def judge(self, end: ResponseEnd) -> Verdict:
        response, cut = self._response, end.cut
        assert response
        if self._recent:
            self._remember(response, is_final=not (self.last_event_id or self._source.reconnect))
        # If the stream ends with a replay from the start, its greeting was part of that.
        is_replay = response.started_over or self.hang_up
        held = self._release(response)
        last = held[response.greeting :] if is_replay else held
        if self.hang_up:
            return Verdict(last, response.failure) if response.failure else self._finish(last)
        had_id = bool(self._resume_from)
        fragment = self._note_end(response, cut)

        if end.is_last or (not cut and self._said_done()):
            return self._finish(last)
        if end.is_bare:
            return Verdict(held, self._not_resumed()) if self._cut else self._finish(last)
        if not self._can_resume(had_id):
            return Verdict(held, cut) if cut else self._finish(held)
        moved_on = response.has_news or response.has_surplus
        progress = moved_on or end.seconds >= _SETTLED
        long_poll = not cut and end.seconds >= _A_LONG_POLL
        paced = long_poll or (not cut and (self.retry or 0) >= _A_POLITE_RETRY)
        again = Verdict(held, again=True, reset_attempts=progress, reset_delay=progress or paced)
        if cut or moved_on or fragment or not self._cautious:
            return again

        if self._is_feed or (not is_replay and (long_poll or self.decoder.retry is not None)):
            again.reset_attempts = True
            return again
        if self._cut and response.is_empty:
            return Verdict(held, self._not_resumed())
        return self._finish(last)

    def _remember(self, response: _Response, is_final: bool = False) -> None:
        events, self._recent, self._recent_size = self._recent, [], 0
        self._last, response.has_news = events[-1], True
        if is_final or not self._may_reconnect:
            return
        history = self._history
        if events[-1].id or history.opening < _REMEMBERED or not self._cautious:
            history.add(events)
        else:  # A long stream with no id is not resumed, so hashing it would be waste.
            history.opening += len(events)

    # Events. These return what is to be delivered now.

    def _before_id(self, event: Event, response: _Response, recall: Recall) -> list[Event]:
        greets = response.is_empty and self._history.opens_with(event, response.greeting)
        response.greeting += greets
        response.is_empty = greets
        is_old = greets or recall.take_repeat(event) or recall.take_from_last_id(event)
        if not (is_old or recall.resembles(event)):
            self._history.add([event], carried=True)
            return self._new(event, response)
        if not recall.take_doubt(event):
            self._history.add_doubt(event)
            response.has_surplus |= not is_old
        return self._possible_repeat(event, response)

    def _with_id(self, event: Event, response: _Response, recall: Recall) -> list[Event]:
        from_the_start = False
        if response.phase is Phase.BEFORE_ID:
            from_the_start = hash(event.id) in self._history.first_ids[:1]
            # What came before may belong to an earlier id than the one that it was given.
            recall.rewind()
            response.phase, response.is_empty, response.has_surplus = Phase.REPEATING, False, False

        if recall.take_repeat(event):
            return self._repeat(event, response, from_the_start)
        if recall.doubts(event) or (not event.id and recall.resembles(event)):
            if event.id == self._resume_from:  # Its id shows that it was new after all.
                self._history.add([event])
                response.has_news = True
        elif not recall.take_from_last_id(event):
            if not (response.started_over and recall.take_from_the_middle()):
                return self._unknown(event, response, recall, from_the_start)
            if self._cautious:
                at_fault = bool(self._cut) or self._is_feed
                return self._give_up(response, "and replays more than is remembered", at_fault)
        response.repeated_id = event.id
        return self._possible_repeat(event, response)

    def _repeat(self, event: Event, response: _Response, from_the_start: bool) -> list[Event]:
        # To resume at the caller's saved id is not to start over.
        if from_the_start and not event.id == self._source.last_event_id == self._resume_from:
            response.started_over = True
            if self._cautious and not (self._cut or self._is_feed):
                self._start_timer()
        if response.started_over and event.id != response.repeated_id:
            response.has_news = False  # What came before was a greeting or a ping.
        response.repeated_id = event.id
        if response.phase is Phase.OVERLAPPING:
            return self._possible_repeat(event, response)
        self.events_skipped += 1
        return []

    def _unknown(
        self, event: Event, response: _Response, recall: Recall, from_the_start: bool
    ) -> list[Event]:
        keeps_the_id, is_behind = event.id == response.repeated_id, not recall.caught_up
        if (from_the_start or (response.started_over and is_behind)) and self._is_fixed(event):
            return self._give_up(response, "with other content")
        in_a_replay = response.started_over and is_behind and not keeps_the_id
        if from_the_start or (in_a_replay and hash(event.id) in self._history.first_ids):
            if self._cautious:
                return self._give_up(response, "with other events under the same ids")
            if from_the_start:
                logger.warning("the server ignored Last-Event-ID and started over")
                self._history = History()  # The old ids no longer prove anything.
        self._history.add([event])
        if event.id and event.id == self._saved_id:
            return self._new(replace(event, redelivered=True), response)
        self._saved_id = ""
        if keeps_the_id and (is_behind or event.id != self._resume_from):
            response.phase = Phase.OVERLAPPING
        else:
            response.phase, response.recall, response.repeated_id = _LIVE, None, None
        return self._new(event, response)

    def _is_fixed(self, event: Event) -> bool:
        """For a subclass: whether a replay from the start must never bring such an event anew."""
        return False

    def _new(self, event: Event, response: _Response) -> list[Event]:
        self._last, response.has_news = event, True
        return [*self._release(response), event]

    def _possible_repeat(self, event: Event, response: _Response) -> list[Event]:
        response.held.append(replace(event, redelivered=True))
        response.held_size += weigh([event])
        if not response.may_hold or response.held_size >= MAX_BUFFER_SIZE:
            return self._release(response)
        self._start_timer()
        return []

    def _start_timer(self) -> None:
        seconds = _A_LONG_POLL if self._cut else _TO_CATCH_UP
        self.deadline = min(self.deadline, self._clock() + seconds)

    def _release(self, response: _Response) -> list[Event]:
        held, response.held, response.may_hold, self.deadline = response.held, [], False, math.inf
        return held

    def _give_up(self, response: _Response, how: str, at_fault: bool = True) -> list[Event]:
        self.hang_up = True
        if at_fault:
            response.failure = StartedOver(
                f"the stream from {describe(self._source.url)} started over {how}; pass "
                "reconnect=True to take what it sends, or reconnect=False to read one response"
            )
        return []

    # Responses.

    def _note_end(self, response: _Response, cut: StreamError | None) -> bool:
        """Return whether the response ended inside an event that had not been seen."""
        is_behind = response.repeated_id not in (None, self.last_event_id)
        response.has_news |= self.last_event_id != self._resume_from
        self._resume_from, self._response = self.last_event_id, None
        fragment = None if cut else self.decoder.flush()
        if self.decoder.retry is not None:
            self.retry = self.decoder.retry
        if response.has_news or self._is_first:
            self._cut, self._unterminated = cut, None
            self._is_feed |= self._has_ended_cleanly
        self._has_ended_cleanly |= not cut
        self._is_first = False
        if not fragment:
            return False
        response.is_empty, known = False, self._unterminated
        if known and (known.event, known.data) == (fragment.event, fragment.data):
            return is_behind
        if not is_behind:
            may_be_old = response.phase is not _LIVE
            self._unterminated = replace(fragment, id=self._resume_from, redelivered=may_be_old)
        return True

    def _can_resume(self, had_id: bool) -> bool:
        if not self._may_reconnect:
            return False
        if self._source.resume:
            # If the server has taken its id back, the first request must still not be sent again.
            return bool(self._resume_from) or not (
                self._cautious or had_id or self._history.first_ids
            )
        # Only SSE says that a server reads Last-Event-ID.
        framing = self.decoder.framing if isinstance(self.decoder, IdTracker) else self.decoder
        return not self._cautious or (bool(self._resume_from) and isinstance(framing, SseDecoder))

    def _said_done(self) -> bool:
        last = self._unterminated or self._last
        return last is not None and (last.event == "done" or last.data.strip() == "[DONE]")

    def _finish(self, events: list[Event]) -> Verdict:
        return Verdict([*events, self._unterminated] if self._unterminated else events)

    def _not_resumed(self) -> ConnectionLost:
        error = ConnectionLost(
            f"the stream from {describe(self._source.url)} was cut, and the server did not resume "
            "from Last-Event-ID; events may be missing, so open it again"
        )
        error.__cause__ = self._cut
        return error
