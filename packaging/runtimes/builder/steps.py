"""Runs the host's programs, and says whose fault a failure is."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# /tmp is often in memory.
WORKSPACE = os.environ.get("TMPDIR") or "/var/tmp"
# The base recipe's system exists three times over: installed, archived and unpacked.
NEEDED_BYTES = 2 << 30
STEP_LIMIT_SECONDS = 3600
# The date of every file: 2024-01-01. ZIP cannot store one before 1980, and
# Make distrusts one in the future.
FILE_DATE = 1_704_067_200


class BuildError(Exception):
    status = 1


class RecipeError(BuildError):
    status = 2


class HostError(BuildError):
    status = 3


def check_host() -> None:
    present = {
        "debian-archive-keyring": KEYRING.exists(),
        "erofs-utils": shutil.which("mkfs.erofs"),
        "mmdebstrap": shutil.which("mmdebstrap"),
        "openssl": shutil.which("openssl"),
        "uidmap": os.geteuid() == 0 or shutil.which("newuidmap"),
    }
    if missing := " ".join(package for package, found in present.items() if not found):
        raise HostError(f"this host lacks packages. On Debian: sudo apt-get install {missing}")
    if (free := shutil.disk_usage(WORKSPACE).free) < NEEDED_BYTES:
        raise HostError(
            f"building needs {NEEDED_BYTES >> 20} MiB in {WORKSPACE}, which has {free >> 20};"
            " free some space, or set TMPDIR"
        )


def ask(*command: str | Path) -> bytes:
    """Returns a quick program's output."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").partition("\n")[0]
        raise HostError(f"{command[0]} {command[1]} failed: {said}")
    return done.stdout


def run(step: str, *command: str | Path) -> None:
    """Runs a step, with nothing of the caller's environment that could shape the image."""
    env = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    env["PATH"] = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    env["TMPDIR"] = WORKSPACE
    # This also makes Python check its bytecode by the source's hash, not its date.
    env["SOURCE_DATE_EPOCH"] = str(FILE_DATE)
    print(f"I: {step}", file=sys.stderr)
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=sys.stderr, env=env, start_new_session=True
    ) as process:
        try:
            status = process.wait(STEP_LIMIT_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise BuildError(f"{step} ran over {STEP_LIMIT_SECONDS} s") from error
        finally:
            # mmdebstrap cleans up only if its whole group is asked to stop.
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGTERM)
    if status != 0:
        raise BuildError(f"{step} failed with status {status}; see the messages above")
