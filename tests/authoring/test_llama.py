"""A real llama.cpp server, with SmolLM2-135M-Instruct. It is far too small to write an adapter."""

import json
import operator
import re
import secrets
import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from candidates import author, causes, doctor_on_authoring, grant, library, missing, spend
from provider import PRICES
from worker import SHARE, until

KEY, MODEL = secrets.token_hex(16), "smollm2"
# Left alone it repeats itself until it is cut. These tokens make it choose a plan, and end each
# string and list at once: plan  ",  "}  [],  []
BIASES, PLAN_TOKENS = [[12338, 20], [1002, 60], [23597, 60], [15261, 40], [4389, 35]], 600
# A guest would take minutes to read a whole prompt, which this model cannot follow anyway.
MESSAGE_LENGTH = 1000


class Server:
    def __init__(self, port):
        self.address = f"http://127.0.0.1:{port}"

    def get(self, path):
        request = urllib.request.Request(
            self.address + path, None, {"Authorization": f"Bearer {KEY}"}
        )
        with suppress(OSError), urllib.request.urlopen(request, timeout=60) as answer:
            return answer.read().decode()

    def relay(self, exchange):
        """Adds the biases, which the server takes only from a request, and shortens the prompt."""
        messages = [
            it | {"content": it["content"][:MESSAGE_LENGTH]} for it in exchange.body["messages"]
        ]
        body = json.dumps(exchange.body | {"logit_bias": BIASES, "messages": messages}).encode()
        headers = {it: exchange.headers[it] for it in ("Authorization", "Content-Type")}
        request = urllib.request.Request(self.address + exchange.path, body, headers)
        with urllib.request.urlopen(request, timeout=600) as answer:
            exchange.answer(200, json.load(answer))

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
    # One thread and little memory suit a guest.
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", "8192", "--cache-ram", "0"]
    # A processor reads a long prompt several times faster with flash attention on an f16 cache.
    command += ["--flash-attn", "on", "-ub", "128", "--temp", "0"]
    with subprocess.Popen(command) as process:
        try:
            server = Server(port)
            until(lambda: process.poll() is not None or server.get("/health"), 120)
            yield server
        finally:
            process.kill()


def settings(llama, **more):
    own = {"endpoint": f"{llama.address}/v1", "api": "chat-completions", "model": MODEL}
    return own | {"credential": "stillmade.llama", "source_kib": 4, **more}


def test_a_real_server_cuts_replies_follows_the_schema_and_agrees_with_the_ledger(
    llama, provider, use, tmp_path
):
    source = library(tmp_path)
    use(**settings(llama))
    assert doctor_on_authoring()["ok"]
    use(**settings(llama, native_output_tokens=16, endpoint=provider.endpoint))
    provider.reset(llama.relay, llama.relay)
    cut = author(source, grant=grant("llama"))
    assert causes(cut) == ["reply-truncated"]
    assert [(it["state"], it["tokens"]["output"]) for it in cut["turns"]] == [("truncated", 16)] * 2

    # This pays for the worst case of one longer turn.
    more = (PLAN_TOKENS - 16) * PRICES["output_usd_per_million"]
    use(**settings(llama, native_output_tokens=PLAN_TOKENS, endpoint=provider.endpoint))
    provider.reset(llama.relay)
    details = author(source, grant=grant("llama", cut["turns"][0]["reservedMicros"] + more + 100))
    assert [it["state"] for it in details["turns"]] == ["answered"]
    # The biases end every string at once, so only the server's grammar can supply these keys.
    assert {"name", "summary"} < details["plan"].keys() and "edits" in details["plan"]["build"]
    assert set(causes(details)) == {"plan-invalid", "grant-limit"}
    assert "plan.runtime: " in missing(details) and details["candidate"]["build"] is None

    turns = [it for it in spend()["turns"] if it["model"] == MODEL]
    assert llama.counters() == [
        sum(it["tokens"]["input"] - it["tokens"]["cached"] for it in turns),
        sum(it["tokens"]["output"] for it in turns),
    ]
    for turn in turns:
        read, cached, written = (turn["tokens"][it] for it in ("input", "cached", "output"))
        cost = sum(map(operator.mul, (read - cached, cached, written), PRICES.values()))
        assert cost == pytest.approx(turn["expenseMicros"], abs=1) and cost < turn["reservedMicros"]
