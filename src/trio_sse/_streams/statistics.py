"""Snapshots."""

from typing import Literal

import attrs

StreamState = Literal["connecting", "open", "reconnecting", "ended", "failed", "closed"]


@attrs.frozen(kw_only=True)
class SubscriptionStatistics:
    """A snapshot of one subscription."""

    events_buffered: int
    events_dropped: int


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
    bytes_received: int
    events_received: int
    last_event_id: str
    """The id that the reader has got to, or "". Your loop may not have had that event yet."""
    last_event_at: float | None
    """When the reader last got an event, on Trio's clock. Comments and repeats do not count."""
    events_skipped: int
    """Repeats that a resumed response sent, which were not delivered again."""
    events_buffered: int
    """Summed over the consumers, as is `events_dropped`."""
    events_dropped: int
