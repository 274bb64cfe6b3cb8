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
    unfinished_baseline,
    verdicts,
)
from host import download, png
from provider import after, inspect, propose
from sessions import Session, Stream
from worker import SHARE, call, check, ctl, ctl_json, restart, run, until, write

DRAWING, RUNTIME = SHARE / "drawing", "desktop-apps"
STROKES = [[(300, 200), (400, 260), (500, 220)], [(300, 400), (420, 340), (600, 420)]]
CONTROL, SHIFT, RETURN = 0xFFE3, 0xFFE1, 0xFF0D


def plan(old="", new=""):
    written = example_plan("drawing") | {"runtime": RUNTIME}
    assert old in written["files"][0]["text"]
    written["files"][0]["text"] = written["files"][0]["text"].replace(old, new, 1)
    return written


def install_runtime():
    key = Path("/etc/stillmade/runtime-keys", f"{RUNTIME}.pem")
    if not key.exists():
        shutil.copy(SHARE / key.name, key)
        check("stillmadectl", "runtime", "install", SHARE / f"{RUNTIME}-amd64.runtime")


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


def record_in_original(draft, folder):
    """As a person does: draws in Drawing alone, and saves each picture through its own dialog."""
    schemas = "glib-compile-schemas --targetdir=/tmp /app/share/glib-2.0/schemas"
    command = ["sh", "-ec", f"{schemas}; GSETTINGS_SCHEMA_DIR=/tmp exec drawing"]
    options = ["--original", "--actor", "editor", "--", *command]
    session = Session(None, ctl_json("session", "open", draft, *options)[1]["session"])
    with Stream(session.token()).greet() as stream:
        until(lambda: stream.corner() > 100)
        time.sleep(3)
        for index, stroke in enumerate(STROKES):
            draw(stream, stroke)
            for keys in ((CONTROL, SHIFT, ord("S")), (CONTROL, ord("a"))):
                for is_down in (True, False):
                    for key in keys:
                        stream.key(key, is_down)
                time.sleep(3)
            stream.type("/work/export.png")
            time.sleep(1)
            for is_down in (True, False):
                stream.key(RETURN, is_down)
            time.sleep(3)
            check("stillmadectl", "session", "export", session.id, "--out", folder / str(index))
    check("stillmadectl", "session", "close", session.id)


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    """The first test fills this folder, and the others review against it."""
    return tmp_path_factory.mktemp("evidence")


def test_drawing_waits_for_its_runtime_is_repaired_recorded_and_admitted(provider, evidence):
    good, schema = plan(), "data/com.github.maoschanz.drawing.gschema.xml"
    misspelt = [{"name": "enable-translation", "value": "true"}, *good["build"]["definitions"]]
    provider.reset(
        inspect("src/saving_manager.py", schema),
        propose(good | {"build": good["build"] | {"definitions": misspelt}}),
        after('Unknown options: "enable-translation"', propose(good)),
    )
    unfinished = write(
        evidence, {"none.json": json.dumps({"formatVersion": 1, **unfinished_baseline()})}
    )
    options = ["--account", "gui", "--max-spend", "1", "--runtime", RUNTIME]
    options += ["--baseline", unfinished / "none.json"]
    status, details = ctl_json("author", DRAWING, *options)
    candidate = details["candidate"]["candidate"]
    assert (status, details["candidate"]["state"]) == (1, "waiting"), missing(details)
    assert causes(details) == ["missing-runtime"]

    restart()
    assert outcome(candidate, "waiting")["candidate"]["state"] == "waiting"
    install_runtime()
    status, details = ctl_json("author", "show", "--follow", candidate)
    assert (status, set(causes(details))) == (1, {"gate-lacking"}), missing(details)
    assert "recording of an edit" in missing(details) and len(provider.heard) == 3
    absent = ["sh", "-c", "! command -v drawing && ! ls /usr/share/drawing"]
    check("stillmadectl", "exec", "--runtime", RUNTIME, "--", *absent)

    draft, cases = details["candidate"]["package"], []
    record_in_original(draft, evidence)
    for index, stroke in enumerate(STROKES):
        record(draft, stroke, evidence / f"edit {index}.json")
        expected = {"image": f"{index}/export.png"}
        cases.append({"recording": f"edit {index}.json", "outputFiles": expected})
    method = "Drawing was started alone, given the same strokes, and saved with Save As"
    known = {"formatVersion": 1, "method": method, "cases": cases}
    write(evidence, {"baseline.json": json.dumps(known)})

    options = ["--baseline", evidence / "baseline.json"]
    digest = admitted(ctl_json("author", "resume", candidate, *options)[1])
    report = predicate({"receipt": call("GetPackage", package=digest)["review"]})["review"]
    assert (verdicts(report)["restore"], report["method"]) == ("passed", method)
    assert "the plan's feature drawing, as far as png can show it" in report["exercised"]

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


STARTER = """import json, os, sys
heading = json.load(open("/inputs/request.json"))["inputs"]["heading"]
os.environ["FIRST_TEXT"] = heading[:{kept}]
os.execvp("python3", ["python3", "/app/editor.py", *sys.argv[1:]])
"""


@pytest.mark.parametrize("kept", [20, pytest.param(None, marks=pytest.mark.soak)])
def test_the_worker_edits_in_the_original_and_finds_out_whether_a_text_is_cut(tmp_path, kept):
    """The original is the sessions' fixture editor, which the generic adapter drives."""
    install_runtime()
    fixture = SHARE / "tests/sessions/qt_fixture/editor.py"
    files = {"editor.py": fixture.read_text(), "start.py": STARTER.format(kept=kept)}
    export = {"outputs": {"text": {"type": "text"}}, "files": [{"port": "text", "path": "a.txt"}]}
    inputs = {"heading": {"type": "text", "default": ""}}
    manifest = {
        "formatVersion": 1,
        "name": "editor",
        "runtime": RUNTIME,
        "profile": "linux-native-interactive-offline/1",
        "files": list(files),
        "state": {"schemaVersion": 1, "documents": ["note.txt"]},
        "session": {"command": ["python3", "/app/start.py"], "inputs": inputs, "adapter": {}},
        "exports": {"text": export},
    }
    package = write(tmp_path / "package", files | {"stillmade.json": json.dumps(manifest)})
    saving = [{"keys": "ctrl+shift+s"}, {"keys": "ctrl+a"}, {"type": "/work/a.txt\n"}]
    original = {"session": {"command": ["python3", "/app/editor.py"]}}
    original["operations"] = [{"id": "text", "gestures": saving}]
    edits = {f"{it}.json": [{"text": f"the {it} edit"}] for it in ("first", "second")}
    baseline = {"formatVersion": 1, "method": "A fixture", "program": ["/app/editor.py"]}
    baseline |= {"original": original, "cases": [{"recording": it} for it in edits]}
    texts = {name: json.dumps({"formatVersion": 1, "steps": it}) for name, it in edits.items()}
    write(tmp_path, texts | {"baseline.json": json.dumps(baseline)})

    reviewed = ctl_json("package", "review", package, "--baseline", tmp_path / "baseline.json")[1]
    assert "report" in reviewed, reviewed
    report = reviewed["report"]
    assert (report["resultsBy"], report["admitted"]) == ("worker", not kept), reviewed
    if kept:
        assert "ignores the end of a long value" in failed_gate(report)[1], reviewed


@pytest.mark.soak
def test_a_start_up_file_counts_only_if_it_is_seen_to_load():
    written = plan()
    adapter = written["files"][0] | {"path": "startup.py"}
    written["files"] = [adapter, adapter | {"path": "launcher.py"}]
    written["launch"] |= {"command": ["python3", "/app/launcher.py"], "adapter": "startup.py"}
    written["launch"] |= {"loading": "startupFile", "hook": written["citations"][0]}
    details = author(drawn_candidate()["source"], plan=written)
    assert causes(details) == ["launch-failed"] and "not what gets loaded" in missing(details)
