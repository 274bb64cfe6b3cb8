"""Recovery points, and what becomes of them. Every application is a fixture."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import guest
from sessions import CONTROL, F3, F4, F5, F6, F7, Session, seal_folder
from worker import call, refusal, result, statement, until, verdict


def kill(victim):
    return lambda _: guest.check("kill", "-9", guest.pid_of(guest.VICTIMS[victim]))


def quit_at_once(session):
    with session.editor() as stream:
        stream.type([F3])
        session.wait_for("ended")


CRASHES = {
    "signal": kill("application"),
    "display-lost": kill("display"),
    "broker-restarted": kill("broker"),
    "supervisor-lost": lambda _: guest.check("systemctl", "restart", "dbus"),
    "application-exited": quit_at_once,
}


def protected(place, text, *plan, **options):
    session = Session.open(place, *plan, **options)
    session.edit(text)
    session.await_protection()
    return session


@pytest.mark.parametrize("cause", CRASHES)
def test_a_session_that_ends_unsaved_leaves_its_work_as_a_recovered_revision(place, cause):
    session = protected(place, "dear")
    shown = session.get()
    assert (shown["unsaved"], shown["state"], shown["failure"]) == (True, "running", None)
    assert place.history() == []
    assert call("GetProject", project=place.project)["project"]["storedBytes"] == 0

    CRASHES[cause](session)
    failure = result(session.id)["failure"]
    (revision,) = place.history()
    assert (failure["cause"], failure["recovered"]) == (cause, revision)
    assert failure["message"].endswith("is recovered as revision 1")
    assert (revision["origin"], place.files()["doc"]) == ("recovery", b"dear")
    signed = statement(result(revision["execution"]))["predicate"]
    assert signed["recovered"] == {"cause": cause, "takenAt": shown["recoveryPointAt"]}
    assert (signed["checkpointOf"], signed["actor"]) == (session.id, "editor")
    guest.check("systemctl", "reset-failed")


def test_only_the_host_can_give_work_up(place):
    for name, end in {
        "cancel": lambda it: call("Cancel", execution=it.id),
        "discard": lambda it: guest.check("stillmadectl", "session", "close", it.id, "--discard"),
        "revoke": lambda it: call("RevokeGrant", grant=it.grant),
    }.items():
        session = protected(place.beside(name), "unwanted")
        end(session)
        assert (result(session.id)["failure"]["recovered"], session.place.history()) == (None, [])


def test_work_that_another_revision_overtakes_is_kept_behind_it(place):
    session = protected(place, "mine")
    theirs = place.put(seal_folder(), {"doc": "theirs", "copy/doc": "theirs"})
    recovered = session.get()["failure"]["recovered"]
    assert (place.revision(), place.history()) == (theirs["revision"], [theirs, recovered])
    assert place.files(recovered["revision"])["doc"] == b"mine"


def test_a_point_replaces_the_last_one_and_a_save_replaces_both(place):
    def stored(text):
        return guest.run("grep", "-rlxF", text, "/var/lib/stillmade/projects/blobs-v1").stdout

    session = protected(place, "draft")
    assert stored("draft")
    session.edit(" two")
    session.await_protection()
    until(lambda: stored("draft two") and not stored("draft"))
    session.edit(" three")
    session.save()
    assert (session.get()["recoveryPointAt"], session.get()["atRisk"]) == (None, False)
    kill("application")(session)
    assert result(session.id)["failure"]["recovered"] is None
    assert [it["origin"] for it in place.history()] == ["checkpoint"]


def test_endless_input_is_protected_in_time_with_no_stroke_cut_and_nothing_dropped(place):
    session, strokes = Session.open(place), 0
    with session.editor().keep_reading() as stream:
        began = time.monotonic()
        while not session.get()["recoveryPointAt"]:
            assert time.monotonic() - began < 30
            # The next stroke follows at once, so the only rests are between two messages.
            stream.point(0, 300, 300)
            stream.point(1, 300, 300)
            for x in (310, 320):
                time.sleep(0.4)
                stream.point(1, x, 300)
            strokes += 1
        stream.point(0, 320, 300)
        until(lambda: len(session.events("release")) == strokes)
    seen = "".join(it["event"][0] for it in session.events("press", "drag", "release"))
    assert seen.count("p") == strokes and seen.replace("d", "") == "pr" * strokes
    before = session.events("press", "release", "point")
    assert before[[it["event"] for it in before].index("point") - 1]["event"] == "release"


def test_input_that_waits_for_a_point_arrives_even_if_its_browser_has_left(place):
    session = Session.open(place, "point:slow")
    with session.editor() as stream:
        stream.type("first")
        until(lambda: session.events("point"))
        stream.type(" last")
        stream.corner()
    with session.editor() as reloaded:
        session.call("CloseSession")
        reloaded.cause()
    assert place.files()["doc"] == b"first last"


def test_the_page_is_told_while_a_slow_point_holds_the_input(place):
    session = Session.open(place, "point:slow")
    with session.editor() as stream:
        stream.type("x")
        session.await_protection()
        stream.corner()
    told = [it["inputWaits"] for it in stream.statuses()]
    assert True in told and told[-1] is False


def test_a_busy_application_is_no_error_but_a_failing_one_is(place):
    session = Session.open(place)
    with session.editor() as stream:
        stream.type(["a", F7])
        session.await_protection()
        assert session.get()["requestsLeft"] < 63, "a request went unread meanwhile"
        stream.corner()
    told = {(it["failure"], it["recoveryFailure"], it["state"]) for it in stream.statuses()}
    assert told == {(None, None, "running")}
    session.call("CloseSession")

    session = Session.open(place, "point:raise", "point:raise")
    session.edit("b")
    failing = session.watch(lambda it: it["recoveryFailure"])
    assert "the disk is on fire" in failing["recoveryFailure"]["message"]
    assert (failing["failure"], failing["atRisk"]) == (None, True)
    assert session.await_protection()["recoveryFailure"] is None


def test_drain_fails_if_the_application_dies_in_its_save(place):
    session = protected(place, "dear", "hang")
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(guest.run, "stillmadectl", "drain")
        until(lambda: session.events("hanging"))
        kill("application")(session)
    guest.check("stillmadectl", "drain", "--resume")
    drained = draining.result()
    assert (drained.returncode, "recovered as revision 1" in drained.stderr) == (1, True)


def test_work_is_recovered_over_the_quota_but_only_once(place):
    call("PutProject", project=place.project, owner="owner", storageQuotaBytes=2)
    session = protected(place, "too long")
    closed = guest.run("stillmadectl", "session", "close", "--all")
    assert (closed.returncode, session.id in closed.stderr) == (1, True)
    kill("application")(session)
    assert result(session.id)["failure"]["recovered"] and place.files()["doc"] == b"too long"
    closed = guest.run("stillmadectl", "session", "close", session.id)
    assert (closed.returncode, "recovered as revision 1" in closed.stderr) == (1, True)

    (session := Session.open(place)).edit("!")
    failing = session.watch(lambda it: it["recoveryFailure"])
    assert failing["recoveryFailure"]["cause"] == "storage-quota"


def test_an_asset_that_only_a_recovery_point_took_is_carried_into_the_save(place):
    session = protected(place, "x", "point:asset", package=seal_folder(assets="media"))
    session.save()
    assert place.files() == {"doc": b"x", "copy/doc": b"x", "media/once": b"x"}


@pytest.mark.parametrize("how", ["close button", "shortcut"])
def test_quitting_keeps_the_last_key_although_the_adapter_knows_nothing_of_it(place, how):
    framed = seal_folder(command=["python3", "-u", "/app/fixture.py", "--framed"])
    session = Session.open(place, package=framed)
    with session.editor() as stream:
        stream.type("last")
        if how == "shortcut":
            stream.key(CONTROL, True)
            stream.type("q")
        else:
            for buttons in (0, 1, 0):
                stream.point(buttons, stream.size[0] - 10, 10)
        assert session.wait_for("ended")["ending"] == "application-exited"
    assert place.files()["doc"] == b"last"


def test_the_applications_own_save_and_quit_count(place):
    session = Session.open(place)
    with session.editor() as stream:
        stream.type(["a", F4])
        until(place.history)
        assert statement(result(place.history()[0]["execution"]))["predicate"]["actor"] == "editor"
        stream.type(["b", F5])
        assert session.wait_for("ended")["ending"] == "quit"
    assert (verdict(result(session.id)), place.files()["doc"]) == (("succeeded", None), b"ab")

    session = Session.open(place)
    with session.editor() as stream:
        stream.type(["c", F6])
        assert session.wait_for("ended")["ending"] == "quit"
    assert [it["origin"] for it in place.history()] == ["checkpoint"] * 3
    assert place.files()["doc"] == b"abc"


def test_a_save_that_outlasts_the_grant_leaves_the_recovery_point(place):
    session = protected(place, "dear", "hang", grant_seconds=30)
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(refusal, session.save)
        assert session.wait_for("ended")["ending"] == "grant-expired"
    assert "recovered as revision 1" in saving.result().parameters["reason"]
    assert place.files()["doc"] == b"dear"
