"""An event that knows its topic."""

from ..._wire.event import Event


class HubEvent(Event, frozen=True, gc=False):
    """An `Event` from a hub, with the `topic` that it came on. A `gap` has an empty topic.

    The topic takes no part in comparing, so this equals the `Event` that a client would get.
    """

    topic: str = ""

    def __eq__(self, other: object) -> bool:
        """Compare as plain events."""
        return _plain(self) == _plain(other) if isinstance(other, Event) else NotImplemented

    def __ne__(self, other: object) -> bool:
        """Compare as plain events."""
        return not self == other

    def __hash__(self) -> int:
        """Hash as a plain event."""
        return hash(_plain(self))


def _plain(event: Event) -> Event:
    return Event(
        event.data,
        event.event,
        event.id,
        unterminated=event.unterminated,
        redelivered=event.redelivered,
    )
