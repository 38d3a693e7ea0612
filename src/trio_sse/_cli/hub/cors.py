"""Which pages on other origins may read the hub's answers."""

import re
from collections.abc import Iterable

from ..terminal import CommandError

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?")
_FOR_A_PREFLIGHT = {
    "access-control-allow-methods": "GET, POST",
    "access-control-allow-headers": "Authorization, Last-Event-ID, Content-Type, Cache-Control",
    "access-control-max-age": "3600",
}


class Cors:
    def __init__(self, origins: Iterable[str]) -> None:
        """Raises `CommandError` for an origin that no browser would send."""
        self._origins = {_as_browsers_send_it(origin) for origin in origins}

    def headers(self, method: str, origin: str | None) -> dict[str, str]:
        if not self._origins:
            return {}
        # Without this on every answer, a cache could give one origin the answer meant for another.
        headers = {"vary": "Origin"}
        if origin and (origin in self._origins or "*" in self._origins):
            headers["access-control-allow-origin"] = origin if origin in self._origins else "*"
            headers["access-control-expose-headers"] = "Retry-After, WWW-Authenticate"
            if method == "OPTIONS":
                headers |= _FOR_A_PREFLIGHT
        return headers


def _as_browsers_send_it(text: str) -> str:
    origin = text.lower().removesuffix("/")
    if origin != "*" and not _ORIGIN.fullmatch(origin):
        raise CommandError(
            "--allow-origin takes a scheme and a host with no path, such as "
            "https://example.com or http://localhost:8080, or * for every origin"
        )
    default_port = {"http": ":80", "https": ":443"}.get(origin.partition(":")[0], "")
    return origin.removesuffix(default_port)
