"""Taking hold of Trio's scheduler: cancelling at a chosen step, and driving it from plain code."""

import contextlib
import itertools
import queue
import sys
from unittest import mock

import outcome
import trio
import trio.testing
from trio._core import _run

from tests.running import EXHAUSTIVE

SEEDS = (1, 2, 3) if EXHAUSTIVE else (1,)
PATIENCE = 60


@contextlib.contextmanager
def seeded(seed):
    _run._r.seed(seed)
    try:
        with mock.patch.object(_run, "_ALLOW_DETERMINISTIC_SCHEDULING", True):
            yield
    finally:
        _run._r.seed()


class Trial(trio.abc.Instrument):
    """One run, cancelled after `steps` task steps: all of its `block`, or the calls under way."""

    def __init__(self, kind, steps):
        self.kind = kind
        self.cancelled_at = None
        self.stopped = False  # Whether the block was left by the cancellation.
        self.tasks = set()
        self._steps_left = steps
        self._scopes = set()

    def task_spawned(self, task):
        self.tasks.add(task)

    def task_exited(self, task):
        self.tasks.discard(task)

    def after_task_step(self, task):
        if self._scopes and self.cancelled_at is None:
            self._steps_left -= 1
            if self._steps_left < 0:
                self.cancelled_at = trio.current_time()
                for scope in self._scopes:
                    scope.cancel()

    def aim_at(self, *scopes):
        self._scopes = set(scopes)

    @contextlib.contextmanager
    def _target(self, kind):
        with trio.CancelScope() as scope:
            if kind == self.kind:
                self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.discard(scope)

    @contextlib.contextmanager
    def block(self):
        with self._target("block") as scope:
            yield
        self.stopped = scope.cancelled_caught
        if self.stopped:
            assert trio.current_time() - self.cancelled_at < 1, "the block was slow to leave"

    async def call(self, function, *args):
        """Call until a call is not cancelled."""
        while True:
            with self._target("call"):
                return await function(*args)

    async def read(self, channel, seen, count=None):
        """Fill `seen` until the end or `count`, with both ways of receiving in turn."""
        with contextlib.suppress(trio.EndOfChannel, StopAsyncIteration):
            while len(seen) != count:
                seen.append(
                    await self.call(channel.__anext__ if len(seen) % 3 else channel.receive)
                )

    def check(self, seen, expected):
        """Nothing is lost or repeated, though a block that was stopped may lack the end."""
        assert seen == (expected[: len(seen)] if self.stopped else expected)

    @contextlib.asynccontextmanager
    async def leaving_no_task(self):
        """A scripted server has a task for each connection, so this finds those left open too."""
        before = set(self.tasks)
        yield
        await trio.testing.wait_all_tasks_blocked()
        assert not self.tasks - before


@contextlib.contextmanager
def leaving_no_generator():
    started, hooks = [], sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=started.append)
    try:
        yield
    finally:
        sys.set_asyncgen_hooks(*hooks)
    assert not [generator for generator in started if generator.ag_frame]


async def sweep(scenario, kind, seeds=SEEDS):
    """Run `scenario(trial)` with the cancellation one step later each time, until too late."""
    for seed in seeds:
        for steps in itertools.count():
            trial = Trial(kind, steps)
            trio.lowlevel.add_instrument(trial)
            try:
                with seeded(seed), leaving_no_generator(), trio.fail_after(PATIENCE):
                    await scenario(trial)
            except BaseException as error:
                error.add_note(f"cancelling the {kind} after {steps} steps, with seed {seed}")
                raise
            finally:
                trio.lowlevel.remove_instrument(trial)
            if trial.cancelled_at is None:
                assert steps, "the scenario has nothing to cancel"
                break


class Driver:
    """A Trio run inside `manager`, for a state machine. It moves only during `run` and `close`."""

    def __init__(self, manager, seed):
        self.clock = trio.testing.MockClock()
        self._callbacks = queue.SimpleQueue()
        self._jobs, jobs = trio.open_memory_channel(1)
        self._result = self._ended = None
        self._stack = contextlib.ExitStack()
        self._stack.enter_context(seeded(seed))
        trio.lowlevel.start_guest_run(
            self._main,
            manager,
            jobs,
            run_sync_soon_threadsafe=self._callbacks.put,
            done_callback=lambda ended: setattr(self, "_ended", ended),
            clock=self.clock,
            host_uses_signal_set_wakeup_fd=True,
        )
        self.value = self._wait()

    def run(self, function, *args):
        self._jobs.send_nowait((function, args))
        return self._wait()

    def settle(self):
        self.run(trio.testing.wait_all_tasks_blocked)

    def close(self):
        with self._stack:
            if not self._ended:
                self._jobs.close()
                while not self._ended:
                    self._callbacks.get(timeout=PATIENCE)()
                self._ended.unwrap()

    async def _main(self, manager, jobs):
        async with manager as value, trio.open_nursery() as self.nursery:
            self._result = outcome.Value(value)
            async for function, args in jobs:
                self._result = await outcome.acapture(function, *args)
            self.nursery.cancel_scope.cancel()

    def _wait(self):
        while not (self._result or self._ended):
            self._callbacks.get(timeout=PATIENCE)()
        result, self._result = self._result or self._ended, None
        return result.unwrap()


class Receiver:
    """Receives in a task, so that a receive can block. It notes each item, or error's class."""

    def __init__(self, driver, channel):
        self.channel, self.received = channel, []
        self._driver = driver
        self._scope = trio.CancelScope()

    def start(self, iterating):
        self._scope = trio.CancelScope()
        self._driver.nursery.start_soon(self._receive, self._scope, iterating)

    def cancel(self):
        self._scope.cancel()

    async def _receive(self, scope, iterating):
        with scope:
            try:
                item = await (anext(self.channel) if iterating else self.channel.receive())
            except StopAsyncIteration:
                item = trio.EndOfChannel
            except Exception as error:
                item = type(error)
            self.received.append(item)
