"""The guest's root disk and the base runtime, made from Debian packages."""

import os
from functools import partial
from pathlib import Path

from . import CHECKOUT, archive, cache, host
from .process import run, temporary_folder
from .report import VmError

GUEST_FILES = CHECKOUT / "vm/guest"
RUNTIMES = CHECKOUT / "packaging/runtimes"
BUILD_LIMIT_SECONDS = 3600
GUEST_PACKAGES = (
    "binutils",
    "bubblewrap",
    "dbus",
    "file",
    "git",
    "iproute2",
    "jq",
    "mount",
    "procps",
    "python3",
    "python3-cryptography",
    "python3-pytest",
    "strace",
    "systemd-sysv",
    "util-linux",
)
# The smaller cloud kernel lacks 9p, which QEMU shares folders with.
KERNEL_PACKAGES = ("initramfs-tools", "linux-image-amd64")


def base_runtime() -> Path:
    builder, recipe = RUNTIMES / "build", RUNTIMES / "base.toml"

    def build(output: Path) -> None:
        _require_bootstrap_tools({"erofs-utils": "mkfs.erofs"})
        run(builder, recipe, output / "base.erofs", limit_seconds=BUILD_LIMIT_SECONDS)

    activity = "building the base runtime (once; about a minute)"
    return cache.entry("base-runtime", [builder, recipe], activity, build) / "base.erofs"


def guest(*, with_kernel: bool) -> Path:
    """A folder with root.img, and with Debian's vmlinuz and initrd.img if asked."""
    packages = GUEST_PACKAGES + (KERNEL_PACKAGES if with_kernel else ())
    files = (GUEST_FILES / "make-disk", GUEST_FILES / "vm-agent.service")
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
    # As root, mmdebstrap does not keep its mounts off the host by itself.
    try:
        run("unshare", "--mount", "true")
    except VmError:  # In a container, then, where it cannot mount either.
        return ["mmdebstrap", "--mode=root"]
    return ["unshare", "--mount", "mmdebstrap", "--mode=root"]
