"""The pytest plugin of trio_sse.

It lives outside the package and imports it only inside its fixtures, so a test run that does not
use it does not pay for loading Trio and httpx.
"""

import contextlib
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest


@pytest.fixture
def sse_server() -> Any:
    """Return the class `trio_sse.testing.ScriptedServer`. Call it with one script per request."""
    from trio_sse.testing import ScriptedServer

    return ScriptedServer


@pytest.fixture
def sse_live_server(sse_server: Any) -> Iterator[Callable[..., Any]]:
    """Like `sse_server`, but each server listens at its `.url` until the test ends."""
    with contextlib.ExitStack() as servers:

        def start(*scripts: Any) -> Any:
            server = sse_server(*scripts)
            servers.enter_context(server.listen_in_thread())
            return server

        yield start


@pytest.fixture
def sse_splits() -> Any:
    """Return `trio_sse.testing.every_split`, which splits a body into chunks in many ways."""
    from trio_sse.testing import every_split

    return every_split


@pytest.fixture
def sse_asgi_client() -> Any:
    """Return `trio_sse.testing.open_asgi_client`, which calls an ASGI application in memory."""
    from trio_sse.testing import open_asgi_client

    return open_asgi_client


@pytest.fixture
def sse_fake_reply() -> Any:
    """Return `trio_sse.testing.fake_reply`, which scripts a model's streamed reply."""
    from trio_sse.testing import fake_reply

    return fake_reply


@pytest.hookimpl(hookwrapper=True)  # This older style works with every version of pytest.
def pytest_runtest_call() -> Generator[None, Any, None]:
    """Name the split that a test failed on."""
    _unfinished_splits().clear()
    outcome = yield
    for split in _unfinished_splits() if outcome.excinfo else ():
        outcome.excinfo[1].add_note(f"every_split had last given {split!r}")


def _unfinished_splits() -> list[Any]:
    return getattr(sys.modules.get("trio_sse.testing._splits"), "unfinished", [])
