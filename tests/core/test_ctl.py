"""stillmadectl's statuses, streams and signals."""

import os
import pty
import signal
import subprocess

from worker import check, ctl, ctl_json, residue, run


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
