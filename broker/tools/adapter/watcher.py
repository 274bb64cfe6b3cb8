"""Tells from inotify which files the application has read, is writing, and has written."""

import ctypes
import os
import struct
import time
from contextlib import suppress
from pathlib import Path

MODIFY, CLOSE_WRITE, OPEN = 0x2, 0x8, 0x20
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
EVENT = struct.Struct("iIII")


class Watcher:
    def __init__(self, folders: set[Path]) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        wanted = MODIFY | CLOSE_WRITE | OPEN | MOVED_FROM | MOVED_TO | CREATE | DELETE
        self._folders = {
            libc.inotify_add_watch(self._descriptor, bytes(it), wanted): it for it in folders
        }
        if -1 in self._folders:
            raise OSError(ctypes.get_errno(), "cannot watch the document's folder")
        self.opened: set[Path] = set()
        self.written: set[Path] = set()
        self.unfinished: set[Path] = set()
        self.changed_at = 0.0

    def forget(self) -> None:
        self.update()
        self.written.clear()
        self.unfinished.clear()

    def update(self) -> None:
        with suppress(BlockingIOError):
            while events := os.read(self._descriptor, 64 << 10):
                while events:
                    watch, kind, _, length = EVENT.unpack_from(events)
                    name = events[EVENT.size : EVENT.size + length].rstrip(b"\0")
                    events = events[EVENT.size + length :]
                    if name and watch in self._folders:
                        self._note(self._folders[watch] / os.fsdecode(name), kind)

    def _note(self, path: Path, kind: int) -> None:
        if kind & OPEN:
            self.opened.add(path)
            return
        self.changed_at = time.monotonic()
        # Closing alone is no save, because an application may open a file just to test its rights.
        if kind & (CREATE | MODIFY | MOVED_TO):
            self.written.add(path)
        elif kind & (MOVED_FROM | DELETE):
            self.written.discard(path)
        if kind & MODIFY:
            self.unfinished.add(path)
        else:
            self.unfinished.discard(path)
