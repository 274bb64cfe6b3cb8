"""Independent clients introspect the host interface, run a job and verify its receipt."""

import base64
import copy
import json
from pathlib import Path

import pytest
import varlink
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

from wire import WORKER
from worker import call, check, shell, stdout

INTERFACE = "io.stillmade.Worker"
INSTALLED = Path("/usr/share/stillmade/interfaces")


def test_varlinkctl_introspects_and_runs_a_job():
    assert INTERFACE in check("varlinkctl", "list-interfaces", WORKER).split()
    assert "method Submit(" in check("varlinkctl", "introspect", WORKER, INTERFACE)
    assert "method GetInfo(" in check("varlinkctl", "introspect", WORKER, "org.varlink.service")

    job = json.dumps({"exec": {"command": ["printf", "from varlinkctl\\0"]}})
    execution = check("varlinkctl", "call", WORKER, f"{INTERFACE}.Submit", job)
    replies = check("varlinkctl", "call", "--more", WORKER, f"{INTERFACE}.Follow", execution)
    last = json.loads(replies.split("\x1e")[-1])
    assert stdout(last["job"]["result"]) == "from varlinkctl\ufffd"


@pytest.mark.parametrize("name", [INTERFACE, "io.stillmade.Supervisor"])
def test_systemd_accepts_the_interface_file(name):
    assert f"interface {name}" in check("varlinkctl", "validate-idl", INSTALLED / f"{name}.varlink")


def test_python_varlink_introspects_and_runs_a_job():
    with varlink.Client(f"unix:{WORKER}") as client:
        assert client.get_interface(INTERFACE).get_method("Cancel")
        with client.open(INTERFACE) as worker:
            files = [{"path": "hello.py", "text": "print('from Python')"}]
            job = worker.Submit(exec={"command": ["python3", "/app/hello.py"], "files": files})
            updates = list(worker.Follow(job["execution"], _more=True))
            assert stdout(updates[-1]["job"]["result"]) == "from Python\n"
            with pytest.raises(varlink.VarlinkError) as caught:
                worker.GetBlob("0" * 64)
            assert caught.value.error() == f"{INTERFACE}.NotFound"


def test_securesystemslib_verifies_a_receipt_until_one_byte_changes():
    (listed,) = call("ListKeys")["keys"]
    public = load_pem_public_key(listed["publicKey"].encode())
    key = SSlibKey.from_crypto(public, keyid=listed["keyId"])
    receipt = shell("true")["receipt"]
    assert list(Envelope.from_dict(copy.deepcopy(receipt)).verify([key], 1)) == [key.keyid]

    payload = bytearray(base64.b64decode(receipt["payload"]))
    payload[len(payload) // 2] ^= 1
    changed = {**receipt, "payload": base64.b64encode(payload).decode()}
    with pytest.raises(VerificationError):
        Envelope.from_dict(changed).verify([key], 1)
