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
    """`trio_sse.testing.ScriptedServer`: call it with one script for each request."""
    from trio_sse.testing import ScriptedServer

    return ScriptedServer


@pytest.fixture
def sse_live_server(sse_server: Any) -> Iterator[Callable[..., Any]]:
    """Like `sse_server`, but listening at its `.url` until the test ends, for any client."""
    with contextlib.ExitStack() as servers:

        def start(*scripts: Any) -> Any:
            server = sse_server(*scripts)
            servers.enter_context(server.listen_in_thread())
            return server

        yield start


@pytest.fixture
def sse_splits() -> Any:
    """`trio_sse.testing.every_split`."""
    from trio_sse.testing import every_split

    return every_split


@pytest.fixture
def sse_asgi_client() -> Any:
    """`trio_sse.testing.open_asgi_client`."""
    from trio_sse.testing import open_asgi_client

    return open_asgi_client


@pytest.fixture
def sse_fake_reply() -> Any:
    """`trio_sse.testing.fake_reply`."""
    from trio_sse.testing import fake_reply

    return fake_reply


@pytest.hookimpl(hookwrapper=True)  # The older style, so that no version of pytest is disturbed.
def pytest_runtest_call() -> Generator[None, Any, None]:
    """Name the split that a test failed on."""
    _unfinished_splits().clear()
    outcome = yield
    for split in _unfinished_splits() if outcome.excinfo else ():
        outcome.excinfo[1].add_note(f"every_split had last given {split!r}")


def _unfinished_splits() -> list[Any]:
    return getattr(sys.modules.get("trio_sse.testing._splits"), "unfinished", [])
