"""What the campaigns share: holding a daemon before a step, and striking there.

A traced run without a fault gives the list of steps, and a seed picks a step and a fault. A
campaign keeps its memory outside the guest, and carries on from there after a power cut.
"""

import json
import os
import signal
import sys
import time
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, Popen
from threading import Timer

from disk import full_disk
from worker import SHARE, check, main_pid, run

KILL_APPLICATION, KILL_BROKER, KILL_SUPERVISOR, FILL_DISK, CUT_POWER = (
    "kill the application",
    "kill the broker",
    "kill the supervisor",
    "fill the disk",
    "cut the power",
)
MEMORY = SHARE / "campaign.json"


@contextmanager
def tracing(step):
    daemons = [f"{name}={main_pid(name)}" for name in ("broker", "supervisor")]
    command = [sys.executable, "-S", Path(__file__).with_name("stepper.py"), step, *daemons]
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as stepper:
        try:
            assert stepper.stdout.readline() == "tracing\n"
            yield stepper
        finally:
            stepper.kill()


class Campaign:
    """A subclass has FAULTS, with the power cut last, and the methods that `run` calls."""

    def run(self, choice):
        check("systemctl", "start", "stillmade-supervisor.service", "stillmade-broker.service")
        if MEMORY.exists():
            vars(self).update(json.loads(MEMORY.read_text()))
        else:
            self.trial, self.outcomes = None, []
            self.steps = self.prepare()
            self.seeds = self.choose(choice)
            print(f"{len(self.steps)} steps, {len(self.seeds)} faults")
        while self.trial or self.seeds:
            if not self.trial:
                seed = self.seeds.pop(0)
                kind, step = divmod(seed, len(self.steps))
                fault, step = self.FAULTS[kind % len(self.FAULTS)], self.steps[step]
                print(f"seed {seed:3}: {fault} before {step}: ", end="")
                self.trial = {"fault": fault, "passed": []}
                self.strike(step)
            self.outcomes.append(self.examine())
            self.trial = None
        self.conclude()
        counts = ", ".join(f"{self.outcomes.count(it)} {it}" for it in sorted(set(self.outcomes)))
        print(f"Every promise held after {len(self.outcomes)} faults: {counts}")

    def choose(self, choice):
        count = len(self.steps)
        if choice == ["soak"]:
            assert len(self.FAULTS) * count >= self.LEAST_SOAK_FAULTS
            return list(range(len(self.FAULTS) * count))
        if choice == ["sample"]:
            others = len(self.FAULTS) - 1
            cuts = [others * count + self.steps.index(step) for step in self.SAMPLED_POWER_CUTS]
            steps = range(0, count, self.SAMPLE_INTERVAL)
            return [turn % others * count + step for turn, step in enumerate(steps)] + cuts
        names = [f"{fault} before {step}" for fault in self.FAULTS for step in self.steps]
        return [int(seed) if seed.isdigit() else names.index(seed) for seed in choice]

    def remember(self):
        with MEMORY.with_suffix(".new").open("w") as file:
            json.dump(vars(self), file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, MEMORY)

    def strike_before(self, step, start_client):
        """`start_client` begins what takes the steps, and returns its future."""
        fault, passed = self.trial["fault"], self.trial["passed"]
        victims = {KILL_BROKER: [main_pid("broker")], KILL_SUPERVISOR: [main_pid("supervisor")]}
        if fault == KILL_APPLICATION:
            victims[fault] = map(int, run("pgrep", "--full", "^python3 -u /app").stdout.split())
        with tracing(step) as stepper:
            client = start_client()
            patience = Timer(60, stepper.kill)
            patience.start()
            while (line := stepper.stdout.readline()) != f"{step}\n":
                assert line, f"it ended without that step: {client.exception()!r}, {passed}"
                passed.append(line.strip())
            patience.cancel()
            if fault == CUT_POWER:
                self.remember()
                Path("/mnt/control/cut").touch()
                time.sleep(60)
                sys.exit("the power stayed on; run this under vm/run --power-cuts")
            elif fault == FILL_DISK:
                with full_disk():
                    stepper.kill()
                    # An outcome that cannot be recorded must wait for room.
                    wait([client], timeout=2)
            else:
                for pid in victims[fault]:
                    # In the last steps, the application has ended already.
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
        client.result()
