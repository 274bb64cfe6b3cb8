"""Reads a list of Debian source packages, and makes a Git repository of each."""

import subprocess
import sys
import tempfile
from pathlib import Path

VM = Path(__file__).resolve().parents[2] / "vm"


def read_names(path: Path, only: list[str] | None) -> list[str]:
    try:
        lines = path.read_text().splitlines()
    except (OSError, UnicodeError) as error:
        sys.exit(f"sample: cannot read the list: {error}")
    names = list(dict.fromkeys(word for line in lines for word in line.partition("#")[0].split()))
    if odd := [name for name in names if "/" in name or not name[0].isalnum()]:
        sys.exit(f"sample: {odd[0]!r} is not the name of a Debian package")
    if unknown := [name for name in only or [] if name not in names]:
        sys.exit(f"sample: {path} does not list {', '.join(unknown)}")
    return [name for name in names if not only or name in only]


def make_repository(name: str, repository: Path) -> bool:
    """Returns whether the repository exists now. It appears whole or not at all."""
    if repository.exists():
        return True
    repository.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=repository.parent) as folder:
        draft = Path(folder, name)
        if subprocess.call([VM / "debian-source", name, draft], stdout=subprocess.DEVNULL) != 0:
            return False
        # Another run may have made the same repository meanwhile.
        if not repository.exists():
            draft.rename(repository)
    return True
