"""Quotas, slots and turns."""

import json
import os
import socket

from host import APPEND, WAIT, Placement, package
from wire import Connection
from worker import (
    COMPUTE,
    call,
    first_output,
    main_pid,
    refusal,
    result,
    start,
    statement,
    stdout,
    until,
    verdict,
)


def states(jobs):
    return [call("GetJob", execution=job)["job"]["state"] for job in jobs]


def cancel(jobs):
    for job in reversed(jobs):
        call("Cancel", execution=job)


def test_a_project_stores_no_more_than_its_quota():
    place = Placement.new(storageQuotaBytes=1000)
    app = package("head -c 400 /dev/urandom > doc")
    first, second = (place.run(app)["revision"] for _ in range(2))
    assert verdict(place.run(app)) == ("failed", "storage-quota")
    error = refusal(place.put, app, {"doc": os.urandom(400)})
    assert (error.name, error.parameters) == ("QuotaExceeded", {"limit": 1000, "needed": 1200})
    assert place.history() == [first, second]
    place.call("CopyPlacement", toPlacement="equal files count once")
    place.call("DeleteRevision", revision=first["revision"])
    stdout(place.run(app))
    assert call("GetProject", project=place.project)["project"]["storedBytes"] == 800


def test_a_project_takes_no_more_than_its_slots_and_a_placement_one(configure):
    configure(f'slots = {{ "{COMPUTE}" = 4 }}')
    app, greedy, modest = package(f"{APPEND}; {WAIT}"), Placement.new(slots=2), Placement.new()
    jobs = [greedy.beside(name).submit(app) for name in "aabc"] + [modest.start(app)]
    first_output(jobs[2])
    assert states(jobs) == ["running", "queued", "running", "queued", "running"]
    call("PutProject", project=greedy.project, owner="owner", slots=3)
    first_output(jobs[3])
    cancel(jobs)


def test_jobs_wait_for_the_budget_whatever_the_slots(configure):
    # Half of it is kept for a decoder.
    configure(f'slots = {{ "{COMPUTE}" = 4 }}\nbudget = {{ memory_mib = 2048 }}')
    job = {"command": ["sh", "-c", WAIT]}
    jobs = [call("Submit", exec=job)["execution"] for _ in range(3)]
    first_output(jobs[1])
    assert states(jobs) == ["running", "running", "queued"]
    call("Cancel", execution=jobs[0])
    first_output(jobs[2])
    cancel(jobs)


def test_a_backlog_delays_another_project_by_one_job():
    app, busy, quiet = package("true", None), Placement.new(), Placement.new()
    holder = start(WAIT)
    jobs = [busy.submit(app) for _ in range(5)] + [quiet.submit(app)]
    call("Cancel", execution=holder)
    order = sorted(jobs, key=lambda job: statement(result(job))["predicate"]["sequence"])
    assert order.index(jobs[-1]) == 1


def test_one_project_cannot_fill_the_queue(place):
    app, holder = package("true", None), start(WAIT)
    request = place.request(app) | {"requestId": None}
    for _ in range(512):
        call("Submit", **request)
    assert refusal(call, "Submit", **request).name == "Busy"
    other = Placement.new().submit(app)
    assert len(call("RevokeGrant", grant=request["grant"])["stopped"]) == 512
    call("Cancel", execution=holder)
    stdout(result(other))


def test_values_count_toward_the_quota_until_their_result_is_deleted():
    place = Placement.new(storageQuotaBytes=1000)
    script = """printf '{"outputs": {"text": "%600s"}}' > result.json"""
    app = package(script, None, outputs={"text": {"type": "text"}})
    first = place.submit(app)
    stdout(result(first))
    assert verdict(place.run(app)) == ("failed", "storage-quota")
    call("DeleteResult", execution=first)
    assert refusal(result, first).name == "ResultExpired"
    stdout(place.run(app))


def test_one_project_cannot_take_the_queues_memory(place):
    holder, app = start(WAIT), package("true", None, inputs={"text": {"type": "text"}})
    request = place.request(app, inputs={"text": "a" * (3 << 20)}) | {"requestId": None}
    for _ in range(6):
        call("Submit", **request)
    assert "the project has" in refusal(call, "Submit", **request).parameters["reason"]
    cancel([holder, Placement.new().submit(package("true"))])
    call("RevokeGrant", grant=request["grant"])


def test_a_follower_that_leaves_gives_its_connection_back():
    job, descriptors = start(WAIT), f"/proc/{main_pid('broker')}/fd"
    before = len(os.listdir(descriptors))
    for more in [False, True] * 10:
        with Connection() as connection:
            connection.send("Follow", {"execution": job}, more=more)
            more and connection.receive()
    with Connection() as patient:
        patient.send("Follow", {"execution": job})
        patient.socket.shutdown(socket.SHUT_WR)
        call("Describe")
        until(lambda: len(os.listdir(descriptors)) <= before + 1)
        cancel([job])
        assert patient.receive()["parameters"]["job"]["state"] == "ended"


def test_a_small_output_with_very_many_parts_fails_only_its_job():
    report = {"result.json": json.dumps({"outputs": {"a": [{}] * 100_000}})}
    ended = Placement.new().run(
        package("cp /app/* .", None, report, outputs={"a": {"type": "json"}})
    )
    assert (
        verdict(ended) == ("failed", "result-invalid") and "objects" in ended["failure"]["message"]
    )
