"""The channel, and what comes of an adapter that fails or lies. Every application is a fixture."""

import hashlib
import json
import uuid

import guest
from host import inline, package
from rig import CHECKOUT
from sessions import FIXTURE, Session, seal_folder
from worker import call, check, refusal, result, statement, until, verdict, write

HELPER_PATH = "protocol/clients/python/native_adapter.py"
HELPER = (CHECKOUT / HELPER_PATH).read_bytes()
FIRST_RELEASE = "a1abb99"
# Its documents hold the number of requests that this process has answered.
COUNTER = """import itertools, pathlib, time, native_adapter
numbers = itertools.count(1)
def save(payload):
    number = str(next(numbers))
    return all(pathlib.Path(it).write_text(number) for it in payload["documentPaths"])
adapter = native_adapter.NativeAdapter(checkpoint=save)
while True:
    adapter.poll()
    time.sleep(0.01)"""
# Written from docs/adapters.md alone.
PERL = r"""use JSON::PP; use IO::Socket::UNIX;
my $channel = "/run/stillmade-adapter";
sub load { open my $file, "<", "$channel/$_[0]" or return; local $/; decode_json <$file> }
my ($context, $last) = (load("context.json"), "");
while (select(undef, undef, undef, 0.02) + 1) {
    my $request = load("request.json");
    next if !$request or $request->{requestId} eq $last;
    $last = $request->{requestId};
    system "mkdir -p copy; id -un | tee @{$request->{payload}{documentPaths}}";
    my $reply = encode_json {%$context, requestId => $last, phase => "completed"};
    print {IO::Socket::UNIX->new("$channel/response.sock")} $reply;
}"""


def channel():
    root = f"/proc/{guest.pid_of('python3 -u /app')}/root"
    return guest.check("ls", "-A", f"{root}/run/stillmade-adapter").split()


def test_the_wire_is_the_contracts(place):
    app = seal_folder()
    session = Session.open(place, package=app)
    root = f"/proc/{guest.pid_of('python3 -u /app')}/root"
    context = json.loads(guest.check("cat", f"{root}/run/stillmade-adapter/context.json"))
    assert context == {
        "schemaVersion": 1,
        "protocol": "stillmade.native.adapter/1",
        "sessionId": str(uuid.UUID(context["sessionId"])),
        "applicationSha256": app,
    }
    sealed = guest.check("sha256sum", f"{root}/app/native_adapter.py")
    assert sealed.startswith(hashlib.sha256(HELPER).hexdigest())

    saved = session.save()
    exported = session.export()
    assert channel() == ["context.json", "notice.sock"]
    requests = [event["request"] for event in session.events("request")]
    assert len({uuid.UUID(request.pop("requestId")) for request in requests}) == 3
    execution = statement(exported)["predicate"]["execution"]
    folder = f".stillmade-exports/{execution}"
    save = context | {"action": "checkpoint", "payload": {"documentPaths": ["doc", "copy/doc"]}}
    payload = {
        "operation": "text",
        "executionId": execution,
        "stateRevision": saved["revision"]["revision"],
        "stateSha256": saved["revision"]["state"],
        "inputs": {"plan": []},
        "outputFiles": [
            {"port": "text", "path": f"{folder}/text.txt", "mimeType": "text/plain"},
            {"port": "image", "path": f"{folder}/images/shown.png", "mimeType": "image/png"},
        ],
    }
    assert requests == [save, context | {"action": "execute", "payload": payload}, save]


def test_another_language_can_speak_it_and_need_read_its_context_only_once(place):
    session = Session.open(place, package=seal_folder(command=["perl", "-e", PERL]))
    pid = guest.pid_of("perl -e")
    for _ in range(66):
        session.save()
    assert (place.files(), guest.pid_of("perl -e")) == (
        {"doc": b"job\n", "copy/doc": b"job\n"},
        pid,
    )


def test_a_package_with_the_first_released_helper_is_saved_and_recovered(place, tmp_path):
    helper = check("git", "-C", CHECKOUT, "show", f"{FIRST_RELEASE}:{HELPER_PATH}")
    manifest = json.loads((FIXTURE / "stillmade.json").read_text())
    manifest["files"] = ["native_adapter.py", "fixture.py"]
    files = {"native_adapter.py": helper, "fixture.py": COUNTER}
    write(tmp_path, files | {"stillmade.json": json.dumps(manifest)})
    session = Session.open(place, package=seal_folder(tmp_path))
    for _ in range(65):
        session.save()
    with session.editor() as stream:
        stream.type("x")
        session.await_protection()
    guest.check("kill", "-9", guest.pid_of("python3 -u /app"))
    assert result(session.id)["failure"]["recovered"] and place.files()["doc"] == b"66"


def test_a_package_holds_no_other_helper(tmp_path):
    manifest = json.loads((FIXTURE / "stillmade.json").read_text())
    manifest["files"] = ["native_adapter.py"]
    call("SealPackage", manifest=manifest, files=inline({"native_adapter.py": HELPER}))
    changed = inline({"native_adapter.py": HELPER + b"#"})
    refused = refusal(call, "SealPackage", manifest=manifest, files=changed)
    assert "differs from the worker's own" in refused.parameters["reason"]
    write(tmp_path, {"stillmade.json": json.dumps(manifest | {"files": []})})
    refused = refusal(seal_folder, tmp_path, acknowledgeSeconds=11)
    assert refused.parameters["field"] == "manifest.session.acknowledgeSeconds"


def test_a_save_that_fails_or_lies_stores_nothing_and_ends_nothing(place):
    tricks = {
        "idle": ("output-stale", "was not written for this request"),
        "half": ("output-stale", "copy/doc"),
        "old-nonce": ("adapter-timeout", "only another request"),
        "silent": ("adapter-timeout", "did not answer checkpoint in 2 s"),
        "no-handler": ("adapter-failed", "no checkpoint handler"),
        "truthy": ("adapter-failed", "returned 1, not True"),
        "raise": ("adapter-failed", "the disk is on fire"),
        "twice": ("reply-refused", "a second one"),
        "twice-in-one": ("reply-refused", "trailing"),
        "long": ("reply-refused", "8192"),
        "claim": ("reply-refused", "outputs"),
        "other-session": ("reply-refused", "identities"),
        "child": ("output-unsettled", "still being written"),
    }
    plan = ["idle", "honest", *tricks, "late"]
    session = Session.open(place, *plan, package=seal_folder(acknowledgeSeconds=2))
    assert refusal(session.save).parameters["cause"] == "output-missing"
    assert place.revision() is None
    session.edit("kept")
    accepted = session.save()["revision"]["revision"]
    session.edit(" and more")
    for trick, (cause, words) in tricks.items():
        refused = refusal(session.save)
        assert (refused.name, refused.parameters["cause"]) == ("CheckpointFailed", cause), trick
        assert words in refused.parameters["reason"], trick
        assert (place.revision(), session.get()["unsaved"]) == (accepted, True), trick
    assert channel() == ["context.json", "notice.sock"]
    until(lambda: session.events("quiet"))
    session.save()
    assert set(place.files().values()) == {b"kept and more"}
    assert len(session.events("request")) == len(plan) and not session.get()["unsaved"]


def test_an_export_that_fails_or_lies_publishes_nothing_and_keeps_the_interface(place):
    tricks = [
        (["hard-link", "honest"], "output-aliased"),
        (["symlink", "honest"], "output-link"),
        (["idle", "honest"], "output-missing"),
        (["bad-png", "honest"], "output-invalid"),
        (["honest", "idle"], "output-stale"),
        (["claim"], "reply-refused"),
        (["raise"], "adapter-failed"),
    ]
    session = Session.open(place, "honest", *(step for plan, _ in tricks for step in plan))
    accepted = session.save()["revision"]["revision"]
    session.edit("x")
    for plan, cause in tricks:
        ended = session.export()
        assert verdict(ended) == ("failed", cause), plan
        assert (ended["outputs"], ended["files"], place.revision()) == ({}, [], accepted), plan
    assert "no such colour" in ended["failure"]["message"]
    assert "Traceback" in ended["stderr"]["text"]
    assert call("ListAssets", project=place.project)["assets"] == []
    session.edit("y")
    assert session.export()["outputs"]["text"] == "xy"


def test_only_the_applications_uid_is_heard_and_a_cancelled_request_goes(place):
    session = Session.open(place, "silent", "silent", package=seal_folder(acknowledgeSeconds=10))
    export = session.call("ExportSession")["execution"]
    until(lambda: session.events("request"))
    assert channel() == ["context.json", "notice.sock", "request.json", "response.sock"]
    request = session.events("request")[0]["request"]
    reply = {key: request[key] for key in request.keys() - {"action", "payload"}}
    script = """import socket, sys
with socket.socket(socket.AF_UNIX) as it:
    it.connect(sys.argv[1]); print("connected"); it.sendall(sys.argv[2].encode())"""
    path = f"/proc/{guest.pid_of('python3 -u /app')}/root/run/stillmade-adapter/response.sock"
    sent = guest.run("python3", "-c", script, path, json.dumps(reply | {"phase": "failed"}))
    assert sent.stdout == "connected\n"

    assert verdict(call("Cancel", execution=export)["job"]["result"]) == ("cancelled", "cancelled")
    assert channel() == ["context.json", "notice.sock"]
    assert session.wait_for("running")["requestsLeft"] == 63


def test_after_64_requests_a_new_adapter_session_begins_in_the_same_application(place):
    session = Session.open(place)
    pid = guest.pid_of("python3 -u /app")
    for _ in range(63):
        session.save()
    assert session.export()["revision"]["number"] == 64
    owners = [event["request"]["sessionId"] for event in session.events("request")]
    assert [owners.count(it) for it in dict.fromkeys(owners)] == [64, 1]
    assert (guest.pid_of("python3 -u /app"), session.get()["requestsLeft"]) == (pid, 63)
    session.edit("last")
    session.call("CloseSession")
    assert (verdict(result(session.id)), place.files()["doc"]) == (("succeeded", None), b"last")


def test_an_adapter_that_says_it_is_working_may_take_longer(place):
    session = Session.open(place, "slow", package=seal_folder(acknowledgeSeconds=1))
    assert session.save()["revision"]["number"] == 1


def test_an_export_is_one_commit_that_outlasts_its_session(place):
    session = Session.open(place)
    session.edit("plain")
    request = {"requestId": str(uuid.uuid4()), "actor": "editor"}
    execution = session.call("ExportSession", **request)["execution"]
    ended = result(execution)
    signed = statement(ended)["predicate"]
    assert (signed["exportOf"], signed["grant"]) == (session.id, session.grant)
    assert signed["revisionAfter"] == place.revision() and len(place.history()) == 1
    assert (
        signed["exportContract"]
        == call("GetGrant", grant=session.grant)["grant"]["terms"]["exportContract"]
    )
    assert (ended["outputs"]["text"], place.files()["doc"]) == ("plain", b"plain")

    session.save()
    session.call("CloseSession")
    assert session.call("ExportSession", **request)["execution"] == execution
    consumer = package("cat /inputs/request.json", state=None, inputs={"in": {"type": "text"}})
    connections = {"in": {"execution": execution, "port": "text"}}
    assert "plain" in place.beside("next").run(consumer, connections=connections)["stdout"]["text"]
    place.call("ApplyInputs", inputs={"plan": ["other"]})
    assert call("GetJob", execution=execution)["job"]["superseded"] == "input"


def test_a_draft_cannot_export_and_its_grant_opens_nothing_more(place):
    session = Session.open(place, draftOnly=True)
    assert refusal(session.export).parameters["cause"] == "draft-only"
    assert (session.events("request"), session.get()["exports"]) == ([], [])
    session.call("CloseSession")
    approval = {"actor": "editor", "grant": session.grant, "revision": place.revision()}
    refused = refusal(place.call, "OpenSession", **approval)
    assert "for another export contract" in refused.parameters["reason"]


def test_a_request_over_32_kib_is_not_sent(place):
    session = Session.open(place, "honest", "x" * (32 << 10))
    assert refusal(session.export).parameters["cause"] == "request-too-large"
    assert session.get()["requestsLeft"] == 64
