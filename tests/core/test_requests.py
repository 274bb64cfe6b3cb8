"""A bad request gets a typed error, records nothing, and leaves the connection serving."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from host import WAIT
from wire import Connection
from worker import (
    DATA,
    blobs,
    call,
    let_go,
    main_pid,
    refusal,
    result,
    shell,
    start,
    statement,
    stdout,
    submit,
    supervisor_connection,
    until,
)

TRUE = {"command": ["true"]}


def last_sequence():
    return statement(shell("true"))["predicate"]["sequence"]


@pytest.mark.parametrize(
    ("connect", "interface", "method"),
    [(Connection, "Worker", "Describe"), (supervisor_connection, "Supervisor", "Report")],
    ids=["broker", "supervisor"],
)
def test_malformed_messages_get_typed_errors(connect, interface, method):
    name = f'"method": "io.stillmade.{interface}.{method}"'.encode()
    pids = main_pid("broker"), main_pid("supervisor")
    with connect() as connection:
        for message, error in [
            (b"", "InvalidRequest"),
            (b"not json", "InvalidRequest"),
            (b"\xff\xfe", "InvalidRequest"),
            (b"[]", "InvalidRequest"),
            (b"{}", "InvalidRequest"),
            (b"[" * 100_000, "InvalidRequest"),
            (b"{%s} trailing" % name, "InvalidRequest"),
            (b"{%s, %s}" % (name, name), "InvalidRequest"),
            (b'{%s, "extra": 1}' % name, "InvalidRequest"),
            (b'{%s, "more": "yes"}' % name, "InvalidRequest"),
            (b'{%s, "parameters": []}' % name, "InvalidRequest"),
            (b'{%s, "parameters": {"extra": 1}}' % name, "InvalidRequest"),
            (b'{"method": "io.stillmade.%s.Nope"}' % interface.encode(), "MethodNotFound"),
            (b'{"method": "org.example.Nope"}', "InterfaceNotFound"),
            (b'{%s, "pad": "%s"}' % (name, b"x" * (20 << 20)), "RequestTooLarge"),
        ]:
            connection.socket.sendall(message + b"\0")
            assert refusal(connection.receive).name == error, message[:80]
            assert connection.call(method)
    assert (main_pid("broker"), main_pid("supervisor")) == pids


def test_a_bad_job_is_refused_by_field_and_leaves_no_record():
    before = last_sequence()
    text = {"path": "a", "text": ""}
    for parameters, field in [
        ({}, ""),
        ({"exec": TRUE, "run": {"package": "0" * 64}}, ""),
        ({"exec": {**TRUE, "memoryMax": 1}}, "exec.memoryMax"),
        ({"exec": {"command": "true"}}, "exec.command"),
        ({"exec": {"command": []}}, "exec.command"),
        ({"exec": {"command": ["a\0b"]}}, "exec.command"),
        ({"exec": {"command": ["echo", "x" * 200_000]}}, "exec.command"),
        ({"exec": {**TRUE, "outputs": ["../x"]}}, "exec.outputs[0]"),
        ({"exec": {**TRUE, "outputs": ["/etc/passwd"]}}, "exec.outputs[0]"),
        ({"exec": {**TRUE, "outputs": ["a", "a"]}}, "exec.outputs[1]"),
        ({"exec": {**TRUE, "outputs": [str(n) for n in range(257)]}}, "exec.outputs"),
        ({"exec": {**TRUE, "files": [text, text]}}, "exec.files[1]"),
        ({"exec": {**TRUE, "files": [text, {**text, "path": "a/b"}]}}, "exec.files[1]"),
        ({"exec": {**TRUE, "files": [{"path": "a"}]}}, "exec.files[0]"),
        ({"exec": {**TRUE, "files": [{"path": "a", "base64": "?"}]}}, "exec.files[0]"),
        ({"exec": TRUE, "requestId": "a\nb"}, "requestId"),
        ({"exec": TRUE, "timeoutSeconds": -1}, "timeoutSeconds"),
    ]:
        error = refusal(call, "Submit", **parameters)
        assert (error.name, error.parameters["field"]) == ("InvalidRequest", field), parameters
    for field in ("placement", "revision", "actor", "grant"):
        scope = {field: "00000000-0000-4000-8000-000000000000"}
        assert refusal(call, "Submit", exec=TRUE, **scope).parameters["field"] == field
    for runtime in ("qt5", "../base", "0" * 64):
        assert refusal(submit, "true", runtime=runtime).parameters["kind"] == "runtime"
    assert refusal(result, "00000000-0000-4000-8000-000000000000").parameters["kind"] == "job"
    assert last_sequence() == before + 1


def test_a_request_id_runs_its_job_once():
    request = {"requestId": "once", "exec": {"command": ["date", "+%N"]}}
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: call("Submit", **request)["execution"], range(8)))
    (execution,) = set(answers)
    canonical = json.dumps(request, sort_keys=True, separators=(",", ":")).encode()
    predicate = statement(result(execution))["predicate"]
    assert predicate["request"] == hashlib.sha256(canonical).hexdigest()
    conflict = refusal(call, "Submit", requestId="once", exec=TRUE)
    assert (conflict.name, conflict.parameters) == ("RequestConflict", {"execution": execution})


def test_blobs_move_as_raw_bytes_and_calls_resume():
    content = os.urandom(5_000_000)
    with Connection() as connection:
        assert refusal(connection.call, "Upload", length=1).parameters["field"] == "upgrade"
        connection.send("Upload", {"length": 5 << 30}, upgrade=True)
        assert refusal(connection.receive).parameters["field"] == "length"
        connection.send("Upload", {"length": len(content)}, upgrade=True)
        connection.receive()
        connection.socket.sendall(content)
        blob = connection.receive()["parameters"]["blob"]
        assert blob == hashlib.sha256(content).hexdigest()
        connection.send("Download", {"blob": blob}, upgrade=True)
        assert connection.read_raw(connection.receive()["parameters"]["length"]) == content
        assert connection.call("GetBlob", blob=blob, offset=len(content))["base64"] == ""


def test_an_upload_that_is_cut_leaves_nothing():
    before = blobs()
    with Connection() as connection:
        connection.send("Upload", {"length": 9_000_000}, upgrade=True)
        connection.receive()
        connection.socket.sendall(bytes(3_000_000))
    until(lambda: not any((DATA / "projects/incoming").iterdir()))
    assert blobs() == before


def test_clients_that_stall_delay_nobody():
    large = shell("head -c 20M /dev/urandom > out", outputs=["out"])["files"][0]["sha256"]
    noisy = start(f"seq 100000; seq 100000 >&2; {WAIT}")
    with ExitStack() as stack:
        silent, halfway, following, downloading, uploading = (
            stack.enter_context(Connection()) for _ in range(5)
        )
        halfway.socket.sendall(b'{"method": "io.stillmade.Wor')
        for _ in range(20):
            following.send("Follow", {"execution": noisy}, more=True)
        downloading.send("Download", {"blob": large}, upgrade=True)
        uploading.send("Upload", {"length": 100}, upgrade=True)
        let_go()
        assert result(noisy)["outcome"] == "succeeded"
        assert stdout(shell("echo served")) == "served\n"
        assert silent.call("Describe")["runtimes"]


def test_a_full_queue_says_so_and_recovers():
    running = start("echo up; sleep 600")
    padded = {"exec": {**TRUE, "files": [{"path": "a", "text": "x" * 4_000_000}]}}
    queued = [call("Submit", **padded)["execution"] for _ in range(16)]
    assert refusal(call, "Submit", **padded).name == "Busy"
    for execution in [*queued, running]:
        call("Cancel", execution=execution)
    assert stdout(result(call("Submit", **padded)["execution"])) == ""
