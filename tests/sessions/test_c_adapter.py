"""The C header, in a fixture that its session compiles."""

from pathlib import Path

import guest
from host import inline
from rig import CHECKOUT
from sessions import Session
from test_applications import editor
from worker import call, until

SOURCES = [
    Path(__file__).with_name("c_fixture") / "fixture.c",
    CHECKOUT / "protocol/clients/c/stillmade_adapter.h",
]
BUILD_AND_RUN = """options="-pedantic -Wall -Wextra -Werror -I/app /app/fixture.c"
c++ -fsyntax-only -x c++ $options; cc -std=c99 -o fixture $options; exec /work/fixture"""
EXPORT = {
    "outputs": {"words": {"type": "text"}},
    "files": [{"port": "words", "path": "deep/é/words.txt", "mimeType": "text/plain"}],
}
MANIFEST = {
    "formatVersion": 1,
    "name": "fixture",
    "runtime": "desktop-apps",
    "profile": "linux-native-interactive-offline/1",
    "files": [it.name for it in SOURCES],
    "state": {"schemaVersion": 1, "documents": ["doc", "copy/é, [2]"]},
    "session": {
        "command": ["sh", "-ec", BUILD_AND_RUN],
        # An input can have the same keys as the request around it.
        "inputs": {"decoy": {"type": "json", "default": {"outputFiles": ['"}]'], "operation": 1}}},
    },
    "exports": {"text": EXPORT, "failing": EXPORT},
}


def test_a_c_application_saves_exports_fails_and_quits(place, demo):
    files = inline({it.name: it.read_bytes() for it in SOURCES})
    package = call("SealPackage", manifest=MANIFEST, files=files)["package"]
    session = Session.open(place, package=package)
    for _ in range(2):
        assert session.export(operation="text")["outputs"] == {"words": "words text/plain"}
    assert place.files() == dict.fromkeys(MANIFEST["state"]["documents"], b"drawn save")
    assert 'no "ink"' in (message := session.export(operation="failing")["failure"]["message"])
    assert "café" in message

    pid, revisions = guest.pid_of("/work/fixture"), len(place.history())
    with editor(session, demo) as stream:
        stream.type("a")
        until(lambda: session.get()["unsaved"])
        session.await_protection()
        guest.check("kill", "-USR1", pid)
        until(lambda: len(place.history()) > revisions)
    guest.check("kill", "-USR2", pid)
    assert session.wait_for("ended")["ending"] == "quit"
