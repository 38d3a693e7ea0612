"""How the tests are run: in parallel, and without their repetitions unless CI is set.

This is a plugin and not part of conftest.py, so that it loads before the libraries do.
"""

import atexit
import gc
import os
import sys
from pathlib import Path

import pytest

EXHAUSTIVE = bool(os.environ.get("CI"))

# These mostly wait, so they start first and other files use the processor meanwhile.
SLOW_FILES = [
    "test_hub_on_redis.py",
    "test_hub_command.py",
    "test_browser.py",
    "test_hub.py",
    "test_docs.py",
    "test_limits.py",
]

# Container images often forbid bytecode beside the sources, and uv compiles none. Each Python
# process that a test starts would then compile every library that it imports.
if sys.dont_write_bytecode:
    sys.dont_write_bytecode = False
    sys.pycache_prefix = str(Path(__file__).parent.parent / ".pytest_cache" / "bytecode")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix

atexit.register(gc.freeze)  # Taking the libraries apart would take each worker a second.


def repetition(*values, **options):
    """A parameter that repeats a case which another one covers. It runs only if CI is set."""
    return pytest.param(*values, marks=pytest.mark.exhaustive, **options)


def examples(count):
    """How many random examples to try, of the `count` that are tried if CI is set."""
    return count if EXHAUSTIVE else count // 5


def sampled(sweep):
    """Every fifth step of a sweep, or all of them if CI is set."""
    return sweep if EXHAUSTIVE else sweep[::5]


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config):
    """Use more workers than cores, since many tests wait; but none for a single file."""
    if config.option.usepdb or (len(config.args) == 1 and ".py" in config.args[0]):
        return 0
    return min(2 * (os.cpu_count() or 1), 8)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # Imports make many objects and little garbage.
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # Before `-m` looks at the marks.
def pytest_collection_modifyitems(config, items):
    for item in items:
        for mark in item.iter_markers("exhaustive_if"):
            if all(item.callspec.params[name] == value for name, value in mark.kwargs.items()):
                item.add_marker("exhaustive")
    if not (EXHAUSTIVE or config.option.markexpr or any("[" in name for name in config.args)):
        left_out = [item for item in items if item.get_closest_marker("exhaustive")]
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]
        config.hook.pytest_deselected(items=left_out)
    ranks = {name: rank for rank, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))
