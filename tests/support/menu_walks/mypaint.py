"""Runs the MyPaint example in a session, and activates every action, as its shortcut would.

It says yes to each question, and prints what each action did to the painting and to the session.
After each change it also compares the example's quick save with MyPaint's own.
"""

import json
import os
import traceback
import webbrowser
import zipfile
from pathlib import Path

import mypaint_adapter
from gi.repository import GLib
from native_adapter import NativeAdapter

effects = []
NativeAdapter.request_save = lambda _: effects.append("saves")
NativeAdapter.request_close = lambda _: effects.append("closes")
webbrowser.open = lambda _: False


def report(name):
    print("ACTION", json.dumps([name, effects]), flush=True)
    effects.clear()


def answer_dialogs():
    from gi.repository import Gtk

    for dialog in Gtk.Window.list_toplevels():
        if not (isinstance(dialog, Gtk.Dialog) and dialog.get_visible()):
            continue
        if (
            isinstance(dialog, Gtk.FileChooser)
            and dialog.get_action() == Gtk.FileChooserAction.SAVE
        ):
            effects.append("writes a file")
        # This is the answer that goes ahead, and that quits after an internal error.
        dialog.response(1 if isinstance(dialog, Gtk.MessageDialog) else Gtk.ResponseType.CANCEL)
        dialog.hide()
    return True


def paint(model, x, y):
    from lib.command import Brushwork

    stroke = Brushwork(model, layer_path=model.layer_stack.current_path, abrupt_start=True)
    for step in range(20):
        stroke.stroke_to(0.01, x + 8 * step, y + 5 * step, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0)
    assert stroke.stop_recording()
    model.do(stroke)


def pixels(model):
    surfaces = (it._surface for it in model.layer_stack.deepiter() if hasattr(it, "_surface"))
    return {tile.rgba.tobytes() for it in surfaces for tile in it.tiledict.values()}


def contents(path):
    from lib.pixbuf import load_from_zipfile

    with zipfile.ZipFile(path) as archive:
        images = [it for it in archive.namelist() if it.endswith(".png")]
        found = {it: load_from_zipfile(archive, it).get_pixels() for it in images}
        stack = archive.read("stack.xml").partition(b"<stack")[2]
        return found, b"".join(stack.split()), sorted(archive.namelist())


def saves_alike(block):
    def interrupted(*_, **__):
        effects.append("is interrupted by the save")

    block.model.sync_pending_changes += interrupted
    block.painting.write(Path("/tmp/quick.ora"), {})
    block.model.sync_pending_changes -= interrupted
    block.model.save("/tmp/own.ora")
    return contents("/tmp/quick.ora") == contents("/tmp/own.ora")


def try_action(block, action):
    from gi.repository import Gtk

    model, scratchpad = block.model, block.app.scratchpad_doc.model
    model.command_stack.clear()
    painting, scratched = pixels(model), pixels(scratchpad)
    try:
        action.activate()
    finally:
        Gtk.Menu.popdown(block.app.drawWindow.popupmenu)
    yield
    answer_dialogs()
    if model.command_stack.undo_stack and not saves_alike(block):
        effects.append("is saved wrongly")
    while model.undo():
        pass
    if not painting <= pixels(model) | {bytes(len(next(iter(painting))))}:
        effects.append("loses work")
    if scratched != pixels(scratchpad):
        effects.append("clears the scratchpad")
        paint(scratchpad, 0, 0)


def walk(block):
    from gi.repository import Gdk

    app = block.app
    paint(block.model, -100, -70)
    block.model.add_layer((0,))
    paint(block.model, -30, 10)
    paint(app.scratchpad_doc.model, 0, 0)
    for group in app.ui_manager.get_action_groups():
        for action in sorted(group.list_actions(), key=lambda it: it.get_name()):
            yield from try_action(block, action)
            report(action.get_name())
    app.drawWindow.emit("delete-event", Gdk.Event.new(Gdk.EventType.DELETE))
    report("close button")
    print("WALKED", flush=True)


class Walked(mypaint_adapter.Block):
    def __init__(self, app):
        super().__init__(app)
        steps = walk(self)

        def step():
            try:
                return next(steps, False) is None
            except Exception:
                # MyPaint would only show a dialog, and leave the test waiting.
                traceback.print_exc()
                os._exit(1)

        GLib.timeout_add(50, answer_dialogs)
        GLib.idle_add(step)


mypaint_adapter.Block = Walked
mypaint_adapter.start()
