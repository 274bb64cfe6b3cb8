"""Installs a folder of scripts as it is, and a command for each script that names its interpreter.

Usage: copy_project.py FOLDER ROOT PREFIX
"""

import shlex
import shutil
import sys
from pathlib import Path

PLACE = "share/source"
COMMAND_FOLDERS = ("bin", ".")
MAX_LINE_BYTES = 256


def interpreter_of(script: Path) -> list[str]:
    """The kernel would refuse a first line that was saved with a BOM or with CRLF."""
    with script.open("rb") as file:
        line = file.readline(MAX_LINE_BYTES).decode("utf-8-sig", errors="replace")
    words = line.removeprefix("#!").split() if line.startswith("#!") else []
    if not words:
        return []
    # The author's machine may have had the interpreter elsewhere, and Debian has no "python".
    names = [Path(words[0]).name, *words[1:]]
    return ["python3" if it == "python" else it for it in names]


def install(folder: Path, root: Path, prefix: Path) -> None:
    tree = root / prefix.relative_to("/")
    shutil.copytree(folder, tree / PLACE, symlinks=True)
    (tree / "bin").mkdir(exist_ok=True)
    for script in (it for name in COMMAND_FOLDERS for it in sorted((folder / name).glob("*"))):
        command = tree / "bin" / script.name
        if script.is_file() and not command.exists() and (interpreter := interpreter_of(script)):
            # A link would not do, since a shell script looks for its files beside its own path.
            words = [*interpreter, str(prefix / PLACE / script.relative_to(folder))]
            line = f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'
            command.write_text(line, errors="surrogateescape")
            command.chmod(0o755)


if __name__ == "__main__":
    install(*map(Path, sys.argv[1:]))
