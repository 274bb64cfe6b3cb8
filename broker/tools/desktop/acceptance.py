"""The acceptance check. A tool inverts frames 5 to 14 of a clip whose frames all differ."""

import subprocess
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from document import FFMPEG, FOLDER, WORK, Document, Order, Refusal

# It stands in for the job's root, with an `inputs` and a `restore`.
ROOT = WORK / "acceptance"
CLIP, DRAFT = ROOT / "inputs/input.mov", ROOT / "draft.png"
FRAMES, FIRST, LAST = 20, 5, 14
# Black, with a white bar that moves. Those two survive any colour management.
BAR = f"geq=lum='16+219*eq(floor(X*{FRAMES}/W),N)':cb=128:cr=128"


def ffmpeg(*arguments: str | Path) -> bytes:
    return subprocess.check_output([*FFMPEG, *arguments])


def compose(make_document: Callable[[Path, Path], tuple[Path, Order]]) -> None:
    for folder in (CLIP.parent, files := ROOT / "restore" / FOLDER):
        folder.mkdir(parents=True)
    source = f"color=size=320x240:rate=24,format=yuv420p,{BAR}"
    ffmpeg("-f", "lavfi", "-i", source, "-frames:v", str(FRAMES), "-threads", "1", CLIP)
    # A project is usually made with other footage than it is later given.
    ffmpeg("-i", CLIP, "-frames:v", "1", "-threads", "1", "-update", "1", DRAFT)
    path, order = make_document(DRAFT, files)
    Document(files, path).write_index(files.parent)
    replace(order, input=CLIP).write(ROOT)


def compare() -> None:
    """A missing video is left for the worker to name."""
    for video in WORK.glob("render.*"):
        columns = ["-vf", f"scale={FRAMES}:1:flags=area", "-pix_fmt", "gray"]
        rows = ffmpeg("-i", video, *columns, "-f", "rawvideo", "-")
        frames = [rows[at : at + FRAMES] for at in range(0, len(rows), FRAMES)]
        bars = [[column for column, light in enumerate(row) if light < 128] for row in frames]
        if bars != [[frame] for frame in range(FIRST, LAST + 1)]:
            reason = f"the frames are not {FIRST} to {LAST} inverted; their dark columns are {bars}"
            raise Refusal("render-failed", reason)
