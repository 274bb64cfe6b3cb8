"""The installed worker, as a host and an admin see it."""

import base64
import ctypes
import functools
import json
import os
import pwd
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from wire import SUPERVISOR, Connection, Refusal

DATA = Path("/var/lib/stillmade")
JOBS_CGROUP = Path("/sys/fs/cgroup/stillmade.slice/stillmade-jobs.slice")
SHARE = Path("/mnt/share")
COMPUTE = "linux-native-offline/1"
SOAK = "STILLMADE_SOAK" in os.environ


def call(method, **parameters):
    with Connection() as connection:
        return connection.call(method, **parameters)


def refusal(action, *arguments, **parameters):
    with pytest.raises(Refusal) as caught:
        action(*arguments, **parameters)
    return caught.value


def submit(*command, timeout=None, **fields):
    return call("Submit", exec={"command": command, **fields}, timeoutSeconds=timeout)["execution"]


def result(execution):
    return call("Follow", execution=execution)["job"]["result"]


def shell(script, **fields):
    return result(submit("sh", "-ec", script, **fields))


def python(script, **fields):
    return result(submit("python3", "-c", script, **fields))


def stdout(ended):
    assert ended["outcome"] == "succeeded", (ended["failure"], ended["stderr"]["text"])
    return ended["stdout"]["text"]


def verdict(ended):
    return ended["outcome"], ended["failure"] and ended["failure"]["cause"]


def statement(ended):
    return json.loads(base64.b64decode(ended["receipt"]["payload"]))


def first_output(execution):
    with Connection() as connection:
        connection.send("Follow", {"execution": execution}, more=True)
        while not (update := connection.receive()["parameters"])["stdout"]:
            assert not update["job"]["result"], update
        return update["stdout"]


def start(script, **fields):
    """Submits a shell script, and returns once it has printed something."""
    execution = submit("sh", "-ec", script, **fields)
    first_output(execution)
    return execution


def seal(folder):
    bundle = check("git", "-C", folder, "bundle", "create", "-", "HEAD", text=False)
    blob = call("PutBlob", base64=base64.b64encode(bundle).decode())["blob"]
    return call("SealSource", bundle=blob)["source"]


def run(*command, **options):
    options = {"capture_output": True, "text": True, "timeout": 600, **options}
    return subprocess.run([str(part) for part in command], **options)


def check(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def ctl(*arguments, **options):
    return run("stillmadectl", *arguments, **options)


def ctl_json(*arguments):
    done = ctl("--json", *arguments)
    return done.returncode, json.loads(done.stdout)


def main_pid(daemon):
    return int(check("systemctl", "show", "-P", "MainPID", f"stillmade-{daemon}.service"))


def resident_kib(daemon):
    status = Path(f"/proc/{main_pid(daemon)}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0])


def supervisor_pids():
    with suppress(OSError):
        cgroup = Path("/sys/fs/cgroup/system.slice/stillmade-supervisor.service")
        return (cgroup / "cgroup.procs").read_text().split()
    return []


def spares():
    """The runs that the supervisor has started, or is starting, for no job."""
    # A call would start it. It may also have been killed a moment ago.
    if not supervisor_pids():
        return []
    with suppress(OSError, EOFError), supervisor_connection() as supervisor:
        fences = supervisor.call("Report")["fences"]
        return [it["run"] for it in fences if not it["execution"] and not it["obstacle"]]
    return []


def without_spares(look):
    runs, found = spares(), look()
    runs += spares()
    return [it for it in found if not any(run in str(it) for run in runs)]


def await_spares(count):
    """A spare is ready once its gate has forked. No daemon notices this look."""

    def held():
        lists = JOBS_CGROUP.glob("*.slice/*.service/cgroup.procs")
        with suppress(OSError):
            members = [it.read_text().split() for it in lists]
            return [[Path(f"/proc/{pid}/comm").read_text() for pid in it] for it in members]

    until(lambda: held() == [["gate\n"] * 2] * count and len(os.listdir(DATA / "fences")) == count)


def discard_spares():
    """So that the next job's unit starts with the settings of that moment."""
    for spare in spares():
        until(lambda spare=spare: end_spare(spare))


def end_spare(spare):
    with suppress(OSError):
        (JOBS_CGROUP / f"stillmade-jobs-{spare}.slice/cgroup.kill").write_text("1")
    return spare not in spares()


def job_slices():
    return without_spares(lambda: list(JOBS_CGROUP.glob("*.slice")))


def gates():
    """One for each unit that a job has. A held gate's child has its name too."""
    lines = without_spares(
        lambda: run("ps", "-ww", "-C", "gate", "-o", "pid=,ppid=,cgroup=").stdout.splitlines()
    )
    return [int(pid) for pid, parent, _ in (it.split(maxsplit=2) for it in lines) if parent == "1"]


def gate_pid():
    (pid,) = gates()
    return pid


def let_go():
    """Ends the wait of a running job that has reached host.WAIT."""
    Path(f"/proc/{gate_pid()}/root/work/go").touch()


def assert_store_is_sound():
    status, report = ctl_json("fsck")
    assert (status, report.get("problems")) == (0, []), report


@functools.cache
def base_runtime():
    return call("GetRuntime", runtime="base")["runtime"]["digest"]


def blobs():
    return sorted((DATA / "projects/blobs-v1").iterdir())


def journal(*matches):
    check("journalctl", "--sync")
    lines = check("journalctl", "--all", "--output=json", *matches).splitlines()
    return [json.loads(line) for line in lines]


def with_journal(report, run_in_guest):
    """The guest is gone by the time that anyone reads why a test failed."""
    if report.failed:
        script = "journalctl --sync; journalctl --lines=30 --no-hostname --output=short-monotonic"
        # A guest that does not answer must not cost the report as well.
        with suppress(OSError, subprocess.TimeoutExpired):
            report.sections.append(("The journal's end", run_in_guest("sh", "-c", script).stdout))
    return report


def until(condition, seconds=60, explain=lambda: "the condition never came to hold"):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)


def until_gone(look):
    until(lambda: not look(), explain=lambda: f"still there: {look()}")


def residue():
    """Every process, cgroup, mount, unit and fence that belongs to a job."""

    def look():
        found = check("ps", "-ww", "-eo", "user:20,comm,cgroup").splitlines()
        found += check("systemctl", "list-units", "--all", "--plain", "--no-legend").splitlines()
        found = [line for line in found if line.startswith(("stillmade-job-", "stillmade-jobs-"))]
        found += [*JOBS_CGROUP.glob("*.slice"), *(DATA / "fences").iterdir()]
        return found + list(Path("/run/systemd/units").glob("*stillmade-job-*"))

    found = without_spares(look)
    for pid in (1, *supervisor_pids()[:1]):
        mounts = Path(f"/proc/{pid}/mountinfo").read_text().splitlines()
        found += [line for line in mounts if "nr_inodes=16384" in line or " - overlay " in line]
    return found


def scratch_handles():
    """A scratch lives on, in no mount table, for as long as the supervisor holds it open."""
    descriptors = Path(f"/proc/{main_pid('supervisor')}/fd").iterdir()
    return [path for path in descriptors if os.path.isdir(path)]


def assert_nothing_remains():
    assert residue() == []
    until(lambda: len(scratch_handles()) == len(spares()))
    assert stdout(shell("echo next")) == "next\n"


@contextmanager
def as_account(name, gid=None):
    """For this thread alone. A socket keeps the credentials that it connected with."""
    # os.seteuid would change every thread, and so fail a test's servers and clients at random.
    setresuid, setresgid = {"x86_64": (117, 119), "aarch64": (147, 149)}[os.uname().machine]

    def set_effective(system_call, number):
        assert ctypes.CDLL(None).syscall(system_call, -1, number, -1) == 0

    account = pwd.getpwnam(name)
    set_effective(setresgid, gid or account.pw_gid)
    set_effective(setresuid, account.pw_uid)
    try:
        yield
    finally:
        set_effective(setresuid, 0)
        set_effective(setresgid, 0)


def supervisor_connection():
    with as_account("stillmade-broker"):
        return Connection(SUPERVISOR, "io.stillmade.Supervisor")


def preparation(profile=COMPUTE):
    execution = "00000000-0000-4000-8000-000000000000"
    return {"execution": execution, "profile": profile, "runtime": base_runtime()}


def prepare(connection, profile=COMPUTE):
    return connection.call("Prepare", **preparation(profile))


def release(connection, *arguments, **parameters):
    return connection.call("Release", commands=[{"arguments": arguments}], **parameters)


def job_is_alive():
    return run("pgrep", "--exact", "sleep").returncode == 0


def frozen_run():
    connection = supervisor_connection()
    prepare(connection)
    release(connection, "sleep", "600")
    until(job_is_alive)
    with tempfile.TemporaryFile() as destination:
        connection.call("Capture", [destination.fileno()], files=[])
    (cgroup,) = job_slices()
    assert "frozen 1" in (cgroup / "cgroup.events").read_text()
    return connection


@contextmanager
def replaced(path, content):
    path = Path(path)
    original = path.read_bytes()
    path.write_bytes(content)
    try:
        yield
    finally:
        path.write_bytes(original)


@contextmanager
def supervisor_trace(calls, log, *options):
    """Writes those system calls of the supervisor to `log`, with their descriptors' paths."""
    strace = ["strace", "-f", "-y", "-s", "300", "-e", f"trace={calls}", "-o", log, *options]
    with subprocess.Popen(
        [*strace, "-p", str(main_pid("supervisor"))], stderr=subprocess.PIPE
    ) as tracer:
        tracer.stderr.readline()
        try:
            yield
        finally:
            tracer.terminate()


def restart():
    check("systemctl", "reset-failed")
    check("systemctl", "restart", "stillmade-supervisor.service", "stillmade-broker.service")


def git(folder, *arguments):
    identity = ["-c", "user.name=Fixture", "-c", "user.email=fixture@example.invalid"]
    return check("git", "-C", folder, *identity, *arguments).strip()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def repository(folder, files):
    """A fixture repository with one commit."""
    git(write(folder, files), "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Add the fixture")
    return folder
