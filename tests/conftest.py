from pathlib import Path

import pytest

pytest.register_assert_rewrite("worker", "host", "builds")

from host import Placement  # noqa: E402
from worker import check, discard_spares, residue, restart, run, until_gone, with_journal  # noqa: E402


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return with_journal((yield), run)


@pytest.fixture(scope="session", autouse=True)
def daemons():
    check("systemctl", "start", "stillmade-supervisor.service", "stillmade-broker.service")


@pytest.fixture(autouse=True)
def no_job_outlives_its_test():
    yield
    until_gone(residue)


@pytest.fixture
def drop_in():
    files = []

    def add(unit, text):
        files.append(Path(f"/run/systemd/system/{unit}.d/test.conf"))
        files[-1].parent.mkdir(exist_ok=True)
        files[-1].write_text(text + "\n")
        check("systemctl", "daemon-reload")
        discard_spares()

    yield add
    for file in files:
        file.unlink()
    check("systemctl", "daemon-reload")
    discard_spares()
    if any("supervisor" in str(file) for file in files):
        restart()


@pytest.fixture
def place():
    """A placement in a new project."""
    return Placement.new()


@pytest.fixture
def configure():
    path = Path("/etc/stillmade/worker.toml")
    original = path.read_bytes()

    def apply(text):
        path.write_bytes(text.encode())
        restart()

    yield apply
    path.write_bytes(original)
    restart()
