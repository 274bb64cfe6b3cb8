"""Drives a reviewed desktop tool inside a job: adapter.py TOOL ACTION.

open     reads the document
check    also holds it to the order, and writes the copy that is rendered
render   runs the renderer on that copy, and prints a line for each frame
compose, compare    come before and after those two in the acceptance check
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Protocol

import acceptance
import melt
import natron
from document import WORK, Document, Order, Refusal

# No renderer's line is this long, and a project's own code can print without end.
MAX_LINE_CHARACTERS = 4096
COMMAND_FILE = WORK / "command.json"


class Tool(Protocol):
    ENVIRONMENT: dict[str, str]
    # Its lines of progress.
    PROGRESS: re.Pattern[str]
    # Those after which it goes on, with a wrong result.
    FAULT: re.Pattern[str] | None

    def compose(self, clip: Path, folder: Path) -> tuple[Path, Order]: ...
    def frames_done(self, progress: re.Match[str], before: int) -> int: ...
    def prepare(self, document: Document, order: Order) -> list[str]: ...


TOOLS: dict[str, Tool] = {"melt": melt, "natron": natron}


def render(tool: Tool, order: Order) -> None:
    command, done = json.loads(COMMAND_FILE.read_text()), 0

    def advance(count: int) -> int:
        for index in range(done, count := min(count, order.frames)):
            print(f"frame {order.first_frame + index}", flush=True)
        return max(done, count)

    with subprocess.Popen(
        command,
        env=tool.ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as renderer:
        assert renderer.stdout
        while line := renderer.stdout.readline(MAX_LINE_CHARACTERS):
            if progress := tool.PROGRESS.search(line):
                done = advance(tool.frames_done(progress, done))
            elif line.strip():
                print(line, end="", file=sys.stderr, flush=True)
            if tool.FAULT and (fault := tool.FAULT.search(line)):
                renderer.kill()
                raise Refusal("render-failed", f"an effect cannot be applied: {fault[0]}")
    if status := renderer.returncode:
        how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        raise Refusal("render-failed", f"{Path(command[0]).name} {how}")


def act(tool: Tool, action: str) -> None:
    root = acceptance.ROOT if acceptance.ROOT.exists() else Path("/")
    match action:
        case "open":
            Document.restored(root).parse()
        case "check":
            command = tool.prepare(Document.restored(root), Order.read(root))
            COMMAND_FILE.write_text(json.dumps(command))
        case "render":
            render(tool, Order.read(root))
        case "compose":
            acceptance.compose(tool.compose)
        case "compare":
            acceptance.compare()
        case _:
            raise ValueError(action)


if __name__ == "__main__":
    try:
        act(TOOLS[sys.argv[1]], sys.argv[2])
    except Refusal as refusal:
        message = refusal.message[:2000].encode(errors="replace").decode()
        error = {"code": refusal.code, "message": message}
        (WORK / "result.json").write_text(json.dumps({"error": error}))
        sys.exit(1)
