"""An idle slot holds its next run at the gate. It serves one job, and is checked again for it."""

import os
import re
import signal
import time
from contextlib import contextmanager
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
    preparation,
    prepare,
    refusal,
    release,
    residue,
    restart,
    result,
    run,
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
SPARE_SECONDS = 900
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


@contextmanager
def drop_in_beside_the_spare(setting):
    file = Path("/run/systemd/system/stillmade-job-.service.d/spare.conf")
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"[Service]\n{setting}\n")
    try:
        check("systemctl", "daemon-reload")
        yield
    finally:
        file.unlink()
        check("systemctl", "daemon-reload")


def cgroup_of(run):
    return JOBS_CGROUP / f"stillmade-jobs-{run}.slice"


def processes_of(run):
    (members,) = cgroup_of(run).glob("*.service/cgroup.procs")
    pids = members.read_text().split()
    return {"child" if status(it, "PPid") in pids else "gate": int(it) for it in pids}


def status(pid, key):
    return re.search(rf"^{key}:\s*(\S+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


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
        ("prlimit --pid {child} --core=unlimited", "core dump"),
        (f"python3 -c '{UNMOUNT}'", "/var/tmp"),
        ("touch /run/pinned; mount --bind /proc/{gate}/ns/net /run/pinned", "net namespace"),
    ],
    ids=["limit", "service", "gate", "child", "mount", "namespace"],
)
def test_a_spare_that_changed_while_it_waited_runs_nothing(spare, change, named):
    check("sh", "-ec", change.format(cgroup=cgroup_of(spare), run=spare, **processes_of(spare)))
    ended = shell("echo ran")
    if Path("/run/pinned").is_mount():
        check("umount", "/run/pinned")
    assert (verdict(ended), ended["stdout"]["length"]) == (("faulted", "policy-mismatch"), 0)
    assert named in ended["failure"]["message"] and run_of(ended) == spare
    assert_nothing_remains()


def test_a_spare_that_is_wrong_from_its_start_is_not_kept(spare):
    failures = len(journal(f"MESSAGE_ID={SPARE_FAILED}"))
    with drop_in_beside_the_spare("BindReadOnlyPaths=/etc:/mnt"):
        assert run_of(shell("true")) == spare
        until(lambda: len(journal(f"MESSAGE_ID={SPARE_FAILED}")) > failures)
    assert stdout(shell("echo sound")) == "sound\n"


def test_a_job_with_other_limits_gets_a_run_of_its_own(spare):
    request = {"exec": {"command": ["true"]}, "ceilings": {"tasks": 8}}
    ended = result(call("Submit", **request)["execution"])
    assert statement(ended)["predicate"]["limits"]["tasks"] == 8
    assert run_of(ended) != spare and not cgroup_of(spare).exists()


def test_a_fresh_job_passes_the_spare_by_and_leaves_one_for_the_next(spare):
    assert run_of(shell("true", fresh=True)) != spare and not cgroup_of(spare).exists()
    await_spares(1)
    (successor,) = spares()
    assert run_of(shell("true", fresh=False)) == successor


def test_a_fresh_job_prefers_an_empty_slot(configure):
    configure('slots = { "linux-native-offline/1" = 2 }')
    stdout(shell("true"))
    await_spares(1)
    (spare,) = spares()
    assert run_of(shell("true", fresh=True)) != spare and cgroup_of(spare).exists()


def test_a_cpu_ceiling_holds_from_the_release_and_slows_no_start(spare):
    request = {"exec": {"command": ["sleep", "600"]}, "ceilings": {"cpuPercent": 10}}
    execution = call("Submit", **request)["execution"]
    until(lambda: run("pgrep", "--exact", "sleep").stdout)
    in_force = (cgroup_of(spare) / "cpu.max").read_text()
    call("Cancel", execution=execution)
    assert statement(result(execution))["predicate"]["limits"]["cpuPercent"] == 10
    assert in_force == "10000 100000\n"
    await_spares(1)
    assert (cgroup_of(spares()[0]) / "cpu.max").read_text() == "100000 100000\n"
    until(lambda: not list(Path("/run/systemd").glob(f"*/*{spare}*")))


def test_a_cpu_ceiling_hides_no_other_change_to_a_spare(spare):
    check("systemctl", "set-property", "--runtime", cgroup_of(spare).name, "TasksMax=infinity")
    request = {"exec": {"command": ["true"]}, "ceilings": {"cpuPercent": 50}}
    ended = result(call("Submit", **request)["execution"])
    assert (verdict(ended), run_of(ended)) == (("faulted", "policy-mismatch"), spare)
    assert "pids.max" in ended["failure"]["message"]


def test_a_jobs_cpu_time_leaves_out_its_spares_start(spare):
    setup_microseconds = int((cgroup_of(spare) / "cpu.stat").read_text().split()[1])
    assert shell("true")["usage"]["cpuMilliseconds"] < setup_microseconds // 1000


def test_doctor_does_not_go_by_a_spare(spare):
    with drop_in_beside_the_spare("PrivateNetwork=no"):
        examined = run("stillmadectl", "doctor")
    assert examined.returncode == 1 and "net namespace" in examined.stdout


@pytest.mark.parametrize("victim", ["gate", "child"])
def test_a_spare_that_dies_is_cleared_and_fails_no_job(spare, victim):
    os.kill(processes_of(spare)[victim], signal.SIGKILL)
    await_spares(0)
    assert_nothing_remains()


def test_a_spare_that_died_a_moment_ago_is_not_handed_out(spare):
    pid, child = main_pid("supervisor"), processes_of(spare)["child"]
    request = preparation()
    with supervisor_connection() as supervisor:
        supervisor.call("Report")
        # When it wakes, the call is ahead of the death.
        os.kill(pid, signal.SIGSTOP)
        until(lambda: status(pid, "State") == "T")
        supervisor.send("Prepare", request)
        os.kill(child, signal.SIGKILL)
        until(lambda: status(child, "State") == "Z")
        os.kill(pid, signal.SIGCONT)
        assert supervisor.receive()["parameters"]["run"] != spare


@pytest.mark.soak
def test_an_old_spare_is_replaced_before_systemd_would_end_it(spare):
    time.sleep(SPARE_SECONDS - 30)
    assert spares() == [spare]
    until(lambda: spares() not in ([], [spare]))
    await_spares(1)
    (successor,) = spares()
    assert run_of(shell("true")) == successor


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


@pytest.mark.parametrize("doubt", ["running", "killed", "unfrozen", "another process"])
def test_a_stop_returns_early_only_on_seeing_the_gate_alone(doubt):
    with supervisor_connection() as supervisor, Popen(["sleep", "600"]) as other:
        prepare(supervisor)
        seconds = "600" if doubt in ("running", "killed") else "0"
        release(supervisor, "sleep", seconds, timeoutSeconds=1 if doubt == "killed" else 60)
        while doubt != "running" and not supervisor.call("Wait")["ending"]:
            pass
        (cgroup,) = job_slices()
        if doubt == "another process":
            next(cgroup.glob("*.service/cgroup.procs")).write_text(str(other.pid))
        if doubt == "killed":
            assert refusal(supervisor.call, "Capture", files=[]).name == "Ended"
        elif doubt != "unfrozen":
            supervisor.call("Capture", files=[])
        supervisor.call("Stop", early=True)
        is_gone = not cgroup.exists()
        other.kill()
    assert is_gone and residue() == []
