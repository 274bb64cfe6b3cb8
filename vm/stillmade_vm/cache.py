"""A cache of folders outside the checkout. Each folder is built once for a set of inputs."""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .process import run, temporary_folder
from .report import VmError, say, step

LOCK_LIMIT_SECONDS = 2 * 3600


def root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("STILLMADE_CACHE") or caches / "stillmade").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def entry(
    name: str, inputs: Sequence[str | Path], activity: str, build: Callable[[Path], None]
) -> Path:
    """Returns the folder that `build` fills for these inputs. A Path counts by its content."""
    folder = root() / f"{name}-{_key(inputs)}"
    if folder.exists():
        return folder
    with locked(folder.name):
        if not folder.exists():
            with step(activity), temporary_folder(root()) as scratch:
                draft = scratch / name
                draft.mkdir()
                build(draft)
                # Without the sync, a crash could leave an incomplete folder under the final name.
                run("sync", "--file-system", draft)
                draft.rename(folder)
    return folder


@contextmanager
def locked(name: str) -> Iterator[None]:
    locks = root() / "locks"
    locks.mkdir(exist_ok=True)
    with (locks / name).open("w") as lock:
        for waited_seconds in range(LOCK_LIMIT_SECONDS):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if waited_seconds % 60 == 0:
                    say(f"waiting for another process to finish {name}")
                time.sleep(1)
        else:
            raise VmError(f"another process has held {lock.name} for {LOCK_LIMIT_SECONDS} s")
        yield


def _key(inputs: Sequence[str | Path]) -> str:
    contents = (item.read_bytes() if isinstance(item, Path) else item.encode() for item in inputs)
    digests = b"".join(hashlib.sha256(content).digest() for content in contents)
    return hashlib.sha256(digests).hexdigest()[:16]
