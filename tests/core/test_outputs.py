"""Only regular files within the limits come out, and text passes through unchanged."""

import base64
import hashlib
import json
import os

import pytest

from wire import Connection
from worker import blobs, call, ctl, ctl_json, python, result, shell, stdout, submit, verdict

AWKWARD = [
    "a b",
    "'single' \"double\"",
    "$HOME ${HOME} $$",
    "%n %%",
    "two\nlines",
    "Ünï 日本 🎬",
    "-x\\",
]


@pytest.mark.parametrize(
    ("script", "path", "cause"),
    [
        ("ln -s /etc/hosts out", "out", "output-link"),
        ("ln -s good out", "out", "output-link"),
        ("ln -s /etc folder", "folder/hosts", "output-link"),
        ("mkfifo out", "out", "output-not-regular"),
        ("mkdir out", "out", "output-not-regular"),
        ("true", "out", "output-missing"),
        ("ln good out", "out", "output-aliased"),
        ("head -c 65M /dev/zero > out", "out", "output-too-large"),
        ("truncate -s 1T out", "out", "output-too-large"),
        ("truncate -s 60M good; truncate -s 60M out", "out", "output-too-large"),
    ],
)
def test_a_bad_output_fails_the_job_and_publishes_nothing(script, path, cause):
    before = blobs()
    ended = shell(f"head -c 9 /dev/urandom > good; {script}", outputs=["good", path])
    assert verdict(ended) == ("failed", cause)
    assert (ended["failure"]["path"], ended["failure"]["stage"]) == (path, "capture")
    assert (ended["files"], blobs()) == ([], before)


def test_a_job_that_exits_with_an_error_publishes_nothing():
    before = blobs()
    ended = shell("head -c 9 /dev/urandom > out; exit 7", outputs=["out"])
    assert (verdict(ended), ended["failure"]["exitCode"]) == (("failed", "exit-status"), 7)
    assert (ended["files"], blobs()) == ([], before)


def test_death_by_sigterm_is_no_success():
    ended = shell("kill -TERM $$")
    assert (verdict(ended), ended["failure"]["signal"]) == (("failed", "signal"), 15)


def test_an_output_is_whole_whatever_its_mode_or_a_child_does():
    script = """printf whole > out; chmod 0 out; : > empty; (while :; do echo >> log; done) &
    until test -s log; do sleep 0.01; done"""
    out, empty, log = shell(script, outputs=["out", "empty", "log"])["files"]
    assert (out["sha256"], empty["length"]) == (hashlib.sha256(b"whole").hexdigest(), 0)
    content = base64.b64decode(call("GetBlob", blob=log["sha256"])["base64"])
    assert content == b"\n" * log["length"]


def test_arguments_arrive_unchanged():
    arguments = [*AWKWARD, "", "--json", "x" * 100_000]
    show = "import json, sys; print(json.dumps(sys.argv[1:]))"
    done = ctl("exec", "--", "python3", "-c", show, *arguments)
    assert (json.loads(done.stdout), done.stderr) == (arguments, "")


def test_file_names_and_bytes_arrive_and_return_unchanged(tmp_path):
    contents = {name: b"\xef\xbb\xbf\r\n" + os.urandom(300_000) for name in AWKWARD}
    options = []
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        options += [f"--file={tmp_path / name}", f"--output=copy/{name}"]
    done = ctl("exec", *options, "--out", tmp_path / "out", "--", "cp", "-r", "/app", "copy")
    assert done.returncode == 0, done.stderr
    assert {path.name: path.read_bytes() for path in (tmp_path / "out/copy").iterdir()} == contents


def test_long_output_is_cut_and_marked():
    ended = shell("echo first; yes | head -c 50M; echo last; yes | head -c 50M >&2")
    text, log = stdout(ended), ended["stdout"]
    assert (log["length"], log["truncated"], log["binary"]) == ((50 << 20) + 11, True, False)
    assert text.startswith("first\n") and text.endswith("last\n") and len(text) < 400_000
    assert "[stillmade: output cut here" in text and ended["stderr"]["truncated"]


def test_binary_output_is_replaced_and_marked():
    status, ended = ctl_json("exec", "--", "head", "-c", "5M", "/dev/urandom")
    assert (status, ended["stdout"]["binary"], ended["stdout"]["truncated"]) == (0, True, True)
    assert stdout(python("import os; os.write(1, b'a\\xff\\0b')")) == "a\ufffd\ufffdb"
    assert "binary output" in ctl("exec", "--", "printf", "\\377").stderr


def test_streamed_logs_add_up_to_the_result():
    execution = submit("sh", "-c", "echo a; sleep 0.3; echo b >&2; seq 200000")
    for _ in ("while it runs", "after it has ended"):
        with Connection() as connection:
            connection.send("Follow", {"execution": execution}, more=True)
            replies = [connection.receive()]
            while replies[-1].get("continues"):
                replies.append(connection.receive())
        for stream in ("stdout", "stderr"):
            streamed = "".join(reply["parameters"][stream] or "" for reply in replies)
            assert streamed == result(execution)[stream]["text"]
