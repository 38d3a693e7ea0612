"""When a reply's request is sent again, and how long a reply that seems whole is waited for."""

import math

from .._http.errors import ConnectionLost
from .._http.source import Source
from .._streams.resume import Resume
from .._streams.rules import ResponseEnd, Rules, Verdict
from .._wire.decoders import Decoder
from .._wire.event import Event
from ._dialect import Dialect

_FOR_AN_END_MARKER = 1.0  # Seconds to wait when the finish reason and the usage have both come.
_FOR_MORE = 5.0  # Seconds to wait after a finish reason when the usage or more text may follow.


def patience(dialect: Dialect, events: int) -> float:
    """Return the seconds of silence after which a reply with no end marker counts as over."""
    if dialect.stopped or not dialect.complete:
        return math.inf
    if dialect.reason_is_routine:
        return _FOR_MORE if events == 1 else math.inf
    return _FOR_MORE if dialect.output_tokens is None else _FOR_AN_END_MARKER


class OneResponse(Rules):
    """Retries only a response that had no events, because a model cannot resume after a cut."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source

    @property
    def last_event_id(self) -> str:
        return self._source.last_event_id

    def begin(self, decoder: Decoder) -> None:
        super().begin(decoder)
        decoder.reset()

    def judge(self, end: ResponseEnd) -> Verdict:
        self.retry = self.decoder.retry
        # Flush even after a cut: a whole payload still counts, and half of one reveals the cut.
        last = self.decoder.flush() if self.has_events or not end.cut else None
        if self._source.reconnect and not (self.has_events or last):
            return Verdict(again=True)
        return Verdict([last] if last else [], end.cut)


class ResumedReply(Resume):
    """Resumes a `Deltas` reply like any other stream, if its events have ids.

    A stream can mark an event as a possible repeat, but a reply's text cannot carry such a mark. So
    the reply fails at the first text that may be a repeat.
    """

    _is_in_doubt = False

    def screen(self, events: list[Event], size: int) -> list[Event]:
        self.has_events = True
        return self._certain(super().screen(events, size))

    def expire(self) -> list[Event]:
        return self._certain(super().expire())

    def judge(self, end: ResponseEnd) -> Verdict:
        verdict = Verdict() if self._is_in_doubt else super().judge(end)
        verdict.events = self._certain(verdict.events)
        if self._is_in_doubt:
            doubt = "the server resumed with text that may be a repeat; give each event an id"
            return Verdict(verdict.events, ConnectionLost(doubt))
        if verdict.again and self.has_events and not self.last_event_id:
            return Verdict(verdict.events, end.cut)
        return verdict

    def _is_fixed(self, event: Event) -> bool:
        return event.event in ("delta", "reasoning")

    def _certain(self, events: list[Event]) -> list[Event]:
        """Return the events before the first text that may be a repeat, and hang up there."""
        for position, event in enumerate(events):
            if event.redelivered and self._is_fixed(event):
                self._is_in_doubt = self.hang_up = True
                return events[:position]
        return events
