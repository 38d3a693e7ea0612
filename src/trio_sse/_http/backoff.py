"""Which failures are worth another attempt, and how long to wait before it."""

import email.utils
import inspect
import random
import time
from collections.abc import Callable

import attrs
import httpx

from .._wire.errors import StreamError
from .errors import BadStatus, ConnectFailed, ConnectionLost, IdleTimeout

RETRIED_STATUSES = {408, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529}  # 52x are CDNs'.

_SHORTEST_DELAY = 0.01
_LONGEST_DELAY = 24 * 60 * 60.0
# Not the shared generator: processes that seed it alike would all come back together.
jitter = random.SystemRandom().uniform


def check_plain_function(name: str, function: object) -> None:
    if function is not None and (not callable(function) or inspect.iscoroutinefunction(function)):
        raise TypeError(f"{name} must be a plain function, not async; or None")


@attrs.frozen
class Reconnect:
    """Reconnect as a browser does: with or without ids, for any method, from the first attempt.

    The wait is between half and all of `initial_delay` seconds, which doubles up to `max_delay`.
    A server's `retry:` replaces `initial_delay`, and neither it nor `Retry-After` is undercut.
    After `max_attempts` attempts in a row without progress, the last error is raised.
    `retry_if(error)` decides which failed requests and cuts are retried, not the usual list.
    """

    initial_delay: float = attrs.field(default=0.5, validator=attrs.validators.gt(0))
    max_delay: float = attrs.field(default=30.0, validator=attrs.validators.gt(0))
    max_attempts: int | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.ge(1))
    )
    retry_if: Callable[[StreamError], bool] | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_plain_function("retry_if", self.retry_if)


def delay(policy: Reconnect, waits: int, retry_ms: int | None, error: Exception | None) -> float:
    """Return the seconds to wait, after `waits` earlier waits that brought no progress."""
    first, asked = policy.initial_delay, 0.0
    if retry_ms is not None:
        first = asked = max(retry_ms / 1000, _SHORTEST_DELAY)
    if isinstance(error, BadStatus):
        asked = max(asked, _retry_after(error.headers))
    backoff = min(first * 2.0 ** min(waits, 64), policy.max_delay)
    return max(backoff * jitter(0.5, 1), min(asked, _LONGEST_DELAY) * jitter(1, 1.2))


def is_transient(error: Exception, statuses: set[int] = RETRIED_STATUSES) -> bool:
    if isinstance(error, BadStatus):
        return error.status_code in statuses
    if isinstance(error, ConnectFailed):
        return error.retryable
    return isinstance(error, ConnectionLost | IdleTimeout)


def _retry_after(headers: httpx.Headers) -> float:
    value = headers.get("retry-after", "")
    if value.isascii() and value.replace(".", "", 1).isdigit():
        return float(value)
    # Counted from the server's own date if it gave one, since our clock may differ.
    then, now = _timestamp(value), _timestamp(headers.get("date", ""))
    return then - (now or time.time()) if then else 0.0


def _timestamp(date: str) -> float | None:
    try:
        parts = email.utils.parsedate_tz(date)
        return email.utils.mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None
