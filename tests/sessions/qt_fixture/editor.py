"""A test fixture, and no evidence of any real application. It knows nothing of the adapter.

This editor's Save skips an unchanged text. Some words in the text make saving go wrong.
"""

import os
import sys
import threading
import time
from pathlib import Path

from PyQt5.QtGui import QTextCursor
from PyQt5.QtWidgets import (
    QApplication,
    QDialog,
    QFileDialog,
    QInputDialog,
    QMainWindow,
    QMessageBox,
    QPlainTextEdit,
    QWidget,
)

# Python would otherwise delete a window that nothing refers to.
WINDOWS = []


class Editor(QMainWindow):
    def __init__(self):
        super().__init__()
        self.resize(600, 400)
        self.field = QPlainTextEdit()
        self.setCentralWidget(self.field)
        self.field.modificationChanged.connect(self.setWindowModified)
        menu = self.menuBar().addMenu("&File")
        menu.addAction("&New", self.start_anew, "Ctrl+N")
        menu.addAction("&Save", self.save, "Ctrl+S")
        menu.addAction("Save &As…", self.save_as, "Ctrl+Shift+S")
        menu.addMenu("&Export").addAction("&Text…", self.export)
        # No label tells the adapter that these replace the document, or open a dialog.
        menu.addAction("Turn the page", self.start_anew, "F2")
        menu.addAction("Options", self.show_options, "F3")
        menu.addAction("Another window", lambda: Editor().show(), "F4")
        WINDOWS.append(self)
        self.start_anew()

    def start_anew(self):
        self.field.clear()
        self.note_saved(None)

    def note_saved(self, path):
        self.path = path
        self.field.document().setModified(False)
        self.setWindowTitle(f"{path.name if path else 'Untitled'}[*]")

    def save(self):
        if not self.path:
            self.save_as()
        elif self.isWindowModified() and "ignored" not in self.field.toPlainText():
            self.write(self.path)

    def save_as(self):
        if name := QFileDialog.getSaveFileName(self, "Save As")[0]:
            self.write(Path(name))

    def write(self, path):
        text = self.field.toPlainText()
        if "refused" in text:
            QMessageBox.critical(self, "Editor", "Could not save: the ink is dry")
            return

        if "halved" in text:
            path.write_text(text[:3])
            buttons = QMessageBox.Ok | QMessageBox.Cancel
            QMessageBox.question(self, "Editor", "Could not write the rest", buttons)
            return

        def write_slowly():
            with path.open("w") as file:
                print(text[:1], end="", file=file, flush=True)
                time.sleep(1 if "slow" in text else 0)
                print(text[1:], end="", file=file)

        threading.Thread(target=write_slowly).start()
        if path.suffix == ".csv":
            # As some applications do, this one goes on with what the poorer format holds.
            self.field.setPlainText(text.lower())
        self.note_saved(path)

    def export(self):
        name = QFileDialog.getSaveFileName(self, "Export")[0]
        case, is_accepted = QInputDialog.getItem(self, "Case", "Case", ["Lower", "Upper"], 0, False)
        if name and is_accepted:
            Path(name).write_text(getattr(self.field.toPlainText(), case.lower())())

    def show_options(self):
        dialog = QDialog(self)
        dialog.setWindowTitle("Options")
        dialog.exec()


application = QApplication(sys.argv)
# A plain palette comes first, and must not be taken for the main window.
palette = QWidget()
palette.resize(120, 120)
palette.show()
application.processEvents()
editor = Editor()
if sys.argv[1:]:
    editor.field.insertPlainText(Path(sys.argv[1]).read_text())
    editor.field.moveCursor(
        QTextCursor.Start if "CURSOR_AT_START" in os.environ else QTextCursor.End
    )
    if "FORGETS" in os.environ:
        editor.field.selectAll()
    editor.note_saved(Path(sys.argv[1]))
else:
    editor.field.insertPlainText(os.environ.get("FIRST_TEXT", ""))
editor.show()
sys.exit(application.exec())
