"""Sessions, as a host and as a browser's bare stream see them."""

import json
import struct
import threading
from contextlib import suppress
from pathlib import Path

from websockets import ConnectionClosed
from websockets.sync.client import connect

from host import inline
from wire import Connection
from worker import call, result, until

FIXTURE = Path(__file__).parents[1] / "sessions/fixture"
SHIFT, CONTROL = 0xFFE1, 0xFFE3
F1, F2, F3, F4, F5, F6, F7 = range(0xFFBE, 0xFFC5)


def seal_folder(folder=FIXTURE, assets=None, **session):
    manifest = json.loads((folder / "stillmade.json").read_text())
    manifest["session"] |= session
    manifest["state"] |= {"assets": assets} if assets else {}
    files = inline({path: (folder / path).read_bytes() for path in manifest["files"]})
    return call("SealPackage", manifest=manifest, files=files)["package"]


class Session:
    def __init__(self, place, id):
        self.place, self.id = place, id

    @classmethod
    def submit(cls, place, package=None, *, inputs=None, permit=(), grant_seconds=3600, **fields):
        place.open(package or seal_folder())
        place.call("ApplyInputs", inputs=inputs)
        terms = place.call("PrepareSession", draftOnly=fields.get("draftOnly"))["terms"]
        terms["permissions"] += permit
        grant = place.approve(terms, grant_seconds)
        approval = {"actor": "editor", "grant": grant, "revision": place.revision()}
        session = cls(place, place.call("OpenSession", **approval, **fields)["session"])
        session.grant = grant
        return session

    @classmethod
    def open(cls, place, *plan, **options):
        """With the fixture, unless a package is given."""
        options.setdefault("inputs", {"plan": plan} if plan else None)
        session = cls.submit(place, **options)
        assert session.wait_for("running", "ended")["state"] == "running", result(session.id)
        return session

    def call(self, method, **parameters):
        return call(method, session=self.id, **parameters)

    def get(self):
        return self.call("GetSession")["session"]

    def watch(self, *conditions):
        """Returns the session once it has met each condition in turn, or has ended."""
        with Connection() as connection:
            connection.send("GetSession", {"session": self.id}, more=True)
            session = connection.receive()["parameters"]["session"]
            for condition in conditions:
                while not condition(session) and session["state"] != "ended":
                    session = connection.receive()["parameters"]["session"]
            return session

    def wait_for(self, *states):
        session = self.watch(lambda it: it["state"] in states)
        assert session["state"] in states, session
        return session

    def await_protection(self):
        """Waits until a recovery point holds every edit so far."""
        session = self.watch(lambda it: it["recoveryPointAt"] and not it["atRisk"])
        assert session["state"] != "ended", session
        return session

    def save(self, **parameters):
        return self.call("SaveSession", **parameters)

    def export(self, **parameters):
        return result(self.call("ExportSession", **parameters)["execution"])

    def events(self, *kinds):
        """What the fixture has printed."""
        with Connection() as connection:
            connection.send("Follow", {"execution": self.id}, more=True)
            lines = (connection.receive()["parameters"]["stdout"] or "").split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] in kinds]

    def text(self):
        return self.events("text")[-1]["text"]

    def await_text(self, text):
        with suppress(AssertionError):
            until(lambda: self.text() == text, 30)
        assert self.text() == text

    def token(self, actor="editor", role="editor", **parameters):
        return self.call("CreateToken", actor=actor, role=role, **parameters)

    def editor(self, actor="editor", **lease):
        self.call("AcquireLease", actor=actor, **{"seconds": 900, **lease})
        return Stream(self.token(actor, seconds=900)).greet()

    def edit(self, text):
        expected = self.text() + text
        with self.editor() as stream:
            stream.type(text)
            self.await_text(expected)


class Stream:
    """RFB over the relay, with raw pixels."""

    def __init__(self, token, origin=None, edit=None, **options):
        base, _, query = token["page"].partition("/?")
        self.dial(f"ws{base.removeprefix('http')}/stream?{query}", origin=origin or base, **options)
        self.present(token, edit)

    def dial(self, address, **options):
        options = {"proxy": None, "ping_interval": None, "close_timeout": 1, **options}
        self.socket = connect(address, **options).__enter__()
        self.buffer, self.news, self.clipboard = bytearray(), [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def present(self, token, edit=None):
        self.socket.send(json.dumps({"token": token["token"], "edit": edit}))

    def statuses(self):
        return [it for it in self.news if it["type"] == "status"]

    def read(self, length):
        while len(self.buffer) < length:
            message = self.socket.recv(60)
            if isinstance(message, str):
                self.news.append(json.loads(message))
            else:
                self.buffer += message
        data = bytes(self.buffer[:length])
        del self.buffer[:length]
        return data

    def unpack(self, layout):
        return struct.unpack(f">{layout}", self.read(struct.calcsize(f">{layout}")))

    def send(self, layout, *values):
        self.socket.send(struct.pack(f">{layout}", *values))

    def greet(self):
        self.socket.send(self.read(12))
        self.read(*self.unpack("B"))
        self.send("B", 1)
        assert self.unpack("I") == (0,)
        self.send("B", 0)
        *self.size, name_length = self.unpack("HH16xI")
        self.read(name_length)
        return self

    def key(self, symbol, is_down):
        self.send("BBxxI", 4, is_down, symbol)

    def type(self, keys):
        for key in keys:
            for is_down in (True, False):
                self.key(key if isinstance(key, int) else ord(key), is_down)

    def point(self, buttons, x, y):
        self.send("BBHH", 5, buttons, x, y)

    def paste(self, text):
        self.send(f"BxxxI{len(text)}s", 6, len(text), text.encode())
        self.key(CONTROL, True)
        self.type("v")
        self.key(CONTROL, False)

    def corner(self, incremental=False):
        """The red of the first pixel. Its answer also shows that all before it was taken."""
        self.send("BBHHHH", 3, incremental, 0, 0, 1, 1)
        while (kind := self.read(1)) != b"\0":
            assert kind == b"\3"
            self.clipboard.append(self.read(*self.unpack("xxxI")).decode())
        red = None
        for _ in range(*self.unpack("xH")):
            x, y, width, height, _ = self.unpack("HHHHi")
            pixels = self.read(4 * width * height)
            red = pixels[2] if (x, y) == (0, 0) else red
        return red

    def cause(self):
        """Reads until the relay closes it."""
        try:
            while True:
                self.read(1 << 30)
        except ConnectionClosed as closed:
            return closed.rcvd and closed.rcvd.reason

    def keep_reading(self):
        threading.Thread(target=self.cause, daemon=True).start()
        return self
