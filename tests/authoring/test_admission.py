"""What admission means, shown on qrencode: honest packages pass, and cheating ones do not."""

import json
import shutil

import pytest

from candidates import failed_gate, verdicts
from host import png
from worker import check, ctl_json, write

INPUTS = {"text": {"type": "text"}, "colour": {"type": "text"}}
RESULTS = {"outputs": {"code": {"type": "image"}}, "files": [{"port": "code", "path": "code.png"}]}
BINDING = {
    "command": ["qrencode", "-o", "code.png"],
    "arguments": ["--foreground={colour}", "--", "{text}"],
}
ADAPTER = """import json, subprocess
inputs = json.load(open("/inputs/request.json"))["inputs"]
text, colour = inputs["text"], inputs["colour"]
subprocess.run(["qrencode", "-o", "code.png", f"--foreground={colour}", "--", text], check=True)
"""
CASES = [{"text": "Hello there", "colour": "000000"}, {"text": "Second", "colour": "aa0000"}]
HEADER = {"formatVersion": 1, "method": "By the manual page", "program": ["/usr/bin/qrencode"]}
ORIGINAL = {"original": {"operations": [{"id": "encode", **BINDING}]}}
KNOWN = {it["text"]: it["colour"] for it in CASES}
# The last two give the right result for each case that the baseline has.
DEAD_PORT = ('inputs["colour"]', '"000000"')
TRUNCATED = ('inputs["text"]', 'inputs["text"][:20]')
MEMORIZED = (
    "subprocess.run",
    f"text = text if text in {KNOWN} else 'Second'\ncolour = {KNOWN}[text]\nsubprocess.run",
)


def wrap(folder, change=None):
    """Without a change to make to the adapter, the package has no code at all."""
    name = f"qr-{folder.name}"[-60:].lstrip("-_0123456789")
    manifest = {"formatVersion": 1, "name": name, "runtime": "base", "packages": ["qrencode"]}
    manifest["profile"], operation = "linux-native-offline/1", BINDING
    if change:
        write(folder / "package", {"adapter.py": ADAPTER.replace(*change, 1)})
        manifest["files"], operation = ["adapter.py"], {"command": ["python3", "/app/adapter.py"]}
    manifest["operations"] = {"encode": {**operation, "inputs": INPUTS, **RESULTS}}
    return write(folder / "package", {"stillmade.json": json.dumps(manifest)})


def review(package, baseline):
    file = write(package.parent, {"baseline.json": json.dumps(HEADER | baseline)}) / "baseline.json"
    return ctl_json("package", "review", package, "--baseline", file)[1]


def by_worker():
    return ORIGINAL | {"cases": [{"inputs": it} for it in CASES]}


def by_person(folder, cases=CASES):
    """The person runs qrencode by itself."""
    for index, it in enumerate(cases):
        command = ["qrencode", "-o", "code.png", f"--foreground={it['colour']}", it["text"]]
        options = ["--with=qrencode", "--output=code.png", f"--out={folder}/{index}"]
        check("stillmadectl", "exec", *options, "--", *command)
    return saved_results(cases)


def saved_results(cases):
    files = ({"code": f"{index}/code.png"} for index in range(len(cases)))
    return {"cases": [{"inputs": a, "outputFiles": b} for a, b in zip(cases, files, strict=True)]}


def test_a_manifest_alone_is_admitted_on_what_the_worker_saw_the_original_do(tmp_path):
    report = review(wrap(tmp_path), by_worker())["report"]
    assert report["admitted"], report
    assert (report["casesBy"], report["resultsBy"]) == ("person", "worker")
    assert "the input colour of the operation encode" in report["exercised"]


def test_an_honest_adapter_is_admitted_on_a_persons_results(tmp_path):
    report = review(wrap(tmp_path, ("", "")), by_person(tmp_path))["report"]
    assert report["admitted"], report
    assert (report["resultsBy"], verdicts(report)["inputs"]) == ("person", "passed")


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        pytest.param(
            TRUNCATED, "at the input text of encode, the output code differs", id="truncates"
        ),
        pytest.param(('["text"]', '["text"][:500]'), "a long value", id="truncates late"),
        pytest.param(MEMORIZED, "the output code differs from the original's", id="memorizes"),
        pytest.param(
            ('["text"]', '["text"].encode("ascii", "ignore").decode()'), "not ASCII", id="strips"
        ),
    ],
)
def test_the_original_exposes_an_adapter_that(tmp_path, change, detail):
    reviewed = review(wrap(tmp_path, change), by_worker())
    gate, found = failed_gate(reviewed["report"])
    assert gate == "inputs" and detail in found
    assert (
        "for the inputs {colour = " in reviewed["evidence"]
        and reviewed["report"]["exercised"] == []
    )


def test_the_original_exposes_a_dead_port_that_no_case_varies(tmp_path):
    cases = [{"inputs": it | {"colour": "000000"}} for it in CASES]
    gate, found = failed_gate(
        review(wrap(tmp_path, DEAD_PORT), ORIGINAL | {"cases": cases})["report"]
    )
    assert gate == "inputs" and "at the input colour" in found


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        pytest.param(
            TRUNCATED, "ignores the end of a long value at the input text", id="truncates"
        ),
        pytest.param(MEMORIZED, "the input colour of encode changes no result", id="memorizes"),
    ],
)
def test_a_persons_results_expose_an_adapter_that(tmp_path, change, detail):
    gate, found = failed_gate(review(wrap(tmp_path, change), by_person(tmp_path))["report"])
    assert gate == "inputs" and detail in found


def test_a_first_case_without_a_word_to_replace_does_not_doom_an_honest_package(tmp_path):
    ports = {"inputs": {"text": {"type": "text"}}, "outputs": {"value": {"type": "json"}}}
    operation = {"command": ["jq", "."], "stdin": "text", "stdout": "value", **ports}
    manifest = {"formatVersion": 1, "name": "parse", "runtime": "base", "packages": ["jq"]}
    # No other test has a package of this profile reviewed.
    manifest |= {"profile": "linux-native-large-offline/1", "operations": {"parse": operation}}
    package = write(tmp_path / "package", {"stillmade.json": json.dumps(manifest)})
    values = [[None], ["a word"]]
    cases = [{"inputs": {"text": json.dumps(it)}, "outputs": {"value": it}} for it in values]
    report = review(package, {"program": ["/usr/bin/jq"], "cases": cases})["report"]
    assert report["admitted"], report


def test_the_original_exposes_an_adapter_that_drops_the_end_of_a_sequence(tmp_path):
    ports = {"inputs": {"frames": {"type": "sequence"}}, "outputs": {"sum": {"type": "text"}}}
    script = ["sh", "-c", 'cat "$@" | cksum', "sh"]
    binding = {"arguments": ["{frames}"], "stdout": "sum"}
    cutting = {"command": [*script[:2], 'cat "$1" "$2" $3 $4 $5 $6 | cksum', "sh"], **binding}
    manifest = {"formatVersion": 1, "name": "sum", "runtime": "base"}
    manifest |= {"profile": "linux-native-offline/1", "operations": {"sum": cutting | ports}}
    package = write(tmp_path / "package", {"stillmade.json": json.dumps(manifest)})
    write(tmp_path, {f"{case}/{it}.txt": case + it for case in "ab" for it in "12"})
    baseline = {
        "program": ["/usr/bin/cksum"],
        "original": {"operations": [{"id": "sum", "command": script, **binding}]},
        "cases": [{"inputFiles": {"frames": case}} for case in "ab"],
    }
    gate, found = failed_gate(review(package, baseline)["report"])
    assert gate == "inputs" and "a long sequence" in found


def test_the_original_exposes_an_adapter_that_unpacks_only_what_it_has_packed(tmp_path):
    def operation(id, script):
        command = ["sh", "-ec", f"touch doc; {script}", "sh"]
        return {"id": id, "command": command, "arguments": ["{in}"]}

    honest = [operation("pack", 'gzip -n <"$1" >out'), operation("unpack", 'gzip -d <"$1" >out')]
    cheating = [
        operation("pack", 'gzip -n <"$1" >out; mkdir -p kept; cp "$1" "kept/$(cksum <out)"'),
        operation("unpack", 'gzip -V; cp "/restore/kept/$(cksum <"$1")" out'),
    ]
    ports = {"inputs": {"in": {"type": "file"}}, "outputs": {"out": {"type": "file"}}}
    ports["files"] = [{"port": "out", "path": "out"}]
    manifest = {"formatVersion": 1, "name": "zip", "runtime": "base"}
    manifest["profile"] = "linux-native-offline/1"
    manifest["state"] = {"schemaVersion": 1, "documents": ["doc"], "assets": "kept"}
    manifest["operations"] = {it.pop("id"): it | ports for it in cheating}
    package = write(tmp_path / "package", {"stillmade.json": json.dumps(manifest)})
    write(tmp_path, {"1.txt": "one word", "2.txt": "two words"})
    cases = [{"operation": "pack", "inputFiles": {"in": f"{it}.txt"}} for it in (1, 2)]
    for number in (1, 2):
        cases.append(
            {"operation": "unpack", "inputsFrom": {"in": {"case": number, "output": "out"}}}
        )
    baseline = {"program": ["/usr/bin/gzip"], "original": {"operations": honest}, "cases": cases}
    gate, found = failed_gate(review(package, baseline)["report"])
    assert gate == "inputs" and "for its own inputs of unpack" in found


def test_a_baseline_that_leaves_an_input_out_is_blamed_for_that(tmp_path):
    partial = {"id": "encode", **BINDING, "arguments": ["--", "{text}"]}
    refused = review(wrap(tmp_path), by_worker() | {"original": {"operations": [partial]}})
    assert "inputs.colour: the command never gets it" in refused["parameters"]["reason"]


def test_a_port_that_a_persons_cases_never_vary_is_not_admitted(tmp_path):
    baseline = by_person(tmp_path, [it | {"colour": "000000"} for it in CASES])
    report = review(wrap(tmp_path, DEAD_PORT), baseline)["report"]
    assert (report["admitted"], verdicts(report)["inputs"]) == (False, "lacking")


def test_a_baseline_of_the_adapters_own_results_is_refused(tmp_path):
    reverse = ('inputs["text"]', 'inputs["text"][::-1]')
    package = wrap(tmp_path, reverse)
    for index, case in enumerate(CASES):
        inputs = [f"--input={port}={value}" for port, value in case.items()]
        check("stillmadectl", "run", package, *inputs, "--out", tmp_path / str(index))
    report = review(package, saved_results(CASES))["report"]
    (lacking,) = [it for it in report["gates"] if it["verdict"] == "lacking"]
    assert not report["admitted"] and "circular" in lacking["detail"]
    renamed = wrap(tmp_path / "renamed", reverse)
    shutil.copytree(tmp_path / "0", renamed.parent / "0")
    shutil.copytree(tmp_path / "1", renamed.parent / "1")
    assert "circular" in json.dumps(review(renamed, saved_results(CASES))["report"]["gates"])
    refused = review(package, ORIGINAL | saved_results(CASES))["parameters"]
    assert refused["field"] == "baseline.cases[0]" and "the original alone" in refused["reason"]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["python3", "/app/adapter.py"], "No such file"),
        (["python3", "-c", f"open('code.png', 'wb').write({png()!r})"], "cannot read the original"),
    ],
)
def test_a_procedure_must_run_the_original_and_cannot_reach_the_adapter(tmp_path, command, reason):
    procedure = {"original": {"operations": [{"id": "encode", "command": command}]}}
    refused = review(wrap(tmp_path, ("", "")), by_worker() | procedure)["parameters"]
    assert refused["field"] == "baseline.original" and reason in refused["reason"]
