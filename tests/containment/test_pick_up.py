"""Outputs that defeat a reader who simply opens the path."""

import os
import socket
from subprocess import PIPE, Popen, TimeoutExpired

import pytest

from host import WAIT, download
from plain import plain_python
from worker import check, gate_pid, let_go, python, result, run, shell, start, stdout


@pytest.fixture
def both(tmp_path):
    """Runs a script as a job and in a plain folder. Returns the job's cause, and that folder."""

    def run_both(script, outputs=("out",)):
        check("sh", "-ec", script, cwd=tmp_path)
        ended = shell(script, outputs=outputs)
        assert (ended["outcome"], ended["files"]) == ("failed", [])
        return ended["failure"]["cause"], tmp_path

    return run_both


def test_a_link_does_not_bring_out_a_file_of_the_worker(both, tmp_path):
    (tmp_path / "secret").write_text("the worker's")
    cause, folder = both(f"ln -s {tmp_path}/secret out")
    assert (cause, (folder / "out").read_text()) == ("output-link", "the worker's")


def test_a_fifo_does_not_hold_the_reader(both):
    cause, folder = both("mkfifo out")
    assert cause == "output-not-regular"
    with pytest.raises(TimeoutExpired):
        run("cat", folder / "out", timeout=1)


def test_a_sparse_terabyte_is_not_copied(both):
    cause, folder = both("truncate -s 1T out")
    size = (folder / "out").stat()
    assert (cause, size.st_size, size.st_blocks) == ("output-too-large", 1 << 40, 0)


def test_one_file_is_not_published_as_two(both):
    cause, folder = both("echo a > out; ln out other", ["out", "other"])
    (folder / "other").write_text("changed")
    assert (cause, (folder / "out").read_text()) == ("output-aliased", "changed")


def test_a_descriptor_cannot_be_passed_to_a_writer_outside():
    script = """
import socket
with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
    print(sender.connect_ex("\\0accomplice") or socket.send_fds(sender, [b"x"], [0]))"""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as accomplice:
        accomplice.bind("\0accomplice")
        assert (plain_python(script), stdout(python(script))) == ("1\n", "111\n")


def test_a_writer_outside_cannot_change_what_was_published():
    execution = start(f"printf whole > out; {WAIT}", outputs=["out"])
    with open(f"/proc/{gate_pid()}/root/work/out", "r+b", buffering=0) as original:
        let_go()
        (file,) = result(execution)["files"]
        original.write(b"later")
        assert (os.pread(original.fileno(), 5, 0), download(file["sha256"])) == (b"later", b"whole")


def test_a_large_output_does_not_deadlock():
    script = "yes | head -c 9M"
    with Popen(["sh", "-c", script], stdout=PIPE) as undrained, pytest.raises(TimeoutExpired):
        undrained.wait(timeout=1)
    ended = shell(script)
    assert (ended["outcome"], ended["stdout"]["length"]) == ("succeeded", 9 << 20)
