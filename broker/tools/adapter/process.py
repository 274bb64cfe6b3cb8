"""The application's processes: whether they are working, and how they ended."""

import ctypes
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
SAMPLE_SECONDS = 0.1
# A blinking caret or a marching selection takes less than this share of a processor.
WORKING_SHARE = 0.25


class Process:
    def __init__(self, command: list[str], environment: dict[str, str], helpers: set[int]) -> None:
        """`helpers` are the adapter's other children, which are no part of the application."""
        # A launcher may exit and leave the real application behind, whose status matters too.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._environment, self._helpers = environment, helpers
        self.start(command)

    def start(self, command: list[str]) -> None:
        self._child = subprocess.Popen(command, env=self._environment)
        self._orphans_status = 0
        self._sampled_at, self._ticks, self._was_working = 0.0, 0, True

    def kill(self) -> None:
        """The application gets no chance to ask a question, or to write a file."""
        while processes := self._statistics():
            for pid in processes:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._child.wait()
            for pid in processes:
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)

    def exit_status(self, has_windows: bool) -> int | None:
        """The status as a shell would report it, or None while the application runs."""
        status = self._child.poll()
        if status == 0:
            with suppress(ChildProcessError):
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    self._orphans_status = os.waitstatus_to_exitcode(ended[1])
            if has_windows and self._statistics():
                return None
            status = self._orphans_status
        return 128 - status if status and status < 0 else status

    def is_working(self) -> bool:
        now = time.monotonic()
        if now - self._sampled_at >= SAMPLE_SECONDS:
            processes = self._statistics().values()
            ticks = sum(int(fields[11]) + int(fields[12]) for fields in processes)
            share = (ticks - self._ticks) / os.sysconf("SC_CLK_TCK") / (now - self._sampled_at)
            # On a crowded machine, a process can have work to do and get no time for it.
            is_waiting = any(fields[0] in "RDT" for fields in processes)
            self._was_working = is_waiting or share > WORKING_SHARE
            self._sampled_at, self._ticks = now, ticks
        return self._was_working

    def _statistics(self) -> dict[int, list[str]]:
        """The fields of /proc/PID/stat that follow the name, by the ID of each process."""
        others = {}
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                text = Path("/proc", name, "stat").read_text(errors="replace")
                others[int(name)] = text.rpartition(")")[2].split()
        found, parents = {}, [os.getpid()]
        for parent in parents:
            for pid, fields in others.items():
                if int(fields[1]) == parent and pid not in self._helpers:
                    parents.append(pid)
                    found[pid] = fields
        return found
