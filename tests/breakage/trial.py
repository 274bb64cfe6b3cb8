"""The guest's half of tests/breakage/run."""

import json
import re
import shutil
import sys
from pathlib import Path

from worker import SHARE, check, restart, run

INSTALLED = Path("/usr/libexec/stillmade")


def install(*folders):
    check("systemctl", "stop", "stillmade-supervisor.service")
    for program in (it for folder in folders for it in (SHARE / folder).iterdir()):
        (INSTALLED / program.name).unlink()
        shutil.copy(program, INSTALLED)
    restart()


def pytest(*tests):
    options = ["-vv", "--tb=no", "--disable-warnings", "-p", "no:cacheprovider"]
    return run(
        sys.executable, "-m", "pytest", *options, *(f"tests/{it}" for it in tests), timeout=3000
    )


def expect_passes(tests):
    install("whole")
    control = pytest(*sorted(tests))
    if control.returncode != 0:
        sys.exit(f"A test fails with every guard in place:\n{control.stdout}{control.stderr}")


def main():
    guards, unnoticed = json.loads((SHARE / "guards.json").read_text()), 0
    for number, (file, old, _, test) in enumerate(guards):
        install("whole", str(number))
        trial = pytest(test)
        # An error in a fixture has the same status, and says nothing about the guard.
        failure = re.search(r"^FAILED .*", trial.stdout, re.M)
        unnoticed += not failure
        print(f"{'noticed' if failure else 'UNNOTICED':9} {file}: {old!r}")
        print(f"          {failure[0] if failure else trial.stdout[-500:]}")
    # Last, so that it also shows that no trial has damaged the worker.
    expect_passes({test for *_, test in guards})
    print(f"{len(guards) - unnoticed} of {len(guards)} missing guards were noticed")
    sys.exit(unnoticed > 0)


main()
