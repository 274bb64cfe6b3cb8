"""Compiles user-mode Linux from Debian's kernel source."""

import os
from pathlib import Path

from . import CHECKOUT, archive, cache, host
from .process import run, temporary_folder
from .report import VmError

SOURCE_PACKAGE = "linux-source-6.12"
SETTINGS = CHECKOUT / "vm/uml.config"
PATCH = CHECKOUT / "vm/uml.patch"
MAKE = ("make", "--silent", "ARCH=um", "SUBARCH=x86_64")
BUILD_LIMIT_SECONDS = 3600
NEEDS = {
    "bc": "bc",
    "bison": "bison",
    "flex": "flex",
    "gcc": "gcc",
    "libc6-dev": "/usr/include/stdio.h",
    "make": "make",
    "patch": "patch",
    "perl": "perl",
    "xz-utils": "xz",
}


def executable() -> Path:
    # The cache key leaves out the comments of uml.config, because a rebuild takes minutes.
    inputs = [archive.SUITE, SOURCE_PACKAGE, *MAKE, *_settings(), PATCH.read_text()]
    activity = "compiling user-mode Linux (once; about six minutes on two cores)"
    return cache.entry("uml-kernel", inputs, activity, _build) / "linux"


def _settings() -> list[str]:
    lines = SETTINGS.read_text().splitlines()
    return [line for line in lines if line.startswith(("CONFIG_", "# CONFIG_"))]


def _build(output: Path) -> None:
    host.require(NEEDS)
    # The kernel's makefiles refuse a path with spaces, and the cache's path may have some.
    with temporary_folder(Path("/var/tmp")) as scratch:
        with archive.private_apt("deb") as apt:
            apt.unpack(SOURCE_PACKAGE, scratch)
        run("tar", "--extract", "--file", f"usr/src/{SOURCE_PACKAGE}.tar.xz", cwd=scratch)
        tree = scratch / SOURCE_PACKAGE
        run("patch", "--batch", "--strip=1", "--input", PATCH, cwd=tree)
        _configure(tree)
        jobs = f"--jobs={len(os.sched_getaffinity(0))}"
        run(*MAKE, jobs, "linux", cwd=tree, limit_seconds=BUILD_LIMIT_SECONDS)
        run("cp", "--dereference", tree / "linux", tree / ".config", output)


def _configure(tree: Path) -> None:
    run(*MAKE, "x86_64_defconfig", cwd=tree)
    with (tree / ".config").open("a") as configuration:
        configuration.write(SETTINGS.read_text())
    run(*MAKE, "olddefconfig", cwd=tree)
    chosen = (tree / ".config").read_text().splitlines()
    lost = [line for line in _settings() if line.startswith("CONFIG_") and line not in chosen]
    if lost:
        raise VmError(f"{SOURCE_PACKAGE} does not accept {', '.join(lost)}")
