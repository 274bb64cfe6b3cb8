"""Each limit ends a job with its own cause, and leaves nothing behind."""

import pytest

from worker import (
    assert_nothing_remains,
    blobs,
    call,
    ctl,
    refusal,
    residue,
    result,
    shell,
    start,
    statement,
    stdout,
    submit,
    until_gone,
    verdict,
)

# Several processes, because user-mode Linux may fail one that maps over 256 MiB.
HOLD = "python3 -c 'import os, time; b = b\"x\" * (150 << 20); os.fork() or time.sleep(600)'"
HOG = f"(for n in 1 2 3 4; do {HOLD}; done)"
TOUCH = 'python3 -c \'for n in range(20000): open(f"/tmp/{n}", "w").close()\''


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"{HOG}; sleep 600", "memory-limit"),
        (f"{HOG} || true", "memory-limit"),
        ("for n in $(seq 100); do sleep 600 & done; wait", "task-limit"),
        ("bash -c 'f() { f | f & }; f'; sleep 600", "task-limit"),
        ("cat /dev/zero > big || sleep 600", "scratch-limit"),
        (
            "for d in . /tmp /dev/shm; do head -c 40M /dev/zero > $d/f || true; done",
            "scratch-limit",
        ),
        (f"{TOUCH} || sleep 600", "inode-limit"),
    ],
)
def test_a_limit_ends_the_job_even_if_the_job_ignores_it(script, cause):
    before = blobs()
    ended = shell(f"echo {cause} > out; {script}", outputs=["out"])
    assert verdict(ended) == ("failed", cause)
    assert statement(ended)["predicate"]["cause"] == cause
    assert (ended["files"], blobs()) == ([], before)
    assert_nothing_remains()


@pytest.mark.soak
def test_the_profiles_wall_limit_ends_a_job_that_resists():
    ended = shell("trap '' TERM HUP INT; setsid sleep 600 & sleep 600")
    assert verdict(ended) == ("failed", "wall-limit")
    assert "60 s" in ended["failure"]["message"]
    assert ended["usage"]["wallMilliseconds"] >= 60_000
    assert_nothing_remains()


def test_a_timeout_can_only_tighten_the_profile():
    ended = shell("trap '' TERM HUP INT; setsid sleep 600 & sleep 600", timeout=1)
    assert verdict(ended) == ("failed", "wall-limit")
    assert_nothing_remains()
    assert statement(ended)["predicate"]["limits"]["wallSeconds"] == 1
    for seconds in (0, 61):
        assert refusal(submit, "true", timeout=seconds).parameters["field"] == "timeoutSeconds"
    assert ctl("exec", "--timeout", "61", "--", "true").stderr.startswith(
        "stillmadectl: --timeout: "
    )


@pytest.mark.parametrize(
    ("ceilings", "script", "cause", "limit"),
    [
        ({"memoryMib": 64}, HOLD, "memory-limit", ("memoryBytes", 64 << 20)),
        ({"tasks": 4}, "sleep 9 & sleep 9 & sleep 9 & wait", "task-limit", ("tasks", 4)),
        ({"scratchMib": 1}, "head -c 2M /dev/zero > f", "scratch-limit", ("scratchBytes", 1 << 20)),
        ({"cpuPercent": 50}, "false", "exit-status", ("cpuPercent", 50)),
    ],
)
def test_a_ceiling_can_only_tighten_the_profile(ceilings, script, cause, limit):
    job = {"command": ["sh", "-ec", script]}
    ended = result(call("Submit", exec=job, ceilings=ceilings)["execution"])
    assert verdict(ended) == ("failed", cause)
    assert limit in statement(ended)["predicate"]["limits"].items()
    looser = dict.fromkeys(ceilings, 513)
    assert refusal(call, "Submit", exec=job, ceilings=looser).parameters["field"] == "ceilings"


def test_a_job_just_within_its_limits_succeeds():
    tasks = "for n in $(seq 50); do sleep 600 & done"
    ended = shell(f"head -c 90M /dev/zero > big; {tasks}; {HOLD}; {HOLD}")
    stdout(ended)
    assert ended["usage"]["peakMemoryBytes"] > 390 << 20 and ended["usage"]["peakTasks"] > 50
    until_gone(residue)
    assert_nothing_remains()


def test_cancelling_returns_once_nothing_remains():
    execution = start("echo x > out; setsid sleep 600 & echo up; sleep 600", outputs=["out"])
    assert len(residue()) >= 6, "the check for leftovers must see a running job"
    ended = call("Cancel", execution=execution)["job"]["result"]
    assert_nothing_remains()
    assert verdict(ended) == ("cancelled", "cancelled")
    assert (ended["files"], ended["stdout"]["text"]) == ([], "up\n")


def test_the_queue_keeps_order_and_a_cancelled_job_never_starts():
    running = start("echo up; sleep 600")
    first, dropped, last = (submit("echo", word) for word in ("first", "dropped", "last"))
    assert call("GetJob", execution=first)["job"]["state"] == "queued"
    cancelled = call("Cancel", execution=dropped)["job"]["result"]
    assert verdict(cancelled) == ("cancelled", "cancelled")
    assert statement(cancelled)["predicate"]["limits"] is None
    call("Cancel", execution=running)
    ends = [statement(result(job))["predicate"]["sequence"] for job in (first, last)]
    assert ends == sorted(ends)
    assert call("Cancel", execution=last)["job"]["result"]["outcome"] == "succeeded"
