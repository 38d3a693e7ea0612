"""The source that `relay(to=)` returns."""

from contextlib import AbstractAsyncContextManager

import attrs

from ..llm import ReplyStream
from ..llm._writer import Writer


@attrs.frozen
class Relay:
    """What `relay(reply, to=...)` returns. Pass it to `EventResponse`."""

    reply: AbstractAsyncContextManager[ReplyStream]
    writer: type[Writer]
    media_type: str
