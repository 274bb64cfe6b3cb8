"""The configuration, and the daemons at rest."""

from pathlib import Path

import pytest

from worker import (
    COMPUTE,
    JOBS_CGROUP,
    call,
    check,
    ctl,
    journal,
    main_pid,
    replaced,
    resident_kib,
    restart,
    run,
    shell,
    start,
    stdout,
)

CONFIGURATION = "/etc/stillmade/worker.toml"


@pytest.fixture
def restart_afterwards():
    yield
    check("systemctl", "reset-failed")
    check("systemctl", "start", "stillmade-supervisor.socket", "stillmade-broker.socket")
    restart()


def test_the_daemons_are_small_at_rest():
    restart()
    for _ in range(10):
        stdout(shell("seq 100000"))
    assert resident_kib("supervisor") < 10 << 10 and resident_kib("broker") < 30 << 10


def test_the_daemons_run_confined():
    def status(daemon):
        lines = Path(f"/proc/{main_pid(daemon)}/status").read_text().splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    broker, supervisor = status("broker"), status("supervisor")
    assert "0" not in broker["Uid"].split() and int(broker["CapBnd"], 16) == 0
    assert int(supervisor["CapBnd"], 16).bit_count() == 6
    assert {(it["Seccomp"], it["NoNewPrivs"]) for it in (broker, supervisor)} == {("2", "1")}


def test_slots_and_the_budget_follow_the_configuration(configure):
    configure(f'\ufeff[slots]\r\n"{COMPUTE}" = 2\r\n[budget]\r\nmemory_mib = 2048\r\n')
    assert (JOBS_CGROUP / "memory.max").read_text() == f"{2048 << 20}\n"
    jobs = [start("id -u; sleep 600") for _ in range(2)]
    ends = [call("Cancel", execution=job)["job"]["result"] for job in jobs]
    assert len({end["stdout"]["text"] for end in ends}) == 2
    configure("")
    assert (JOBS_CGROUP / "memory.max").read_text() == "max\n"


def test_a_bad_configuration_names_its_line(restart_afterwards):
    with replaced(CONFIGURATION, b"format_version = 1\n# caf\xe9\nmemory = 9\n"):
        assert run("systemctl", "restart", "stillmade-broker.service").returncode != 0
        assert ctl("exec", "--", "true").returncode == 3
        assert "line 3: unknown field `memory`" in ctl("doctor").stdout
    assert "line 3" in journal("SYSLOG_IDENTIFIER=stillmade-broker", "PRIORITY=3")[-1]["MESSAGE"]
