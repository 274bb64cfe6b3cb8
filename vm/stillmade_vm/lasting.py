"""Creates, starts and stops the lasting VM, a guest that keeps its disk between boots.

The lasting VM shares no folder with the VM host, and is reached only through SSH.
"""

import fcntl
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import CHECKOUT, archive, choice, host, images
from .keeper import SCP, SSH
from .process import run, temporary_folder
from .report import VmError, step, tail_of

FORMAT = 1
BOOT_LIMIT_SECONDS = 600
SHUT_DOWN_LIMIT_SECONDS = 120
SET_UP_LIMIT_SECONDS = 900

INSTALL_PACKAGE = """set -e; cd /var/tmp
dpkg --install --force-confold stillmade-worker_*.deb
rm stillmade-worker_*.deb"""
INSTALL_RUNTIME = """set -e; cd /var/tmp
install --mode=644 {name}.pem /etc/stillmade/runtime-keys
stillmadectl runtime install {name}-amd64.runtime
rm {name}.pem {name}-amd64.runtime"""

CLOSE_SESSIONS = "! systemctl -q is-active stillmade-broker || stillmadectl session close --all"
# `systemctl poweroff` asks logind, and waits 50 s for its answer once D-Bus has been restarted.
POWER_OFF = "systemctl start --no-block --job-mode=replace-irreversibly poweroff.target"


def folder() -> Path:
    states = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return Path(os.environ.get("STILLMADE_VM") or states / "stillmade/vm").resolve()


def up(engine: str | None, upgrade: bool) -> None:
    vm = folder()
    host.require({"openssh-client": "ssh"})
    if not (vm / "vm.json").exists():
        _create(vm, engine)
    if engine not in (None, made_for := _engine(vm)):
        raise VmError(f"this VM was made for {made_for}; vm/down --delete removes it")
    needs_worker = upgrade or not (vm / "installed").exists()
    package = images.package() if needs_worker else None
    if keeper(vm) is None:
        with step("booting"):
            _boot(vm)
    if package:
        with step("installing the worker"):
            _copy_and_run(vm, [package], INSTALL_PACKAGE)
        ensure_runtime(vm, "base")
        mirrors = (
            f"{archive.MIRROR_VARIABLE}={archive.mirror()}",
            f"{archive.SECURITY_VARIABLE}={archive.security_mirror()}",
        )
        setup = shlex.join(["env", *mirrors, "stillmadectl", "setup"])
        run(*SSH, "worker", setup, cwd=vm, limit_seconds=SET_UP_LIMIT_SECONDS)
        (vm / "installed").touch()


def ensure_runtime(vm: Path, name: str, recipes: Path = images.RUNTIMES) -> None:
    """Installs a missing runtime. An installed one is kept, because saved state is bound to it."""
    listed = json.loads(run(*SSH, "worker", "stillmadectl --json runtime list", cwd=vm))
    if all(runtime["name"] != name for runtime in listed["runtimes"]):
        release = images.runtime(name, recipes)
        with step(f"installing the {name} runtime"):
            _copy_and_run(vm, release, INSTALL_RUNTIME.format(name=name))


def _copy_and_run(vm: Path, files: list[Path], script: str) -> None:
    run(*SCP, *files, "worker:/var/tmp", cwd=vm, limit_seconds=SET_UP_LIMIT_SECONDS)
    run(*SSH, "worker", script, cwd=vm, limit_seconds=SET_UP_LIMIT_SECONDS)


def down(delete: bool) -> None:
    vm = folder()
    try:
        if keeper(vm) and not delete:
            # Shutting down would also save the sessions, but could not report a failed save.
            run(*SSH, "worker", CLOSE_SESSIONS, cwd=vm)
    except VmError as error:
        raise VmError(
            "not every session was saved. At the next start, each has its last recovery point.\n"
            f"{error}"
        ) from None
    finally:
        _power_off(vm)
    if delete and (vm / "vm.json").exists():
        shutil.rmtree(vm)


def _power_off(vm: Path) -> None:
    if pid := keeper(vm):
        with step("shutting down"):
            # The status is ignored, because the shutdown may close the connection first.
            request = [*SSH, "worker", POWER_OFF]
            subprocess.call(request, cwd=vm, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            if not _within(SHUT_DOWN_LIMIT_SECONDS, lambda: keeper(vm) is None):
                os.kill(pid, signal.SIGTERM)
                _within(SHUT_DOWN_LIMIT_SECONDS, lambda: keeper(vm) is None)


def keeper(vm: Path) -> int | None:
    """Returns the process ID of the VM's keeper, or None if the VM is not running."""
    try:
        with (vm / "keeper.pid").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(lock.read() or 0) or None
    except FileNotFoundError:
        pass
    return None


def _create(vm: Path, name: str | None) -> None:
    if vm.exists() and any(vm.iterdir()):
        raise VmError(f"{vm} is neither a VM nor empty")
    engine = choice.choose(name)
    vm.parent.mkdir(parents=True, exist_ok=True)
    with step(f"making a VM in {vm}"), temporary_folder(vm.parent) as draft:
        run("cp", "--sparse=always", *engine.lasting_files(), draft)
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", draft / "key")
        (draft / "vm.json").write_text(json.dumps({"format": FORMAT, "engine": engine.name}))
        draft.rename(vm)


def _engine(vm: Path) -> str:
    description = json.loads((vm / "vm.json").read_text())
    if description["format"] != FORMAT:
        raise VmError(f"{vm} has format {description['format']}, and this reads {FORMAT}")
    return str(description["engine"])


def _boot(vm: Path) -> None:
    # Creating the engine here shows any build's progress to the user, and not in the keeper's log.
    choice.choose(_engine(vm))
    for name in ("worker.sock", "console.log"):
        (vm / name).unlink(missing_ok=True)
    with (vm / "keeper.log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.keeper", vm, _engine(vm)],
            cwd=CHECKOUT / "vm",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    _within(BOOT_LIMIT_SECONDS, lambda: (vm / "worker.sock").exists() or process.poll() is not None)
    if not (vm / "worker.sock").exists():
        process.terminate()
        logs = tail_of(vm / "keeper.log") + tail_of(vm / "console.log")
        raise VmError(f"the VM did not come up:{logs}")


def _within(seconds: int, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()
