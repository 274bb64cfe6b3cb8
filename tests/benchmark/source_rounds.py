"""The rounds of the row about sealing a repository, which is a fixture."""

import os
import random
import tempfile
from pathlib import Path

from timing import comparison, program, timed_from_idle
from worker import check

FILES, FILES_PER_FOLDER, ROUNDS = 20_000, 100, 5
BUILD_FILE = b"""cmake_minimum_required(VERSION 3.20)
project(fixture NONE)
file(WRITE ${CMAKE_BINARY_DIR}/done "")
"""


def repository(folder, count):
    """One commit of files of about 2 KiB that compress as source code does. No two are alike."""
    words = [os.urandom(random.randint(1, 5)).hex().encode() for _ in range(500)]
    lines = [b" ".join(random.choices(words, k=6)) + b"\n" for _ in range(5000)]
    files = {"CMakeLists.txt": BUILD_FILE} | {
        f"{n // FILES_PER_FOLDER}/{n}.c": b"".join(random.choices(lines, k=50))
        for n in range(count - 1)
    }
    stream = (
        b"commit refs/heads/main\ncommitter Fixture <fixture@example.invalid> 0 +0000\ndata 0\n"
    )
    stream += b"".join(
        b"M 100644 inline %s\ndata %d\n%s" % (path.encode(), len(content), content)
        for path, content in files.items()
    )
    check("git", "init", "--quiet", "--initial-branch=main", folder)
    check("git", "-C", folder, "fast-import", "--quiet", input=stream, text=False)
    check("git", "-C", folder, "repack", "--quiet", "-adf")
    return folder


def measure():
    ours, peer = [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            origin, clone = repository(Path(folder, "origin"), FILES), Path(folder, "clone")
            os.sync()
            ours.append(timed_from_idle(check, "stillmadectl", "source", "seal", origin))
            checked = ("-c", "transfer.fsckObjects=true", "clone", "--quiet", "--no-local")
            peer.append(timed_from_idle(program("git", *checked, origin, clone)))
    yield comparison("seal", ours, peer, 1)
