"""Nothing that an earlier version stored is lost by an upgrade, a restore, a removal or a purge.

The earlier version's store and backup are fixtures, which ../fixtures/a1abb99/README.md describes.
"""

import hashlib
import json
import lzma
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from upgrading import assert_an_upgrade_waits_for_a_job

from builds import predicate
from host import APPEND, Placement, download, package
from releases import BASE, install
from worker import (
    DATA,
    SHARE,
    assert_store_is_sound,
    call,
    check,
    ctl,
    ctl_json,
    job_is_alive,
    refusal,
    result,
    run,
    start,
    stdout,
    until,
    verdict,
    write,
)

FIXTURES = Path(__file__).parent.parent / "fixtures/a1abb99"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
(PACKAGE,) = SHARE.glob("*_amd64.deb")
CONFIGURATION = Path("/etc/stillmade/worker.toml")
# With the default of 30 days, the broker would collect the fixture's results and events.
KEEP_OLD_RESULTS = "store.keep_results_days = 36500\n"
ALBUM = Placement("Projet d'été", "album")


@pytest.fixture(autouse=True)
def machine_without_a_worker():
    check("dpkg", "--purge", "stillmade-worker")
    shutil.rmtree(DATA, ignore_errors=True)
    # An audit expects the store to have every receipt that the journal mentions.
    check("journalctl", "--rotate")
    for archived in Path("/var/log/journal").glob("*/*@*.journal"):
        archived.unlink()


def install_the_package():
    check("apt-get", "install", "--yes", PACKAGE)
    CONFIGURATION.write_text(KEEP_OLD_RESULTS)


def install_over_the_store():
    check("systemd-sysusers", "--inline", "u stillmade-broker")
    DATA.mkdir()
    archive = lzma.decompress((FIXTURES / "store.tar.xz").read_bytes())
    check("tar", "--extract", "--directory", DATA, input=archive, text=False)
    install_the_package()


def install_base():
    shutil.copy(BASE.with_name("base.pem"), "/etc/stillmade/runtime-keys")
    check("stillmadectl", "runtime", "install", BASE)


def replace_the_missing_runtime():
    status, report = ctl_json("fsck")
    missing = f"state is bound to runtime {EXPECTED['runtime']}, which is missing"
    assert (status, report["problems"]) == (1, [missing])
    install("fixture")
    check("stillmadectl", "runtime", "upgrade", "fixture")
    assert_store_is_sound()


def recorded(method):
    return [it["answer"] for it in EXPECTED["answers"] if it["method"] == method]


def without_new_fields(answer, earlier):
    """A later release may add fields to an answer."""
    if isinstance(answer, dict) and isinstance(earlier, dict):
        return {k: without_new_fields(it, earlier[k]) for k, it in answer.items() if k in earlier}
    if isinstance(answer, list) and isinstance(earlier, list) and len(answer) == len(earlier):
        return list(map(without_new_fields, answer, earlier))
    return answer


def assert_the_answers_are_the_same(*, apart_from=()):
    """GetPackage has a check of its own, because its answer depends on the installed runtimes."""
    for it in EXPECTED["answers"]:
        if it["method"] not in ("GetPackage", *apart_from):
            answer = without_new_fields(call(it["method"], **it["parameters"]), it["answer"])
            assert answer == it["answer"], (it["method"], it["parameters"])


def assert_every_file_downloads():
    lists = [it["files"] for it in recorded("GetRevision")]
    lists += [it["job"]["result"]["files"] for it in recorded("GetJob")]
    lists += [it["assets"] for it in recorded("ListAssets")]
    digests = {file["sha256"] for files in lists for file in files}
    assert len(digests) > 600
    for digest in digests:
        assert hashlib.sha256(download(digest)).hexdigest() == digest


def assert_the_receipts_verify(folder, receipts, keys):
    write(folder, {"keys": keys})
    check("stillmadectl", "receipt", "export", folder / "all")
    exported = list(map(json.loads, (folder / "all").read_text().splitlines()))
    assert all(receipt in exported for receipt in receipts)
    check("stillmadectl", "receipt", "audit", "--key", folder / "keys")


def is_installed(runtime):
    """Today's base may not be the fixture's, since Debian's packages move on."""
    return any(it["digest"] == runtime and it["bytes"] for it in call("ListRuntimes")["runtimes"])


def assert_the_packages_are_the_same():
    for it in (it for it in EXPECTED["answers"] if it["method"] == "GetPackage"):
        earlier = it["answer"]
        answer = without_new_fields(call("GetPackage", **it["parameters"]), earlier)
        if is_installed(earlier["runtime"]):
            assert answer == earlier
        else:
            # An admission holds only on the runtime that was reviewed.
            standing = {"admitted": "draft"}.get(earlier["standing"], earlier["standing"])
            assert (answer["manifest"], answer["standing"]) == (earlier["manifest"], standing)


def assert_failed_jobs_can_be_debugged():
    for job in EXPECTED["failed"]:
        ended = result(job)
        done = ctl("debug", job, "--", "sh", "-c", "cat /app/note /restore/doc; true", input="")
        if is_installed(runtime := predicate(ended)["runtime"]):
            assert (done.returncode, done.stdout) == (0, ended["stdout"]["text"]), done.stderr
        else:
            assert done.returncode == 2 and runtime in done.stderr, done.stderr


def assert_the_source_builds_again():
    built = result(call("Submit", build=EXPECTED["build"] | {"cache": "refresh"})["execution"])
    assert [download(it["sha256"]) for it in built["files"]] == [b"built\n"]


def assert_old_revisions_can_be_used():
    oldest, *later = (it["revision"] for it in ALBUM.history())
    files, copy = ALBUM.files(oldest), ALBUM.beside("copy")
    ALBUM.call("Restore", revision=ALBUM.revision(), to=oldest)
    ALBUM.call("CopyPlacement", revision=oldest, toPlacement=copy.placement)
    for revision in (oldest, *later):
        ALBUM.call("DeleteRevision", revision=revision)
    check("stillmadectl", "gc", "--keep-uploads=0")
    assert ALBUM.files() == copy.files() == files


def assert_ended_grants_stay_ended():
    request = Placement("second", "album").request(EXPECTED["notebook"], operation="append")
    for ending in ("expired", "revoked"):
        refused = refusal(call, "Submit", **request | {"grant": EXPECTED["grants"][ending]})
        assert refused.parameters["cause"] == f"grant-{ending}"


def assert_new_revisions_follow_the_old_ones():
    edited = ALBUM.files() | {"doc": b"imported after the upgrade\n"}
    ALBUM.put(EXPECTED["notebook"], edited)
    assert ALBUM.files() == edited

    album = Placement("second", "album")
    files = album.files()
    stdout(album.run(EXPECTED["notebook"], operation="append"))
    assert album.files() == files | {"doc": files["doc"] + b"line\n"}


def assert_deleting_a_project_frees_its_bytes():
    """The two albums share their photos, which must stay until both projects are gone."""
    photos = [it["sha256"] for it in ALBUM.call("GetRevision", revision=ALBUM.revision())["files"]]
    for project in (ALBUM.project, "second"):
        owner = call("GetProject", project=project)["project"]["owner"]
        call("DeleteProject", project=project)
        assert call("PutProject", project=project, owner=owner)["project"]["storedBytes"] == 0
        check("stillmadectl", "gc", "--keep-uploads=0")
        assert_store_is_sound()
    assert {refusal(download, it).name for it in photos} == {"NotFound"}


def assert_the_records_are_usable():
    assert_every_file_downloads()
    install_base()
    assert_the_packages_are_the_same()
    assert_failed_jobs_can_be_debugged()
    assert_the_source_builds_again()
    assert_old_revisions_can_be_used()
    replace_the_missing_runtime()
    assert_new_revisions_follow_the_old_ones()


def test_an_earlier_versions_store_opens_whole(tmp_path):
    install_over_the_store()
    assert verdict(result(EXPECTED["unfinished"]))[0] == "interrupted"
    assert_the_answers_are_the_same()
    assert_the_receipts_verify(tmp_path, EXPECTED["receipts"], EXPECTED["keys"])
    assert_the_records_are_usable()
    assert_ended_grants_stay_ended()
    assert_deleting_a_project_frees_its_bytes()


def test_an_earlier_versions_backup_restores_whole(tmp_path):
    install_the_package()
    keys = EXPECTED["keys"] + check("stillmadectl", "receipt", "key")
    write(tmp_path, {"backup": lzma.decompress((FIXTURES / "backup.tar.xz").read_bytes())})
    status, report = ctl_json("restore", tmp_path / "backup")
    assert (status, report["missingRuntimes"]) == (0, [EXPECTED["runtime"]])
    assert verdict(result(EXPECTED["unfinished"])) == ("interrupted", "restored-unfinished")

    # A restore brings back no events, and it revokes every grant that it brings back.
    assert_the_answers_are_the_same(apart_from=("Events", "GetGrant"))
    for earlier in (it["grant"] for it in recorded("GetGrant")):
        grant = without_new_fields(call("GetGrant", grant=earlier["grant"])["grant"], earlier)
        assert grant["revokedAt"]
        assert grant == earlier | {"revokedAt": earlier["revokedAt"] or grant["revokedAt"]}
    assert_the_receipts_verify(tmp_path, EXPECTED["receipts"], keys)
    assert_the_records_are_usable()
    assert_deleting_a_project_frees_its_bytes()


def test_reinstalling_removing_and_purging_lose_nothing(tmp_path):
    install_over_the_store()
    install_base()
    replace_the_missing_runtime()
    app, places = package(APPEND), [Placement.new() for _ in range(2)]
    first = places[0].submit(app)
    acknowledged = [result(first), places[1].run(app)]
    check("stillmadectl", "backup", tmp_path / "backup")

    def assert_nothing_is_lost():
        assert result(first) == acknowledged[0]
        for place in places:
            lines = place.files()["doc"]
            assert lines.count(b"line\n") == len(place.history())
            acknowledged.append(place.run(app))
            assert place.files()["doc"] == lines + b"line\n"
        receipts = EXPECTED["receipts"] + [it["receipt"] for it in acknowledged]
        assert_the_receipts_verify(tmp_path, receipts, EXPECTED["keys"])
        assert_store_is_sound()

    # A job that outlasts the drain is interrupted, and its client hears of it.
    command = ["stillmadectl", "--json", "exec", "--", "sleep", "600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        until(job_is_alive)
        with subprocess.Popen(["dpkg", "--install", PACKAGE]) as upgrade:
            until(lambda: call("GetStatus")["draining"])
            # Ending the package's drain command saves waiting for its 90 seconds.
            os.kill(int(check("pgrep", "--full", "^stillmadectl drain")), signal.SIGTERM)
        assert upgrade.returncode == 0
        assert json.load(client.stdout)["outcome"] == "interrupted"
    assert_nothing_is_lost()
    check("stillmadectl", "restore", "--keep-newer", tmp_path / "backup")

    assert_an_upgrade_waits_for_a_job("dpkg", "--install", PACKAGE)
    assert_nothing_is_lost()

    for removal in ("--remove", "--purge"):
        running = start("echo up; sleep 600")
        check("dpkg", removal, "stillmade-worker")
        assert run("pgrep", "-f", "libexec/stillmade|sleep 600").stdout == ""
        assert "/run/stillmade" not in Path("/proc/1/mountinfo").read_text()
        assert CONFIGURATION.exists() == (removal == "--remove")
        check("dpkg", "--install", PACKAGE)
        assert verdict(result(running))[0] == "interrupted"
        assert_nothing_is_lost()
