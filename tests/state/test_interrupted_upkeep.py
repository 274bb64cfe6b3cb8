"""A slow client of one admin command delays no other, and an interrupted command does nothing."""

import io
import os
import select
import signal
import subprocess
import tarfile
from contextlib import contextmanager

from host import package, upload
from wire import ADMIN, Connection
from worker import (
    DATA,
    assert_store_is_sound,
    call,
    check,
    ctl_json,
    main_pid,
    refusal,
    until,
    until_gone,
)

COLLECT_ALL = ("stillmadectl", "gc", "--keep-results=0", "--keep-uploads=0")


@contextmanager
def started(*arguments, **pipes):
    with subprocess.Popen(["stillmadectl", *arguments], bufsize=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_upkeep_goes_on():
    check(*COLLECT_ALL, timeout=120)
    assert_store_is_sound()
    key = ctl_json("key", "list")[1]["keys"][-1]["keyId"]
    check("stillmadectl", "key", "revoke", key, timeout=60)


def temporary_files():
    return list((DATA / "projects/incoming").iterdir())


def test_a_stalled_backup_delays_nothing_and_is_still_whole(place, tmp_path):
    content = os.urandom(1 << 20)
    place.put(package("true"), {"doc": content})
    with started("backup", "-", stdout=subprocess.PIPE) as backup:
        start = backup.stdout.read(512)
        call("DeleteProject", project=place.project)
        assert_upkeep_goes_on()
        (tmp_path / "backup").write_bytes(start + backup.stdout.read())
        assert backup.wait() == 0
    check(*COLLECT_ALL)
    check("stillmadectl", "restore", "--keep-newer", tmp_path / "backup")
    assert place.files() == {"doc": content}


def test_a_stalled_restore_delays_nothing_and_loses_nothing_to_collection(place):
    content = os.urandom(1 << 20)
    place.put(package(f"echo {place.project!r}"), {"doc": content})
    whole = check("stillmadectl", "backup", "-", text=False)
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        stall_at = archive.getmembers()[-1].offset
    call("DeleteProject", project=place.project)
    with started("restore", "--keep-newer", "-", stdin=subprocess.PIPE) as restore:
        restore.stdin.write(whole[:stall_at])
        assert_upkeep_goes_on()
        restore.communicate(whole[stall_at:])
        assert restore.returncode == 0
    assert place.files() == {"doc": content}
    assert_store_is_sound()


def test_an_interrupted_backup_lets_go_although_its_reader_stays():
    with started("backup", "-", stdout=subprocess.PIPE) as backup:
        until(temporary_files)
        backup.send_signal(signal.SIGINT)
        until_gone(temporary_files)


def test_an_interrupted_restore_does_not_finish_when_its_input_arrives(place):
    place.put(package("true"), {"doc": "deleted"})
    whole = check("stillmadectl", "backup", "-", text=False)
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        stall_at = archive.getmembers()[-1].offset
    call("DeleteProject", project=place.project)
    with started("restore", "--keep-newer", "-", stdin=subprocess.PIPE) as restore:
        restore.stdin.write(whole[:stall_at])
        until(temporary_files)
        restore.kill()
        until_gone(temporary_files)
        until(lambda: has_no_reader(restore.stdin))
    assert refusal(place.get).name == "NotFound"


def has_no_reader(pipe):
    watcher = select.poll()
    watcher.register(pipe, select.POLLERR)
    return bool(watcher.poll(0))


def test_a_command_whose_client_left_before_it_was_read_does_nothing():
    blob, keys, broker = upload(os.urandom(9)), ctl_json("key", "list"), main_pid("broker")
    os.kill(broker, signal.SIGSTOP)
    try:
        for method, parameters in [("RotateKey", {}), ("Collect", {"keepUploadsSeconds": 0})]:
            with Connection(ADMIN, "io.stillmade.Admin") as admin:
                admin.send(method, parameters)
    finally:
        os.kill(broker, signal.SIGCONT)
    assert_store_is_sound()
    assert ctl_json("key", "list") == keys and call("GetBlob", blob=blob)["length"] == 9
