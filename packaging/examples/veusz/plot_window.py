"""Veusz's main window, limited to the one plot that the session keeps."""

from native_adapter import NativeAdapter
from veusz import qtall as qt
from veusz.windows.mainwindow import MainWindow
from veusz.windows.tutorial import TutorialDock

# Each of these opens a second plot, goes back to an older one, or writes a file that is not kept.
HIDDEN_ACTIONS = (
    *("file.new.menu", "file.new.graph", "file.new.graph3d", "file.new.polar", "file.new.ternary"),
    *("file.open", "file.reload", "file.saveas", "file.print", "file.export", "file.close"),
)
HIDDEN_MENUS = ("file.new", "file.filerecent", "help.examples")


class PlotWindow(MainWindow):  # type: ignore[misc]
    adapter: NativeAdapter

    @classmethod
    def open(cls, filename: str | None, adapter: NativeAdapter) -> "PlotWindow":
        cls.adapter = adapter
        window: PlotWindow = cls.CreateWindow(filename)
        for name in HIDDEN_ACTIONS:
            window.vzactions[name].setVisible(False)
        for name in HIDDEN_MENUS:
            window.menus[name].menuAction().setVisible(False)
        # A dropped file would open in a second window.
        window.setAcceptDrops(False)
        window.setWindowFlag(qt.Qt.FramelessWindowHint)
        window.showMaximized()
        return window

    def commit_field(self) -> None:
        """A field hands its text to the plot only as it loses the focus."""
        if field := qt.QApplication.focusWidget():
            field.clearFocus()
            field.setFocus()

    def slotFileSave(self) -> None:
        self.adapter.request_save()

    def slotFileQuit(self) -> None:
        self.adapter.request_close()

    def closeEvent(self, event: qt.QCloseEvent) -> None:
        # The worker ends Veusz once the plot is saved.
        event.ignore()
        self.slotFileQuit()

    def slotModifiedDoc(self, ismodified: bool) -> None:
        """Save stays enabled, because a written file may be only a recovery point."""

    def slotHelpTutorial(self) -> None:
        """Veusz would open a second window for it. Here the person practises on this plot."""
        if self.findChild(TutorialDock) is None:
            tutorial = TutorialDock(self.document, self, self)
            self.addDockWidget(qt.Qt.RightDockWidgetArea, tutorial)
            tutorial.show()
