"""Runs a command in a fresh worker, beside the tests and the outside software that they use."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent
CHECKOUT = TESTS.parent
LIMIT_SECONDS, SOAK_LIMIT_SECONDS = 3000, 4 * 3600
# For the suites that run on the host, from the options of tests/run.
ENGINE = os.environ.get("STILLMADE_ENGINE")


def soaking():
    return bool(os.environ.get("STILLMADE_SOAK"))


def soak(test):
    """For unittest, what the marker of that name is for pytest."""
    return test if soaking() else None


def pytest(path):
    return [
        "python3",
        "-m",
        "pytest",
        "-v",
        "--tb=short",
        "--durations=15",
        # A broken worker fails each later test too, slowly, and the causes come only at the end.
        "--maxfail=4",
        # A test that hangs shows where.
        f"--override-ini=faulthandler_timeout={1800 if soaking() else 300}",
        "--strict-markers",
        "--override-ini=markers=soak: runs only with --soak",
        *([] if soaking() else ["-m", "not soak"]),
        "-p",
        "no:cacheprovider",
        f"tests/{path}",
    ]


def in_worker(command, engine, *, fill=None, keep=None, vm_options=()):
    """`fill` puts what the command needs into its working directory, and `keep` takes from it."""
    with tempfile.TemporaryDirectory(prefix="stillmade-tests-") as folder:
        share = Path(folder)
        shutil.copytree(
            TESTS, share / "tests", ignore=shutil.ignore_patterns("__pycache__", "node_modules")
        )
        if fill:
            fill(share)
        limit_seconds = SOAK_LIMIT_SECONDS if soaking() else LIMIT_SECONDS
        options = ["--share", folder, "--timeout", str(limit_seconds), *vm_options]
        options += ["--engine", engine] if engine else []
        environment = ["env", "PYTHONPATH=peers:tests/support", "PYTHONDONTWRITEBYTECODE=1"]
        environment += ["STILLMADE_SOAK=1"] * soaking()
        status = subprocess.call([CHECKOUT / "vm/run", *options, "--", *environment, *command])
        if keep and status == 0:
            keep(share)
        return status


def debian_sources(share, names):
    for name in names:
        prepare(CHECKOUT / "vm/debian-source", name, share / name)


def outside_software(share):
    debian_sources(share, ["cjson", "libinih"])
    peers(share)


def peers(share, requirements=TESTS / "requirements.txt"):
    prepare(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"),
        *("--target", share / "peers", "--requirement", requirements),
    )


def prepare(*command):
    step = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if step.returncode != 0:
        sys.exit(f"{step.stdout}tests: `{' '.join(map(str, command))}` failed")
