"""The rounds of the row about a large file."""

import hashlib
import os
import tempfile
import time
from pathlib import Path

from timing import comparison, memory_row, peak_mib
from wire import Connection
from worker import DATA, check, restart

LENGTH, CHUNK_BYTES, ROUNDS = 1 << 30, 1 << 20, 3


def there_and_back(source, copy):
    with Connection() as connection, source.open("rb") as file:
        connection.send("Upload", {"length": LENGTH, "resume": "benchmark"}, upgrade=True)
        connection.receive()
        while chunk := file.read(CHUNK_BYTES):
            connection.socket.sendall(chunk)
        blob = connection.receive()["parameters"]["blob"]

        connection.send("Download", {"blob": blob}, upgrade=True)
        connection.receive()
        with copy.open("wb") as file:
            digest = hashlib.sha256()
            while file.tell() < LENGTH:
                chunk, connection.buffer = (
                    connection.buffer or connection.socket.recv(CHUNK_BYTES),
                    b"",
                )
                assert chunk
                digest.update(chunk)
                file.write(chunk)
    assert digest.hexdigest() == blob
    return DATA / "projects/blobs-v1" / blob


def by_hand(source, copy):
    middle = copy.with_name("middle")
    for one, other in ((source, middle), (middle, copy)):
        check("cp", "--reflink=never", one, other)
        check("sha256sum", other)
    return middle


def measure():
    restart()
    times = {there_and_back: [], by_hand: []}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        source, copy = Path(folder, "source"), Path(folder, "copy")
        with source.open("wb") as file:
            file.writelines(os.urandom(CHUNK_BYTES) for _ in range(LENGTH // CHUNK_BYTES))
        for _ in range(ROUNDS):
            for action, milliseconds in times.items():
                os.sync()
                start = time.perf_counter()
                stored = action(source, copy)
                milliseconds.append((time.perf_counter() - start) * 1000)
                for file in (stored, copy):
                    file.unlink()
    yield comparison("transfer", *times.values(), 2)
    yield memory_row("transfer-broker", peak_mib("broker"), 100)
