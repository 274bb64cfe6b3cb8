"""What the journal and the chain of receipts tell an auditor."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from host import APPEND, package
from wire import Connection
from worker import (
    COMPUTE,
    DATA,
    base_runtime,
    call,
    check,
    ctl,
    ctl_json,
    journal,
    refusal,
    residue,
    restart,
    result,
    shell,
    statement,
    until_gone,
    write,
)

CATALOG = Path("/usr/lib/systemd/catalog/stillmade-worker.catalog").read_text()
SUBJECTS = dict(re.findall(r"^-- (\w+)\nSubject: (.*)", CATALOG, re.M))
REFUSED = "e044f4909f314ca4837d2dfec40d7619"


def story(*matches):
    """Each entry's catalog subject, and its fields."""
    ours = (entry for entry in journal(*matches) if entry.get("MESSAGE_ID") in SUBJECTS)
    return [(re.sub(r" ?@\w+@", "", SUBJECTS[it["MESSAGE_ID"]]), fields(it)) for it in ours]


def fields(entry):
    return {
        name[10:].lower(): value for name, value in entry.items() if name.startswith("STILLMADE_")
    }


def test_the_journal_alone_tells_of_an_accepted_job(place):
    app = package(APPEND)
    request = place.request(app)
    execution = call("Submit", **request)["execution"]
    ended = result(execution)
    until_gone(residue)
    told = story(f"STILLMADE_EXECUTION_ID={execution}")
    # The units are cleared away while the broker accepts the result.
    released = [subject for subject, _ in told].index("The fence of run was released")
    assert "The run was frozen, and its files were copied" in dict(told[:released])
    del told[released]
    assert [subject for subject, _ in told] == [
        "Job was recorded",
        "Run was fenced",
        "Tree was staged for the run",
        "Tree was staged for the run",
        "The job was bound to run",
        "The job's code was started",
        "The run's commands ended:",
        "The run was frozen, and its files were copied",
        "A placement changed:",
        "Revision was accepted",
        "The job ended:",
    ]
    who = {**vars(place), "actor": "editor", "grant": request["grant"], "caller_uid": "0"}
    what = {"package": app, "runtime": base_runtime(), "profile": COMPUTE, "outcome": "succeeded"}
    assert (who | what | {"receipt": call("GetStatus")["head"]}).items() <= told[-1][1].items()
    assert told[-2][1]["revision"] == ended["revision"]["revision"]
    explained = check("journalctl", "--catalog", f"STILLMADE_EXECUTION_ID={execution}")
    assert "Subject: The job ended: succeeded" in explained


def test_the_journal_alone_tells_of_a_revocation_and_the_refusal_after_it(place):
    request = place.request(package("echo up; sleep 600"))
    execution = call("Submit", **request)["execution"]
    call("RevokeGrant", grant=request["grant"])
    refusal(call, "Submit", **request | {"requestId": "after-the-revocation"})
    told = [it for it in story(f"STILLMADE_GRANT={request['grant']}") if "bound" not in it[0]]
    assert [(subject, it.get("execution_id"), it.get("cause")) for subject, it in told] == [
        ("Grant was made", None, None),
        ("Job was recorded", execution, None),
        ("Grant was revoked", None, None),
        ("The job ended:", execution, "grant-revoked"),
        ("A call to was refused", None, "grant-revoked"),
    ]
    assert (told[0][1]["package"], told[0][1]["permissions"]) == (
        request["run"]["package"],
        '["state.write","development"]',
    )
    assert {(it["project"], it["actor"], it["caller_uid"]) for _, it in told} == {
        (place.project, "editor", "0")
    }


def test_a_limit_has_an_entry_of_its_own():
    ended = shell("sleep 9", timeout=1)
    told = dict(story(f"STILLMADE_EXECUTION_ID={statement(ended)['predicate']['execution']}"))
    assert told["The run met a limit:"]["ending"] == "Wall"


def test_a_burst_loses_no_entry_even_under_a_tight_rate_limit():
    settings = Path("/run/systemd/journald.conf.d")
    write(settings, {"tight.conf": "[Journal]\nRateLimitIntervalSec=1h\nRateLimitBurst=10\n"})
    try:
        check("systemctl", "restart", "systemd-journald")
        # Any other service does lose entries.
        check("systemd-run", "--wait", "--unit=noisy", "sh", "-c", "sleep 1; seq 1000; sleep 1")
        assert len(journal("_SYSTEMD_UNIT=noisy.service")) < 1000
        with Connection() as connection:
            for number in range(1000):
                connection.send(
                    "Submit", {"project": "burst", "requestId": f"{number}"}, oneway=True
                )
            connection.call("Describe")
        told = story("STILLMADE_PROJECT=burst")
        assert [it["request_id"] for _, it in told] == [f"{number}" for number in range(1000)]
    finally:
        shutil.rmtree(settings)
        check("systemctl", "restart", "systemd-journald")


def test_a_name_stays_inside_its_field():
    forged = f"x\nMESSAGE_ID={'0' * 32}\nSTILLMADE_ACTOR=root"
    refusal(call, "PutProject", project=forged, owner="owner")
    entry = journal(f"MESSAGE_ID={REFUSED}")[-1]
    assert entry["STILLMADE_PROJECT"] == forged and "\n" not in entry["MESSAGE"]
    call("PutProject", project="STILLMADE_ACTOR=root", owner="owner")
    assert len(journal("STILLMADE_PROJECT=STILLMADE_ACTOR=root")) == 1
    assert journal("STILLMADE_ACTOR=root") == journal(f"MESSAGE_ID={'0' * 32}") == []


def test_an_export_verifies_offline_and_shows_any_receipt_that_is_gone(tmp_path):
    for _ in range(3):
        shell("true")
    head = story("STILLMADE_OUTCOME=succeeded")[-1][1]["receipt"]
    lines = check("stillmadectl", "receipt", "export", "-").splitlines(keepends=True)
    swapped = json.loads(lines[-2]) | {"payload": json.loads(lines[-3])["payload"]}
    key = write(tmp_path, {"key": ctl("receipt", "key").stdout}) / "key"
    for text, status, words in [
        (lines, 0, f"Checked {len(lines)} receipts: 0 problems.\nThe chain ends at {head}"),
        (["\ufeff", *(it.replace("\n", "\r\n") for it in lines), "\r\n"], 0, "0 problems"),
        (lines[1:], 1, "receipt 1 is missing"),
        ([*lines[:-2], lines[-1]], 1, f"receipt {len(lines) - 1} is missing"),
        (lines[:-1], 1, f"{head} was issued, but is missing"),
        ([*lines[:-2], json.dumps(swapped) + "\n", lines[-1]], 1, "changed after signing"),
    ]:
        export = write(tmp_path, {"export": "".join(text)}) / "export"
        arguments = ("receipt", "audit", export, "--key", key, "--head", head)
        done = ctl(*arguments, env={"PATH": "/usr/bin", "STILLMADE_SOCKET": tmp_path / "none"})
        assert done.returncode == status and words in done.stdout, done


def test_the_journal_shows_that_the_newest_receipt_was_taken_from_the_store(tmp_path):
    shell("true")
    check("stillmadectl", "receipt", "audit")
    check("stillmadectl", "backup", tmp_path / "backup")
    head = call("GetStatus")["head"]
    check("systemctl", "stop", "stillmade-broker.service")
    with closing(sqlite3.connect(DATA / "projects/records.db")) as records, records:
        assert records.execute("DELETE FROM receipts WHERE digest = ?", [head]).rowcount == 1
    status, findings = ctl_json("receipt", "audit")
    assert (status, findings["problems"]) == (1, [f"receipt {head} was issued, but is missing"])
    check("stillmadectl", "restore", "--keep-newer", tmp_path / "backup")
    check("stillmadectl", "receipt", "audit")


def test_old_receipts_verify_after_a_rotation_but_not_after_a_revocation(tmp_path):
    def receipt(name):
        ended = shell("true")
        write(tmp_path, {name: json.dumps(ended["receipt"])})
        return tmp_path / name, statement(ended)["predicate"]["keyId"]

    old, old_key = receipt("old")
    private = (DATA / "keys/receipt-ed25519.pk8").read_bytes()
    rotated = ctl_json("key", "rotate")[1]["key"]
    restart()
    new, new_key = receipt("new")
    assert old_key != new_key == rotated
    assert private not in [file.read_bytes() for file in (DATA / "keys").iterdir()]
    check("stillmadectl", "receipt", "verify", old)

    check("stillmadectl", "key", "revoke", old_key)
    pinned = write(tmp_path, {"keys": ctl("receipt", "key").stdout}) / "keys"
    assert "is revoked" in ctl("receipt", "verify", old).stderr
    assert [ctl("receipt", "verify", it, "--key", pinned).returncode for it in (old, new)] == [1, 0]
    assert ctl_json("receipt", "audit")[1]["vouchedByHash"] > 0

    # Until the next receipt, only the journal vouches for the chain's end.
    check("stillmadectl", "key", "revoke", new_key)
    check("stillmadectl", "receipt", "audit")
    write(tmp_path, {"keys": ctl("receipt", "key").stdout})
    assert ctl("receipt", "audit", "--key", pinned).returncode == 1
    (DATA / "keys/receipt-ed25519.pk8").write_bytes(private)
    restart()
    assert receipt("newest")[1] not in (old_key, new_key)
    write(tmp_path, {"keys": ctl("receipt", "key").stdout})
    check("stillmadectl", "receipt", "audit", "--key", pinned)
    assert re.findall(r"\w+$", ctl("key", "list").stdout, re.M)[1:] == [
        "signing",
        "trusted",
        "revoked",
        "revoked",
    ]
