"""User-mode Linux: a kernel that runs as an ordinary process."""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from . import images, slirp, uml_kernel
from .engine import (
    KERNEL_ARGUMENTS,
    MEMORY_MIB,
    ONLINE_ARGUMENT,
    SHARED_FOLDERS,
    Launch,
    mount_argument,
)

SHARED_MEMORY = Path("/dev/shm")
UML_ARGUMENTS = (
    *KERNEL_ARGUMENTS,
    "root=/dev/ubda",
    # Every driver is built in: none can be loaded, and two would make network devices.
    "systemd.mask=systemd-modules-load.service",
    "systemd.mask=modprobe@.service",
    "dummy.numdummies=0",
    "fb_tunnels=none",
    # The guest runs no foreign binaries, and this service now and then fails, which fails the boot.
    "systemd.mask=systemd-binfmt.service",
    # Forking with an io_uring mapped panics this kernel, and CMake does so.
    "sysctl.kernel.io_uring_disabled=2",
)


class Uml:
    name = "uml"
    boot_limit_seconds = 180

    def __init__(self) -> None:
        self.disk = images.guest(with_kernel=False) / "root.img"
        self.kernel = uml_kernel.executable()

    def without_disk(self, folder: Path) -> Launch:
        return self._launch(folder)

    def with_fresh_disk(self, folder: Path, online: bool) -> Launch:
        (folder / "root.img").symlink_to(self.disk)
        mounts = (mount_argument(name, "hostfs", f"hostfs=/{name}") for name in SHARED_FOLDERS)
        # hostfs needs an absolute path to the guest's folder.
        arguments = ("ubd0=root.cow,root.img", "hostfs=/proc/self/cwd", *mounts, *UML_ARGUMENTS)
        if online:
            return self._online(folder, None, *arguments)
        return self._launch(folder, *arguments)

    def lasting_files(self) -> list[Path]:
        return [self.disk]

    def with_own_disk(self, folder: Path, ssh_port: int, arguments: Sequence[str]) -> Launch:
        # Without a root of its own, hostfs would let the guest mount any of the host's folders.
        machine = ("ubd0=root.img", "hostfs=/dev/null", *UML_ARGUMENTS)
        return self._online(folder, ssh_port, *machine, *arguments)

    def _online(self, folder: Path, ssh_port: int | None, *arguments: str) -> Launch:
        launch = self._launch(folder, slirp.DEVICE, ONLINE_ARGUMENT, *arguments)
        return replace(launch, companion=partial(slirp.serve, folder, ssh_port))

    def _launch(self, folder: Path, *arguments: str) -> Launch:
        # Each system call switches between host processes, which is several
        # times cheaper on one core.
        pinned = ("taskset", "--cpu-list", str(_claim_core()))
        machine = (f"mem={MEMORY_MIB}M", "con=null", "con0=null,fd:1", "uml_dir=.")
        return Launch([*pinned, self.kernel, *machine, *arguments], _memory_folder(folder))


@cache
def _claim_core() -> int:
    """Returns a core that no other guest is pinned to, if there is one."""
    cores = sorted(os.sched_getaffinity(0))
    for core in cores:
        # Only one process can bind an abstract name, and the name is freed when that process ends.
        with socket.socket(socket.AF_UNIX) as claim, suppress(OSError):
            claim.bind(f"\0stillmade-vm-core-{core}")
            claim.detach()
            return core
    return cores[os.getpid() % len(cores)]


def _memory_folder(fallback: Path) -> Path:
    """The guest's memory is an unlinked, executable file: best kept off the disk."""
    if os.access(SHARED_MEMORY, os.W_OK):
        space = os.statvfs(SHARED_MEMORY)
        if space.f_bavail * space.f_frsize >= MEMORY_MIB << 20 and not space.f_flag & os.ST_NOEXEC:
            return SHARED_MEMORY
    return fallback
