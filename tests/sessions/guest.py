"""Root's shell in the demo's VM, from the host."""

import json
import os
import shlex
import subprocess
from contextlib import contextmanager

SSH = ["ssh", "-F", "ssh_config", "-oControlPath=./control"]
CONFIGURATION = "/etc/stillmade/worker.toml"
FENCES = "/var/lib/stillmade/fences/*"
SLICES = "/sys/fs/cgroup/stillmade.slice/stillmade-jobs.slice/*.slice"
SESSION_SLICE = f"{SLICES}/*-display.service/.."
VICTIMS = {
    "application": "python3 -u /app",
    "display": "Xtigervnc",
    "broker": "/usr/libexec/stillmade/broker",
    "supervisor": "/usr/libexec/stillmade/supervisor",
}


def spawn(*command, ssh_options=(), **options):
    line = [*SSH, *ssh_options, "worker", *([shlex.join(map(str, command))] if command else [])]
    return subprocess.Popen(line, cwd=os.environ["STILLMADE_VM"], text=True, **options)


def run(*command, input=""):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with spawn(*command, **pipes) as process:
        try:
            stdout, stderr = process.communicate(input, timeout=300)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def check(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def shell(script, *arguments):
    return check("sh", "-ec", script, "-", *arguments)


def pid_of(pattern):
    return int(check("pgrep", "--full", f"^{pattern}"))


def journal(*matches):
    check("journalctl", "--sync")
    lines = check("journalctl", "--all", "--output=json", *matches).splitlines()
    return [json.loads(line) for line in lines]


def residue():
    """Every process, cgroup and fence that belongs to a job. A spare's fence names none."""
    script = f"""spares() {{ grep -ls '"execution":null' {FENCES} | grep -o '[0-9a-f]\\{{32\\}}'; }}
    found=$(ps -ww -eo user:20,comm,cgroup | grep ^stillmade-job; ls -d {SLICES} {FENCES})
    echo "$found" | grep -vF -e "$(spares; echo none)" | grep .
    ps -eo user:20,comm | grep ^stillmade-job | grep -v ' gate$'"""
    return run("sh", "-c", script).stdout


def resident_kib(pid):
    return int(check("ps", "-o", "rss=", "-p", pid))


def restart():
    check("systemctl", "reset-failed")
    check("systemctl", "restart", "stillmade-broker")


@contextmanager
def configured(change):
    original = check("cat", CONFIGURATION)
    try:
        check("tee", CONFIGURATION, input=change(original))
        restart()
        yield
    finally:
        check("tee", CONFIGURATION, input=original)
        restart()
