"""The interface of an engine, which is a way to run a guest: QEMU or user-mode Linux."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from .process import KILL_GROUP, spawn

MEMORY_MIB = 3072

# Each shared folder is below the guest's folder on the VM host, and below /mnt in the guest.
SHARED_FOLDERS = {"control": "rw", "share": "rw", "vm": "ro"}

KERNEL_ARGUMENTS = (
    *("rw", "quiet", "systemd.show_status=error", "systemd.log_color=no"),
    "systemd.ssh_auto=no",
)
ONLINE_ARGUMENT = "systemd.wants=vm-network.service"

# These console lines mean that the guest has crashed, even if its process is still running.
LAST_WORDS = re.compile(rb"(Kernel panic - not syncing|KVM internal error|KVM: entry failed).*\n")
LAST_WORDS_WINDOW_BYTES = 65536


@dataclass(frozen=True)
class Launch:
    command: list[str | Path]
    # The engine puts its large unlinked files in this folder.
    temporary_files: Path
    # Starts any helper that must run for as long as the guest does, such as slirp4netns.
    companion: Callable[[], AbstractContextManager[None]] = nullcontext


class Engine(Protocol):
    """Creating an engine builds whatever the engine needs to boot a guest.

    An engine's commands run in the guest's `folder` and use relative paths, so that no path needs
    quoting on the kernel's command line.
    """

    @property
    def name(self) -> str: ...

    @property
    def boot_limit_seconds(self) -> int: ...

    def without_disk(self, folder: Path) -> Launch: ...

    def with_fresh_disk(self, folder: Path, online: bool) -> Launch: ...

    def lasting_files(self) -> list[Path]:
        """Lists the files that a lasting VM copies, so that it boots even without the cache."""

    def with_own_disk(self, folder: Path, ssh_port: int, arguments: Sequence[str]) -> Launch:
        """Launches a lasting VM, which has a network and no shared folder."""


def mount_argument(name: str, filesystem: str, options: str) -> str:
    # Without nofail, a failed mount would wait in emergency mode for a login.
    access = SHARED_FOLDERS[name]
    return f"systemd.mount-extra={name}:/mnt/{name}:{filesystem}:{options},{access},nofail"


@dataclass(frozen=True)
class Machine:
    process: subprocess.Popen[bytes]
    console: IO[bytes]

    def running(self) -> bool:
        log = self.console.fileno()
        start = max(0, os.fstat(log).st_size - LAST_WORDS_WINDOW_BYTES)
        latest = os.pread(log, LAST_WORDS_WINDOW_BYTES, start)
        return self.process.poll() is None and not LAST_WORDS.search(latest)


@contextmanager
def power_on(launch: Launch, folder: Path, console: Path) -> Iterator[Machine]:
    """Starts a machine, and cuts its power when the `with` block ends."""
    # Without this limit, a panic of user-mode Linux would dump all of the guest's memory.
    command = ["prlimit", "--core=0", *launch.command]
    env = os.environ | {"TMPDIR": str(launch.temporary_files)}
    with (
        launch.companion(),
        console.open("a+b") as log,
        spawn(command, stdout=log, stderr=log, ending=KILL_GROUP, cwd=folder, env=env) as process,
    ):
        yield Machine(process, log)
