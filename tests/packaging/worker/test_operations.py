"""The admin's everyday commands."""

import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from host import APPEND, WAIT, package
from releases import install
from worker import (
    COMPUTE,
    blobs,
    call,
    check,
    ctl,
    ctl_json,
    let_go,
    refusal,
    replaced,
    repository,
    residue,
    restart,
    result,
    run,
    shell,
    start,
    submit,
    until,
    until_gone,
    verdict,
    write,
)


def metric(name, **labels):
    families = text_string_to_metric_families(check("stillmadectl", "metrics"))
    samples = (sample for family in families for sample in family.samples)
    wanted = (it for it in samples if it.name == f"stillmade_{name}")
    return sum(it.value for it in wanted if labels.items() <= it.labels.items())


def failed_checks():
    status, report = ctl_json("doctor")
    failed = {it["name"]: it for it in report["checks"] if not it["ok"]}
    assert status == bool(failed) and all(it["fix"] for it in failed.values())
    return failed


def test_status_jobs_logs_cancel_and_metrics_follow_the_queue(place):
    restart()
    shell("exit 1")
    running = place.start(package("echo up; echo warning >&2; sleep 600"))
    queued = submit("true")
    assert (metric("jobs_running"), metric("jobs_queued", profile=COMPUTE)) == (1, 1)
    assert re.search(rf"{COMPUTE} +1 of 1 +1 +0 +1\n", check("stillmadectl", "status"))
    active = ctl_json("jobs", "--active")[1]["jobs"]
    assert [(it["execution"], it["state"]) for it in active] == [
        (queued, "queued"),
        (running, "running"),
    ]
    _, row = check("stillmadectl", "jobs", "--project", place.project).splitlines()
    assert row.startswith(running) and place.project in row
    until(
        lambda: (ctl("logs", running).stdout, ctl("logs", running).stderr) == ("up\n", "warning\n")
    )

    with subprocess.Popen(["stillmadectl", "logs", "-f", running], stdout=subprocess.PIPE) as logs:
        assert logs.stdout.readline() == b"up\n" and logs.poll() is None
        assert "is cancelled" in check("stillmadectl", "cancel", running)
    result(queued)
    assert "accepted already" in check("stillmadectl", "cancel", queued)
    assert ctl("cancel", "00000000-0000-4000-8000-000000000000").returncode == 2
    assert [metric("jobs_total", cause=it) for it in ("", "cancelled", "exit-status")] == [1, 1, 1]
    assert (
        metric("job_duration_seconds_bucket", le="+Inf")
        == metric("job_duration_seconds_count")
        == 3
    )
    assert (
        metric("job_duration_seconds_sum") > 0 and metric("store_bytes", part="runtimes") > 1 << 20
    )


def test_drain_lets_jobs_end_and_takes_no_new_one():
    request = {"requestId": "before-the-drain", "exec": {"command": ["true"]}}
    earlier = call("Submit", **request)
    running, queued = start(WAIT), submit("true")
    assert ctl_json("drain", "--timeout=0") == (1, {"remaining": 2, "unsaved": None})
    assert "draining" in refusal(submit, "true").parameters["reason"] and metric("draining") == 1
    assert call("Submit", **request) == earlier
    with subprocess.Popen(["stillmadectl", "drain"]) as drain:
        let_go()
    assert (
        drain.returncode == 0
        and [verdict(result(it)) for it in (running, queued)] == [("succeeded", None)] * 2
    )
    install("during-a-drain")
    check("stillmadectl", "drain", "--resume")
    assert shell("true")["outcome"] == "succeeded"


def test_debug_has_a_jobs_exact_inputs_and_publishes_nothing(place):
    script = f"cat /app/a /inputs/* /restore/doc; test -e /app/go || exit 3; {APPEND}"
    app = package(script, app={"a": "app\n"}, inputs={"word": {"type": "text"}})
    place.put(app, {"doc": "then\n"})
    job = place.submit(app, inputs={"word": "é"})
    seen = result(job)["stdout"]["text"]
    place.put(app, {"doc": "now\n"})
    check("stillmadectl", "gc", "--keep-uploads=0")
    probe = "id -un; grep ^Seccomp: /proc/self/status; df -k --output=size /work"
    usual = shell(probe)["stdout"]["text"]
    before = place.history(), blobs(), call("GetStatus")["head"]

    done = ctl("debug", job, input="cat /app/a /inputs/* /restore/doc; echo new > doc; exit 4")
    assert (done.returncode, done.stdout) == (1, seen) and "then" in seen and script in done.stderr
    assert check("stillmadectl", "debug", job, "--", "sh", "-c", probe, input="") == usual
    assert (place.history(), blobs(), call("GetStatus")["head"]) == before
    assert (
        "only root"
        in ctl("debug", job, user="nobody", extra_groups=["stillmade-host"], cwd="/").stderr
    )


def test_debug_gives_a_failed_build_a_terminal(tmp_path):
    repository(tmp_path, {"CMakeLists.txt": "not_a_command()"})
    job = ctl_json("build", tmp_path, "--artifact=none")[1]["execution"]
    controller, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen(["stillmadectl", "debug", job], **streams) as debug:
        # Reading then fails if the command ends early.
        os.close(terminal)
        screen = b""
        for prompt, keys in [
            # The answer comes from the process to interrupt, so that has the terminal by then.
            (b"$ ", b"sh -c 'echo $((6 * 7)); exec sleep 600'\r"),
            (b"42", b"\x03"),
            (b"^C", b"touch src/new && cat src/CMakeLists.txt\r"),
            (b"not_a_command", b"exit\r"),
        ]:
            while prompt not in screen:
                screen += os.read(controller, 4096)
            os.write(controller, keys)
    assert debug.returncode == 0 and b" cmake --build " in screen


def test_a_shell_ends_with_its_client():
    job = submit("true")
    result(job)
    command = ["stillmadectl", "debug", job, "--", "sh", "-c", "echo up; sleep 600"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as debug:
        assert debug.stdout.readline() == b"up\n" and residue()
        debug.kill()
    until_gone(residue)


@pytest.mark.parametrize(
    "name, setting",
    [
        pytest.param("systemd", "PrivatePIDs=no", marks=pytest.mark.soak),
        ("namespaces", "PrivateIPC=no"),
        pytest.param("cgroups", "TasksMax=infinity", marks=pytest.mark.soak),
        ("seccomp", "SystemCallFilter="),
    ],
)
def test_doctor_finds_a_setting_that_has_no_effect(name, setting, drop_in):
    drop_in("run-.service", f"[Service]\n{setting}")
    assert list(failed_checks()) == [name]


def test_doctor_does_not_depend_on_how_a_program_words_an_error():
    fixture = b"#!/bin/sh\necho 'uname: cannot get system name' >&2; exit 1\n"
    with replaced("/usr/bin/uname", fixture):
        assert failed_checks() == {}


def test_doctor_finds_a_missing_kernel_feature():
    for call_name, name in [("landlock_create_ruleset", "landlock"), ("fsopen", "mounts")]:
        without = [
            "systemd-run",
            "--pipe",
            "--quiet",
            f"--property=SystemCallFilter=~{call_name}:ENOSYS",
        ]
        done = subprocess.run([*without, "stillmadectl", "doctor"], capture_output=True, text=True)
        assert re.findall(r"^FAILED (\w+)", done.stdout, re.M) == [name]


def test_doctor_finds_a_journal_that_does_not_persist():
    settings = write(
        Path("/run/systemd/journald.conf.d"), {"a.conf": "[Journal]\nStorage=volatile"}
    )
    try:
        check("systemctl", "restart", "systemd-journald")
        assert list(failed_checks()) == ["journal"]
    finally:
        shutil.rmtree(settings)
        check("sh", "-ec", "systemctl restart systemd-journald; journalctl --flush")
    assert failed_checks() == {}


def test_setup_stops_at_a_bad_configuration_and_then_only_checks():
    with replaced("/etc/stillmade/worker.toml", b"[runtimes]\r\nsource = 'http://a'\r\n"):
        done = ctl("setup")
    assert done.returncode == 1 and "line 2: the source must start with https://" in done.stdout
    before = call("ListRuntimes")
    assert (
        "The worker is ready" in check("stillmadectl", "setup") and call("ListRuntimes") == before
    )


def test_setup_revives_the_daemons_and_leaves_the_units_of_jobs_alone():
    def has_failed(unit):
        return run("systemctl", "is-failed", unit).returncode == 0

    fixture = "stillmade-job-fixture.service"
    run("systemd-run", "--wait", f"--unit={fixture}", "false")
    try:
        with replaced("/etc/stillmade/worker.toml", b"memory = 9\n"):
            run("systemctl", "restart", "stillmade-broker.service")
            assert ctl("exec", "--", "true").returncode == 3
            until(lambda: has_failed("stillmade-broker.socket"))
        assert "The worker is ready" in check("stillmadectl", "setup")
        assert has_failed(fixture)
    finally:
        check("systemctl", "reset-failed")


@pytest.mark.parametrize("daemon, threshold", [("broker", 15), ("supervisor", 35)])
def test_each_unit_scores_well_and_its_exposures_are_explained(daemon, threshold):
    unit = f"stillmade-{daemon}"
    check("systemd-analyze", "security", f"--threshold={threshold}", unit)
    findings = json.loads(check("systemd-analyze", "security", "--json=short", unit))
    explained = Path("/usr/share/doc/stillmade-worker/docs/security.md").read_text()
    settings = {it["name"].partition("=")[0] for it in findings if it["exposure"]}
    assert settings and [it for it in settings if f"`{it}=" not in explained] == []
