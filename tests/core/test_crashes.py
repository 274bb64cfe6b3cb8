"""Daemons and gates die. Jobs end, nothing runs twice, and the worker goes on."""

import json
import os
import signal
import uuid

import pytest

from worker import (
    DATA,
    JOBS_CGROUP,
    assert_nothing_remains,
    check,
    discard_spares,
    frozen_run,
    gate_pid,
    job_is_alive,
    journal,
    main_pid,
    prepare,
    python,
    residue,
    restart,
    result,
    start,
    statement,
    stdout,
    submit,
    supervisor_connection,
    supervisor_trace,
    until,
    until_gone,
    verdict,
)


def assert_systemd_answers():
    check("systemd-run", "--wait", "--quiet", "true", timeout=30)


def test_killing_the_supervisor_ends_a_running_job():
    execution = start("echo up; sleep 600")
    os.kill(main_pid("supervisor"), signal.SIGKILL)
    assert verdict(result(execution)) == ("interrupted", "supervisor-lost")
    assert_systemd_answers()
    assert_nothing_remains()


@pytest.mark.parametrize("verb", ["stop", "restart"])
def test_an_orderly_stop_does_not_blame_the_job(verb):
    execution = start("echo up; sleep 600")
    check("systemctl", verb, "stillmade-supervisor.service")
    assert verdict(result(execution)) == ("interrupted", "supervisor-lost")
    restart()
    assert_nothing_remains()


def test_killing_the_supervisor_ends_a_frozen_job_even_if_it_never_returns(drop_in):
    drop_in("stillmade-supervisor.service", "[Service]\nRestart=no")
    with frozen_run():
        os.kill(main_pid("supervisor"), signal.SIGKILL)
        until(lambda: not job_is_alive())
    assert_systemd_answers()
    assert main_pid("supervisor") == 0 and len(list((DATA / "fences").iterdir())) == 1
    restart()
    assert_nothing_remains()


def test_the_watchdog_replaces_a_supervisor_that_hangs(drop_in):
    drop_in("stillmade-supervisor.service", "[Service]\nWatchdogSec=3s")
    restart()
    execution = start("echo up; sleep 600")
    os.kill(main_pid("supervisor"), signal.SIGSTOP)
    assert result(execution)["outcome"] == "interrupted"
    assert_nothing_remains()


def test_closing_the_connection_ends_a_frozen_run():
    frozen_run().socket.close()
    until_gone(residue)
    assert_nothing_remains()


def test_killing_the_broker_interrupts_its_jobs_and_repeats_none():
    running, queued = start("echo up; sleep 600"), submit("true")
    os.kill(main_pid("broker"), signal.SIGKILL)
    until(lambda: not job_is_alive())
    for execution, releases in [(running, 1), (queued, 0)]:
        ended = result(execution)
        assert verdict(ended) == ("interrupted", "broker-restarted")
        assert statement(ended)["predicate"]["execution"] == execution
        entries = journal(f"STILLMADE_EXECUTION_ID={execution}")
        assert sum(entry["MESSAGE"].startswith("Released the run") for entry in entries) == releases
    assert_nothing_remains()


def test_fences_from_another_boot_or_cut_short_are_settled():
    record = {"formatVersion": 1, "bootId": "earlier", "execution": str(uuid.uuid4())}
    record |= {"profile": "linux-native-offline/1", "uids": [1]}
    runs = {uuid.uuid4().hex: text for text in (json.dumps(record), "")}
    for name, text in runs.items():
        (DATA / f"fences/{name}.json").write_text(text)
    restart()
    reasons = [journal(f"STILLMADE_RUN_ID={name}")[-1]["MESSAGE"] for name in runs]
    assert "booted since" in reasons[0] and "cgroup is empty" in reasons[1]
    assert_nothing_remains()


def test_a_job_cannot_touch_its_gate():
    script = """
import os, resource, signal
for action in [
    lambda: os.kill(1, signal.SIGKILL),
    lambda: os.kill(1, signal.SIGSTOP),
    lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0)),
    lambda: open("/proc/1/mem", "r+b"),
    lambda: os.readlink("/proc/1/fd/0"),
    lambda: open("/proc/1/oom_score_adj", "w"),
]:
    try:
        action()
    except PermissionError:
        print("denied")"""
    assert stdout(python(script)) == "denied\n" * 6


def test_a_job_that_spends_its_gates_memory_fails_cleanly():
    # The pages of a memfd belong to no process, so the kernel may well kill the gate for them.
    script = "import os\nfd = os.memfd_create('hog')\nwhile True: os.write(fd, bytes(2**20))"
    assert verdict(python(script)) == ("failed", "memory-limit")
    assert_nothing_remains()


@pytest.mark.parametrize(
    "number",
    [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.soak)],
    ids=["dead", "wedged"],
)
def test_a_dead_or_wedged_gate_fails_its_job(number):
    execution = start("echo x > out; echo up; sleep 600", outputs=["out"])
    os.kill(gate_pid(), number)
    ended = result(execution)
    assert (verdict(ended), ended["files"]) == (("failed", "gate-lost"), [])
    assert_nothing_remains()


def test_a_fence_is_on_disk_before_its_unit_starts(tmp_path):
    discard_spares()
    with supervisor_trace("fsync,sendmsg", tmp_path / "calls"), supervisor_connection() as it:
        run = prepare(it, "linux-cmake-offline/1")["run"]
    before, start, _ = (tmp_path / "calls").read_text().partition("StartTransientUnit")
    assert start and f"/fences/{run}.json>" in before and "/fences>" in before


def test_a_run_whose_cgroup_cannot_be_read_stays_fenced():
    run = uuid.uuid4().hex
    (cgroup := JOBS_CGROUP / f"stillmade-jobs-{run}.slice").mkdir()
    (fence := DATA / f"fences/{run}.json").touch()
    check("mount", "--bind", "/dev/null", cgroup / "cgroup.events")
    try:
        restart()
        with supervisor_connection() as supervisor:
            (listed,) = supervisor.call("Report")["fences"]
        assert "see the run's cgroup empty" in listed["obstacle"] and fence.exists()
    finally:
        check("umount", cgroup / "cgroup.events")
        cgroup.rmdir()
        restart()
    assert not fence.exists()
