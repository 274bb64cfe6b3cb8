"""The control of each test: the same attempt in an ordinary unit, without the guard in question."""

import uuid
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired

import pytest

from worker import base_runtime, check, run, shell, until

ACCOUNT = "User=stillmade-job-31"


def in_runtime():
    """A job's root and nothing more. The first job mounts it."""
    shell("true")
    return f"RootDirectory=/run/stillmade/runtimes/{base_runtime()} MountAPIVFS=yes"


def command(properties, *arguments, name=None):
    options = [f"--property={setting}" for setting in properties.split()]
    options += [f"--unit={name or new_name()}", "--quiet", "--wait", "--pipe", "--collect"]
    return ["systemd-run", *options, *arguments]


def new_name():
    return f"control-{uuid.uuid4().hex}"


def plain_shell(script, properties=""):
    """Returns its output. systemd must report a success."""
    arguments = ("--expand-environment=no", "sh", "-ec", script)
    return check(*command(f"{ACCOUNT} {properties}", *arguments))


def plain_python(script, properties=""):
    arguments = ("--expand-environment=no", "/usr/bin/python3", "-c", script)
    return check(*command(f"{ACCOUNT} {properties}", *arguments))


@contextmanager
def plain_service(script, properties=""):
    """Yields its name, its cgroup and its standard input, once it has printed a line."""
    name = new_name()
    arguments = command(f"{ACCOUNT} {properties}", "sh", "-c", script, name=name)
    with Popen(arguments, stdin=PIPE, stdout=PIPE) as process:
        process.stdout.readline()
        cgroup = Path(
            "/sys/fs/cgroup" + check("systemctl", "show", "-P", "ControlGroup", name).strip()
        )
        try:
            yield name, cgroup, process.stdin
        finally:
            (cgroup / "cgroup.kill").write_text("1")


def freeze(cgroup):
    (cgroup / "cgroup.freeze").write_text("1")
    until(lambda: "frozen 1" in (cgroup / "cgroup.events").read_text())


@contextmanager
def hung_systemd():
    """Starts a unit in a frozen slice."""
    name = f"{uuid.uuid4().hex}.slice"
    check("systemctl", "start", name)
    freeze(cgroup := Path("/sys/fs/cgroup") / name)
    try:
        with Popen(["systemd-run", "--quiet", "--no-block", f"--slice={name}", "true"]):
            until(lambda: any(it.read_text() for it in cgroup.glob("*/cgroup.procs")))
            with pytest.raises(TimeoutExpired):
                run("systemctl", "is-system-running", timeout=2)
            yield
            (cgroup / "cgroup.freeze").write_text("0")
    finally:
        (cgroup / "cgroup.freeze").write_text("0")
        check("systemctl", "stop", name)
