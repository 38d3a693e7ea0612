"""Closing a source of bytes that was left part-way."""

import contextlib
from collections.abc import Iterator
from types import AsyncGeneratorType
from typing import Any

from .httpx_details import generators_inside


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
        for inner in generators_inside(source):
            yield from _innermost_first(inner)
    if hasattr(source, "aclose"):
        yield source
