"""Each stated limit of files and bytes works at its value."""

import hashlib
import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from host import APPEND, WAIT, manifest, operation, package, upload
from worker import (
    assert_store_is_sound,
    call,
    check,
    ctl_json,
    let_go,
    main_pid,
    refusal,
    result,
    shell,
    stdout,
    verdict,
)

ASSETS = 10_000


def write_assets(count, size=8):
    """A script that saves so many assets, each with bytes of its own."""
    content = f"head -c {count * size} /dev/urandom"
    return f"touch doc; mkdir media; {content} | split -d -a 5 -b {size} - media/"


@contextmanager
def traced(daemon, calls, log):
    command = ["strace", "-f", "-y", "-e", f"trace={calls}", "-o", log]
    command += ["-p", str(main_pid(daemon))]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tracer:
        tracer.stderr.readline()
        try:
            yield
        finally:
            tracer.terminate()


def test_an_import_has_10000_assets_and_a_job_gets_them_all(place):
    app = package(f"{APPEND}; cat /restore/media/* | sha256sum")
    assets = {f"media/{n:05}": f"{place.project} {n}\n" for n in range(ASSETS)}
    assert place.put(app, {"doc": "", **assets})["files"] == ASSETS + 1
    expected = hashlib.sha256("".join(assets.values()).encode()).hexdigest()
    assert stdout(place.run(app)).split()[0] == expected
    one_more = {"doc": "", "media/more": "", **dict.fromkeys(assets, "")}
    assert "more than 10000 assets" in refusal(place.put, app, one_more).parameters["reason"]
    call("DeleteProject", project=place.project)
    check("stillmadectl", "gc", "--keep-uploads=0")


def test_one_save_writes_10000_assets(place):
    ended = place.run(package(f"{write_assets(ASSETS)}; sha256sum media/09999"))
    digest = stdout(ended).split()[0]
    files = place.call("GetRevision", revision=place.revision())["files"]
    assert (len(files), files[-1]["sha256"]) == (ASSETS + 1, digest)
    call("DeleteProject", project=place.project)
    check("stillmadectl", "gc", "--keep-uploads=0")


def test_new_assets_share_one_sync_and_stored_ones_are_not_written_again(place, tmp_path):
    large = "for it in a b c d e; do head -c 1M /dev/urandom > media/$it; done"
    script = f"{write_assets(300, size=1000)}; {large}; {WAIT}"
    running = place.start(package(script, checkpoints=True))
    with traced("broker", "fsync,fdatasync,syncfs", tmp_path / "first"):
        first = call("Checkpoint", execution=running)["revision"]
    assert 0 < (tmp_path / "first").read_text().count("sync") < 20
    with traced("supervisor", "write", tmp_path / "second"):
        second = call("Checkpoint", execution=running)["revision"]
    assert "/incoming/" not in (tmp_path / "second").read_text()
    assert first["state"] == second["state"] and second["files"] == 306
    let_go()
    stdout(result(running))
    for file in place.call("GetRevision", revision=place.revision())["files"][::50]:
        assert call("GetBlob", blob=file["sha256"])["length"] == file["length"]
    assert_store_is_sound()


def test_a_save_mends_a_damaged_blob_rather_than_reusing_it(place):
    app = package("touch doc; mkdir media; seq 50000 > media/a")
    stdout(place.run(app))
    stdout(place.run(app))
    whole = place.files()["media/a"]
    blob = f"/var/lib/stillmade/projects/blobs-v1/{hashlib.sha256(whole).hexdigest()}"
    with open(blob, "r+b") as file:
        file.write(b"damage")
    other = place.beside("other")
    stdout(other.run(app))
    assert other.files()["media/a"] == whole


def test_a_job_returns_256_outputs_and_no_more():
    names = [str(n) for n in range(257)]
    script = "for it in $(seq 0 256); do echo $it > $it; done"
    files = shell(script, outputs=names[:256])["files"]
    expected = [hashlib.sha256(f"{it}\n".encode()).hexdigest() for it in names[:256]]
    assert [it["sha256"] for it in files] == expected
    assert refusal(shell, script, outputs=names).name == "InvalidRequest"


def test_a_state_has_8_documents_of_4_mib_together(place):
    names = list("abcdefgh")
    script = f"for it in {' '.join(names)}; do head -c 512K /dev/urandom > $it; done"
    ended = place.run(package(script, {"schemaVersion": 1, "documents": names}))
    assert ended["revision"]["bytes"] == 4 << 20


@pytest.mark.soak
def test_a_job_returns_64_mib_in_one_file_and_80_in_all():
    script = "head -c 64M /dev/urandom > a; head -c 16M /dev/urandom > b"
    assert [it["length"] >> 20 for it in shell(script, outputs=["a", "b"])["files"]] == [64, 16]


@pytest.mark.soak
def test_a_package_has_10000_files(tmp_path):
    names = [f"{n:05}" for n in range(10_000)]
    for name in names:
        (tmp_path / name).write_text(name)
    described = manifest({"main": operation("cat /app/0* | wc -c")}, None, names)
    (tmp_path / "stillmade.json").write_text(json.dumps(described))
    status, ended = ctl_json("run", tmp_path)
    assert status == 0 and "50000" in json.dumps(ended)


@pytest.mark.soak
def test_a_sound_file_above_1_gib_reaches_the_decoder(tmp_path):
    length, path = 1200 << 20, tmp_path / "long.wav"
    header = b"RIFF" + (length + 36).to_bytes(4, "little") + b"WAVEfmt "
    header += bytes.fromhex("10000000 0100 0200 80bb0000 00ee0200 0400 1000")
    path.write_bytes(header + b"data" + length.to_bytes(4, "little"))
    os.truncate(path, length + 44)
    status, report = ctl_json("media", "check", path)
    assert status == 0 and str(length * 1000 // 192_000) in json.dumps(report), report


def test_files_of_every_size_and_origin_are_staged_together():
    contents = {f"{n:03}": os.urandom(70_000 if n % 40 == 7 else n) for n in range(300)}
    blobs = {path: upload(contents[path]) for path in list(contents)[:60]}
    files = [{"path": path, "blob": blob} for path, blob in blobs.items() if int(path) % 5]
    for path in contents.keys() - {it["path"] for it in files}:
        contents[path] = contents[path].hex().encode()
        files.append({"path": path, "text": contents[path].decode()})
    ended = shell("cat /app/* | sha256sum", files=files)
    assert verdict(ended) == ("succeeded", None)
    assert stdout(ended).split()[0] == hashlib.sha256(b"".join(contents.values())).hexdigest()
