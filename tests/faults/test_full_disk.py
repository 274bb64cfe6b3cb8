"""A full disk is the worker's fault, and passes."""

import os

from disk import full_disk
from host import APPEND, WAIT, package, upload
from worker import (
    assert_store_is_sound,
    call,
    check,
    ctl,
    let_go,
    refusal,
    restart,
    result,
    verdict,
)


def test_a_full_disk_refuses_new_work_and_uses_up_no_request_id(place):
    app = package(APPEND)
    request = place.request(app)
    with full_disk():
        for action in (
            lambda: call("Submit", **request),
            lambda: upload(b"new"),
            lambda: package("echo new"),
            lambda: place.put(app, {"doc": "new"}),
        ):
            assert refusal(action).name == "DiskFull"
        done = ctl("exec", "--", "true")
        assert done.returncode == 3 and "disk" in done.stderr
    assert result(call("Submit", **request)["execution"])["revision"]["number"] == 1


def test_a_job_whose_state_does_not_fit_gets_its_receipt_while_the_disk_is_full(place):
    app = package(f"echo new > doc; mkdir media; head -c 40M /dev/urandom > media/a; {WAIT}")
    saved, execution = place.put(app, {"doc": "earlier"}), place.start(app)
    with full_disk(even_for_root=False):
        let_go()
        ended = result(execution)
    assert verdict(ended) == ("faulted", "disk-full") and ended["failure"]["retryable"]
    assert place.history() == [saved]
    assert_store_is_sound()


def test_a_full_disk_can_still_be_read_revoked_and_cleared(place):
    app = package(APPEND)
    other, request = place.beside("large"), place.request(app)
    place.put(app, {"doc": "kept"})
    large = {"path": "media/a", "blob": upload(os.urandom(100 << 20))}
    other.call("ImportRevision", package=app, files=[{"path": "doc", "text": ""}, large])
    with full_disk(even_for_root=False):
        restart()
        assert place.files() == {"doc": b"kept"}
        call("RevokeGrant", grant=request["grant"])
        other.call("DeletePlacement")
        assert refusal(place.run, app).name == "DiskFull"
        check("stillmadectl", "gc", "--keep-uploads=0")
        assert place.run(app)["outcome"] == "succeeded"
