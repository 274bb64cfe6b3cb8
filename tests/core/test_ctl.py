"""stillmadectl's statuses, streams and signals."""

import os
import pty
import signal
import socket
import subprocess
from contextlib import suppress
from threading import Thread

import pytest

from host import WAIT
from wire import WORKER
from worker import check, ctl, ctl_json, let_go, repository, residue, run


def test_exec_passes_both_streams_through():
    done = ctl("exec", "--", "sh", "-c", "echo out; echo err >&2")
    assert (done.returncode, done.stdout, done.stderr) == (0, "out\n", "err\n")


def test_each_kind_of_ending_has_its_status_and_one_json_document():
    assert ctl_json("exec", "--", "true")[0] == 0
    assert ctl_json("exec", "--", "sh", "-c", "exit 3")[0] == 1
    for arguments in (["--runtime", "nope"], ["--file", "/absent"], ["--nope"], ["--output", "/a"]):
        status, error = ctl_json("exec", *arguments, "--", "true")
        assert status == 2 and error["message"]
    check("systemctl", "stop", "stillmade-broker.socket")
    try:
        assert ctl_json("exec", "--", "true")[0] == 3
        assert ctl_json("doctor")[1]["checks"][-1]["fix"]
    finally:
        check("systemctl", "start", "stillmade-broker.socket", "stillmade-broker.service")


def test_a_destination_that_cannot_work_is_refused_before_the_job_runs(tmp_path):
    for options in (["--out", "/dev/null/out"], ["--out", tmp_path, "--output", "receipt.json"]):
        done = ctl("exec", *options, "--", "echo", "ran")
        assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("exec --timeout abc -- true", "invalid value 'abc' for '--timeout"),
        ("exec --out /etc/passwd -- true", "--out takes a folder"),
        (
            "exec --runtime absent -- true",
            "runtime build absent and then stillmadectl runtime install absent",
        ),
        ("run /usr/share/stillmade/examples/palette/stillmade.json", "a package is the folder"),
        ("receipt verify /etc", "name the receipt.json in it"),
        ("backup /absent/backup.tar", "/absent/: there is no such folder"),
    ],
)
def test_a_slip_is_refused_with_what_to_do(arguments, said):
    done = ctl(*arguments.split())
    assert done.returncode == 2 and done.stderr.startswith("stillmadectl: ") and said in done.stderr


def test_a_mistyped_target_is_not_blamed_on_the_generator(tmp_path):
    source = repository(tmp_path, {"CMakeLists.txt": "project(empty NONE)"})
    done = ctl("build", source, "--target", "absent", "--artifact", "absent")
    assert done.returncode == 1 and "each --target" in done.stderr
    assert "--generator" not in done.stderr


def test_a_result_that_cannot_be_written_is_no_success():
    done = run("sh", "-c", "stillmadectl exec -- echo lost > /dev/full")
    assert done.returncode == 3 and "cannot write the result" in done.stderr


def test_an_interrupt_cancels_the_job():
    command = ["stillmadectl", "exec", "--", "sh", "-c", "echo up; sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        process.send_signal(signal.SIGINT)
        assert b"cancelled" in process.stderr.read()
    assert (process.returncode, residue()) == (1, [])


def test_a_job_cannot_command_the_terminal():
    controller, terminal = pty.openpty()
    subprocess.run(["stillmadectl", "exec", "--", "printf", "\\033]0;title\\007"], stdout=terminal)
    assert os.read(controller, 100) == b"\\u001b]0;title\\u0007"


def test_exec_prints_each_byte_once_across_a_lost_connection(tmp_path):
    """The relay stands in for a forwarded socket."""

    def relay(listener):
        while True:
            try:
                near, _ = listener.accept()
            except OSError:
                return
            (far := socket.socket(socket.AF_UNIX)).connect(WORKER)
            links.extend((near, far))
            for ends in ((near, far), (far, near)):
                Thread(target=pump, args=ends, daemon=True).start()

    def pump(source, sink):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                sink.sendall(chunk)

    def cut():
        for link in links[:]:
            with suppress(OSError), link:
                link.shutdown(socket.SHUT_RDWR)

    command = ["timeout", "120", "stillmadectl", "exec", "--", "sh", "-c", f"{WAIT}; echo down"]
    environment, links = os.environ | {"STILLMADE_SOCKET": f"{tmp_path}/socket"}, []
    with socket.create_server(f"{tmp_path}/socket", family=socket.AF_UNIX) as listener:
        Thread(target=relay, args=[listener], daemon=True).start()
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            assert process.stdout.readline() == b"up\n"
            cut()
            let_go()
            assert process.stdout.read() == b"down\n"
        # Closing alone would leave the relay waiting on a number that the next test reuses.
        listener.shutdown(socket.SHUT_RDWR)
    cut()
    assert process.returncode == 0
