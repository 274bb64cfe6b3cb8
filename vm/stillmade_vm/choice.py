"""Picks the fastest engine, or way of running a guest, that works on the VM host."""

import os
import platform
import time
from pathlib import Path

from . import cache
from .engine import Engine, power_on
from .process import temporary_folder
from .qemu import Qemu
from .report import VmError, hint, say, tail_of
from .uml import Uml

ENGINES = ("kvm", "uml", "tcg")
PROBE_LIMIT_SECONDS = 15


def choose(name: str | None) -> Engine:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise VmError(f"the host must be x86-64 Linux, not {platform.platform()}")
    match name:
        case "kvm":
            return _kvm()
        case "uml":
            return Uml()
        case "tcg":
            return Qemu("tcg")
        case _:
            return _fastest()


def _fastest() -> Engine:
    # Without hardware support, KVM cannot work, so QEMU is not installed just to try it.
    if _can_open_kvm() and {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()):
        try:
            return _kvm()
        except VmError as error:
            hint(str(error).splitlines()[0])
    uml = Uml()
    try:
        return _probed(uml)
    except VmError as error:
        say(str(error).splitlines()[0])
    return Qemu("tcg")


def _can_open_kvm() -> bool:
    return os.access("/dev/kvm", os.R_OK | os.W_OK)


def _kvm() -> Engine:
    if not _can_open_kvm():
        raise VmError("kvm needs /dev/kvm, which is missing or not open to this user")
    return _probed(Qemu("kvm"))


def _probed(engine: Engine) -> Engine:
    """Fails if the engine cannot boot a kernel. The result is cached until the VM host reboots."""
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()

    def record(verdict: Path) -> None:
        if not _boots(engine, verdict / "console.log"):
            (verdict / "failed").touch()

    verdict = cache.entry(f"probe-{engine.name}", [boot_id], f"trying {engine.name}", record)
    if (verdict / "failed").exists():
        raise VmError(
            f"{engine.name} cannot boot a kernel on this host; to try again, remove {verdict}"
            + tail_of(verdict / "console.log")
        )
    return engine


def _boots(engine: Engine, console: Path) -> bool:
    """Boots without a disk. A kernel that works gets as far as failing to mount its root."""
    deadline = time.monotonic() + PROBE_LIMIT_SECONDS
    with (
        temporary_folder(cache.root()) as folder,
        power_on(engine.without_disk(folder), folder, console) as machine,
    ):
        while machine.running() and time.monotonic() < deadline:
            time.sleep(0.1)
    return b"Unable to mount root fs" in console.read_bytes()
