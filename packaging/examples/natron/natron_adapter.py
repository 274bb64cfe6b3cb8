"""Runs inside Natron once the project is open, and answers the session with Natron's own calls."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import NatronGui
from native_adapter import NativeAdapter
from qtpy import QtCore, QtWidgets

WORK, SAVED = Path("/work"), Path("/tmp/saved.ntp")
PICTURE_NODE, VIEWER = "Picture", "fr.inria.built-in.Viewer"
POLL_MILLISECONDS = 50
# Each of these opens a second project, goes back to an older one, or writes one that is not kept.
HIDDEN_ACTIONS = (
    *("New Project", "Open Project...", "Open Recent", "Reload Project", "Close Project"),
    *("Save Project As..", "New Project Version"),
)


class FileCommands(QtCore.QObject):  # type: ignore[misc]
    """Makes a main window's Save, Quit and close button go through the worker."""

    def __init__(self, window: Any, adapter: NativeAdapter) -> None:
        super().__init__(window)
        self.adapter = adapter
        handlers = {"Save Project": adapter.request_save, "Quit": adapter.request_close}
        for menu in window.findChildren(QtWidgets.QMenu):
            for action in menu.actions():
                # Natron's actions have no names, and a job's language is always English.
                if action.text() in handlers:
                    self.replace(menu, action, handlers[action.text()])
                elif action.text() in HIDDEN_ACTIONS:
                    action.setVisible(False)
        window.installEventFilter(self)

    def replace(self, menu: Any, original: Any, handler: Callable[[], None]) -> None:
        """Qt ignores the shortcut of a hidden action, so the replacement can have it."""
        action = QtWidgets.QAction(original.icon(), original.text(), self)
        action.setShortcut(original.shortcut())
        action.triggered.connect(lambda *_: handler())
        menu.insertAction(original, action)
        original.setVisible(False)

    def eventFilter(self, window: Any, event: Any) -> bool:
        if event.type() != QtCore.QEvent.Close:
            return False
        # The worker ends Natron once the project is saved.
        event.ignore()
        self.adapter.request_close()
        return True


class Block:
    def __init__(self) -> None:
        self.app = NatronGui.natron.getGuiInstance(0)
        # Natron reports a project that it cannot open, and goes on with less.
        self.is_loaded = len(self.app.getChildren()) >= int(os.environ["STILLMADE_NODES"])
        inputs = json.loads(Path("/inputs/request.json").read_bytes())["inputs"]
        if "picture" in inputs:
            self.place_picture(inputs["picture"]["path"])
        self.adapter = NativeAdapter({"checkpoint": self.checkpoint, "execute": self.execute})
        self.file_commands = [
            FileCommands(window, self.adapter)
            for window in QtWidgets.QApplication.topLevelWidgets()
            if isinstance(window, QtWidgets.QMainWindow)
        ]
        self.timer = QtCore.QTimer()
        self.timer.timeout.connect(self.adapter.poll)
        self.timer.start(POLL_MILLISECONDS)

    def place_picture(self, path: str) -> None:
        if node := self.app.getNode(PICTURE_NODE):
            node.getParam("filename").setValue(path)
        else:
            self.app.createReader(path).setScriptName(PICTURE_NODE)

    def checkpoint(self, payload: dict[str, Any]) -> bool:
        if not self.is_loaded:
            raise RuntimeError("Natron could not open the saved project, so that is left as it is")
        # It returns True after a failure too, and leaves backups beside a file that exists.
        self.app.saveTempProject(str(SAVED))
        name = os.environ["STILLMADE_PROJECT"]
        (WORK / "files" / name).write_bytes(SAVED.read_bytes())
        SAVED.unlink()
        (WORK / "document.json").write_text(json.dumps({"formatVersion": 1, "path": name}))
        return True

    def execute(self, payload: dict[str, Any]) -> bool:
        viewers = [it for it in self.app.getChildren() if it.getPluginID() == VIEWER]
        selected = [it for it in self.app.getSelectedNodes() if it.getPluginID() != VIEWER]
        source = next(filter(None, [*selected, *(it.getInput(0) for it in viewers)]), None)
        if source is None:
            raise RuntimeError("select a node, or connect one to the viewer")
        image: Path = WORK / payload["outputFiles"][0]["path"]
        writer, frame = self.app.createWriter(str(image)), self.app.timelineGetTime()
        try:
            writer.connectInput(0, source)
            self.app.renderBlocking(writer, frame, frame)
        finally:
            writer.destroy(False)
        return image.is_file()


# Natron runs this text in its own __main__, which keeps the name and so the timer.
stillmade_block = Block()
