"""Child processes and temporary folders that cannot outlive this process.

Each child or folder has a janitor: a shell that waits for a pipe from this process to close, and
then cleans up. The kernel closes that pipe even after SIGKILL.
"""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from . import CHECKOUT
from .report import VmError, say, tail

Command = Sequence[str | Path]

CLEAN_UP_LIMIT_SECONDS = 120
HEARTBEAT_SECONDS = 30

# The first removal can fail while another janitor is still killing a process that writes there.
REMOVE_FOLDER = 'rm -rf -- "$1" || { sleep 2; chmod -R u+rwX -- "$1"; rm -rf -- "$1"; }'
AWAIT_GROUP = 'for _ in $(seq 100); do kill -0 "-$1" || exit; sleep 0.1; done'
# A killed guest's disk stays locked until the last process of its group is gone.
KILL_GROUP = f'kill -KILL "-$1"; {AWAIT_GROUP}'
TERMINATE_GROUP = f'kill -TERM "-$1" || exit; {AWAIT_GROUP}; {KILL_GROUP}'


def _start_janitor(script: str, subject: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["sh", "-c", f"read -r _; {script}", "stillmade-vm-janitor", subject],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _finish(janitor: subprocess.Popen[bytes], *ended: subprocess.Popen[bytes]) -> None:
    assert janitor.stdin
    janitor.stdin.close()
    for process in (*ended, janitor):
        try:
            process.wait(CLEAN_UP_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            say(f"warning: process {process.pid} is still running after clean-up")


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="stillmade-", dir=parent)
    janitor = _start_janitor(REMOVE_FOLDER, folder)
    try:
        yield Path(folder)
    finally:
        _finish(janitor)


@contextmanager
def spawn(
    command: Command,
    *,
    stdout: IO[bytes],
    stderr: IO[bytes],
    ending: str,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a process group. The shell script `ending` stops it when the `with` block ends."""
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        cwd=cwd,
        env=env,
        start_new_session=True,
    )
    janitor = _start_janitor(ending, str(process.pid))
    try:
        yield process
    finally:
        _finish(janitor, process)


def run(
    *command: str | Path,
    limit_seconds: float = 600,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    """Returns a program's standard output. Its standard error is shown only if it fails."""
    with (
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
        spawn(
            command, stdout=stdout, stderr=stderr, ending=TERMINATE_GROUP, cwd=cwd, env=env
        ) as process,
    ):
        status = _wait(process, _name(command), limit_seconds)
        if status == 0:
            return os.fsdecode(_contents(stdout)).strip()
        outcome = f"ran over {limit_seconds:g} s" if status is None else f"exited with {status}"
        output = _contents(stdout) + _contents(stderr)
        raise VmError(f"`{shlex.join(map(str, command))}` {outcome}{tail(output)}")


def _name(command: Command) -> str:
    return str(command[0]).removeprefix(f"{CHECKOUT}/")


def _wait(process: subprocess.Popen[bytes], name: str, limit_seconds: float) -> int | None:
    started = time.monotonic()
    while (elapsed := time.monotonic() - started) < limit_seconds:
        if elapsed >= HEARTBEAT_SECONDS:
            say(f"{name} is still working after {elapsed:.0f} s")
        with suppress(subprocess.TimeoutExpired):
            return process.wait(min(HEARTBEAT_SECONDS, limit_seconds - elapsed))
    return None


def _contents(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()
