"""The guest's half of tests/bench. docs/performance.md gives the method."""

import json
import statistics
import sys
import time
from pathlib import Path

import session_rounds
import transfer_rounds

from wire import Connection
from worker import SHARE, base_runtime, check, resident_kib, seal, statement

NOOP_ROUNDS, BUILD_ROUNDS, WARM_UP_ROUNDS = 50, 3, 3
ROOT = f"/run/stillmade/runtimes/{base_runtime()}"

BUBBLEWRAP = [
    *("bwrap", "--unshare-all", "--new-session", "--die-with-parent", "--cap-drop", "ALL"),
    *("--ro-bind", ROOT, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/work", "true"),
]
# A job's unit, with systemd's nearest equivalents of its scratch and its seccomp filter.
HARDENING = f"""RootDirectory={ROOT} MountAPIVFS=yes BindLogSockets=no User=stillmade-job-31
CapabilityBoundingSet= NoNewPrivileges=yes KeyringMode=private PrivateDevices=yes
PrivateNetwork=yes PrivateIPC=yes PrivatePIDs=yes ProtectHostname=yes ProtectControlGroupsEx=strict
CPUQuota=100% MemoryMax=512M MemorySwapMax=0 TasksMax=64 LimitCORE=0
TemporaryFileSystem=/work:size=96M SystemCallFilter=@system-service"""
SYSTEMD_RUN = [
    *("systemd-run", "--wait", "--quiet", "--collect"),
    *(f"--property={setting}" for setting in HARDENING.split()),
    "/usr/bin/true",
]
# The guest has no compiler, so the peer borrows the runtime's through a plain chroot.
UNSANDBOXED = """root=$1; shift
mount -t tmpfs none $root/work; mount -t tmpfs none $root/tmp
mount --rbind /dev $root/dev; mount -t proc none $root/proc
cp -R /mnt/share/cjson $root/work/src; mount --bind /usr/share/stillmade $root/inputs
start=$(date +%s%N); chroot $root sh -ec "$*" >&2; echo $(($(date +%s%N) - start))"""


def job(connection, **request):
    execution = connection.call("Submit", **request)["execution"]
    result = connection.call("Follow", execution=execution)["job"]["result"]
    assert result["outcome"] == "succeeded", result["failure"]
    return result


def timed(action, *arguments, **parameters):
    start = time.perf_counter()
    value = action(*arguments, **parameters)
    return (time.perf_counter() - start) * 1000, value


def summary(milliseconds):
    p95 = statistics.quantiles(milliseconds, n=20, method="inclusive")[-1]
    return {"medianMs": round(statistics.median(milliseconds), 1), "p95Ms": round(p95, 1)}


def comparison(name, ours, peer, target):
    ratio = round(statistics.median(ours) / statistics.median(peer), 3)
    sides = {"ours": summary(ours), "peer": summary(peer), "rounds": len(ours)}
    return {"name": name, "ratio": ratio, "target": target, **sides}


def noop_rows(connection):
    rounds = [
        (
            timed(job, connection, exec={"command": ["true"]})[0],
            timed(check, *BUBBLEWRAP)[0],
            timed(check, *SYSTEMD_RUN)[0],
        )
        for _ in range(WARM_UP_ROUNDS + NOOP_ROUNDS)
    ]
    ours, bubblewrap, systemd_run = zip(*rounds[WARM_UP_ROUNDS:], strict=True)
    return [
        comparison("noop-vs-bubblewrap", ours, bubblewrap, 1),
        comparison("noop-vs-systemd-run", ours, systemd_run, 0.15),
    ]


def build_row(connection):
    build = {"source": seal(SHARE / "cjson"), "test": True, "artifacts": ["libcjson.so.1.7.18"]}
    build["cache"] = "refresh"
    ours, peer = [], []
    for _ in range(1 + BUILD_ROUNDS):
        milliseconds, result = timed(job, connection, build=build)
        ours.append(milliseconds)
        script = "; ".join(map(" ".join, statement(result)["predicate"]["commands"]))
        nanoseconds = check("unshare", "--mount", "sh", "-ec", UNSANDBOXED, "-", ROOT, script)
        peer.append(int(nanoseconds) / 1e6)
    return comparison("build", ours[1:], peer[1:], 1.05)


def memory_row(name, mib, limit_mib):
    row = {"name": name, "ratio": round(mib / limit_mib, 3), "target": 1}
    return {**row, "residentMiB": round(mib, 1), "limitMiB": limit_mib}


def describe(row):
    if "residentMiB" in row:
        detail = f"{row['residentMiB']} MiB of {row['limitMiB']} MiB"
    else:
        sides = (row["ours"], row["peer"])
        detail = " against ".join(f"{it['medianMs']} ms (p95 {it['p95Ms']})" for it in sides)
    met = "met" if row["ratio"] <= row["target"] else "missed"
    return f"{row['name']:20} ratio {row['ratio']:<6} target {row['target']:<5} {met:6}  {detail}"


def engine():
    if "User Mode Linux" in Path("/proc/cpuinfo").read_text():
        return "uml"
    return "kvm" if check("systemd-detect-virt").strip() == "kvm" else "tcg"


def main():
    with Connection() as connection:
        rows = [*noop_rows(connection), build_row(connection)]
    for daemon, limit_mib in (("supervisor", 10), ("broker", 30)):
        rows.append(memory_row(f"idle-{daemon}", resident_kib(daemon) / 1024, limit_mib))
    rows += [comparison(*row) for row in session_rounds.measure()]
    ours, peer, peak_mib = transfer_rounds.measure()
    rows += [comparison("transfer", ours, peer, 2), memory_row("transfer-broker", peak_mib, 100)]
    if "--json" in sys.argv:
        print(json.dumps([{**row, "engine": engine()} for row in rows], indent=2))
    else:
        print(f"Engine: {engine()}", *map(describe, rows), sep="\n")


main()
