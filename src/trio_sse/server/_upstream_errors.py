"""What a relay's client may be told of a failure. A provider's own words can echo keys."""

import re

from .._http.errors import BadStatus
from .._wire.errors import StreamError
from .._wire.log import logger
from ..llm import AllFailed

WITHDRAWN = "the upstream model took back a part of its reply"

_PASSED_ON = ({400}, {429})
_SECONDS = re.compile(r"[0-9]{1,6}")


def report(error: StreamError) -> str:
    """Log the whole of `error`, and return the message for the client."""
    logger.warning("a relayed reply failed: %s", error)
    kinds = (
        f"status {cause.status_code}" if isinstance(cause, BadStatus) else type(cause).__name__
        for cause in _causes(error)
    )
    return f"the upstream model failed: {', '.join(kinds)}"


def status_for(error: BaseException) -> int:
    statuses = {c.status_code if isinstance(c, BadStatus) else 502 for c in _causes(error)}
    return statuses.pop() if statuses in _PASSED_ON else 502


def retry_after(error: BaseException) -> int | None:
    """Return the shortest wait that an upstream asked for, in seconds."""
    waits = (c.headers.get("retry-after", "") for c in _causes(error) if isinstance(c, BadStatus))
    return min((int(wait) for wait in waits if _SECONDS.fullmatch(wait)), default=None)


def _causes(error: BaseException) -> list[BaseException]:
    if isinstance(error, AllFailed):
        return [cause for each in error.errors for cause in _causes(each)]
    return [error]
