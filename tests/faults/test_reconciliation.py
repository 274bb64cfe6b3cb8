"""What can be proved is settled. The rest is unknown, and says why."""

import os
import signal
from contextlib import contextmanager
from subprocess import Popen

import pytest

from host import APPEND, WAIT, events, package
from worker import (
    call,
    check,
    ctl,
    ctl_json,
    gate_pid,
    journal,
    main_pid,
    refusal,
    residue,
    restart,
    result,
    stdout,
    submit,
    until,
    until_gone,
    verdict,
)

APP = f"{APPEND}; grep -qs true /inputs/request.json && {{ {WAIT}; }} || true"
PORTS = {"wait": {"type": "boolean", "default": False}}


@contextmanager
def unknown_outcome(place, app):
    """Kills the supervisor while a process of the job's account is outside the job's cgroup."""
    execution = place.start(app, inputs={"wait": True})
    uid = os.stat(f"/proc/{gate_pid()}").st_uid
    with Popen(["sleep", "600"], user=uid) as stray:
        try:
            os.kill(main_pid("supervisor"), signal.SIGKILL)
            ended = result(execution)
            assert verdict(ended) == ("unknown", "end-not-observed")
            assert f"process {stray.pid}" in ended["failure"]["message"]
            assert "stillmadectl resolve" in ended["failure"]["message"]
            assert not ended["failure"]["retryable"]
            yield execution, uid
        finally:
            stray.kill()


def test_an_unknown_outcome_blocks_its_placement_until_there_is_proof(place):
    app = package(APP, inputs=PORTS)
    saved = place.run(app)["revision"]
    with unknown_outcome(place, app) as (execution, _):
        restart()
        assert place.get()["blockedBy"] == execution
        assert refusal(place.run, app).parameters == {"execution": execution}
        assert [job["execution"] for job in ctl_json("resolve")[1]["jobs"]] == [execution]
        refused = ctl("resolve", execution)
        assert refused.returncode == 3 and "outside the run's cgroup" in refused.stderr
        # The only slot is taken, which is a reason to wait and none to fail.
        waiting = submit("echo", "waited")
        until(lambda: len(journal("STILLMADE_ERROR=io.stillmade.Supervisor.Busy")) > 1)
    assert stdout(result(waiting)) == "waited\n"
    until(lambda: place.get()["blockedBy"] is None)
    told = [it["event"] for it in events(place.project) if it["execution"] == execution]
    assert told == ["lease-taken", "unknown", "job-ended", "resolved", "lease-released"]
    assert result(execution)["outcome"] == "unknown"
    assert place.run(app)["revision"]["parent"] == saved["revision"]


@pytest.mark.soak
def test_forcing_frees_the_placement_but_never_the_account(place, configure):
    configure('slots = { "linux-native-offline/1" = 2 }')
    app = package(f"{APP}; id -u", inputs=PORTS)
    with unknown_outcome(place, app) as (execution, fenced_uid):
        check("stillmadectl", "resolve", "--force", execution)
        assert int(stdout(place.run(app))) != fenced_uid and residue() != []
    until_gone(residue)
    both_slots = [submit("sh", "-c", "id -u; sleep 3") for _ in range(2)]
    assert fenced_uid in [int(stdout(result(job))) for job in both_slots]


def test_running_jobs_end_when_the_broker_never_returns(place, drop_in):
    drop_in("stillmade-broker.service", "[Service]\nRestart=no")
    execution = place.start(package(f"{APPEND}; {WAIT}"))
    os.kill(main_pid("broker"), signal.SIGKILL)
    until_gone(residue)
    assert main_pid("broker") == 0
    assert verdict(result(execution)) == ("interrupted", "broker-restarted")
    assert place.history() == []


def test_running_jobs_end_when_the_broker_hangs(place):
    request = place.request(package(f"{APPEND}; {WAIT}")) | {"timeoutSeconds": 3}
    execution, broker = call("Submit", **request)["execution"], main_pid("broker")
    until(lambda: call("GetJob", execution=execution)["job"]["stage"] == "run")
    gate = f"/proc/{gate_pid()}"
    os.kill(broker, signal.SIGSTOP)
    until(lambda: not os.path.exists(gate), seconds=20)
    os.kill(broker, signal.SIGCONT)
    assert verdict(result(execution)) == ("failed", "wall-limit")
