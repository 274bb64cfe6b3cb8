"""Downloads from Debian and checks the signatures, without changing the VM host's apt state."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import cache, host
from .process import run, temporary_folder

SUITE = "trixie"
MIRROR_VARIABLE = "STILLMADE_DEBIAN_MIRROR"
SECURITY_VARIABLE = "STILLMADE_DEBIAN_SECURITY_MIRROR"
DEFAULT_MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
NEEDS = {"apt": "apt-get", "dpkg": "dpkg-deb", "debian-archive-keyring": KEYRING}
DOWNLOAD_LIMIT_SECONDS = 1800


def mirror() -> str:
    return _find_mirror(MIRROR_VARIABLE, "Debian", DEFAULT_MIRROR)


def security_mirror() -> str:
    return _find_mirror(SECURITY_VARIABLE, "Debian-Security", f"{DEFAULT_MIRROR}-security")


def _find_mirror(variable: str, label: str, default: str) -> str:
    if chosen := os.environ.get(variable):
        return chosen
    # The label selects one of Debian's own archives, and not backports or a third party.
    query = ("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Label: {label}")
    known = run(*query).split() if shutil.which("apt-get") else []
    # Cloud images name a list of mirrors, by a scheme that only the host's own apt has set up.
    return next((it for it in known if it.startswith(("http://", "https://"))), default)


def sources_line(kind: str) -> str:
    return f"{kind} [signed-by={KEYRING}] {mirror()} {SUITE} main"


@dataclass(frozen=True)
class Apt:
    configuration: Path

    def run(self, *command: str, cwd: Path | None = None) -> str:
        env = os.environ | {"APT_CONFIG": str(self.configuration), "LC_ALL": "C"}
        return run(*command, cwd=cwd, env=env, limit_seconds=DOWNLOAD_LIMIT_SECONDS)

    def unpack(self, package: str, folder: Path) -> None:
        """Extracts a binary package's files, without its dependencies or scripts."""
        with temporary_folder(cache.root()) as downloads:
            self.run("apt-get", "download", package, cwd=downloads)
            (deb,) = downloads.glob("*.deb")
            run("dpkg-deb", "--extract", deb, folder)


@contextmanager
def private_apt(kind: str) -> Iterator[Apt]:
    """Yields an apt that has its own fresh index of the suite. `kind` is "deb" or "deb-src"."""
    host.require(NEEDS)
    with temporary_folder(cache.root()) as state:
        for folder in ("etc/apt/apt.conf.d", "var/lib/apt/lists", "var/cache/apt"):
            (state / folder).mkdir(parents=True)
        (state / "etc/apt/sources.list").write_text(sources_line(kind) + "\n")
        apt = Apt(state / "apt.conf")
        apt.configuration.write_text(
            f'Dir "{state}";\n'
            'Dir::State::status "/dev/null";\n'
            'Acquire::Languages "none";\n'
            'Acquire::Retries "3";\n'
        )
        apt.run("apt-get", "update", "--error-on=any")
        yield apt
