"""Many clients at once, some of which never read a reply."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from host import Placement, events, package
from wire import Connection
from worker import (
    COMPUTE,
    SOAK,
    assert_store_is_sound,
    await_spares,
    call,
    check,
    discard_spares,
    journal,
    main_pid,
    resident_kib,
    residue,
    result,
    shell,
    until,
    until_gone,
)

CLIENTS, PROJECTS = 64, 4
JOBS = 1000 if SOAK else 128
DAEMONS = ("supervisor", "broker")
JOB_QUEUED = "b24184e553104862a27d19d6bb47c6b8"
JOB_ENDED, RUN_RELEASED = "0f8a54daf95e49ef9e2ca7fc607bf0c3", "cd82a504320a4bb897e08cd507bb25f2"
# What an allocator and SQLite's page cache may keep of a burst.
SLACK_KIB = {"supervisor": 2 * 1024, "broker": 14 * 1024}


def recorded():
    return {it.get("STILLMADE_REQUEST_ID") for it in journal(f"MESSAGE_ID={JOB_QUEUED}")}


def held():
    pids = [main_pid(daemon) for daemon in DAEMONS]
    descriptors = [len(os.listdir(f"/proc/{pid}/fd")) for pid in pids]
    mounts = [Path(f"/proc/{pid}/mountinfo").read_text() for pid in (1, *pids)]
    return pids, descriptors, mounts


def test_each_of_many_jobs_has_one_outcome_and_leaves_nothing(configure):
    configure(f'slots = {{ "{COMPUTE}" = 4 }}')
    app, places = package("echo done", None), [Placement.new() for _ in range(PROJECTS)]
    approved = [place.request(app) | {"placement": None} for place in places]
    requests = [approved[n % PROJECTS] | {"requestId": f"load-{n}"} for n in range(JOBS)]
    shell("true")
    # SQLite keeps the descriptor of a collection's connection for the next one, and the broker
    # collects by itself soon after its start.
    check("stillmadectl", "gc")
    await_spares(1)
    discard_spares()
    idle, idle_kib = held(), {daemon: resident_kib(daemon) for daemon in DAEMONS}

    def client(number, connection):
        """One in four never reads, and one in four asks for progress and leaves that unread."""
        for request in requests[number::CLIENTS]:
            if number % 4 == 0:
                connection.send("Submit", request)
            elif number % 4 == 1:
                connection.send("Follow", call("Submit", **request), more=True)
            else:
                connection.call("Follow", **connection.call("Submit", **request))

    with ExitStack() as stack, ThreadPoolExecutor(CLIENTS) as pool:
        connections = [stack.enter_context(Connection()) for _ in range(CLIENTS)]
        list(pool.map(client, range(CLIENTS), connections))
        until(lambda: recorded() >= {request["requestId"] for request in requests})
        jobs = [call("Submit", **request)["execution"] for request in requests]
        failures = [result(job)["failure"] for job in set(jobs)]
        assert failures == [None] * JOBS, "\n".join(map(str, filter(None, failures)))

    once = Counter(jobs)
    told = [event for place in places for event in events(place.project)]
    assert Counter(it["execution"] for it in told if it["event"] == "job-ended") == once
    for message in (RUN_RELEASED, JOB_ENDED):
        logged = (it["STILLMADE_EXECUTION_ID"] for it in journal(f"MESSAGE_ID={message}"))
        assert Counter(job for job in logged if job in once) == once
    until_gone(residue)
    until(lambda: discard_spares() or held() == idle, explain=lambda: f"{held()} != {idle}")
    limits = {daemon: idle_kib[daemon] + SLACK_KIB[daemon] for daemon in DAEMONS}
    until(lambda: all(resident_kib(daemon) < limits[daemon] for daemon in DAEMONS))
    print({daemon: resident_kib(daemon) - idle_kib[daemon] for daemon in DAEMONS}, "KiB more")
    assert_store_is_sound()
