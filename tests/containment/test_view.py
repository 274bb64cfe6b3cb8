"""What a unit can reach by default, and a job cannot. Every target lies in the test's own VM."""

import socket
from pathlib import Path

import pytest

from host import WAIT
from plain import ACCOUNT, command, in_runtime, plain_python, plain_shell
from worker import (
    check,
    gate_pid,
    journal,
    let_go,
    main_pid,
    python,
    replaced,
    result,
    run,
    shell,
    start,
    stdout,
    submit,
    supervisor_trace,
    until,
    verdict,
)

ATTEMPT = """
import ctypes, errno, os, resource, socket
libc = ctypes.CDLL(None, use_errno=True)
def system_call(*arguments):
    if libc.syscall(*arguments) < 0:
        raise OSError(ctypes.get_errno(), "")
try:
    {}
    print("worked", end="")
except OSError as error:
    print(errno.errorcode[error.errno], end="")
"""


def test_a_job_cannot_write_a_false_audit_entry():
    def forge(outcome):
        entry = f"MESSAGE=forged\nSTILLMADE_OUTCOME={outcome}\n".encode()
        sender = "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)"
        return ATTEMPT.format(f"{sender}.sendto({entry}, '/run/systemd/journal/socket')")

    assert plain_python(forge("by-control"), in_runtime()) == "worked"
    assert stdout(python(forge("by-job"))) == "ENOENT"
    assert [entry["STILLMADE_OUTCOME"] for entry in journal("MESSAGE=forged")] == ["by-control"]


@pytest.mark.parametrize(
    ("attempt", "has_own_root", "error"),
    [
        ("socket.socket(socket.AF_UNIX).connect('/run/dbus/system_bus_socket')", False, "ENOENT"),
        ("os.listdir('/sys/fs/cgroup/system.slice')", True, "ENOENT"),
        ("open('/dev/mqueue/left', 'w'); os.remove('/dev/mqueue/left')", True, "EROFS"),
        ("system_call(248, b'user', b'left', b'x', 1, -4)", True, "ENOSYS"),
        ("socket.socket(socket.AF_VSOCK)", True, "EPERM"),
        ("system_call(425, 1, ctypes.create_string_buffer(120))", True, "ENOSYS"),
    ],
    ids=["bus", "cgroup tree", "message queues", "keyring", "vsock", "io_uring"],
)
def test_what_crosses_namespaces_is_closed(attempt, has_own_root, error):
    script = ATTEMPT.format(attempt)
    hardening = f"PrivateNetwork=yes PrivateDevices=yes {in_runtime() if has_own_root else ''}"
    with replaced("/proc/sys/kernel/io_uring_disabled", b"0"):
        assert (plain_python(script, hardening), stdout(python(script))) == ("worked", error)


@pytest.mark.parametrize("first", ["true", "ulimit -c 0"])
def test_a_crash_hands_nothing_to_the_workers_core_helper(tmp_path, first):
    script = f"{first}; sh -c 'kill -SEGV $$' || true"
    with replaced("/proc/sys/kernel/core_pattern", f"|/usr/bin/dd of={tmp_path}/%u".encode()):
        stdout(shell(script))
        plain_shell(script, f"LimitCORE=0 PrivatePIDs=yes {in_runtime()}")
        until(lambda: list(tmp_path.iterdir()))
    assert [it.name for it in tmp_path.iterdir()] == check("id", "-u", "stillmade-job-31").split()


def test_a_dump_that_ignores_the_limit_holds_none_of_a_jobs_memory(tmp_path):
    """Newer kernels ignore the limit when they dump to a socket. Here root lifts it instead."""
    crash = """sh -c 'kept=$(echo in-memory | tr a-z A-Z); kill -SEGV $$' || true"""
    with replaced("/proc/sys/kernel/core_pattern", f"|/usr/bin/dd of={tmp_path}/%u".encode()):
        execution = start(f"{WAIT}; {crash}")
        for pid in check("pgrep", "--parent", gate_pid()).split():
            check("prlimit", "--pid", pid, "--core=unlimited")
        let_go()
        stdout(result(execution))
        plain_shell(crash, f"LimitCORE=infinity {in_runtime()}")
        control = tmp_path / check("id", "-u", "stillmade-job-31").strip()
        until(lambda: len(list(tmp_path.iterdir())) == 2 and run("pgrep", "-x", "dd").returncode)
    (of_job,) = set(tmp_path.iterdir()) - {control}
    assert b"IN-MEMORY" in control.read_bytes()
    assert of_job.read_bytes().startswith(b"\x7fELF") and b"IN-MEMORY" not in of_job.read_bytes()
    for daemon in ("broker", "supervisor"):
        assert int(Path(f"/proc/{main_pid(daemon)}/coredump_filter").read_text(), 16) == 0


def test_no_descriptor_crosses_the_system_bus(tmp_path):
    """The SELinux policy of older Fedora releases refuses one there."""
    with supervisor_trace("sendmsg", tmp_path / "trace"):
        stdout(shell("true", fresh=True))
    lines = (tmp_path / "trace").read_text().splitlines()
    starts = [it for it in lines if "StartTransientUnit" in it]
    assert starts and not any("SCM_RIGHTS" in it for it in starts)
    until(lambda: not list(Path("/run/stillmade/gates").iterdir()))


def test_a_unit_that_ends_before_its_gate_connects_says_so(drop_in):
    drop_in("stillmade-job-.service", "[Service]\nWorkingDirectory=/absent")
    ended = shell("echo ran")
    assert ended["outcome"] == "faulted" and "its unit ended first" in ended["failure"]["message"]


def test_a_job_can_look_itself_up():
    assert run(*command(f"{ACCOUNT} {in_runtime()}", "whoami")).returncode == 1
    assert stdout(shell("whoami; id -gn")) == "job\njob\n"


def test_systemd_expands_nothing_in_a_jobs_command():
    text = "${HOME} $$"
    assert check(*command("Environment=HOME=/home", "echo", text)) == "/home $\n"
    assert stdout(result(submit("echo", text))) == f"{text}\n"


def test_a_setting_that_was_overridden_stops_the_job(drop_in):
    drop_in("service", "[Service]\nPrivateNetwork=no")
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = ATTEMPT.format(f"socket.create_connection({server.getsockname()})")
        assert verdict(python(script)) == ("faulted", "policy-mismatch")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
        assert plain_python(script, "PrivateNetwork=yes") == "worked"


@pytest.mark.parametrize(
    ("attempt", "error"),
    [
        ("resource.prlimit(1, resource.RLIMIT_NOFILE, (9, 9))", "EPERM"),
        ("open('/proc/1/oom_score_adj', 'w').write('1000')", "EACCES"),
        ("open('/proc/1/mem', 'r+b')", "EACCES"),
    ],
    ids=["descriptors", "OOM score", "memory"],
)
def test_a_job_cannot_wedge_its_gate(attempt, error):
    script = ATTEMPT.format(attempt)
    as_child = f"import os\nif os.fork(): os.wait(); os._exit(0)\n{script}"
    assert (plain_python(as_child, "PrivatePIDs=yes"), stdout(python(script))) == ("worked", error)
