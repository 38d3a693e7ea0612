"""The Redis that a URL names: checking the URL, connecting, and saying what went wrong."""

import contextlib
import re
import ssl
from collections.abc import AsyncIterator
from typing import Any, Self
from urllib.parse import SplitResult, parse_qsl, urlsplit

import trio

try:
    import coredis
    from coredis.exceptions import NoScriptError, RedisError
except ImportError as error:
    raise ImportError("a hub on Redis needs coredis: install trio-sse's `redis` extra") from error

from .errors import HubUnavailable

__all__ = ["BROKEN", "NoScriptError", "Server"]

BROKEN = (RedisError, OSError, ReferenceError, trio.TooSlowError)

_REMEDIES = {
    "maxmemory": "it is full, so raise maxmemory, or lower history or ttl",
    "no right|no permissions|NOPERM|can't (run|access|publish)": (
        "grant that right; the hub needs keys (~) and channels (&) under its prefix"
    ),
    "certificate": "check the URL's host name and its ssl_ca_certs",
    "password|auth": "check the URL's user and password",
    "DB index": "check the database number in the URL",
    "read.only": "give the URL of the primary",
}


class _Pool(coredis.ConnectionPool[Any]):
    """A connection that fails to open leaves its memory streams unclosed, and they warn."""

    @contextlib.asynccontextmanager
    async def tidily(self) -> AsyncIterator[Self]:
        with contextlib.ExitStack() as self._leftovers:
            async with self:
                yield self

    async def _construct_connection(self) -> Any:
        connection = await super()._construct_connection()
        for part in vars(connection).values():
            if type(part).__name__.startswith("MemoryObject"):
                self._leftovers.callback(part.close)
        return connection


class Server:
    def __init__(self, url: str) -> None:
        """Raises `ValueError`, which never quotes the URL: any part might be of a password."""
        parts = _split(url)
        self._url = re.sub("(?i)^valkey", "redis", url)
        self._where = parts.netloc.rpartition("@")[2] or parts.path
        self._decides_name_check = "ssl_check_hostname" in dict(parse_qsl(parts.query))
        try:
            self.database = int(self._pool().connection_kwargs.get("db") or 0)
        except OSError as error:
            raise ValueError(f"a TLS file in the Redis URL cannot be used: {error}") from None
        except (ValueError, TypeError, KeyError):
            raise ValueError("an option after the ? of the Redis URL has a wrong value") from None

    def open_pool(self) -> contextlib.AbstractAsyncContextManager[Any]:
        pool: _Pool = self._pool()
        return pool.tidily()

    def unavailable(self, error: BaseException) -> HubUnavailable:
        reason = str(error) or "it did not answer in time"
        cause: BaseException | None = error
        while cause := cause and cause.__cause__:
            if isinstance(cause, ssl.SSLError):  # coredis says only that it could not connect.
                reason = str(cause)
        reason = re.sub(r"\.? script: [0-9a-f]{40}.*", "", reason)
        fitting = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, reason, re.I))
        remedy = next(fitting, "check that it is up")
        return HubUnavailable(f"Redis at {self._where} failed: {reason}; {remedy}")

    def _pool(self) -> Any:
        pool = _Pool.from_url(self._url, decode_components=True)
        context = pool.connection_kwargs.get("ssl_context")
        # Left to itself, coredis accepts a certificate for any name.
        if context and context.verify_mode != ssl.CERT_NONE and not self._decides_name_check:
            context.verify_mode, context.check_hostname = ssl.CERT_REQUIRED, True
        return pool


def _split(url: str) -> SplitResult:
    escape = "percent-encode any / ? # @ [ ] in its password"
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise ValueError(f"the Redis URL has a wrong host or port; {escape}") from None
    if parts.scheme not in ("redis", "rediss", "valkey", "valkeys", "unix"):
        raise ValueError("a hub's URL must start with redis://, rediss:// or unix://")
    if parts.scheme == "unix":
        if not parts.path:
            raise ValueError("the Redis URL needs a path, as in unix:///run/redis.sock")
    elif not parts.hostname or port == 0 or "@" in parts.fragment + parts.query.split("=")[0]:
        raise ValueError(f"the Redis URL has a wrong host or port; {escape}")
    elif not re.fullmatch("/*[0-9]*/*", parts.path):
        raise ValueError(f"the Redis URL's path must be a database number, such as /0; {escape}")
    return parts
