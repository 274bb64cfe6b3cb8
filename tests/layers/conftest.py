from pathlib import Path

import pytest

from fixture_mirror import Mirror, new_key
from worker import check

KEYRING = Path("/etc/stillmade/fixture-keyring.asc")


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    secret = new_key(tmp_path_factory.mktemp("mirror") / "key")
    KEYRING.write_text(check("sqop", "extract-cert", input=secret.read_text()))
    yield secret
    KEYRING.unlink()


@pytest.fixture
def mirror(key, configure):
    """An empty mirror, which is the worker's only one. `mirror.configure` adds settings."""
    with Mirror(key) as server:
        settings = f"""[packages]
mirror = "http://127.0.0.1:{server.server_port}"
security_mirror = ""
keyring = "{KEYRING}"
"""
        server.configure = lambda more="": configure(settings + more)
        server.configure()
        yield server
        server.goes_on.set()
        server.shutdown()
