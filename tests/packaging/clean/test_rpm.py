"""A clean guest, the .rpm, and a source of releases.

The guest is Debian, so rpm knows of no other package, and is told to ignore dependencies.
"""

import shutil
from pathlib import Path

from main_job import run_the_main_job
from upgrading import assert_an_upgrade_waits_for_a_job

from releases import BASE, https_source
from worker import DATA, SHARE, assert_store_is_sound, check, result, run, verdict

CONFIGURATION = Path("/etc/stillmade/worker.toml")


def test_install_set_up_build_upgrade_and_erase():
    (package,) = SHARE.glob("*.x86_64.rpm")
    assert "systemd >= 257 is needed" in run("rpm", "--install", package).stderr
    check("rpm", "--install", "--nodeps", package)
    shutil.copy("/mnt/vm/base.pem", "/etc/stillmade/runtime-keys")
    with https_source() as source:
        source.offer("base", BASE.read_bytes())
        CONFIGURATION.write_text(f'runtimes.source = "{source.url}"')
        assert "The worker is ready" in check("stillmadectl", "setup")
    assert list((DATA / "releases").iterdir()) == []
    run_the_main_job()

    job = assert_an_upgrade_waits_for_a_job(
        "rpm", "--upgrade", "--nodeps", "--replacepkgs", package
    )
    assert source.url in CONFIGURATION.read_text()
    check("stillmadectl", "doctor")

    check("rpm", "--erase", "stillmade-worker")
    assert run("pgrep", "-f", "libexec/stillmade").stdout == "" and not shutil.which("stillmadectl")
    check("rpm", "--install", "--nodeps", package)
    check("stillmadectl", "setup")
    assert verdict(result(job)) == ("succeeded", None)
    assert_store_is_sound()
