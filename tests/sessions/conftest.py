"""These tests run on the host. Their worker is the one that `vm/demo desktop` starts."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

pytest.register_assert_rewrite("worker", "host", "sessions", "guest", "browsing")

import guest  # noqa: E402
from browsing import *  # noqa: E402, F403
from browsing import two_free_ports  # noqa: E402
from host import Placement  # noqa: E402
from rig import CHECKOUT, ENGINE  # noqa: E402
from worker import call, until_gone, with_journal  # noqa: E402


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return with_journal((yield), guest.run)


class Demo:
    def __init__(self):
        self.port, self.running = two_free_ports(), ExitStack()

    def start(self):
        self.url = self.running.enter_context(self.run())

    def stop(self):
        self.running.close()

    @contextmanager
    def run(self):
        out = Path(os.environ["STILLMADE_VM"]).parent
        command = [CHECKOUT / "vm/demo", "desktop", "--out", out, "--port", str(self.port)]
        command += ["--engine", ENGINE] * bool(ENGINE)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert (url := process.stdout.readline().strip()), "the demo did not start"
                with guest.spawn(ssh_options=["-MN"], stdin=subprocess.DEVNULL) as master:
                    try:
                        yield url
                    finally:
                        master.terminate()
            finally:
                process.send_signal(signal.SIGTERM)


@pytest.fixture(scope="session", autouse=True)
def demo():
    demo = Demo()
    demo.start()
    yield demo
    demo.stop()


@pytest.fixture(autouse=True)
def no_session_outlives_its_test():
    yield
    for session in call("ListSessions")["sessions"]:
        call("Cancel", execution=session["session"])
    until_gone(guest.residue)


@pytest.fixture
def place():
    return Placement.new()
