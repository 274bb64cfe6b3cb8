"""Runs one command in a fresh guest. guest/agent.py runs inside, and describes the protocol."""

import json
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from . import archive, cache, images
from .engine import Engine, Machine, power_on
from .process import temporary_folder
from .report import VmError, hint, tail_of

# As with env and timeout, status 125 means that these tools failed, and not the command.
FAILURE_STATUS = 125

DEFAULT_LIMIT_SECONDS = 3600
SET_UP_LIMIT_SECONDS = 900
POLL_SECONDS = 0.02
CHUNK_BYTES = 1 << 20

DEFAULT_MIRRORS = "/var/lib/stillmade/default-mirrors.toml"
WORKER_SET_UP = (
    ("dpkg", "--install", "/mnt/vm/stillmade-worker.deb"),
    ("install", "--mode=644", "/mnt/vm/base.pem", "/etc/stillmade/runtime-keys"),
    ("stillmadectl", "runtime", "install", "/mnt/vm/base-amd64.runtime"),
)


def run_command(
    engine: Engine,
    command: Sequence[str],
    *,
    share: Path | None = None,
    bare: bool = False,
    online: bool = False,
    power_cuts: bool = False,
    limit_seconds: float = DEFAULT_LIMIT_SECONDS,
) -> int:
    """Relays the command's output to this process's own, and returns its exit status."""
    with temporary_folder(cache.root()) as folder:
        _fill_assets(folder / "vm", bare)
        if share:
            (folder / "share").symlink_to(share.resolve())
        else:
            (folder / "share").mkdir()
        control, console = folder / "control", folder / "console.log"
        control.mkdir(mode=0o700)
        shutil.copy(images.GUEST_FILES / "agent.py", control)
        setup: Sequence[Sequence[str]] = () if bare else WORKER_SET_UP
        if online and not bare:
            setup = (_name_mirrors(folder / "vm"), *setup)
        # The sync ensures that a power cut loses only what the command wrote.
        setup = (*setup, ("sync",)) if power_cuts else setup
        launch = engine.with_fresh_disk(folder, online)
        with (control / "stdout").open("x+b") as stdout, (control / "stderr").open("x+b") as stderr:
            streams = ((stdout, sys.stdout.buffer), (stderr, sys.stderr.buffer))
            while not (control / "status").exists():
                for mark in ("booted", "started", "cut"):
                    (control / mark).unlink(missing_ok=True)
                request = {"setup": setup, "command": command}
                (control / "request.json").write_text(json.dumps(request))
                hint(f"booting under {engine.name}")
                with power_on(launch, folder, console) as machine:
                    watch = _Watch(machine, control, console, streams)
                    watch.until("the boot", engine.boot_limit_seconds, "booted")
                    if setup and not bare:
                        hint("installing the worker")
                    watch.until("the set-up", SET_UP_LIMIT_SECONDS, "started")
                    began = time.monotonic()
                    ends = ("status", "cut") if power_cuts else ("status",)
                    watch.until("the command", limit_seconds, *ends)
                    watch.drain()
                setup, limit_seconds = (), limit_seconds - (time.monotonic() - began)
        return int((control / "status").read_text())


def _fill_assets(assets: Path, bare: bool) -> None:
    assets.mkdir()
    if not bare:
        # The package is copied because another build may replace it while the guest runs.
        shutil.copy(images.package(), assets / "stillmade-worker.deb")
    for file in images.runtime("base"):
        (assets / file.name).hardlink_to(file)


def _name_mirrors(assets: Path) -> Sequence[str]:
    """Returns a command that gives the worker this host's mirrors, as `setup` would."""
    mirrors = {"mirror": archive.mirror(), "security_mirror": archive.security_mirror()}
    lines = (f"{name} = {json.dumps(address)}\n" for name, address in mirrors.items())
    (assets / "mirrors.toml").write_text("".join(lines))
    return ("install", "-D", "--mode=644", "/mnt/vm/mirrors.toml", DEFAULT_MIRRORS)


@dataclass(frozen=True)
class _Watch:
    machine: Machine
    control: Path
    console: Path
    streams: Sequence[tuple[IO[bytes], IO[bytes]]]

    def until(self, phase: str, limit_seconds: float, *marks: str) -> None:
        """Relays output until the guest writes one of the files `marks`."""
        deadline = time.monotonic() + limit_seconds
        while True:
            # This is read before the marks, so a guest that finishes and then stops is no failure.
            running = self.machine.running()
            if any((self.control / mark).exists() for mark in marks):
                return
            if (failure := self.control / "failure").exists():
                raise self._error(f"{phase} failed:{tail_of(failure)}")
            if not running:
                self.drain()
                raise self._error(f"the guest stopped during {phase}")
            if time.monotonic() > deadline:
                raise self._error(f"{phase} ran over its limit of {limit_seconds:g} s")
            if not self._relay():
                time.sleep(POLL_SECONDS)

    def drain(self) -> None:
        while self._relay():
            pass

    def _relay(self) -> int:
        moved = 0
        for source, sink in self.streams:
            moved += sink.write(source.read(CHUNK_BYTES))
            sink.flush()
        return moved

    def _error(self, cause: str) -> VmError:
        return VmError(f"{cause}\nThe guest's console ends:{tail_of(self.console)}")
