"""Writes the plot without anything changing on the screen, since that happens at every pause."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from veusz import qtall as qt
from veusz.dialogs.dataeditdialog import DataEditDialog
from veusz.document import OperationSettingSet
from veusz.setting import controls

# The runtime is the only place whose files are sure to be there in the next session.
LASTING_FOLDER = "/usr"
# In each of these controls, one piece of text is the setting's whole value.
TEXT_CONTROLS = (
    *(controls.Edit, controls.String, controls.MultiLine, controls.Filename),
    *(controls.FloatSlider, controls.Choice, controls.Dataset),
)


def write(window: Any, path: Path) -> None:
    """Text that is still being typed goes into the file, but stays a draft in the window."""
    document = window.document
    # Veusz's signals would make each panel reload its fields, and draw the plot again.
    with muted(document), draft_applied(window), linked_data_embedded(document):
        document.saveToFile(text := io.StringIO())
    # An export stays valid only while the saved bytes are the same, so the time is left out.
    path.write_bytes(re.sub(r"# Saved at .*\n", "", text.getvalue(), count=1).encode())


@contextmanager
def muted(sender: qt.QObject) -> Iterator[None]:
    was_muted = sender.blockSignals(True)
    try:
        yield
    finally:
        sender.blockSignals(was_muted)


@contextmanager
def linked_data_embedded(document: Any) -> Iterator[None]:
    """Veusz refuses to open a plot that links to a file which is gone."""
    links = [
        (dataset, dataset.linked)
        for dataset in document.data.values()
        if dataset.linked and not Path(dataset.linked.filename).is_relative_to(LASTING_FOLDER)
    ]
    for dataset, _ in links:
        dataset.linked = None
    try:
        yield
    finally:
        for dataset, link in links:
            dataset.linked = link


@contextmanager
def draft_applied(window: Any) -> Iterator[None]:
    """Applies the text of the field that has the focus, and undoes that in a separate history."""
    document, field = window.document, qt.QApplication.focusWidget()
    history = document.historyundo, document.historyredo
    document.historyundo, document.historyredo = [], []
    with ExitStack() as mutes:
        try:
            # Half of a value can be wrong in any way, and must not keep the rest from being saved.
            with suppress(Exception):
                apply_table_cell(field)
                for setting, value in drafted_settings(window, field):
                    mutes.enter_context(muted(setting.onmodified))
                    document.applyOperation(OperationSettingSet(setting, value))
            yield
        finally:
            while document.canUndo():
                document.undoOperation()
            document.historyundo, document.historyredo = history


def apply_table_cell(field: qt.QWidget | None) -> None:
    table = enclosing(field, qt.QTableView)
    if table is not None and isinstance(table.window(), DataEditDialog):
        cell = table.currentIndex()
        if table.indexWidget(cell) is field:
            table.itemDelegate(cell).setModelData(field, table.model(), cell)


def drafted_settings(window: Any, field: qt.QWidget | None) -> list[tuple[Any, object]]:
    """Each setting that the field would change if it lost the focus, with the new value."""
    if (control := enclosing(field, controls.Strings, controls.Datasets)) is not None:
        setting = control.setting
        value = tuple(control.readControl(row[0]) for row in control.controls)
    elif (control := enclosing(field, *TEXT_CONTROLS)) is not None:
        setting = getattr(control, "choice", control).setting
        if (text := text_in(field)) in (None, setting.toUIText()):
            return []
        value = setting.fromUIText(text)
    else:
        return []

    # Some dialogs use the same controls for settings that are no part of the plot.
    find = window.document.resolveSettingPath
    if value == setting.val or find(None, setting.path) is not setting:
        return []
    if enclosing(control, qt.QDockWidget) is None:
        return [(setting, value)]
    # A panel changes the setting in every widget that is selected.
    name = setting.path.removeprefix(setting.getWidget().path).lstrip("/")
    return [(find(widget, name), value) for widget in window.treeedit.selwidgets]


def text_in(field: qt.QWidget | None) -> str | None:
    if isinstance(field, qt.QLineEdit):
        return str(field.text())
    if isinstance(field, qt.QTextEdit):
        return str(field.toPlainText())
    if isinstance(field, qt.QComboBox) and field.isEditable():
        return str(field.currentText())
    return None


def enclosing(widget: Any, *kinds: type) -> Any:
    """The widget itself or its nearest ancestor of one of these kinds, or None."""
    while widget is not None and not isinstance(widget, kinds):
        widget = widget.parentWidget()
    return widget
