"""The application's working copy of the state, and the finished copy that the worker captures.

The two are apart so that the worker never captures half a file, and so that a large document can
move to the assets while the application keeps its own file.
"""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from errors import AdapterError
from manifest import Manifest
from native_adapter import MAX_DOCUMENT_BYTES, restored, spill

WORK = Path("/work")
WORKING_COPY = WORK / ".stillmade-documents"
EXPORTED, IMPORTED = WORK / ".stillmade-exported", WORK / ".stillmade-imported"


class Files:
    def __init__(self, manifest: Manifest) -> None:
        self._names, self._assets = manifest.documents, manifest.assets
        self.document = WORKING_COPY / self._names[0]
        self.folders = {EXPORTED, IMPORTED, *((WORKING_COPY / it).parent for it in self._names)}
        for folder in self.folders:
            folder.mkdir(parents=True, exist_ok=True)
        for name in self._names:
            saved = restored(name, self._assets or "")
            # A further document is empty if the application has never written it.
            if saved and (name == self._names[0] or saved.stat().st_size):
                shutil.copyfile(saved, WORKING_COPY / name)
        self.is_restored = self.document.exists()
        self.to_open = self.document if self.is_restored else None
        if (initial := manifest.initial_file) and not self.is_restored:
            # A file of another type keeps its ending, and the application's Save As converts it.
            is_alike = initial.suffix.lower() in ("", self.document.suffix.lower())
            self.to_open = self.document if is_alike else IMPORTED / f"imported{initial.suffix}"
            shutil.copyfile(initial, self.to_open)

    def publish(self) -> None:
        size = self.document.stat().st_size
        if size > MAX_DOCUMENT_BYTES and not self._assets:
            raise AdapterError(
                f"the document has {size} bytes, and the limit is {MAX_DOCUMENT_BYTES};"
                ' add "assets": "assets" to the manifest\'s "state" to lift it'
            )
        for name in self._names:
            (WORK / name).parent.mkdir(parents=True, exist_ok=True)
            if (WORKING_COPY / name).exists():
                shutil.copyfile(WORKING_COPY / name, WORK / name)
            else:
                (WORK / name).write_bytes(b"")
            if self._assets:
                spill(name, self._assets)

    def keep_replaced(self) -> None:
        """Keeps the document among the assets, before another one takes its place."""
        if self._assets and self.document.exists():
            with self.document.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
            kept = WORK / self._assets / "replaced" / f"{digest}-{self.document.name}"
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.document, kept)

    def empty_export_folder(self) -> None:
        # The folder itself stays, because it is being watched.
        for path in EXPORTED.iterdir():
            if not path.is_symlink():
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def allow_joined_paths(folders: set[Path]) -> None:
    """Some dialogs put their folder before an absolute path too. With these links, that works."""
    for folder in {Path.cwd(), Path.home(), *folders}:
        with suppress(FileExistsError):
            (folder / WORK.name).symlink_to(WORK)
