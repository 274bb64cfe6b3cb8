"""A session beside other customers' load. Every application is a fixture."""

import subprocess
import time
from contextlib import ExitStack, contextmanager

import guest
from host import Placement, png, upload
from sessions import Session, Stream
from worker import call, refusal, result, verdict

# Runs in the guest as a host, and keeps as many calls waiting as the broker allows.
FILL_WAITING_CALLS = """import grp, json, os, resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
os.setgid(grp.getgrnam("stillmade-host").gr_gid)
os.setuid(int(sys.argv[2]))
call = {"method": "io.stillmade.Worker.Follow", "parameters": {"execution": sys.argv[1]}}
held = []
for _ in range(4097):
    held.append(socket.socket(socket.AF_UNIX))
    held[-1].connect("/run/stillmade/worker.sock")
    held[-1].sendall(json.dumps(call).encode() + b"\\0")
print(held[-1].recv(4096), flush=True)
sys.stdin.read()"""


@contextmanager
def no_place_to_wait(execution, account):
    uid = guest.check("id", "-u", account).strip()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with guest.spawn("python3", "-c", FILL_WAITING_CALLS, execution, uid, **pipes) as filler:
        assert "Busy" in filler.stdout.readline()
        yield


def test_waiting_calls_cost_no_session_its_work(place):
    session = Session.open(place)
    session.edit("saved")
    with session.editor() as stream, ExitStack() as stack:
        stream.type(" unsaved")
        session.await_text("saved unsaved")
        for account in ("root", "nobody"):
            stack.enter_context(no_place_to_wait(session.id, account))
        session.call("RenewLease", actor="editor")
        assert session.token()["token"]
        guest.check("stillmadectl", "status")
        guest.check("systemctl", "restart", "stillmade-broker")
    assert verdict(result(session.id)) == ("succeeded", None)
    assert place.files()["doc"] == b"saved unsaved"


def test_an_export_passes_other_projects_decodes(place):
    session = Session.open(place)
    slow = {"blob": upload(png(8192, 8192)), "mimeType": "image/png"}
    holders = []
    # The first takes the decoder's slot, and the second the sandbox for small files.
    for count in (1, 2):
        job = {
            "project": Placement.new("other").project,
            "media": slow,
            "ceilings": {"cpuPercent": 10},
        }
        with stopping_decoders(count):
            holders.append(call("Submit", **job)["execution"])
    assert verdict(session.export()) == ("succeeded", None)
    for job in holders:
        assert call("Cancel", execution=job)["job"]["result"]["outcome"] == "cancelled"


@contextmanager
def stopping_decoders(count):
    """The guest watches for them itself, because a decoder can end during a round trip."""
    script = f"""echo watching
        until [ $(pgrep --count --exact decode) = {count} ]; do sleep 0.01; done
        pkill -STOP --exact decode"""
    with guest.spawn("timeout", 60, "sh", "-c", script, stdout=subprocess.PIPE) as watcher:
        assert watcher.stdout.readline() == "watching\n"
        yield
    assert watcher.returncode == 0


def test_an_idle_session_is_saved_and_gives_its_slot_to_another_owner():
    def one_slot(text):
        return text.replace('" = 2', '" = 1').replace("[sessions]", "[sessions]\nyield_seconds = 3")

    with guest.configured(one_slot):
        idle = Session.open(Placement.new("first"))
        idle.edit("unsaved")
        own = Session.submit(Placement.new("first"))
        time.sleep(6)
        assert [it.get()["state"] for it in (idle, own)] == ["running", "queued"]

        other = Session.submit(Placement.new("second"))
        assert idle.wait_for("ended")["ending"] == "idle"
        assert idle.place.files()["doc"] == b"unsaved"
        other.wait_for("starting", "running")
        assert own.get()["state"] == "queued"
        for session in (own, other):
            call("Cancel", execution=session.id)


def test_an_expired_token_and_lease_stay_expired_when_the_clock_goes_back(place):
    def move_clock(seconds):
        guest.check("date", "--set", f"{seconds:+} seconds")

    def assert_expired():
        assert Stream(token).cause() == "token-invalid"
        assert (
            refusal(session.call, "RenewLease", actor="editor").parameters["cause"] == "not-editor"
        )

    session = Session.open(place)
    token = session.token(seconds=120)
    session.call("AcquireLease", actor="editor", seconds=120)
    move_clock(+180)
    try:
        assert_expired()
    finally:
        move_clock(-180)
    assert_expired()
    session.edit("new ones work")
