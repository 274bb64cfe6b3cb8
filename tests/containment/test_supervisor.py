"""The supervisor's verbs, called with the broker's account. It checks everything again."""

import hashlib
import json
import os
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from disk import full_disk
from worker import (
    COMPUTE,
    DATA,
    base_runtime,
    check,
    discard_spares,
    gate_pid,
    job_is_alive,
    job_slices,
    main_pid,
    prepare,
    refusal,
    release,
    residue,
    run,
    supervisor_connection,
    supervisor_trace,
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


def stage(supervisor, file, entries, tree=None, **changes):
    inventory = json.dumps({"entries": entries, "formatVersion": 1}, separators=(",", ":"))
    tree = tree or hashlib.sha256(inventory.encode()).hexdigest()
    parameters = {"mount": "app", "tree": tree, "entries": entries, "last": True, **changes}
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
    others = [[], [folder], [device], [supervisor.socket.fileno()], [file.fileno(), device]]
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


def test_a_layer_cannot_replace_a_mount_point(supervisor, file):
    file.write(b"/")
    prepare(supervisor)
    layers = set((DATA / "cache/layers").iterdir())
    for path in ("usr", "etc/passwd", "etc/group/a", "opt/a"):
        refused = refusal(stage, supervisor, file, [entry(path, b"/", "link")], mount="layer")
        assert "a layer cannot hold" in refused.parameters["reason"]
    assert set((DATA / "cache/layers").iterdir()) == layers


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
    # On one core, a job that was not frozen has yet to get its turn.
    time.sleep(0.5)
    assert log.stat().st_size == copy["length"]
    supervisor.call("Resume", capture=captured["capture"])
    until(lambda: log.stat().st_size > copy["length"])


def test_no_file_is_opened_before_the_kernel_confirms_the_freeze(supervisor, file, tmp_path):
    prepare(supervisor)
    release(supervisor, "sh", "-c", "echo > out; sleep 600")
    until(Path(f"/proc/{gate_pid()}/root/work/out").exists)
    with supervisor_trace("pread64,openat2", tmp_path / "calls"):
        supervisor.call("Capture", [file.fileno()], files=[{"path": "out"}])
    before, opening, _ = (tmp_path / "calls").read_text().partition('"out"')
    assert opening and "frozen 1" in before


def test_the_deadline_holds_when_nobody_waits(supervisor):
    prepare(supervisor)
    release(supervisor, "sleep", "600", timeoutSeconds=1)
    gate = Path(f"/proc/{gate_pid()}")
    until(lambda: not gate.exists())
    assert supervisor.call("Wait")["ending"]["cause"] == "wall"


def test_a_mount_takes_one_tree_and_a_tree_is_finished_first(supervisor, file):
    prepare(supervisor)
    assert stage(supervisor, file, [], os.urandom(32).hex(), last=False) == {"staged": False}
    assert refusal(stage, supervisor, file, [], mount="src").parameters["field"] == "tree"
    assert refusal(release, supervisor, "true").parameters == {"phase": "staging"}
    supervisor.call("Stop")
    prepare(supervisor)
    stage(supervisor, file, [])
    assert refusal(stage, supervisor, file, []).parameters["field"] == "mount"


def test_a_cached_tree_is_not_another_accounts(supervisor, file):
    file.write(content := os.urandom(16))
    for profile in (COMPUTE, "linux-decode-offline/1"):
        (role,) = prepare(supervisor, profile)["roles"]
        stage(supervisor, file, [entry("a", content)])
        release(supervisor, "sleep", "600")
        assert os.stat(f"/proc/{gate_pid()}/root/app/a").st_uid == role["uid"]
        supervisor.call("Stop")


def test_each_captured_file_has_a_descriptor_until_the_last_takes_the_rest(supervisor, file):
    prepare(supervisor)
    release(supervisor, "sh", "-ec", "for it in a b c; do printf $it > $it; done")
    assert supervisor.call("Wait")["ending"]["code"] == 0
    files = [{"path": "absent", "optional": True}, *({"path": it} for it in "abc")]
    with tempfile.TemporaryFile() as last:
        supervisor.call("Capture", [file.fileno(), last.fileno()], files=files)
        assert [os.pread(it.fileno(), 9, 0) for it in (file, last)] == [b"a", b"bc"]


def test_a_capture_keeps_to_its_count_its_period_and_its_mount(supervisor, file):
    def refused(*files):
        return refusal(supervisor.call, "Capture", [file.fileno()], files=files).parameters

    prepare(supervisor, "linux-cmake-offline/1")
    file.write(b"x")
    stage(supervisor, file, [entry("a", b"x")], mount="src")
    release(supervisor, "sh", "-ec", "touch out; mkdir many; cd many; touch $(seq 257)")
    assert supervisor.call("Wait")["ending"]["code"] == 0
    later = int((time.time() + 60) * 1e6)
    assert refused(*[{"path": "absent", "optional": True}] * 257)["field"] == "files"
    for wanted, reason in [
        ({"path": "many", "folder": True}, "tooMany"),
        ({"path": "src/a"}, "missing"),
        ({"path": "out", "changed": {"start": later, "end": later}}, "changedEarlier"),
        ({"path": "out", "changed": {"start": 0, "end": 1}}, "changedLater"),
    ]:
        assert refused(wanted)["refusal"] == reason
    supervisor.call("Capture", files=[])
    assert refused({"path": "out"}) == {"phase": "frozen"}


def test_what_has_no_room_is_only_listed_and_is_copied_on_request(supervisor, file):
    def copy(**parameters):
        return supervisor.call("CopyFiles", [file.fileno()], **parameters)

    prepare(supervisor)
    release(supervisor, "sh", "-ec", "for it in a b c; do printf $it > $it; done")
    assert supervisor.call("Wait")["ending"]["code"] == 0
    wanted = [{"path": it} for it in "abc"]
    listed = supervisor.call("Capture", [file.fileno()], files=wanted, roomBytes=2)
    assert not listed["appended"]
    assert listed["files"][1]["sha256"] == hashlib.sha256(b"b").hexdigest()
    capture, other = listed["capture"], "00000000-0000-4000-8000-000000000000"
    for freeze, files in [(other, [0]), (capture, [3]), (capture, [0, 0]), (capture, [1, 0])]:
        assert refusal(copy, capture=freeze, files=files).name == "InvalidRequest"
    copy(capture=capture, files=[0, 2])
    supervisor.call("Resume", capture=capture)
    assert refusal(copy, capture=capture, files=[1]).name == "OutOfOrder"
    assert os.pread(file.fileno(), 9, 0) == b"ac"


def test_root_writes_nothing_into_the_blocks_that_are_reserved_for_it(supervisor):
    with tempfile.TemporaryFile(dir=DATA, buffering=0) as file:
        file.write(content := os.urandom(16))
        prepare(supervisor)
        with full_disk(even_for_root=False), supervisor_connection() as other:
            assert refusal(stage, supervisor, file, [entry("a", content)]).name == "DiskFull"
            assert refusal(prepare, other, "linux-cmake-offline/1").name == "DiskFull"
            release(supervisor, "sh", "-c", "echo > out; sleep 600")
            until(job_is_alive)
            refused = refusal(supervisor.call, "Capture", [file.fileno()], files=[{"path": "out"}])
            assert (refused.name, file.tell()) == ("DiskFull", len(content))
        # The run has gone on.
        assert supervisor.call("Capture", [file.fileno()], files=[{"path": "out"}])["appended"]


def test_nothing_is_captured_from_a_run_that_was_killed(supervisor, file):
    prepare(supervisor)
    release(supervisor, "sh", "-c", "touch out; sleep 600", timeoutSeconds=1)
    assert supervisor.call("Wait")["ending"]["cause"] == "wall"
    refused = refusal(supervisor.call, "Capture", [file.fileno()], files=[{"path": "out"}])
    assert (refused.name, refused.parameters["ending"]["cause"]) == ("Ended", "wall")


def test_nothing_is_captured_from_a_run_that_met_a_limit_after_its_end(supervisor):
    prepare(supervisor)
    release(supervisor, "true")
    supervisor.call("Wait")
    with open(f"/proc/{gate_pid()}/root/work/filler", "wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, os.fstatvfs(filler.fileno()).f_bavail * 4096)
    assert refusal(supervisor.call, "Capture", files=[]).parameters["ending"]["cause"] == "scratch"


def test_a_run_outside_its_profile_is_killed_at_its_capture(supervisor):
    prepare(supervisor)
    release(supervisor, "sleep", "600")
    until(job_is_alive)
    (job_slices()[0] / "pids.max").write_text("max")
    assert refusal(supervisor.call, "Capture", files=[]).name == "PolicyMismatch"
    until(lambda: not job_is_alive(), seconds=10)


def test_what_a_command_leaves_running_ends_with_it(supervisor):
    prepare(supervisor)
    script = "setsid sleep 600 & until grep -qsx sleep /proc/[0-9]*/comm; do :; done"
    release(supervisor, "sh", "-c", script, timeoutSeconds=10)
    assert supervisor.call("Wait")["ending"]["cause"] == "exited"
    until(lambda: "S" not in run("ps", "-C", "sleep", "-o", "state=").stdout, seconds=10)


@pytest.mark.soak
def test_a_freeze_that_is_not_resumed_ends_the_run(supervisor):
    prepare(supervisor, "linux-cmake-offline/1")
    release(supervisor, "sleep", "600", timeoutSeconds=70)
    supervisor.call("Capture", files=[])
    assert "not resumed" in supervisor.call("Wait")["ending"]["detail"]


def test_an_image_that_changed_is_not_mounted(supervisor):
    digest = os.urandom(32).hex()
    (image := DATA / f"runtimes/{digest}.erofs").write_bytes(b"other bytes")
    request = {"execution": str(uuid.uuid4()), "profile": COMPUTE, "runtime": digest}
    try:
        assert (
            "its digest is now"
            in refusal(supervisor.call, "Prepare", **request).parameters["reason"]
        )
    finally:
        image.unlink()
