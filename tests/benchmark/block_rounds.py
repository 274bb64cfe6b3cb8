"""The rounds of the rows about a program that a manifest binds to ports."""

import os
import shutil
import tempfile
from pathlib import Path

from host import png, seal_package
from noop_rounds import ROOT
from timing import comparison, program, timed_from_idle
from worker import check

ROUNDS = 5
PHOTO_WIDTH, PHOTO_HEIGHT = 4000, 3000
FILE_BYTES = 32 << 20
COUNT = {"stdout": "bytes", "outputs": {"bytes": {"type": "integer"}}}


def run(package, source, *options):
    command = ("run", package, "--development", f"--input-file=in={source}", *options)
    check("stillmadectl", *command)


def photo():
    """Each is new, so that no round finds its conversion in the cache."""
    noise = bytes(value % 16 for value in range(256))
    rows = (b"\0" + os.urandom(PHOTO_WIDTH).translate(noise) for _ in range(PHOTO_HEIGHT))
    return png(PHOTO_WIDTH, PHOTO_HEIGHT, b"".join(rows))


def compress(folder):
    ports = {
        "inputs": {"in": {"type": "file"}},
        "outputs": {"out": {"type": "file"}},
        "files": [{"port": "out", "path": "out.gz"}],
    }
    bound = {"command": ["gzip", "--no-name"], "stdin": "in", "stdout": "out", **ports}
    package, source = seal_package({"main": bound}, None), folder / "in.dat"
    bare = program("sh", "-c", f"chroot {ROOT} gzip --no-name < {source} > {folder}/bare.gz")
    ours, peer = [], []
    for _ in range(1 + ROUNDS):
        source.write_bytes(os.urandom(FILE_BYTES // 2).hex().encode())
        ours.append(timed_from_idle(run, package, source, "--out", folder / "out"))
        peer.append(timed_from_idle(bare))
        assert (folder / "out/out.gz").read_bytes() == (folder / "bare.gz").read_bytes()
        shutil.rmtree(folder / "out")
    return comparison("bound-command", ours[1:], peer[1:], 1.05)


def convert(folder):
    def reading(command, extension, **fields):
        inputs = {"in": {"type": "image", "formats": [extension]}}
        bound = {"command": ["sh", "-c", command], "stdin": "in", "inputs": inputs, **COUNT}
        return seal_package({"main": bound}, None, **fields)

    by_worker = reading("wc -c", "pgm")
    by_itself = reading("pngtopam | wc -c", "png", packages=["netpbm"])
    ours, peer, source = [], [], folder / "photo.png"
    for _ in range(1 + ROUNDS):
        for times, package in ((ours, by_worker), (peer, by_itself)):
            source.write_bytes(photo())
            times.append(timed_from_idle(run, package, source))
    return comparison("converted-input", ours[1:], peer[1:], 1)


def measure():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield compress(Path(folder))
        yield convert(Path(folder))
