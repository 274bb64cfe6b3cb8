"""A real llama.cpp server, with SmolLM2-135M-Instruct. It is far too small to write an adapter."""

import json
import re
import secrets
import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from candidates import author, causes, grant, library, spend
from worker import SHARE, ctl_json, until

KEY, MODEL = secrets.token_hex(16), "smollm2"


class Server:
    def __init__(self, port):
        self.address = f"http://127.0.0.1:{port}"

    def get(self, path):
        request = urllib.request.Request(
            self.address + path, None, {"Authorization": f"Bearer {KEY}"}
        )
        with suppress(OSError), urllib.request.urlopen(request, timeout=60) as answer:
            return answer.read().decode()

    def counters(self):
        """The tokens that it has read, less those from its cache, and those that it has written."""
        found = dict(re.findall(r"^llamacpp:(\w+) (\S+)", self.get("/metrics"), re.M))
        return [int(float(found[it])) for it in ("prompt_tokens_total", "tokens_predicted_total")]


@pytest.fixture(scope="module")
def llama():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    Path("/etc/credstore").mkdir(exist_ok=True)
    Path("/etc/credstore/stillmade.llama").write_text(KEY)
    command = [SHARE / "llama/bin/llama-server", "--model", SHARE / "llama/model.gguf"]
    command += ["--port", str(port), "--alias", MODEL, "--api-key", KEY, "--metrics"]
    # One thread and little memory suit a guest. Greedy sampling keeps the replies short.
    command += "--threads 1 --parallel 1 --ctx-size 6144 --cache-ram 0 --temp 0".split()
    command += "-ctk q8_0 -ctv q8_0 -ub 128".split()
    with subprocess.Popen(command) as process:
        server = Server(port)
        until(lambda: process.poll() is not None or server.get("/health"), 120)
        yield server
        process.terminate()


def settings(llama, **more):
    own = {"endpoint": f"{llama.address}/v1", "api": "chat-completions", "model": MODEL}
    return own | {"credential": "stillmade.llama", "source_kib": 4, **more}


def test_the_ledger_equals_the_servers_usage(llama, provider, use, tmp_path):
    source, paying = library(tmp_path), grant("llama")
    use(**settings(llama, native_output_tokens=16))
    assert next(it for it in ctl_json("doctor")[1]["checks"] if it["name"] == "authoring")["ok"]
    cut = author(source, grant=paying)
    assert causes(cut) == ["reply-truncated"]
    assert [(it["state"], it["tokens"]["output"]) for it in cut["turns"]] == [("truncated", 16)] * 2

    use(**settings(llama, native_output_tokens=400))
    details = author(source, grant=paying)
    print(json.dumps(details, indent=1))
    turns = [it for it in spend()["turns"] if it["model"] == MODEL]
    assert llama.counters() == [
        sum(it["tokens"]["input"] - it["tokens"]["cached"] for it in turns),
        sum(it["tokens"]["output"] for it in turns),
    ]
    assert all(0 < it["expenseMicros"] <= it["reservedMicros"] for it in turns)
    assert 0
