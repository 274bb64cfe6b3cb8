"""The guest's half of tests/breakage/run."""

import json
import shutil
import sys
from pathlib import Path

from worker import SHARE, check, restart, run

INSTALLED = Path("/usr/libexec/stillmade")
TESTS_FAILED = 1


def install(*folders):
    check("systemctl", "stop", "stillmade-supervisor.service")
    for program in (it for folder in folders for it in (SHARE / folder).iterdir()):
        (INSTALLED / program.name).unlink()
        shutil.copy(program, INSTALLED)
    restart()


def pytest(*tests):
    options = ["-q", "--exitfirst", "--tb=line", "-p", "no:cacheprovider"]
    return run(
        sys.executable, "-m", "pytest", *options, *(f"tests/{it}" for it in tests), timeout=3000
    )


def main():
    guards, unnoticed = json.loads((SHARE / "guards.json").read_text()), 0
    install("whole")
    control = pytest(*sorted({test for *_, test in guards}))
    if control.returncode != 0:
        sys.exit(f"A test fails with every guard in place:\n{control.stdout}{control.stderr}")
    for number, (file, old, _, test) in enumerate(guards):
        install("whole", str(number))
        is_noticed = pytest(test).returncode == TESTS_FAILED
        unnoticed += not is_noticed
        print(f"{'noticed' if is_noticed else 'UNNOTICED':9} {file}: {old!r}")
    print(f"{len(guards) - unnoticed} of {len(guards)} missing guards were noticed")
    sys.exit(unnoticed > 0)


main()
