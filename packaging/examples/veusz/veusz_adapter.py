"""Starts Veusz on the Block's plot, and answers the session with Veusz's own Save and Export."""

import codecs
import sys
from pathlib import Path
from typing import Any

from native_adapter import NativeAdapter, restored, spill
from veusz import qtall as qt
from veusz.veusz_main import VeuszApp

DOCUMENT, ASSETS = "plot.vsz", "assets"
OPENED, PICTURE = Path("/tmp", DOCUMENT), Path("/inputs/picture.png")
POLL_MILLISECONDS = 50


class Block(VeuszApp):  # type: ignore[misc]
    def openMainWindow(self, docs: object) -> None:
        # Veusz imports its own modules on a thread, behind its splash screen.
        from plot_window import PlotWindow
        from veusz import document, setting

        setting.settingdb["ask_tutorial"] = True
        self.is_opening, self.is_loaded = True, False
        self.adapter = NativeAdapter({"checkpoint": self.checkpoint, "execute": self.execute})
        self.timer = qt.QTimer(interval=POLL_MILLISECONDS, timeout=self.poll)
        self.timer.start()
        self.window = PlotWindow.open(str(OPENED) if OPENED.exists() else None, self.adapter)
        self.is_loaded = bool(self.window.filename) == OPENED.exists()
        self.commands = document.CommandInterface(self.window.document)
        if self.is_loaded:
            self.place_picture()
        self.is_opening = False

    def poll(self) -> None:
        # A plot that cannot be opened leaves a dialog up.
        if not self.is_opening or self.activeModalWidget():
            # One more turn of the event loop handles any input that came before the request.
            qt.QTimer.singleShot(0, self.adapter.poll)

    def place_picture(self) -> None:
        """Once placed, it is the person's to move. It always shows the current input."""
        pages = self.commands.GetChildren("/")
        if pages and "picture" in self.commands.GetChildren(f"/{pages[0]}"):
            # Veusz draws a placeholder for a file that is gone.
            self.commands.Set(f"/{pages[0]}/picture/hide", not PICTURE.exists())
        elif PICTURE.exists():
            page = pages[0] if pages else self.commands.Add("page", widget="/")
            place = {"xPos": [0.8], "yPos": [0.8], "width": [0.25], "height": [0.25]}
            named = {"name": "picture", "filename": str(PICTURE), "autoadd": False, "index": 0}
            self.commands.Add("imagefile", widget=f"/{page}", **named, **place)

    def checkpoint(self, payload: dict[str, Any]) -> bool:
        import plot_file

        self.expect_loaded()
        if not payload.get("recoveryPoint"):
            self.window.commit_field()
        plot_file.write(self.window, Path("/work", DOCUMENT))
        spill(DOCUMENT, ASSETS)
        return True

    def execute(self, payload: dict[str, Any]) -> bool:
        self.expect_loaded()
        self.window.commit_field()
        image = Path("/work", payload["outputFiles"][0]["path"])
        self.commands.Export(str(image), page=self.window.plot.getPageNumber(), backcolor="white")
        return image.is_file()

    def expect_loaded(self) -> None:
        if not self.is_loaded:
            raise RuntimeError("Veusz could not open the saved plot, so that is left as it is")


def check() -> int:
    """Opens the plot without a display. Veusz's own --export exits 0 after a failure."""
    with_fonts = qt.QApplication(["veusz", "-platform", "offscreen"])
    from veusz import dataimport, document, widgets  # noqa: F401

    document.Document().load(str(OPENED))
    with_fonts.quit()
    return 0


if __name__ == "__main__":
    if plot := restored(DOCUMENT, ASSETS):
        # Veusz takes a byte order mark for a syntax error.
        OPENED.write_bytes(plot.read_bytes().removeprefix(codecs.BOM_UTF8))
    if sys.argv[1:] == ["check"]:
        sys.exit(check())
    application = Block()
    application.startup()
    application.exec_()
