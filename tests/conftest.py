import contextlib
import gc
import os
import ssl
import types

import httpx
import httpx2
import hypothesis
import pytest
import trustme

import trio_sse
from tests.support import free_port, program, serving

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")

CLIENTS = {"ours": trio_sse.open_client, "httpx": httpx.AsyncClient, "httpx2": httpx2.AsyncClient}

NGINX_CONF = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log {folder}/error.log;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port};
        listen 127.0.0.1:{tls_port} ssl;
        ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.pem;
        {server}
    }}
}}
"""


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No proxy from outside; and what a test leaves unclosed warns in that test."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    gc.freeze()  # So that collecting looks only at this test's objects.
    yield
    gc.collect()
    gc.unfreeze()


@pytest.fixture(scope="session")
def tls():
    """Contexts for a server and for a client that trusts it."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1", "localhost", "::1")
    server, client = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    certificate.configure_cert(server)
    authority.configure_trust(client)
    return types.SimpleNamespace(
        authority=authority, certificate=certificate, server=server, client=client
    )


@pytest.fixture(params=CLIENTS)
def make_client(request, tls):
    return lambda **options: CLIENTS[request.param](**{"verify": tls.client, **options})


@pytest.fixture
async def client(make_client):
    """Our client, a stock httpx one and a stock httpx2 one, in turn."""
    async with make_client() as client:
        yield client


@pytest.fixture
def nginx(tmp_path, tls):
    """A function that starts nginx with these `server` directives, and returns its two URLs."""

    def start(server):
        port, tls_port = free_port(), free_port()
        tls.certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
        conf = tmp_path / "nginx.conf"
        conf.write_text(
            NGINX_CONF.format(folder=tmp_path, port=port, tls_port=tls_port, server=server)
        )
        stack.enter_context(serving([program("nginx"), "-p", tmp_path, "-c", conf], tls_port))
        return {"http": f"http://127.0.0.1:{port}", "https": f"https://127.0.0.1:{tls_port}"}

    with contextlib.ExitStack() as stack:
        yield start
