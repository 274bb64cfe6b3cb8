"""Strikes a job with one fault at one step, and then holds the worker to its promises.

    campaign.py sample | soak | SEED…

The job restores and saves state and exports an image, so it has two runs: its own and a decoder's.
The first takes a spare, the second finds none, and the steps go on until each slot has a new one.
A traced job without a fault gives the list of steps, and a seed picks a step and a fault. The
campaign keeps its memory outside the guest, and carries on from there after a power cut.
"""

import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from threading import Timer

from disk import full_disk
from host import IMAGE_OUTPUT, Placement, download, events, package, png
from wire import Refusal
from worker import (
    DATA,
    SHARE,
    assert_store_is_sound,
    await_spares,
    call,
    check,
    end_spare,
    journal,
    main_pid,
    residue,
    result,
    statement,
    stdout,
    until,
    until_gone,
    verdict,
)

FAULTS = KILL_BROKER, KILL_SUPERVISOR, FILL_DISK, CUT_POWER = (
    "kill the broker",
    "kill the supervisor",
    "fill the disk",
    "cut the power",
)
ALLOWED = {
    KILL_BROKER: {("interrupted", "broker-restarted")},
    KILL_SUPERVISOR: {("interrupted", "supervisor-lost"), ("faulted", "worker-fault")},
    FILL_DISK: {("faulted", "disk-full")},
    CUT_POWER: {("interrupted", "broker-restarted")},
}
SAMPLED_POWER_CUTS = (
    "supervisor: release the gate #1",
    "broker: sync records.db-wal #4",
    "broker: reply with job #1",
)
FENCE_WRITTEN = "49e1691d271c4b1a8af256a325727697"
MEMORY = SHARE / "campaign.json"
# Every run adds a line that no other run has, to its document and after the end of its image.
SCRIPT = """test ! -e /restore/doc || cat /restore/doc > doc
cat /proc/sys/kernel/random/uuid | tee -a doc
cp /app/in.png out.png; tail -n 1 doc >> out.png"""


class Campaign:
    def __init__(self, choice):
        if MEMORY.exists():
            vars(self).update(json.loads(MEMORY.read_text()))
            return
        self.project = Placement.new().project
        self.package = package(SCRIPT, app={"in.png": png()}, **IMAGE_OUTPUT)
        self.acknowledged, self.trial, self.outcomes = {}, None, []
        self.run_undisturbed()
        # SQLite's own checkpoints come and go.
        self.steps = sorted(set(self.list_steps()) & set(self.list_steps()))
        assert set(SAMPLED_POWER_CUTS) < set(self.steps), self.steps
        self.seeds = self.choose(choice)
        print(f"{len(self.steps)} steps, {len(self.seeds)} faults")

    @property
    def place(self):
        return Placement(self.project, "struck")

    def remember(self):
        with MEMORY.with_suffix(".new").open("w") as file:
            json.dump(vars(self), file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, MEMORY)

    def choose(self, choice):
        count = len(self.steps)
        if choice == ["soak"]:
            assert len(FAULTS) * count >= 200
            return list(range(len(FAULTS) * count))
        if choice == ["sample"]:
            cuts = [3 * count + self.steps.index(step) for step in SAMPLED_POWER_CUTS]
            return [step % 3 * count + step for step in range(0, count, 4)] + cuts
        names = [f"{fault} before {step}" for fault in FAULTS for step in self.steps]
        return [int(seed) if seed.isdigit() else names.index(seed) for seed in choice]

    @contextmanager
    def tracing(self, step):
        daemons = [f"{name}={main_pid(name)}" for name in ("broker", "supervisor")]
        command = [sys.executable, "-S", Path(__file__).with_name("stepper.py"), step, *daemons]
        with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as stepper:
            try:
                assert stepper.stdout.readline() == "tracing\n"
                yield stepper
            finally:
                stepper.kill()

    def list_steps(self):
        request = self.place.request(self.package)
        with self.tracing("none") as stepper:
            execution = call("Submit", **request)["execution"]
            self.acknowledged[execution] = result(execution)
            await_spares(2)
            stepper.kill()
            return stepper.stdout.read().splitlines()

    def run_undisturbed(self):
        """Also refills the supervisor's cache, so that the next job takes the listed steps."""
        execution = self.place.submit(self.package)
        self.acknowledged[execution] = result(execution)
        stdout(self.acknowledged[execution])
        await_spares(2)
        (decoder,) = (it for it in (DATA / "fences").iterdir() if "decode" in it.read_text())
        until(lambda: end_spare(decoder.stem))

    def act_as_client(self):
        try:
            execution = self.trial["execution"] = call("Submit", **self.trial["request"])[
                "execution"
            ]
            self.acknowledged[execution] = result(execution)
        except Refusal as refused:
            assert (self.trial["fault"], refused.name) == (FILL_DISK, "DiskFull")
        except (EOFError, ConnectionError):
            assert self.trial["fault"] == KILL_BROKER

    def strike(self, seed):
        kind, step = divmod(seed, len(self.steps))
        fault, step = FAULTS[kind % len(FAULTS)], self.steps[step]
        request, passed = self.place.request(self.package), []
        self.trial = {"fault": fault, "request": request, "execution": None, "passed": passed}
        victim = {KILL_BROKER: main_pid("broker"), KILL_SUPERVISOR: main_pid("supervisor")}
        print(f"seed {seed:3}: {fault} before {step}: ", end="")
        with ThreadPoolExecutor(1) as pool, self.tracing(step) as stepper:
            client = pool.submit(self.act_as_client)
            patience = Timer(60, stepper.kill)
            patience.start()
            while (line := stepper.stdout.readline()) != f"{step}\n":
                assert line, f"the job ended without that step: {client.exception()!r}, {passed}"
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
                os.kill(victim[fault], signal.SIGKILL)
                stepper.kill()
            client.result()

    def examine(self):
        """Does what a host would do: sends the same request again."""
        fault, request = self.trial["fault"], self.trial["request"]
        execution = call("Submit", **request)["execution"]
        assert self.trial["execution"] in (None, execution), "a recorded job was lost"
        ended = result(execution)
        assert self.acknowledged.setdefault(execution, ended) == ended, "a result changed"
        if ended["outcome"] != "succeeded":
            assert verdict(ended) in ALLOWED[fault] and ended["failure"]["retryable"], ended[
                "failure"
            ]
            assert self.place.revision() == request["revision"]

        entries = journal(
            "--boot", f"MESSAGE_ID={FENCE_WRITTEN}", f"STILLMADE_EXECUTION_ID={execution}"
        )
        runs = [entry["STILLMADE_PROFILE"] for entry in entries]
        assert len(runs) == len(set(runs)), "the job ran twice"
        assert len(runs) == 2 or ended["outcome"] != "succeeded" or fault in (CUT_POWER, FILL_DISK)
        # A power cut takes the journal's last entries too, so the tracer is the witness there.
        if fault == CUT_POWER and "supervisor: release the gate #1" in self.trial["passed"]:
            assert runs == [], "the job ran again after the boot"

        until_gone(residue)
        self.run_undisturbed()
        self.assert_state_is_what_was_acknowledged()
        assert_store_is_sound()
        assert list((DATA / "projects/incoming").iterdir()) == []
        print(*filter(None, verdict(ended)))
        self.outcomes.append(ended["outcome"])
        self.trial = None

    def accepted(self):
        return [it for it in self.acknowledged.values() if it["outcome"] == "succeeded"]

    def assert_state_is_what_was_acknowledged(self):
        lines = "".join(map(stdout, self.accepted()))
        assert self.place.files() == {"doc": lines.encode()}
        assert self.place.get()["revision"] == self.accepted()[-1]["revision"]

    def conclude(self):
        check("stillmadectl", "gc", "--keep-uploads=0")
        assert_store_is_sound()
        for execution, ended in self.acknowledged.items():
            assert result(execution) == ended, "an acknowledged result was lost"
        for ended in self.accepted():
            assert download(ended["assets"][0]["sha256"]).endswith(stdout(ended).encode())
        ends = [it["execution"] for it in events(self.project) if it["event"] == "job-ended"]
        assert ends == list(self.acknowledged)
        numbers = [statement(it)["predicate"]["sequence"] for it in self.acknowledged.values()]
        # The first receipt is that of the runtime's probe.
        assert numbers == list(range(2, len(numbers) + 2))
        # Each accepted job has an image, a document and an inventory. The rest has been collected.
        assert len(os.listdir(DATA / "projects/blobs-v1")) == 3 * len(self.accepted())
        counts = ", ".join(f"{self.outcomes.count(it)} {it}" for it in sorted(set(self.outcomes)))
        print(f"Every promise held after {len(self.outcomes)} faults: {counts}")


def main():
    check("systemctl", "start", "stillmade-supervisor.service", "stillmade-broker.service")
    campaign = Campaign(sys.argv[1:])
    while campaign.trial or campaign.seeds:
        if not campaign.trial:
            campaign.strike(campaign.seeds.pop(0))
        campaign.examine()
    campaign.conclude()


main()
