"""Installs the Debian packages that the VM host lacks, or tells the user how to install them."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from . import cache
from .process import run
from .report import VmError, say, step


def require(packages: Mapping[str, str]) -> None:
    """`packages` maps each package to a program or absolute path that it provides."""
    # Debian keeps mke2fs in sbin, which an ordinary user's PATH leaves out.
    if "/usr/sbin" not in os.get_exec_path():
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    missing = [package for package, sign in packages.items() if not _present(sign)]
    if not missing:
        return
    names = " ".join(missing)
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise VmError(f"this host lacks packages. On Debian: sudo apt-get install {names}")
    apt_get = ["apt-get", "--yes", "--option", "DPkg::Lock::Timeout=300"]
    unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C"}
    with cache.locked("host-packages"), step(f"installing {names} on this host"):
        run(*apt_get, "update")
        log = run(*apt_get, "install", "--no-install-recommends", *missing, env=unattended)
        for package in re.findall(r"^Removing (\S+) \(", log, re.MULTILINE):
            say(f"apt removed {package}, which conflicts with them")


def _present(sign: str) -> bool:
    return Path(sign).exists() if sign.startswith("/") else shutil.which(sign) is not None
