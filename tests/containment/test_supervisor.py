"""The supervisor's verbs, called with the broker's account. It checks everything again."""

import hashlib
import json
import os
import tempfile
import uuid
from pathlib import Path

import pytest

from worker import (
    COMPUTE,
    DATA,
    base_runtime,
    check,
    discard_spares,
    gate_pid,
    main_pid,
    prepare,
    refusal,
    release,
    residue,
    supervisor_connection,
    until,
)


@pytest.fixture
def supervisor():
    with supervisor_connection() as connection:
        yield connection


@pytest.fixture
def file():
    with tempfile.TemporaryFile(buffering=0) as file:
        yield file


def entry(path, content, kind="file"):
    digest = hashlib.sha256(content).hexdigest()
    return dict(executable=False, kind=kind, length=len(content), path=path, sha256=digest)


def stage(supervisor, file, entries, tree=None):
    inventory = json.dumps({"entries": entries, "formatVersion": 1}, separators=(",", ":"))
    tree = tree or hashlib.sha256(inventory.encode()).hexdigest()
    parameters = {"mount": "app", "tree": tree, "entries": entries, "last": True}
    return supervisor.call("Stage", [file.fileno()], **parameters)


def test_each_verb_is_refused_outside_its_phase(supervisor, file):
    capture = ("Capture", [file.fileno()])
    assert refusal(release, supervisor, "true").name == "OutOfOrder"
    assert refusal(prepare, supervisor, "linux-native-offline/2").name == "InvalidRequest"
    assert residue() == []
    prepare(supervisor)
    assert refusal(prepare, supervisor).name == "OutOfOrder"
    assert refusal(supervisor.call, *capture, files=[]).name == "OutOfOrder"
    assert refusal(release, supervisor, "true", timeoutSeconds=61)
    release(supervisor, "true")
    assert refusal(release, supervisor, "true").name == "OutOfOrder"
    assert refusal(stage, supervisor, file, []).name == "OutOfOrder"
    assert supervisor.call("Wait")["ending"] == {"cause": "exited", "code": 0, "detail": None}
    supervisor.call("Stop")
    assert residue() == []


def test_a_bad_call_is_refused_and_changes_nothing(supervisor, file, tmp_path):
    def machine():
        units = check("systemctl", "list-units", "--all", "--plain", "--no-legend")
        mounts = Path("/proc/1/mountinfo").read_text()
        return units, mounts, sorted(DATA.rglob("*")), main_pid("supervisor"), file.tell()

    def assert_refused(method, good, changes):
        discard_spares()
        before = machine()
        for change in changes:
            error = refusal(supervisor.call, method, **{**good, **change})
            assert (error.name, machine()) == ("InvalidRequest", before), change

    paths = ["/etc/passwd", "../x", "a/../../x", "", ".", "a//b", "a\0b", "x" * 3000]
    good = {"execution": str(uuid.uuid4()), "profile": COMPUTE, "runtime": base_runtime()}
    assert_refused(
        "Prepare",
        good,
        [
            *({"profile": name} for name in ("", "../" + COMPUTE, COMPUTE.upper())),
            *({"runtime": name} for name in ("/", "base", "../" * 9 + "etc", "0" * 64)),
            *({"ceilings": it} for it in ({"memoryMib": 513}, {"tasks": 0}, {"swapMib": 1})),
            {"execution": "x\nUser=root"},
            {"properties": {"User": "root"}},
            {"uid": 0},
        ],
    )
    supervisor.call("Prepare", **good)

    folder, device = os.open(tmp_path, os.O_RDONLY), os.open("/dev/zero", os.O_RDWR)
    others = [[], [folder], [device], [supervisor.socket.fileno()], [file.fileno()] * 2]
    descriptors = [{"descriptors": it} for it in others]
    assert_refused(
        "Stage",
        {
            "descriptors": [file.fileno()],
            "mount": "app",
            "tree": "0" * 64,
            "entries": [],
            "last": True,
        },
        [
            *descriptors,
            *({"entries": [entry(path, b"")]} for path in paths),
            {"entries": [entry("device", b"", "device")]},
            {"mount": "/etc"},
            {"tree": "../fences"},
        ],
    )
    commands = [[], [{"arguments": []}], [{"arguments": ["a\0b"]}]]
    assert_refused(
        "Release",
        {"commands": [{"arguments": ["true"]}]},
        [*({"commands": it} for it in commands), {"timeoutSeconds": 0}, {"environment": {}}],
    )
    release(supervisor, "sh", "-c", "echo whole > out")
    supervisor.call("Wait")
    good = {"descriptors": [file.fileno()], "files": [{"path": "out"}]}
    assert_refused("Capture", good, [*descriptors, *({"files": [{"path": it}]} for it in paths)])
    assert supervisor.call("Capture", **good)["files"][0]["length"] == 6
    os.close(folder)
    os.close(device)


def test_staging_refuses_what_does_not_match_or_would_escape(supervisor, file, tmp_path):
    target = str(tmp_path).encode()
    file.write(target + b"x")
    prepare(supervisor)
    staged = set((DATA / "cache/staged").iterdir())
    for entries, tree, error in [
        ([entry("a", b"?" * len(target))], None, "TreeMismatch"),
        ([entry("a", target + b"xx")], None, "TreeMismatch"),
        ([entry("a", target)], "0" * 64, "TreeMismatch"),
        ([entry("../a", target)], None, "InvalidRequest"),
        ([entry("x", target, "link"), entry("x/config", b"x")], None, "InvalidRequest"),
    ]:
        assert refusal(stage, supervisor, file, entries, tree).name == error
    reader, writer = os.pipe()
    with open(reader) as pipe, open(writer, "w"), open("/proc/self/comm") as proc:
        for other in (pipe, proc):
            assert refusal(stage, supervisor, other, []).name == "InvalidRequest"
    assert (list(tmp_path.iterdir()), set((DATA / "cache/staged").iterdir())) == ([], staged)


def test_the_sender_cannot_change_a_tree_once_it_is_staged(supervisor, file):
    content = os.urandom(16)
    file.write(content)
    prepare(supervisor)
    assert stage(supervisor, file, [entry("a", content)]) == {"staged": True}
    os.pwrite(file.fileno(), b"changed", 0)
    release(supervisor, "sleep", "600")
    assert Path(f"/proc/{gate_pid()}/root/app/a").read_bytes() == content


def test_a_capture_freezes_the_run_until_that_capture_is_resumed(supervisor, file):
    prepare(supervisor)
    release(supervisor, "sh", "-c", "while :; do echo >> log; done")
    log = Path(f"/proc/{gate_pid()}/root/work/log")
    until(log.exists)
    captured = supervisor.call("Capture", [file.fileno()], files=[{"path": "log"}])
    (copy,) = captured["files"]
    file.seek(0)
    assert hashlib.sha256(file.read()).hexdigest() == copy["sha256"]
    other = "00000000-0000-4000-8000-000000000000"
    assert refusal(supervisor.call, "Resume", capture=other).name == "InvalidRequest"
    assert log.stat().st_size == copy["length"]
    supervisor.call("Resume", capture=captured["capture"])
    until(lambda: log.stat().st_size > copy["length"])


def test_the_deadline_holds_when_nobody_waits(supervisor):
    prepare(supervisor)
    release(supervisor, "sleep", "600", timeoutSeconds=1)
    gate = Path(f"/proc/{gate_pid()}")
    until(lambda: not gate.exists())
    assert supervisor.call("Wait")["ending"]["cause"] == "wall"
