"""Starts Drawing on the Block's picture, and answers the session with Drawing's own saving."""

import runpy
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from gi.repository import Gio, GLib
from native_adapter import NativeAdapter

PROGRAM, SAVED, OPENED = "/app/bin/drawing", Path("/restore/drawing.png"), "/tmp/drawing.png"
POLL_MILLISECONDS = 50
# Each one opens a second picture, goes back to an older one, or writes a file that is not kept.
DISABLED_ACTIONS = (
    *("new_window", "new_tab", "new_tab_custom", "new_tab_selection", "new_tab_clipboard", "open"),
    *("reload_file", "save_as", "save_alphaless", "export_as", "selection_export", "print"),
)


def window() -> Any:
    application = Gio.Application.get_default()
    return application and application.props.active_window


def write(path: str) -> bool:
    saving, image = window().saving_manager, window().get_active_image()
    # This is its Export, with the file chosen for it, and with no question about a selection.
    saving._file_chooser_save = lambda: Gio.File.new_for_path(f"/work/{path}")
    saving._confirm_despite_ongoing_operation = lambda: True
    with patch.object(image, "main_pixbuf", with_selection(image)):
        return bool(saving.save_current_image(True, True, False, True))


def with_selection(image: Any) -> Any:
    """Drawing lifts selected pixels out of the picture, which would be saved with a hole."""
    picture, selection = image.main_pixbuf, image.selection
    if not selection.is_active:
        return picture
    from gi.repository import GdkPixbuf

    pixels, x, y = selection.get_pixbuf(), int(selection.selection_x), int(selection.selection_y)
    left, top = max(x, 0), max(y, 0)
    width = min(x + pixels.get_width(), picture.get_width()) - left
    height = min(y + pixels.get_height(), picture.get_height()) - top
    whole = picture.copy()
    if width > 0 and height > 0:
        nearest = GdkPixbuf.InterpType.NEAREST
        pixels.composite(whole, left, top, width, height, x, y, 1, 1, nearest, 255)
    return whole


def checkpoint(payload: dict[str, Any]) -> bool:
    return write(payload["documentPaths"][0])


def execute(payload: dict[str, Any]) -> bool:
    return write(payload["outputFiles"][0]["path"])


def replace_action(name: str, handler: Callable[[], None] | None) -> None:
    """Drawing enables some actions again later, so a disabled one also loses its handler."""
    owner = window() if window().has_action(name) else Gio.Application.get_default()
    action = Gio.SimpleAction(name=name, enabled=handler is not None)
    if handler:
        action.connect("activate", lambda *_: handler())
    owner.add_action(action)


def close(*_: object) -> bool:
    """True keeps the window open. The worker ends Drawing once the picture is saved."""
    adapter.request_close()
    return True


def take_over_actions() -> bool:
    """Drawing has no hook, so this waits in its main loop until the window is up."""
    if not (Gio.Application.get_default() and window()):
        return True
    for name in DISABLED_ACTIONS:
        replace_action(name, None)
    replace_action("save", adapter.request_save)
    replace_action("quit", adapter.request_close)
    window().disconnect_by_func(window().on_close)
    window().connect("delete-event", close)
    return False


def poll() -> bool:
    if window():
        adapter.poll()
    return True


# Drawing leaves this to whoever packages it.
SCHEMAS = ["glib-compile-schemas", "--targetdir=/tmp", "/app/share/glib-2.0/schemas"]
subprocess.run(SCHEMAS, check=True)
adapter = NativeAdapter({"checkpoint": checkpoint, "execute": execute})
GLib.timeout_add(POLL_MILLISECONDS, take_over_actions)
GLib.timeout_add(POLL_MILLISECONDS, poll)
sys.argv = [PROGRAM, *([shutil.copyfile(SAVED, OPENED)] if SAVED.exists() else [])]
runpy.run_path(PROGRAM, run_name="__main__")
