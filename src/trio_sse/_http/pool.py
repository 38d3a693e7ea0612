"""Idle connections, kept for reuse. Connections in use are not tracked here, and not capped."""

from collections import OrderedDict

import trio

from .connection import Connection

Origin = tuple[str, str, int, str]  # Scheme, host, port, and the name in the certificate.


class Pool:
    def __init__(self, max_idle: int, idle_expiry: float) -> None:
        self._max_idle = max_idle
        self._idle_expiry = idle_expiry
        self._by_age: OrderedDict[Connection, tuple[Origin, float]] = OrderedDict()
        self._by_origin: dict[Origin, dict[Connection, None]] = {}

    def put(self, origin: Origin, connection: Connection) -> None:
        self._by_age[connection] = origin, trio.current_time() + self._idle_expiry
        self._by_origin.setdefault(origin, {})[connection] = None
        self._prune()

    def take(self, origin: Origin) -> Connection | None:
        """Return the newest connection to `origin` that the server has not closed meanwhile."""
        self._prune()
        while origin in self._by_origin:
            connection = next(reversed(self._by_origin[origin]))
            self._remove(connection)
            try:
                if connection.receive_nowait() is None:
                    return connection
            except OSError:
                pass
            connection.close()
        return None

    def close(self) -> None:
        self._max_idle = 0
        self._prune()

    def _prune(self) -> None:
        while self._by_age:
            oldest, (_, expiry) = next(iter(self._by_age.items()))
            if len(self._by_age) <= self._max_idle and expiry > trio.current_time():
                break
            self._remove(oldest)
            oldest.close()

    def _remove(self, connection: Connection) -> None:
        origin, _ = self._by_age.pop(connection)
        del self._by_origin[origin][connection]
        if not self._by_origin[origin]:
            del self._by_origin[origin]
