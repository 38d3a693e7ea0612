"""The event itself."""

import json
from typing import Any

import msgspec


class _Marks(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """The keyword-only fields, which a struct can only inherit."""

    unterminated: bool = False
    redelivered: bool = False


# A frozen attrs class takes longer to construct than its event takes to parse.
class Event(_Marks, frozen=True, gc=False):
    """One event: its data, its name, and the last event id at the time it arrived.

    `unterminated` marks an event that the stream ended inside of, so it may be cut short.
    `redelivered` marks one that may have been delivered before the stream was resumed.
    """

    data: str
    event: str = "message"
    id: str = ""

    def json(self) -> Any:
        """Parse the data as JSON. Raises `ValueError` if it is not."""
        return json.loads(self.data)
