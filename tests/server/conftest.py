import contextlib
import socket
import subprocess

import pytest

from tests.support import free_port, program, serving


class Redis:
    """A Redis or Valkey server of this test's own."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._running = contextlib.ExitStack()

    def start(self):
        command = [program("redis-server", "valkey-server"), "--bind", "127.0.0.1", "--save", ""]
        command += ["--port", str(self.port), "--dir", self.folder]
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


@pytest.fixture
def redis(tmp_path):
    server = Redis(tmp_path)
    server.start()
    yield server
    server.kill()


@pytest.fixture(params=["memory", "redis"])
def hub_url(request):
    return request.getfixturevalue("redis").url if request.param == "redis" else None
