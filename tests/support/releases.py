"""Fixture runtimes, signed here with another library than the builder's, and an HTTPS source."""

import base64
import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tls import over_https
from worker import DATA, check, ctl_json

BASE = Path("/mnt/vm/base-amd64.runtime")
KEY = Ed25519PrivateKey.generate()
PAYLOAD_TYPE = "application/vnd.stillmade.runtime.v1+json"
PROGRAMS = "sh cat grep id sleep touch wc"
FOLDERS = "app dev etc home/job inputs proc restore run src sys tmp usr/bin usr/lib var/tmp work"


def manifest_of(path):
    with open(path, "rb") as file:
        return json.loads(base64.b64decode(json.loads(file.readline())["payload"]))


@functools.cache
def tiny_system():
    """A few of the guest's own programs, with their libraries."""
    root = Path(tempfile.mkdtemp())
    root.chmod(0o755)
    for folder in FOLDERS.split():
        (root / folder).mkdir(parents=True)
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()
    programs = [f"/usr/bin/{name}" for name in PROGRAMS.split()]
    for file in {*programs, *re.findall(r"(/\S+) \(0x", check("ldd", *programs))}:
        (root / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file[1:])
    return root


def image(version=None):
    """/version holds `version`, or else something that no other image has."""
    (tiny_system() / "version").write_text(version or os.urandom(8).hex())
    with tempfile.NamedTemporaryFile() as file:
        check("mkfs.erofs", "--quiet", file.name, tiny_system())
        return Path(file.name).read_bytes()


def release(name, content=None, key=KEY, **fields):
    """Returns a release's bytes."""
    content = content or image()
    digest, sizes = hashlib.sha256(content).hexdigest(), ("downloadBytes", "diskBytes")
    manifest = {"name": name, "architecture": "amd64", "digest": digest, "probe": ""}
    payload = json.dumps(manifest | dict.fromkeys(sizes, len(content)) | fields).encode()
    signed = f"DSSEv1 {len(PAYLOAD_TYPE)} {PAYLOAD_TYPE} {len(payload)} ".encode() + payload
    key_id = hashlib.sha256(public(key, Encoding.DER)).hexdigest()
    signatures = [{"keyid": key_id, "sig": base64.b64encode(key.sign(signed)).decode()}]
    envelope = {"payload": base64.b64encode(payload).decode(), "signatures": signatures}
    Path("/etc/stillmade/runtime-keys/fixture.pem").write_bytes(public(KEY, Encoding.PEM))
    return json.dumps({"payloadType": PAYLOAD_TYPE, **envelope}).encode() + b"\n" + content


def public(key, encoding):
    return key.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)


@contextmanager
def saved(content):
    with tempfile.NamedTemporaryFile(prefix="a é ", suffix=".runtime") as file:
        Path(file.name).write_bytes(content)
        yield file.name


def try_install(content):
    with saved(content) as path:
        return ctl_json("runtime", "install", path)


def install(name, version=None):
    status, answer = try_install(release(name, image(version)))
    assert status == 0, answer
    return answer["runtime"]["digest"]


def on_disk():
    return sorted([*os.listdir(DATA / "runtimes"), *os.listdir(DATA / "cache/downloads")])


class Source(ThreadingHTTPServer):
    """Serves `files`. Each answer stops after the next number in `cuts`, if there is one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.cuts, self.starts, self.honours_ranges = {}, [], [], True
        self.url = f"https://localhost:{self.server_port}/runtimes"

    def offer(self, name, content):
        self.files[f"/runtimes/{name}-amd64.runtime"] = content

    def handle_error(self, *_):
        """A client that wants only the manifest hangs up."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if (content := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        start = int(re.fullmatch(r"bytes=(\d+)-", self.headers["Range"])[1])
        self.server.starts.append(start)
        start *= self.server.honours_ranges
        if start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content) - start)
        self.end_headers()
        cut = self.server.cuts.pop(0) if self.server.cuts else None
        self.wfile.write(memoryview(content)[start:][:cut])

    def log_message(self, *_):
        pass


def https_source(trusted=True):
    return over_https(Source(), trusted)
