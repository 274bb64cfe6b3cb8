"""Cuts the power at each stage of an install. Run it under vm/run --power-cuts."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, Popen

from releases import image, install, on_disk, release, saved, try_install
from worker import (
    DATA,
    SHARE,
    assert_store_is_sound,
    call,
    check,
    job_is_alive,
    residue,
    shell,
    stdout,
    until,
)

MEMORY = SHARE / "power-loss.json"
# Long enough to be caught in the middle of its copy.
PADDING = bytes(24 << 20)


def copying():
    """Holds the sealer still while its copy has bytes and no name."""
    deadline, older = time.monotonic() + 60, set(os.listdir("/proc"))
    while time.monotonic() < deadline:
        for pid in set(os.listdir("/proc")) - older:
            with suppress(OSError):
                for file in Path(f"/proc/{pid}/fd").iterdir():
                    if "/runtimes/#" in os.readlink(file) and file.stat().st_size:
                        os.kill(int(pid), signal.SIGSTOP)
                        return True
    return False


def strike(stage):
    content = release("struck", image(stage) + PADDING, probe="sleep 30" * (stage == "probing"))
    count = len(on_disk())
    with saved(content) as path:
        client = Popen(["stillmadectl", "runtime", "install", path], stdout=DEVNULL, stderr=DEVNULL)
        conditions = {
            "copying": copying,
            "named": lambda: len(on_disk()) > count,
            "probing": job_is_alive,
            "answered": lambda: client.poll() == 0,
        }
        until(conditions[stage])
        Path("/mnt/control/cut").touch()
        time.sleep(60)
    sys.exit("the power stayed on")


def examine(stage, before):
    version = stdout(shell("cat /version", runtime="struck"))
    allowed = {"answered": [stage], "named": [before, stage]}.get(stage, [before])
    assert version in allowed, (stage, version)
    listed = sorted(f"{it['digest']}.erofs" for it in call("ListRuntimes")["runtimes"])
    until(lambda: on_disk() == listed and not residue())
    for name in listed:
        assert check("sha256sum", DATA / "runtimes" / name).startswith(name[:64])
    assert_store_is_sound()
    print(f"A power cut at {stage!r} left the {'old' if version == before else 'new'} version.")
    return version


def main():
    if MEMORY.exists():
        (stage, *stages), version = json.loads(MEMORY.read_text())
        version = examine(stage, version)
    else:
        stages, version = ["copying", "named", "probing", "answered"], "first"
        install("struck", version)
    if stages:
        with MEMORY.open("w") as file:
            json.dump([stages, version], file)
            file.flush()
            os.fsync(file)
        strike(stages[0])
    assert try_install(release("struck"))[0] == 0


main()
