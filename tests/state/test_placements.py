"""A placement's state: saved, reopened, returned to, copied, migrated and deleted."""

import hashlib
import json
import os

import pytest

from host import APPEND, STATE, WAIT, Placement, inline, operation, package, seal_package, upload
from releases import install
from worker import (
    base_runtime,
    call,
    check,
    ctl,
    ctl_json,
    gate_pid,
    job_slices,
    let_go,
    refusal,
    restart,
    result,
    statement,
    stdout,
    supervisor_trace,
    until,
    verdict,
)


def test_the_whole_lifecycle_saves_and_reopens(place):
    ports = {"word": {"type": "text"}}
    app = package(f"{APPEND}; cat /inputs/request.json", inputs=ports)
    assert place.open(app)["migration"] is None
    terms = place.call("ApplyInputs", inputs={"word": "é"})["terms"]
    assert terms == place.call("Prepare", run={"package": app, "inputs": {"word": "é"}})["terms"]
    approval = {"actor": "editor", "grant": place.approve(terms)}
    identities = {"package": app, "runtime": base_runtime(), "profile": terms["profile"]}

    def execute():
        fields = {"revision": place.revision(), "identities": identities, **approval}
        return result(place.call("Execute", **fields)["execution"])

    first = execute()
    assert json.loads(stdout(first))["restored"] is None
    place.call("Dispose")
    assert refusal(execute).name == "PlacementChanged"
    restart()
    place.open(app)
    second = execute()
    request = json.loads(stdout(second))
    assert (request["inputs"], request["restored"]) == ({"word": "é"}, {"schemaVersion": 1})
    assert place.files() == {"doc": b"line\nline\n"}

    before, after = place.history()
    assert (before, after, after["parent"]) == (
        first["revision"],
        second["revision"],
        before["revision"],
    )
    signed = statement(second)["predicate"]
    assert (signed["stateBefore"], signed["stateAfter"]) == (before["state"], after["state"])
    assert {**vars(place), **approval}.items() <= signed.items()
    for field in ("package", "source", "build", "runtime"):
        error = refusal(place.call, "Execute", identities={field: "0" * 64}, **approval)
        assert (error.name, error.parameters["field"]) == ("IdentityMismatch", field)


def test_two_placements_never_see_each_other(place):
    app = package("find /restore /work -type f -exec cat {} +; head -c 8 /dev/urandom | od > doc")
    others = [place.beside("scene/2"), Placement.new()]
    for each in (place, *others):
        assert stdout(each.run(app)) == ""
    for each in (place, *others):
        own = each.files()["doc"].decode()
        assert stdout(each.run(app)) == own
    for other in others:
        assert refusal(other.files, place.revision()).name == "NotFound"
        foreign = {"revision": other.revision(), "to": place.revision()}
        assert refusal(other.call, "Restore", **foreign).name == "NotFound"


def test_restored_state_is_read_only_and_an_operation_need_not_save(place):
    attempts = "echo x >> /restore/doc || rm /restore/doc || chmod 777 /restore || echo refused"
    app = package(attempts, savesState=False)
    saved = place.put(app, {"doc": "kept"})
    ended = place.run(app)
    assert (stdout(ended), ended["revision"]) == ("refused\n", None)
    assert (place.history(), place.files()) == ([saved], {"doc": b"kept"})


def test_assets_carry_over_beyond_what_scratch_holds(place):
    large = {f"media/clip {n}.bin": upload(bytes([n]) * (50 << 20)) for n in range(2)}
    script = """cp /restore/doc doc; mkdir -p media/é; echo new > media/é/new; echo 2 > media/old
    cd /restore/media; wc -c clip*; echo '{"removeAssets": ["media/gone"]}' > /work/result.json"""
    app, files = package(script), inline({"doc": "d", "media/old": "1", "media/gone": ""})
    files += [{"path": path, "blob": blob} for path, blob in large.items()]
    place.call("ImportRevision", package=app, files=files)
    assert f"{100 << 20} total" in stdout(place.run(app))
    listed = place.call("GetRevision", revision=place.revision())["files"]
    small = {"doc": b"d", "media/old": b"2\n", "media/é/new": b"new\n"}
    expected = {path: hashlib.sha256(content).hexdigest() for path, content in small.items()}
    assert {file["path"]: file["sha256"] for file in listed} == expected | large
    assert verdict(place.run(app)) == ("failed", "state-invalid")
    call("DeleteProject", project=place.project)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo > a", "output-missing"),
        ("echo > a; ln -s /restore/b b", "output-link"),
        ("head -c 3M /dev/zero | tee a > b", "state-invalid"),
        ("touch a; head -c 5M /dev/zero > b", "output-too-large"),
        ("touch a b; mkdir media; mkfifo media/pipe", "output-not-regular"),
        ("touch a b; mkdir media; touch media/$(printf '\\351')", "output-bad-name"),
        ("touch a b; mkdir media; cd media; seq 10001 | xargs touch", "output-too-many"),
        ("touch a b; exit 1", "exit-status"),
    ],
)
def test_a_state_that_breaks_a_rule_leaves_the_earlier_one(place, script, cause):
    app = package(script, state={**STATE, "documents": ["a", "b"]})
    saved = place.put(app, {"a": "1", "b": "2"})
    assert verdict(place.run(app)) == ("failed", cause)
    assert (place.history(), place.files()) == ([saved], {"a": b"1", "b": b"2"})


def test_an_import_keeps_its_bytes_and_the_limits(place):
    app, windows = package(APPEND), "\ufeffé\r\n".encode()
    for files, words in [
        ({}, "missing"),
        ({"doc": "", "other": ""}, "neither"),
        ({"doc": "", "media/a": "", "media/a/b": ""}, "both a file and a folder"),
    ]:
        assert words in refusal(place.put, app, files).parameters["reason"]
    large = [{"path": "doc", "blob": upload(bytes((4 << 20) + 1))}]
    assert "4194304" in str(refusal(place.call, "ImportRevision", package=app, files=large))
    nine = {**STATE, "documents": list("abcdefghi")}
    assert refusal(package, "true", state=nine).parameters["field"] == "manifest.state.documents"
    assert refusal(place.get).name == "NotFound"
    place.put(app, {"doc": windows})
    assert refusal(place.put, app, {"doc": ""}, revision=None).name == "StaleRevision"
    place.run(app)
    assert place.files() == {"doc": windows + b"line\n"}


def test_returning_copying_and_deleting(place):
    app = package(APPEND)
    first, second = (place.run(app)["revision"]["revision"] for _ in range(2))
    assert refusal(place.call, "Restore", revision=first, to=first).parameters["current"] == second
    third = place.call("Restore", revision=second, to=first)["revision"]
    assert (third["number"], third["origin"], place.files()) == (3, "restore", {"doc": b"line\n"})

    copy = Placement.new()
    place.call("CopyPlacement", revision=second, toProject=copy.project, toPlacement=copy.placement)
    assert refusal(place.call, "CopyPlacement", toPlacement=place.placement)
    assert refusal(place.call, "DeleteRevision", revision=third["revision"])
    place.call("DeleteRevision", revision=second)
    assert [it["number"] for it in place.history()] == [1, 3]
    place.call("DeletePlacement")
    assert call("ListPlacements", project=place.project) == {"placements": []}
    assert call("GetProject", project=place.project)["project"]["storedBytes"] == 0
    call("DeleteProject", project=place.project)
    assert place.project not in [it["project"] for it in call("ListProjects")["projects"]]
    check("stillmadectl", "gc", "--keep-results=0", "--keep-uploads=0")
    copy.run(app)
    assert copy.files() == {"doc": b"line\n" * 3}


def test_a_migration_is_an_ordinary_job_that_makes_a_revision(place):
    old, state = package(APPEND), {"schemaVersion": 2, "documents": ["new"]}
    edit = operation("cp /restore/new .")
    migrate = operation("tr a-z A-Z < /restore/doc > new", migratesFrom=[1])
    new = seal_package({"edit": edit, "migrate": migrate}, state)
    before = place.run(old)["revision"]
    for stranger in (seal_package({"edit": edit}, state), seal_package({"edit": edit}, name="x")):
        assert refusal(place.call, "Open", package=stranger).name == "StateMismatch"
    assert place.open(new)["migration"] == "migrate"
    assert "run migrate first" in str(refusal(place.run, new, operation="edit"))
    after = place.run(new, operation="migrate")["revision"]
    assert (after["origin"], after["schemaVersion"]) == ("migration", 2)
    stdout(place.run(new, operation="edit"))
    assert (place.files(), place.files(before["revision"])) == (
        {"new": b"LINE\n"},
        {"doc": b"line\n"},
    )
    assert refusal(place.run, new, operation="migrate").name == "StateMismatch"
    assert refusal(place.run, old).name == "StateMismatch"

    imported = place.beside("imported")
    imported.put(new, {"doc": "old"}, schemaVersion=1)
    imported.run(new, operation="migrate")
    assert imported.files() == {"new": b"OLD"}


def test_state_stays_with_its_runtime_until_it_is_migrated(place):
    first = install("moving")
    operations = {"edit": operation(APPEND), "rebind": operation(APPEND, migratesFrom=[1])}
    app = seal_package(operations, runtime="moving")
    place.run(app, operation="edit")
    other = install("moving")
    assert place.run(app, operation="edit")["revision"]["runtime"] == first != other
    pinned = seal_package({"edit": operation(APPEND)}, runtime=other)
    assert "bound to runtime" in str(refusal(place.run, pinned))
    assert place.run(app, operation="rebind")["revision"]["runtime"] == other
    assert place.run(pinned)["revision"]["runtime"] == other


def test_a_checkpoint_saves_a_running_job_which_then_goes_on(place):
    app = package(
        f"echo draft > doc; {WAIT}; rm doc go; {WAIT}; echo final > doc", checkpoints=True
    )
    execution = place.start(app)
    assert place.get()["lease"] == execution
    taken = call("Checkpoint", execution=execution)
    assert (taken["revision"]["origin"], place.files()) == ("checkpoint", {"doc": b"draft\n"})
    assert statement(taken)["predicate"]["checkpointOf"] == execution
    (cgroup,) = job_slices()
    assert "frozen 0" in (cgroup / "cgroup.events").read_text()

    let_go()
    until(lambda: not os.path.exists(f"/proc/{gate_pid()}/root/work/go"))
    assert refusal(call, "Checkpoint", execution=execution).parameters["cause"] == "output-missing"
    let_go()
    assert result(execution)["revision"]["parent"] == taken["revision"]["revision"]
    assert refusal(call, "Checkpoint", execution=execution).parameters["cause"] == "not-running"

    plain = place.start(package(f"{APPEND}; {WAIT}"))
    assert refusal(call, "Checkpoint", execution=plain).parameters["cause"] == "not-declared"
    call("Cancel", execution=plain)
    assert place.files() == {"doc": b"final\n"}


def test_a_job_that_has_printed_takes_a_checkpoint(place, tmp_path):
    """The delay lets its output overtake the supervisor's reply to Release."""
    app = package(f"echo draft > doc; {WAIT}", checkpoints=True)
    with supervisor_trace("sendmsg", tmp_path / "calls", "--inject=sendmsg:delay_enter=200ms"):
        execution = place.start(app)
        try:
            call("Checkpoint", execution=execution)
        finally:
            call("Cancel", execution=execution)
    assert place.files() == {"doc": b"draft\n"}


def test_a_job_that_is_being_staged_takes_no_checkpoint(place, tmp_path):
    """Only staging dates files, and it must copy a tree that it has not seen."""
    app = package("echo final > doc", app={"new": os.urandom(9).hex()}, checkpoints=True)
    calls = tmp_path / "calls"
    with supervisor_trace("utimensat", calls, "--inject=utimensat:delay_enter=20s:when=1"):
        execution = place.submit(app)
        until(lambda: "utimensat" in calls.read_text())
        refused = refusal(call, "Checkpoint", execution=execution)
        state = call("GetJob", execution=execution)["job"]["state"]
    assert result(execution)["outcome"] == "succeeded"
    assert (refused.parameters["cause"], state) == ("not-running", "running")


def test_the_example_keeps_its_palette_from_the_command_line(tmp_path):
    example = "/usr/share/stillmade/examples/palette"
    scope = ["--project", "Thé $HOME", "--placement", "a b"]
    assert "--placement" in ctl("run", example, "--input=colour=ff0000").stderr
    for count, colour in enumerate(["ff0000", "#00FF00"], 1):
        status, ended = ctl_json(
            "run", example, *scope, f"--input=colour={colour}", "--out", tmp_path
        )
        assert (status, ended["outputs"]["count"]) == (0, count)
    assert "64 by 32" in check("stillmadectl", "media", "check", tmp_path / "strip.png")
    check("stillmadectl", "receipt", "verify", tmp_path / "receipt.json", "--outputs", tmp_path)
    grant = call("GetGrant", grant=statement(ended)["predicate"]["grant"])["grant"]
    assert grant["revokedAt"]
