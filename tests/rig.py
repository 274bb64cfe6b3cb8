"""Runs a command in a fresh worker, beside the tests and the outside software that they use."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent
CHECKOUT = TESTS.parent
LIMIT_SECONDS = 2400


def in_worker(command, engine, *, fill=None, vm_options=(), limit_seconds=LIMIT_SECONDS):
    """`fill` puts whatever else the command needs into its working directory."""
    with tempfile.TemporaryDirectory(prefix="stillmade-tests-") as folder:
        share = Path(folder)
        shutil.copytree(TESTS, share / "tests", ignore=shutil.ignore_patterns("__pycache__"))
        if fill:
            fill(share)
        options = ["--share", folder, "--timeout", str(limit_seconds), *vm_options]
        options += ["--engine", engine] if engine else []
        environment = ["env", "PYTHONPATH=peers:tests/support", "PYTHONDONTWRITEBYTECODE=1"]
        return subprocess.call([CHECKOUT / "vm/run", *options, "--", *environment, *command])


def outside_software(share):
    for name in ("cjson", "libinih"):
        prepare(CHECKOUT / "vm/debian-source", name, share / name)
    prepare(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"),
        *("--target", share / "peers", "--requirement", TESTS / "requirements.txt"),
    )


def prepare(*command):
    step = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if step.returncode != 0:
        sys.exit(f"{step.stdout}tests: `{' '.join(map(str, command))}` failed")
