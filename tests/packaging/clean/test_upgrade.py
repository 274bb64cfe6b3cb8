"""From an earlier commit's package, through removal and purging, nothing is lost."""

import json
import subprocess
from pathlib import Path

from host import APPEND, Placement, package
from releases import BASE
from worker import (
    SHARE,
    assert_store_is_sound,
    call,
    check,
    ctl,
    job_is_alive,
    result,
    run,
    start,
    until,
    verdict,
    write,
)


def install_the_earlier_worker():
    check("dpkg", "--install", SHARE / "earlier.deb")
    Path("/var/tmp/base.erofs").write_bytes(BASE.read_bytes().partition(b"\n")[2])
    check("/usr/libexec/stillmade/seal-runtime", "base", "/var/tmp/base.erofs")


def test_every_project_opens_and_every_receipt_verifies(tmp_path):
    (current,) = SHARE.glob("*_amd64.deb")
    install_the_earlier_worker()
    app, places = package(APPEND), [Placement.new() for _ in range(2)]
    request = places[0].request(app)
    first = call("Submit", **request)["execution"]
    acknowledged = [result(first), places[1].run(app)]
    write(tmp_path, {"key": ctl("receipt", "key").stdout})
    check("stillmadectl", "backup", tmp_path / "backup")

    def assert_nothing_is_lost():
        # A later release may add fields.
        assert acknowledged[0].items() <= result(first).items()
        for place in places:
            lines = place.files()["doc"]
            assert lines.count(b"line\n") == len(place.history())
            acknowledged.append(place.run(app))
            assert place.files()["doc"] == lines + b"line\n"
        check("stillmadectl", "receipt", "export", tmp_path / "all")
        exported = list(map(json.loads, (tmp_path / "all").read_text().splitlines()))
        assert all(ended["receipt"] in exported for ended in acknowledged)
        check("stillmadectl", "receipt", "audit", "--key", tmp_path / "key")
        assert_store_is_sound()

    # That worker cannot drain, so its job is reconciled, and its client hears of it.
    command = ["stillmadectl", "--json", "exec", "--", "sleep", "600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        until(job_is_alive)
        check("apt-get", "install", "--yes", current)
        assert json.load(client.stdout)["outcome"] == "interrupted"
    assert_nothing_is_lost()
    check("stillmadectl", "restore", "--keep-newer", tmp_path / "backup")

    running = start("echo up; sleep 5")
    check("dpkg", "--install", current)
    assert verdict(result(running)) == ("succeeded", None)
    assert_nothing_is_lost()

    for removal in ("--remove", "--purge"):
        running = start("echo up; sleep 600")
        check("dpkg", removal, "stillmade-worker")
        assert run("pgrep", "-f", "libexec/stillmade|sleep 600").stdout == ""
        assert "/run/stillmade" not in Path("/proc/1/mountinfo").read_text()
        assert Path("/etc/stillmade/worker.toml").exists() == (removal == "--remove")
        check("dpkg", "--install", current)
        assert verdict(result(running))[0] == "interrupted"
        assert_nothing_is_lost()
