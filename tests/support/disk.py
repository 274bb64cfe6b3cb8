"""Fills the guest's disk."""

import errno
import os
import tempfile
from contextlib import contextmanager

from worker import DATA

BLOCK = 4096


@contextmanager
def full_disk(*, even_for_root=True):
    with tempfile.TemporaryFile(dir=DATA) as filler:
        disk, length = os.statvfs(DATA), 0
        rest = (disk.f_bfree if even_for_root else disk.f_bavail) * disk.f_frsize
        while rest >= BLOCK:
            try:
                os.posix_fallocate(filler.fileno(), length, rest)
                length += rest
                rest = BLOCK if even_for_root else os.statvfs(DATA).f_bavail * disk.f_frsize
            except OSError as error:
                assert error.errno == errno.ENOSPC
                length, rest = os.fstat(filler.fileno()).st_size, rest // 2
        assert os.statvfs(DATA).f_bavail == 0
        yield
