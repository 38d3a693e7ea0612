"""One wait for all the sockets of a Trio run.

Waking a task costs more than reading an event does. So a reader lends its socket and its step, and
sleeps. One of the lenders, the leader, waits on a selector and runs the step of each ready socket.
When it leaves, another takes over; the last to leave closes the selector.
"""

import contextvars
import functools
import select
import selectors
from collections import OrderedDict
from collections.abc import Callable

import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_task_rescheduled

Step = Callable[[], bool]
"""Reads what has arrived, and returns whether to be called again. It never raises."""

_READABLE = getattr(select, "EPOLLIN", selectors.EVENT_READ)
_INTERVAL = 0.002  # Between two looks, under load.
_WINDOW = 0.01  # Over which the load is measured.
_BUSY = 1000  # Sockets a second that are a load.

_current = trio.lowlevel.RunVar["Poller | None"]("trio_sse poller", default=None)


def current_poller() -> "Poller | None":
    """Return this run's poller, to lend to at once; or None where there cannot be one."""
    if (poller := _current.get()) is None and hasattr(selectors.DefaultSelector, "fileno"):
        try:
            _current.set(poller := Poller())
        except OSError:  # Out of descriptors. The streams that have theirs can still be read.
            return None
    return poller


class _Selector(selectors.DefaultSelector):
    """Any selector, with the interface of `select.epoll`, which is cheaper where it exists."""

    def poll(self, timeout: float) -> list[tuple[int, int]]:
        return [(key.fd, events) for key, events in self.select(timeout)]


class Poller:
    def __init__(self) -> None:
        self._selector = getattr(select, "epoll", _Selector)()
        self._steps: dict[int, Step] = {}
        self._lenders: OrderedDict[int, trio.Event] = OrderedDict()  # By descriptor.
        self._leader: int | None = None
        self._leading = trio.CancelScope()
        # A mock clock may stand still.
        self._may_rest = not hasattr(trio.lowlevel.current_clock(), "jump")
        self._under_load = False
        self._window_start = trio.current_time()
        self._woken_by: set[tuple[int, int]] = set()

    @trio.lowlevel.enable_ki_protection
    async def lend(self, fd: int, step: Step) -> None:
        """Have `step` called whenever `fd` is readable, until it says no or `fd` is recalled."""
        lenders, woken = self._lenders, trio.Event()
        try:
            self._selector.register(fd, _READABLE)
            self._steps[fd] = functools.partial(contextvars.copy_context().run, step)
            lenders[fd] = woken
            # Once this socket is closed, its number may be lent again by another task.
            while lenders.get(fd) is woken:
                if self._leader is None:
                    await self._lead(fd)
                else:
                    lenders[fd] = woken = trio.Event() if woken.is_set() else woken
                    await woken.wait()
        finally:
            if lenders.get(fd) is woken:
                self.recall(fd)
            self._hand_over()

    def recall(self, fd: int) -> None:
        """Stop polling `fd`, and wake its lender. This must come before closing it."""
        if (woken := self._lenders.pop(fd, None)) is not None:
            self._selector.unregister(fd)
            del self._steps[fd]
            woken.set()
            if fd == self._leader:
                self._leading.cancel()

    async def _lead(self, fd: int) -> None:
        self._leader, self._leading = fd, trio.CancelScope()
        try:
            with self._leading:
                while True:
                    await trio.lowlevel.wait_readable(self._selector.fileno())
                    due = trio.current_time()
                    while self._look() and self._under_load:
                        # As a network card spaces its interrupts: a turn then serves many events.
                        # Trio rounds sleeps up, so each deadline counts from the one before.
                        due = max(due + _INTERVAL, trio.current_time())
                        await _rest_until(due)
        finally:
            self._leader = None

    def _look(self) -> bool:
        """Run the steps of the ready sockets, and return whether there were any."""
        ready, steps, woken_by = self._selector.poll(0), self._steps, self._woken_by
        for fd, _ in ready:
            if fd in steps and not steps[fd]():
                self.recall(fd)
        woken_by.update(ready)
        now = trio.current_time()
        if (elapsed := now - self._window_start) >= _WINDOW:
            busy = len(woken_by) > elapsed * _BUSY
            self._under_load = busy and self._may_rest
            self._window_start = now
            woken_by.clear()
        return bool(ready)

    def _hand_over(self) -> None:
        if self._leader is not None:
            return
        if self._lenders:
            next(iter(self._lenders.values())).set()
        elif _current.get() is self:
            _current.set(None)
            trio.lowlevel.notify_closing(self._selector.fileno())
            self._selector.close()


async def _rest_until(deadline: float) -> None:
    """`trio.sleep_until`, without the cost of raising and catching `Cancelled`."""

    def wake(raise_cancel: object) -> Abort:
        reschedule(task)
        return Abort.FAILED

    task = current_task()
    with trio.CancelScope(deadline=deadline):
        await wait_task_rescheduled(wake)
    await trio.lowlevel.checkpoint_if_cancelled()
