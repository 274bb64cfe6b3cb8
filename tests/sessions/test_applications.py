"""Veusz and MyPaint, edited with a real browser's mouse and keyboard, in a frame behind TLS."""

import io
import json
import os
import re
import tarfile
import time
import zipfile
from urllib.parse import urlsplit

import pytest
from PIL import Image, ImageChops
from playwright.sync_api import expect

import guest
from browsing import EXAMPLES, count, decoded, new_context
from host import decode, download, encode, inline, seal_package, upload
from rig import TESTS
from sessions import CONTROL, Session, Stream, seal_folder
from wire import Connection
from worker import call, refusal, statement, stdout, until

HEX = {"red": "#ff0000", "green": "#00c000"}
MANY = 1500
WHITE = b"\xff\xff\xff"
CONSUMER = """QT_QPA_PLATFORM=offscreen python3 -c '
from PyQt5.QtGui import QImage
image = QImage("/inputs/image.png")
columns, rows = range(0, image.width(), 2), range(0, image.height(), 2)
colours = (image.pixelColor(x, y) for x in columns for y in rows)
print(4 * sum(it.green() - max(it.red(), it.blue()) >= 70 for it in colours))'"""


def edit_plot(person, colour):
    """The graph's background through the colour dialog, and a curve through the Insert menu."""
    person.click(77, 648)
    person.click(270, 707)
    person.keyboard.press("Alt+h")
    person.keyboard.press("Control+a")
    person.keyboard.type(HEX[colour])
    person.changes(lambda: person.keyboard.press("Enter"))
    person.click(155, 96)
    person.click(200, 302)


def edit_painting(person, colour):
    """A layer through the Layer menu, a colour through its dialog, and a stroke."""
    person.click(269, 98)
    person.click(335, 328)
    person.click(162, 828)
    person.mouse.click(420, 713)
    # The window manager holds a click for a moment, and keys would overtake it.
    person.settled()
    person.keyboard.press("Control+a")
    person.keyboard.type(HEX[colour])
    person.keyboard.press("Tab")
    person.click(614, 816)
    top = {"red": 250, "green": 500}[colour]
    person.drag((300, top), (800, top + 40), (320, top + 80), (800, top + 120))


def parts_of_plot(document):
    return document.count(b"Add('function'")


def parts_of_painting(document):
    return zipfile.ZipFile(io.BytesIO(document)).read("stack.xml").count(b"<layer ")


APPLICATIONS = {
    "Veusz": ("plot.vsz", edit_plot, parts_of_plot),
    "MyPaint": ("painting.ora", edit_painting, parts_of_painting),
}


def picture(colour):
    Image.new("RGB", (160, 120), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize("name", APPLICATIONS)
def test_edit_save_reopen_edit_and_export(site, visit, name):
    document, edit, parts = APPLICATIONS[name]
    person = visit(site, name).ready()
    place = person.place
    assert count(person.screen(), "red") < MANY
    edit(person, "red")
    for shortcut in ("Control+n", "Control+o", "F5"):
        person.keyboard.press(shortcut)
    until(lambda: count(person.screen(), "red") > MANY)
    person.sees("saved", "Unsaved changes")
    assert place.revision() is None
    person.press("Save") if name == "Veusz" else person.keyboard.press("Control+s")
    person.sees("saved", "Saved as revision 1")
    first, saved = person.session.id, place.files()[document]

    # Nothing else is saved, so the next session has only that revision to show.
    call("Cancel", execution=first)
    person.sees("curtain", "closed without saving. Your work is saved as revision 1")
    (asset,) = decode(picture("blue"), project=place.project)["assets"]
    place.call("ApplyInputs", inputs={"picture": {"asset": asset["asset"]}})
    person.press("Open again")
    person.ready()
    assert person.session.id != first
    until(lambda: count(person.screen(), "red") > MANY)
    assert count(person.screen(), "green") < MANY
    edit(person, "green")
    # The colour's swatch alone has more than MANY such pixels.
    until(lambda: count(person.screen(), "green") > 3 * MANY)
    person.sees("saved", "safe from a crash")
    assert len(place.history()) == 1

    person.press("Export")
    person.page.locator("aside img").wait_for()
    person.sees("saved", "Saved as revision 2")
    assert parts(place.files()[document]) > parts(saved) > 0
    export = place.history()[-1]["execution"]
    ended = call("GetJob", execution=export)["job"]["result"]
    assert statement(ended)["predicate"]["actor"] == "first editor"
    image = decoded(download(ended["outputs"]["image"]["sha256"]))
    assert min(count(image, "green"), count(image, "blue")) > MANY

    person.keyboard.press("Control+q")
    person.sees("curtain", "The application was closed. Your work is saved")
    operation = {"command": ["sh", "-c", CONSUMER], "inputs": {"image": {"type": "image"}}}
    consumer = seal_package({"main": operation}, state=None, runtime="desktop-apps")
    read = place.beside("consumer").run(
        consumer, connections={"image": {"execution": export, "port": "image"}}
    )
    assert int(stdout(read)) == pytest.approx(count(image, "green"), rel=0.1)
    stdout(place.run(seal_folder(EXAMPLES / name.lower()), operation="check"))


def openraster(png):
    stack = '<image w="160" h="120"><stack><layer src="data/a.png" name="été"/></stack></image>'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for path, content in {
            "mimetype": "image/openraster",
            "stack.xml": stack,
            "data/a.png": png,
        }.items():
            archive.writestr(path, content)
    return file.getvalue()


PLOT = """# Veusz saved document (version 3.6.2)
Add('page', name='été', autoadd=False)
To('été')
Add('graph', name='graph1')
Set('graph1/Background/color', '#ff0000')
"""
IMPORTS = {
    "Veusz": PLOT.replace("\n", "\r\n").encode("utf-8-sig"),
    "MyPaint": openraster(picture("red")),
}


@pytest.mark.parametrize("name", APPLICATIONS)
def test_stillmadectl_opens_an_imported_document(site, browser, place, name):
    def ctl(*arguments):
        return json.loads(guest.check("stillmadectl", "--json", "session", *arguments))

    guest.shell('echo "$1" | base64 --decode > "/tmp/mon fichier é"', encode(IMPORTS[name]))
    folder = f"/usr/share/stillmade/examples/{name.lower()}"
    opened = ctl(
        "open",
        folder,
        "--project",
        place.project,
        "--import",
        f"{APPLICATIONS[name][0]}=/tmp/mon fichier é",
    )
    with new_context(browser) as context:
        (page := context.new_page()).goto(opened["url"])
        # Chromium can refuse a screenshot of a page that is still loading.
        expect(page.locator("#editor")).to_have_text("You are editing")
        until(lambda: count(decoded(page.locator("canvas").screenshot()), "red") > MANY)
        assert page.get_by_role("button").count() == 0
        (listed,) = ctl("list")["sessions"]
        assert (listed["application"], len(listed["viewers"])) == (name, 1)

    assert ctl("save", opened["session"])["revision"]["number"] == 2
    outputs = ctl("export", opened["session"], "--out", f"/tmp/{name}")["outputs"]
    assert count(decoded(download(outputs["image"]["sha256"])), "red") > MANY
    guest.check(
        "stillmadectl",
        "receipt",
        "verify",
        f"/tmp/{name}/receipt.json",
        "--outputs",
        f"/tmp/{name}",
    )
    assert ctl("close", opened["session"])["session"]["ending"] == "closed"
    assert guest.run("stillmadectl", "session", "save", opened["session"]).returncode == 2


def connect(token, demo):
    """Goes past the TLS proxy, which is the public address once any test has used `site`."""
    public = urlsplit(token["page"])
    direct = token | {"page": f"http://127.0.0.1:{demo.port}/?{public.query}"}
    return Stream(direct, origin=f"{public.scheme}://{public.netloc}").greet()


def editor(session, demo):
    session.call("AcquireLease", actor="editor", seconds=900)
    return connect(session.token(seconds=900), demo).keep_reading()


def control(stream, key):
    stream.key(CONTROL, True)
    stream.type(key)
    stream.key(CONTROL, False)


def stroke(stream, *points):
    """With one point, this is a click."""
    for buttons, point in [(0, points[0]), *((1, it) for it in points), (0, points[-1])]:
        stream.point(buttons, *point)
        time.sleep(0.1)


def pixel(session, demo, x, y):
    """The display sends only what is asked for to a viewer who has just joined."""
    with connect(session.token("onlooker", "viewer"), demo) as stream:
        stream.send("BBHHHH", 3, False, x, y, 1, 1)
        assert stream.unpack("BxHHHHHi") == (0, 1, x, y, 1, 1, 0)
        return stream.read(3)


def kill_application(session):
    guest.check("kill", "-9", guest.pid_of("python3 /app"))
    session.wait_for("ended")


def test_veusz_keeps_half_typed_text_as_a_draft_and_in_the_recovery_point(place, demo):
    session = Session.open(place, package=seal_folder(EXAMPLES / "veusz"))
    notes, tree = (150, 452), (105, 182)
    with editor(session, demo) as stream:
        # Had a recovery point committed the field, Undo would go back only as far as that.
        stroke(stream, notes)
        for half in ("first half", ", second half"):
            stream.type(half)
            until(lambda: session.get()["atRisk"])
            session.await_protection()
        control(stream, "s")
        until(place.revision)
        assert b"Set('notes', 'first half, second half')" in place.files()["plot.vsz"]
        stroke(stream, tree)
        session.await_protection()
        control(stream, "z")
        control(stream, "s")
        until(lambda: len(place.history()) == 2)
        assert b"half" not in place.files()["plot.vsz"]

        stroke(stream, notes)
        stream.type("a draft")
        until(lambda: session.get()["atRisk"])
        session.await_protection()
        kill_application(session)
    assert b"Set('notes', 'a draft')" in place.files()["plot.vsz"]


def ink(document):
    """How many pixels are painted, over all layers but the background."""
    archive = zipfile.ZipFile(io.BytesIO(document))
    layers = [it for it in archive.namelist() if re.fullmatch(r"data/layer.*\.png", it)]
    return sum(sum(Image.open(archive.open(it)).getchannel("A").histogram()[1:]) for it in layers)


def test_mypaint_keeps_its_scratchpad_and_brushes_and_saves_before_it_quits(place, demo):
    package = seal_folder(EXAMPLES / "mypaint")
    session = Session.open(place, package=package)
    with editor(session, demo) as stream:
        stroke(stream, (200, 300), (500, 400))
        # These store the brush under a shortcut key, and show the scratchpad.
        control(stream, "1k")
        until(lambda: pixel(session, demo, 1150, 200) == WHITE)

        def has_scratched():
            """The scratchpad ignores a stroke while it is still being laid out."""
            stroke(stream, (1100, 200), (1150, 200), (1200, 200))
            return pixel(session, demo, 1150, 200) != WHITE

        until(has_scratched)
        session.await_protection()
        control(stream, "q")
        assert session.wait_for("ended")["ending"] == "quit"
    first = place.files()
    assert ink(first["painting.ora"]) > 300 and ink(first["assets/scratchpad.ora"]) > 100

    Session.open(place, package=package).call("CloseSession")
    assert len(place.history()) == 2
    for path in ("painting.ora", "assets/scratchpad.ora"):
        assert ink(place.files()[path]) == ink(first[path])
    with tarfile.open(fileobj=io.BytesIO(place.files()["assets/profile.tar"])) as profile:
        assert json.load(profile.extractfile("./brushes/context01.myb"))["settings"]


def walk_the_menus(place, name, files=None):
    """The effects of each action, as the program of that name in menu_walks reports them."""
    manifest = json.loads((EXAMPLES / name / "stillmade.json").read_bytes())
    sources = {path: (EXAMPLES / name / path).read_bytes() for path in manifest["files"]}
    sources["walk.py"] = (TESTS / f"support/menu_walks/{name}.py").read_bytes()
    manifest["files"], manifest["session"]["command"] = list(sources), ["python3", "/app/walk.py"]
    package = call("SealPackage", manifest=manifest, files=inline(sources))["package"]
    if files:
        place.put(package, files)
    session = Session.open(place, package=package)

    def printed(stream):
        with Connection() as connection:
            connection.send("Follow", {"execution": session.id}, more=True)
            return connection.receive()["parameters"][stream] or ""

    def has_finished():
        time.sleep(1)
        return "WALKED\n" in printed("stdout") or session.get()["state"] == "ended"

    until(has_finished, 280, lambda: printed("stdout")[-500:] + printed("stderr"))
    assert "WALKED\n" in printed("stdout"), printed("stdout")[-500:] + printed("stderr")
    lines = [it for it in printed("stdout").splitlines() if it.startswith("ACTION ")]
    return dict(json.loads(it.removeprefix("ACTION ")) for it in lines)


def test_no_action_of_veusz_loses_work(place):
    plot = PLOT.replace("été", "page1").encode()
    effects = walk_the_menus(place, "veusz", {"plot.vsz": plot})
    assert {"help.tutorial", "data.reload", "edit.undo"} < effects.keys() and len(effects) > 120
    assert {action: it for action, it in effects.items() if it} == {
        "file.save": ["saves"],
        "file.quit": ["closes"],
        "close button": ["closes"],
    }


@pytest.mark.soak
def test_no_action_of_mypaint_loses_work(place):
    effects = walk_the_menus(place, "mypaint")
    assert {"Reload", "ScratchRevert", "MergeLayerDown"} < effects.keys() and len(effects) > 220
    assert {action: it for action, it in effects.items() if it} == {
        "Save": ["saves"],
        "ScratchSaveNow": ["saves"],
        "Quit": ["closes"],
        "close button": ["closes"],
        # The walk chooses Quit in the dialog that reports the crash.
        "CrashProgram": ["closes"],
        "ScratchNew": ["clears the scratchpad"],
    }


@pytest.mark.soak
def test_a_large_canvas_is_saved_and_a_stroke_on_it_is_saved_quickly(place, demo):
    noise = Image.frombytes("RGB", (500, 375), os.urandom(500 * 375 * 3))
    noise.resize((4000, 3000), Image.BICUBIC).save(file := io.BytesIO(), "PNG", compress_level=1)
    package = seal_folder(EXAMPLES / "mypaint")
    # This is how a large painting has always been stored.
    files = inline({"painting.ora": b"assets/painting.ora"})
    files.append({"path": "assets/painting.ora", "blob": upload(openraster(file.getvalue()))})
    place.call("ImportRevision", package=package, files=files)
    session = Session.submit(place, package)
    session.wait_for("running")

    def seconds_to_save():
        start = time.monotonic()
        session.save()
        return time.monotonic() - start

    first = seconds_to_save()
    before = place.files()["assets/painting.ora"]
    with editor(session, demo) as stream:
        stroke(stream, (500, 300), (600, 320))
        until(lambda: session.get()["unsaved"])
        second = seconds_to_save()
    print(f"{len(before)} bytes; the first save took {first:.1f} s, and the second {second:.1f} s")
    old, new = (
        decoded(zipfile.ZipFile(io.BytesIO(it)).read("mergedimage.png"))
        for it in (before, place.files()["assets/painting.ora"])
    )
    left, top, right, bottom = ImageChops.difference(old, new).getbbox()
    assert min(new.size) >= 3000 and right - left < 1000 and bottom - top < 1000
    assert second < first


@pytest.mark.soak
def test_a_painting_that_outgrows_a_document_is_still_saved(place):
    noise = Image.frombytes("RGB", (1000, 1000), os.urandom(3_000_000))
    noise.save(file := io.BytesIO(), "PNG")
    (asset,) = decode(file.getvalue(), project=place.project)["assets"]
    app = seal_folder(EXAMPLES / "mypaint")
    Session.open(place, package=app, inputs={"picture": {"asset": asset["asset"]}}).call(
        "CloseSession"
    )
    assert len(place.files()["assets/painting.ora"]) > 4 << 20

    image = Session.open(place, package=app).export()["outputs"]["image"]
    assert count(decoded(download(image["sha256"])), "red") > 50_000


@pytest.mark.soak
def test_a_plot_that_outgrows_a_document_is_imported_and_saved(place):
    plot = PLOT + "ImportString('x(numeric)', '''\n" + "1.234567e+00\n" * 330_000 + "''')\n"
    guest.run("sh", "-c", "cat > /tmp/large.vsz", input=plot)
    folder, where = "/usr/share/stillmade/examples/veusz", ("--project", place.project)
    guest.check(
        "stillmadectl", "session", "open", folder, *where, "--import=plot.vsz=/tmp/large.vsz"
    )
    guest.check("stillmadectl", "session", "close", "--all")
    files = place.beside("Veusz").files()
    assert files["plot.vsz"] == b"assets/plot.vsz"
    assert b"ImportString" in files["assets/plot.vsz"]


@pytest.mark.soak
@pytest.mark.parametrize("name", APPLICATIONS)
def test_a_damaged_document_is_named_and_never_replaced(place, name):
    app, files = seal_folder(EXAMPLES / name.lower()), {APPLICATIONS[name][0]: b"Add(("}
    place.call("ImportRevision", package=app, files=inline(files))
    session = Session.open(place, package=app)
    assert "could not open" in refusal(session.save).parameters["reason"]
    call("Cancel", execution=session.id)

    where = ("--project", place.project, "--placement", place.placement)
    document = f"--import={APPLICATIONS[name][0]}=/usr/bin/true"
    folder = f"/usr/share/stillmade/examples/{name.lower()}"
    assert guest.run("stillmadectl", "session", "open", folder, *where, document).returncode == 1
    assert place.files() == files
