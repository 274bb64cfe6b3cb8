"""What every way of running a guest has in common."""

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

# Each is a subfolder of the guest's folder on the host, and of /mnt in the guest.
SHARED_FOLDERS = {"control": "rw", "share": "rw", "vm": "ro"}

KERNEL_ARGUMENTS = (
    *("rw", "quiet", "systemd.show_status=error", "systemd.log_color=no"),
    "systemd.ssh_auto=no",
)
ONLINE_ARGUMENT = "systemd.wants=vm-network.service"

# After such a line the guest is dead, but its process may linger.
LAST_WORDS = re.compile(rb"(Kernel panic - not syncing|KVM internal error|KVM: entry failed).*\n")
LAST_WORDS_WINDOW_BYTES = 65536


@dataclass(frozen=True)
class Launch:
    command: list[str | Path]
    # Where the engine puts its large unlinked files.
    temporary_files: Path
    # What must run beside it.
    companion: Callable[[], AbstractContextManager[None]] = nullcontext


class Engine(Protocol):
    """Creating one builds whatever it needs to boot.

    Its commands run in the guest's `folder`, and name files relative to it, so
    that no path needs quoting on a kernel's command line.
    """

    @property
    def name(self) -> str: ...

    @property
    def boot_limit_seconds(self) -> int: ...

    def without_disk(self, folder: Path) -> Launch: ...

    def with_fresh_disk(self, folder: Path, online: bool) -> Launch: ...

    def lasting_files(self) -> list[Path]:
        """What a folder needs its own copies of, to boot whatever becomes of the cache."""

    def with_own_disk(self, folder: Path, ssh_port: int, arguments: Sequence[str]) -> Launch:
        """Online, and with no shared folder."""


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
    """Starts a machine, and cuts its power on leaving."""
    # A panic of user-mode Linux would dump all of the guest's memory.
    command = ["prlimit", "--core=0", *launch.command]
    env = os.environ | {"TMPDIR": str(launch.temporary_files)}
    with (
        launch.companion(),
        console.open("a+b") as log,
        spawn(command, stdout=log, stderr=log, ending=KILL_GROUP, cwd=folder, env=env) as process,
    ):
        yield Machine(process, log)
