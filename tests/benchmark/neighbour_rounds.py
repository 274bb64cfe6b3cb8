"""The rounds of the rows about a small project whose neighbour has a very large placement."""

import itertools
import sqlite3
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing

from host import APPEND, Placement, inline, package
from noop_rounds import DATABASE
from timing import row, settle, timed
from worker import call, check, stdout

ASSETS, SAVES_PER_CYCLE, CYCLES, GROWTH_SAVES = 10_000, 3, 4, 10
IDLE_SECONDS, PAUSE_SECONDS = 10, 0.05
ALLOWED_FACTOR, ALLOWED_EXTRA_MS = 2, 100


def large_placement(app):
    place = Placement.new("large")
    assets = {f"media/{n:05}": f"asset {n}\n" for n in range(ASSETS)}
    assert place.put(app, {"doc": "", **assets})["files"] == ASSETS + 1
    return place


def save_one_document(place, app):
    ended = place.run(app)
    stdout(ended)
    assert ended["revision"]["files"] == ASSETS + 1
    return ended["revision"]["revision"]


def save_restore_and_delete(app):
    for cycle in range(CYCLES):
        place = large_placement(app)
        imported = place.revision()
        for _ in range(SAVES_PER_CYCLE):
            place.call("Restore", revision=save_one_document(place, app), to=imported)
        # In the other cycles, the project still has the placement when it is deleted.
        if cycle % 2:
            place.call("DeletePlacement")
        call("DeleteProject", project=place.project)


def small_projects_calls(app):
    place, edits = Placement.new("small"), itertools.count()
    first = current = place.put(app, {"doc": "first"})["revision"]

    def read():
        place.call("GetRevision", revision=first)

    def save():
        nonlocal current
        fields = {"package": app, "files": inline({"doc": f"edit {next(edits)}"})}
        current = place.call("ImportRevision", revision=current, **fields)["revision"]["revision"]

    return read, save


def times_during(actions, work, *arguments):
    """`work` gets a process of its own, so that Python's global lock delays no timed call."""

    def repeat(action):
        milliseconds = []
        while not working.done():
            milliseconds.append(timed(action))
            time.sleep(PAUSE_SECONDS)
        return milliseconds

    settle()
    with ProcessPoolExecutor(1) as process, ThreadPoolExecutor(len(actions)) as threads:
        working = process.submit(work, *arguments)
        times = list(threads.map(repeat, actions))
    working.result()
    return times


def database_kib():
    """Free pages are left out, since a database that reuses them grows without a longer file."""
    sql = """SELECT (page_count - freelist_count) * page_size / 1024.0
             FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    with closing(sqlite3.connect(f"file:{DATABASE}?mode=ro", uri=True)) as records:
        return records.execute(sql).fetchone()[0]


def growth_kib_per_revision(app):
    place = large_placement(app)
    before = database_kib()
    for _ in range(GROWTH_SAVES):
        save_one_document(place, app)
    growth = database_kib() - before
    call("DeleteProject", project=place.project)
    return round(growth / GROWTH_SAVES, 1)


def neighbour_row(name, idle, busy, **details):
    """A stall delays only one call of many, so a percentile would hide what the worst shows."""
    usual = statistics.median(idle)
    allowed = ALLOWED_FACTOR * usual + ALLOWED_EXTRA_MS
    times = {"worstMs": max(busy), "allowedMs": allowed, "idleMedianMs": usual}
    times["busyMedianMs"] = statistics.median(busy)
    rounded = {key: round(it, 1) for key, it in times.items()}
    return row(name, max(busy) / allowed, 1, **rounded, rounds=len(busy), **details)


def measure():
    app = package(APPEND)
    actions = small_projects_calls(app)
    idle_reads, idle_saves = times_during(actions, time.sleep, IDLE_SECONDS)
    reads, saves = times_during(actions, save_restore_and_delete, app)
    growth = growth_kib_per_revision(app)
    # Later groups should not pay for the deleted assets' files.
    check("stillmadectl", "gc", "--keep-uploads=0")
    yield neighbour_row("neighbour-read", idle_reads, reads)
    yield neighbour_row("neighbour-save", idle_saves, saves, databaseKiBPerRevision=growth)
