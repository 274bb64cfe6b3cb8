"""Runs in the guest: waits for the boot, sets up, and runs the host's command.

It talks to the host through files in a shared folder, which every engine has
and which, unlike a serial line, neither changes bytes nor stalls.

    request.json    from the host: {"setup": [ARGV, ...], "command": ARGV}
    booted          the system is running, and set-up begins
    started         the command begins
    stdout, stderr  the command's output, as it comes
    cut             from the command, under --power-cuts: cut the power, and boot again
    status          the command's exit status; nothing is written after it
    failure         the output of a step that failed, around the command
"""

import fcntl
import json
import os
import select
import subprocess
import sys
from pathlib import Path

CONTROL = Path("/mnt/control")
SHARE = Path("/mnt/share")
ENVIRONMENT = {
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "LOGNAME": "root",
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "USER": "root",
}


def publish(name: str, content: bytes = b"") -> None:
    draft = CONTROL / "draft"
    draft.write_bytes(content)
    draft.rename(CONTROL / name)


def prepare(*command: str) -> None:
    """Runs a step whose output matters only if it fails."""
    step = subprocess.run(
        command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    if step.returncode != 0:
        outcome = f"`{' '.join(command)}` exited with {step.returncode}\n"
        publish("failure", step.stdout + outcome.encode())
        sys.exit(1)


def relay(process: subprocess.Popen[bytes]) -> None:
    """Copies output until the process ends, even if its children keep the pipes open."""
    assert process.stdout and process.stderr
    files = {
        pipe.fileno(): (CONTROL / name).open("ab")
        for pipe, name in ((process.stdout, "stdout"), (process.stderr, "stderr"))
    }
    exit_notice = os.pidfd_open(process.pid)
    ended = False
    while not ended:
        ended = exit_notice in select.select([exit_notice, *files], [], [])[0]
        # Looking again after the exit, and reading a whole pipeful, misses nothing.
        for pipe in select.select(list(files), [], [], 0)[0]:
            if chunk := os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)):
                files[pipe].write(chunk)
                files[pipe].flush()
            else:
                files.pop(pipe).close()


def execute(command: list[str]) -> int:
    """Returns the status that a shell would give."""
    try:
        process = subprocess.Popen(
            command,
            cwd=SHARE,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        with (CONTROL / "stderr").open("ab") as stderr:
            stderr.write(os.fsencode(f"vm: {command[0]}: {error.strerror}\n"))
        return 127 if isinstance(error, FileNotFoundError) else 126
    relay(process)
    status = process.wait()
    return status if status >= 0 else 128 - status


def main() -> None:
    if (CONTROL / "booted").exists():
        sys.exit("the guest rebooted; the command is not run twice")
    request = json.loads((CONTROL / "request.json").read_text())
    prepare("sh", "-c", "systemctl is-system-running --wait || ! systemctl --failed")
    publish("booted")
    for step in request["setup"]:
        prepare(*step)
    publish("started")
    status = execute(request["command"])
    # The host cuts the power on seeing the status.
    prepare("sync", "--file-system", str(SHARE))
    publish("status", b"%d" % status)


if __name__ == "__main__":
    main()
