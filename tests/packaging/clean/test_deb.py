"""A clean guest, the .deb, and every command of docs/operations.md. The tests run in order."""

import re
import shutil
from pathlib import Path

import pytest
from main_job import run_the_main_job

from releases import BASE
from worker import DATA, SHARE, SOAK, check, run, write

MANUAL = SHARE / "operations.md"
HOME = Path("/root")


def commands(*headings):
    """The shell blocks below each of these headings, or below all that no other test takes."""
    sections = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", MANUAL.read_text(), re.M | re.S))
    texts = [
        sections[it] for it in headings or sections if headings or it not in ("Install", "Remove")
    ]
    return "".join(re.findall(r"^```sh\n(.*?)^```", "".join(texts), re.M | re.S))


def follow(script):
    done = run("bash", "-euxo", "pipefail", "-c", script, cwd=HOME, input="", timeout=1800)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


def test_one_package_and_one_command_lead_to_the_main_job():
    check("apt-get", "purge", "--yes", "mmdebstrap", "erofs-utils")
    assert not any(map(shutil.which, ["cc", "cargo", "cmake", "stillmadectl"]))
    shutil.copy(*SHARE.glob("*_amd64.deb"), HOME)
    check("useradd", "stillmade")
    if not SOAK:
        # Building base takes minutes here.
        write(DATA / "releases", {BASE.name: BASE.read_bytes()})
        write(
            Path("/etc/stillmade/runtime-keys"),
            {"host.pem": BASE.with_name("base.pem").read_bytes()},
        )
    said = follow(commands("Install"))
    assert Path("/etc/stillmade/runtime-keys/local.pem").exists() == SOAK
    assert "The worker is ready" in said and "FAILED" not in said
    run_the_main_job()
    assert (
        check(
            "stillmadectl",
            "exec",
            "echo",
            "host",
            user="stillmade",
            extra_groups=["stillmade-host"],
            cwd="/",
        )
        == "host\n"
    )


@pytest.mark.soak
def test_every_other_command_of_the_manual_works():
    follow(commands())


def test_the_package_brings_its_manual_pages_and_completions():
    assert "runtime\\-install" in check("zcat", "/usr/share/man/man1/stillmadectl-runtime.1.gz")
    script = """. /usr/share/bash-completion/completions/stillmadectl
    COMP_WORDS=(stillmadectl runtime rep); COMP_CWORD=2
    _stillmadectl stillmadectl rep runtime; echo "${COMPREPLY[@]}" """
    assert check("bash", "-c", script) == "repair\n"
    assert (
        check("dpkg", "--verify", "stillmade-worker").replace(
            "??5?????? c /etc/stillmade/worker.toml\n", ""
        )
        == ""
    )


def test_purging_keeps_the_projects():
    follow(commands("Remove"))
    assert not shutil.which("stillmadectl") and (DATA / "projects/records.db").exists()
