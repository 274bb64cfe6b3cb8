"""Starts MyPaint on the Block's painting, and answers the session with MyPaint's own save."""

import runpy
import sys
from pathlib import Path
from typing import Any

from gi.repository import GLib
from native_adapter import NativeAdapter, restored, spill

WORK, PICTURE = Path("/work"), Path("/inputs/picture.png")
DOCUMENT, ASSETS = "painting.ora", "assets"
PICTURE_LAYER = "Connected picture"
POLL_MILLISECONDS = 50
# A Block has one document, which the host saves and closes.
HIDDEN_ACTIONS = (
    *("New", "Open", "OpenLast", "OpenRecent", "Reload", "RecoverAutosavedBackup", "Quit"),
    *("Save", "SaveAs", "Export", "SaveScrap", "PrevScrap", "NextScrap"),
)


class Block:
    def __init__(self, app: Any) -> None:
        self.model = app.doc.model
        app.drawWindow.set_decorated(False)
        app.drawWindow.disconnect_by_func(app.drawWindow.quit_cb)
        app.drawWindow.connect("delete-event", lambda *_: True)
        for action in map(app.find_action, HIDDEN_ACTIONS):
            action.set_visible(False)
            # MyPaint's shortcuts reach a hidden action too.
            action.block_activate()

        self.is_opening, self.is_loaded = True, False
        self.adapter = NativeAdapter({"checkpoint": self.checkpoint, "execute": self.execute})
        # Below the priority of input and drawing, so that a save has every stroke.
        GLib.timeout_add(POLL_MILLISECONDS, self.poll, priority=GLib.PRIORITY_LOW)
        if painting := restored(DOCUMENT, ASSETS):
            app.filehandler.open_file(str(painting))
        self.is_opening, self.is_loaded = False, bool(app.filehandler.filename) == bool(painting)
        if PICTURE.exists():
            self.place_picture()

    def poll(self) -> bool:
        from gi.repository import Gtk

        # A painting that cannot be opened leaves a dialog up.
        if not self.is_opening or isinstance(Gtk.grab_get_current(), Gtk.MessageDialog):
            self.adapter.poll()
        return True

    def place_picture(self) -> None:
        """The layer is locked, since each session replaces it with the current input."""
        from lib.layer import PaintingLayer

        layers = self.model.layer_stack
        for old in [it for it in layers if it.name == PICTURE_LAYER and it.locked]:
            layers.remove(old)
        layer = PaintingLayer(name=PICTURE_LAYER)
        layer.load_surface_from_pixbuf_file(str(PICTURE))
        layer.locked = True
        layers.append(layer)

    def checkpoint(self, payload: dict[str, Any]) -> bool:
        self.write(WORK / DOCUMENT)
        spill(DOCUMENT, ASSETS)
        return True

    def execute(self, payload: dict[str, Any]) -> bool:
        image: Path = WORK / payload["outputFiles"][0]["path"]
        self.write(image)
        return image.is_file()

    def write(self, path: Path) -> None:
        """MyPaint takes the format from the name."""
        if not self.is_loaded:
            raise RuntimeError(
                "MyPaint could not open the saved painting, so that is left as it is"
            )
        self.model.save(str(path))


def check() -> None:
    """Opens the saved painting without a display."""
    sys.path.append("/usr/lib/mypaint")
    from lib.document import Document

    Document().load(str(restored(DOCUMENT, ASSETS)))


def attach() -> bool:
    """MyPaint has no hook, so this waits in its main loop until the window is up."""
    from gui.application import get_app

    if not (get_app() and get_app().drawWindow.get_mapped()):
        return True
    Block(get_app())
    return False


if __name__ == "__main__" and sys.argv[1:] == ["check"]:
    check()
elif __name__ == "__main__":
    GLib.timeout_add(POLL_MILLISECONDS, attach, priority=GLib.PRIORITY_LOW)
    runpy.run_path("/usr/bin/mypaint", run_name="__main__")
