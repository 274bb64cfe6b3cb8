"""Whatever is stale, replayed, revoked, cancelled, forged or damaged publishes nothing."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from host import (
    APPEND,
    IMAGE_OUTPUT,
    WAIT,
    Placement,
    events,
    hold_the_decoder,
    package,
    png,
)
from wire import Connection
from worker import (
    DATA,
    blobs,
    call,
    check,
    first_output,
    gates,
    journal,
    let_go,
    refusal,
    replaced,
    residue,
    restart,
    result,
    run,
    start,
    statement,
    stdout,
    supervisor_trace,
    until,
    until_gone,
    verdict,
)

INCOMING = DATA / "projects/incoming"
# Its document and its image are new bytes each time, so anything published would show.
FRESH = "head -c 9 /dev/urandom > doc; cp /app/in.png out.png"


def exporter(script="true", **fields):
    image = png(8, 1, b"\0" + os.urandom(8))
    return package(f"{FRESH}; {script}", app={"in.png": image}, **{**IMAGE_OUTPUT, **fields})


def captured_images():
    # The broker may be removing the files that a capture did not need.
    return run("grep", "--recursive", "--files-with-matches", "PNG", INCOMING).stdout.split()


def submit_until_captured(request):
    execution = call("Submit", **request)["execution"]
    until(captured_images)
    return execution


class Unchanged:
    """Remembers all that a placement and the store hold."""

    def __init__(self, place, app):
        place.put(app, {"doc": "earlier"})
        self.place, self.before = place, self.look(place)

    @staticmethod
    def look(place):
        return place.history(), place.files(), call("ListAssets", project=place.project), blobs()

    def despite(self, ended):
        published = [ended[field] for field in ("outputs", "files", "assets", "revision")]
        assert published == [{}, [], [], None]
        assert statement(ended)["predicate"]["stateAfter"] is None
        if ended["outcome"] != "cancelled":
            until_gone(residue)
        assert (self.look(self.place), residue()) == (self.before, [])
        return verdict(ended)


def test_a_stale_revision_is_refused_or_stops_the_job(place):
    app = exporter(WAIT)
    stale = place.request(app)
    unchanged = Unchanged(place, app)
    assert refusal(call, "Submit", **stale).parameters == {"current": place.revision()}
    running, queued = place.start(app), place.submit(app)
    place.call("Restore", revision=place.revision(), to=place.revision())
    unchanged.before = (place.history(), *unchanged.before[1:])
    for execution in (running, queued):
        assert unchanged.despite(result(execution)) == ("cancelled", "stale-revision")


def test_of_many_jobs_on_one_revision_one_wins(place, configure):
    configure('slots = { "linux-native-offline/1" = 4 }')
    app = package(f"{APPEND}; {WAIT}")
    requests = [place.request(app) for _ in range(6)]
    jobs = [call("Submit", **request)["execution"] for request in requests]
    first_output(jobs[0])
    let_go()
    verdicts = sorted(verdict(result(job)) for job in jobs)
    assert verdicts == [("cancelled", "stale-revision")] * 5 + [("succeeded", None)]
    assert place.files() == {"doc": b"line\n"}


def test_a_replay_returns_the_record_until_that_is_overtaken(place):
    app = package(APPEND, inputs={"n": {"type": "integer", "default": 1}})
    request = place.request(app)
    with ThreadPoolExecutor(8) as pool:
        (execution,) = set(pool.map(lambda _: call("Submit", **request)["execution"], range(8)))
    ended = result(execution)
    restart()
    assert result(call("Submit", **request)["execution"]) == ended
    assert refusal(call, "Submit", **request, timeoutSeconds=5).name == "RequestConflict"
    assert place.files() == {"doc": b"line\n"}

    revision = place.revision()
    for reason, change in [
        ("input", lambda: place.call("ApplyInputs", inputs={"n": 2})),
        ("state", lambda: place.call("Restore", revision=revision, to=revision)),
        ("package", lambda: place.open(package("true"))),
    ]:
        change()
        error = refusal(call, "Submit", **request)
        assert (error.name, error.parameters["reason"]) == ("ResultSuperseded", reason)
        assert call("GetJob", execution=execution)["job"]["superseded"] == reason


def test_a_client_that_left_attaches_again(place):
    request = place.request(package(f"{APPEND}; {WAIT}; echo done"))
    with Connection() as lost:
        lost.send("Submit", request)
    until(gates)
    execution = call("Submit", **request)["execution"]
    first_output(execution)
    let_go()
    assert (stdout(result(execution)), len(place.history())) == ("up\ndone\n", 1)


def test_a_grant_covers_exactly_its_terms(place):
    app = exporter(inputs={"n": {"type": "integer", "default": 1}})
    request, terms = place.request(app), place.call("Prepare", run={"package": app})["terms"]
    assert terms["permissions"] == ["asset.write", "state.write", "development"]
    digests = ("package", "source", "build", "runtime", "inputs", "exportContract")
    for change, cause in [
        *(({"grant": place.approve({**terms, it: "0" * 64})}, "grant-mismatch") for it in digests),
        ({"grant": place.approve({**terms, "profile": "other"})}, "grant-mismatch"),
        (
            {"grant": place.approve({**terms, "permissions": terms["permissions"][1:]})},
            "grant-permission",
        ),
        ({"grant": Placement.new().approve(terms)}, "grant-mismatch"),
        ({"actor": "owner"}, "grant-mismatch"),
        ({"run": {"package": app, "inputs": {"n": 2}}}, "grant-mismatch"),
        ({"grant": "00000000-0000-4000-8000-000000000000"}, "grant-missing"),
        ({"grant": None}, "grant-missing"),
    ]:
        assert refusal(call, "Submit", **request | change).parameters["cause"] == cause, change
    assert refusal(place.get).name == "NotFound"
    (asset,) = result(call("Submit", **request)["execution"])["assets"]
    assert asset["owner"] == "owner" != request["actor"]


def test_revoking_stops_running_and_queued_work(place):
    app = exporter(WAIT)
    unchanged, request = Unchanged(place, app), place.request(app)
    jobs = [call("Submit", **request | {"requestId": None})["execution"] for _ in range(2)]
    first_output(jobs[0])
    assert sorted(call("RevokeGrant", grant=request["grant"])["stopped"]) == sorted(jobs)
    assert residue() == []
    for execution in jobs:
        assert unchanged.despite(result(execution)) == ("cancelled", "grant-revoked")
    restart()
    assert refusal(call, "Submit", **request).parameters["cause"] == "grant-revoked"
    entries = journal(f"STILLMADE_GRANT={request['grant']}", "STILLMADE_EVENT=grant-revoked")
    assert [entry["STILLMADE_ACTOR"] for entry in entries] == ["editor"]


def test_a_grant_that_expires_stops_its_job(place):
    app = exporter(WAIT)
    unchanged, request = Unchanged(place, app), place.request(app)
    request["grant"] = place.approve(place.call("Prepare", run=request["run"])["terms"], seconds=3)
    ended = result(call("Submit", **request)["execution"])
    assert unchanged.despite(ended) == ("cancelled", "grant-expired")


@pytest.mark.parametrize(
    ("interfere", "cause"),
    [
        (lambda place, job, grant: call("Cancel", execution=job), "cancelled"),
        (lambda place, job, grant: call("RevokeGrant", grant=grant), "grant-revoked"),
        (lambda place, job, grant: place.call("Dispose"), "placement-changed"),
    ],
    ids=["cancel", "revoke", "dispose"],
)
def test_files_that_were_captured_are_still_not_accepted(place, interfere, cause):
    app = exporter()
    unchanged, request = Unchanged(place, app), place.request(app)
    decoder = hold_the_decoder(place)
    unchanged.before = unchanged.look(place)
    job = submit_until_captured(request)
    interfere(place, job, request["grant"])
    call("Cancel", execution=decoder)
    # The job's own run ended before it was cancelled, and is cleared away in the background.
    until_gone(residue)
    assert unchanged.despite(result(job)) == ("cancelled", cause)


def test_a_job_whose_outputs_are_being_decoded_is_past_its_checkpoints(place, tmp_path):
    request, decoder = place.request(exporter(checkpoints=True)), hold_the_decoder(place)
    job, causes = submit_until_captured(request), set()

    def ask_unless_ended():
        if call("GetJob", execution=job)["job"]["state"] == "ended":
            return True
        causes.add(refusal(call, "Checkpoint", execution=job).parameters["cause"])
        return False

    # Without the delay, its decoder would run for only a moment.
    with supervisor_trace("sendmsg", tmp_path / "calls", "--inject=sendmsg:delay_enter=300ms"):
        call("Cancel", execution=decoder)
        until(ask_unless_ended)
    assert causes == {"not-running"} and result(job)["outcome"] == "succeeded"


def test_cancelling_says_whether_acceptance_came_first(place):
    app = exporter(WAIT)
    unchanged = Unchanged(place, app)
    reply = call("Cancel", execution=place.start(app))
    assert reply["accepted"] is False
    assert unchanged.despite(reply["job"]["result"]) == ("cancelled", "cancelled")
    late = place.start(app)
    let_go()
    saved = result(late)["revision"]
    assert call("Cancel", execution=late)["accepted"] and place.history()[-1] == saved


def test_other_inputs_or_another_package_stop_the_job(place):
    app = exporter(WAIT, inputs={"n": {"type": "integer", "default": 1}})
    unchanged = Unchanged(place, app)
    place.open(app)
    for method, same, other in [
        ("ApplyInputs", {"inputs": {"n": 1}}, {"inputs": {"n": 2}}),
        ("Open", *({"package": it, "development": True} for it in (app, package("true")))),
    ]:
        execution = place.start(app)
        place.call(method, **same)
        assert call("GetJob", execution=execution)["job"]["state"] == "running"
        place.call(method, **other)
        assert unchanged.despite(result(execution)) == ("cancelled", "placement-changed")


@pytest.mark.parametrize(
    ("report", "script", "cause"),
    [
        ({"outputs": {"picture": {"asset": "x"}}}, "true", "result-invalid"),
        ({"revision": "x"}, "true", "result-invalid"),
        ({"receipt": {}, "outcome": "succeeded"}, "true", "result-invalid"),
        ({}, "rm out.png", "output-missing"),
        ({}, "echo text > out.png", "output-invalid"),
        ({}, "truncate -s -13 out.png", "output-invalid"),
        ({}, "rm doc; ln out.png doc", "output-aliased"),
    ],
)
def test_a_forged_result_publishes_nothing(place, report, script, cause):
    app = exporter(f"echo '{json.dumps(report)}' > result.json; {script}")
    assert Unchanged(place, app).despite(place.run(app)) == ("failed", cause)


def test_stored_state_that_has_changed_reaches_no_job(place):
    app, content = exporter("cat /restore/doc"), os.urandom(16)
    saved = place.put(app, {"doc": content})
    (file,) = place.call("GetRevision", revision=saved["revision"])["files"]
    with replaced(DATA / "projects/blobs-v1" / file["sha256"], bytes(16)):
        ended = place.run(app)
        assert file["sha256"] in run("stillmadectl", "fsck").stdout
    assert (verdict(ended), ended["stdout"]["length"]) == (("faulted", "storage-fault"), 0)
    assert ended["failure"]["retryable"]
    assert (place.history(), place.files()) == ([saved], {"doc": content})


def test_an_output_that_changes_in_storage_is_not_accepted(place):
    app = exporter()
    unchanged, request = Unchanged(place, app), place.request(app)
    decoder = hold_the_decoder(place)
    unchanged.before = unchanged.look(place)
    job = submit_until_captured(request)
    (stored,) = map(Path, captured_images())
    stored.write_bytes(png(8, 1, b"\0" + os.urandom(8)))
    call("Cancel", execution=decoder)
    assert unchanged.despite(result(job)) == ("faulted", "storage-fault")


def test_events_tell_the_story_and_resume_from_a_cursor(place):
    with Connection() as stream:
        stream.send("Events", {"project": place.project}, more=True)
        assert stream.receive()["parameters"]["events"] == []
        request = place.request(exporter())
        ended = result(call("Submit", **request)["execution"])
        Placement.new().put(package("true"), {"doc": "elsewhere"})
        place.call("Dispose")
        streamed = []
        while not streamed or streamed[-1]["event"] != "session-ended":
            streamed += stream.receive()["parameters"]["events"]
    assert [event["event"] for event in streamed] == [
        *("grant-created", "lease-taken", "session-opened", "revision", "outputs"),
        *("job-ended", "lease-released", "session-ended"),
    ]
    assert streamed[3]["revision"] == ended["revision"]["revision"]
    restart()
    assert events(place.project, after=streamed[2]["cursor"]) == streamed[3:]
    check("stillmadectl", "gc", "--keep-results=0")
    error = refusal(events, place.project, streamed[2]["cursor"])
    assert (error.name, error.parameters["oldest"]) == ("CursorExpired", streamed[-1]["cursor"])


def test_a_restore_stops_the_jobs_on_a_runtime_that_it_blocks(tmp_path):
    check("stillmadectl", "runtime", "block", "base")
    check("stillmadectl", "backup", tmp_path / "backup")
    check("stillmadectl", "runtime", "unblock", "base")
    running = start("echo up; sleep 600")
    try:
        check("stillmadectl", "restore", "--keep-newer", tmp_path / "backup")
        ended = call("GetJob", execution=running)["job"]["result"]
    finally:
        check("stillmadectl", "runtime", "unblock", "base")
    assert verdict(ended) == ("cancelled", "runtime-blocked")
