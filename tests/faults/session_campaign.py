"""Strikes a session with one fault at one step, and then looks for its editor's work.

    session_campaign.py sample | soak | SEED…

The application is the fixture, and its editor types through the relay. Each session already has a
recovery point when the tracing begins. From there it takes one of two paths: to another recovery
point, a quit and the recovery; or to a close, with its save.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from websockets import WebSocketException

from host import Placement
from sessions import F3, Session, seal_folder
from striking import (
    CUT_POWER,
    KILL_APPLICATION,
    KILL_BROKER,
    KILL_SUPERVISOR,
    Campaign,
    tracing,
)
from wire import Refusal
from worker import (
    DATA,
    assert_store_is_sound,
    blobs,
    call,
    check,
    residue,
    result,
    statement,
    until_gone,
    verdict,
)

PROMISED_SECONDS = 30
OLD, NEW = "old", "new"


class SessionCampaign(Campaign):
    FAULTS = (KILL_APPLICATION, KILL_BROKER, KILL_SUPERVISOR, CUT_POWER)
    LEAST_SOAK_FAULTS, SAMPLE_INTERVAL = 120, 16
    SAMPLED_POWER_CUTS = ("quit, broker: sync records.db-wal #1",)

    def prepare(self):
        check("install", "--mode=644", "desktop-apps.pem", "/etc/stillmade/runtime-keys")
        check("stillmadectl", "runtime", "install", "desktop-apps-amd64.runtime")
        self.project, self.package, self.count = Placement.new().project, seal_folder(), 0
        # SQLite's own checkpoints come and go.
        return [
            f"{path}, {step}"
            for path in ("quit", "close")
            for step in sorted(set(self.list_steps(path)) & set(self.list_steps(path)))
        ]

    def list_steps(self, path):
        self.trial = {}
        session, stream = self.open()
        with tracing("none") as stepper:
            self.follow(path, session, stream)
            stepper.kill()
            steps = stepper.stdout.read().splitlines()
        assert session.place.files()["doc"] == (OLD + NEW).encode()
        self.trial = None
        return steps

    def open(self):
        self.count += 1
        session = Session.open(Placement(self.project, str(self.count)), package=self.package)
        self.trial |= {"session": session.id, "protected": ""}
        stream = session.editor().keep_reading()
        self.type_and_await_protection(session, stream, OLD)
        return session, stream

    def type_and_await_protection(self, session, stream, text):
        expected, typed_at = self.trial["protected"] + text, time.monotonic()
        stream.type(text)
        if session.watch(lambda it: it["atRisk"], lambda it: not it["atRisk"])["state"] != "ended":
            assert time.monotonic() - typed_at < PROMISED_SECONDS
            self.trial["protected"] = expected

    def follow(self, path, session, stream):
        if path == "quit":
            self.type_and_await_protection(session, stream, NEW)
            stream.type([F3])
        else:
            stream.type(NEW)
            session.watch(lambda it: it["atRisk"])
            if session.call("CloseSession")["session"]["ending"] == "closed":
                self.trial["protected"] = OLD + NEW
        result(session.id)

    def strike(self, name):
        path, step = name.split(", ", 1)
        session, stream = self.open()

        def act_as_client():
            with suppress(Refusal, EOFError, OSError, WebSocketException):
                self.follow(path, session, stream)

        with stream, ThreadPoolExecutor(1) as pool:
            self.strike_before(step, lambda: pool.submit(act_as_client))

    def examine(self):
        ended, place = result(self.trial["session"]), Placement(self.project, str(self.count))
        assert ended["outcome"] in ("succeeded", "failed", "interrupted"), ended["failure"]
        (text,) = {content.decode() for content in place.files().values()}
        assert text.startswith(self.trial["protected"]), f"only {text!r} is left"
        assert text in (OLD, OLD + NEW)

        (revision,) = place.history()
        signed = statement(result(revision["execution"]))["predicate"]
        assert (signed["checkpointOf"], signed["stateAfter"]) == (
            self.trial["session"],
            revision["state"],
        )
        assert (signed["recovered"] is not None) == (revision["origin"] == "recovery")
        recovered = ended["failure"] and ended["failure"]["recovered"]
        assert recovered == (revision if revision["origin"] == "recovery" else None)

        until_gone(residue)
        assert place.get()["lease"] is None
        assert_store_is_sound()
        assert list((DATA / "projects/incoming").iterdir()) == []
        check("systemctl", "reset-failed")
        print(*filter(None, verdict(ended)), f"with {text!r} from a {revision['origin']}")
        return revision["origin"]

    def conclude(self):
        check("stillmadectl", "gc", "--keep-uploads=0")
        assert_store_is_sound()
        # Both texts have a document and an inventory. No replaced recovery point has left more.
        assert len(blobs()) <= 4
        assert call("GetProject", project=self.project)["project"]["storedBytes"] <= len(
            OLD + OLD + NEW
        )


SessionCampaign().run(sys.argv[1:])
