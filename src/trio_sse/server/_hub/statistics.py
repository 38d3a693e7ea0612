"""What a hub counts."""

from collections.abc import Mapping

import attrs


@attrs.frozen
class HubStatistics:
    """A snapshot of one process's share of a hub. The counts run from when it was opened."""

    subscribers: Mapping[str, int]
    """How many subscriptions and responses each topic has now, if it has any."""
    events_published: int
    """An event on several topics counts once."""
    events_delivered: int
    """An event counts once for each subscriber that it was queued for."""
    gaps: int
    subscribers_dropped: int
    """Those that were disconnected because their backlog was full."""
    connected: bool
    """Whether Redis can be reached, as far as is known. Always true in memory."""


@attrs.define
class Counts:
    events_published: int = 0
    events_delivered: int = 0
    gaps: int = 0
    subscribers_dropped: int = 0
