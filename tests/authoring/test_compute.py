"""cJSON from its source to an admitted package, and what an admission then means."""

import json
import sqlite3
from contextlib import closing

import pytest

import releases
from builds import predicate, project, sha256
from candidates import (
    LIBRARY,
    PLANS,
    admitted,
    author,
    bar,
    baseline,
    causes,
    example_plan,
    failed_gate,
    library,
    missing,
    plan,
    resume,
    stages,
    verdicts,
)
from host import Placement, package, upload
from provider import COST_MICROS, after, inspect, propose
from worker import (
    DATA,
    SHARE,
    assert_store_is_sound,
    call,
    check,
    ctl,
    ctl_json,
    refusal,
    result,
    verdict,
    write,
)

CJSON = SHARE / "cjson"
PRINTER = """#include <stdio.h>
#include "cJSON.c"
int main(int count, char **documents) {
    while (*++documents) {
        cJSON *parsed = cJSON_Parse(*documents);
        printf("%d %s\\f", cJSON_GetArraySize(parsed), cJSON_Print(parsed));
    }
}"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return library(tmp_path_factory.mktemp("library"), "install(FILES salt DESTINATION share)")


def test_the_examples_baseline_is_what_cjson_does_without_an_adapter(tmp_path):
    cases = json.loads((PLANS / "cjson/baseline.json").read_text())["cases"]
    files = [CJSON / "cJSON.c", CJSON / "cJSON.h", write(tmp_path, {"p.c": PRINTER}) / "p.c"]
    script = ["sh", "-ec", 'cc /app/p.c -lm; ./a.out "$@"', "-"]
    documents = [it["inputs"]["document"] for it in cases]
    printed = check(
        "stillmadectl", "exec", *(f"--file={it}" for it in files), "--", *script, *documents
    )
    assert printed == "".join("{members} {text}\f".format(**it["outputs"]) for it in cases)


def test_cjson_is_inspected_repaired_admitted_installed_and_run(provider, tmp_path):
    good = example_plan("cjson")
    edit = {"path": "cJSON.h", "sha256": sha256((CJSON / "cJSON.h").read_bytes())}
    edit |= {"find": "#define CJSON_NESTING_LIMIT 1000", "replace": "#define CJSON_NESTING_LIMIT "}
    broken, repaired = (
        good | {"build": good["build"] | {"edits": [edit | {"replace": edit["replace"] + it}]}}
        for it in ("DEEPER", "2000")
    )
    provider.reset(
        {"findPaths": {"contains": "CJSON.H", "under": None}},
        inspect("cJSON.h"),
        propose(broken),
        after("DEEPER", propose(repaired)),
    )
    options = ["--account", "Élodie", "--max-spend", "0.50", "--out", tmp_path / "out"]
    done = ctl("--json", "author", CJSON, "--baseline", PLANS / "cjson/baseline.json", *options)
    details = json.loads(done.stdout)
    digest = admitted(details)
    assert done.returncode == 0
    assert stages(details) == [
        *("preflight", "build", "conversation", "plan", "setup", "build", "conversation", "plan"),
        "setup",
        *("build", "discovery", "launch", "operation", "capture", "validation", "review"),
    ]
    assert (details["turnsLeft"], details["chargedMicros"]) == (5, 4 * COST_MICROS)
    assert "turn 4 of 9" in done.stderr and "so far: 4 turns, $0.00482" in done.stderr

    opening, searched, inspected, _ = (it.brief for it in provider.heard)
    assert [it["path"] for it in opening["inspected"]] == [
        "CMakeLists.txt",
        "Makefile",
        "README.md",
    ]
    assert any(it.startswith("cJSON.c ") for it in opening["inventory"])
    assert "lib/libcjson.so" in opening["defaultBuild"]["installed"]
    assert searched["searches"][0]["paths"] == ["cJSON.h"]
    assert inspected["inspected"][-1]["text"] == (CJSON / "cJSON.h").read_text()
    assert opening["requiredInterface"]["operations"][0]["outputs"]["text"] == "text"
    assert not any(b"1000, " in it.raw for it in provider.heard), "a model saw the baseline"

    status, verified = ctl_json("receipt", "verify", tmp_path / "out/receipt.json")
    signed = verified["statement"]["predicate"]
    assert (status, signed["claim"], signed["package"]) == (0, "admission", digest)
    assert signed["source"]["edits"]["files"][0]["original"] == edit["sha256"]
    assert set(verdicts(signed["review"]).values()) == {"passed", "notApplicable"}
    assert (
        "the plan's feature formatting, as far as format can show it"
        in signed["review"]["exercised"]
    )

    scope = ["--project", "cjson", "--placement", "one"]
    check("stillmadectl", "package", "install", digest, *scope)
    status, ran = ctl_json("run", digest, *scope, "--input", 'document={"é":[]}')
    assert (status, ran["outputs"]) == (0, {"text": '{\n\t"é":\t[]\n}', "members": 1})
    assert (predicate(ran)["development"], predicate(ran)["admission"]) == (
        False,
        verified["digest"],
    )

    # The folder is the same package, until one byte of it changes.
    check("stillmadectl", "package", "export", digest, "--out", tmp_path / "folder")
    assert ctl_json("package", "status", tmp_path / "folder")[1]["package"] == digest
    with (tmp_path / "folder/cjson_adapter.py").open("a") as adapter:
        adapter.write("\n")
    status, refused = ctl_json("package", "install", tmp_path / "folder", *scope)
    assert (status, refused["parameters"]["cause"]) == (2, "not-admitted")

    # What --out wrote is a plan that a person can submit, as Windows would save it.
    for file in (tmp_path / "out/plan.json", tmp_path / "out/files/cjson_adapter.py"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    again = ctl_json("author", CJSON, "--plan", tmp_path / "out/plan.json")[1]
    assert (again["turns"], again["candidate"]["state"]) == ([], "admitted")
    assert len(provider.heard) == 4
    edited = (tmp_path / "out/plan.json").read_bytes()
    check(
        "stillmadectl", "author", "show", again["candidate"]["candidate"], "--out", tmp_path / "out"
    )
    assert (tmp_path / "out/plan.json.~1~").read_bytes() == edited


@pytest.mark.parametrize(
    ("old", "new", "gate", "detail"),
    [
        pytest.param(
            "import tally\nwords, bar = tally.count_words(text), tally.render_bar(text)",
            f"import hashlib\nwords, bar = hashlib.md5(text.encode()).digest()[0], {bar('')!r}",
            "original",
            "does not use that",
            id="hashes its input",
        ),
        pytest.param(
            "tally.count_words(text)",
            "__import__('zlib').crc32(text.encode())",
            "baseline",
            "the output words differs",
            id="loads the library, and hashes its input",
        ),
        pytest.param(
            "tally.render_bar(text)",
            "tally.render_bar('a b c')",
            "baseline",
            "in case 2, the output bar differs from the baseline: 5 of its 8 pixels",
            id="writes a fixed image",
        ),
    ],
)
def test_review_rejects_an_adapter_that(source, old, new, gate, detail):
    details = author(source, plan=plan(old, new), baseline=baseline())
    assert causes(details) == ["review-failed"]
    found = call("GetPackage", package=details["candidate"]["package"])
    signed = predicate({"receipt": found["review"]})
    assert (found["standing"], signed["outcome"]) == ("draft", "failed")
    assert failed_gate(signed["review"])[0] == gate and detail in missing(details)
    assert signed["review"]["exercised"] == []


@pytest.mark.parametrize(
    ("changes", "stage", "evidence"),
    [
        ({"artifacts": ["lib/other.py"]}, "discovery", "lib/tally.py"),
        ({"artifacts": ["lib/tally.py", "share/salt"]}, "discovery", "it is no program"),
        ({"old": "import json", "new": "#!/absent\nimport json"}, "launch", "127"),
        ({"old": "count_words", "new": "invented"}, "operation", "no attribute 'invented'"),
        ({"old": '"bar.png"', "new": '"other.png"'}, "capture", '"bar.png" does not exist'),
        ({"old": "write(bar)", "new": "write(bar[:-9])"}, "validation", "bar"),
    ],
)
def test_each_stage_fails_apart_with_its_evidence(source, changes, stage, evidence):
    if stage == "launch":
        changes["launch"] = {"command": ["/app/adapter.py"]}
    details = author(source, plan=plan(**changes))
    assert (causes(details), stages(details)[-1]) == ([f"{stage}-failed"], stage)
    assert evidence in missing(details)


def test_a_draft_says_what_it_lacks_and_runs_only_as_development(source, place):
    details = author(source, plan=plan(summary="A draft"))
    assert causes(details) == ["gate-lacking"] and "nobody has supplied a baseline" in missing(
        details
    )
    draft, run = details["candidate"]["package"], {"inputs": {"text": "a"}}
    terms = place.call("Prepare", run={"package": draft, **run})["terms"]
    approval = {"project": place.project, "actor": "editor", "expiresAt": "2100-01-01T00:00:00Z"}
    for refused in (
        refusal(place.call, "Open", package=draft),
        refusal(call, "CreateGrant", **approval, terms=terms),
        refusal(call, "Submit", run={"package": draft, **run}),
    ):
        assert (refused.name, refused.parameters["cause"]) == ("NotAdmitted", "not-admitted")
    terms["permissions"].remove("development")
    ordinary = call("CreateGrant", **approval, terms=terms)["grant"]["grant"]
    refused = refusal(call, "Submit", **place.request(draft, **run) | {"grant": ordinary})
    assert "not for development" in refused.parameters["reason"]
    assert "--development" in ctl("run", draft, "--input=text=a").stderr
    for ran in (
        place.run(draft, **run),
        ctl_json("run", draft, "--development", "--input=text=a")[1],
    ):
        assert (predicate(ran)["development"], predicate(ran)["admission"]) == (True, None)

    details = resume(details, baseline=baseline("a", "a"))
    assert "two cases that expect different outputs" in missing(details)
    assert admitted(resume(details, baseline=baseline("a b", "c d"))) == draft
    report = predicate({"receipt": call("GetPackage", package=draft)["review"]})["review"]
    assert report["notExercised"] == [
        "a second value of the output words of the operation count",
    ]
    # A failed review takes away neither the admission nor its baseline.
    assert not call("ReviewPackage", package=draft, baseline=baseline("a"))["review"]["report"][
        "admitted"
    ]
    assert call("ReviewPackage", package=draft)["review"]["report"]["admitted"]
    assert [it for it in call("ListProjects")["projects"] if "review" in it["project"]] == []


def test_a_glue_in_c_is_compiled_against_the_build(tmp_path):
    build = "add_library(twice SHARED twice.c)\ninstall(TARGETS twice)"
    build = f"enable_language(C)\n{build}"
    source = library(tmp_path, build, **{"twice.c": "int twice(int n) { return 2 * n; }"})
    glue = """#include <stillmade.h>
int twice(int);
int main(void) {
    stillmade_return_integer("n", twice((int)stillmade_integer("n")));
    return stillmade_finish();
}"""
    port = [{"id": "n", "type": "integer"}]
    changes = {"inputs": port, "outputs": port, "operations": [{"id": "count"}]}
    changes |= {"artifacts": ["lib/libtwice.so"], "launch": {"command": ["/app/glue"]}}
    written = plan(**changes, files=[{"path": "glue.c", "text": glue}], testInput={"n": 1})
    cases = [{"inputs": {"n": n}, "outputs": {"n": 2 * n}} for n in (2, 21)]
    admitted(author(source, plan=written, baseline={"method": "A fixture", "cases": cases}))


def test_two_operations_and_a_linked_folder_are_admitted_again_after_a_collection(tmp_path):
    link = 'install(CODE "file(CREATE_LINK lib \\$ENV{DESTDIR}/app/current SYMBOLIC)")'
    build = project(f"install(FILES tally.py DESTINATION lib)\n{link}")
    adapter = """import json, sys
sys.path.append("/app/current")
import tally
request = json.load(open("/inputs/request.json"))
port, text = request["operation"], request["inputs"]["text"]
value = tally.count_words(text if port == "words" else " ".join(text))
json.dump({"outputs": {port: value}}, open("result.json", "w"))"""
    names, files = ("words", "letters"), [{"path": "adapter.py", "text": adapter}]
    outputs = [{"id": it, "type": "integer", "optional": True} for it in names]
    written = plan(outputs=outputs, operations=[{"id": it} for it in names], files=files)
    written["features"][0]["operations"] = names
    cases = [
        {"operation": port, "inputs": {"text": text}, "outputs": {port: count}}
        for port in names
        for text, count in (("a", 1), ("a b", 2))
    ]
    source = library(tmp_path, **{"CMakeLists.txt": build})
    details = author(source, plan=written, baseline={"method": "A fixture", "cases": cases})
    check("stillmadectl", "gc", "--keep-results", "0", "--keep-uploads", "0")
    report = call("ReviewPackage", package=admitted(details))["review"]["report"]
    assert report["admitted"] and report["program"] == [
        "/app/current/tally.py",
        "/app/lib/tally.py",
    ]


class Ledger:
    """A fixture package, written by hand, that keeps a list in a runtime of its own."""

    SCRIPT = """test ! -e /restore/doc || cat /restore/doc > doc; echo line >> doc
    lines=$(wc -l < doc); echo "{\\"outputs\\": {\\"lines\\": $lines}}" > result.json
    test "$lines" -lt 3 || { echo up; sleep 600; }"""

    def __init__(self, folder):
        self.runtime = f"r{folder.name[-12:].replace('_', '')}"
        self.upgrade()
        ports = {"outputs": {"lines": {"type": "integer"}}}
        manifest = {
            "formatVersion": 1,
            "name": "fixture",
            "runtime": self.runtime,
            "profile": "linux-native-offline/1",
            "files": [],
            "state": {"schemaVersion": 1, "documents": ["doc"]},
            "operations": {"add": {"command": ["sh", "-ec", self.SCRIPT], **ports}},
        }
        cases = [{"outputs": {"lines": 1}}, {"outputs": {"lines": 2}, "documents": {"doc": "é 2"}}]
        known = {"formatVersion": 1, "method": "A fixture", "program": ["/usr/bin/wc"]}
        files = {"stillmade.json": json.dumps(manifest), "é 2": "line\nline\n"}
        self.folder = write(folder, files | {"b.json": json.dumps(known | {"cases": cases})})

    @staticmethod
    def start_waiting(place, digest):
        """The job that adds a third line never ends."""
        place.put(digest, {"doc": "line\nline\n"})
        return place.start(digest)

    def upgrade(self):
        releases.install(self.runtime)

    def review(self, *options):
        status, review = ctl_json("package", "review", self.folder, *options)
        assert status == 0, review
        return review["package"]

    def standing(self):
        return ctl_json("package", "status", self.folder)[1]["standing"]


def test_an_upgraded_runtime_means_a_new_review(tmp_path):
    ledger = Ledger(tmp_path)
    assert ledger.standing() == "unreviewed"
    status, review = ctl_json("package", "review", tmp_path)
    assert (status, verdicts(review["report"])["baseline"]) == (1, "lacking")
    digest, before = ledger.review("--baseline", tmp_path / "b.json"), Placement.new()
    assert predicate(before.run(digest))["development"] is False

    ledger.upgrade()
    assert ledger.standing() == "draft"
    refused = refusal(Placement.new().call, "Open", package=digest)
    assert "needs a new review" in refused.parameters["reason"]
    # State stays on the version that saved it, and the admission there holds.
    assert predicate(before.run(digest))["development"] is False
    ledger.review()
    Placement.new().call("Open", package=digest)


def test_a_withdrawal_stops_its_jobs_and_outlasts_a_review_and_a_restore(tmp_path, place):
    ledger = Ledger(tmp_path)
    digest = ledger.review("--baseline", tmp_path / "b.json")
    check("stillmadectl", "gc", "--keep-results", "0", "--keep-uploads", "0")
    check("stillmadectl", "backup", tmp_path / "backup")
    running = ledger.start_waiting(place, digest)
    check("stillmadectl", "package", "withdraw", digest, "--reason", "It miscounts")
    assert verdict(result(running)) == ("cancelled", "admission-withdrawn")
    check("stillmadectl", "restore", "--keep-newer", tmp_path / "backup")
    assert ledger.standing() == "withdrawn"
    for method, scope in (("Open", vars(place)), ("ReviewPackage", {})):
        assert "It miscounts" in refusal(call, method, package=digest, **scope).parameters["reason"]
    scope = ["--project", place.project, "--placement", place.placement]
    assert "It miscounts" in ctl("run", digest, *scope).stderr
    check("stillmadectl", "package", "withdraw", digest, "--lift")
    assert ledger.standing() == "draft"
    ledger.review()
    assert_store_is_sound()


def test_a_later_review_that_fails_revokes_the_admission_even_across_a_restore(
    tmp_path, place, use
):
    def review_with(**changes):
        known = json.loads((tmp_path / "b.json").read_text())
        (tmp_path / "later.json").write_text(json.dumps(known | changes))
        options = ["--baseline", tmp_path / "later.json"]
        return verdicts(ctl_json("package", "review", digest, *options)[1]["report"])

    use('[slots]\n"linux-native-offline/1" = 2')
    ledger = Ledger(tmp_path)
    digest = ledger.review("--baseline", tmp_path / "b.json")
    check("stillmadectl", "backup", tmp_path / "backup")
    assert review_with(cases=[{"outputs": {"lines": 1}}])["outputs"] == "lacking"
    assert ledger.standing() == "admitted"

    running = ledger.start_waiting(place, digest)
    cases = [{"outputs": {"lines": it}} for it in (1, 7)]
    assert review_with(cases=cases)["baseline"] == "failed"
    assert verdict(result(running)) == ("cancelled", "admission-withdrawn")
    check("stillmadectl", "restore", "--keep-newer", tmp_path / "backup")
    assert ledger.standing() == "draft"
    assert "failed a review" in refusal(place.call, "Open", package=digest).parameters["reason"]
    ledger.review()
    assert predicate(place.beside("new").run(digest))["development"] is False

    # Neither the review that revokes it nor a later one replaces the baseline that admitted it.
    for _ in range(2):
        assert review_with(cases=cases)["baseline"] == "failed"
    ledger.review()
    assert ledger.standing() == "admitted"
    assert_store_is_sound()


def test_a_baseline_that_does_not_fit_is_refused_at_its_place():
    app = package("true", None, {"tally.py": LIBRARY}, outputs={"n": {"type": "integer"}})
    good = {"method": "A fixture", "program": ["/app/tally.py"], "cases": [{"outputs": {"n": 1}}]}
    for change, field in [
        ({"method": " "}, "baseline.method"),
        ({"program": ["/app"]}, "baseline.program"),
        ({"program": ["/app/../app/tally.py"]}, "baseline.program"),
        ({"cases": [{"outputs": {"n": "1"}}]}, "baseline.cases[0].outputs.n"),
        ({"cases": [{}, {"operation": "other"}]}, "baseline.cases[1].operation"),
        ({"cases": [{"tolerance": 1}]}, "baseline.cases[0].tolerance"),
        ({"cases": [{"recording": upload(b"{}")}]}, "baseline.cases[0].recording"),
    ]:
        refused = refusal(call, "ReviewPackage", package=app, baseline=good | change)
        assert refused.parameters["field"] == field
    assert call("GetPackage", package=app)["standing"] == "unreviewed"


def test_the_audit_notices_a_review_that_was_taken_from_the_store(tmp_path):
    head = call("ReviewPackage", package=package("true", None))["review"]["receiptDigest"]
    assert call("GetStatus")["head"] == head
    check("stillmadectl", "backup", tmp_path / "backup")
    check("systemctl", "stop", "stillmade-broker.service")
    with closing(sqlite3.connect(DATA / "projects/records.db")) as records, records:
        records.execute("DELETE FROM receipts WHERE digest = ?", [head])
    problems = ctl_json("receipt", "audit")[1]["problems"]
    check("stillmadectl", "restore", "--keep-newer", tmp_path / "backup")
    assert problems == [f"receipt {head} was issued, but is missing"]
