"""Ways in which a frozen unit outlives its owner or stops systemd, and a job does not."""

import ctypes
import os
import select
import signal
import time
from contextlib import ExitStack

from plain import freeze, hung_systemd, plain_service
from wire import Refusal
from worker import (
    assert_nothing_remains,
    check,
    frozen_run,
    job_is_alive,
    job_slices,
    main_pid,
    preparation,
    residue,
    run,
    supervisor_connection,
    until,
    until_gone,
)

READS = "echo; read -r _"


def test_a_frozen_job_can_be_stopped():
    with plain_service(READS) as (name, _, _):
        check("systemctl", "freeze", name)
        assert "frozen" in run("systemctl", "stop", name).stderr
    with frozen_run():
        check("systemctl", "daemon-reload")
        (service,) = job_slices()[0].glob("*.service")
        assert "frozen 1" in (service / "cgroup.events").read_text()
        check("systemctl", "stop", service.name, timeout=30)
        assert not job_is_alive()


def test_a_frozen_job_ends_with_the_supervisor(drop_in):
    with plain_service(READS) as (_, cgroup, owner):
        freeze(cgroup)
        owner.close()
        time.sleep(1)
        assert "populated 1" in (cgroup / "cgroup.events").read_text()
    drop_in("stillmade-supervisor.service", "[Service]\nRestart=no")
    with frozen_run():
        os.kill(main_pid("supervisor"), signal.SIGKILL)
        until(lambda: not job_is_alive())
    assert main_pid("supervisor") == 0


def test_nothing_is_started_in_a_frozen_slice():
    with hung_systemd():
        pass
    with frozen_run():
        check("systemctl", "restart", "stillmade-supervisor.service", timeout=60)
    assert_nothing_remains()


def refusals_of_calls_in_flight(count):
    library, bus, refused = ctypes.CDLL("libsystemd.so.0"), ctypes.c_void_p(), []

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
    def on_reply(message, *_):
        name = b"org.freedesktop.DBus.Error.LimitsExceeded"
        refused.append(library.sd_bus_message_is_method_error(ctypes.c_void_p(message), name))
        return 1

    assert library.sd_bus_open_system(ctypes.byref(bus)) >= 0
    ping = (b"org.freedesktop.systemd1", b"/", b"org.freedesktop.DBus.Peer", b"Ping")
    for _ in range(count):
        assert library.sd_bus_call_method_async(bus, None, *ping, on_reply, None, b"") >= 0
    while library.sd_bus_process(bus, None) > 0 or library.sd_bus_wait(bus, ctypes.c_uint64(10**6)):
        pass
    library.sd_bus_close_unref(bus)
    return sum(refused)


def test_a_burst_of_runs_never_fills_the_bus():
    request = preparation()
    with ExitStack() as stack:
        connections = [stack.enter_context(supervisor_connection()) for _ in range(140)]
        with hung_systemd():
            assert refusals_of_calls_in_flight(len(connections)) > 0
            for connection in connections:
                connection.send("Prepare", request)
        waiting = {connection.socket: connection for connection in connections}
        deadline = time.monotonic() + 60
        while len(waiting) > len(connections) - 3:
            ready = select.select(list(waiting), [], [], 60)[0][0]
            try:
                assert waiting[ready].receive()["parameters"]["run"]
            except Refusal as refused:
                # A call waits two seconds for the slot. The broker asks again too.
                assert refused.name == "Busy" and time.monotonic() < deadline
                waiting[ready].send("Prepare", request)
                continue
            assert len(job_slices()) == 1
            waiting.pop(ready).socket.close()
    until_gone(residue)
