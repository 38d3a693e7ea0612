"""Snapshots."""

import attrs

from .mailbox import Meter
from .upstream import State, Upstream


@attrs.frozen(kw_only=True)
class SubscriptionStatistics:
    """A snapshot of one subscription."""

    events_buffered: int
    events_dropped: int


@attrs.frozen(kw_only=True)
class StreamStatistics:
    """A snapshot of a stream's reader, which runs ahead of its consumers."""

    state: State
    """One of "connecting", "open", "reconnecting", "ended", "failed" and "closed"."""
    attempts: int
    """Connection attempts so far, the first included."""
    last_error: Exception | None
    """The latest failure, even if a reconnection made it good."""
    consumers: int
    bytes_received: int
    events_received: int
    events_buffered: int
    """Summed over the consumers, as is `events_dropped`."""
    events_dropped: int


def snapshot(
    upstream: Upstream, meter: Meter, *, consumers: int, buffered: int, dropped: int
) -> StreamStatistics:
    return StreamStatistics(
        state=upstream.state,
        attempts=upstream.attempts,
        last_error=upstream.last_error,
        consumers=consumers,
        bytes_received=meter.bytes_received,
        events_received=meter.events_received,
        events_buffered=buffered,
        events_dropped=dropped,
    )
