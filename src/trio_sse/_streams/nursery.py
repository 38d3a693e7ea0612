"""A nursery that the caller of an `open_*` function need not know about."""

from types import TracebackType

import trio


class open_hidden_nursery:  # A class, as a generator would add to the cost of every stream.
    """Its tasks are cancelled when the block ends, and a lone exception comes out ungrouped."""

    __slots__ = ("_manager", "_nursery")

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> trio.Nursery:
        self._manager = trio.open_nursery()
        self._nursery = await self._manager.__aenter__()
        return self._nursery

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        if error is None and self._nursery.child_tasks:
            self._nursery.cancel_scope.cancel()
        try:
            return await self._manager.__aexit__(kind, error, traceback)
        except BaseExceptionGroup as group:
            # Cancellation is level-triggered: if an error displaces it, it comes again.
            errors = [each for each in group.exceptions if not isinstance(each, trio.Cancelled)]
            if len(errors) > 1:
                raise
            lone = (errors or group.exceptions)[0]
        context = lone.__context__
        try:
            if lone is not error:
                raise lone
            return False
        finally:
            lone.__context__ = context
            del lone, errors, context, error  # The traceback holds this frame.
