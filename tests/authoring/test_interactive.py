"""Drawing, a GTK image editor, from its source to an admitted package. No runtime has it."""

import json
import shutil
import time
from pathlib import Path

import pytest

from builds import predicate
from candidates import (
    admitted,
    author,
    causes,
    example_plan,
    failed_gate,
    missing,
    outcome,
    verdicts,
)
from host import Placement, chunk, download, png
from provider import after, inspect, propose
from sessions import Session, Stream
from worker import SHARE, call, check, ctl, ctl_json, restart, run, until, write

DRAWING, RUNTIME = SHARE / "drawing", "desktop-apps"
STROKES = [[(300, 200), (400, 260), (500, 220)], [(300, 400), (420, 340), (600, 420)]]
CONTROL = 0xFFE3


def plan(old="", new=""):
    written = example_plan("drawing") | {"runtime": RUNTIME}
    assert old in written["files"][0]["text"]
    written["files"][0]["text"] = written["files"][0]["text"].replace(old, new, 1)
    return written


def draw(stream, stroke):
    for buttons, point in [(0, stroke[0]), *((1, it) for it in stroke), (0, stroke[-1])]:
        stream.point(buttons, *point)
        time.sleep(0.3)
    stream.corner()


def record(draft, stroke, file):
    """As a person does, in a session that goes on from the last."""
    opened = ctl_json("session", "open", draft, "--development", "--record", "--actor", "editor")[1]
    session = Session(None, opened["session"])
    with Stream(session.token()).greet() as stream:
        time.sleep(1)
        draw(stream, stroke)
        assert any(it.get("recording") for it in stream.news)
    check("stillmadectl", "session", "recording", session.id, "--out", file)
    check("stillmadectl", "session", "close", session.id)


def save_without_adapter(draft, folder):
    """Drawing by itself, with the same strokes and its own Save. Returns the file after each."""
    check("stillmadectl", "package", "export", draft, "--out", folder)
    manifest = json.loads((folder / "stillmade.json").read_text())
    (folder / "drawing_adapter.py").unlink()
    header = chunk(b"IHDR", (1000).to_bytes(4) + (600).to_bytes(4) + bytes([8, 6, 0, 0, 0]))
    white = png(1000, 600, (b"\0" + b"\xff" * 4000) * 600)
    (folder / "white.png").write_bytes(white[:8] + header + white[8 + len(header) :])
    manifest["files"] = sorted({*manifest["files"], "white.png"} - {"drawing_adapter.py"})
    script = """glib-compile-schemas --targetdir=/tmp /app/share/glib-2.0/schemas
    cat /app/white.png > own.png; exec drawing own.png"""
    manifest["session"]["command"][-2:] = ["sh", "-ec", script]
    write(folder, {"stillmade.json": json.dumps(manifest)})
    session = Session.submit(Placement.new(), ctl_json("package", "status", folder)[1]["package"])
    session.wait_for("starting")
    saved = []
    with session.editor() as stream:
        until(lambda: stream.corner() > 100)
        own = Path("/proc", check("pgrep", "--exact", "drawing").strip(), "root/work/own.png")
        time.sleep(3)
        for stroke in STROKES:
            before = own.read_bytes()
            draw(stream, stroke)
            stream.key(CONTROL, True)
            stream.type("s")
            stream.key(CONTROL, False)
            until(lambda: before != (now := own.read_bytes()) and now.endswith(b"IEND\xaeB`\x82"))  # noqa: B023
            saved.append(own.read_bytes())
            time.sleep(1)
    call("Cancel", execution=session.id)
    return saved


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    """The first test fills this folder, and the others review against it."""
    return tmp_path_factory.mktemp("evidence")


def test_drawing_waits_for_its_runtime_is_repaired_recorded_and_admitted(
    provider, evidence, tmp_path
):
    good, schema = plan(), "data/com.github.maoschanz.drawing.gschema.xml"
    misspelt = [{"name": "enable-translation", "value": "true"}, *good["build"]["definitions"]]
    provider.reset(
        inspect("src/saving_manager.py", schema),
        propose(good | {"build": good["build"] | {"definitions": misspelt}}),
        after('Unknown options: "enable-translation"', propose(good)),
    )
    options = ["--account", "gui", "--max-spend", "1", "--runtime", RUNTIME]
    status, details = ctl_json("author", DRAWING, *options)
    candidate = details["candidate"]["candidate"]
    assert (status, details["candidate"]["state"]) == (1, "waiting"), missing(details)
    assert causes(details) == ["missing-runtime"]
    hooks = provider.heard[0].brief["likelyHooks"]["lines"]
    assert {"kind": "save", "symbol": "save_current_image"}.items() <= next(
        it for it in hooks if it["path"] == "src/saving_manager.py"
    ).items()

    restart()
    assert outcome(candidate, "waiting")["candidate"]["state"] == "waiting"
    shutil.copy(SHARE / f"{RUNTIME}.pem", "/etc/stillmade/runtime-keys")
    check("stillmadectl", "runtime", "install", SHARE / f"{RUNTIME}-amd64.runtime")
    status, details = ctl_json("author", "show", "--follow", candidate)
    assert (status, set(causes(details))) == (1, {"gate-lacking"}), missing(details)
    assert "recording of an edit" in missing(details) and len(provider.heard) == 3
    absent = ["sh", "-c", "! command -v drawing && ! ls /usr/share/drawing"]
    check("stillmadectl", "exec", "--runtime", RUNTIME, "--", *absent)

    draft, cases = details["candidate"]["package"], []
    for index, expected in enumerate(save_without_adapter(draft, tmp_path / "alone")):
        record(draft, STROKES[index], evidence / f"edit {index}.json")
        write(evidence, {f"{index}.png": expected})
        cases.append({"recording": f"edit {index}.json", "outputFiles": {"image": f"{index}.png"}})
    method = "Drawing was started alone, given the same strokes, and saved with Ctrl+S"
    known = {"formatVersion": 1, "method": method, "cases": cases}
    write(evidence, {"baseline.json": json.dumps(known)})

    options = ["--baseline", evidence / "baseline.json"]
    digest = admitted(ctl_json("author", "resume", candidate, *options)[1])
    report = predicate({"receipt": call("GetPackage", package=digest)["review"]})["review"]
    assert set(verdicts(report).values()) == {"passed"} and report["method"] == method
    assert "the plan's feature drawing, as far as png can show it" in report["exercised"]
    assert "the plan's feature filters" in report["notExercised"]

    scope = ["--project", "studio", "--placement", "sketch"]
    check("stillmadectl", "package", "install", digest, *scope)
    session = Session(None, ctl_json("session", "open", digest, *scope)[1]["session"])
    exported = session.export()
    assert (exported["outputs"]["image"]["width"], predicate(exported)["development"]) == (
        1000,
        False,
    )
    assert download(exported["outputs"]["image"]["sha256"]).startswith(b"\x89PNG")
    assert "without recording" in ctl("session", "recording", session.id, "--out", "r").stderr
    check("stillmadectl", "session", "close", session.id)


def drawn_candidate():
    return next(it for it in call("ListCandidates")["candidates"] if it["account"] == "gui")


SAVE = 'return write(payload["documentPaths"][0])'
EXPORT = 'return write(payload["outputFiles"][0]["path"])'
START = 'runpy.run_path(PROGRAM, run_name="__main__")'
IMITATION = f"""import gi
gi.require_version("Gtk", "3.0")
from gi.repository import Gtk
imitation = Gtk.Window()
imitation.show_all()
window = lambda: imitation
write = lambda path: bool(Path("/work", path).write_bytes({png()!r}))
Gtk.main()"""
OLD_FILE = """old = Path("/tmp/old.png")
    if not old.exists() and write("../tmp/old.png") is False:
        return False
    return bool(shutil.copyfile(old, "/work/drawing.png"))"""
FIXED_IMAGE = (
    f'return bool(Path("/work", payload["outputFiles"][0]["path"]).write_bytes({png()!r}))'
)
# It passes a first look, as an adapter does that saves once and then only says so.
SAVES_ONCE = f'return Path("/work/drawing.png").exists() or {SAVE.removeprefix("return ")}'


@pytest.mark.parametrize(
    ("old", "new", "gate", "detail"),
    [
        pytest.param(START, IMITATION, "original", "not running", id="never starts it"),
        pytest.param(SAVE, OLD_FILE, "edit", "did not change the saved", id="copies an old file"),
        pytest.param(EXPORT, FIXED_IMAGE, "outputs", "did not change", id="writes a fixed image"),
        pytest.param(SAVE, "return True", "edit", "output-missing", id="never saves"),
        pytest.param(
            *(SAVE, SAVES_ONCE, "edit", "output-stale"), id="saves once", marks=pytest.mark.soak
        ),
        pytest.param(
            *("if SAVED.exists()", "if False", "restore", "does not show"),
            id="ignores the saved state",
            marks=pytest.mark.soak,
        ),
    ],
)
def test_review_rejects_an_adapter_that(evidence, tmp_path, old, new, gate, detail):
    """Each is the admitted package, with a change to its adapter."""
    check("stillmadectl", "package", "export", drawn_candidate()["package"], "--out", tmp_path)
    write(tmp_path, {"drawing_adapter.py": plan(old, new)["files"][0]["text"]})
    status, review = ctl_json(
        "package", "review", tmp_path, "--baseline", evidence / "baseline.json"
    )
    name, found = failed_gate(review["report"])
    assert (status, name) == (1, gate) and detail in found, review["evidence"]
    assert run("stillmadectl", "session", "open", tmp_path).returncode == 2


@pytest.mark.soak
def test_a_start_up_file_counts_only_if_it_is_seen_to_load():
    written = plan()
    adapter = written["files"][0] | {"path": "startup.py"}
    written["files"] = [adapter, adapter | {"path": "launcher.py"}]
    written["launch"] |= {"command": ["python3", "/app/launcher.py"], "adapter": "startup.py"}
    written["launch"] |= {"loading": "startupFile", "hook": written["citations"][0]}
    details = author(drawn_candidate()["source"], plan=written)
    assert causes(details) == ["launch-failed"] and "not what gets loaded" in missing(details)
