"""The journal tells each job's story, in fields, and holds nothing that a job wrote."""

import os

from worker import COMPUTE, call, check, journal, refusal, result, statement, submit


def test_one_match_shows_every_decision_about_a_job():
    execution = submit("touch", "out", files=[{"path": "a", "text": ""}], outputs=["out"])
    sequence = statement(result(execution))["predicate"]["sequence"]
    entries = journal(f"STILLMADE_EXECUTION_ID={execution}")
    ours = [entry for entry in entries if entry["SYSLOG_IDENTIFIER"].startswith("stillmade-")]
    assert [(e["SYSLOG_IDENTIFIER"][10:], " ".join(e["MESSAGE"].split()[:2])) for e in ours] == [
        ("broker", "Queued job"),
        ("supervisor", "Fenced run"),
        ("supervisor", "Staged /app"),
        ("broker", "Dispatched as"),
        ("supervisor", "Released the"),
        ("supervisor", "The run's"),
        ("supervisor", "Froze the"),
        ("supervisor", "Released the"),
        ("broker", "Job succeeded,"),
    ]
    assert len({entry["MESSAGE_ID"] for entry in ours}) == len(ours)
    assert {entry["STILLMADE_PROFILE"] for entry in ours} == {COMPUTE}
    assert ours[0]["STILLMADE_CALLER_UID"] == "0"
    assert ours[-1]["STILLMADE_RECEIPT_SEQUENCE"] == str(sequence)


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
