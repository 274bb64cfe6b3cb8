"""The rounds of the rows about a job that does nothing."""

import shutil
import sqlite3
import statistics
from contextlib import closing

from timing import (
    WARM_UP_ROUNDS,
    comparison,
    job,
    memory_row,
    program,
    settle,
    timed,
    timed_from_idle,
)
from wire import Connection
from worker import DATA, SHARE, base_runtime, call, check, resident_kib

IDLE_ROUNDS, MISS_ROUNDS, SUSTAINED_JOBS = 100, 20, 200
AGED_RECEIPTS, AGED_TURNS, AGED_ROUNDS_PER_TURN = 100_000, 5, 20
ROOT = f"/run/stillmade/runtimes/{base_runtime()}"
DATABASE = DATA / "projects/records.db"

bubblewrap = program(
    *("bwrap", "--unshare-all", "--new-session", "--die-with-parent", "--cap-drop", "ALL"),
    *("--ro-bind", ROOT, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/work", "true"),
)
# A job's unit, with systemd's nearest equivalents of its scratch and its seccomp filter.
HARDENING = f"""RootDirectory={ROOT} MountAPIVFS=yes BindLogSockets=no User=stillmade-job-31
CapabilityBoundingSet= NoNewPrivileges=yes KeyringMode=private PrivateDevices=yes
PrivateNetwork=yes PrivateIPC=yes PrivatePIDs=yes ProtectHostname=yes ProtectControlGroupsEx=strict
CPUQuota=100% MemoryMax=512M MemorySwapMax=0 TasksMax=64 LimitCORE=0
TemporaryFileSystem=/work:size=96M SystemCallFilter=@system-service"""
systemd_run = program(
    *("systemd-run", "--wait", "--quiet", "--collect"),
    *(f"--property={setting}" for setting in HARDENING.split()),
    "/usr/bin/true",
)


def nsjail():
    """From the guest's own disk, which is faster than the share."""
    folder = shutil.copytree(SHARE / "nsjail/peers", "/var/tmp/nsjail")
    # In a user namespace it cannot remount a root that is already nosuid and nodev.
    return program(
        *(f"{folder}/nsjail/bin/nsjail", "--quiet", "--mode", "o", "--disable_clone_newuser"),
        *("--user", 65534, "--group", 65534, "--chroot", ROOT, "--tmpfsmount", "/work"),
        *("--", "/usr/bin/true"),
    )


def noop(connection):
    return job(connection, exec={"command": ["true"]})


def idle():
    with Connection() as connection:
        sides = (lambda: noop(connection), bubblewrap, systemd_run, nsjail())
        rounds = [list(map(timed_from_idle, sides)) for _ in range(WARM_UP_ROUNDS + IDLE_ROUNDS)]
    ours, bare, hardened, jailed = zip(*rounds[WARM_UP_ROUNDS:], strict=True)
    yield comparison("noop-vs-bubblewrap", ours, bare, 1)
    yield comparison("noop-vs-systemd-run", ours, hardened, 0.15)
    yield comparison("noop-vs-nsjail", ours, jailed, 1)
    for daemon, limit_mib in (("supervisor", 10), ("broker", 30)):
        yield memory_row(f"idle-{daemon}", resident_kib(daemon) / 1024, limit_mib)
    yield from without_spare()


def without_spare():
    """Each job has other ceilings than the last, so the slot holds a spare that does not suit."""
    with Connection() as connection:
        ours, peer = [], []
        for number in range(WARM_UP_ROUNDS + MISS_ROUNDS):
            request = {"exec": {"command": ["true"]}, "ceilings": {"tasks": 8 + number}}
            ours.append(timed_from_idle(job, connection, **request))
            peer.append(timed_from_idle(systemd_run))
    yield comparison("noop-without-spare", ours[WARM_UP_ROUNDS:], peer[WARM_UP_ROUNDS:], 1)


def sustained():
    """Ours, the peer twice, and ours again, so that a drift favours neither."""
    with Connection() as connection:
        ours, peer = (lambda: noop(connection), []), (systemd_run, [])
        for action, milliseconds in (ours, peer, peer, ours):
            settle()
            milliseconds += (timed(action) for _ in range(SUSTAINED_JOBS))
    means = [round(statistics.mean(it), 1) for _, it in (ours, peer)]
    yield comparison("sustained", ours[1], peer[1], 0.8, statistics.mean, meansMs=means)


def age(database, execution):
    """A fixture: copies of one real job's rows under new IDs. Their signatures are not valid."""
    with closing(sqlite3.connect(database)) as records:
        records.executescript(f"""
            PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536;
            CREATE TEMP TABLE copies AS
                WITH RECURSIVE numbers (n) AS (
                    SELECT max(sequence) + 1 FROM receipts UNION ALL SELECT n + 1 FROM numbers
                    LIMIT {AGED_RECEIPTS})
                SELECT n, lower(hex(randomblob(4))) || printf('-0000-4000-8000-%012x', n) AS new
                FROM numbers;
            INSERT INTO executions
                SELECT new, NULL, request_digest, project, placement, run, ended_at, warrant,
                       replace(bindings, id, new), request
                FROM copies, executions WHERE id = '{execution}';
            INSERT INTO receipts SELECT new, n, lower(hex(randomblob(32))), envelope
                FROM copies, receipts WHERE execution = '{execution}';
            INSERT INTO results SELECT new, project, placement, conclusion, value_bytes
                FROM copies, results WHERE execution = '{execution}';
            INSERT INTO setups SELECT new, body FROM copies, setups WHERE execution = '{execution}';
            PRAGMA journal_mode = WAL;""")


def broker(verb):
    check("systemctl", "reset-failed")
    check("systemctl", verb, "stillmade-broker.socket", "stillmade-broker.service")


def put_away(name):
    broker("stop")
    with closing(sqlite3.connect(DATABASE)) as records:
        records.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return DATABASE.rename(DATABASE.with_name(name))


def bring_back(database):
    database.rename(DATABASE)
    check("sync")
    broker("start")


def aged():
    """One broker takes turns on two databases."""
    execution = call("Submit", exec={"command": ["true"]})["execution"]
    call("Follow", execution=execution)
    own = put_away("own.db")
    times = {own.with_name(name): [] for name in ("aged.db", "empty.db")}
    full, empty = times
    for copy in times:
        check("cp", "--preserve", own, copy)
    age(full, execution)
    with closing(sqlite3.connect(empty)) as records:
        tables = ("results", "setups", "receipts", "executions")
        records.executescript("".join(f"DELETE FROM {it};" for it in tables) + "VACUUM")
    for _ in range(AGED_TURNS):
        for database, milliseconds in times.items():
            bring_back(database)
            assert (call("GetStatus")["receipts"] > AGED_RECEIPTS) == (database == full)
            with Connection() as connection:
                count = WARM_UP_ROUNDS + AGED_ROUNDS_PER_TURN
                rounds = [timed_from_idle(noop, connection) for _ in range(count)]
            milliseconds += rounds[WARM_UP_ROUNDS:]
            put_away(database.name)
    for database in times:
        database.unlink()
    bring_back(own)
    yield comparison("aged", *times.values(), 1.1)
