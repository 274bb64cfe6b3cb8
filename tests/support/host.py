"""Acts as a StillMade host. Every package made here is a fixture."""

import base64
import os
import signal
import struct
import uuid
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from wire import Connection, Refusal
from worker import COMPUTE, call, check, first_output, result, run, until

STATE = {"schemaVersion": 1, "documents": ["doc"], "assets": "media"}
# Adds one line to its document.
APPEND = "test ! -e /restore/doc || cat /restore/doc > doc; echo line >> doc"
WAIT = "echo up; until test -e go; do sleep 0.05; done"
IMAGE_OUTPUT = {
    "outputs": {"picture": {"type": "image"}},
    "files": [{"port": "picture", "path": "out.png", "mimeType": "image/png"}],
}


def manifest(operations, state=STATE, files=(), **fields):
    header = {"formatVersion": 1, "name": "fixture", "runtime": "base", "profile": COMPUTE}
    return {**header, "state": state, "files": list(files), "operations": operations, **fields}


def operation(script, **fields):
    return {"command": ["sh", "-ec", script], **fields}


def inline(files):
    return [{"path": path, "base64": encode(content)} for path, content in files.items()]


def seal_package(operations, state=STATE, app=None, **fields):
    text = manifest(operations, state, app or (), **fields)
    return call("SealPackage", manifest=text, files=inline(app or {}))["package"]


def package(script, state=STATE, app=None, **fields):
    """One operation, which is a shell script."""
    return seal_package({"main": operation(script, **fields)}, state, app)


def encode(content):
    return base64.b64encode(content if isinstance(content, bytes) else content.encode()).decode()


def upload(content):
    with Connection() as connection:
        connection.send("Upload", {"length": len(content)}, upgrade=True)
        connection.receive()
        connection.socket.sendall(content)
        return connection.receive()["parameters"]["blob"]


def download(blob):
    with Connection() as connection:
        connection.send("Download", {"blob": blob}, upgrade=True)
        return connection.read_raw(connection.receive()["parameters"]["length"])


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def compressed_zeros(length):
    """Works in pieces, because user-mode Linux kills a process that touches 256 MiB."""
    compressor, piece = zlib.compressobj(), 1 << 20
    pieces = (bytes(min(piece, length - start)) for start in range(0, length, piece))
    return b"".join(map(compressor.compress, pieces)) + compressor.flush()


def png(width=2, height=1, rows=None, extra=b""):
    """An 8-bit grey image. `rows` is its filtered pixel data."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    data = compressed_zeros((width + 1) * height) if rows is None else zlib.compress(rows)
    pixels = chunk(b"IDAT", data)
    return b"\x89PNG\r\n\x1a\n" + header + extra + pixels + chunk(b"IEND", b"")


def decode(content, mime_type="image/png", **fields):
    media = {"blob": upload(content), "mimeType": mime_type}
    return result(call("Submit", media=media, **fields)["execution"])


def hold_the_decoder(place):
    """Stops a decoder in the only slot. The project's own images then wait to be decoded."""
    slow = {"blob": upload(png(8192, 8192)), "mimeType": "image/png"}
    job = call("Submit", project=place.project, media=slow, ceilings={"cpuPercent": 10})
    until(lambda: run("pgrep", "--exact", "decode").stdout)
    os.kill(int(check("pgrep", "--exact", "decode")), signal.SIGSTOP)
    return job["execution"]


def events(project, after=None):
    found = []
    while (page := call("Events", project=project, after=after))["events"]:
        found, after = found + page["events"], page["cursor"]
    return found


@dataclass
class Placement:
    project: str
    placement: str

    @classmethod
    def new(cls, owner="owner", **quotas):
        project = f"Projet d'été {uuid.uuid4()}"
        call("PutProject", project=project, owner=owner, **quotas)
        return cls(project, "scene/1")

    def beside(self, name):
        return Placement(self.project, name)

    def call(self, method, **parameters):
        return call(method, project=self.project, placement=self.placement, **parameters)

    def open(self, package):
        return self.call("Open", package=package, development=True)

    def get(self):
        return self.call("GetPlacement")["placement"]

    def revision(self):
        try:
            return (self.get()["revision"] or {}).get("revision")
        except Refusal as refused:
            assert refused.name == "NotFound"
            return None

    def files(self, revision=None):
        listed = self.call("GetRevision", revision=revision or self.revision())["files"]
        return {file["path"]: download(file["sha256"]) for file in listed}

    def history(self):
        return self.call("ListRevisions")["revisions"][::-1]

    def approve(self, terms, seconds=3600):
        expiry = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        parameters = {"project": self.project, "actor": "editor", "terms": terms}
        if "development" in terms["permissions"]:
            parameters["development"] = True
        return call("CreateGrant", **parameters, expiresAt=expiry)["grant"]["grant"]

    def request(self, package, **run):
        """Submit's parameters, on the current revision and with a new grant."""
        run = {"package": package, **run}
        grant = self.approve(self.call("Prepare", run=run)["terms"])
        scope = {**vars(self), "revision": self.revision(), "actor": "editor", "grant": grant}
        return {"requestId": str(uuid.uuid4()), **scope, "run": run}

    def submit(self, package, **run):
        return call("Submit", **self.request(package, **run))["execution"]

    def start(self, package, **run):
        """Returns once the job has printed something."""
        execution = self.submit(package, **run)
        first_output(execution)
        return execution

    def run(self, package, **run):
        return result(self.submit(package, **run))

    def put(self, package, files, **fields):
        fields = {"revision": self.revision(), "package": package, **fields}
        return self.call("ImportRevision", files=inline(files), **fields)["revision"]
