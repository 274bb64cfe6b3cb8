"""A new version of a runtime strands no project. Every runtime and package here is a fixture."""

from host import APPEND, Placement, operation, seal_package
from releases import install
from worker import (
    assert_store_is_sound,
    call,
    check,
    ctl,
    ctl_json,
    refusal,
    result,
    start,
    statement,
    verdict,
)


def cause(*arguments):
    return ctl_json("runtime", *arguments)[1]["parameters"]["cause"]


def test_upgrade_rebinds_each_placement_that_opens_and_keeps_its_old_revision(place):
    old = install("updated", "old")
    opens = operation(
        "grep -q line /restore/doc; cat /version; echo spoilt > doc", checksState=True
    )
    app = seal_package({"edit": operation(APPEND), "open": opens}, runtime="updated")
    picky = seal_package({"edit": operation(f"grep -q old /version; {APPEND}")}, runtime="updated")
    stuck = Placement.new()
    before = place.run(app, operation="edit")["revision"]
    held = stuck.run(picky)["revision"]
    new = install("updated", "new")
    assert place.run(app, operation="edit")["revision"]["runtime"] == old
    listed = ctl_json("runtime", "dependents", old)[1]["placements"]
    assert {(it["project"], it["revisions"]) for it in listed} == {
        (place.project, 2),
        (stuck.project, 1),
    }
    assert cause("remove", old) == "runtime-needed"

    # As in a security update: nothing may run on the old version meanwhile.
    check("stillmadectl", "runtime", "block", old)
    status, report = ctl_json("runtime", "upgrade", "updated")
    moves = {it["project"]: it for it in report["placements"]}
    assert status == 1 and "exited with status 1" in moves[stuck.project]["obstacle"]
    assert stuck.get()["revision"] == held
    only = ("upgrade", "updated", "--project", stuck.project)
    assert "no such operation" in ctl("runtime", *only, "--operation=absent").stdout
    ended = result(moves[place.project]["execution"])
    assert (ended["stdout"]["text"], statement(ended)["predicate"]["claim"]) == ("new", "rebind")
    assert [(it["origin"], it["runtime"]) for it in place.history()][1:] == [
        ("execution", old),
        ("upgrade", new),
    ]
    assert (place.files(), place.files(before["revision"])) == (
        {"doc": b"line\n" * 2},
        {"doc": b"line\n"},
    )
    assert place.run(app, operation="edit")["revision"]["runtime"] == new

    assert cause("remove", old, "--despite-history") == "runtime-needed"
    stuck.call("DeletePlacement")
    assert cause("remove", old) == "runtime-needed"
    check("stillmadectl", "runtime", "remove", old, "--despite-history")
    # A revision of the removed version still returns, and then moves like any other.
    place.call("Restore", revision=place.revision(), to=before["revision"])
    check("stillmadectl", "runtime", "upgrade", "updated")
    place.run(app, operation="edit")
    assert place.files() == {"doc": b"line\n" * 2}
    assert_store_is_sound()


def test_blocking_stops_a_runtimes_jobs_and_refuses_new_ones(place):
    digest = install("flawed")
    app = seal_package({"edit": operation(APPEND)}, runtime="flawed")
    place.run(app)
    running = start("echo up; sleep 600", runtime="flawed")
    listed = ctl_json("runtime", "dependents", "flawed")[1]
    assert (listed["jobs"], listed["packages"], len(listed["placements"])) == (1, [app], 1)

    check("stillmadectl", "runtime", "block", "flawed", "--reason", "faille «grave»")
    assert verdict(call("GetJob", execution=running)["job"]["result"]) == (
        "cancelled",
        "runtime-blocked",
    )
    assert "faille «grave»" in refusal(place.run, app).parameters["reason"]
    assert digest not in [it["digest"] for it in call("Describe")["runtimes"]]
    assert "blocked: faille" in ctl("runtime", "list").stdout and place.files() == {
        "doc": b"line\n"
    }
    check("stillmadectl", "runtime", "unblock", digest)
    assert place.run(app)["outcome"] == "succeeded"
