"""How time and memory follow the amount of work, and what many jobs leave behind."""

import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from host import Placement
from noop_rounds import noop
from session_rounds import PAUSE_SECONDS, install_desktop
from sessions import Session, Stream
from source_rounds import repository
from timing import job, peak_mib, row, settle, summary, timed
from wire import Connection
from worker import check, main_pid, resident_kib, restart

FACTOR, ROUNDS = 10, 3
FLAT_JOBS, FLAT_WARM_UP_JOBS = 10_000, 1_000
DAEMONS = ("supervisor", "broker")


@contextmanager
def source_files(count):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        repository(Path(folder), count)
        os.sync()
        yield lambda: check("stillmadectl", "build", folder, "--artifact", "done")


@contextmanager
def output_bytes(count):
    command = ["sh", "-c", f"head -c {count} /dev/urandom > out"]
    with Connection() as connection:
        yield lambda: job(connection, exec={"command": command, "outputs": ["out"]})


@contextmanager
def clients(count):
    with ExitStack() as stack, ThreadPoolExecutor(count) as pool:
        yield lambda: list(
            pool.map(lambda _: noop(stack.enter_context(Connection())), range(count))
        )


@contextmanager
def viewers(count):
    install_desktop()
    session = Session.open(Placement.new())

    def join_and_see_a_key():
        tokens = (session.token(f"viewer {n}", "viewer") for n in range(count))
        streams = [stack.enter_context(Stream(token).greet()) for token in tokens]
        (before,) = {stream.corner() for stream in streams}
        editor.type("x")
        for stream in streams:
            while stream.corner(incremental=True) == before:
                pass

    with ExitStack() as stack, session.editor() as editor:
        yield join_and_see_a_key
    session.call("CloseSession")


def cost(work, size):
    """In fresh daemons: the time, and how far their memory rose above its level before the work."""
    restart()
    with Connection() as connection:
        noop(connection)
    settle()
    with work(size) as action:
        time.sleep(PAUSE_SECONDS)
        for daemon in DAEMONS:
            Path(f"/proc/{main_pid(daemon)}/clear_refs").write_text("5")
        before = sum(map(peak_mib, DAEMONS))
        return timed(action), sum(map(peak_mib, DAEMONS)) - before


def scale():
    for work, usual in (
        (source_files, 5_000),
        (output_bytes, 6 << 20),
        (clients, 10),
        (viewers, 4),
    ):
        sizes = [usual, FACTOR * usual]
        rounds = [[cost(work, size) for size in sizes] for _ in range(ROUNDS)]
        times, rises = ([[it[n][kind] for it in rounds] for n in (0, 1)] for kind in (0, 1))
        name = "scale-" + work.__name__.replace("_", "-")
        small, large = map(statistics.median, times)
        yield row(name, large / small / FACTOR, 1, sizes=sizes, times=list(map(summary, times)))
        small, large = map(statistics.median, rises)
        rise = [round(small, 2), round(large, 2)]
        yield row(f"{name}-memory", large / small / FACTOR, 1, sizes=sizes, riseMiB=rise)


def holdings():
    settle()
    pids = [main_pid(daemon) for daemon in DAEMONS]
    units = check("systemctl", "list-units", "--all", "--plain", "--no-legend")
    mounts = "".join(Path(f"/proc/{pid}/mountinfo").read_text() for pid in (1, *pids))
    return pids, {
        "memory": sum(map(resident_kib, DAEMONS)),
        "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in (1, *pids)),
        "mounts": mounts.count("\n"),
        "units": units.count("\n"),
    }


def flat():
    """The warm-up fills SQLite's page cache, which is bounded. Memory is in KiB."""
    seen = []
    with Connection() as connection:
        for count in (FLAT_WARM_UP_JOBS, FLAT_JOBS):
            for _ in range(count):
                noop(connection)
            seen.append(holdings())
    (first_pids, before), (last_pids, after) = seen
    assert first_pids == last_pids, "a daemon was restarted"
    for kind in before:
        counts = {"before": before[kind], "after": after[kind], "jobs": FLAT_JOBS}
        yield row(
            f"flat-{kind}", after[kind] / before[kind], 1.05 if kind == "memory" else 1, **counts
        )
