"""Closing a source of bytes that was left part-way."""

import contextlib
import gc
from collections.abc import Iterator
from types import AsyncGeneratorType
from typing import Any

# Their generators wrap one another, and closing one may not close the one that it was reading.
_NESTING_PACKAGES = ("httpx", "httpcore")


async def close_source(source: object) -> None:
    """Close `source` if it can be closed, leaving none of httpx's generators suspended."""
    async with contextlib.AsyncExitStack() as stack:
        for closable in _innermost_first(source):
            stack.push_async_callback(closable.aclose)


async def close_iteration(iterator: object, source: object) -> None:
    """Close an iterator and then, whatever came of that, the source that it came from."""
    try:
        await close_source(iterator)
    finally:
        if iterator is not source:
            await close_source(source)


def _innermost_first(source: object) -> Iterator[Any]:
    if isinstance(source, AsyncGeneratorType):
        if source.ag_running or source.ag_frame is None:
            return
        if source.ag_frame.f_globals.get("__name__", "").startswith(_NESTING_PACKAGES):
            # The iterator of an `async for` has no name; only the collector can see it.
            for held in gc.get_referents(source):
                if isinstance(held, AsyncGeneratorType):
                    yield from _innermost_first(held)
    if hasattr(source, "aclose"):
        yield source
