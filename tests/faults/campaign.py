"""Strikes a job with one fault at one step, and then holds the worker to its promises.

    campaign.py sample | soak | SEED…

The job restores and saves state and exports an image, so it has two runs: its own and a decoder's.
The first takes a spare, the second finds none, and the steps go on until each slot has a new one.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from host import IMAGE_OUTPUT, Placement, download, events, package, png
from striking import CUT_POWER, FILL_DISK, KILL_BROKER, KILL_SUPERVISOR, Campaign, tracing
from wire import Refusal
from worker import (
    DATA,
    assert_store_is_sound,
    await_spares,
    call,
    check,
    end_spare,
    journal,
    residue,
    result,
    statement,
    stdout,
    until,
    until_gone,
    verdict,
)

ALLOWED = {
    KILL_BROKER: {("interrupted", "broker-restarted")},
    KILL_SUPERVISOR: {("interrupted", "supervisor-lost"), ("faulted", "worker-fault")},
    FILL_DISK: {("faulted", "disk-full")},
    CUT_POWER: {("interrupted", "broker-restarted")},
}
FENCE_WRITTEN = "49e1691d271c4b1a8af256a325727697"
# Every run adds a line that no other run has, to its document and after the end of its image.
SCRIPT = """test ! -e /restore/doc || cat /restore/doc > doc
cat /proc/sys/kernel/random/uuid | tee -a doc
cp /app/in.png out.png; tail -n 1 doc >> out.png"""


class JobCampaign(Campaign):
    FAULTS = (KILL_BROKER, KILL_SUPERVISOR, FILL_DISK, CUT_POWER)
    LEAST_SOAK_FAULTS, SAMPLE_INTERVAL = 200, 4
    SAMPLED_POWER_CUTS = (
        "supervisor: release the gate #1",
        "broker: sync records.db-wal #4",
        "broker: reply with job #1",
    )

    def prepare(self):
        self.project, self.acknowledged = Placement.new().project, {}
        self.package = package(SCRIPT, app={"in.png": png()}, **IMAGE_OUTPUT)
        self.run_undisturbed()
        # SQLite's own checkpoints come and go.
        return sorted(set(self.list_steps()) & set(self.list_steps()))

    @property
    def place(self):
        return Placement(self.project, "struck")

    def list_steps(self):
        request = self.place.request(self.package)
        with tracing("none") as stepper:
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

    def strike(self, step):
        self.trial |= {"request": self.place.request(self.package), "execution": None}
        with ThreadPoolExecutor(1) as pool:
            self.strike_before(step, lambda: pool.submit(self.act_as_client))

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
        return ended["outcome"]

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


JobCampaign().run(sys.argv[1:])
