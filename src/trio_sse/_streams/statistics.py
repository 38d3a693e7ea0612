"""What `statistics()` returns."""

from typing import Literal

import attrs

StreamState = Literal["connecting", "open", "reconnecting", "ended", "failed", "closed"]


@attrs.frozen(kw_only=True)
class SubscriptionStatistics:
    """A snapshot of one subscription."""

    events_buffered: int
    """Events that are waiting to be received."""
    events_dropped: int
    """Events that `overflow="drop_oldest"` has discarded."""


@attrs.frozen(kw_only=True)
class StreamStatistics:
    """A snapshot of a stream's reader, which runs ahead of its consumers."""

    state: StreamState
    """One of "connecting", "open", "reconnecting", "ended", "failed" and "closed"."""
    attempts: int
    """Connection attempts so far, the first included."""
    last_error: Exception | None
    """The latest failure, even if a reconnection made it good."""
    consumers: int
    """The open subscriptions, or 1 for a stream that is read directly."""
    bytes_received: int
    """Bytes of body, after any compression has been undone."""
    events_received: int
    """Events that the reader has passed on to the consumers' buffers."""
    last_event_id: str
    """The id that the reader has got to, or "". Your loop may not have had that event yet."""
    last_event_at: float | None
    """When the reader last got an event, on Trio's clock. Comments and repeats do not count."""
    events_skipped: int
    """Repeats that a resumed response sent, which were not delivered again."""
    events_buffered: int
    """Summed over the consumers, as is `events_dropped`."""
    events_dropped: int
