"""Who may call which daemon."""

import pwd
import re
from pathlib import Path

import pytest

from wire import SUPERVISOR, WORKER, Connection
from worker import (
    DATA,
    as_account,
    check,
    ctl,
    journal,
    refusal,
    replaced,
    restart,
    run,
    supervisor_connection,
)

AS_NOBODY = {"user": "nobody", "group": "nogroup", "cwd": "/"}


def test_only_the_hosts_group_may_call_the_broker():
    member = ctl("exec", "--", "echo", "in", extra_groups=["stillmade-host"], **AS_NOBODY)
    assert (member.returncode, member.stdout) == (0, "in\n")
    outsider = ctl("exec", "--", "echo", "in", extra_groups=[], **AS_NOBODY)
    assert (outsider.returncode, outsider.stdout) == (2, "")
    assert "stillmade-host" in outsider.stderr
    with as_account("stillmade-job-0"), pytest.raises(PermissionError):
        Connection(WORKER)


@pytest.mark.parametrize("account", ["nobody", "stillmade-job-0"])
def test_other_accounts_cannot_connect_to_the_supervisor(account):
    done = run("varlinkctl", "info", SUPERVISOR, user=account, extra_groups=["stillmade-host"])
    assert done.returncode != 0 and "Permission denied" in done.stderr


def test_the_supervisor_answers_the_broker_and_not_even_root():
    with supervisor_connection() as broker:
        assert not any(it["execution"] for it in broker.call("Report")["fences"])
    with Connection(SUPERVISOR, "io.stillmade.Supervisor") as root:
        assert refusal(root.call, "Report").name == "PermissionDenied"
    entry = journal("STILLMADE_ERROR=org.varlink.service.PermissionDenied")[-1]
    assert entry["STILLMADE_CALLER_UID"] == "0"


def test_the_supervisor_checks_its_peer_whatever_the_sockets_mode():
    check("chmod", "666", SUPERVISOR)
    try:
        with as_account("nobody"), Connection(SUPERVISOR, "io.stillmade.Supervisor") as other:
            assert refusal(other.call, "Report").name == "PermissionDenied"
    finally:
        check("chmod", "600", SUPERVISOR)


def test_the_broker_cannot_reach_what_root_keeps_and_the_host_cannot_reach_the_key():
    for folder in ("fences", "cache/staged", "cache/layers"):
        assert run("ls", DATA / folder, user="stillmade-broker").returncode != 0
    assert run("touch", DATA / "runtimes/x", user="stillmade-broker").returncode != 0
    assert run("ls", DATA / "keys", extra_groups=["stillmade-host"], **AS_NOBODY).returncode != 0


@pytest.mark.parametrize(
    ("twin", "reason"), [("root", "root's UID"), ("stillmade-job-1", "shares its UID")]
)
def test_a_job_account_with_anothers_uid_keeps_the_supervisor_down(twin, reason):
    accounts = Path("/etc/passwd").read_text()
    uid = pwd.getpwnam(twin).pw_uid
    changed = re.sub(r"(?m)^(stillmade-job-0:x:)\d+", rf"\g<1>{uid}", accounts)
    try:
        with replaced("/etc/passwd", changed.encode()):
            assert run("systemctl", "restart", "stillmade-supervisor.service").returncode != 0
            check("systemctl", "stop", "stillmade-supervisor.service")
    finally:
        restart()
    assert any(reason in it["MESSAGE"] for it in journal("SYSLOG_IDENTIFIER=stillmade-supervisor"))
