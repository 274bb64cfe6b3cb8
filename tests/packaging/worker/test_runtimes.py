"""Installing, repairing and removing runtimes. Every runtime but base is a fixture."""

import hashlib
import json
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from disk import full_disk
from releases import (
    BASE,
    https_source,
    image,
    install,
    manifest_of,
    on_disk,
    release,
    saved,
    try_install,
)
from wire import Connection
from worker import (
    DATA,
    await_spares,
    call,
    check,
    ctl,
    ctl_json,
    journal,
    refusal,
    restart,
    shell,
    stdout,
    supervisor_connection,
    until,
    verdict,
    write,
)

HOST = {"user": "nobody", "extra_groups": ["stillmade-host"], "cwd": "/"}


def version(runtime):
    return stdout(shell("cat /version", runtime=runtime))


def everything():
    return on_disk(), call("ListRuntimes")


def flip(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


def resigned(good, other):
    """One release's manifest under another's signature."""
    (line, content), other = good.split(b"\n", 1), json.loads(other.split(b"\n")[0])
    envelope = json.loads(line) | {"signatures": other["signatures"]}
    return json.dumps(envelope).encode() + b"\n" + content


BAD_RELEASES = {
    "digest-mismatch": lambda: flip(release("steady"), 9000),
    "digest-mismatch, longer": lambda: release("steady") + b"\0",
    "bad-signature, other key": lambda: release("steady", key=Ed25519PrivateKey.generate()),
    "bad-signature, other manifest": lambda: resigned(release("steady"), release("steady")),
    "wrong-architecture": lambda: release("steady", architecture="arm64"),
    "cut-short": lambda: release("steady")[:-1],
    "not-a-release": image,
}


@pytest.fixture(scope="module")
def steady():
    return install("steady", "first")


@pytest.fixture
def source(configure):
    with https_source() as source:
        configure(f'[runtimes]\nsource = "{source.url}/"\napproved = ["fetched", "steady"]')
        yield source


def test_the_manifest_lists_what_the_image_holds():
    manifest = call("GetRuntime", runtime="base")["manifest"]
    assert manifest == manifest_of(BASE)
    installed = stdout(shell("dpkg-query --show --showformat '${Package} ${Version}\\n'"))
    packages = {f"{it['name']} {it['version']}": it for it in manifest["packages"]}
    assert sorted(packages) == sorted(installed.splitlines())
    assert all(len(it["sha256"]) == 64 and it["licences"] for it in packages.values())
    assert (DATA / f"runtimes/{manifest['digest']}.erofs").stat().st_size == manifest[
        "downloadBytes"
    ]
    assert "BSD-3-Clause" in next(
        it for it in ctl("runtime", "show", "base").stdout.splitlines() if it.startswith("cmake ")
    )


def test_a_plan_changes_nothing_and_names_what_is_in_the_way():
    before, content = everything(), image()
    for fields, status, words in [
        ({}, 0, None),
        ({"architecture": "arm64"}, 1, "it is for arm64"),
        ({"diskBytes": 1 << 50}, 1, "free some space"),
    ]:
        with saved(release("planned", content, **fields)) as path:
            found, reply = ctl_json("runtime", "plan", path)
        plan = reply["plan"]
        assert found == status and (words in plan["obstacle"] if words else not plan["obstacle"])
        assert plan["neededBytes"] > plan["diskBytes"] >= len(content) and not plan["installed"]
    assert everything() == before
    assert "installed already" in check("stillmadectl", "runtime", "plan", BASE)


@pytest.mark.parametrize("fault", BAD_RELEASES)
def test_a_bad_release_is_refused_and_leaves_nothing(fault, steady, source):
    before, content, cause = everything(), BAD_RELEASES[fault](), fault.partition(",")[0]
    status, error = try_install(content)
    assert (status, error["parameters"]["cause"]) == (2, cause)
    # The supervisor takes nobody's word for it.
    with saved(content) as path, open(path) as file, supervisor_connection() as supervisor:
        assert refusal(supervisor.call, "SealRuntime", [file.fileno()]).parameters["cause"] == cause
    # A download takes no more than the manifest's length.
    if not fault.endswith("longer"):
        source.offer("steady", content)
        assert refusal(call, "InstallRuntime", name="steady").parameters["cause"] == cause
    assert everything() == before and version("steady") == "first"


def test_a_runtime_is_enabled_only_after_its_probe(steady):
    before = everything()
    status, error = try_install(release("steady", probe="echo broken >&2; exit 9"))
    assert (status, error["parameters"]["cause"]) == (2, "probe-failed")
    assert "broken" in ctl("logs", call("ListJobs")["jobs"][0]["execution"]).stderr
    assert try_install(release("steady", os.urandom(8192)))[0] == 3
    assert everything() == before and version("steady") == "first"


def test_a_sandbox_that_is_not_isolated_enables_no_runtime(drop_in):
    before = everything()
    drop_in("stillmade-job-.service", "[Service]\nPrivateNetwork=no")
    status, error = try_install(release("loose"))
    assert status == 3 and "doctor" in error["message"] and everything() == before


def test_a_full_disk_says_how_to_recover():
    before = everything()
    with saved(release("large")) as path:
        with full_disk(even_for_root=False):
            status, error = ctl_json("runtime", "install", path)
        assert (status, error["error"]) == (3, "io.stillmade.Admin.DiskFull")
        assert "stillmadectl gc" in error["message"] and everything() == before
        check("stillmadectl", "runtime", "install", path)


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_download_that_was_cut_resumes(source, honours_ranges):
    content, before = release("fetched", image(f"whole {honours_ranges}")), call("ListRuntimes")
    source.offer("fetched", content)
    # The manifest, a part of the release, and then nothing.
    source.honours_ranges, source.cuts = honours_ranges, [None, 500_000, 0]
    assert refusal(call, "InstallRuntime", name="fetched").parameters["cause"] == "download-failed"
    assert call("ListRuntimes") == before
    assert call("PlanRuntime", name="fetched")["plan"]["downloadBytes"] == len(content) - 500_000

    with Connection() as connection:
        connection.send("InstallRuntime", {"name": "fetched"}, more=True)
        stages = []
        while (reply := connection.receive()).get("continues"):
            stages.append(reply["parameters"]["stage"])
    assert list(dict.fromkeys(stages)) == ["download", "seal", "probe"]
    assert source.starts[-1] == 500_000 and version("fetched") == f"whole {honours_ranges}"
    assert os.listdir(DATA / "cache/downloads") == []


def test_collection_takes_an_abandoned_download(source):
    source.offer("fetched", release("fetched"))
    before, source.cuts = on_disk(), [None, 500_000, 0]
    refusal(call, "InstallRuntime", name="fetched")
    check("stillmadectl", "gc", "--keep-uploads=0")
    assert on_disk() == before


def test_a_source_needs_a_trusted_certificate_and_the_right_name(source, configure):
    source.offer("fetched", release("steady"))
    assert refusal(call, "InstallRuntime", name="fetched").parameters["cause"] == "other-name"
    assert "404" in ctl("runtime", "install", "absent").stderr
    with https_source(trusted=False) as stranger:
        stranger.offer("fetched", release("fetched"))
        configure(f'runtimes.source = "{stranger.url}"')
        assert "certificate" in ctl("runtime", "install", "fetched").stderr
        assert stranger.starts == []


def test_the_host_manages_only_approved_runtimes(source, steady):
    for name in ("fetched", "other"):
        source.offer(name, release(name))
    before = everything()
    for command in ("plan other", "install other", "repair base", "remove base"):
        done = ctl("runtime", *command.split(), **HOST)
        assert done.returncode == 2 and "approved" in done.stderr, command
    for command in (f"install {BASE}", "build base", "block base", "upgrade base"):
        done = ctl("runtime", *command.split(), **HOST)
        assert done.returncode == 2 and "only root" in done.stderr, command
    assert everything() == before and source.starts == []
    source.offer("steady", release("steady"))
    for command in ("plan", "install", "repair"):
        check("stillmadectl", "runtime", command, "steady", **HOST)
    assert "earlier version" in ctl("runtime", "remove", "steady", **HOST).stderr
    assert "now selects" in ctl("runtime", "remove", "steady").stderr
    assert everything() == before


@pytest.mark.parametrize("damage", ["changed", "missing"])
def test_repair_finds_and_mends_an_image(damage, source):
    content = release("fetched", image(damage))
    source.offer("fetched", content)
    digest = call("InstallRuntime", name="fetched")["runtime"]["digest"]
    path = DATA / f"runtimes/{digest}.erofs"
    assert call("RepairRuntime", runtime="fetched")["written"] is False
    if damage == "missing":
        path.unlink()
        assert "runtime repair" in ctl("exec", "--runtime=fetched", "--", "sh").stderr
    else:
        path.write_bytes(flip(path.read_bytes(), 9000))
        restart()
        ended = shell("echo ran", runtime="fetched")
        assert verdict(ended)[0] == "faulted" and "runtime repair" in ended["failure"]["message"]

    with saved(release("fetched")) as other:
        assert (
            ctl_json("runtime", "repair", "fetched", "--from", other)[1]["parameters"]["cause"]
            == "other-version"
        )
    assert refusal(version, "fetched").parameters["cause"] == "runtime-missing"
    assert "is mended" in check("stillmadectl", "runtime", "repair", "fetched")
    assert hashlib.sha256(path.read_bytes()).hexdigest() == digest and version("fetched") == damage
    assert any("damaged" in it["MESSAGE"] for it in journal(f"STILLMADE_RUNTIME={digest}"))


def test_removal_takes_the_image_and_its_mount_and_the_name_falls_back():
    earlier, later = install("twice", "earlier"), install("twice", "later")
    assert (version("twice"), version(earlier)) == ("later", "earlier")
    assert check("findmnt", "--list").count(later) == 1
    await_spares(1)
    check("stillmadectl", "runtime", "remove", "twice")
    assert later not in check("findmnt", "--list") + check("losetup") + "".join(on_disk())
    assert refusal(version, later).name == "NotFound" and version("twice") == "earlier"


def test_a_name_means_what_was_built_here_unless_the_source_has_another(source):
    built = write(DATA / "releases", {"own-amd64.runtime": release("own", image("built"))})
    check("stillmadectl", "runtime", "install", "own")
    source.offer("own", release("own"))
    done = ctl("runtime", "install", "own")
    assert done.returncode == 2 and str(built) in done.stderr and version("own") == "built"


def test_a_block_outlasts_removal_and_can_be_lifted_after_it():
    content = release("banned")
    digest = try_install(content)[1]["runtime"]["digest"]
    for command in ("remove", "block"):
        check("stillmadectl", "runtime", command, digest)
    assert digest in ctl("runtime", "list").stdout
    with saved(content) as path:
        assert "blocked" in ctl_json("runtime", "plan", path)[1]["plan"]["obstacle"]
    assert try_install(content)[1]["parameters"]["cause"] == "runtime-blocked"
    assert "Did not install" in journal(f"STILLMADE_RUNTIME={digest}")[-1]["MESSAGE"]
    check("stillmadectl", "runtime", "unblock", digest)
    assert try_install(content)[0] == 0


def test_a_restore_brings_blocks_and_selects_no_image_that_is_not_here(tmp_path):
    flawed, here, elsewhere = (install("standby", name) for name in ("flawed", "here", "elsewhere"))
    check("stillmadectl", "runtime", "block", flawed)
    check("stillmadectl", "backup", tmp_path / "backup")
    check("stillmadectl", "runtime", "unblock", flawed)
    check("stillmadectl", "runtime", "remove", elsewhere)
    with closing(sqlite3.connect(DATA / "projects/records.db", autocommit=True)) as records:
        records.execute("DELETE FROM runtimes WHERE digest = ?", [elsewhere])
    check("stillmadectl", "restore", tmp_path / "backup")
    assert version("standby") == version(here) == "here"
    assert [refusal(version, it).parameters["cause"] for it in (flawed, elsewhere)] == [
        "runtime-blocked",
        "runtime-missing",
    ]


@pytest.fixture
def offer(configure):
    """Puts a release of a new, approved name on a source, and has the host install it."""
    with https_source() as source:

        def offer(content):
            source.offer(offer.name, content)
            return call("InstallRuntime", name=offer.name)["runtime"]["digest"]

        offer.name, offer.source = f"r{os.urandom(4).hex()}", source
        configure(f'[runtimes]\nsource = "{source.url}"\napproved = ["{offer.name}"]')
        yield offer


def test_a_source_cannot_pass_off_an_older_release_as_the_newest(offer):
    def assert_refused(content):
        assert refusal(offer, content).parameters["cause"] == "older-release"
        assert "older release" in call("PlanRuntime", name=offer.name)["plan"]["obstacle"]

    name = offer.name
    first, second = (release(name, image(it)) for it in ("undated 1", "undated 2"))
    unseen, newest = (release(name, image(str(it)), signedUnixSeconds=it) for it in (100, 200))
    digests = [offer(first), offer(second)]
    assert_refused(first)
    digests.append(offer(newest))
    assert offer(newest) == digests[-1]
    for older in (second, unseen, release(name)):
        assert_refused(older)
    assert version(name) == "200"

    # Removing versions makes the worker forget none of them.
    for digest in digests:
        call("RemoveRuntime", runtime=digest)
    assert_refused(unseen)
    # Root can withdraw a release, and can go back from a file.
    check("stillmadectl", "runtime", "block", digests[-1])
    offer(unseen)
    assert version(name) == "100"
    assert try_install(first)[0] == 0 and version(name) == "undated 1"


def test_the_hosts_removal_is_judged_after_an_install_that_it_waited_for(offer):
    class Withheld(dict):
        def get(self, path):
            asked.set()
            released.wait(60)
            return super().get(path)

    earlier, asked, released = offer(release(offer.name)), threading.Event(), threading.Event()
    offer.source.files = Withheld()
    with ThreadPoolExecutor() as pool, Connection() as removing:
        installing = pool.submit(offer, release(offer.name))
        until(asked.is_set)
        removing.send("RemoveRuntime", {"runtime": offer.name})
        until(removing.has_been_read)
        released.set()
        assert refusal(removing.receive).parameters["cause"] == "runtime-needed"
    assert {earlier, installing.result()} <= {
        it["digest"] for it in call("ListRuntimes")["runtimes"]
    }

    # The host could have a missing image repaired, so that version still counts.
    (DATA / f"runtimes/{earlier}.erofs").unlink()
    assert (
        refusal(call, "RemoveRuntime", runtime=offer.name).parameters["cause"] == "runtime-needed"
    )
    call("RemoveRuntime", runtime=earlier)
