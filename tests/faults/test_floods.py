"""More legal calls than the broker has memory or places for, and clients that stall."""

import grp
import json
import os
import resource
import select
import selectors
import socket
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from host import WAIT, upload
from wire import WORKER, Connection, Refusal
from worker import (
    SOAK,
    as_account,
    call,
    ctl,
    main_pid,
    refusal,
    resident_kib,
    restart,
    start,
    until,
)

MIB = 1 << 20
# The hosts' memory budget.
MAX_GROWTH_KIB = 384 * 1024
NO_PACKAGE = "0" * 64


@pytest.fixture(autouse=True)
def the_broker_survives():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    restart()
    pid, before = main_pid("broker"), resident_kib("broker")
    yield
    assert main_pid("broker") == pid
    with open(f"/proc/{pid}/status") as status:
        peak = int(status.read().partition("VmHWM:")[2].split()[0])
    print(f"the broker grew by at most {(peak - before) // 1024} MiB")
    assert peak - before < MAX_GROWTH_KIB


def as_host():
    return as_account("nobody", grp.getgrnam("stillmade-host").gr_gid)


@contextmanager
def host_connections(count):
    with ExitStack() as stack:
        with as_host():
            connections = [stack.enter_context(patient_connection()) for _ in range(count)]
        yield connections


def patient_connection():
    """A socket with a timeout does not wait while the listener's backlog is full."""
    while True:
        try:
            return Connection(WORKER)
        except BlockingIOError:
            time.sleep(0.05)


def host_call(method, **parameters):
    with host_connections(1) as (connection,):
        return connection.call(method, **parameters)


def message(method, **parameters):
    call = {"method": f"io.stillmade.Worker.{method}", "parameters": parameters}
    return json.dumps(call, separators=(",", ":")).encode() + b"\0"


def send_to_all(connections, data):
    """Sends on every connection at once, as fast as the broker takes it."""
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection.socket, selectors.EVENT_WRITE, memoryview(data))
        while selector.get_map():
            for key, _ in selector.select():
                if rest := key.data[key.fileobj.send(key.data) :]:
                    selector.modify(key.fileobj, selectors.EVENT_WRITE, rest)
                else:
                    selector.unregister(key.fileobj)


def showing(event, connections):
    """The connections that have this poll event now."""
    poll = select.poll()
    for connection in connections:
        poll.register(connection.socket, event)
    ready = {descriptor for descriptor, _ in poll.poll(0)}
    return [it for it in connections if it.socket.fileno() in ready]


def answer(connection):
    try:
        return "ok" if connection.receive() else None
    except Refusal as refused:
        return refused.name


@pytest.mark.parametrize(
    ("count", "value"),
    [
        (498 if SOAK else 48, "a" * (4 * MIB - 300)),
        # Each of these takes about a hundred times its length once it is parsed.
        (200 if SOAK else 8, [{"": 0}] * 99_000),
    ],
    ids=["long", "many-objects"],
)
def test_large_calls_in_flight_wait_for_memory_and_are_all_answered(count, value):
    data = message("Submit", run={"package": NO_PACKAGE, "inputs": {"value": value}})
    with host_connections(count) as connections:
        send_to_all(connections, data)
        assert ctl("status").returncode == 0
        assert Counter(map(answer, connections)) == {"NotFound": count}


def test_clients_that_stall_in_a_call_give_way_and_can_send_it_again():
    data = message("PutBlob", base64="AAAA" * 100_000)
    with host_connections(64) as stalled:
        for connection in stalled:
            connection.socket.sendall(data[:40_000])
        assert host_call("Describe")["runtimes"]
        assert host_call("PutBlob", base64="AAAA" * 500_000)["blob"]
        dropped = showing(select.POLLIN, stalled)
        # The budget has room for 16 calls to arrive at once.
        assert len(dropped) >= 64 - 16
        assert "stopped arriving" in refusal(dropped[0].receive).parameters["reason"]
        dropped[0].socket.sendall(data[40_000:] + data)
        assert answer(dropped[0]) == "ok"


def test_a_slow_client_keeps_its_call_while_nobody_needs_the_memory():
    data = message("PutBlob", base64="AAAA" * 100_000)
    with host_connections(1) as (slow,):
        slow.socket.sendall(data[:40_000])
        time.sleep(2)
        slow.socket.sendall(data[40_000:])
        assert answer(slow) == "ok"


@pytest.mark.parametrize(("method", "count"), [("GetBlob", 100), ("Download", 130)])
def test_clients_that_do_not_read_give_way(method, count):
    blob = upload(os.urandom(3 * MIB))
    with host_connections(count + 1) as (*stalled, reader):
        for connection in stalled:
            connection.send(method, {"blob": blob}, upgrade=method == "Download")
        # Each has had the start of its reply, so some must have lost their memory by now.
        for connection in stalled:
            connection.socket.recv(1, socket.MSG_PEEK)
        reader.send(method, {"blob": blob}, upgrade=method == "Download")
        assert reader.receive()["parameters"]["length"] == 3 * MIB
        assert showing(select.POLLHUP, stalled)


def test_waiting_calls_lock_out_neither_root_nor_other_calls():
    job = start(WAIT.replace("0.05", "1"))
    with ExitStack() as stack:
        for _ in range(8):
            for connection in stack.enter_context(host_connections(512)):
                connection.send("Follow", {"execution": job})
            host_call("Describe")
        assert refusal(host_call, "Follow", execution=job).name == "Busy"
        assert ctl("status").returncode == 0
        assert host_call("ListJobs", active=True)["jobs"]
        with Connection() as root:
            root.send("Follow", {"execution": job}, more=True)
            assert answer(root) == "ok"
    call("Cancel", execution=job)


def test_idle_connections_give_way_to_new_ones():
    with host_connections(2048) as idle:
        assert host_call("Describe")["runtimes"]
        until(lambda: showing(select.POLLIN, idle))
        (evicted,) = showing(select.POLLIN, idle)
        assert "idle connections" in refusal(evicted.receive).parameters["reason"]
    until(lambda: len(os.listdir(f"/proc/{main_pid('broker')}/fd")) < 100)
