"""The application's working copy of the state, and the finished copy that the worker captures.

The two are apart so that the worker never captures half a file, and so that a large document can
move to the assets while the application keeps its own file.
"""

import hashlib
import shutil
from pathlib import Path

from errors import AdapterError
from manifest import Manifest
from native_adapter import MAX_DOCUMENT_BYTES, restored, spill

WORK = Path("/work")
WORKING_COPY = WORK / ".stillmade-documents"
EXPORTED = WORK / ".stillmade-exported"


class Files:
    def __init__(self, manifest: Manifest) -> None:
        self._names, self._assets = manifest.documents, manifest.assets
        self.document = WORKING_COPY / self._names[0]
        self.folders = {EXPORTED, *((WORKING_COPY / name).parent for name in self._names)}
        for folder in self.folders:
            folder.mkdir(parents=True, exist_ok=True)
        for name in self._names:
            saved = restored(name, self._assets or "")
            # A further document is empty if the application has never written it.
            if saved and (name == self._names[0] or saved.stat().st_size):
                shutil.copyfile(saved, WORKING_COPY / name)
        self.is_restored = self.document.exists()
        if manifest.initial_file and not self.is_restored:
            shutil.copyfile(manifest.initial_file, self.document)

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
            shutil.rmtree(path) if path.is_dir() else path.unlink()
