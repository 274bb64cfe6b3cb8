"""Debian's applications and a labelled fixture, with nothing but a manifest for an adapter."""

import io
import json
import os
import time
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

import guest
from browsing import EXAMPLES, count, decoded, new_context
from host import decode, download, inline, upload
from sessions import F2, F3, Session
from test_applications import control, editor, pixel, stroke
from worker import call, refusal, until

MTPAINT = json.loads((EXAMPLES / "mtpaint/stillmade.json").read_text())
FIXTURE = Path(__file__).with_name("qt_fixture") / "editor.py"
ESCAPE, BACKSPACE, PAGE_UP, END, F4 = 0xFF1B, 0xFF08, 0xFF55, 0xFF57, 0xFFC1
# These are places in mtPaint's maximized window.
BRUSH, FILE_MENU, SAVE_ITEM, QUIT_ITEM = (514, 65), (20, 30), (40, 125), (40, 327)
UNDER_FILE_MENU, SAVE_BUTTON = (100, 225), (91, 65)
STROKE_PIXELS = 150


def seal(manifest, files=None):
    """The suite's runtime extends `desktop`."""
    manifest = manifest | {"runtime": "desktop-apps", "files": list(files or ())}
    return call("SealPackage", manifest=manifest, files=inline(files or {}))["package"]


def text_editor(command, packages=(), adapter=None, files=None, **steps_of_exports):
    export = {
        "outputs": {"text": {"type": "text"}},
        "files": [{"port": "text", "path": "out.txt", "mimeType": "text/plain"}],
    }
    changes = {
        "name": "editor",
        "packages": list(packages),
        "state": {"schemaVersion": 1, "documents": ["note.txt"], "assets": "assets"},
        "session": {"command": command, "adapter": adapter or {}},
        "exports": {name: export | {"steps": it} for name, it in steps_of_exports.items()},
    }
    return seal(MTPAINT | changes, files)


def fixture_editor(adapter=None, **exports):
    files = {"editor.py": FIXTURE.read_bytes()}
    return text_editor(["python3", "/app/editor.py"], adapter=adapter, files=files, **exports)


def protected(session):
    until(lambda: session.get()["atRisk"])
    session.await_protection()


def ink(place):
    return count(decoded(place.files()["picture.png"]), "red")


def test_mtpaint_draws_saves_survives_a_kill_exports_and_reopens(browser, place, demo):
    assert len((EXAMPLES / "mtpaint/stillmade.json").read_text().splitlines()) <= 20
    assert os.listdir(EXAMPLES / "mtpaint") == ["stillmade.json"]
    package = seal(MTPAINT)

    # Below the page's bar, this leaves the screen's first size, so nothing is scaled.
    with new_context(browser, viewport={"width": 1280, "height": 840}) as context:
        page = context.new_page()

        def show():
            session = Session.open(place, package=package)
            page.goto(guest.check("stillmadectl", "session", "link", session.id).split()[0])
            expect(page.locator("#editor")).to_have_text("You are editing")
            expect(page.locator("#curtain")).to_be_hidden()
            return session

        def on_screen(x, y):
            box = page.locator("canvas").bounding_box()
            return box["x"] + x, box["y"] + y

        def shown_ink():
            """The stream's compression dulls a thin line, so this goes by brightness."""
            canvas = decoded(page.locator("canvas").screenshot()).crop((400, 250, 900, 600))
            return sum(canvas.convert("L").histogram()[30:120])

        def draw(y):
            page.mouse.move(*on_screen(500, y))
            page.mouse.down()
            page.mouse.move(*on_screen(800, y), steps=10)
            page.mouse.up()

        session = show()
        page.mouse.click(*on_screen(*BRUSH))
        draw(300)
        until(lambda: shown_ink() > STROKE_PIXELS)
        page.keyboard.press("Control+s")
        until(place.revision)
        first = ink(place)
        assert first > STROKE_PIXELS

        draw(400)
        until(lambda: shown_ink() > first + STROKE_PIXELS)
        session.await_protection()
        guest.check("kill", "-9", guest.pid_of("mtpaint"))
        assert session.wait_for("ended")["ending"] == "exit-status"
        assert place.history()[-1]["origin"] == "recovery"
        assert (both := ink(place)) > first + STROKE_PIXELS

        session = show()
        until(lambda: shown_ink() > first + STROKE_PIXELS)
        image = session.export()["outputs"]["image"]
        assert count(decoded(download(image["sha256"])), "red") == both


def test_mtpaints_menus_save_and_quit_and_an_open_one_does_not_stop_a_save(place, demo):
    session = Session.open(place, package=seal(MTPAINT))
    margin = pixel(session, demo, *UNDER_FILE_MENU)

    def open_file_menu():
        until(lambda: pixel(session, demo, *UNDER_FILE_MENU) == margin)
        stroke(stream, FILE_MENU)
        until(lambda: pixel(session, demo, *UNDER_FILE_MENU) != margin)

    def choose(item):
        """The adapter catches an item only once the pointer is over it, as the item lights up."""
        open_file_menu()
        unlit = pixel(session, demo, 150, item[1])
        stream.point(0, *item)
        until(lambda: pixel(session, demo, 150, item[1]) != unlit)
        time.sleep(1)
        stroke(stream, item)

    with editor(session, demo) as stream:
        stroke(stream, BRUSH)
        stroke(stream, (500, 300), (800, 300))
        open_file_menu()
        session.save()
        assert (first := ink(place)) > STROKE_PIXELS

        stroke(stream, (500, 400), (800, 400))
        choose(SAVE_ITEM)
        until(lambda: len(place.history()) == 2)
        assert (second := ink(place)) > first + STROKE_PIXELS

        # A hand holds the button for a moment, and the save must wait for its release.
        stroke(stream, (500, 450), (800, 450))
        for buttons in (0, 1, 0):
            stream.point(buttons, *SAVE_BUTTON)
            time.sleep(0.3)
        until(lambda: len(place.history()) == 3)

        stroke(stream, (500, 500), (800, 500))
        choose(QUIT_ITEM)
        assert session.wait_for("ended")["ending"] == "quit"
    assert ink(place) > second + STROKE_PIXELS


SAVE_AS_BY_KEYS = [{"keys": "alt+f a"}]
EDITORS = {
    "Qt 5": ("juffed", {}, [{"action": "file > save as…"}]),
    "keystrokes": ("nedit", {"saveAs": [*SAVE_AS_BY_KEYS, {"file": "document"}]}, SAVE_AS_BY_KEYS),
    "Qt 6": ("featherpad", {}, [{"action": "File > Save As"}]),
    "GTK 3": ("mousepad", {}, [{"action": "File > Save As"}]),
}
QUICK = ("Qt 5", "keystrokes")


@pytest.mark.parametrize(
    "toolkit", [it if it in QUICK else pytest.param(it, marks=pytest.mark.soak) for it in EDITORS]
)
def test_an_export_through_save_as_leaves_the_document_in_place(place, demo, toolkit):
    name, adapter, save_as = EDITORS[toolkit]
    package = text_editor([name], [name], adapter, copy=[*save_as, {"file": "text"}])
    session = Session.open(place, package=package)
    with editor(session, demo) as stream:
        stream.type("one")
        protected(session)
        assert session.export()["outputs"]["text"].split() == ["one"]
        stream.type(" two")
        control(stream, "s")
        until(lambda: place.files()["note.txt"].split() == [b"one", b"two"])
        stream.type(" three")
        control(stream, "q")
        assert session.wait_for("ended")["ending"] == "quit"
    assert place.files()["note.txt"].split() == [b"one", b"two", b"three"]


@pytest.mark.soak
def test_a_dialog_without_a_title_is_read(place):
    """tintii uses wxWidgets, whose question about overwriting has no title."""
    replace = [{"action": "File > Save As"}, {"file": "document"}, {"press": "Replace"}]
    session = MTPAINT["session"] | {"command": ["tintii"]}
    session["adapter"] = {"initial": "picture", "saveAs": replace}
    exports = {"png": MTPAINT["exports"]["png"] | {"steps": [replace[0], {"file": "image"}]}}
    package = seal(MTPAINT | {"packages": ["tintii"], "session": session, "exports": exports})
    picture = io.BytesIO()
    Image.effect_mandelbrot((64, 48), (-2, -1, 1, 1), 50).convert("RGB").save(picture, "PNG")
    asset = decode(picture.getvalue(), project=place.project)["outputs"]["media"]
    session = Session.open(place, package=package, inputs={"picture": asset})
    assert session.export()["outputs"]["image"]["width"] == 64
    assert decoded(place.files()["picture.png"]).size == (64, 48)


@pytest.mark.soak
def test_the_file_dialog_of_fltk_gets_the_whole_path(place):
    steps = [{"keys": "ctrl+s"}, {"file": "document"}]
    page = {"page.ps": b"%!PS-Adobe-3.0\n%%Pages: 1\n%%Page: 1 1\nshowpage\n%%EOF\n"}
    adapter = {"save": steps, "saveAs": steps}
    package = text_editor(["flpsed", "/app/page.ps"], ["flpsed"], adapter, page)
    Session.open(place, package=package).save()
    assert place.files()["note.txt"].startswith(b"%!PS")


@pytest.mark.soak
def test_a_typed_path_works_in_a_dialog_that_puts_its_folder_first(place):
    adapter = {"saveAs": [*SAVE_AS_BY_KEYS, {"type": "{document}\n"}], "start": [{"type": "a"}]}
    Session.open(place, package=text_editor(["nedit"], ["nedit"], adapter)).save()
    assert place.files()["note.txt"] == b"a\n"


def test_an_export_to_a_poorer_format_takes_nothing_from_the_document(place, demo):
    export = {
        "outputs": {"table": {"type": "table"}},
        "files": [{"port": "table", "path": "out.csv"}],
        "steps": [{"action": "File > Save As"}, {"file": "table"}],
    }
    manifest = call("GetPackage", package=fixture_editor())["manifest"]
    package = seal(manifest | {"exports": {"csv": export}}, {"editor.py": FIXTURE.read_bytes()})
    session = Session.open(place, package=package)
    with editor(session, demo) as stream:
        stream.type("KEPT")
        protected(session)
        assert download(session.export()["outputs"]["table"]["sha256"]) == b"KEPT"
        assert place.files()["note.txt"] == b"KEPT"
        stream.type(" TOO")
        control(stream, "s")
        until(lambda: place.files()["note.txt"] == b"KEPT TOO")


@pytest.mark.parametrize("name", ["juffed", pytest.param("mousepad", marks=pytest.mark.soak)])
def test_a_second_tab_becomes_the_document_and_the_first_is_kept_and_closed(place, demo, name):
    session = Session.open(place, package=text_editor([name], [name]))
    with editor(session, demo) as stream:
        stream.type("first")
        control(stream, "n")
        until(place.revision)
        time.sleep(2)
        stream.type("second")
        until(lambda: b"first" not in place.files()["note.txt"])
        # This would lead back to the first tab.
        control(stream, [PAGE_UP])
        stream.type([END, *" still"])
        control(stream, "q")
        session.wait_for("ended")
    files = place.files()
    assert files.pop("note.txt").split() == [b"second", b"still"]
    assert [it.split() for it in files.values()] == [[b"first"]]


def test_a_document_still_finds_the_file_that_it_was_imported_from(place):
    """The fixture's Save As keeps the text, so the command stands in for a document's link."""
    script = 'test -z "${1##*.csv}" || cat .stillmade-imported/imported.csv >>"$1"'
    command = ["sh", "-ec", f'{script}; exec python3 /app/editor.py "$1"', "sh"]
    session = {"command": command, "inputs": {"table": {"type": "table", "optional": True}}}
    manifest = call("GetPackage", package=fixture_editor())["manifest"]
    manifest["session"] = session | {"adapter": {"initial": "table"}}
    package = seal(manifest, {"editor.py": FIXTURE.read_bytes()})
    table = decode(b"a,b\n", "text/csv", project=place.project)["outputs"]["media"]
    first = Session.open(place, package=package, inputs={"table": table})
    first.save()
    first.call("CloseSession")
    Session.open(place, package=package).save()
    assert place.files()["note.txt"] == b"a,b\na,b\n"


SAVE_AS_GESTURES = [{"keys": "ctrl+shift+s"}, {"type": "/work/out.txt"}, {"keys": "Return"}]


def review_fixture(habit, gestures=SAVE_AS_GESTURES):
    command, files = ["python3", "/app/editor.py"], {"editor.py": FIXTURE.read_bytes()}
    package = text_editor(["env", f"{habit}=1", *command], files=files, copy=[])
    edits = [{"formatVersion": 1, "steps": [{"text": it}]} for it in ("one two", "three four")]
    baseline = {
        "method": "A fixture",
        "program": ["/app/editor.py"],
        "original": {
            "session": {"command": command},
            "operations": [{"id": "copy", "gestures": gestures}],
        },
        "cases": [{"recording": upload(json.dumps(it).encode())} for it in edits],
    }
    return call("ReviewPackage", package=package, baseline=baseline)["review"]["report"]


@pytest.mark.soak
def test_review_admits_an_editor_that_reopens_with_its_cursor_elsewhere():
    report = review_fixture("CURSOR_AT_START")
    assert report["admitted"], report["gates"]
    assert any("after reopening" in it for it in report["notExercised"])


@pytest.mark.soak
def test_review_refuses_an_editor_that_shows_its_saved_work_only_until_the_next_edit():
    (gate,) = [it for it in review_fixture("FORGETS")["gates"] if it["verdict"] == "failed"]
    assert gate["name"] == "restore" and "has lost the earlier edits" in gate["detail"]


@pytest.mark.soak
def test_gestures_that_save_nothing_are_told_which_windows_are_open():
    refused = refusal(review_fixture, "CURSOR_AT_START", SAVE_AS_GESTURES[:-1])
    assert "'Save As']" in refused.parameters["reason"]


def test_a_save_that_goes_wrong_is_never_reported_as_done(place, demo):
    export = [{"action": "File > Export > Text"}, {"file": "text"}]
    package = fixture_editor(upper=[*export, {"choose": "upper"}], wrong=[{"action": "File > Out"}])
    session = Session.open(place, package=package)
    with editor(session, demo) as stream:
        for word in ("slow", " ignored"):
            stream.type(word)
            until(lambda: session.get()["unsaved"])
            session.save()
            assert place.files()["note.txt"].endswith(word.encode())
        assert session.export(operation="upper")["outputs"] == {"text": "SLOW IGNORED"}
        message = session.export(operation="wrong")["failure"]["message"]
        assert '"File > Out"' in message and '"File > Export > Text…"' in message

        stream.type(" refused")
        until(lambda: session.get()["unsaved"])
        assert "the ink is dry" in refusal(session.save).parameters["reason"]
        stream.type([BACKSPACE, *" halved"])
        assert "Could not write the rest" in refusal(session.save).parameters["reason"]
    assert place.files()["note.txt"] == b"slow ignored"


@pytest.mark.soak
def test_work_outlives_a_new_document_and_an_open_dialog(place, demo):
    session = Session.open(place, package=fixture_editor())
    with editor(session, demo) as stream:
        stream.type("first")
        control(stream, "n")
        until(place.revision)
        assert place.files()["note.txt"] == b"first"

        time.sleep(2)
        stream.type("second")
        protected(session)
        stream.type([F2, *"third", F3])
        time.sleep(2)
        assert 'the dialog "Options" is open' in refusal(session.save).parameters["reason"]
        stream.type([ESCAPE])
        session.save()
    files = place.files()
    assert files.pop("note.txt") == b"third" and b"second" in files.values()


def test_work_in_a_second_window_is_kept_though_the_session_ends_behind_a_dialog(place, demo):
    session = Session.open(place, package=fixture_editor())
    with editor(session, demo) as stream:
        stream.type([*"first", F4])
        until(place.revision)
        assert place.files()["note.txt"] == b"first"
        time.sleep(2)
        stream.type([*"unsaved", F3])
        time.sleep(2)
        session.call("CloseSession")
    assert place.files()["note.txt"] == b"unsaved"


@pytest.mark.soak
def test_a_disabled_command_does_nothing(place, demo):
    adapter = {"start": [{"type": "Été: "}], "disable": ["File > Turn the page"]}
    session = Session.open(place, package=fixture_editor(adapter))
    with editor(session, demo) as stream:
        stream.type([*"kept", F2])
        protected(session)
        session.save()
    assert place.files()["note.txt"].decode() == "Été: kept"


@pytest.mark.soak
def test_a_damaged_picture_is_named_and_never_replaced(place):
    package, files = seal(MTPAINT), {"picture.png": b"\x89PNG cut short"}
    place.call("ImportRevision", package=package, files=inline(files))
    session = Session.open(place, package=package)
    assert "could not open picture.png" in refusal(session.save).parameters["reason"]
    assert place.files() == files


@pytest.mark.soak
def test_a_jpeg_input_becomes_a_png_that_outgrows_a_document(place):
    noise = Image.frombytes("RGB", (1600, 1200), os.urandom(1600 * 1200 * 3))
    noise.save(file := io.BytesIO(), "JPEG")
    (asset,) = decode(file.getvalue(), "image/jpeg", project=place.project)["assets"]
    package, inputs = seal(MTPAINT), {"picture": {"asset": asset["asset"]}}
    Session.open(place, package=package, inputs=inputs).call("CloseSession")
    assert len(saved := place.files()["assets/picture.png"]) > 4 << 20

    image = Session.open(place, package=package).export()["outputs"]["image"]
    assert decoded(download(image["sha256"])).tobytes() == decoded(saved).tobytes()
