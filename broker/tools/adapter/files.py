"""The application's working copy of the state, and the finished copy that the worker captures.

The two are apart so that the worker never captures half a file, and so that a large document can
move to the assets while the application keeps its own file.
"""

import filecmp
import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from errors import AdapterError
from manifest import Manifest
from native_adapter import restored, spill

WORK, RESTORE = Path("/work"), Path("/restore")
WORKING_COPY = WORK / ".stillmade-documents"
EXPORTED, IMPORTED = WORK / ".stillmade-exported", WORK / ".stillmade-imported"
BACKUP = WORK / ".stillmade-backup"


class Files:
    def __init__(self, manifest: Manifest) -> None:
        self._names, self._assets = manifest.documents, manifest.assets
        self.document = WORKING_COPY / self._names[0]
        self.folders = {EXPORTED, IMPORTED, *((WORKING_COPY / it).parent for it in self._names)}
        for folder in self.folders:
            folder.mkdir(parents=True, exist_ok=True)
        for name in self._names:
            saved = restored(name, self._assets)
            # A further document is empty if the application has never written it.
            if saved and (name == self._names[0] or saved.stat().st_size):
                shutil.copyfile(saved, WORKING_COPY / name)
        self.is_restored = self.document.exists()
        self.to_open = self.document if self.is_restored else None
        if (initial := manifest.initial_file) and not self.is_restored:
            # A file of another type keeps its ending, and the application's Save As converts it.
            is_alike = initial.suffix.lower() in ("", self.document.suffix.lower())
            self.to_open = self.document if is_alike else self._import(initial)
            shutil.copyfile(initial, self.to_open)
        if self.is_restored:
            for kept in (RESTORE / self._assets / "imported").glob("*"):
                (IMPORTED / kept.name).symlink_to(kept)

    def _import(self, initial: Path) -> Path:
        """A document may only refer to what it imports, as notes on a PDF do, so that is kept."""
        kept = WORK / self._assets / "imported" / f"imported{initial.suffix}"
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(initial, kept)
        return IMPORTED / kept.name

    def publish(self) -> None:
        if not self.document.exists():
            raise AdapterError("the application has removed the document")
        for name in self._names:
            (WORK / name).parent.mkdir(parents=True, exist_ok=True)
            if (WORKING_COPY / name).exists():
                shutil.copyfile(WORKING_COPY / name, WORK / name)
            else:
                (WORK / name).write_bytes(b"")
            spill(name, self._assets)

    def keep_replaced(self) -> None:
        """Keeps the document among the assets, before another one takes its place."""
        if self.document.exists():
            with self.document.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
            kept = WORK / self._assets / "replaced" / f"{digest}-{self.document.name}"
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.document, kept)

    @contextmanager
    def backed_up(self) -> Iterator[None]:
        try:
            for name in self._names_in(WORKING_COPY):
                (BACKUP / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(WORKING_COPY / name, BACKUP / name)
            yield
        finally:
            shutil.rmtree(BACKUP, ignore_errors=True)

    def equals_backup(self) -> bool:
        filecmp.clear_cache()
        names = self._names_in(BACKUP)
        return filecmp.cmpfiles(BACKUP, WORKING_COPY, names, shallow=False)[0] == names

    def restore_backup(self) -> None:
        for name in self._names_in(BACKUP):
            (BACKUP / name).replace(WORKING_COPY / name)
        self.to_open, self.is_restored = self.document, True

    def _names_in(self, folder: Path) -> list[str]:
        return [it for it in self._names if (folder / it).exists()]


def allow_joined_paths(folders: set[Path]) -> None:
    """Some dialogs put their folder before an absolute path too. With these links, that works."""
    for folder in {Path.cwd(), Path.home(), *folders}:
        with suppress(FileExistsError):
            (folder / WORK.name).symlink_to(WORK)
