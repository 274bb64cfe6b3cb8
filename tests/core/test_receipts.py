"""Every outcome has a receipt, and the receipts form a chain."""

import base64
import hashlib
import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from worker import base_runtime, call, ctl, restart, result, shell, statement, submit, write


def test_a_receipt_binds_what_ran_and_what_came_out():
    ended = shell("echo said; printf made > out", outputs=["out"])
    signed, digest = statement(ended), hashlib.sha256(b"made").hexdigest()
    assert signed["_type"] == "https://in-toto.io/Statement/v1"
    assert signed["subject"] == [{"name": "out", "digest": {"sha256": digest}}]
    predicate = signed["predicate"]
    assert (predicate["claim"], predicate["outcome"]) == ("run", "succeeded")
    assert (predicate["runtime"], predicate["usage"]) == (base_runtime(), ended["usage"])
    assert predicate["stdout"] == hashlib.sha256(b"said\n").hexdigest()
    assert predicate["keyId"] == call("ListKeys")["keys"][-1]["keyId"]
    assert predicate["limits"] == {
        "cpuPercent": 100,
        "memoryBytes": 512 << 20,
        "swapBytes": 0,
        "tasks": 64,
        "scratchBytes": 96 << 20,
        "scratchInodes": 16384,
        "wallSeconds": 60,
    }


def test_the_chain_and_its_results_outlast_a_restart():
    execution = submit("false")
    first = result(execution)
    restart()
    before, after = statement(first)["predicate"], statement(shell("true"))["predicate"]
    digest = hashlib.sha256(base64.b64decode(first["receipt"]["payload"])).hexdigest()
    assert (after["sequence"], after["previous"]) == (before["sequence"] + 1, digest)
    assert (after["keyId"], result(execution)) == (before["keyId"], first)


def test_verify_trusts_only_a_pinned_key_and_unchanged_bytes(tmp_path):
    ctl("exec", "--output", "out", "--out", tmp_path, "--", "touch", "out")
    text = (tmp_path / "receipt.json").read_text()
    receipt = json.loads(text)
    forged = base64.b64decode(receipt["payload"]).replace(b'"sequence":', b'"sequence":9')
    other = Ed25519PrivateKey.generate().public_key()
    files = {
        "worker.pub": ctl("receipt", "key").stdout,
        "other.pub": other.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo),
        "windows.json": "\ufeff" + text.replace("\n", "\r\n"),
        "forged.json": json.dumps({**receipt, "payload": base64.b64encode(forged).decode()}),
        "cut.json": text[:100],
        "changed/out": "changed",
    }
    write(tmp_path, files)
    for arguments, status, words in [
        ("receipt.json --outputs .", 0, "(matches)"),
        ("windows.json --key worker.pub", 0, "succeeded"),
        ("receipt.json --key other.pub", 1, "not signed by a trusted key"),
        ("forged.json", 1, "changed after signing"),
        ("cut.json", 1, "not a receipt"),
        ("receipt.json --outputs changed", 1, "not the file"),
        ("receipt.json --key receipt.json", 2, "PEM"),
        ("absent.json", 2, "No such file"),
    ]:
        done = ctl("receipt", "verify", *arguments.split(), cwd=tmp_path)
        assert done.returncode == status and words in done.stdout + done.stderr, arguments
