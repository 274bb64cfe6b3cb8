from pathlib import Path

import pytest

from forge import TOKEN, Forge
from tls import over_https
from worker import replaced, restart


@pytest.fixture(scope="session")
def listed():
    credential = Path("/etc/credstore/stillmade.fixture")
    credential.parent.mkdir(exist_ok=True)
    credential.write_text(f"\ufeff{TOKEN}\r\n")
    with over_https(Forge()) as server:
        server.configuration = f"""[sources]
hosts = ["{server.host}"]
[[sources.private]]
prefix = "https://{server.host}/private"
credential = "{credential.name}"
projects = ["trusted"]
"""
        with replaced("/etc/stillmade/worker.toml", server.configuration.encode()):
            restart()
            yield server
    credential.unlink()
    restart()


@pytest.fixture
def forge(listed):
    listed.reset()
    return listed
