"""The relay and the lease, with a client that no page restrains. The application is a fixture."""

import json
import socket
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets import InvalidStatus

import guest
from sessions import F1, F2, SHIFT, Session, Stream, seal_folder
from worker import refusal, statement, until

QT_SHIFT = 0x1000020
PROBE = """import json, os, pwd, socket, subprocess
def fails(action):
    try: action()
    except OSError: return True
    return False
print(json.dumps({"event": "view", "user": pwd.getpwuid(os.getuid()).pw_name,
    "interfaces": [name for _, name in socket.if_nameindex()],
    "tmp": os.listdir("/tmp"), "work": os.listdir("/work"),
    "processes": subprocess.check_output(["ps", "-eo", "comm="], text=True).split(),
    "sealed": [fails(lambda: open(f"{it}/new", "w"))
               for it in ("/run/stillmade-adapter", "/tmp/.X11-unix")],
}), flush=True)
os.execvp("python3", ["python3", "-u", "/app/fixture.py"])"""


def is_down(session):
    keys = [it["event"] for it in session.events("down", "up") if it["key"] == QT_SHIFT]
    buttons = [it["event"] for it in session.events("press", "release")]
    return keys[-1:] == ["down"], buttons[-1:] == ["press"]


def hold(session, stream):
    stream.key(SHIFT, True)
    stream.point(1, 300, 300)
    until(lambda: is_down(session) == (True, True))


def test_the_display_is_apart_from_the_application_and_launches_nothing(place):
    session = Session.open(place, package=seal_folder(command=["python3", "-c", PROBE]))
    (view,) = session.events("view")
    assert view == {
        "event": "view",
        "user": "job",
        "interfaces": ["lo"],
        "tmp": [".X11-unix"],
        "work": [],
        "processes": ["gate", "python3", "ps"],
        "sealed": [True, True],
    }
    pids = [guest.pid_of(it) for it in ("python3 -u /app", "Xtigervnc", "openbox")]
    app, display, manager = (
        guest.shell("stat -c %u /proc/$1/ns/..; readlink /proc/$1/ns/net", it).split()
        for it in pids
    )
    assert display == manager and not set(app) & set(display)
    (fence,) = guest.shell(f"grep -h interactive {guest.FENCES}").splitlines()
    assert json.loads(fence)["uids"] == [int(app[0]), int(display[0])]
    limits = guest.shell(f"cd {guest.SESSION_SLICE}; cat cpu.max memory.max pids.max").split()
    assert limits == ["200000", "100000", str(2 << 30), "256"]

    # Debian's stock bindings would run a program for Print, and take Super+D for themselves.
    newest = guest.check("pgrep", "-u", display[0])
    with session.editor() as stream:
        stream.type([0xFF61])
        stream.key(0xFFEB, True)
        stream.type("d")
        stream.key(0xFFEB, False)
        session.await_text("d")
    assert 0x1000009 in [it["key"] for it in session.events("down")]
    assert guest.check("pgrep", "-u", display[0]) == newest


def test_a_token_is_for_one_session_from_one_origin_for_a_short_time(place):
    session, other = Session.open(place), Session.submit(place.beside("other"))
    token = session.token(seconds=900)
    assert token["token"] not in token["page"]
    with pytest.raises(InvalidStatus, match="403"):
        Stream(token, origin="http://127.0.0.1:1")
    assert Stream(token | {"token": other.token()["token"]}).cause() == "token-invalid"
    assert refusal(session.token, seconds=901).parameters["field"] == "seconds"

    short = session.token(seconds=4)
    lapsing, renewed, swapped = Stream(short), Stream(short), Stream(short)
    renewed.present(token)
    swapped.present(session.token("someone else"))
    assert (swapped.cause(), lapsing.cause()) == ("token-invalid", "token-expired")
    assert Stream(short).cause() == "token-invalid"
    assert renewed.greet().corner() == 0
    assert token["token"] not in json.dumps(guest.journal("-u", "stillmade-broker", "-n", "200"))

    base = token["page"].partition("?")[0]
    with urllib.request.urlopen(base) as page:
        assert "frame-ancestors http://127.0.0.1:" in page.headers["Content-Security-Policy"]
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(f"{base}../examples/host/index.html")


def test_the_relay_drops_all_input_but_the_lease_holders(place):
    session = Session.open(place)
    holder = session.editor("a")
    size = session.events("size")[-1]
    for actor, role in (("a", "viewer"), ("b", "editor"), ("b", "viewer")):
        with Stream(session.token(actor, role)).greet() as other:
            other.type("no")
            other.point(1, 9, 9)
            other.send("BxHHBxIHHHHI", 251, 700, 500, 1, 0, 0, 0, 700, 500, 0)
            other.corner()
    assert not session.get()["unsaved"]
    holder.type("yes")
    session.await_text("yes")
    assert (session.events("press"), session.events("size")[-1]) == ([], size)
    assert refusal(session.save, actor="b").parameters["cause"] == "not-editor"
    assert refusal(session.export, actor="b").parameters["cause"] == "not-editor"
    holder.send("B", 99)
    assert holder.cause() == "the message's type is unknown"


def test_only_one_stream_of_an_actor_edits(place):
    session = Session.open(place)
    first, second = session.editor(), session.editor()
    watching = Stream(session.token(seconds=900), edit=False).greet()

    def type_in_each(text):
        for stream, key in zip((first, second, watching), text, strict=True):
            stream.type(key)
            stream.corner()

    type_in_each("abc")
    session.await_text("b")
    assert [it.statuses()[-1]["editing"] for it in (first, second)] == [False, True]
    watching.present(session.token(seconds=900), edit=True)
    watching.corner()
    type_in_each("def")
    session.await_text("bf")


def test_a_takeover_saves_first_and_leaves_the_former_editor_nothing(place):
    session = Session.open(place, "honest", "honest", "raise", "raise")
    first = session.editor("a")
    first.type("a")
    hold(session, first)
    assert refusal(session.editor, "b").parameters["cause"] == "lease-held"
    second = session.editor("b", takeOver=True)
    assert place.files()["doc"] == b"a"
    until(lambda: is_down(session) == (False, False))

    first.type("late")
    first.corner()
    for method in ("SaveSession", "RenewLease"):
        assert refusal(session.call, method, actor="a").parameters["cause"] == "not-editor"
    second.type("b")
    session.await_text("ab")
    assert statement(session.save(actor="b"))["predicate"]["actor"] == "b"

    assert refusal(session.editor, "a", takeOver=True).name == "CheckpointFailed"
    assert session.get()["lease"]["actor"] == "b"
    session.call("AcquireLease", actor="a", force=True)
    first.type("c")
    session.await_text("abc")
    changes = guest.journal(f"STILLMADE_EXECUTION_ID={session.id}")
    changes = [it["STILLMADE_EVENT"] for it in changes if it["MESSAGE"].startswith("Editor")]
    assert changes == ["acquired", "handed-over", "forced"]


def test_no_key_stays_down_when_a_lease_expires_or_a_stream_drops(place):
    session = Session.open(place)
    stream = session.editor("a")
    hold(session, stream)
    session.call("RenewLease", actor="a", seconds=1)
    until(lambda: is_down(session) == (False, False))
    stream.type("late")
    stream.corner()
    assert (session.get()["lease"], session.text()) == (None, "")

    stream = session.editor("b")
    assert len(place.history()) == 1, "what a did is saved before b edits"
    hold(session, stream)
    stream.socket.socket.shutdown(socket.SHUT_RDWR)
    until(lambda: is_down(session) == (False, False))


def test_revoking_a_viewer_ends_only_that_stream_and_at_once(place):
    session = Session.open(place)
    editor, token = session.editor(), session.token("guest", "viewer")
    viewer = Stream(token).greet()
    revoked_at = time.monotonic()
    session.call("RevokeViewer", actor="guest")
    assert viewer.cause() == "revoked" and time.monotonic() - revoked_at < 1
    assert Stream(token).cause() == "token-invalid"
    editor.type("on")
    session.await_text("on")
    assert session.get()["viewers"] == [{"actor": "editor", "role": "editor"}]


def test_input_waits_for_a_save_while_tokens_and_revocations_do_not(place):
    session = Session.open(place, "silent", package=seal_folder(acknowledgeSeconds=6))
    with session.editor() as stream, ThreadPoolExecutor() as pool:
        stream.present(session.token(seconds=4))
        taking = pool.submit(refusal, session.call, "AcquireLease", actor="b", force=True)
        until(lambda: session.events("request"))
        stream.type("during")
        stream.present(session.token(seconds=900))
        session.call("RevokeViewer", actor="b")
        stream.corner()
        assert session.text() == ""
        assert "revoked" in taking.result().parameters["reason"]
        session.await_text("during")
    assert (session.get()["lease"]["actor"], session.get()["unsaved"]) == ("editor", True)


def test_a_lease_that_moves_during_a_save_is_honoured(place):
    session = Session.open(place, "slow", "slow")
    session.edit("x")
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(refusal, session.save, actor="editor")
        until(lambda: session.events("request"))
        session.call("RevokeViewer", actor="editor")
        assert (saving.result().parameters["cause"], place.revision()) == ("not-editor", None)

        asking = pool.submit(refusal, session.call, "AcquireLease", actor="b")
        until(lambda: len(session.events("request")) == 2)
        session.call("AcquireLease", actor="editor")
        assert asking.result().parameters["cause"] == "lease-held"


@pytest.mark.parametrize("permit", [[], ["clipboard"]])
def test_the_clipboard_needs_a_permission_and_the_lease(place, permit):
    session = Session.open(place, permit=permit)
    editor, viewer = session.editor(), Stream(session.token("guest", "viewer")).greet()
    editor.paste("in")
    editor.type([*"out", F2, "."])
    text = "inout" if permit else "out"
    session.await_text(f"{text}.")
    # The display has fetched the text by the time that a later key shows.
    editor.type("..")
    session.await_text(f"{text}...")
    until(lambda: editor.corner() == viewer.corner() == len(text) + 3)
    assert (editor.clipboard, viewer.clipboard) == ([text] if permit else [], [])


def test_a_stalled_viewer_delays_nobody_and_costs_bounded_memory(place):
    session = Session.open(place)
    editor = session.editor()
    editor.type([F1])
    pids = [guest.pid_of(it) for it in ("/usr/libexec/stillmade/broker", "Xtigervnc")]
    before = list(map(guest.resident_kib, pids))
    stalled = Stream(session.token("slow", "viewer", seconds=900), max_queue=1).greet()
    typed = 0
    while len(session.get()["viewers"]) == 2:
        assert typed < 1000, "the viewer was never dropped"
        # Each of these asks for 4 MB.
        stalled.send("BBHHHH", 3, False, 0, 0, *stalled.size)
        editor.type("x")
        typed += 1
        until(lambda count=typed: editor.corner() == count % 256, 10)
        growth = [guest.resident_kib(pid) - kib for pid, kib in zip(pids, before, strict=True)]
        assert growth[0] < 4 << 10 and growth[1] < 24 << 10, growth
    assert typed > 10 and session.get()["viewers"][0]["actor"] == "editor"
    causes = [it.get("STILLMADE_CAUSE") for it in guest.journal("STILLMADE_ACTOR=slow")]
    assert causes[-1] == "stalled"
