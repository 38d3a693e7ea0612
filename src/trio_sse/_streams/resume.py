"""Resuming: which events of a response are new, and whether another response should follow.

An event is dropped only when it is provably a repeat. What may be one is delivered and marked.
Where the server's meaning cannot be told, the stream raises.

1. Once a resumed response has set an id, remembered events are skipped until one is new.
2. Marked are a remembered event before the response's first id, and leading events that have the
   id which the caller saved.

The default mode must also tell a finished stream from a feed:

3. The stream's first id on another event, or a replay of more than is remembered, is starting over.
4. After a clean end, a replay from the start that is still behind after 2 s is the job running
   again, and ends the stream. Until then the opening events are held.
5. A response with nothing new ends the stream, unless the server behaves like a feed.
"""

import enum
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
from .errors import StartedOver
from .history import FIRST, LAST, History, Recall
from .rules import ResponseEnd, Rules, Verdict

_TO_CATCH_UP = 2.0
_A_LONG_POLL = 1.0
_SETTLED = 30.0  # Seconds connected that count as progress.
_A_POLITE_RETRY = 100  # Milliseconds. A server that asks for less is backed off from.


class Phase(enum.Enum):
    """How far a response has got."""

    BEFORE_ID = enum.auto()
    REPEATING = enum.auto()
    OVERLAPPING = enum.auto()  # Something was new, such as a ping, but no id has been.
    LIVE = enum.auto()


_LIVE = Phase.LIVE


class _Carried(str):
    """The id that a response resumes from, told by its type from the same id sent again."""


class _Response:
    """What is known of the response that is being read."""

    def __init__(self, phase: Phase) -> None:
        self.phase = phase
        self.recall: Recall | None = None
        self.held: list[Event] = []
        self.before_id = 0  # Events.
        self.repeated_id: str | None = None  # Of the latest event, if that was an old one.
        self.is_empty = True  # But for a greeting.
        self.has_news = False
        self.started_over = False
        self.failure: StartedOver | None = None


class Resume(Rules):
    def __init__(self, source: Source, clock: Callable[[], float]) -> None:
        self._source = source
        self._clock = clock
        self._cautious = source.reconnect is None
        self._may_reconnect = bool(source.reconnect) or (self._cautious and source.method == "GET")
        self._resume_from = self._saved_id = source.last_event_id
        self._history = History()
        self._response: _Response | None = None
        self._last: Event | None = None
        self._unterminated: Event | None = None  # Delivered if nothing new follows it.
        self._has_ended_cleanly = False
        self._is_feed = False
        self._cut: StreamError | None = None  # Of the last response that brought anything.
        self._is_first = True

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
        self._response = _Response(_LIVE if fresh else Phase.BEFORE_ID)

    def screen(self, events: list[Event]) -> list[Event]:
        response = self._response
        assert response
        if response.phase is _LIVE:
            self._last, response.has_news = events[-1], True
            # By default, a long stream with no id is never resumed, and hashing it would be waste.
            if self._may_reconnect and (
                events[-1].id or self._history.opening < FIRST + LAST or not self._cautious
            ):
                self._history.add(events)
            return events

        passed: list[Event] = []
        recall = response.recall = response.recall or Recall(self._history)
        for position, event in enumerate(events):
            if response.phase is Phase.BEFORE_ID and (type(event.id) is _Carried or not event.id):
                passed += self._before_id(replace(event, id=str(event.id)), response, recall)
            elif response.phase is _LIVE:
                return passed + self.screen(events[position:])
            elif not self.hang_up:
                passed += self._with_id(event, response, recall)
        return passed

    def expire(self) -> list[Event]:
        response = self._response
        assert response
        self.hang_up = response.started_over and not (response.recall and response.recall.caught_up)
        return [] if self.hang_up else self._release(response)

    def judge(self, end: ResponseEnd) -> Verdict:
        response, cut = self._response, end.cut
        assert response
        if self.hang_up:
            return Verdict(failure=response.failure) if response.failure else self._finish([])
        fragment = self._note_end(response, cut)
        held, sent_retry = self._release(response), self.decoder.retry is not None

        if end.no_content or (not cut and self._said_done()):
            return self._finish([] if response.started_over else held)
        if not self._can_resume():
            return Verdict(held, cut) if cut else self._finish(held)
        progress = response.has_news or end.seconds >= _SETTLED
        long_poll = not cut and end.seconds >= _A_LONG_POLL
        paced = long_poll or (not cut and (self.retry or 0) >= _A_POLITE_RETRY)
        again = Verdict(held, again=True, reset_attempts=progress, reset_delay=progress or paced)
        if cut or response.has_news or fragment or not self._cautious:
            return again

        if self._is_feed or (not response.started_over and (sent_retry or long_poll)):
            again.reset_attempts = True
            return again
        if self._cut and response.is_empty and not self._said_done():
            return Verdict(held, self._not_resumed())
        return self._finish([] if response.started_over else held)

    # Events.

    def _before_id(self, event: Event, response: _Response, recall: Recall) -> list[Event]:
        position, response.before_id = response.before_id, response.before_id + 1
        if not recall.resembles(event):
            self._history.add_before_id(event)
            return self._new(event, response)
        self._history.add_doubt(event)
        if not self._history.opens_with(event, position):
            response.is_empty = False
        elif len(response.held) == position and self._may_hold(response):
            response.held.append(replace(event, redelivered=True))
            return []
        return self._possible_repeat(event, response)

    def _with_id(self, event: Event, response: _Response, recall: Recall) -> list[Event]:
        response.is_empty = False
        is_repeat, released = recall.match(event), []
        if response.phase is Phase.BEFORE_ID:
            response.phase = Phase.REPEATING
            if event.id != self._history.first_id:
                released = self._release(response)
            elif not (is_repeat or recall.doubts(event)):
                if self._cautious:
                    return self._give_up(response, "with other events under the same ids")
                logger.warning("the server ignored Last-Event-ID and started over")
            elif not event.id == self._source.last_event_id == self._resume_from:
                response.started_over, response.has_news = True, False  # A greeting is no news.
                self._may_hold(response)

        if is_repeat and response.phase is Phase.REPEATING:
            self.events_skipped += 1
            response.repeated_id = event.id
            return released
        if not (is_repeat or recall.doubts(event)):
            if not self._has_outrun_the_history(response, recall):
                return released + self._new_with_id(event, response)
            if self._cautious:
                at_fault = self._cut or self._is_feed
                return self._give_up(response, "and replays more than is remembered", at_fault)
            recall.forgotten -= 1
        response.repeated_id = event.id
        return released + self._possible_repeat(event, response)

    def _new_with_id(self, event: Event, response: _Response) -> list[Event]:
        self._history.add([event])
        if event.id == self._saved_id and event.id:
            return self._new(replace(event, redelivered=True), response)
        self._saved_id = ""
        if event.id == response.repeated_id != self._resume_from:
            response.phase = Phase.OVERLAPPING
        else:
            response.phase, response.recall, response.repeated_id = _LIVE, None, None
        return self._new(event, response)

    def _new(self, event: Event, response: _Response) -> list[Event]:
        self._last, response.has_news = event, True
        return [*self._release(response), event]

    def _possible_repeat(self, event: Event, response: _Response) -> list[Event]:
        return [*self._release(response), replace(event, redelivered=True)]

    def _has_outrun_the_history(self, response: _Response, recall: Recall) -> bool:
        past_the_first = response.started_over and recall.matches >= self._history.replayable
        return past_the_first and recall.forgotten > 0 and not recall.caught_up

    def _may_hold(self, response: _Response) -> bool:
        """Whether this may be the job running again. If so, it has until the deadline to tell."""
        if not self._cautious or self._is_first or self._cut or self._is_feed:
            return False
        self.deadline = min(self.deadline, self._clock() + _TO_CATCH_UP)
        return weigh(response.held) < MAX_BUFFER_SIZE

    def _release(self, response: _Response) -> list[Event]:
        held, response.held, self.deadline = response.held, [], math.inf
        return held

    def _give_up(self, response: _Response, how: str, at_fault: object = True) -> list[Event]:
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
        if not is_behind:
            self._unterminated = replace(fragment, id=self._resume_from)
        return is_behind or self._unterminated != known

    def _can_resume(self) -> bool:
        has_id = bool(self._resume_from) and isinstance(self.decoder, SseDecoder)
        return self._may_reconnect and (has_id or not self._cautious)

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
