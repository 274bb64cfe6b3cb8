"""The guest's half of tests/bench. docs/performance.md gives the method."""

import json
import sys
from pathlib import Path

import block_rounds
import build_rounds
import growth_rounds
import layer_rounds
import neighbour_rounds
import noop_rounds
import session_rounds
import source_rounds
import transfer_rounds
from worker import check

GROUPS = {
    "noop": noop_rounds.idle,
    "sustained": noop_rounds.sustained,
    "build": build_rounds.measure,
    "seal": source_rounds.measure,
    "aged": noop_rounds.aged,
    "session": session_rounds.measure,
    "transfer": transfer_rounds.measure,
    "scale": growth_rounds.scale,
    "neighbour": neighbour_rounds.measure,
    "layer": layer_rounds.measure,
    "block": block_rounds.measure,
    "flat": growth_rounds.flat,
}


def describe(name, ratio, target, **details):
    met = "met" if ratio <= target else "missed"
    if "medianMs" in details.get("ours", {}):
        sides = (details.pop("ours"), details.pop("peer"))
        details["ms"] = " against ".join(f"{it['medianMs']} (p95 {it['p95Ms']})" for it in sides)
    text = "; ".join(f"{key} {value}" for key, value in details.items())
    return f"{name:26} ratio {ratio:<6} target {target:<5} {met:6}  {text}"


def engine():
    if "User Mode Linux" in Path("/proc/cpuinfo").read_text():
        return "uml"
    return "kvm" if check("systemd-detect-virt").strip() == "kvm" else "tcg"


def main(*arguments):
    rows = (row for name in arguments if name != "--json" for row in GROUPS[name]())
    if "--json" in arguments:
        print(json.dumps([{**row, "engine": engine()} for row in rows], indent=2))
        return
    print(f"Engine: {engine()}")
    for row in rows:
        print(describe(**row), flush=True)


main(*sys.argv[1:])
