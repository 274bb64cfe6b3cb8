"""The keeper is the background process that runs the lasting VM and forwards the worker's socket.

The keeper holds a lock on keeper.pid for as long as the VM runs.
"""

import base64
import fcntl
import os
import socket
import sys
import time
from pathlib import Path

from . import choice
from .engine import power_on
from .process import KILL_GROUP, spawn
from .report import exit_with

# Both programs run in the VM's folder, so that no path needs quoting.
SSH, SCP = ("ssh", "-F", "ssh_config"), ("scp", "-F", "ssh_config")
SSH_CONFIG = """Host worker
    HostName 127.0.0.1
    Port {port}
    User root
    IdentityFile ./key
    IdentitiesOnly yes
    BatchMode yes
    ConnectTimeout 5
    LogLevel ERROR
    HostKeyAlias worker
    UserKnownHostsFile ./known_hosts
    StrictHostKeyChecking accept-new
    ExitOnForwardFailure yes
    StreamLocalBindUnlink yes
"""


def _keep(vm: Path, engine: str) -> int:
    with (vm / "keeper.pid").open("a") as lock:
        # The lock keeps a second VM from starting on the same disk and corrupting it.
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        try:
            _run_machine(vm, engine)
        finally:
            (vm / "worker.sock").unlink(missing_ok=True)
    return 0


def _run_machine(vm: Path, engine: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (vm / "ssh_config").write_text(SSH_CONFIG.format(port=port))
    key = base64.b64encode((vm / "key.pub").read_bytes()).decode()
    arguments = (
        *("systemd.mask=vm-agent.service", "systemd.wants=ssh.service"),
        f"systemd.set_credential_binary=ssh.authorized_keys.root:{key}",
    )
    launch = choice.choose(engine).with_own_disk(vm, port, arguments)
    forward, log = (
        [*SSH, "-N", "-L", "./worker.sock:/run/stillmade/worker.sock", "worker"],
        sys.stderr.buffer,
    )
    with power_on(launch, vm, vm / "console.log") as machine:
        while machine.running():
            with spawn(forward, stdout=log, stderr=log, ending=KILL_GROUP, cwd=vm) as ssh:
                while ssh.poll() is None and machine.running():
                    time.sleep(0.2)
            time.sleep(0.5)


if __name__ == "__main__":
    exit_with(lambda: _keep(Path(sys.argv[1]), sys.argv[2]), failure_status=1)
