"""A Git host: the real `git http-backend`, behind a server that can misbehave."""

import base64
import os
import subprocess
import tempfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from worker import call, git, repository, result

TOKEN = "fixture-token-5c1d"
PRIVATE = "/private/"


class Forge(ThreadingHTTPServer):
    """`moved` maps a repository's path to an address, and `spoil` changes each pack's answer.

    `intercept` sees each request first, and returns true if it has answered it.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.host = Path(tempfile.mkdtemp()), f"localhost:{self.server_port}"
        self.reset()

    def reset(self):
        self.moved, self.spoil, self.requests, self.sent = {}, None, [], 0
        self.speaks_version_2, self.intercept = True, None

    def url(self, folder):
        return f"https://{self.host}/{folder.relative_to(self.root)}"

    def new(self, files, name=None, links=None):
        """A fixture repository. `links` maps a submodule's path to its address and repository."""
        folder = self.root / (name or os.urandom(4).hex())
        links = links or {}
        modules = [
            f'[submodule "{at}"]\n\tpath = {at}\n\turl = {it[0]}\n' for at, it in links.items()
        ]
        repository(folder, files | ({".gitmodules": "".join(modules)} if links else {}))
        git(folder, "config", "uploadpack.allowFilter", "true")
        for path, (_, other) in links.items():
            git(folder, "update-index", "--add", "--cacheinfo", f"160000,{head(other)},{path}")
            git(folder, "commit", "--quiet", "--message", "Pin a submodule")
        return folder

    def handle_error(self, *_):
        """The proxy hangs up at a limit."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        forge, (path, _, query) = self.server, self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        forge.requests.append((path, self.headers["Authorization"]))
        if forge.intercept and forge.intercept(self):
            return None
        for old, new in forge.moved.items():
            if path.startswith(old + "/"):
                return self.answer(301, {"Location": new + self.path.removeprefix(old)})
        secret = "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if path.startswith(PRIVATE) and self.headers["Authorization"] != secret:
            return self.answer(401, {}, str(self.headers).encode())
        environment = {
            "GIT_PROJECT_ROOT": str(forge.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", "") * forge.speaks_version_2,
            "PATH_INFO": unquote(path),
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        backend = subprocess.run(
            ["/usr/bin/git", "http-backend"], input=body, env=environment, capture_output=True
        )
        lines, _, content = backend.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in lines.decode().splitlines())
        headers["Content-Length"] = len(content)
        if forge.spoil and b"PACK" in content:
            content = forge.spoil(content)
        forge.sent += len(body) + len(content)
        self.answer(int(headers.pop("Status", "200")[:3]), headers, content)

    do_POST = do_GET

    def answer(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
        return True

    def log_message(self, *_):
        pass


def head(folder):
    return git(folder, "rev-parse", "HEAD")


def fetch(url, project=None, **fields):
    return result(call("Submit", project=project, fetch={"url": url, **fields})["execution"])
