"""Starts Drawing on the Block's picture, and answers the session with Drawing's own saving."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from gi.repository import Gio, GLib
from native_adapter import NativeAdapter

PROGRAM, SAVED, OPENED = "/app/bin/drawing", Path("/restore/drawing.png"), "/tmp/drawing.png"
POLL_MILLISECONDS = 50


def window() -> Any:
    application = Gio.Application.get_default()
    return application and application.props.active_window


def write(path: str) -> bool:
    saving = window().saving_manager
    # This is its Export, with the file chosen for it.
    saving._file_chooser_save = lambda: Gio.File.new_for_path(f"/work/{path}")
    return bool(saving.save_current_image(True, True, False, True))


def checkpoint(payload: dict[str, Any]) -> bool:
    return write(payload["documentPaths"][0])


def execute(payload: dict[str, Any]) -> bool:
    return write(payload["outputFiles"][0]["path"])


def poll() -> bool:
    if window():
        adapter.poll()
    return True


# Drawing leaves this to whoever packages it.
SCHEMAS = ["glib-compile-schemas", "--targetdir=/tmp", "/app/share/glib-2.0/schemas"]
subprocess.run(SCHEMAS, check=True)
adapter = NativeAdapter({"checkpoint": checkpoint, "execute": execute})
GLib.timeout_add(POLL_MILLISECONDS, poll)
sys.argv = [PROGRAM, *([shutil.copyfile(SAVED, OPENED)] if SAVED.exists() else [])]
runpy.run_path(PROGRAM, run_name="__main__")
