"""The journal tells each job's story, in fields, and holds nothing that a job wrote."""

import os

from worker import (
    COMPUTE,
    call,
    check,
    journal,
    refusal,
    residue,
    result,
    statement,
    submit,
    until_gone,
)


def test_one_match_shows_every_decision_about_a_job():
    execution = submit("touch", "out", files=[{"path": "a", "text": ""}], outputs=["out"])
    sequence = statement(result(execution))["predicate"]["sequence"]
    until_gone(residue)
    entries = journal(f"STILLMADE_EXECUTION_ID={execution}")
    ours = [entry for entry in entries if entry["SYSLOG_IDENTIFIER"].startswith("stillmade-")]
    story = [(e["SYSLOG_IDENTIFIER"][10:], " ".join(e["MESSAGE"].split()[:2])) for e in ours]
    assert story[:-2] == [
        ("broker", "Queued job"),
        ("supervisor", "Fenced run"),
        ("supervisor", "Staged /app"),
        ("broker", "Dispatched as"),
        ("supervisor", "Released the"),
        ("supervisor", "The run's"),
        ("supervisor", "Froze the"),
    ]
    # The sandbox is cleared away while the result is accepted.
    assert sorted(story[-2:]) == [("broker", "Job succeeded,"), ("supervisor", "Released the")]
    assert len({entry["MESSAGE_ID"] for entry in ours}) == len(ours)
    assert {entry["STILLMADE_PROFILE"] for entry in ours} == {COMPUTE}
    assert ours[0]["STILLMADE_CALLER_UID"] == "0"
    assert str(sequence) in (entry.get("STILLMADE_RECEIPT_SEQUENCE") for entry in ours[-2:])


def test_a_jobs_arguments_and_output_stay_out():
    secret = os.urandom(8).hex()
    result(submit("sh", "-c", f"echo {secret}; echo {secret} >&2; logger {secret}; exit 1"))
    refusal(call, "Submit", exec={"command": secret})
    check("journalctl", "--sync")
    assert secret not in check("journalctl", "--all", "--output=export", errors="replace")


def test_a_callers_text_stays_inside_its_field():
    name = "x\nSTILLMADE_OUTCOME=forged"
    refusal(call, "Describe", **{name: 1})
    entry = journal("STILLMADE_METHOD=io.stillmade.Worker.Describe")[-1]
    assert name in entry["STILLMADE_REASON"] and "\n" not in entry["MESSAGE"]
    assert journal("STILLMADE_OUTCOME=forged") == []
