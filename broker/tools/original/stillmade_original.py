"""Starts an application alone, and hands the worker the files that its user has saved.

This script never touches the application. Whatever it returns was written through the
application's own interface, by a person or by recorded input.

Usage: stillmade_original.py INITIAL_PORT COMMAND...
"""

import ctypes
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from native_adapter import NativeAdapter

WORK = Path("/work")
PATIENCE_SECONDS = 20
QUIET_SECONDS = 0.5
MAX_PROPERTY_WORDS = 64


def stamps(path: Path) -> list[tuple[int, int]]:
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(it.stat().st_size, it.stat().st_mtime_ns) for it in files if it.is_file()]


def window_titles() -> list[str]:
    """Whoever writes gestures cannot see the screen, and the titles tell which dialog is open."""
    x11, word = ctypes.CDLL("libX11.so.6"), ctypes.c_ulong
    x11.XOpenDisplay.restype = ctypes.c_void_p
    display = ctypes.c_void_p(x11.XOpenDisplay(None))

    def read(window: int, name: bytes, item: Any) -> Any:
        kind, bits, count, left, data = word(), word(), word(), word(), ctypes.POINTER(item)()
        wanted = map(word, (window, x11.XInternAtom(display, name, 0), 0, MAX_PROPERTY_WORDS, 0, 0))
        x11.XGetWindowProperty(
            display, *wanted, *map(ctypes.byref, (kind, bits, count, left, data))
        )
        return data[: count.value] if data else None

    def title(window: int) -> str:
        text = read(window, b"_NET_WM_NAME", ctypes.c_char) or read(
            window, b"WM_NAME", ctypes.c_char
        )
        return bytes(text or b"").decode(errors="replace")

    windows = read(x11.XDefaultRootWindow(display), b"_NET_CLIENT_LIST", word) or []
    titles = list(map(title, windows))
    x11.XCloseDisplay(display)
    return titles


def await_written(path: Path) -> None:
    deadline, before = time.monotonic() + PATIENCE_SECONDS, None
    while (now := stamps(path)) != before or not any(size for size, _ in now):
        if time.monotonic() > deadline:
            # A new file may be filled much later, so only now does an empty one count.
            if now and now == before:
                return
            others = sorted(it.name for it in WORK.glob("[!.]*") if not it.is_symlink())
            raise FileNotFoundError(
                f"the application has not saved {path}; /work has {others},"
                f" and the open windows are {window_titles()}"
            )
        before = now
        time.sleep(QUIET_SECONDS)


def main(initial: str, *command: str) -> int:
    manifest = json.loads(Path("/app/stillmade.json").read_text())
    inputs = json.loads(Path("/inputs/request.json").read_text())["inputs"]

    def checkpoint(payload: dict[str, Any]) -> bool:
        # A state needs a document, but only the folder of assets holds anything of the user's.
        for path in payload["documentPaths"]:
            (WORK / path).parent.mkdir(parents=True, exist_ok=True)
            (WORK / path).touch()
        return True

    def execute(payload: dict[str, Any]) -> bool:
        declared = manifest["exports"][payload["operation"]]["files"]
        for file, wanted in zip(declared, payload["outputFiles"], strict=True):
            await_written(WORK / file["path"])
            # Moving the file away spares the next export a question about overwriting it.
            (WORK / file["path"]).rename(WORK / wanted["path"])
        return True

    (WORK / manifest["state"]["assets"]).mkdir(parents=True)
    # Some dialogs put their folder before an absolute path too. With these links, that works.
    for folder in {WORK, Path("/tmp"), Path.home()}:
        (folder / WORK.name).symlink_to(WORK)
    document = []
    if initial in inputs:
        source = Path(inputs[initial]["path"])
        copy = Path("/tmp", source.name)
        copy.write_bytes(source.read_bytes())
        document = [str(copy)]
    application = subprocess.Popen([*command, *document])
    adapter = NativeAdapter({"checkpoint": checkpoint, "execute": execute})
    while (status := application.poll()) is None:
        adapter.poll()
        time.sleep(0.05)
    if status == 0:
        adapter.close()
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
