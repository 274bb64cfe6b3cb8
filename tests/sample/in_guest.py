"""Runs in the guest: builds each named repository, and writes its result to the shared folder."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from results import Result

SOURCES = Path(__file__).resolve().parent / "sources"
OUT = Path.cwd()
# These are the statuses of `timeout` for a command that it has interrupted, or has had to kill.
OVER_LIMIT = (124, 137, -9)


def build(name: str, limit_seconds: str) -> Result:
    command = ["timeout", "--foreground", "--signal=INT", "--kill-after=60", limit_seconds]
    command += ["stillmadectl", "--json", "build", str(SOURCES / name), "--install"]
    began = time.monotonic()
    with (OUT / f"{name}.log").open("wb", buffering=0) as log:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=log, check=False)
        seconds = round(time.monotonic() - began, 1)
        document: dict[str, Any] = json.loads(done.stdout or "{}")
        rounds = document.get("rounds", [])
        if done.returncode != 0:
            log.write(
                f"\n===== failure\n{json.dumps(document.get('failure'), indent=2)}\n".encode()
            )
            for number, entry in enumerate(rounds, 1):
                log.write(f"\n===== the output of round {number}\n".encode())
                logs = ["stillmadectl", "logs", entry["execution"]]
                subprocess.run(logs, stdout=log, stderr=log, check=False)
    cause, message = explain(done.returncode, document)
    workarounds = (document.get("report") or {}).get("workarounds") or []
    return Result(name, done.returncode == 0, len(rounds), seconds, cause, message, workarounds)


def explain(status: int, document: dict[str, Any]) -> tuple[str, str]:
    if status in OVER_LIMIT:
        return "over-limit", "it took longer than the sample's --limit"
    if failure := document.get("failure"):
        return failure["cause"], failure["message"]
    if status != 0:
        error = document.get("error", f"status {status}").rpartition(".")[2]
        return (document.get("parameters") or {}).get("cause", error), document.get("message", "")
    report = document["report"]
    return ("probe", "; ".join(report["probeReasons"])) if report["probe"] else ("", "")


def main() -> None:
    limit_seconds, *names = sys.argv[1:]
    for number, name in enumerate(names, 1):
        result = build(name, limit_seconds)
        result.save(OUT)
        print(f"[{number}/{len(names)}] {result.row()}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
