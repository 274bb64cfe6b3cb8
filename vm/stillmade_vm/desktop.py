"""Serves the example applications to a browser, from a lasting VM that keeps their documents."""

import os
import time
from pathlib import Path

from . import lasting
from .keeper import SSH
from .process import KILL_GROUP, run, spawn
from .report import VmError, say, tail_of

RUNTIME = "desktop-apps"
EXAMPLES = "/usr/share/stillmade/examples"
START_LIMIT_SECONDS = 120

CONFIGURE = """set -e; cat >/etc/stillmade/worker.toml <<END
[slots]
"linux-native-interactive-offline/1" = 2
[sessions]
listen = "127.0.0.1:{stream_port}"
embedding_origins = ["http://127.0.0.1:{host_port}"]
END
systemctl restart stillmade-supervisor stillmade-broker"""


def show(vm: Path, engine: str | None, stream_port: int) -> int:
    """Runs until interrupted. The example host listens on `stream_port` + 1."""
    os.environ["STILLMADE_VM"], host_port = str(vm), stream_port + 1
    try:
        lasting.up(engine, upgrade=True)
        lasting.ensure_runtime(vm, RUNTIME)
        run(*SSH, "worker", CONFIGURE.format(stream_port=stream_port, host_port=host_port), cwd=vm)
        _serve(vm, stream_port, host_port)
    finally:
        lasting.down(delete=False)
    raise VmError(f"the example host has stopped:{tail_of(vm / 'host.log')}")


def _serve(vm: Path, stream_port: int, host_port: int) -> None:
    forwards = [f"-L127.0.0.1:{port}:127.0.0.1:{port}" for port in (stream_port, host_port)]
    host = f"{EXAMPLES}/host/serve --port {host_port} {EXAMPLES}/veusz {EXAMPLES}/mypaint"
    address, deadline = vm / "host.url", time.monotonic() + START_LIMIT_SECONDS
    with (
        address.open("wb") as stdout,
        (vm / "host.log").open("wb") as stderr,
        spawn(
            [*SSH, *forwards, "worker", host],
            stdout=stdout,
            stderr=stderr,
            ending=KILL_GROUP,
            cwd=vm,
        ) as ssh,
    ):
        while not address.read_text().endswith("\n"):
            if ssh.poll() is not None or time.monotonic() > deadline:
                return
            time.sleep(0.1)
        say("open this in a browser. Ctrl-C saves your work and stops the VM.")
        print(address.read_text(), end="", flush=True)
        ssh.wait()
