"""An expired grant stays expired, whatever the guest's clock does afterwards."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from host import package
from worker import call, refusal, repository, restart, result, seal, stdout

HOUR = 3600


@contextmanager
def clock_moved_by(seconds):
    def move(seconds):
        time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)

    move(seconds)
    try:
        yield
    finally:
        move(-seconds)


def request_for(place, seconds):
    request = place.request(package("true", None)) | {"requestId": None}
    terms = place.call("Prepare", run=request["run"])["terms"]
    return request | {"grant": place.approve(terms, seconds)}


def cause(request):
    return refusal(call, "Submit", **request).parameters["cause"]


def test_a_grant_that_was_refused_as_expired_never_works_again(place):
    short, long = request_for(place, HOUR), request_for(place, 3 * HOUR)
    with clock_moved_by(2 * HOUR):
        assert cause(short) == "grant-expired"
    assert cause(short) == "grant-expired"
    restart()
    assert cause(short) == "grant-expired"
    # A clock that was wrong for a while has harmed no other grant, old or new.
    for request in (long, request_for(place, HOUR)):
        stdout(result(call("Submit", **request)["execution"]))


@pytest.mark.parametrize("goes_back", ["before", "after"])
def test_a_grant_that_nobody_used_expires_for_good(place, goes_back):
    request = request_for(place, 3)
    time.sleep(5 if goes_back == "after" else 0)
    with clock_moved_by(-HOUR):
        time.sleep(5 if goes_back == "before" else 0)
        restart()
        assert cause(request) == "grant-expired"


def test_an_expired_authoring_grant_never_works_again(tmp_path):
    source = seal(repository(tmp_path, {"README": "A fixture"}))
    expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    terms = {"account": "fixture", "maxSpendMicros": 1, "expiresAt": expiry}
    provisions = {"grant": call("CreateAuthoringGrant", **terms)["grant"]["grant"]}

    def cause():
        return refusal(call, "Author", source=source, provisions=provisions).parameters["cause"]

    with clock_moved_by(2 * HOUR):
        assert cause() == "grant-expired"
    assert cause() == "grant-expired"
    restart()
    assert cause() == "grant-expired"
