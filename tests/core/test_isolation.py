"""What a job can reach. Each target is one that the test itself sets up, or only looks for."""

import json
import socket
from pathlib import Path
from subprocess import Popen

import pytest

from host import WAIT
from worker import (
    DATA,
    SHARE,
    base_runtime,
    call,
    check,
    first_output,
    let_go,
    python,
    repository,
    result,
    seal,
    shell,
    start,
    stdout,
)

ATTEMPT = """
import errno, json, os, socket
def attempt(action, *arguments):
    try:
        action(*arguments)
        return "worked"
    except OSError as error:
        return errno.errorcode[error.errno]
"""


def attempts(script):
    return json.loads(stdout(python(ATTEMPT + script)))


def test_a_job_has_only_its_own_loopback():
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind("\0stillmade-test")
        abstract.listen()
        script = f"""
print(json.dumps([
    attempt(socket.create_connection, {tcp.getsockname()}),
    attempt(socket.socket(socket.AF_UNIX).connect, "\\0stillmade-test"),
    [name for _, name in socket.if_nameindex()],
    open("/proc/net/route").readlines()[1:],
]))"""
        outside = json.loads(check("python3", "-c", ATTEMPT + script))
        assert outside[:2] == ["worked", "worked"]
        assert attempts(script) == ["ECONNREFUSED", "ECONNREFUSED", ["lo"], []]


def test_a_job_sees_no_file_of_the_worker_and_no_socket():
    paths = [
        "/etc/stillmade/worker.toml",
        "/var/lib/stillmade",
        "/usr/libexec/stillmade",
        "/run/stillmade",
        "/run/dbus/system_bus_socket",
        "/run/systemd",
        "/dev/log",
        str(SHARE),
    ]
    assert all(Path(path).exists() for path in paths)
    assert attempts(f"print(json.dumps([p for p in {paths} if os.path.exists(p)]))") == []
    assert stdout(shell("find /run /dev /tmp /var/tmp /var/run/ -type s -o -type b")) == ""
    assert "stillmade-broker" not in stdout(shell("getent passwd"))
    assert stdout(shell("exec ps -eo comm=")).split() == ["gate", "ps"]
    assert stdout(shell("exec ls /proc/self/fd")).split() == ["0", "1", "2", "3"]
    assert stdout(shell("readlink /proc/self/fd/0")) == "/dev/null\n"


def test_a_job_writes_only_to_its_scratch():
    script = """
def write(path):
    open(path, "w").close()
scratch = ["/work", "/tmp", "/var/tmp", "/dev/shm", os.environ["HOME"]]
mounts = [line.split()[4] for line in open("/proc/self/mountinfo")]
others = {*mounts, "/etc", "/usr/bin", "/run", "/home", "/inputs", "/var"} - {*scratch}
print(json.dumps([
    [attempt(write, f"{folder}/x") for folder in scratch],
    len({os.stat(folder).st_dev for folder in scratch}),
    [path for path in others if attempt(write, f"{path}/x") == "worked"],
    [attempt(write, path) for path in ("/etc/passwd", "/app/given", "/proc/self/oom_score_adj")],
    attempt(os.chmod, "/app/given", 0o777),
]))"""
    ended = python(ATTEMPT + script, files=[{"path": "given", "text": ""}])
    expected = [["worked"] * 5, 1, [], ["EROFS", "EROFS", "EACCES"], "EROFS"]
    assert json.loads(stdout(ended)) == expected


def test_a_job_finds_nothing_of_the_job_before_it():
    leave = "for d in /work /tmp /var/tmp /dev/shm ~; do echo secret > $d/left; done; ipcmk -M 64"
    stdout(shell(leave, files=[{"path": "private", "text": "secret"}]))
    look = "find /work /tmp /var/tmp /dev/shm ~ /app -mindepth 1; tail -n +2 /proc/sysvipc/shm"
    assert stdout(shell(look)) == ""


def test_a_job_finds_nothing_of_a_job_beside_it(tmp_path):
    cmake = """cmake_minimum_required(VERSION 3.20)
project(waits NONE)
file(WRITE /tmp/secret "")
execute_process(COMMAND sh -c "id -u; exec sleep 600")"""
    repository(tmp_path, {"CMakeLists.txt": cmake})
    source = seal(tmp_path)
    build = call("Submit", build={"source": source, "artifacts": ["none"]})["execution"]
    uid = first_output(build)
    seen = stdout(shell("id -u; find /tmp /src /work -mindepth 1; pgrep -c sleep || true")).split()
    assert seen[1:] == ["0"] and seen[0] != uid.strip()
    assert call("Cancel", execution=build)["job"]["result"]["outcome"] == "cancelled"


def test_a_job_has_no_privilege_and_cannot_gain_any():
    status = stdout(shell("grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status"))
    fields = dict(line.split(":\t") for line in status.splitlines())
    assert {fields.pop("NoNewPrivs"), fields.pop("Seccomp")} == {"1", "2"}
    assert set(fields.values()) == {"0" * 16}
    script = """
import ctypes, fcntl, termios
libc = ctypes.CDLL(None, use_errno=True)
def c(name, *arguments):
    if getattr(libc, name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)
x86 = os.uname().machine == "x86_64"
print(json.dumps({
    "unshare": attempt(os.unshare, os.CLONE_NEWUSER),
    "clone": attempt(c, "syscall", 56 if x86 else 220, os.CLONE_NEWUSER | 17, 0, 0, 0, 0),
    "mount": attempt(c, "mount", b"none", b"/tmp", b"tmpfs", 0, None),
    "keyring": attempt(c, "syscall", 250 if x86 else 219, 0, -3, 1),
    "ptrace": attempt(c, "ptrace", 0, 0, 0, 0),
    "vsock": attempt(socket.socket, socket.AF_VSOCK),
    "uevents": attempt(socket.socket, socket.AF_NETLINK, socket.SOCK_RAW, 15),
    "pair": attempt(socket.socketpair, socket.AF_INET),
    "sctp": attempt(socket.socket, socket.AF_INET, socket.SOCK_STREAM, 132),
    "sctp6": attempt(socket.socket, socket.AF_INET6, socket.SOCK_STREAM, 132),
    "discipline": attempt(fcntl.ioctl, 0, termios.TIOCSETD, bytes(4)),
    "typing": attempt(fcntl.ioctl, 0, termios.TIOCSTI, b"x"),
    "hardware": attempt(open, "/sys/class/net/lo/address"),
}))"""
    assert attempts(script) == {
        "unshare": "ENOSYS",
        "clone": "EPERM",
        "mount": "ENOSYS",
        "keyring": "ENOSYS",
        "ptrace": "ENOSYS",
        "vsock": "EPERM",
        "uevents": "EPERM",
        **dict.fromkeys(["pair", "sctp", "sctp6", "discipline", "typing"], "EPERM"),
        "hardware": "EACCES",
    }


@pytest.mark.parametrize("within", ["runtime", "tree"])
def test_what_the_worker_mounts_later_does_not_reach_a_job(within):
    files = [{"path": "mnt/late", "text": ""}] if within == "tree" else []
    execution = start(f"{WAIT}; grep -c /mnt /proc/self/mountinfo || true", files=files)
    point = f"/run/stillmade/runtimes/{base_runtime()}/mnt"
    if within == "tree":
        point = next(DATA.glob("cache/staged/**/mnt/late")).parent
    check("mount", "-t", "tmpfs", "none", point)
    try:
        let_go()
        assert stdout(result(execution)) == "up\n0\n"
    finally:
        check("umount", point)


def test_what_the_worker_unmounts_meanwhile_fails_no_job(tmp_path):
    """The kernel gives a new file system the device number that the last one gave up."""
    churn = """import ctypes, time
libc = ctypes.CDLL(None)
while True:
    for _ in range(8):
        assert libc.mount(b"none", point, b"tmpfs", 0, None) == 0
    time.sleep(0.01)
    for _ in range(8):
        assert libc.umount(point) == 0
    time.sleep(0.01)"""
    with Popen(["python3", "-c", f"point = {bytes(tmp_path)}\n{churn}"]) as neighbour:
        try:
            for _ in range(12):
                stdout(shell("true", fresh=True))
            assert neighbour.poll() is None
        finally:
            neighbour.kill()
            neighbour.wait()
            while tmp_path.is_mount():
                check("umount", tmp_path)


def test_a_job_cannot_allow_itself_a_core_dump():
    script = """
import ctypes, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
x86 = os.uname().machine == "x86_64"
ctypes.CDLL(None).syscall(160 if x86 else 164, resource.RLIMIT_CORE, bytes(16))
print(json.dumps(resource.getrlimit(resource.RLIMIT_CORE)))"""
    assert attempts(script) == [1, 1]
