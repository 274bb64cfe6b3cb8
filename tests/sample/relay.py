"""Runs in the guest: authors each source, and relays its requests through the shared folder."""

import json
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

OUT = Path.cwd()
MODEL = "relay"
# While one candidate waits for a reply, the others can build.
CANDIDATES_AT_ONCE = 3
BYTES_PER_TOKEN = 4
NAMES_BY_COMMIT: dict[str, str] = {}
TURNS: Counter[str] = Counter()


class Relay(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer({"id": MODEL})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = NAMES_BY_COMMIT[json.loads(request["input"])["repository"]["commit"]]
        TURNS[name] += 1
        schema = json.dumps(request["text"]["format"]["schema"], separators=(",", ":"))
        parts = [
            "INSTRUCTIONS",
            request["instructions"],
            "SCHEMA",
            schema,
            "INPUT",
            request["input"],
        ]
        asked, stem = "\n\n".join(parts), f"{name}-{TURNS[name]}"
        (OUT / "requests" / f"{stem}.txt").write_text(asked)
        reply = OUT / "replies" / f"{stem}.json"
        while not reply.exists() or not (text := reply.read_text()):
            time.sleep(0.5)
        tokens = {"input_tokens": len(asked), "output_tokens": len(text)}
        content = [{"type": "output_text", "text": text}]
        self.answer(
            {
                "model": MODEL,
                "status": "completed",
                "usage": {key: count // BYTES_PER_TOKEN for key, count in tokens.items()},
                "output": [{"type": "message", "content": content}],
            }
        )

    def answer(self, body: object) -> None:
        content = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_: object) -> None:
        pass


def set_up(port: int) -> None:
    shutil.copy(OUT / "desktop.pem", "/etc/stillmade/runtime-keys")
    (release,) = OUT.glob("desktop-*.runtime")
    subprocess.run(["stillmadectl", "runtime", "install", release], check=True)
    Path("/etc/credstore").mkdir(exist_ok=True)
    Path("/etc/credstore/stillmade.model-key").write_text("relay")
    with Path("/etc/stillmade/worker.toml").open("w") as settings:
        settings.write(f"""[authoring]
enabled = true
endpoint = "http://127.0.0.1:{port}/v1"
model = "{MODEL}"
input_usd_per_million = 0.25
cached_input_usd_per_million = 0.025
output_usd_per_million = 2
timeout_seconds = 3600
""")
    subprocess.run(["systemctl", "restart", "stillmade-broker.service"], check=True)


def author(name: str) -> None:
    source = OUT / "sources" / name
    head = ["git", "-c", "safe.directory=*", "-C", str(source), "rev-parse", "HEAD"]
    NAMES_BY_COMMIT[subprocess.check_output(head, text=True).strip()] = name
    command = ["stillmadectl", "--json", "author", str(source), "--account", name]
    command += ["--max-spend", "2", "--out", str(OUT / "plans" / name)]
    with (OUT / f"{name}.log").open("wb", buffering=0) as log:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=log, check=False)
    (OUT / f"{name}.json").write_bytes(done.stdout)


def main() -> None:
    for folder in ("requests", "replies"):
        (OUT / folder).mkdir(exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        set_up(server.server_port)
        with ThreadPoolExecutor(CANDIDATES_AT_ONCE) as pool:
            list(pool.map(author, sys.argv[1:]))


if __name__ == "__main__":
    main()
