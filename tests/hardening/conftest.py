import contextlib
import sys

import pytest

from tests.hardening.stepping import SEEDS
from tests.server.conftest import hub_url, redis  # noqa: F401
from trio_sse import Transport, open_client
from trio_sse.testing import ScriptedServer, Stall, Status


class OwnTask:
    """Connections in memory, whose step is called by the stream's own task."""

    seeds = SEEDS

    def serve(self, *scripts):
        """Return a context manager for a client whose every request goes to these scripts."""
        return ScriptedServer(*scripts).client()

    def paced(self, script):
        """Return the script with each write a read of its own, on an autojump clock."""
        return script


class OnThePoller:
    """Loopback sockets. From a response's second wait on, the poller calls the step."""

    seeds = SEEDS[:1]

    @contextlib.asynccontextmanager
    async def serve(self, *scripts):
        async with (
            ScriptedServer(*scripts).listen() as url,
            open_client(transport=_AllTo(url)) as client,
        ):
            yield client

    def paced(self, script):
        if callable(script):
            return lambda request: self.paced(script(request))
        pause = Stall(0.01)
        return (s for step in script for s in ([step] if type(step) is Status else [pause, step]))


class _AllTo(Transport):
    def __init__(self, url):
        super().__init__()
        self._url = url

    async def handle_async_request(self, request):
        request.url = request.url.join(self._url).copy_with(raw_path=request.url.raw_path)
        return await super().handle_async_request(request)


@pytest.fixture(params=[OwnTask, OnThePoller])
def way(request):
    """Each way of calling the step, in turn."""
    if request.param is OnThePoller and sys.platform != "linux":
        pytest.skip("a virtual clock needs a loopback that delivers at once")
    return request.param()
