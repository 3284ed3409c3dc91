"""Real servers, each started once. `install.sh` installs them. Every fixture has a `.url`."""

from contextlib import ExitStack

import pytest

from tests.real.support import servers


@pytest.fixture(scope="session")
def nginx():
    with servers.nginx() as server:
        yield server


@pytest.fixture
def reverse_proxy():
    """`reverse_proxy(port, "proxy_http_version 1.1;")` puts nginx in front of a loopback port."""
    with ExitStack() as stack:
        yield lambda port, directives="": stack.enter_context(
            servers.reverse_proxy(port, directives)
        )


@pytest.fixture(scope="session")
def ollama():
    with servers.ollama() as server:
        yield server


@pytest.fixture(scope="session")
def llamacpp():
    with servers.llamacpp() as server:
        yield server


@pytest.fixture(scope="session")
def mcp_server():
    with servers.mcp_server() as server:
        yield server
