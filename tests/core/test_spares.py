"""An idle slot holds its next run at the gate. It serves one job, and is checked again for it."""

import os
import signal
from pathlib import Path
from subprocess import Popen

import pytest

from releases import BASE
from worker import (
    DATA,
    JOBS_CGROUP,
    assert_nothing_remains,
    await_spares,
    call,
    check,
    discard_spares,
    job_slices,
    journal,
    main_pid,
    prepare,
    release,
    residue,
    restart,
    result,
    shell,
    spares,
    statement,
    stdout,
    supervisor_connection,
    until,
    verdict,
)

JOB_DISPATCHED = "539f928cbd274c0a9707f9ee5c67e650"
SPARE_FAILED = "f47a09c3d1e6428b9a52c8e07b3d6f91"
UNMOUNT = """import ctypes, os
libc = ctypes.CDLL(None)
os.setns(os.pidfd_open({gate}), os.CLONE_NEWNS)
assert libc.umount(b"/var/tmp") == 0"""


@pytest.fixture
def spare():
    discard_spares()
    stdout(shell("true"))
    await_spares(1)
    return spares()[0]


def cgroup_of(run):
    return JOBS_CGROUP / f"stillmade-jobs-{run}.slice"


def gate_of(run):
    (members,) = cgroup_of(run).glob("*.service/cgroup.procs")
    return min(map(int, members.read_text().split()))


def run_of(ended):
    execution = statement(ended)["predicate"]["execution"]
    (entry,) = journal(f"MESSAGE_ID={JOB_DISPATCHED}", f"STILLMADE_EXECUTION_ID={execution}")
    return entry["STILLMADE_RUN_ID"]


def test_a_spare_is_fenced_and_serves_one_job(spare):
    assert (DATA / f"fences/{spare}.json").exists()
    assert run_of(shell("touch /work/left /tmp/left")) == spare
    until(lambda: not cgroup_of(spare).exists())
    await_spares(1)
    (successor,) = spares()
    ended = shell("find /work /tmp /app -mindepth 1", files=[{"path": "own", "text": ""}])
    assert (stdout(ended), run_of(ended)) == ("/app/own\n", successor)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("echo max > {cgroup}/memory.max", "memory.max"),
        ("echo 9 > {cgroup}/stillmade-job-{run}.service/pids.max", "service's pids.max"),
        ("prlimit --pid {gate} --core=unlimited", "core dump"),
        (f"python3 -c '{UNMOUNT}'", "/var/tmp"),
        ("touch /run/pinned; mount --bind /proc/{gate}/ns/net /run/pinned", "net namespace"),
    ],
    ids=["limit", "service", "process", "mount", "namespace"],
)
def test_a_spare_that_changed_while_it_waited_runs_nothing(spare, change, named):
    check("sh", "-ec", change.format(cgroup=cgroup_of(spare), run=spare, gate=gate_of(spare)))
    ended = shell("echo ran")
    if Path("/run/pinned").is_mount():
        check("umount", "/run/pinned")
    assert (verdict(ended), ended["stdout"]["length"]) == (("faulted", "policy-mismatch"), 0)
    assert named in ended["failure"]["message"] and run_of(ended) == spare
    assert_nothing_remains()


def test_a_spare_that_is_wrong_from_its_start_is_not_kept(spare):
    failures = len(journal(f"MESSAGE_ID={SPARE_FAILED}"))
    folder = Path("/run/systemd/system/stillmade-job-.service.d")
    folder.mkdir(exist_ok=True)
    (folder / "spare.conf").write_text("[Service]\nBindReadOnlyPaths=/etc:/mnt\n")
    try:
        check("systemctl", "daemon-reload")
        assert run_of(shell("true")) == spare
        until(lambda: len(journal(f"MESSAGE_ID={SPARE_FAILED}")) > failures)
    finally:
        (folder / "spare.conf").unlink()
        check("systemctl", "daemon-reload")
    assert stdout(shell("echo sound")) == "sound\n"


def test_a_job_with_other_limits_gets_a_run_of_its_own(spare):
    request = {"exec": {"command": ["true"]}, "ceilings": {"tasks": 8}}
    ended = result(call("Submit", **request)["execution"])
    assert statement(ended)["predicate"]["limits"]["tasks"] == 8
    assert run_of(ended) != spare and not cgroup_of(spare).exists()


def test_a_spare_that_dies_is_cleared_and_fails_no_job(spare):
    os.kill(gate_of(spare), signal.SIGKILL)
    await_spares(0)
    assert_nothing_remains()


def test_a_spare_ends_with_its_runtime(spare):
    with open(BASE) as file, supervisor_connection() as supervisor:
        supervisor.call("SealRuntime", [file.fileno()])
    await_spares(0)
    assert stdout(shell("echo anew")) == "anew\n"


def test_a_spare_ends_with_the_supervisor(spare):
    os.kill(main_pid("supervisor"), signal.SIGKILL)
    until(lambda: not cgroup_of(spare).exists())
    restart()
    await_spares(0)


@pytest.mark.parametrize("doubt", ["running", "unfrozen", "another process"])
def test_a_stop_returns_early_only_on_seeing_the_gate_alone(doubt):
    with supervisor_connection() as supervisor, Popen(["sleep", "600"]) as other:
        prepare(supervisor)
        release(supervisor, "sleep", "600" if doubt == "running" else "0")
        if doubt != "running":
            assert supervisor.call("Wait")["ending"]["code"] == 0
        (cgroup,) = job_slices()
        if doubt == "another process":
            next(cgroup.glob("*.service/cgroup.procs")).write_text(str(other.pid))
        if doubt != "unfrozen":
            supervisor.call("Capture", files=[])
        supervisor.call("Stop", early=True)
        is_gone = not cgroup.exists()
        other.kill()
    assert is_gone and residue() == []
