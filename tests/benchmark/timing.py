"""How a round is timed, and how rounds become a row."""

import math
import os
import re
import shutil
import statistics
import time
from pathlib import Path

from worker import main_pid

WARM_UP_ROUNDS = 3
QUIET_SECONDS, QUIET_SWITCHES = 0.1, 12


def settle():
    """Waits until the guest is idle, so that neither side pays for what the other left to do."""

    def switches():
        return int(re.search(r"ctxt (\d+)", Path("/proc/stat").read_text())[1])

    def is_anything_else_running():
        return not Path("/proc/loadavg").read_text().split()[3].startswith("1/")

    for _ in range(600):
        before = switches()
        time.sleep(QUIET_SECONDS)
        if switches() - before <= QUIET_SWITCHES and not is_anything_else_running():
            return
    raise TimeoutError("the guest never became idle")


def timed(action, *arguments, **parameters):
    start = time.perf_counter()
    action(*arguments, **parameters)
    return (time.perf_counter() - start) * 1000


def timed_from_idle(action, *arguments, **parameters):
    settle()
    return timed(action, *arguments, **parameters)


def program(name, *arguments):
    """Runs a peer at the least cost that Python allows: no pipes, and no search of PATH."""
    path = shutil.which(name)

    def run():
        pid = os.posix_spawn(path, [name, *map(str, arguments)], {"PATH": os.environ["PATH"]})
        assert os.waitpid(pid, 0)[1] == 0, f"{name} failed"

    return run


def job(connection, **request):
    execution = connection.call("Submit", **request)["execution"]
    result = connection.call("Follow", execution=execution)["job"]["result"]
    assert result["outcome"] == "succeeded", result["failure"]
    return result


def peak_mib(daemon):
    status = Path(f"/proc/{main_pid(daemon)}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def summary(milliseconds):
    p95 = statistics.quantiles(milliseconds, n=20, method="inclusive")[-1]
    return {"medianMs": round(statistics.median(milliseconds), 1), "p95Ms": round(p95, 1)}


def comparison(name, ours, peer, target, average=statistics.median, **details):
    sides = {"ours": summary(ours), "peer": summary(peer), "rounds": len(ours)}
    return row(name, average(ours) / average(peer), target, **sides, **details)


def memory_row(name, mib, limit_mib):
    return row(name, mib / limit_mib, 1, residentMiB=round(mib, 1), limitMiB=limit_mib)


def row(name, ratio, target, **details):
    """Rounds up, so that no miss reads as met."""
    return {"name": name, "ratio": math.ceil(ratio * 1000) / 1000, "target": target, **details}
