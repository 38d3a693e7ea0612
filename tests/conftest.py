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
from tests.running import examples, repetition
from tests.support import free_port, program, serving

hypothesis.settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, max_examples=examples(100)
)
hypothesis.settings.load_profile("repeatable")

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


@pytest.fixture
def one_authority(tls, tmp_path_factory, monkeypatch):
    """For the SDKs, which load all of the usual authorities for each client, even for http."""
    path = tmp_path_factory.getbasetemp() / "authority.pem"
    tls.authority.cert_pem.write_to_path(path)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))


@pytest.fixture(params=["ours", "httpx", repetition("httpx2")])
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
