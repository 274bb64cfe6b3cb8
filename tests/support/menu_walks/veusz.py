"""Runs the Veusz example in a session, and triggers every action that a person can reach.

It says yes to each question, and prints what each action did to the plot and to the session.
"""

import json
import sys
from pathlib import Path

import veusz_adapter
from native_adapter import NativeAdapter
from veusz import qtall as qt

effects = []
NativeAdapter.request_save = lambda _: effects.append("saves")
NativeAdapter.request_close = lambda _: effects.append("closes")


def report(name):
    print("ACTION", json.dumps([name, effects]), file=sys.__stdout__, flush=True)
    effects.clear()


def reachable(widget):
    """Qt ignores the shortcut of a hidden action, but not of one in a hidden menu."""
    for action in widget.actions():
        if action.menu() and action.isVisible():
            yield from reachable(action.menu())
        elif action.isVisible() and not action.isSeparator():
            yield action


def all_actions(window):
    holders = [window, window.menuBar(), *window.findChildren(qt.QToolBar)]
    found = [action for holder in holders for action in reachable(holder)]
    keyed = [it for it in window.findChildren(qt.QAction) if it.isVisible() and it.shortcuts()]
    return list(dict.fromkeys(found + keyed))


def answer_dialog():
    dialog = app.activeModalWidget() or app.activePopupWidget()
    if isinstance(dialog, qt.QMessageBox) and (yes := dialog.button(qt.QMessageBox.Yes)):
        yes.click()
    elif dialog:
        if type(dialog).__name__ in ("QFileDialog", "QPrintDialog", "ExceptionDialog"):
            effects.append(f"opens a {type(dialog).__name__}")
        dialog.close()


def has_work(document):
    return (
        "work" in document.data and "Add('label', name='work'" in document.basewidget.getSaveText()
    )


def try_action(window, action):
    document = window.document
    window.treeedit.selectWidget(document.resolveWidgetPath(None, "/page1/graph1"))
    document.clearHistory()
    if action.isEnabled():
        action.trigger()
    app.processEvents()
    for other in app.topLevelWidgets():
        if other is not window and other.isVisible():
            if isinstance(other, qt.QMainWindow) or type(other).__name__ == "ExportDialog":
                effects.append(f"opens a {type(other).__name__}")
            other.close()
    while document.canUndo():
        window.slotEditUndo()
    if not (window.isVisible() and has_work(document)):
        effects.append("loses work")


def walk():
    window = app.window
    # A modal dialog's own event loop runs this timer.
    answering = qt.QTimer(interval=50, timeout=answer_dialog)
    answering.start()
    app.commands.SetData("work", [1, 2, 3])
    app.commands.Add("label", widget="/page1/graph1", name="work")
    # Drawing the plot after each action would take most of the time.
    window.plot.setTimeout(0)
    names = {action: name for name, action in window.vzactions.items()}
    for action in all_actions(window):
        try_action(window, action)
        report(names.get(action) or action.text())
    window.close()
    report("close button")
    print("WALKED", file=sys.__stdout__, flush=True)


veusz_adapter.OPENED.write_bytes(Path("/restore/plot.vsz").read_bytes())
app = veusz_adapter.Block()
app.startup()
app.thread.finished.connect(lambda: qt.QTimer.singleShot(500, walk))
app.exec_()
