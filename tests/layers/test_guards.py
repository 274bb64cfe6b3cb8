"""What a mirror, a package or a request cannot do. Every package here is a fixture."""

import os
import time

import pytest

from fixture_mirror import INDEX, RELEASE, new_key
from worker import (
    DATA,
    assert_store_is_sound,
    call,
    ctl,
    refusal,
    restart,
    result,
    shell,
    statement,
    stdout,
    submit,
    until,
    verdict,
)


def refused(*packages):
    jobs = call("ListJobs")["jobs"]
    error = refusal(submit, "true", packages=packages)
    assert (error.name, call("ListJobs")["jobs"]) == ("LayerRefused", jobs)
    return error.parameters["cause"], error.parameters["reason"]


def stored():
    folders = ("blocks/trees-v1", "cache/layers", "projects/incoming")
    return {path for it in folders for path in (DATA / it).iterdir()}


def test_an_unknown_forbidden_or_large_package_is_refused_before_any_download(mirror):
    mirror.add("tool", Depends="secret")
    mirror.add("secret")
    mirror.add("broken", Depends="gone")
    mirror.add("huge", Installed_Size=3000)
    mirror.configure('deny = ["sec*"]\nmax_layer_mib = 2')
    for name, cause, words in [
        ("absent", "package-unknown", 'no package "absent"'),
        ("broken", "package-unknown", '"gone", which broken needs'),
        ("secret", "package-not-allowed", '"secret"'),
        ("tool", "package-not-allowed", '"secret", which tool needs'),
        ("huge", "layer-too-large", "3 MiB"),
    ]:
        found, reason = refused(name)
        assert found == cause and words in reason
    assert refusal(submit, "true", packages=["../tool"]).name != "LayerRefused"
    assert refusal(submit, "true", packages=["tool"] * 513).name == "InvalidRequest"
    done = ctl("exec", "--with", "absent", "--", "true")
    assert done.returncode == 2 and 'no package "absent"' in done.stderr
    assert not [it for it in mirror.requests if it.endswith(".deb")]


def test_only_a_current_index_with_the_admins_signature_counts(mirror, tmp_path):
    mirror.add("tool")
    signed = mirror.files[RELEASE]
    mirror.files[RELEASE] = signed.replace(b"Date:", b"Label: other\nDate:")
    assert refused("tool")[0] == "bad-signature"
    mirror.publish(key=new_key(tmp_path / "other"))
    assert "no key in" in refused("tool")[1]
    mirror.publish(fields="Valid-Until: Mon, 01 Jan 2024 00:00:00 UTC\n")
    assert "expired" in refused("tool")[1]
    mirror.publish()
    index = mirror.files[f"/dists/trixie/{INDEX}"]
    mirror.files[f"/dists/trixie/{INDEX}"] = index[::-1]
    assert refused("tool")[0] == "mirror-mismatch"
    mirror.publish()
    assert stdout(shell("tool", packages=["tool"])) == "tool 1\n"

    mirror.publish(date=time.time() - 3600)
    for file in (DATA / "cache/indexes").iterdir():
        os.utime(file, (0, 0))
    assert "older than" in refused("tool")[1]


@pytest.mark.parametrize("fault", ["mirror-mismatch", "mirror-unreachable"])
def test_a_changed_or_cut_download_leaves_nothing(mirror, fault):
    path = mirror.add("tool")
    deb, before = mirror.files[path], stored()
    if fault == "mirror-mismatch":
        mirror.files[path] = deb[:-1] + bytes([deb[-1] ^ 1])
    else:
        mirror.cut.add(path)
    ended = shell("tool", packages=["tool"])
    assert verdict(ended) == ("failed", fault) and ended["failure"]["retryable"]
    assert path in ended["failure"]["message"] and stored() == before
    mirror.files[path], mirror.cut = deb, set()
    assert stdout(shell("tool", packages=["tool"])) == "tool 1\n"
    assert_store_is_sound()


def test_a_download_shows_progress_leaves_nothing_if_stopped_and_is_shared(mirror):
    path = mirror.add("tool")
    mirror.stalled.add(path)
    before = stored()
    cancelled, waiting = (submit("tool", packages=["tool"]) for _ in range(2))
    until(
        lambda: path in mirror.requests and call("GetJob", execution=cancelled)["job"]["progress"]
    )
    job = call("GetJob", execution=cancelled)["job"]
    assert (job["stage"], job["progress"]["total"]) == ("packages", len(mirror.files[path]))
    call("Cancel", execution=cancelled)
    assert verdict(result(cancelled)) == ("cancelled", "cancelled")
    restart()
    interrupted = result(waiting)
    assert interrupted["outcome"] == "interrupted" and stored() == before
    assert [it["name"] for it in statement(interrupted)["predicate"]["layer"]["packages"]] == [
        "tool"
    ]
    mirror.stalled.clear()
    mirror.requests.clear()
    jobs = [submit("tool", packages=["tool"]) for _ in range(3)]
    assert [stdout(result(it)) for it in jobs] == ["tool 1\n"] * 3
    assert mirror.requests == [path]


def test_a_package_gains_no_authority_and_no_other_job_sees_it(mirror):
    postinst = """#!/bin/sh
set -e
: > /etc/escaped || true
false
update-alternatives --install /usr/bin/uid-$UID uid /usr/bin/tool 1
"""
    files = {"usr/bin/setuid": "", "etc/passwd": "job:x:0:0::/:\n", "opt/file": ""}
    mirror.add("tool", files=files, postinst=postinst)
    script = """id -un; stat -c '%a %u' /usr/bin/setuid; ls /opt; ls /usr/bin/uid-*
    test ! -e /etc/escaped; ! { touch /usr/new || touch /etc/new || grep job:x:0 /etc/passwd; }"""
    user, mode, link = stdout(shell(script, packages=["tool"])).splitlines()
    assert (user, mode) == ("job", "755 0") and int(link.rpartition("-")[2]) > 0
    assert not os.path.exists("/etc/escaped") and stdout(shell("command -v tool || true")) == ""


def test_without_a_mirror_only_the_runtimes_own_packages_can_be_named(configure):
    configure('packages.mirror = ""')
    assert refused("qrencode")[0] == "no-mirror"
    assert stdout(shell("echo ran", packages=["gcc"])) == "ran\n"
