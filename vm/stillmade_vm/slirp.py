"""Gives user-mode Linux an outbound network through slirp4netns, which needs no root."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import host
from .process import KILL_GROUP, spawn
from .report import VmError, tail_of

# Without gro=1, bulk transfers stall.
DEVICE = "vec0:transport=bess,dst=slirp.sock,depth=128,gro=1"
START_LIMIT_SECONDS = 30


@contextmanager
def serve(folder: Path, ssh_port: int | None) -> Iterator[None]:
    """Runs slirp4netns, and forwards `ssh_port` on the VM host's loopback to the guest's SSH."""
    host.require({"slirp4netns": "slirp4netns"})
    for name in ("slirp.sock", "slirp.api"):
        (folder / name).unlink(missing_ok=True)
    options = ("--target-type=bess", "--disable-host-loopback", "--api-socket=slirp.api")
    command, log = ("slirp4netns", *options, "slirp.sock"), folder / "slirp.log"
    with (
        log.open("wb") as file,
        spawn(command, stdout=file, stderr=file, ending=KILL_GROUP, cwd=folder),
    ):
        _await(folder / "slirp.sock", log)
        if ssh_port:
            # This needs a thread, because slirp.api appears only after the guest has connected.
            threading.Thread(target=_forward, args=(folder, ssh_port, log), daemon=True).start()
        yield


def _await(path: Path, log: Path) -> None:
    deadline = time.monotonic() + START_LIMIT_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise VmError(f"slirp4netns 1.2 or later did not make {path.name}{tail_of(log)}")
        time.sleep(0.05)


def _forward(folder: Path, port: int, log: Path) -> None:
    _await(folder / "slirp.api", log)
    rule = {"proto": "tcp", "host_addr": "127.0.0.1", "host_port": port}
    rule |= {"guest_addr": "10.0.2.15", "guest_port": 22}
    # The folder's own path may be too long for a socket's address.
    handle = os.open(folder, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(f"/proc/self/fd/{handle}/slirp.api")
        os.close(handle)
        control.sendall(json.dumps({"execute": "add_hostfwd", "arguments": rule}).encode())
        control.shutdown(socket.SHUT_WR)
        if "return" not in (answer := json.load(control.makefile())):
            raise VmError(f"slirp4netns cannot forward port {port}: {answer}")
