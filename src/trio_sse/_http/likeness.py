"""httpx and httpx2 are alike but share no classes, so public signatures describe both by shape."""

from collections.abc import AsyncIterator
from typing import Any, Protocol


class ClientLike(Protocol):
    """An `AsyncClient` of httpx or httpx2, such as the one that `open_client` returns."""

    def build_request(self, *args: Any, **kwargs: Any) -> Any:
        """As in httpx."""

    async def aclose(self) -> None:
        """As in httpx."""


class ResponseLike(Protocol):
    """A streaming `Response` of httpx or httpx2."""

    status_code: int

    def aiter_raw(self) -> AsyncIterator[bytes]:
        """As in httpx."""
