"""Builds what a guest needs: its root disk, runtimes, and the worker's Debian package."""

import os
import sys
import tomllib
from functools import partial
from pathlib import Path

from . import CHECKOUT, archive, cache, host
from .process import run, temporary_folder
from .report import VmError, hint

GUEST_FILES = CHECKOUT / "vm/guest"
RUNTIMES = CHECKOUT / "packaging/runtimes"
# Names a .deb to install in place of a new build. tests/run builds one for all of its guests.
PACKAGE_VARIABLE = "STILLMADE_PACKAGE"
BUILD_LIMIT_SECONDS = 3600
GUEST_PACKAGES = (
    "binutils",
    "bubblewrap",
    "ca-certificates",
    "dbus",
    "erofs-utils",
    "file",
    "git",
    "iproute2",
    "jq",
    "mmdebstrap",
    "mount",
    "openssh-server",
    "procps",
    "python3",
    "python3-cryptography",
    "python3-prometheus-client",
    "python3-pytest",
    "rpm",
    "sqop",
    "strace",
    "systemd-sysv",
    "util-linux",
)
# The smaller cloud kernel lacks 9p, which QEMU shares folders with.
KERNEL_PACKAGES = ("initramfs-tools", "linux-image-amd64")


def runtime(name: str, folder: Path = RUNTIMES) -> list[Path]:
    """Returns a recipe's release, and the public half of the one-time key that signed it."""
    builder = RUNTIMES / "build"

    def build(output: Path) -> None:
        _require_bootstrap_tools({"erofs-utils": "mkfs.erofs", "openssl": "openssl"})
        with temporary_folder(cache.root()) as secret:
            keys = ("--key", secret / "key", "--public-key", output / f"{name}.pem")
            command = (sys.executable, builder, name, "--recipes", folder, "--out", output, *keys)
            run(*command, limit_seconds=BUILD_LIMIT_SECONDS)

    inputs = [builder, *sorted(RUNTIMES.glob("builder/*.py")), *_recipes(name, [folder, RUNTIMES])]
    activity = f"building the {name} runtime (once; a minute or more)"
    return sorted(cache.entry(f"{name}-runtime", inputs, activity, build).iterdir())


def _recipes(name: str, folders: list[Path]) -> list[Path]:
    """Lists a recipe's file and those of the recipes it extends. No other recipe affects it."""
    files = sorted({file for it in folders if (file := it / f"{name}.toml").exists()})
    parents = {tomllib.loads(file.read_text()).get("extends") for file in files} - {None, name}
    return files + [it for parent in sorted(map(str, parents)) for it in _recipes(parent, folders)]


def package() -> Path:
    if built := os.environ.get(PACKAGE_VARIABLE):
        return Path(built)
    hint("building the package")
    host.require({"npm": "npm"})
    build = (CHECKOUT / "packaging/build", "amd64.deb")
    return Path(run(*build, cwd=CHECKOUT, limit_seconds=BUILD_LIMIT_SECONDS))


def guest(*, with_kernel: bool) -> Path:
    """Returns a folder with root.img. `with_kernel` adds Debian's vmlinuz and initrd.img."""
    packages = GUEST_PACKAGES + (KERNEL_PACKAGES if with_kernel else ())
    files = (GUEST_FILES / "make-disk", *sorted(GUEST_FILES.glob("*.service")))
    activity = "building the guest's disk (once; about a minute)"
    build = partial(_build_guest, packages, with_kernel)
    return cache.entry("guest", [archive.SUITE, *packages, *files], activity, build)


def _build_guest(packages: tuple[str, ...], with_kernel: bool, output: Path) -> None:
    as_root = [] if os.geteuid() == 0 else ["fakeroot"]
    _require_bootstrap_tools({"e2fsprogs": "mke2fs"} | {tool: tool for tool in as_root})
    with temporary_folder(cache.root()) as scratch:
        tarball, disk = scratch / "root.tar", output / "root.img"
        run(
            *_mmdebstrap(),
            "--variant=minbase",
            f"--include={','.join(packages)}",
            '--aptopt=Acquire::Retries "3"',
            archive.SUITE,
            tarball,
            archive.sources_line("deb"),
            limit_seconds=BUILD_LIMIT_SECONDS,
        )
        run(*as_root, GUEST_FILES / "make-disk", tarball, disk, cwd=scratch)
        if with_kernel:
            for name in ("vmlinuz", "initrd.img"):
                (file,) = scratch.glob(f"root/boot/{name}-*")
                file.rename(output / name)


def _require_bootstrap_tools(others: dict[str, str]) -> None:
    user_namespaces = {} if os.geteuid() == 0 else {"uidmap": "newuidmap"}
    host.require(archive.NEEDS | {"mmdebstrap": "mmdebstrap"} | user_namespaces | others)


def _mmdebstrap() -> list[str]:
    if os.geteuid() != 0:
        return ["mmdebstrap", "--mode=unshare"]
    # As root, mmdebstrap does not hide its mounts from the VM host, so it needs a mount namespace.
    try:
        run("unshare", "--mount", "true")
    except VmError:  # This is a container, in which mmdebstrap cannot mount anything either.
        return ["mmdebstrap", "--mode=root"]
    return ["unshare", "--mount", "mmdebstrap", "--mode=root"]
