"""Each way in which a session ends. Every application is a fixture."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import guest
from host import decode, png
from rig import CHECKOUT
from sessions import F3, FIXTURE, Session, seal_folder
from wire import Refusal
from worker import call, refusal, result, until, until_gone, verdict, write

KILL_WHEN_FROZEN = f"""import glob, os, select, signal, sys
os.nice(-20)
signal.alarm(60)
events, changes = open(*glob.glob("{guest.SESSION_SLICE}/cgroup.events")), select.poll()
changes.register(events, select.POLLPRI)
print(flush=True)
while events.seek(0) or "frozen 1" not in events.read():
    changes.poll()
os.kill(int(sys.argv[1]), 9)"""


def drain(_):
    guest.check("stillmadectl", "drain")
    guest.check("stillmadectl", "drain", "--resume")


ROUTES = {
    "closed": lambda it: it.call("CloseSession"),
    "drain": drain,
    "inputs-changed": lambda it: it.place.call("ApplyInputs", inputs={"plan": ["honest"]}),
    "placement-changed": lambda it: it.place.call("Dispose"),
    "other package": lambda it: it.place.open(seal_folder(acknowledgeSeconds=9)),
    "restarted broker": lambda _: guest.check("systemctl", "restart", "stillmade-broker"),
    "restarted supervisor": lambda _: guest.check("systemctl", "restart", "stillmade-supervisor"),
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_ordinary_ending_keeps_an_unsaved_edit(place, route):
    session = Session.open(place)
    session.edit("unsaved")
    place.call("ApplyInputs")
    assert (place.revision(), session.get()["state"]) == (None, "running")
    ROUTES[route](session)
    assert verdict(result(session.id)) == ("succeeded", None)
    assert place.files()["doc"] == b"unsaved"
    assert " " in route or session.get()["ending"] == route


def test_each_lifetime_keeps_an_unsaved_edit(place):
    def live_out(ending, **options):
        session = Session.open(place.beside(ending), **options)
        session.edit("unsaved")
        return session.wait_for("ended")["ending"], session.place.files()["doc"]

    with ThreadPoolExecutor(2) as pool:
        ends = {
            "lifetime": pool.submit(live_out, "lifetime", timeoutSeconds=30),
            "idle": pool.submit(live_out, "idle", idleSeconds=5),
            "grant-expiring": pool.submit(live_out, "grant-expiring", grant_seconds=45),
        }
    assert [it.result() for it in ends.values()] == [(it, b"unsaved") for it in ends]


def test_deleting_an_input_keeps_an_unsaved_edit(place):
    (asset,) = decode(png(), project=place.project)["assets"]
    session = Session.open(place, inputs={"picture": {"asset": asset["asset"]}})
    session.edit("unsaved")
    call("DeleteAsset", project=place.project, asset=asset["asset"])
    assert (session.get()["ending"], place.files()["doc"]) == ("inputs-changed", b"unsaved")


def test_shutdown_and_upgrade_keep_an_unsaved_edit(place, demo):
    (session := Session.open(place)).edit("down")
    guest.run("systemctl", "poweroff")
    demo.stop()
    demo.start()
    assert (verdict(result(session.id)), place.files()["doc"]) == (("succeeded", None), b"down")
    Session.open(place).edit(" and up")
    upgrade = subprocess.run([CHECKOUT / "vm/up", "--upgrade"], capture_output=True, text=True)
    assert upgrade.returncode == 0, upgrade.stderr
    assert place.files()["doc"] == b"down and up"


@pytest.mark.soak
def test_stopping_the_vm_says_that_a_save_failed_and_the_next_boot_recovers(place, demo):
    (session := Session.open(place, "raise", "raise")).edit("dear")
    session.await_protection()
    down = subprocess.run([CHECKOUT / "vm/down"], capture_output=True, text=True)
    demo.stop()
    demo.start()
    assert (down.returncode, "the disk is on fire" in down.stderr) == (125, True)
    assert result(session.id)["failure"]["recovered"] and place.files()["doc"] == b"dear"


def test_nothing_is_given_up_for_a_save_that_failed(place):
    session = Session.open(place, "raise", "raise", "raise", "raise")
    session.edit("dear")
    assert refusal(session.call, "CloseSession").name == "CheckpointFailed"
    assert refusal(place.call, "ApplyInputs").name == "CheckpointFailed"
    assert refusal(place.call, "Dispose").name == "CheckpointFailed"
    drained = guest.run("stillmadectl", "drain")
    assert (drained.returncode, "the disk is on fire" in drained.stderr) == (1, True)
    guest.check("stillmadectl", "drain", "--resume")
    until(lambda: len(session.events("request")) == 4)
    session.call("CloseSession")
    assert place.files()["doc"] == b"dear"


def test_a_conflict_or_a_lost_grant_ends_it_unsaved(place):
    session = Session.open(place)
    session.edit("mine")
    place.put(seal_folder(), {"doc": "theirs", "copy/doc": "theirs"})
    assert session.get()["ending"] == "stale-revision"
    assert refusal(session.save).parameters["cause"] == "session-ended"

    session = Session.open(place, "hang", package=seal_folder(acknowledgeSeconds=10))
    session.edit("!")
    with ThreadPoolExecutor() as pool, session.editor() as stream:
        saving = pool.submit(refusal, session.save)
        until(lambda: session.events("hanging"))
        call("RevokeGrant", grant=session.grant)
        assert "grant-revoked" in saving.result().parameters["reason"]
        assert (stream.cause(), stream.news[-1]["ending"]) == ("session-ended", "grant-revoked")
    assert place.files()["doc"] == b"theirs"
    assert [it["origin"] for it in place.history() if it["parent"]] == []


def test_an_application_that_quits_or_cannot_start_says_so(place, tmp_path):
    session = Session.open(place)
    with session.editor() as stream:
        stream.type([F3])
        assert session.wait_for("ended")["ending"] == "application-exited"
    assert place.revision() is None

    manifest = (FIXTURE / "stillmade.json").read_text().replace("desktop-apps", "base")
    write(tmp_path, {"stillmade.json": manifest, "fixture.py": ""})
    failure = Session.submit(place, seal_folder(tmp_path)).wait_for("ended")["failure"]
    assert (failure["cause"], "lacks Xtigervnc" in failure["message"]) == ("display-lost", True)


@pytest.mark.parametrize("victim", guest.VICTIMS)
@pytest.mark.parametrize("moment", [pytest.param("writing", marks=pytest.mark.soak), "frozen"])
def test_a_kill_in_mid_save_leaves_a_whole_revision_and_nothing_frozen(place, victim, moment):
    app = seal_folder(acknowledgeSeconds=10)
    place.put(app, {"doc": "old", "copy/doc": "old"})
    session = Session.open(place, "hang" if moment == "writing" else "large", package=app)
    session.edit(" new")
    pid = guest.pid_of(guest.VICTIMS[victim])

    def save():
        with suppress(Refusal, EOFError, OSError):
            return session.save()["revision"]["revision"]

    with ThreadPoolExecutor() as pool:
        if moment == "writing":
            saving = pool.submit(save)
            until(lambda: session.events("hanging"))
            guest.check("kill", "-9", pid)
        else:
            with guest.spawn(
                "python3", "-c", KILL_WHEN_FROZEN, pid, stdout=subprocess.PIPE
            ) as kill:
                kill.stdout.readline()
                saving = pool.submit(save)
                assert kill.wait() == 0
    expected = "failed" if victim in ("application", "display") else "interrupted"
    assert result(session.id)["outcome"] == expected
    until_gone(guest.residue)
    (content,) = set(place.files().values())
    saved = [] if moment == "writing" else [b"old new".ljust(2 << 20)]
    # A slow machine has taken a recovery point before the save.
    assert content in [b"old", b"old new", *saved]
    assert saving.result() in (None, place.revision())
    assert place.get()["lease"] is None
    guest.check("systemctl", "reset-failed")


def test_after_a_crash_in_mid_export_the_lease_is_free_and_nothing_is_repeated(place):
    session = Session.open(
        place, "honest", "honest", "hang", package=seal_folder(acknowledgeSeconds=10)
    )
    session.edit("saved")
    session.save()
    export = session.call("ExportSession", requestId=place.project.split()[-1])["execution"]
    until(lambda: session.events("hanging"))
    guest.check("kill", "-9", guest.pid_of(guest.VICTIMS["broker"]))
    for execution in (export, session.id):
        assert verdict(result(execution)) == ("interrupted", "broker-restarted")
    assert session.call("ExportSession", requestId=place.project.split()[-1])["execution"] == export

    again = Session.open(place)
    with again.editor("another") as stream:
        stream.type("!")
        again.await_text("saved!")
    assert '"problems": []' in guest.check("stillmadectl", "--json", "fsck")


def test_two_placements_stay_apart_and_each_has_one_session(place):
    first, second = Session.open(place), Session.open(place.beside("scene/2"))
    third = Session.submit(place.beside("scene/3"))
    assert refusal(Session.submit, place).parameters["cause"] == "session-open"
    assert refusal(third.save).parameters["cause"] == "session-queued"
    for session, text in ((first, "one"), (second, "two")):
        session.edit(text)
    pids = ",".join(guest.shell(f"cat {guest.SESSION_SLICE}/*.service/cgroup.procs").split())
    assert len(set(guest.shell(f"ps -o uid= -p {pids}").split())) == 4
    for session, text in ((first, b"one"), (second, b"two")):
        session.call("CloseSession")
        assert session.place.files()["doc"] == text
    third.wait_for("running")
    assert third.text() == ""
