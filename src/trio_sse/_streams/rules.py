"""How the reader asks what a response means. The answers need no I/O."""

import math

import attrs

from .._wire.decoders import Decoder
from .._wire.errors import StreamError
from .._wire.event import Event


@attrs.define
class ResponseEnd:
    cut: StreamError | None
    seconds: float
    """How long the response was open."""
    is_last: bool
    """Whether it says that no other follows: a 204, or a JSON reply."""
    is_bare: bool
    """Whether it was only a status, such as an empty 202, and not an empty stream."""


@attrs.define
class Verdict:
    """Deliver `events`. Then raise `failure`, or connect `again`, or else end the stream."""

    events: list[Event] = attrs.Factory(list)
    failure: Exception | None = None
    again: bool = False
    reset_attempts: bool = False
    reset_delay: bool = False


class Rules:
    """These deliver one response as it is. A subclass may drop, hold and mark events, and go on."""

    decoder: Decoder

    def __init__(self) -> None:
        self.deadline = math.inf
        """When to call `expire`. The reader adds the time that it spends waiting for consumers."""
        self.hang_up = False
        """Set this to have the rest of the response left unread."""
        self.has_events = False
        """Whether `screen` has been given any. A subclass that replaces it may leave this unset."""
        self.events_skipped = 0
        self.retry: int | None = None
        """The delay that the server last asked for, in milliseconds."""

    @property
    def last_event_id(self) -> str:
        """Where the next request is to resume from."""
        return self.decoder.last_event_id if hasattr(self, "decoder") else ""

    def begin(self, decoder: Decoder) -> None:
        """Get ready for a response."""
        self.decoder = decoder

    def screen(self, events: list[Event], size: int) -> list[Event]:
        """Take the events of one read of `size` bytes, and return those to deliver now."""
        self.has_events = True
        return events

    def expire(self) -> list[Event]:
        """Learn that `deadline` has passed, and return the events to deliver now."""
        self.hang_up = True
        return []

    def judge(self, end: ResponseEnd) -> Verdict:
        """Say what follows the response."""
        unterminated = None if end.cut else self.decoder.flush()
        return Verdict([unterminated] if unterminated else [], end.cut)
