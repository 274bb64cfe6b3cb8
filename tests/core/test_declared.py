"""Declared is not enforced: what the kernel reports decides whether a job may run."""

from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

from worker import (
    check,
    ctl,
    gate_pid,
    job_slices,
    residue,
    result,
    shell,
    start,
    statement,
    verdict,
)

SLICE, SERVICE = "stillmade-jobs-.slice", "stillmade-job-.service"


@pytest.mark.parametrize(
    ("unit", "setting", "named"),
    [
        (SLICE, "MemoryMax=1G", "memory.max"),
        (SLICE, "MemorySwapMax=infinity", "memory.swap.max"),
        (SLICE, "TasksMax=1000", "pids.max"),
        (SLICE, "CPUQuota=400%", "cpu.max"),
        (SERVICE, "MemoryMax=100M", "service's memory.max"),
        (SERVICE, "TasksMax=10", "service's pids.max"),
        (SERVICE, "Slice=system.slice", "cgroup"),
        (SERVICE, "PrivateNetwork=no", "net namespace"),
        ("service", "PrivateNetwork=no", "net namespace"),
        (SERVICE, "PrivateIPC=no", "ipc namespace"),
        (SERVICE, "PrivatePIDs=no", "pid namespace"),
        (SERVICE, "ProtectHostname=no", "uts namespace"),
        (SERVICE, "PrivateDevices=no", "/dev"),
        (SERVICE, "User=root", "UID"),
        (SERVICE, "SupplementaryGroups=stillmade-host", "supplementary group"),
        (SERVICE, "CapabilityBoundingSet=CAP_NET_RAW", "CapBnd"),
        (SERVICE, "BindReadOnlyPaths=/etc:/mnt", "/mnt"),
        (SERVICE, "LimitCORE=infinity", "core dump"),
    ],
)
def test_a_drop_in_that_loosens_the_sandbox_stops_the_job_first(drop_in, unit, setting, named):
    hostname = check("uname", "-n")
    drop_in(unit, f"[{'Slice' if unit == SLICE else 'Service'}]\n{setting}")
    ended = shell("echo ran")
    assert verdict(ended) == ("faulted", "policy-mismatch")
    assert named in ended["failure"]["message"]
    assert (ended["stdout"]["length"], statement(ended)["predicate"]["limits"]) == (0, None)
    assert check("uname", "-n") == hostname


@pytest.mark.parametrize("is_pinned", [True, False], ids=["pinned", "inhabited"])
def test_a_drop_in_that_joins_another_namespace_stops_the_job_first(drop_in, is_pinned):
    with ExitStack() as stack:
        if is_pinned:
            (path := Path("/run/test-namespace")).touch()
            check("unshare", f"--net={path}", "true")
            stack.callback(check, "umount", path)
        else:
            command = ["unshare", "--net", "sh", "-c", "echo; read -r _"]
            holder = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE))
            holder.stdout.readline()
            path = f"/proc/{holder.pid}/ns/net"
        drop_in(SERVICE, f"[Service]\nNetworkNamespacePath={path}")
        ended = shell("echo ran")
    assert (verdict(ended), ended["stdout"]["length"]) == (("faulted", "policy-mismatch"), 0)
    assert "net namespace" in ended["failure"]["message"]


def test_a_kernel_without_landlock_runs_nothing(drop_in):
    hide = "SystemCallFilter=~landlock_create_ruleset\nSystemCallErrorNumber=ENOSYS"
    drop_in(SERVICE, f"[Service]\n{hide}")
    ended = shell("echo ran")
    assert (ended["outcome"], ended["stdout"]["length"]) == ("faulted", 0)
    assert "Landlock" in ended["failure"]["message"]
    doctor = ctl("doctor")
    assert doctor.returncode == 1 and "Landlock ABI 6" in doctor.stdout


def test_a_limit_loosened_during_the_job_is_found_at_capture():
    execution = start("echo up; until test -e go; do sleep 0.1; done; touch out", outputs=["out"])
    (cgroup,) = job_slices()
    (cgroup / "memory.max").write_text("max")
    check("touch", f"/proc/{gate_pid()}/root/work/go")
    ended = result(execution)
    assert (verdict(ended), ended["files"]) == (("faulted", "policy-mismatch"), [])
    assert residue() == []
