"""Closing a source of bytes that was left part-way."""

import gc
from types import AsyncGeneratorType

# Their generators wrap one another, and closing one does not close the one that it was reading.
_NESTING_PACKAGES = ("httpx", "httpcore")


async def close_source(source: object) -> None:
    """Close `source` if it can be closed, leaving none of httpx's generators suspended."""
    inner = []
    if isinstance(source, AsyncGeneratorType):
        if source.ag_running or source.ag_frame is None:
            return
        if source.ag_frame.f_globals.get("__name__", "").startswith(_NESTING_PACKAGES):
            # The iterator of an `async for` has no name; only the collector can see it.
            inner = [it for it in gc.get_referents(source) if isinstance(it, AsyncGeneratorType)]
    try:
        if aclose := getattr(source, "aclose", None):
            await aclose()
    finally:
        for generator in inner:
            await close_source(generator)
