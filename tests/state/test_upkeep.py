"""gc, fsck, backup and restore."""

import io
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

from disk import lose_the_store
from host import APPEND, IMAGE_OUTPUT, WAIT, Placement, download, events, package, png, upload
from releases import BASE
from worker import (
    DATA,
    assert_store_is_sound,
    blobs,
    call,
    check,
    ctl,
    ctl_json,
    let_go,
    refusal,
    replaced,
    result,
    run,
    shell,
    statement,
    stdout,
    verdict,
)

COLLECT_ALL = ("stillmadectl", "gc", "--keep-results=0", "--keep-uploads=0")
BLOBS = DATA / "projects/blobs-v1"


def exporter(script=APPEND):
    image = png(8, 1, b"\0" + os.urandom(8))
    return package(f"cp /app/a out.png; {script}", app={"a": image}, **IMAGE_OUTPUT)


@pytest.fixture(scope="module", autouse=True)
def small_store():
    lose_the_store()
    check("stillmadectl", "runtime", "install", BASE)


def test_collection_takes_only_what_nothing_needs(place):
    app, loose = exporter(), upload(os.urandom(100))
    request = place.request(app)
    old = result(call("Submit", **request)["execution"])
    last = place.submit(app)
    kept = result(last)
    output = shell("head -c 9 /dev/urandom > out", outputs=["out"])["files"][0]["sha256"]
    unused = package("echo unused")

    before = blobs()
    assert ctl_json("gc")[1]["bytes"] == 0 and blobs() == before
    check(*COLLECT_ALL)
    assert set(before) - set(blobs()) == {BLOBS / loose, BLOBS / output}
    assert refusal(place.run, unused).parameters["kind"] == "package"
    expired = refusal(call, "Submit", **request)
    assert (expired.name, expired.parameters["receipt"]) == ("ResultExpired", old["receipt"])
    assert result(last) == kept
    assert download(old["assets"][0]["sha256"]).startswith(b"\x89PNG")
    assert place.files(old["revision"]["revision"]) == {"doc": b"line\n"}
    assert_store_is_sound()

    call("DeleteProject", project=place.project)
    check(*COLLECT_ALL)
    assert blobs() == [] == list((DATA / "blocks/trees-v1").iterdir())
    assert refusal(call, "Submit", **request).name == "ResultExpired"


def test_upkeep_disturbs_no_running_or_queued_job(place, tmp_path):
    running = place.start(exporter(f"{APPEND}; {WAIT}"))
    files = [{"path": "a", "blob": upload(b"given")}]
    queued = call("Submit", exec={"command": ["cat", "/app/a"], "files": files})["execution"]
    check(*COLLECT_ALL)
    check("stillmadectl", "backup", tmp_path / "backup")
    check("stillmadectl", "restore", tmp_path / "backup")
    assert_store_is_sound()
    let_go()
    assert (stdout(result(running)), stdout(result(queued))) == ("up\n", "given")
    accepted = result(running)
    check("stillmadectl", "backup", tmp_path / "later")

    lose_the_store()
    check("stillmadectl", "restore", tmp_path / "backup")
    for ended in map(result, (running, queued)):
        assert (
            verdict(ended) == ("interrupted", "restored-unfinished")
            and not ended["failure"]["retryable"]
        )
    for _ in range(2):
        check("stillmadectl", "restore", tmp_path / "later")
        assert result(running) == accepted and place.files() == {"doc": b"line\n"}
    assert_store_is_sound()


def test_a_backup_brings_everything_to_a_new_worker(place, tmp_path):
    app = exporter()
    place.run(app)
    request = place.request(app)
    ended = result(call("Submit", **request)["execution"])
    history, assets = place.history(), call("ListAssets", project=place.project)
    check("sh", "-c", f"stillmadectl backup - | gzip > '{tmp_path}/é 1.gz'")
    lose_the_store()
    assert refusal(place.get).name == "NotFound"
    check("sh", "-c", f"zcat '{tmp_path}/é 1.gz' | stillmadectl restore -")

    assert (place.history(), call("ListAssets", project=place.project)) == (history, assets)
    assert result(call("Submit", **request)["execution"]) == ended
    fresh = request | {"requestId": None, "revision": place.revision()}
    assert refusal(call, "Submit", **fresh).parameters["cause"] == "grant-revoked"
    later = statement(place.run(app))["predicate"]
    assert later["sequence"] > statement(ended)["predicate"]["sequence"]
    assert place.files() == {"doc": b"line\n" * 3}
    assert_store_is_sound()


def test_restoring_over_a_live_store_forgets_nothing(place, tmp_path):
    app, backup, deleted = package(APPEND), tmp_path / "backup.tar", Placement.new()
    place.run(app)
    deleted.put(app, {"doc": "deleted by mistake"})
    revoked, used = place.request(app), place.request(app)
    check("stillmadectl", "backup", backup)
    assert backup.stat().st_mode & 0o077 == 0
    later = result(call("Submit", **used)["execution"])["revision"]
    call("RevokeGrant", grant=revoked["grant"])
    call("DeleteProject", project=deleted.project)

    assert ctl_json("restore", "--keep-newer", backup)[1]["returned"] == 0
    assert (place.history()[-1], deleted.files()) == (later, {"doc": b"deleted by mistake"})
    assert ctl_json("restore", backup)[1]["returned"] == 1
    assert [it["origin"] for it in place.history()] == ["execution", "execution", "backup"]
    assert (place.files(), place.files(later["revision"])["doc"]) == (
        {"doc": b"line\n"},
        b"line\n" * 2,
    )
    revoked["revision"] = place.revision()
    assert refusal(call, "Submit", **revoked).parameters["cause"] == "grant-revoked"
    assert refusal(call, "Submit", **used).name == "ResultSuperseded"
    assert (
        refusal(call, "Submit", **used | {"revision": place.revision()}).name == "RequestConflict"
    )
    assert_store_is_sound()


def test_a_damaged_backup_changes_no_record(place, tmp_path):
    content = os.urandom(64)
    place.put(package("true"), {"doc": content})
    whole = check("stillmadectl", "backup", "-", text=False)
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        last = archive.getmembers()[-1]
        assert not any("key" in name for name in archive.getnames())
    call("DeleteProject", project=place.project)
    for damaged, words in [
        (b"", "not a tar archive"),
        (os.urandom(5000), "not a tar archive"),
        (whole[:5000], "cut short"),
        (whole[: last.offset], "cut short"),
        (whole[: last.offset + 100], "cut short"),
        (whole[: last.offset] + bytes([1]) * 512 + whole[last.offset + 512 :], "damaged"),
        (whole.replace(content, bytes(64)), "damaged"),
        (whole.replace(b'"formatVersion":1', b'"formatVersion":9', 1), "format 9"),
    ]:
        (tmp_path / "backup").write_bytes(damaged)
        done = ctl("restore", tmp_path / "backup")
        assert done.returncode == 2 and words in done.stderr, done.stderr
        assert refusal(place.get).name == "NotFound"
    assert run("sh", "-c", "stillmadectl backup - > /dev/full").returncode == 3


def test_fsck_names_each_kind_of_damage_and_a_backup_mends_bytes(place, tmp_path):
    def problems():
        status, report = ctl_json("fsck")
        assert status == 1
        return "\n".join(report["problems"])

    app = exporter()
    ended = place.run(app)
    check("stillmadectl", "backup", tmp_path / "backup")
    image, job = ended["assets"][0]["sha256"], ended["assets"][0]["execution"]
    with replaced(DATA / f"blocks/trees-v1/{app}.bytes", b"changed"):
        assert f"tree {app}" in problems()
    (BLOBS / image).unlink()
    assert f"{image} is needed, but missing" in problems()
    assert ctl_json("backup", tmp_path / "second")[1]["damaged"] == [image]
    check("stillmadectl", "restore", "--keep-newer", tmp_path / "backup")
    assert_store_is_sound()

    with closing(sqlite3.connect(DATA / "projects/records.db", autocommit=True)) as database:
        for table, column, path, words in [
            ("results", "conclusion", "$.outputs.picture.width", "differs"),
            ("receipts", "envelope", "$.payload", "signature"),
        ]:
            where = f"WHERE execution = '{job}'"
            (sound,) = database.execute(f"SELECT {column} FROM {table} {where}").fetchone()
            database.execute(
                f"UPDATE {table} SET {column} = json_set(?, ?, 'e30=') {where}", (sound, path)
            )
            assert words in problems()
            database.execute(f"UPDATE {table} SET {column} = ? {where}", (sound,))
    assert_store_is_sound()


def test_a_checkpoints_assets_outlast_scratch_and_the_collection_of_the_revision_before(place):
    app = package(
        f"mkdir media; echo new > media/new; touch doc; {WAIT}; rm -r media", checkpoints=True
    )
    first = place.put(app, {"doc": os.urandom(9), "media/old": "old"})
    running = place.start(app)
    call("Checkpoint", execution=running)
    place.call("DeleteRevision", revision=first["revision"])
    check(*COLLECT_ALL)
    let_go()
    stdout(result(running))
    assert place.files() == {"doc": b"", "media/old": b"old", "media/new": b"new\n"}
    forgetful = package("touch doc", {"schemaVersion": 1, "documents": ["doc"]})
    assert "would drop" in refusal(place.run, forgetful).parameters["reason"]


def test_a_backup_without_one_damaged_package_restores_the_rest(place, tmp_path):
    healthy, app = Placement.new(), package("echo damaged")
    place.put(app, {"doc": "kept"})
    healthy.run(package(APPEND))
    check("stillmadectl", "backup", tmp_path / "whole")
    with replaced(DATA / f"blocks/trees-v1/{app}.bytes", b"changed"):
        assert ctl_json("backup", tmp_path / "backup")[1]["damaged"] == [app]
    lose_the_store()
    check("stillmadectl", "restore", tmp_path / "backup")
    assert (place.files(), healthy.files()) == ({"doc": b"kept"}, {"doc": b"line\n"})
    assert ctl_json("fsck")[1]["problems"] == [f"{app} is needed, but missing"]
    check("stillmadectl", "restore", tmp_path / "whole")


def test_a_backup_brings_its_revocations_and_no_project_to_another_owner(place, tmp_path):
    app, reused, missed = package(APPEND), Placement.new(), place.beside("deleted")
    request = place.request(app)
    for it in (reused, missed):
        it.put(app, {"doc": "private"})
    call("RevokeGrant", grant=request["grant"])
    check("stillmadectl", "backup", tmp_path / "backup")
    missed.call("DeletePlacement")
    cursor, old = (events(it.project)[-1]["cursor"] for it in (place, reused))
    call("DeleteProject", project=reused.project)
    call("PutProject", project=reused.project, owner="another")
    assert refusal(events, reused.project, old).name == "CursorExpired"
    # As a snapshot from before the revocation would have it.
    with closing(sqlite3.connect(DATA / "projects/records.db", autocommit=True)) as database:
        database.execute(
            "UPDATE grants SET body = json_set(body, '$.revokedAt', null) WHERE id = ?",
            [request["grant"]],
        )

    assert ctl_json("restore", tmp_path / "backup")[1]["skippedProjects"] == [reused.project]
    assert refusal(reused.get).name == "NotFound"
    assert refusal(call, "Submit", **request).parameters["cause"] == "grant-revoked"
    assert [it["revision"] for it in events(place.project, cursor)] == [missed.revision()]
    assert_store_is_sound()


def test_a_ruined_database_is_replaced_from_a_backup(place, tmp_path):
    place.run(package(APPEND))
    check("stillmadectl", "backup", tmp_path / "backup")
    check("systemctl", "stop", "stillmade-broker.socket")
    for file in (DATA / "projects").glob("records.db*"):
        shutil.move(file, tmp_path)
    check("systemctl", "start", "stillmade-broker.socket")
    check("stillmadectl", "restore", tmp_path / "backup")
    place.run(package(APPEND))
    assert place.files() == {"doc": b"line\n" * 2}
    assert_store_is_sound()


def test_deleting_an_asset_or_a_project_stops_its_jobs_and_keeps_none_of_their_data(place):
    picture = place.run(exporter())["outputs"]["picture"]
    reader = package(WAIT, None, inputs={"picture": {"type": "image"}})
    reading = place.beside("reader").start(reader, inputs={"picture": picture})
    call("DeleteAsset", project=place.project, asset=picture["asset"])
    assert verdict(call("GetJob", execution=reading)["job"]["result"])[0] == "cancelled"
    running = place.start(package(WAIT))
    call("DeleteProject", project=place.project)
    assert result(running)["stdout"]["text"] == ""
