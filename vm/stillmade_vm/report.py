"""Reports progress and failures on standard error."""

import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

TAIL_LINES = 40
# A guest's console has sequences that would reset the reader's terminal.
TERMINAL_CONTROLS = re.compile(r"\x1b\[[ -?]*[@-~]|\x1b\].*?\x07|[\x00-\x08\x0b-\x1f]")


class VmError(Exception):
    """A failure of these tools, as opposed to a failure of the command in the guest."""


def say(message: str) -> None:
    print(f"vm: {message}", file=sys.stderr, flush=True)


def hint(message: str) -> None:
    """Reports progress only to a terminal, so that a captured stderr has only the command's."""
    if sys.stderr.isatty():
        say(message)


@contextmanager
def step(activity: str) -> Iterator[None]:
    say(f"{activity} ...")
    started = time.monotonic()
    yield
    say(f"done in {time.monotonic() - started:.0f} s")


def tail(output: bytes) -> str:
    """Returns the last lines of a log, indented to follow an error message."""
    lines = TERMINAL_CONTROLS.sub("", output.decode(errors="replace")).splitlines()[-TAIL_LINES:]
    return "".join(f"\n  | {line}" for line in lines)


def tail_of(log: Path) -> str:
    return tail(log.read_bytes()) if log.exists() else ""


def exit_with(main: Callable[[], int], *, failure_status: int) -> NoReturn:
    """Runs `main` and exits. A signal becomes an exception, so that clean-up code still runs."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    try:
        sys.exit(main())
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except (VmError, OSError) as error:
        say(f"error: {error}")
        sys.exit(failure_status)
