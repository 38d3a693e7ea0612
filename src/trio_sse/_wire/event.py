"""The event itself."""

import json
from collections.abc import Iterable
from typing import Any

import attrs


@attrs.frozen(weakref_slot=False)
class Event:
    """One event: its data, its name, and the last event id at the time it arrived.

    `unterminated` marks an event that the stream ended inside of, so it may be cut short.
    """

    data: str
    event: str = "message"
    id: str = ""
    unterminated: bool = attrs.field(default=False, kw_only=True)

    def json(self) -> Any:
        """Parse the data as JSON. Raises `ValueError` if it is not."""
        return json.loads(self.data)


Draft: Any = type(
    "Draft",
    (Event,),
    {
        "__doc__": """An event under construction: set every field, then `__class__ = Event`.

        A frozen class's `__init__` costs more than parsing the event does; this is a third of it.
        """,
        "__slots__": (),
        "__init__": object.__init__,
        "__setattr__": object.__setattr__,
        "__delattr__": object.__delattr__,
    },
)


def make_events(data: Iterable[str], names: Iterable[str], ids: Iterable[str]) -> list[Event]:
    events = []
    for payload, name, id in zip(data, names, ids):  # noqa: B905 (names and ids may be endless)
        event = Draft()
        event.data = payload
        event.event = name
        event.id = id
        event.unterminated = False
        event.__class__ = Event
        events.append(event)
    return events
