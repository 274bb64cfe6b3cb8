"""One owner's backlog, or one long decode, holds up nobody else."""

import uuid

from host import WAIT, Placement, decode, hold_the_decoder, package, png
from wire import Connection
from worker import call, refusal, result, start, statement, submit, verdict


def flood(request):
    with Connection() as connection:
        while True:
            connection.call("Submit", **request)


def test_two_full_projects_leave_room_for_a_third():
    app = package("true", None)
    backlogs = [Placement.new("busy").request(app) | {"requestId": None} for _ in range(2)]
    # A job is killed after a minute, so several take turns at keeping the only slot.
    holders = [submit("sleep", "600") for _ in range(5)]
    for request in backlogs:
        assert "the project has 512 jobs" in refusal(flood, request).parameters["reason"]
    others = [Placement.new(owner).submit(app) for owner in ("busy", "quiet")]
    for request in backlogs:
        call("RevokeGrant", grant=request["grant"])
    for holder in reversed(holders):
        call("Cancel", execution=holder)
    assert [verdict(result(job)) for job in others] == [("succeeded", None)] * 2


def test_twenty_projects_of_one_owner_delay_another_owner_by_one_job():
    app, owner = package("true", None), str(uuid.uuid4())
    requests = [Placement.new(owner).request(app) for _ in range(20)] + [
        Placement.new("other").request(app)
    ]
    holder = start(WAIT)
    jobs = [call("Submit", **request)["execution"] for request in requests]
    call("Cancel", execution=holder)
    order = sorted(jobs, key=lambda job: statement(result(job))["predicate"]["sequence"])
    assert order.index(jobs[-1]) == 1


def test_a_small_image_is_decoded_while_another_project_holds_the_decoder(place):
    holder = hold_the_decoder(Placement.new("other"))
    assert verdict(decode(png(), project=place.project)) == ("succeeded", None)
    assert call("GetJob", execution=holder)["job"]["state"] == "running"
    call("Cancel", execution=holder)
