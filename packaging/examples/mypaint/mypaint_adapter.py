"""Starts MyPaint on the Block's painting, and saves all that a person can make in it."""

import json
import runpy
import shutil
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gi.repository import GLib
from native_adapter import NativeAdapter, restored, spill

WORK, RESTORE, PICTURE = Path("/work"), Path("/restore"), Path("/inputs/picture.png")
DOCUMENT, ASSETS = "painting.ora", "assets"
SCRATCHPAD = Path(ASSETS, "scratchpad.ora")
# MyPaint keeps the person's brushes, backgrounds, palette and preferences in its profile folder.
PROFILE, PROFILE_ARCHIVE = Path("/tmp/profile"), Path(ASSETS, "profile.tar")
PICTURE_LAYER, UNLOCKED_PICTURE_LAYER = "Connected picture", "Picture"
PICTURE_ORIGIN_SETTING = "stillmade.picture_origin"
POLL_MILLISECONDS = 50
# Each of these replaces the painting or the scratchpad, or puts work in a file that is not kept.
HIDDEN_ACTIONS = (
    *("New", "Open", "OpenLast", "OpenRecent", "Reload", "RecoverAutosavedBackup"),
    *("SaveAs", "Export", "SaveScrap", "PrevScrap", "NextScrap"),
    *("ScratchLoad", "ScratchSaveAs", "ScratchRevert"),
    *("BeginExternalLayerEdit", "CommitExternalLayerEdit"),
    *("NewVectorLayerAbove", "NewVectorLayerBelow"),
)
# In Debian's MyPaint these raise errors, and the filters do so at every redraw.
BROKEN_ACTIONS = (
    "DisplayFilterSimDeuteranopia",
    "DisplayFilterSimProtanopia",
    "DisplayFilterSimTritanopia",
    "PrintMemoryLeak",
)


class Block:
    def __init__(self, app: Any) -> None:
        # MyPaint's launcher has put its modules on the path by now.
        from openraster import Writer

        self.app, self.model = app, app.doc.model
        self.is_opening, self.is_loaded = True, False
        self.adapter = NativeAdapter({"checkpoint": self.checkpoint, "execute": self.execute})
        self.take_over_actions()
        # Below the priority of input and drawing, so that a save has every stroke.
        GLib.timeout_add(POLL_MILLISECONDS, self.poll, priority=GLib.PRIORITY_LOW)

        if painting := restored(DOCUMENT, ASSETS):
            app.filehandler.open_file(str(painting))
        if (RESTORE / SCRATCHPAD).exists():
            app.filehandler.open_scratchpad(str(RESTORE / SCRATCHPAD))
            app.scratchpad_filename = app.filehandler.get_scratchpad_autosave()
        # Recovery points replace MyPaint's backups, which would fill the scratch space.
        self.model.autosave_backups = app.preferences["document.autosave_backups"] = False
        self.picture_origin = self.model.settings.get(PICTURE_ORIGIN_SETTING, (0, 0))
        if PICTURE.exists():
            self.place_picture()
        self.model.layer_stack.layer_properties_changed += self.release_unlocked_picture
        self.painting, self.scratchpad = Writer(self.model), Writer(app.scratchpad_doc.model)
        self.is_opening, self.is_loaded = False, bool(app.filehandler.filename) == bool(painting)

    def take_over_actions(self) -> None:
        from gui import gtkexcepthook

        app, window = self.app, self.app.drawWindow
        for action in map(app.find_action, HIDDEN_ACTIONS + BROKEN_ACTIONS):
            action.set_visible(False)
            # The scratchpad's buttons show even so, and MyPaint's shortcuts reach any action.
            action.set_sensitive(False)
            action.block_activate()

        def reroute(sender: Any, signal: str, handler: object, ask: Callable[[], None]) -> None:
            def handle(*_: object) -> bool:
                ask()
                # For a window, True means that it stays open. The worker ends MyPaint itself.
                return True

            sender.disconnect_by_func(handler)
            sender.connect(signal, handle)

        save, close = self.adapter.request_save, self.adapter.request_close
        reroute(app.find_action("Save"), "activate", app.filehandler.save_cb, save)
        reroute(
            app.find_action("ScratchSaveNow"), "activate", window.save_current_scratchpad_cb, save
        )
        reroute(app.find_action("Quit"), "activate", window.quit_cb, close)
        reroute(window, "delete-event", window.quit_cb, close)
        # The dialog for an internal error has its own Quit, which exits only if this returns True.
        gtkexcepthook.quit_confirmation_func = close
        window.set_decorated(False)

    def poll(self) -> bool:
        from gi.repository import Gtk
        from openraster import is_filling

        # A painting that cannot be opened leaves a dialog up.
        is_ready = not self.is_opening or isinstance(Gtk.grab_get_current(), Gtk.MessageDialog)
        if is_ready and not is_filling():
            self.adapter.poll()
        return True

    def picture_layer(self) -> Any:
        layers = self.model.layer_stack.deepiter()
        return next((it for it in layers if it.name == PICTURE_LAYER and it.locked), None)

    def place_picture(self) -> None:
        """The layer is locked, since each session replaces its pixels with the current input."""
        from lib.layer import PaintingLayer

        if (layer := self.picture_layer()) is None:
            layer = PaintingLayer(name=PICTURE_LAYER)
            layer.locked = True
            self.model.layer_stack.append(layer)
        layer.load_surface_from_pixbuf_file(str(PICTURE), *self.picture_origin)

    def release_unlocked_picture(self, root: Any, path: Any, layer: Any, changed: Any) -> None:
        """What is then painted on the layer must not be replaced, even if it is locked again."""
        if "locked" in changed and layer.name == PICTURE_LAYER and not layer.locked:
            layer.name = UNLOCKED_PICTURE_LAYER

    def checkpoint(self, payload: dict[str, Any]) -> bool:
        self.expect_loaded()
        (WORK / ASSETS).mkdir(exist_ok=True)
        if (spilled := WORK / ASSETS / DOCUMENT).exists():
            # The scratch space may not hold a large painting twice.
            spilled.write_bytes(b"")
        # A saved painting starts at (0, 0), wherever its corner is on the canvas now.
        (x, y), (left, top, _, _) = self.picture_origin, self.model.get_user_bbox()
        origin = (0, 0) if self.picture_layer() is None else (x - left, y - top)
        self.painting.write(WORK / DOCUMENT, {PICTURE_ORIGIN_SETTING: origin})
        spill(DOCUMENT, ASSETS)
        self.scratchpad.write(WORK / SCRATCHPAD, {})
        self.save_profile()
        return True

    def save_profile(self) -> None:
        from gi.repository import Gtk

        Gtk.AccelMap.save(str(PROFILE / "accelmap.conf"))
        preferences = {**self.app.preferences, "scratchpad.last_opened_scratchpad": ""}
        (PROFILE / "settings.json").write_text(json.dumps(preferences))
        with tarfile.open(WORK / PROFILE_ARCHIVE, "w") as archive:
            # As in the painting, times would make each save differ from the one before.
            archive.add(PROFILE, ".", filter=lambda member: member.replace(mtime=0, deep=False))

    def execute(self, payload: dict[str, Any]) -> bool:
        self.expect_loaded()
        image: Path = WORK / payload["outputFiles"][0]["path"]
        self.model.save(str(image))
        return image.is_file()

    def expect_loaded(self) -> None:
        if not self.is_loaded:
            raise RuntimeError(
                "MyPaint could not open the saved painting, so that is left as it is"
            )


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


def start() -> None:
    if (RESTORE / PROFILE_ARCHIVE).exists():
        shutil.unpack_archive(RESTORE / PROFILE_ARCHIVE, PROFILE, filter="data")
    GLib.timeout_add(POLL_MILLISECONDS, attach, priority=GLib.PRIORITY_LOW)
    sys.argv[1:] = ["--config", str(PROFILE)]
    runpy.run_path("/usr/bin/mypaint", run_name="__main__")


if __name__ == "__main__":
    check() if sys.argv[1:] == ["check"] else start()
