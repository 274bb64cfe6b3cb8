"""Authoring as a host and an admin see it, and a fixture library that builds in a moment."""

import copy
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from builds import project
from host import png, upload
from provider import MODEL, PRICES
from wire import Connection
from worker import call, check, ctl_json, repository, seal

PLANS = Path("/usr/share/stillmade/examples/plans")
LIBRARY = '''"""A fixture."""

import struct
import zlib


def count_words(text):
    return len(text.split())


def render_bar(text):
    """A PNG of one row, with a pixel for each byte."""

    def chunk(kind, body):
        check = struct.pack(">I", zlib.crc32(kind + body))
        return struct.pack(">I", len(body)) + kind + body + check

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 1, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"\\0" + text.encode()[:8].ljust(8), 1))
    return b"\\x89PNG\\r\\n\\x1a\\n" + header + pixels + chunk(b"IEND", b"")
'''
ADAPTER = """import json, sys
sys.path.append("/app/lib")
text = json.load(open("/inputs/request.json"))["inputs"]["text"]
import tally
words, bar = tally.count_words(text), tally.render_bar(text)
open("bar.png", "wb").write(bar)
json.dump({"outputs": {"words": words}}, open("result.json", "w"))
"""
CALLER = """import json, pathlib, runpy
own = runpy.run_path("/app/lib/tally.py")
text = json.loads(pathlib.Path("/inputs/request.json").read_text())["inputs"]["text"]
pathlib.Path("bar.png").write_bytes(own["render_bar"](text))
pathlib.Path("result.json").write_text(json.dumps({"outputs": {"words": own["count_words"](text)}}))
"""
PLAN = {
    "name": "tally",
    "summary": "A fixture",
    "kind": "compute",
    "citations": [{"path": "CMakeLists.txt", "quote": "install(FILES tally.py"}],
    "features": [{"id": "counting", "description": "Counts words", "operations": ["count"]}],
    "runtime": "base",
    "build": {},
    "artifacts": ["lib/tally.py"],
    "inputs": [{"id": "text", "type": "text"}],
    "outputs": [{"id": "words", "type": "integer"}, {"id": "bar", "type": "image"}],
    "operations": [
        {"id": "count", "files": [{"port": "bar", "path": "bar.png", "mimeType": "image/png"}]}
    ],
    "launch": {"command": ["python3", "/app/adapter.py"]},
    "files": [{"path": "adapter.py", "text": ADAPTER}],
    "testInput": {"text": "one"},
}


def configuration(provider, more="", **settings):
    own = {"enabled": True, "endpoint": provider.endpoint, "model": MODEL, **PRICES, **settings}
    lines = (f"{key} = {json.dumps(it)}\n" for key, it in own.items() if it is not None)
    return f"[authoring]\n{''.join(lines)}{more}"


def library_files(body="", **files):
    """They differ from every other source's, so they have turns of their own."""
    build = project(f"{body}\ninstall(FILES tally.py DESTINATION lib)")
    return {"CMakeLists.txt": build, "tally.py": LIBRARY, "salt": os.urandom(8).hex(), **files}


def library(folder, body="", **files):
    return seal(repository(folder / os.urandom(4).hex(), library_files(body, **files)))


def plan(old="", new="", **changes):
    """The fixture's, with a change to its adapter or to its keys."""
    assert old in ADAPTER
    files = [{"path": "adapter.py", "text": ADAPTER.replace(old, new, 1)}]
    return copy.deepcopy(PLAN) | {"files": files} | changes


def bar(text):
    """The fixture's picture, in other bytes than its own."""
    return png(8, 1, b"\0" + text.encode()[:8].ljust(8))


def baseline(*texts):
    def case(text):
        files = {"bar": {"blob": upload(bar(text)), "mimeType": "image/png"}}
        return {
            "inputs": {"text": text},
            "outputs": {"words": len(text.split())},
            "outputFiles": files,
        }

    return {"method": "A fixture", "cases": [case(it) for it in texts or ("a b c", "de f")]}


def unfinished_baseline():
    """A person's baseline, so that no model is asked for one, with which a review runs nothing."""
    return {"method": "A fixture", "cases": []}


def written_baseline(script=CALLER, texts=("a b c", "de f")):
    """The reply in which a model says how to run the fixture library by itself."""
    operation = {"id": "count", "command": ["python3", "-c", script]}
    cases = [
        {"operation": "count", "inputs": [{"port": "text", "json": json.dumps(it)}]} for it in texts
    ]
    return {
        "plan": {"method": "A fixture", "original": {"operations": [operation]}, "cases": cases}
    }


def example_plan(name):
    example = json.loads((PLANS / name / "plan.json").read_text())
    for file in example["files"]:
        file["text"] = (PLANS / name / "files" / file["path"]).read_text()
    return example


def grant(account=None, micros=1_000_000):
    expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    terms = {"account": account or os.urandom(4).hex(), "maxSpendMicros": micros}
    return call("CreateAuthoringGrant", **terms, expiresAt=expiry)["grant"]["grant"]


def start(source, **provisions):
    return call("Author", source=source, provisions=provisions)["candidate"]["candidate"]


def outcome(candidate, *states):
    with Connection() as connection:
        connection.send("GetCandidate", {"candidate": candidate}, more=True)
        while (reply := connection.receive()).get("continues"):
            if reply["parameters"]["candidate"]["state"] in states:
                break
        return reply["parameters"]


def author(source, **provisions):
    return outcome(start(source, **provisions))


def resume(details, **provisions):
    candidate = details["candidate"]["candidate"]
    call("ResumeCandidate", candidate=candidate, provisions=provisions)
    return outcome(candidate)


def causes(details):
    return [it["cause"] for it in details["candidate"]["missing"]]


def missing(details):
    return "\n".join(it["detail"] for it in details["candidate"]["missing"])


def stages(details):
    """Each once, where it repeats."""
    all_of = [it["stage"] for it in details["history"]]
    return [it for it, before in zip(all_of, [None, *all_of], strict=False) if it != before]


def admitted(details):
    assert details["candidate"]["state"] == "admitted", missing(details)
    return details["candidate"]["package"]


def verdicts(report):
    return {it["name"]: it["verdict"] for it in report["gates"]}


def failed_gate(report):
    (gate,) = [it for it in report["gates"] if it["verdict"] == "failed"]
    assert not report["admitted"]
    return gate["name"], gate["detail"]


def doctor_on_authoring():
    return next(it for it in ctl_json("doctor")[1]["checks"] if it["name"] == "authoring")


def spend():
    status, ledger = ctl_json("author", "spend")
    assert status == 0, ledger
    return ledger


def settle_all():
    for turn in spend()["turns"]:
        if turn["state"] == "unknown":
            check("stillmadectl", "author", "settle", turn["turn"])
