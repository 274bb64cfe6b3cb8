"""Starts Natron on the Block's project, with the adapter, and its clips found among the assets.

`damage.py`, `document.py` and `natron.py` are the render adapter's, so both read the same state.
"""

import os
from contextlib import suppress
from pathlib import Path

import natron
from document import FOLDER, INDEX, WORK, Document, Refusal

SETTINGS = {"checkForUpdates": False, "enableCrashReports": False, "startupCheckOCIO": False}
NEW_PROJECT, OPENED = "project.ntp", Path("/tmp/project.ntp")


def open_saved(document: Document) -> None:
    archive, nodes = natron.parse(document)
    for node in nodes.values():
        # Natron marks such a node, and the person can choose another file.
        with suppress(Refusal):
            natron.remap(archive, node, document.locate)
    natron.save(archive, OPENED)


def main() -> None:
    name, project, nodes = Path(NEW_PROJECT), [], 0
    if Path("/restore", INDEX).exists():
        document = Document.restored(Path("/"))
        open_saved(document)
        name, project = document.path.relative_to(document.folder), [OPENED]
        nodes = len(natron.parse(document)[1])
    command = natron.command("Natron", "-l", "/app/natron_adapter.py", *project, **SETTINGS)
    told = {"STILLMADE_PROJECT": str(name), "STILLMADE_NODES": str(nodes)}
    (WORK / FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
    os.execve(command[0], command, natron.ENVIRONMENT | told)


if __name__ == "__main__":
    try:
        main()
    except Refusal as refusal:
        raise SystemExit(refusal.message) from None
