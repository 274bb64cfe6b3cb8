"""Fills the guest's disk, as another program would."""

import errno
import os
import shutil
import tempfile
from contextlib import contextmanager

from worker import DATA, check

BLOCK = 4096
MIB = 1 << 20


def free_bytes():
    """What an account other than root may still write."""
    disk = os.statvfs(DATA)
    return disk.f_bavail * disk.f_frsize


def lose_the_store():
    """What remains is a new worker, with a key of its own and no record of the images."""
    check("systemctl", "stop", "stillmade-broker.service")
    for folder in ("projects", "blocks", "keys"):
        shutil.rmtree(DATA / folder)
    check("systemd-tmpfiles", "--create", "stillmade-worker.conf")
    check("systemctl", "start", "stillmade-broker.service")


def empty_the_caches():
    """Otherwise the worker could make room from what earlier tests have left."""
    check("stillmadectl", "gc", "--keep-results=0", "--keep-uploads=0")


@contextmanager
def full_disk(*, even_for_root=True, leaving=0):
    with tempfile.TemporaryFile(dir=DATA) as filler:
        disk, length = os.statvfs(DATA), 0
        rest = disk.f_bfree * disk.f_frsize if even_for_root else free_bytes() - leaving
        while rest >= BLOCK:
            try:
                os.posix_fallocate(filler.fileno(), length, rest)
                length += rest
                rest = BLOCK if even_for_root else free_bytes() - leaving
            except OSError as error:
                assert error.errno == errno.ENOSPC
                length, rest = os.fstat(filler.fileno()).st_size, rest // 2
        assert free_bytes() <= leaving
        yield


def disk_with(free_mib):
    return full_disk(even_for_root=False, leaving=free_mib * MIB)
