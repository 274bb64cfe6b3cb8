"""Ways in which a unit exceeds a limit, or fails, and systemd calls it a success."""

import uuid
from pathlib import Path

import pytest

from plain import plain_service, plain_shell
from worker import call, check, repository, result, seal, shell, stdout, verdict

SMALL = {"memoryMib": 32}
HOG = "python3 -c 'b = b\"x\" * (100 << 20)'"


def limited(script, **ceilings):
    job = {"command": ["sh", "-c", script]}
    return verdict(result(call("Submit", exec=job, ceilings=ceilings)["execution"]))


def test_one_cap_covers_every_temporary_folder():
    script = "for d in /tmp /var/tmp /dev/shm; do head -c 40M /dev/zero > $d/control; done"
    plain_shell(script, "DynamicUser=yes PrivateDevices=yes TemporaryFileSystem=/mnt:size=96M")
    assert verdict(shell(script)) == ("failed", "scratch-limit")
    assert not Path("/dev/shm/control").exists()


def test_writes_through_the_source_overlay_count_and_stay_in_the_job(tmp_path):
    cmake = """cmake_minimum_required(VERSION 3.20)
project(writes NONE)
execute_process(COMMAND sh -c "wc -c < /src/data; head -c 9M /dev/zero >> /work/src/data")
file(WRITE /work/build/made "")"""
    source = seal(repository(tmp_path, {"CMakeLists.txt": cmake, "data": "abc"}))

    def build(**ceilings):
        request = {"build": {"source": source, "artifacts": ["made"]}, "ceilings": ceilings}
        return result(call("Submit", **request)["execution"])

    assert verdict(build(scratchMib=8)) == ("failed", "scratch-limit")
    assert stdout(build()).startswith("3\n")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("head -c 2M /dev/zero > /tmp/a || echo refused", "scratch-limit"),
        ("cd /tmp; seq 17000 | xargs touch 2> /dev/null || echo refused", "inode-limit"),
    ],
)
def test_a_full_scratch_is_noticed_and_named(script, cause):
    assert (
        plain_shell(script, "TemporaryFileSystem=/tmp:size=1M,nr_inodes=16384,mode=1777")
        == "refused\n"
    )
    assert limited(script, scratchMib=1) == ("failed", cause)


def test_files_in_scratch_count_as_memory():
    script = "head -c 64M /dev/zero > big"
    stdout(shell(script))
    assert limited(script, **SMALL) == ("failed", "memory-limit")


def test_a_childs_oom_fails_a_parent_that_exits_0():
    script = f"{HOG} || echo killed"
    assert plain_shell(script, "MemoryMax=32M MemorySwapMax=0 OOMPolicy=continue") == "killed\n"
    assert limited(script, **SMALL) == ("failed", "memory-limit")


def test_a_job_does_not_inherit_immunity_from_the_oom_killer(drop_in):
    script = "cat /proc/self/oom_score_adj"
    assert plain_shell(script, "OOMScoreAdjust=-1000") == "-1000\n"
    drop_in("stillmade-job-.service", "[Service]\nOOMScoreAdjust=-1000")
    assert stdout(shell(script)) == "1000\n"
    assert limited(HOG, **SMALL) == ("failed", "memory-limit")


def test_a_refused_fork_is_counted_where_the_limit_is(drop_in):
    script = "(for n in 1 2 3 4 5; do sleep 9 & done) 2> /dev/null; echo; read -r _"
    # A slice keeps its count, and this test may run twice in one guest.
    counted = f"counted{uuid.uuid4().hex}.slice"
    drop_in(counted, "[Slice]\nTasksMax=4")
    with plain_service(script, f"Slice={counted}") as (_, service, _):
        counts = [(it / "pids.events").read_text() for it in (service, service.parent)]
    assert counts == ["max 0\n", "max 1\n"]
    assert limited(f"{script}; true", tasks=4) == ("failed", "task-limit")


def test_death_by_sigterm_is_a_failure():
    script = "kill -TERM $$; echo survived"
    assert plain_shell(script) == ""
    assert verdict(shell(script)) == ("failed", "signal")


def test_the_deadline_does_not_rest_on_systemd(drop_in):
    script = "sleep 2; echo late"
    assert plain_shell(script, "Type=oneshot RuntimeMaxSec=1") == "late\n"
    drop_in("stillmade-job-.service", "[Service]\nRuntimeMaxSec=infinity")
    ended = shell(script, timeout=1)
    assert (verdict(ended), ended["stdout"]["text"]) == (("failed", "wall-limit"), "")


def test_the_workers_own_lack_of_memory_is_not_the_jobs_fault():
    budget = ["systemctl", "set-property", "--runtime", "stillmade-jobs.slice"]
    check(*budget, "MemoryMax=32M")
    try:
        ended = shell(HOG)
    finally:
        check(*budget, "MemoryMax=infinity")
    assert verdict(ended) == ("faulted", "worker-fault")
    assert "ran out of memory" in ended["failure"]["message"]
