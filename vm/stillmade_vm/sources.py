"""Turns Debian source packages into Git repositories with repeatable commit IDs."""

import os
import re
import shutil
from functools import partial
from pathlib import Path

from . import archive, cache, host
from .process import run, temporary_folder
from .report import VmError

PACKAGE_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]+")
IDENTITY = {"NAME": "stillmade", "EMAIL": "stillmade@localhost", "DATE": "2024-01-01T00:00:00Z"}
# This overrides the tree's own .gitattributes, so that Git stores every file's exact bytes.
RAW_BYTES = "* -text -filter -ident -working-tree-encoding\n"


def make_repository(name: str, repository: Path) -> str:
    """Commits the package's upstream tree into a new repository, and returns the commit ID."""
    if not PACKAGE_NAME.fullmatch(name):
        raise VmError(f"{name!r} is not a valid Debian package name")
    repository = repository.resolve()
    if repository.exists() and (not repository.is_dir() or any(repository.iterdir())):
        raise VmError(f"{repository} exists and is not an empty folder")
    host.require({"git": "git", "dpkg-dev": "dpkg-source"})
    activity = f"fetching Debian's source package {name}"
    files = cache.entry(f"source-{name}", [archive.SUITE], activity, partial(_fetch, name))
    (description,) = files.glob("*.dsc")
    with temporary_folder(cache.root()) as scratch:
        tree = scratch / "tree"
        # apt has checked the files against the archive's signed index.
        upstream_only = ("--no-check", "--no-copy", "--skip-debianization")
        run("dpkg-source", "--extract", *upstream_only, description, tree)
        commit = _commit(tree, f"Import {name}")
        repository.mkdir(parents=True, exist_ok=True)
        for item in list(tree.iterdir()):
            shutil.move(item, repository)
    return commit


def _fetch(name: str, output: Path) -> None:
    with archive.private_apt("deb-src") as apt:
        apt.run("apt-get", "source", "--download-only", "--only-source", name, cwd=output)


def _commit(tree: Path, message: str) -> str:
    # Without HOME or the caller's GIT_ variables, no personal setting applies.
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_{field}": value for field, value in IDENTITY.items()}
    git = partial(run, "git", cwd=tree, env=env)

    # Any .git folder in the tarball would bring its own history, settings and submodules.
    run("find", tree, "-name", ".git", "-prune", "-exec", "rm", "-rf", "{}", "+")
    git("init", "--template=", "--object-format=sha1", "--initial-branch=main")
    (tree / ".git/info").mkdir()
    (tree / ".git/info/attributes").write_text(RAW_BYTES)
    git("add", "--all", "--force")
    git("-c", "gc.auto=0", "-c", "maintenance.auto=false", "commit", "--message", message)
    return git("rev-parse", "HEAD")
