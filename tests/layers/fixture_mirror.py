"""A fixture: a small Debian mirror on this guest's loopback, signed with a key of its own."""

import hashlib
import lzma
import tempfile
import threading
import uuid
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from worker import check, write

INDEX = "main/binary-amd64/Packages.xz"
RELEASE = "/dists/trixie/InRelease"


def new_key(path):
    path.write_text(check("sqop", "generate-key", "fixture"))
    return path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if (body := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2])
        if self.path in self.server.stalled:
            self.server.goes_on.wait(60)
        if self.path not in self.server.cut:
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass


class Mirror(ThreadingHTTPServer):
    def __init__(self, key):
        super().__init__(("127.0.0.1", 0), Handler)
        self.key, self.files, self.records, self.requests = key, {}, {}, []
        self.cut, self.stalled, self.goes_on = set(), set(), threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add(self, name, version="1", files=None, postinst=None, **fields):
        """Adds a package whose program prints its name and version. Returns its path here."""
        control = {"Package": name, "Version": version, "Architecture": "all", **fields}
        text = "".join(f"{key.replace('_', '-')}: {value}\n" for key, value in control.items())
        files = {
            "DEBIAN/control": f"{text}Maintainer: fixture\nDescription: fixture\n",
            # The comment keeps this package apart from those that earlier tests have stored.
            f"usr/bin/{name}": f"#!/bin/sh\n# {uuid.uuid4()}\necho {name} {version}\n",
            **({"DEBIAN/postinst": postinst} if postinst else {}),
            **(files or {}),
        }
        with tempfile.TemporaryDirectory() as folder:
            root = write(Path(folder, "root"), files)
            for file in files:
                (root / file).chmod(0o4755 if file.endswith("setuid") else 0o755)
            check("dpkg-deb", "--root-owner-group", "-z1", "--build", root, f"{folder}/deb")
            deb = Path(folder, "deb").read_bytes()
        path = f"pool/{name}_{version}.deb"
        self.files[f"/{path}"] = deb
        self.records[name] = f"{text}Filename: {path}\nSize: {len(deb)}\nSHA256: {sha256(deb)}\n\n"
        self.publish()
        return f"/{path}"

    def publish(self, key=None, fields="", date=None):
        index = lzma.compress("".join(self.records.values()).encode(), preset=1)
        release = f"Codename: trixie\nDate: {formatdate(date, usegmt=True)}\n{fields}"
        release += f"SHA256:\n {sha256(index)} {len(index)} {INDEX}\n"
        signed = check("sqop", "inline-sign", "--as=clearsigned", key or self.key, input=release)
        self.files |= {f"/dists/trixie/{INDEX}": index, RELEASE: signed.encode()}


def sha256(content):
    return hashlib.sha256(content).hexdigest()
