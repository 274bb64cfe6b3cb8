"""Veusz and MyPaint, edited with a real browser's mouse and keyboard, in a frame behind TLS."""

import io
import json
import os
import zipfile

import pytest
from PIL import Image
from playwright.sync_api import expect

import guest
from browsing import EXAMPLES, count, decoded, new_context
from host import decode, download, encode, inline, seal_package
from sessions import Session, seal_folder
from worker import call, refusal, statement, stdout, until

HEX = {"red": "#ff0000", "green": "#00c000"}
MANY = 1500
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
    place, work = person.place, f"/proc/{guest.pid_of('python3 /app')}/root/work"
    assert count(person.screen(), "red") < MANY
    edit(person, "red")
    for shortcut in ("Control+n", "Control+o", "Control+q", "F5"):
        person.keyboard.press(shortcut)
    until(lambda: count(person.screen(), "red") > MANY)
    person.sees("saved", "Unsaved changes")
    assert (guest.check("ls", "-A", work), place.revision()) == ("", None)
    person.press("Save") if name == "Veusz" else person.keyboard.press("Control+s")
    person.sees("saved", "Saved as revision 1")
    first, saved = person.session.id, place.files()[document]

    # Nothing else is saved, so the next session has only that revision to show.
    call("Cancel", execution=first)
    person.sees("curtain", "Revision 1 is kept")
    (asset,) = decode(picture("blue"), project=place.project)["assets"]
    place.call("ApplyInputs", inputs={"picture": {"asset": asset["asset"]}})
    person.press("Open again")
    person.ready()
    assert person.session.id != first
    until(lambda: count(person.screen(), "red") > MANY)
    assert count(person.screen(), "green") < MANY
    edit(person, "green")
    until(lambda: count(person.screen(), "green") > MANY)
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

    person.session.call("CloseSession")
    person.sees("curtain", "Your work is saved")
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
