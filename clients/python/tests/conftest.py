"""The fixtures. A test that uses `connect` or `client` runs with the sync and the async client."""

import subprocess
import uuid
from contextlib import ExitStack

import pytest
from support import FIXTURES, KEY, BlockingAsyncClient, Scripted, Server

from selvage import Client


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--api-keys", FIXTURES / "keys.json") as server:
        yield server


@pytest.fixture(scope="session")
def tls_server(tmp_path_factory):
    """A server with HTTPS, whose certificate is issued by `ca.crt` in its directory."""
    directory = tmp_path_factory.mktemp("tls")
    subprocess.run([FIXTURES / "make-certificates"], cwd=directory, check=True)
    arguments = ["--api-keys", FIXTURES / "keys.json", "--set", "rest.tls.mode=tls"]
    arguments += ["--set", f"rest.tls.cert-path={directory}/server.crt"]
    arguments += ["--set", f"rest.tls.key-path={directory}/server.key"]
    with Server(directory, *arguments) as server:
        yield server


@pytest.fixture(params=[Client, BlockingAsyncClient], ids=["sync", "async"])
def connect(request):
    with ExitStack() as clients:

        def connect(url, **options):
            client = request.param(url, **{"api_key": KEY, **options})
            clients.callback(client.close)
            return client

        yield connect


@pytest.fixture
def client(connect, server):
    return connect(server.url)


@pytest.fixture
def script():
    with ExitStack() as servers:

        def script(*replies):
            server = servers.enter_context(Scripted(replies))
            servers.callback(server.shutdown)
            return server

        yield script


@pytest.fixture
def entity():
    return uuid.uuid4().hex
