"""Real command-line programs, wrapped by a manifest alone."""

import gzip
import json

import pytest

from builds import predicate
from host import download, seal_package
from worker import call, check, ctl, ctl_json, refusal, result, verdict, write

TEXT = {"type": "text"}
AWKWARD = "a  b; $(touch x) 'q' {text} é\n*"


def run(operation, **inputs):
    package = seal_package({"main": operation}, None)
    request = {"package": package, "inputs": inputs}
    return result(call("Submit", run=request, development=True)["execution"])


def printing(*arguments, **inputs):
    ports = {"inputs": inputs, "outputs": {"out": TEXT}, "stdout": "out"}
    return {"command": ["printf", "<%s>"], "arguments": list(arguments), **ports}


def test_a_value_is_one_argument_and_stays_out_of_the_receipt():
    flag, number = {"type": "boolean", "default": False}, {"type": "number", "optional": True}
    arguments = [{"option": "-v", "if": "on"}, {"option": "-n", "value": "{n}"}, "{text}"]
    operation = printing(*arguments, text=TEXT, on=flag, n=number)
    ended = run(operation, text=AWKWARD)
    assert ended["outputs"] == {"out": f"<{AWKWARD}>"}
    assert "touch" not in json.dumps(predicate(ended)["commands"])
    assert run(operation, text="", on=True, n=-0.5)["outputs"] == {"out": "<-v><-n><-0.5><>"}


def test_a_value_is_refused_where_it_would_be_an_option_or_is_too_long():
    for text, reason in [("--help", "starts with a dash"), ("x" * (128 << 10), "pass a file")]:
        refused = refusal(run, printing("{text}", text=TEXT), text=text).parameters
        assert refused["field"].startswith("run.inputs") and reason in refused["reason"]
    assert run(printing("--", "{text}", text=TEXT), text="-a")["outputs"] == {"out": "<--><-a>"}
    script = printing("-c", "echo {text}", text=TEXT) | {"command": ["sh"]}
    assert "run as code" in refusal(run, script, text="a").parameters["reason"]


def test_a_manifest_is_refused_if_an_input_never_reaches_the_command():
    unbound = printing("x", text=TEXT)
    assert "never gets it" in refusal(run, unbound, text="a").parameters["reason"]
    misplaced = unbound | {"command": ["echo", "--width={text}"]}
    assert "move it to arguments" in refusal(run, misplaced, text="a").parameters["reason"]


def test_only_the_named_exit_statuses_count_as_success():
    counting = printing("{pattern}", pattern=TEXT, text=TEXT) | {"stdin": "text"}
    counting |= {"command": ["grep", "--count"], "successStatuses": [1]}
    assert run(counting, pattern="b", text="a")["outputs"] == {"out": "0\n"}
    assert run(counting, pattern="[", text="a")["failure"]["exitCode"] == 2


def test_streams_and_copies_carry_text_of_any_length():
    text = "é\n" * 300_000
    counting = {"command": ["wc", "-l"], "stdin": "text", "stdout": "lines"}
    ports = {"inputs": {"text": TEXT}, "outputs": {"lines": {"type": "integer"}}}
    assert run(counting | ports, text=text)["outputs"] == {"lines": 300_000}
    in_place = {"command": ["sed", "-i", "s/é/e/", "a/b.txt"], "inputFiles": {"text": "a/b.txt"}}
    ports |= {"outputs": {"out": TEXT}, "files": [{"port": "out", "path": "a/b.txt"}]}
    assert run(in_place | ports, text=text)["outputs"] == {"out": "e\n" * 300_000}


@pytest.mark.parametrize(
    ("command", "kind", "cause", "message"),
    [
        (["absent"], "text", "exit-status", '"absent"'),
        (["echo", "three"], "integer", "output-invalid", "standard output is refused at port out"),
        (["printf", "\\377"], "text", "output-invalid", "utf-8"),
    ],
)
def test_a_failure_names_the_program_or_the_port(command, kind, cause, message):
    ended = run({"command": command, "stdout": "out", "outputs": {"out": {"type": kind}}})
    assert verdict(ended) == ("failed", cause) and message in ended["failure"]["message"]


def test_init_writes_a_manifest_that_runs(tmp_path):
    options = ["--input", "data=file", "--input", "level=integer", "--output", "packed=out.gz"]
    command = ["gzip", "--no-name", "--stdout", "-{level}", "{data}"]
    check(
        "stillmadectl",
        "package",
        "init",
        tmp_path / "p",
        *options,
        "--stdout=packed",
        "--",
        *command,
    )
    data = write(tmp_path, {"é.dat": b"\xff" * 99}) / "é.dat"
    _, ended = ctl_json("run", tmp_path / "p", "--input=level=9", f"--input-file=data={data}")
    packed = ended["outputs"]["packed"]
    assert (packed["decoded"], packed["extension"]) == (False, "gz")
    assert gzip.decompress(download(packed["sha256"])) == b"\xff" * 99
    assert "not empty" in ctl("package", "init", tmp_path / "p", "--", "true").stderr
