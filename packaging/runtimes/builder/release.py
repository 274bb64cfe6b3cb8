"""Signs an image's manifest, and writes both as one file."""

import base64
import hashlib
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

from .recipes import Recipe
from .steps import RecipeError, ask

PAYLOAD_TYPE = "application/vnd.stillmade.runtime.v1+json"
# How an Ed25519 SubjectPublicKeyInfo starts (RFC 8410).
ED25519 = bytes.fromhex("302a300506032b6570")
BLOCK_BYTES = 4096


class Key:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            replace(path, 0o600, ask("openssl", "genpkey", "-algorithm", "ed25519"))
        if not self.public("DER").startswith(ED25519):
            raise RecipeError(f"{path} is not an Ed25519 key")

    def public(self, form: str) -> bytes:
        return ask("openssl", "pkey", "-in", self.path, "-pubout", "-outform", form)

    def envelope(self, payload: bytes) -> dict[str, object]:
        """DSSE 1.0."""
        with tempfile.NamedTemporaryFile(buffering=0) as message:
            message.write(f"DSSEv1 {len(PAYLOAD_TYPE)} {PAYLOAD_TYPE} {len(payload)} ".encode())
            message.write(payload)
            sign = ("openssl", "pkeyutl", "-sign", "-rawin")
            signature = ask(*sign, "-inkey", self.path, "-in", message.name)
        key_id = hashlib.sha256(self.public("DER")).hexdigest()
        return {
            "payloadType": PAYLOAD_TYPE,
            "payload": base64.b64encode(payload).decode(),
            "signatures": [{"keyid": key_id, "sig": base64.b64encode(signature).decode()}],
        }


def write(recipe: Recipe, image: Path, contents: dict[str, object], key: Key, out: Path) -> Path:
    architecture, length = (
        ask("dpkg", "--print-architecture").decode().strip(),
        image.stat().st_size,
    )
    with image.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    manifest = {
        "name": recipe.name,
        "architecture": architecture,
        "suite": recipe.suite,
        "digest": digest,
        "downloadBytes": length,
        "diskBytes": length + -length % BLOCK_BYTES,
        "probe": recipe.probe,
        # A worker refuses a release from its source that was signed before one that it has had.
        "signedUnixSeconds": int(time.time()),
        **contents,
    }
    header = json.dumps(key.envelope(json.dumps(manifest).encode()))
    release = out / f"{recipe.name}-{architecture}.runtime"
    replace(release, 0o644, f"{header}\n".encode(), image)
    return release


def replace(path: Path, mode: int, start: bytes, rest: Path | None = None) -> None:
    """The file appears whole, or not at all."""
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        with Path(folder, "draft").open("wb") as draft:
            os.fchmod(draft.fileno(), mode)
            draft.write(start)
            if rest:
                with rest.open("rb") as file:
                    shutil.copyfileobj(file, draft)
            draft.flush()
            os.fsync(draft)
        os.replace(draft.name, path)
