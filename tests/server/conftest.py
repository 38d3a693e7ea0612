import contextlib
import socket
import subprocess

import pytest
import trio

from tests.running import repetition
from tests.support import WEB_SERVERS, asgi_client, free_port, listener_client, program, serving


class Redis:
    """A Redis or Valkey server of this test's own."""

    def __init__(self, folder, kind="redis"):
        self.kind, self.program, self.options = kind, program(f"{kind}-server"), []
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._running = contextlib.ExitStack()

    def start(self):
        command = [self.program, "--bind", "127.0.0.1", "--save", ""]
        command += ["--port", str(self.port), "--dir", self.folder, *self.options]
        self._running.enter_context(serving(command, self.port, stdout=subprocess.DEVNULL))

    def kill(self):
        self._running.close()

    def ask(self, command):
        """Send an inline command, and return the raw answer."""
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(f"{command}\r\nQUIT\r\n".encode())
            return connection.makefile("rb").read().removesuffix(b"+OK\r\n").decode()

    def key_names(self):
        return sorted(self.ask("KEYS *").split()[2::2])


async def wait_while(condition):
    """Redis announces none of what these tests wait for."""
    with trio.fail_after(15):
        while condition():  # noqa: ASYNC110
            await trio.sleep(0.01)


@contextlib.contextmanager
def running(folder, kind):
    server = Redis(folder, kind)
    server.start()
    try:
        yield server
    finally:
        server.kill()


@pytest.fixture(params=["redis", repetition("valkey")])
def redis(request, tmp_path):
    with running(tmp_path, request.param) as server:
        yield server


@pytest.fixture(params=["memory", "redis", repetition("valkey")])
def hub_url(request, tmp_path):
    if request.param == "memory":
        yield None
    else:
        with running(tmp_path, request.param) as server:
            yield server.url


@pytest.fixture(params=WEB_SERVERS)
def web_server(request):
    """A function that serves a response, on Hypercorn and on the listener in turn."""
    return request.param


@pytest.fixture(params=[asgi_client, listener_client])
def client_of(request):
    """A function that opens a client of a response. Both kinds work on a virtual clock."""
    return request.param
