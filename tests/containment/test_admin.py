"""The host is not the admin."""

import grp
import os
import re
import tempfile

from host import package, upload
from wire import ADMIN, Connection
from worker import as_account, blobs, check, ctl, refusal

INTERFACE = "io.stillmade.Admin"
PARAMETERS = {
    "Collect": {"keepResultsSeconds": 0, "keepUploadsSeconds": 0},
    "Resolve": {"execution": "00000000-0000-4000-8000-000000000000", "force": True},
}


def test_only_root_may_call_any_admin_method(place):
    methods = re.findall(
        r"^method (\w+)", check("varlinkctl", "introspect", ADMIN, INTERFACE), re.M
    )
    assert {"Collect", "Backup", "Restore", "Resolve"} < set(methods)
    place.put(package("true"), {"doc": upload(os.urandom(9))})
    before = blobs()
    with tempfile.TemporaryFile() as file:
        for account in ("nobody", "stillmade-broker"):
            for method in methods:
                with as_account(account, grp.getgrnam("stillmade-host").gr_gid):
                    admin, host = Connection(ADMIN, INTERFACE), Connection(interface=INTERFACE)
                parameters = PARAMETERS.get(method, {})
                with admin, host:
                    errors = [
                        refusal(it.call, method, [file.fileno()], **parameters).name
                        for it in (admin, host)
                    ]
                assert errors == ["PermissionDenied", "InterfaceNotFound"]
        assert (blobs(), os.fstat(file.fileno()).st_size) == (before, 0)
        with Connection(ADMIN, INTERFACE) as root:
            assert root.call("Backup", [file.fileno()])["bytes"] < os.fstat(file.fileno()).st_size
            assert root.call("Collect", **PARAMETERS["Collect"])["blobs"] > 0

    refused = ctl("fsck", user="nobody", extra_groups=["stillmade-host"], cwd="/")
    assert refused.returncode == 2 and "only root" in refused.stderr
