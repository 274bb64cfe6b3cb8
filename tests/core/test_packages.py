"""Compute packages, and their typed ports."""

import json

import pytest

from worker import COMPUTE, SHARE, call, check, ctl, ctl_json, refusal, run, statement, write

EXAMPLE = "/usr/share/stillmade/examples/inih/run"
TYPES = ("text", "integer", "number", "boolean", "json")
ECHO = """import json
request = json.load(open("/inputs/request.json"))
json.dump({"outputs": request["inputs"]}, open("result.json", "w"))"""


def manifest(command, inputs=(), outputs=(), files=()):
    operation = {"command": command, "inputs": dict(inputs), "outputs": dict(outputs)}
    header = {"formatVersion": 1, "name": "fixture", "runtime": "base", "profile": COMPUTE}
    return {**header, "description": "Café", "files": files, "operations": {"main": operation}}


def package(folder, *arguments, **fields):
    return write(folder, {"stillmade.json": json.dumps(manifest(*arguments, **fields))})


@pytest.fixture
def echo(tmp_path):
    ports = {kind: {"type": kind, "optional": True} for kind in TYPES}
    ports["fixed"] = {"type": "integer", "default": 5}
    outputs = {**ports, "fixed": {"type": "integer"}}
    write(tmp_path, {"é cho.py": ECHO})
    return package(tmp_path, ["python3", "/app/é cho.py"], ports, outputs, files=["é cho.py"])


def test_inih_is_compiled_in_one_package_and_its_result_reaches_another(tmp_path):
    listing = "video.size=1920x1080\nvideo.rate=24\ntitle.text=Café at dawn"
    outputs = json.loads(check(EXAMPLE, SHARE / "libinih"))
    assert (outputs["count"], set(outputs["listing"].split("\n"))) == (3, set(listing.split("\n")))

    write(tmp_path, {"windows.ini": "\ufeff[é]\r\nk = v ; note\r\n", "bad.ini": "[a]\n\nwhat\n"})
    outputs = json.loads(check(EXAMPLE, SHARE / "libinih", tmp_path / "windows.ini"))
    assert outputs == {"count": 1, "listing": "é.k=v"}
    failed = run(EXAMPLE, SHARE / "libinih", tmp_path / "bad.ini")
    assert failed.returncode == 1 and "line 3" in failed.stderr


def test_values_keep_their_types(echo):
    given = {"text": "007 'é'\n=", "integer": -3, "number": 6.02e23, "boolean": True}
    given["json"] = {"a": [None, 0.1, "🎬"]}
    options = [f"--input={k}={v if k == 'text' else json.dumps(v)}" for k, v in given.items()]
    status, ended = ctl_json("run", echo, *options)
    assert (status, ended["outputs"]) == (0, {**given, "fixed": 5})
    predicate = statement(ended)["predicate"]
    assert predicate["inputs"] == predicate["outputs"] and predicate["operation"] == "main"


def test_a_value_that_does_not_fit_is_refused_by_port(echo):
    for value in ["integer=1.5", "integer=9007199254740993", "boolean=yes", "json={", "nope=1"]:
        status, error = ctl_json("run", echo, "--input", value)
        assert (status, error["parameters"]["field"]) == (2, f"run.inputs.{value.split('=')[0]}")


def test_the_digest_follows_the_content_and_not_how_the_manifest_was_saved(echo):
    def digest():
        status, ended = ctl_json("run", echo)
        assert status == 0
        return statement(ended)["predicate"]["package"]

    clean = digest()
    text = json.dumps(json.loads((echo / "stillmade.json").read_text()), indent=4, sort_keys=True)
    write(echo, {"stillmade.json": "\ufeff" + text.replace("\n", "\r\n")})
    assert digest() == clean
    write(echo, {"é cho.py": ECHO + "\n"})
    assert digest() != clean


@pytest.mark.parametrize(
    ("script", "cause", "words"),
    [
        ("true", "result-missing", "result.json"),
        ("echo '{' > result.json", "result-invalid", "EOF"),
        ("""echo '{"outputs": {}}' > result.json""", "result-invalid", "outputs.n: missing"),
        ("""echo '{"outputs": {"n": "1"}}' > result.json""", "result-invalid", "an integer"),
        ("""echo '{"outputs": {"n": 1, "m": 1}}' > result.json""", "result-invalid", "outputs.m"),
        (
            """echo '{"outputs": {"n": 1}, "receipt": 1}' > result.json""",
            "result-invalid",
            "receipt",
        ),
        ("""echo '{"outputs": {"n": 1}}' > result.json; exit 3""", "exit-status", "status 3"),
        ("""echo '{"error": {"message": "no"}}' > result.json; exit 1""", "operation-error", "no"),
        ("truncate -s 9M result.json", "output-too-large", "8 MiB"),
        ("ln -s /inputs/request.json result.json", "output-link", "link"),
    ],
)
def test_a_bad_result_fails_the_job(tmp_path, script, cause, words):
    package(tmp_path, ["sh", "-c", script], outputs={"n": {"type": "integer"}})
    status, ended = ctl_json("run", tmp_path)
    assert (status, ended["failure"]["cause"], ended["outputs"]) == (1, cause, {})
    assert words in ended["failure"]["message"]


def test_the_broker_checks_a_package_itself():
    good, extra = manifest(["true"]), [{"path": "extra", "text": ""}]
    for changed, files, field in [
        ({"profile": "linux-cmake-offline/1"}, [], "manifest.profile"),
        ({"memory": 1}, [], "manifest.memory"),
        ({"files": ["absent"]}, [], "files"),
        ({}, extra, "files"),
    ]:
        error = refusal(call, "SealPackage", manifest={**good, **changed}, files=files)
        assert error.parameters["field"] == field
    sealed = call("SealPackage", manifest=manifest(["true"], {"n": {"type": "integer"}}), files=[])
    error = refusal(call, "Submit", run={**sealed, "inputs": {"n": "1"}})
    assert error.parameters["field"] == "run.inputs.n"


def test_a_package_cannot_take_a_file_from_outside_its_folder(tmp_path):
    write(tmp_path, {"private": "secret"})
    folder = package(tmp_path / "package", ["cat", "/app/data"], files=["data"])
    (folder / "data").symlink_to(tmp_path / "private")
    done = ctl("run", folder)
    assert done.returncode == 2 and "leaves its folder" in done.stderr
