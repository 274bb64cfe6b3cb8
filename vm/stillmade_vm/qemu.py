"""Runs a guest in QEMU with Debian's own kernel, either under KVM or emulated (TCG)."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from . import host, images
from .engine import (
    KERNEL_ARGUMENTS,
    MEMORY_MIB,
    ONLINE_ARGUMENT,
    SHARED_FOLDERS,
    Launch,
    mount_argument,
)
from .process import run

MAX_CPUS = 4
NETWORK = "user,model=virtio-net-pci"


class Qemu:
    def __init__(self, accelerator: Literal["kvm", "tcg"]) -> None:
        host.require({"qemu-system-x86": "qemu-system-x86_64", "qemu-utils": "qemu-img"})
        self.name = accelerator
        self.boot_limit_seconds = 120 if accelerator == "kvm" else 600
        self.files = images.guest(with_kernel=True)

    def without_disk(self, folder: Path) -> Launch:
        return Launch(self._machine(self.files), folder)

    def with_fresh_disk(self, folder: Path, online: bool) -> Launch:
        (folder / "root.img").symlink_to(self.files / "root.img")
        overlay = ("-f", "qcow2", "-F", "raw", "-b", "root.img", "root.cow")
        run("qemu-img", "create", *overlay, cwd=folder)
        mounts = (mount_argument(name, "9p", _mount_options(name)) for name in SHARED_FOLDERS)
        arguments = ("root=/dev/vda", *mounts, *KERNEL_ARGUMENTS, *[ONLINE_ARGUMENT] * online)
        command = self._machine(self.files, *arguments) + ["-nic", NETWORK] * online
        command += ["-initrd", self.files / "initrd.img"]
        command += ["-drive", "file=root.cow,format=qcow2,if=virtio"]
        for name, access in SHARED_FOLDERS.items():
            export = f"local,path={name},mount_tag={name},security_model=none,multidevs=remap"
            command += ["-virtfs", export + (",readonly=on" if access == "ro" else "")]
        return Launch(command, folder)

    def lasting_files(self) -> list[Path]:
        return [self.files / name for name in ("root.img", "vmlinuz", "initrd.img")]

    def with_own_disk(self, folder: Path, ssh_port: int, arguments: Sequence[str]) -> Launch:
        arguments = ("root=/dev/vda", *KERNEL_ARGUMENTS, ONLINE_ARGUMENT, *arguments)
        command = self._machine(folder, *arguments)
        command += ["-initrd", "initrd.img", "-drive", "file=root.img,format=raw,if=virtio"]
        command += ["-nic", f"{NETWORK},hostfwd=tcp:127.0.0.1:{ssh_port}-:22"]
        return Launch(command, folder)

    def _machine(self, files: Path, *kernel_arguments: str) -> list[str | Path]:
        return [
            "qemu-system-x86_64",
            *("-nodefaults", "-no-user-config", "-no-reboot"),
            *("-machine", "q35", "-accel", self.name, "-cpu", "max"),
            *("-m", str(MEMORY_MIB), "-smp", str(min(len(os.sched_getaffinity(0)), MAX_CPUS))),
            *("-display", "none", "-serial", "stdio", "-device", "virtio-rng-pci"),
            *("-kernel", files / "vmlinuz"),
            *("-append", " ".join(("console=ttyS0", "panic=-1", *kernel_arguments))),
        ]


def _mount_options(name: str) -> str:
    # Programs expect mmap to work, but in the control folder its cache would delay the output.
    cache = "none" if name == "control" else "mmap"
    return f"trans=virtio,version=9p2000.L,msize=512000,cache={cache}"
