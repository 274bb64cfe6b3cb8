"""The package, its configuration, its runtimes and its daemons at rest."""

import json
import subprocess
from pathlib import Path

import pytest

from worker import (
    COMPUTE,
    DATA,
    JOBS_CGROUP,
    assert_store_is_sound,
    base_runtime,
    call,
    check,
    ctl,
    journal,
    main_pid,
    replaced,
    resident_kib,
    restart,
    result,
    run,
    shell,
    start,
    statement,
    stdout,
    submit,
    until,
    verdict,
)

CONFIGURATION = "/etc/stillmade/worker.toml"
SEAL = "/usr/libexec/stillmade/seal-runtime"


@pytest.fixture
def restart_afterwards():
    yield
    check("systemctl", "reset-failed", "stillmade-*")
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
    for daemon, threshold in [("broker", 15), ("supervisor", 35)]:
        check("systemd-analyze", "security", f"--threshold={threshold}", f"stillmade-{daemon}")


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
    assert "line 3" in journal("SYSLOG_IDENTIFIER=stillmade-broker", "PRIORITY=3")[-1]["MESSAGE"]


def test_only_root_seals_a_runtime_and_only_from_an_image():
    assert check("sha256sum", "/mnt/vm/base.erofs").split()[0] == base_runtime()
    before = sorted((DATA / "runtimes").iterdir())
    assert "not an EROFS image" in run(SEAL, "other", "/usr/bin/env").stderr
    assert "name" in run(SEAL, "../other", "/mnt/vm/base.erofs").stderr
    assert "only root" in run(SEAL, "other", "/mnt/vm/base.erofs", user="stillmade-broker").stderr
    assert sorted((DATA / "runtimes").iterdir()) == before
    assert stdout(shell("echo pinned", runtime=base_runtime())) == "pinned\n"


def test_an_image_that_lost_its_digest_runs_nothing():
    damaged = DATA / f"runtimes/{'1' * 64}.erofs"
    damaged.write_bytes(b"damaged")
    try:
        ended = shell("echo ran", runtime="1" * 64)
    finally:
        damaged.unlink()
    assert ended["outcome"] == "faulted" and "seal it again" in ended["failure"]["message"]


def test_an_upgrade_keeps_a_waiting_client_and_both_sockets():
    command = ["stillmadectl", "--json", "exec", "--", "sleep", "600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        until(lambda: run("pgrep", "--exact", "sleep").returncode == 0)
        check("dpkg", "--install", "/mnt/vm/stillmade-worker.deb")
        assert json.load(client.stdout)["outcome"] == "interrupted"
    assert_store_is_sound()
    assert stdout(shell("echo next")) == "next\n"


def test_removing_the_package_ends_its_jobs_and_keeps_its_records():
    earlier = submit("true")
    receipt, running = result(earlier)["receipt"], start("echo up; sleep 600")
    check("dpkg", "--remove", "stillmade-worker")
    left = run("pgrep", "-f", "libexec/stillmade|sleep 600").stdout
    mounts = Path("/proc/1/mountinfo").read_text()
    check("dpkg", "--install", "/mnt/vm/stillmade-worker.deb")
    assert left == "" and "/run/stillmade" not in mounts
    assert result(earlier)["receipt"] == receipt
    assert verdict(result(running))[0] == "interrupted"
    assert statement(shell("true"))["predicate"]["outcome"] == "succeeded"
