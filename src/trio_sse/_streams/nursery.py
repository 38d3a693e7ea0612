"""A nursery that the caller of an `open_*` function need not know about."""

import contextlib
from collections.abc import AsyncIterator

import trio


@contextlib.asynccontextmanager
async def open_hidden_nursery() -> AsyncIterator[trio.Nursery]:
    """Its tasks are cancelled when the block ends, and a lone exception comes out ungrouped."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        # Cancellation is level-triggered: if an error displaces it, it comes again.
        errors = [error for error in group.exceptions if not isinstance(error, trio.Cancelled)]
        if len(errors) > 1:
            raise
        lone = (errors or group.exceptions)[0]
    context = lone.__context__
    try:
        raise lone
    finally:
        lone.__context__ = context
        del lone, errors, context  # The traceback holds this frame.
