"""The rounds of the rows about sessions. The application is the fixture."""

import functools
import hashlib
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from host import Placement
from sessions import Session, Stream
from timing import WARM_UP_ROUNDS, comparison
from worker import SHARE, check, journal, until

KEY_ROUNDS, FREEZE_ROUNDS = 200, 30
# With an application running, the guest is never idle.
PAUSE_SECONDS = 0.5
WEBSOCKIFY_PORT = 6080
RUN_RESUMED = "5a47a4dbc20f49298f30928145ec2ca2"


class Websockified(Stream):
    def __init__(self):
        self.dial(f"ws://127.0.0.1:{WEBSOCKIFY_PORT}")


def root_of(program):
    return Path(f"/proc/{int(check('pgrep', '--full', f'^{program}'))}/root")


def input_to_pixel(session):
    target = f"--unix-target={root_of('Xtigervnc')}/tmp/vnc/display.sock"
    command = [sys.executable, "-m", "websockify", target, f"127.0.0.1:{WEBSOCKIFY_PORT}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as websockify:
        until(lambda: f":{WEBSOCKIFY_PORT}" in check("ss", "-ltn"))
        times, typed = {session.editor(): [], Websockified().greet(): []}, 0
        for _ in range(WARM_UP_ROUNDS + KEY_ROUNDS):
            for stream, milliseconds in times.items():
                stream.corner()
                # So that neither side falls into step with the display's frames.
                time.sleep(0.03 + random.random() / 30)
                typed, start = typed + 1, time.perf_counter()
                stream.type("x")
                while stream.corner(incremental=True) != typed % 256:
                    pass
                milliseconds.append((time.perf_counter() - start) * 1000)
        for stream in times:
            stream.socket.close()
        websockify.terminate()
    return [milliseconds[WARM_UP_ROUNDS:] for milliseconds in times.values()]


def plain_save(documents, folder, database):
    start = time.perf_counter()
    for document in documents:
        content = document.read_bytes()
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as copy:
            copy.write(content)
            copy.flush()
            os.fsync(copy.fileno())
        database.execute("INSERT INTO saves VALUES (?)", [hashlib.sha256(content).hexdigest()])
    database.commit()
    return (time.perf_counter() - start) * 1000


def freeze(session):
    documents, peer = [root_of("python3 -u /app") / "work" / it for it in ("doc", "copy/doc")], []
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        database = sqlite3.connect(f"{folder}/saves.db")
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE saves (digest)"
        )
        for _ in range(WARM_UP_ROUNDS + FREEZE_ROUNDS):
            session.edit("x")
            time.sleep(PAUSE_SECONDS)
            session.save()
            time.sleep(PAUSE_SECONDS)
            peer.append(plain_save(documents, folder, database))
    thaws = journal(f"MESSAGE_ID={RUN_RESUMED}", f"STILLMADE_EXECUTION_ID={session.id}")
    ours = [int(it["STILLMADE_FROZEN_MICROSECONDS"]) / 1000 for it in thaws]
    return ours[WARM_UP_ROUNDS:], peer[WARM_UP_ROUNDS:]


@functools.cache
def install_desktop():
    shutil.copy(SHARE / "desktop-apps.pem", "/etc/stillmade/runtime-keys")
    check("stillmadectl", "runtime", "install", SHARE / "desktop-apps-amd64.runtime")


def measure():
    install_desktop()
    session = Session.open(Placement.new(), *["large"] * (WARM_UP_ROUNDS + FREEZE_ROUNDS))
    yield comparison("freeze", *freeze(session), 1.5)
    session.call("CloseSession")
    session = Session.open(Placement.new())
    yield comparison("input-to-pixel", *input_to_pixel(session), 1.1)
    session.call("CloseSession")
