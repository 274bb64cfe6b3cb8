"""A full disk is the worker's fault, and passes."""

import io
import os
import shutil
import sqlite3
import tarfile
from contextlib import ExitStack, closing, contextmanager

import pytest

from disk import MIB, disk_with, empty_the_caches, free_bytes, full_disk
from host import APPEND, WAIT, download, package, upload
from wire import Connection, Refusal
from worker import (
    DATA,
    assert_store_is_sound,
    call,
    check,
    ctl,
    ctl_json,
    let_go,
    refusal,
    repository,
    residue,
    restart,
    result,
    seal,
    shell,
    start,
    stdout,
    submit,
    until,
    until_gone,
    verdict,
)

RECORDS = DATA / "projects/records.db"


@pytest.fixture(autouse=True)
def nothing_to_evict():
    empty_the_caches()


@contextmanager
def broker_stopped():
    check("systemctl", "stop", "stillmade-broker.service")
    yield
    check("systemctl", "reset-failed")


def storage():
    return call("GetStatus")["storage"]


def is_stored(blob):
    return (DATA / "projects/blobs-v1" / blob).exists()


def backdate(path):
    check("touch", "--date=40 days ago", path)


def begin_upload(connection, length, **parameters):
    connection.send("Upload", {"length": length, **parameters}, upgrade=True)
    return connection.receive()["parameters"]["offset"]


def test_a_full_disk_refuses_new_work_and_uses_up_no_request_id(place):
    app = package(APPEND)
    request = place.request(app)
    with full_disk():
        for action in (
            lambda: call("Submit", **request),
            lambda: upload(b"new"),
            lambda: package("echo new"),
            lambda: place.put(app, {"doc": "new"}),
        ):
            assert refusal(action).name == "DiskFull"
        done = ctl("exec", "--", "true")
        assert done.returncode == 3 and "disk" in done.stderr
    assert result(call("Submit", **request)["execution"])["revision"]["number"] == 1


def test_a_job_whose_state_does_not_fit_gets_its_receipt_while_the_disk_is_full(place):
    app = package(f"echo new > doc; mkdir media; head -c 40M /dev/urandom > media/a; {WAIT}")
    saved, execution = place.put(app, {"doc": "earlier"}), place.start(app)
    with full_disk(even_for_root=False):
        let_go()
        ended = result(execution)
    assert verdict(ended) == ("faulted", "disk-full") and ended["failure"]["retryable"]
    assert place.history() == [saved]
    assert_store_is_sound()


def test_of_two_jobs_that_each_fit_the_second_ends_as_disk_full(place):
    large = "head -c 60M /dev/urandom > out"
    with disk_with(80):
        first, second = (
            start(f"{WAIT}; {large}", outputs=["out"]),
            submit("sh", "-c", large, outputs=["out"]),
        )
        let_go()
        assert verdict(result(first)) == ("succeeded", None)
        assert verdict(result(second)) == ("faulted", "disk-full")
        assert free_bytes() >= 15 * MIB
        assert call("Cancel", execution=second)["accepted"] is False
        restart()
        check("stillmadectl", "gc")
        assert is_stored(result(first)["files"][0]["sha256"])


def test_a_job_whose_inputs_cannot_be_staged_ends_as_disk_full():
    files = [{"path": "a", "blob": upload(os.urandom(70 * MIB))}]
    with disk_with(80):
        assert verdict(shell("true", files=files)) == ("faulted", "disk-full")


def test_status_gc_and_doctor_say_that_the_disk_is_full_and_gc_empties_the_staged_copies():
    stdout(shell("true", files=[{"path": "a", "blob": upload(os.urandom(MIB))}]))
    assert storage()["lacking"] == 0 and storage()["staged"] >= MIB
    # The staged copy is in use until the job's sandbox has been removed.
    until_gone(residue)
    with full_disk(even_for_root=False):
        assert "still full; free at least" in ctl("gc").stderr
        assert storage()["lacking"] > 0 and storage()["staged"] == 0
        assert "refusing new jobs" in check("stillmadectl", "status")
        assert "The disk is full" in ctl("doctor").stdout


def test_uploads_that_each_fit_are_not_all_admitted():
    length = 30 * MIB
    with disk_with(130), ExitStack() as stack:
        connections = [stack.enter_context(Connection()) for _ in range(4)]
        assert [begin_upload(it, length) for it in connections[:2]] == [0, 0]
        assert [refusal(begin_upload, it, length).name for it in connections[2:]] == [
            "DiskFull"
        ] * 2
        for connection in connections[:2]:
            connection.socket.sendall(os.urandom(length))
            assert is_stored(connection.receive()["parameters"]["blob"])
        assert stdout(shell("echo room")) == "room\n"


def test_a_cut_upload_gives_back_the_room_for_its_rest_until_it_is_resumed():
    length, before = 40 * MIB, storage()["reserved"]
    with disk_with(130):
        with Connection() as cut:
            begin_upload(cut, length, resume="cut")
            assert storage()["reserved"] >= before + length
        until(lambda: storage()["reserved"] == before)
        with Connection() as other, Connection() as resumed:
            begin_upload(other, length)
            assert refusal(begin_upload, resumed, length, resume="cut").name == "DiskFull"
        until(lambda: storage()["reserved"] == before)
        with Connection() as resumed:
            assert begin_upload(resumed, length, resume="cut") == 0
            resumed.socket.sendall(bytes(length))
            assert is_stored(resumed.receive()["parameters"]["blob"])


def test_unpacking_and_backing_up_stop_before_the_headroom(place, tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        member = tarfile.TarInfo("zeros")
        member.size = 40 * MIB
        archive.addfile(member, io.BytesIO(bytes(member.size)))
    blob = upload(packed.getvalue())
    large = {"path": "media/a", "blob": upload(os.urandom(30 * MIB))}
    place.call(
        "ImportRevision", package=package("true"), files=[{"path": "doc", "text": ""}, large]
    )
    check("stillmadectl", "backup", tmp_path / "backup")
    with disk_with(80):
        assert refusal(call, "SealPreview", archive=blob).name == "DiskFull"
        for command in [("backup", DATA / "backup.tar"), ("restore", tmp_path / "backup")]:
            status, error = ctl_json(*command)
            assert (status, error["error"]) == (3, "io.stillmade.Admin.DiskFull")
        assert stdout(shell("echo room")) == "room\n"
    assert call("SealPreview", archive=blob)["files"] == 1


def test_on_a_disk_without_a_free_block_jobs_can_be_cancelled_and_the_broker_starts(place):
    app = package(APPEND)
    request = place.request(app)
    jobs = [start(WAIT), *(submit("true") for _ in range(20))]
    with full_disk():
        for job in reversed(jobs[1:]):
            assert call("Cancel", execution=job)["job"]["result"]["outcome"] == "cancelled"
        restart()
        assert verdict(result(jobs[0]))[0] == "interrupted"
        call("RevokeGrant", grant=request["grant"])
        check("stillmadectl", "gc")
        assert_store_is_sound()
    restart()
    assert refusal(call, "Submit", **request).parameters["cause"] == "grant-revoked"


def test_the_broker_starts_on_a_full_disk_with_a_log_that_has_no_spare_blocks(place):
    place.put(package("true"), {"doc": "kept"})
    log = RECORDS.with_suffix(".db-wal")
    with broker_stopped():
        os.truncate(log, log.stat().st_size)
    with full_disk():
        place.call("Restore", revision=place.revision(), to=place.revision())
    restart()
    assert len(place.history()) == 2 and place.files() == {"doc": b"kept"}
    assert_store_is_sound()


def test_the_broker_migrates_its_records_on_a_disk_without_a_free_block(tmp_path):
    with broker_stopped():
        for file in RECORDS.parent.glob("records.db*"):
            shutil.move(file, tmp_path)
        # A database of version 0, which has every migration before it.
        with closing(sqlite3.connect(RECORDS)) as database:
            database.execute("PRAGMA journal_mode = WAL")
        shutil.chown(RECORDS, "stillmade-broker")
    try:
        with full_disk():
            call("PutProject", project="migrated", owner="owner")
    finally:
        with broker_stopped():
            for file in RECORDS.parent.glob("records.db*"):
                file.unlink()
            for file in tmp_path.glob("records.db*"):
                shutil.chown(shutil.move(file, RECORDS.parent), "stillmade-broker")


def test_default_gc_frees_deleted_content_on_a_full_disk_and_keeps_peoples_work(place):
    app = package(APPEND)
    other, unused = place.beside("large"), upload(os.urandom(9))
    output = shell("head -c 9 /dev/urandom > out", outputs=["out"])["files"][0]["sha256"]
    place.put(app, {"doc": "kept"})
    large = {"path": "media/a", "blob": upload(os.urandom(100 * MIB))}
    other.call("ImportRevision", package=app, files=[{"path": "doc", "text": ""}, large])
    with full_disk(even_for_root=False):
        restart()
        assert place.files() == {"doc": b"kept"}
        assert refusal(place.run, app).name == "DiskFull"
        other.call("DeletePlacement")
        assert ctl_json("gc")[1]["bytes"] >= 100 * MIB
        assert place.run(app)["outcome"] == "succeeded"
        assert len(download(unused)) == len(download(output)) == 9


def test_an_input_is_stored_once_and_its_staged_copy_is_counted():
    before, length = storage(), 20 * MIB
    stdout(shell("true", files=[{"path": "a", "blob": upload(os.urandom(length))}]))
    after = storage()
    grown = {
        part: round((after[part] - before[part]) / length) for part in ("blobs", "trees", "staged")
    }
    assert grown == {"blobs": 1, "trees": 0, "staged": 1}
    metric = f'stillmade_store_bytes{{part="staged"}} {after["staged"]}'
    assert metric in check("stillmadectl", "metrics").splitlines()
    assert "of staged copies" in check("stillmadectl", "status")


def test_caches_give_way_oldest_first_and_only_as_far_as_needed():
    inputs = [upload(os.urandom(20 * MIB)) for _ in range(3)]
    for name, blob in zip("abc", inputs, strict=True):
        stdout(shell("true", files=[{"path": name, "blob": blob}]))

    def staged():
        return sorted(it.name for it in DATA.glob("cache/staged/*/[abc]"))

    with disk_with(120), Connection() as connection:
        until(lambda: "a" not in staged())
        assert staged() == ["b", "c"] and all(map(is_stored, inputs))
        begin_upload(connection, 125 * MIB)
        stored = [is_stored(it) for it in inputs]
        # The broker may have gone on by itself, since the upload leaves the disk nearly full.
        assert staged() == [] and not stored[0] and stored == sorted(stored)


def test_an_unused_source_gives_way_without_anyone_asking(tmp_path):
    old, new = (seal(repository(tmp_path / it, {"a": os.urandom(99)})) for it in ("old", "new"))
    app = package("echo unused")
    with closing(sqlite3.connect(RECORDS, autocommit=True)) as database:
        sql = "UPDATE documents SET sealed_at = sealed_at - 7200 WHERE digest IN (?, ?)"
        database.execute(sql, (old, app))
    for file in (DATA / "blocks/trees-v1").iterdir():
        backdate(file)

    def is_kept(source):
        try:
            return call("Preflight", source=source)
        except Refusal as refused:
            assert refused.name == "NotFound"

    with disk_with(100):
        until(lambda: not is_kept(old))
    assert is_kept(new) and call("GetPackage", package=app)


def test_what_has_expired_is_collected_without_anyone_asking(configure):
    old, recent = (
        submit("sh", "-c", "head -c 9 /dev/urandom > out", outputs=["out"]) for _ in "ab"
    )
    blobs = [result(job)["files"][0]["sha256"] for job in (old, recent)]
    with closing(sqlite3.connect(RECORDS, autocommit=True)) as database:
        for job, days in [(old, 41), (recent, 39)]:
            sql = "UPDATE executions SET ended_at = ended_at - ? WHERE id = ?"
            database.execute(sql, (days * 86400, job))
    for blob in blobs:
        backdate(DATA / "projects/blobs-v1" / blob)
    configure("[store]\nkeep_results_days = 40")
    until(lambda: not is_stored(blobs[0]))
    assert refusal(result, old).name == "ResultExpired"
    assert result(recent)["outcome"] == "succeeded" and is_stored(blobs[1])
