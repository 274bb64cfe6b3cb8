"""Installs a recipe's packages and data, makes the result a job's root, and packs it."""

import hashlib
import os
import shutil
import stat
import subprocess
import sys
import urllib.request
from http.client import HTTPException
from pathlib import Path

from . import archive
from .recipes import Data, Recipe
from .steps import FILE_DATE, BuildError, run

MAX_DATA_BYTES = 4 << 30
HOST_NAME = "stillmade"
MACHINE_ID = "5711174ade004000800000000000000a"

# Locale sources, /etc/services and /etc/protocols, and time zones.
COMMON_PACKAGES = ("locales", "netbase", "tzdata")
DPKG_FILTERS = (
    "path-exclude=/usr/share/cmake-*/Help/*",
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    "path-exclude=/usr/share/lintian/*",
    "path-exclude=/usr/share/locale/*/*",
    "path-exclude=/usr/share/man/*",
)
# Traces of the build, and what only installing packages needs.
LEFTOVERS = (
    "etc/*-",
    "etc/apt",
    "etc/dpkg/dpkg.cfg.d/99mmdebstrap",
    "usr/share/i18n",
    "usr/share/info/*",
    "var/cache/*",
    "var/lib/apt",
    "var/lib/dpkg/*-old",
    "var/log/*",
)
MOUNT_POINTS = (
    "app",
    "dev",
    "home/job",
    "inputs",
    "proc",
    "restore",
    "run",
    "run/stillmade-adapter",
    "src",
    "sys",
    "tmp",
    "var/tmp",
    "work",
)
NSS_DATABASES = ("passwd", "group", "shadow", "hosts", "networks", "protocols", "services", "rpc")
FILES = {
    "etc/hostname": f"{HOST_NAME}\n",
    "etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {HOST_NAME}\n::1 localhost ip6-localhost\n",
    "etc/machine-id": f"{MACHINE_ID}\n",
    "etc/nsswitch.conf": "".join(f"{database}: files\n" for database in NSS_DATABASES),
    "etc/resolv.conf": "",
}
LINKS = {
    "etc/localtime": "/usr/share/zoneinfo/Etc/UTC",
    "etc/mtab": "../proc/self/mounts",
}
# apt's record of each installed package, with the hash that it checked the download against.
RECORDS = "apt-records"
RECORD_HOOK = f"""APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-cache show > "$1/{RECORDS}" \
    $(chroot "$1" dpkg-query --show --showformat '${{Package}}=${{Version}} ')"""


def fetch(data: Data, scratch: Path) -> tuple[Data, Path]:
    print(f"I: fetching {data.name}", file=sys.stderr)
    copy, digest = scratch / data.sha256, hashlib.sha256()
    try:
        with urllib.request.urlopen(data.url, timeout=60) as source, copy.open("wb") as file:
            while file.tell() <= MAX_DATA_BYTES and (chunk := source.read(1 << 20)):
                digest.update(chunk)
                file.write(chunk)
    except (OSError, HTTPException) as error:
        raise BuildError(f"cannot fetch {data.url}: {error}") from error
    if copy.stat().st_size > MAX_DATA_BYTES:
        raise BuildError(f"{data.url} is larger than {MAX_DATA_BYTES} bytes")
    if digest.hexdigest() != data.sha256:
        raise BuildError(f"{data.url} has the SHA-256 {digest.hexdigest()}, not the recipe's")
    return data, copy


def install(recipe: Recipe, scratch: Path) -> tuple[Path, str]:
    """Returns the system's root, and apt's records of its packages."""
    tarball, root = scratch / "root.tar", scratch / "root"
    run(
        "installing the packages",
        *_isolation(),
        "mmdebstrap",
        f"--mode={'root' if os.geteuid() == 0 else 'unshare'}",
        "--variant=essential",
        f"--include={','.join(sorted({*COMMON_PACKAGES, *recipe.packages}))}",
        '--aptopt=Acquire::Retries "3"',
        *(f"--dpkgopt={rule}" for rule in DPKG_FILTERS),
        '--customize-hook=chroot "$1" localedef -i en_US -f UTF-8 en_US.UTF-8',
        f"--customize-hook={RECORD_HOOK}",
        recipe.suite,
        tarball,
        *archive.sources(recipe.suite),
    )
    root.mkdir()
    tar = ("tar", "--extract", "--same-permissions", "--no-same-owner", "--exclude=./dev/*")
    run("unpacking the system", *tar, "--file", tarball, "--directory", root)
    tarball.unlink()
    return root, (root / RECORDS).read_text(encoding="utf-8")


def furnish(root: Path, data: list[tuple[Data, Path]]) -> None:
    """Turns an installed Debian system into a job's root."""
    patterns = (*LEFTOVERS, RECORDS)
    for leftover in [path for pattern in patterns for path in root.glob(pattern)]:
        _remove(leftover)
    # Removing first also keeps a write from following a link out to the host.
    for name in (*MOUNT_POINTS, *FILES, *LINKS):
        _remove(root / name)
    for name in MOUNT_POINTS:
        (root / name).mkdir()
    for name, text in FILES.items():
        (root / name).write_text(text)
    for name, target in LINKS.items():
        (root / name).symlink_to(target)
    for item, copy in data:
        place = root / item.path[1:]
        if place.resolve() != root.resolve() / item.path[1:] or place.exists():
            raise BuildError(f"a package has put a file or a link at {item.path}")
        place.parent.mkdir(parents=True, exist_ok=True)
        if item.unpack:
            _unpack(item, copy, place)
        else:
            shutil.copyfile(copy, place)
    for path in (root, *root.rglob("*")):
        os.utime(path, (FILE_DATE, FILE_DATE), follow_symlinks=False)
        if not path.is_symlink():
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~(stat.S_ISUID | stat.S_ISGID))


def pack(root: Path) -> Path:
    image = root.with_name("image")
    no_xattrs, no_uuid = "-x-1", "-U00000000-0000-0000-0000-000000000000"
    mkfs = ("mkfs.erofs", "--quiet", "-zlz4hc", "--all-root", no_xattrs, no_uuid)
    run("writing the image", *mkfs, image, root)
    return image


def _unpack(item: Data, archive: Path, place: Path) -> None:
    """The archive's one folder becomes `place`. Of its modes, only who may execute is kept."""
    (spread := archive.with_suffix(".d")).mkdir()
    tar = ("tar", "--extract", "--no-same-owner", "--file", archive, "--directory", spread)
    run(f"unpacking {item.name}", *tar)
    top, *others = [*spread.iterdir()] or [archive]
    if others or top.is_symlink() or not top.is_dir():
        raise BuildError(f"{item.url} must hold one folder, with everything in it")
    for path in (top, *top.rglob("*")):
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            path.chmod(0o755 if stat.S_ISDIR(mode) or mode & stat.S_IXUSR else 0o644)
        elif not stat.S_ISLNK(mode):
            raise BuildError(f"{item.url} has a device or a pipe, {path.relative_to(spread)}")
    top.rename(place)
    spread.rmdir()


def _isolation() -> tuple[str, ...]:
    """Keeps mmdebstrap's mounts off the host; as root, it does not see to that itself."""
    probe = ("unshare", "--mount", "true")
    if os.geteuid() == 0 and subprocess.call(probe, stderr=subprocess.DEVNULL, timeout=60) == 0:
        return ("unshare", "--mount")
    return ()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
