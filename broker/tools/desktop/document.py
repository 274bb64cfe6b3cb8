"""An imported document, the files that came with it, and what is asked of it."""

import json
import os
import posixpath
import re
import subprocess
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from xml.etree import ElementTree

WORK = Path("/work")
INDEX, FOLDER, FORMAT_VERSION = "document.json", "files", 1
# Its tree takes about ten times as much memory.
MAX_DOCUMENT_BYTES = 128 << 20
VIDEO_SUFFIXES = (".mp4", ".mov", ".webm", ".mkv")
STREAM_SUFFIXES = (*VIDEO_SUFFIXES, ".avi", ".flac", ".m4a", ".m4v", ".mp3", ".mxf", ".ogg", ".wav")
SIGNS_OF_TRUNCATION = re.compile("partial file|ended prematurely|moov atom not found")
# In the name of a sequence of images: ###, %04d, or MLT's .all for any name.
FRAME_NUMBER = re.compile(r"#+|%\d*d|^\.all(?=\.)")


class Refusal(Exception):
    def __init__(self, code: str, message: str) -> None:
        self.code, self.message = code, message


@dataclass(frozen=True)
class Order:
    input: Path
    reader: str
    writer: str
    first_frame: int
    last_frame: int

    @classmethod
    def read(cls, root: Path) -> "Order":
        it = json.loads((root / "inputs/order.json").read_bytes())
        return cls(Path(it["input"]), it["reader"], it["writer"], it["firstFrame"], it["lastFrame"])

    def write(self, root: Path) -> None:
        names = {"input": str(self.input), "reader": self.reader, "writer": self.writer}
        frames = {"firstFrame": self.first_frame, "lastFrame": self.last_frame}
        (root / "inputs/order.json").write_text(json.dumps(names | frames))

    @property
    def frames(self) -> int:
        return self.last_frame - self.first_frame + 1


@dataclass(frozen=True)
class Document:
    folder: Path
    path: Path

    @classmethod
    def restored(cls, root: Path) -> "Document":
        index, folder = (
            json.loads((root / "restore" / INDEX).read_bytes()),
            root / "restore" / FOLDER,
        )
        if index["formatVersion"] != FORMAT_VERSION:
            raise Refusal("document-invalid", f"this release reads format {FORMAT_VERSION}")
        return cls(folder, folder / index["path"])

    def write_index(self, place: Path) -> None:
        path = str(self.path.relative_to(self.folder))
        (place / INDEX).write_text(json.dumps({"formatVersion": FORMAT_VERSION, "path": path}))

    def parse(self) -> ElementTree.Element:
        try:
            if self.path.stat().st_size > MAX_DOCUMENT_BYTES:
                raise ValueError(f"it is larger than {MAX_DOCUMENT_BYTES} bytes")
            return ElementTree.parse(self.path).getroot()
        except (ElementTree.ParseError, LookupError, OSError, ValueError) as error:
            raise Refusal("document-invalid", f"{self.path.name}: {error}") from None

    def locate(self, reference: str) -> Path:
        """The asset whose path ends most like this one, which is from the author's machine."""
        reference = reference.replace("\\", "/")
        if not re.match("/|[A-Za-z]:", reference):
            reference = posixpath.normpath(f"{self.path.parent}/{reference}")
        *folders, name = _comparable(reference).split("/")
        is_named = re.compile(".+".join(map(re.escape, FRAME_NUMBER.split(name)))).fullmatch
        is_sequence = bool(FRAME_NUMBER.search(name)) and name not in self._assets
        names = filter(is_named, self._assets) if is_sequence else [name]
        found = {file for it in names for file in self._assets.get(it, ())}
        if is_sequence:
            found = {file.with_name(posixpath.basename(reference)) for file in found}

        def likeness(file: Path) -> tuple[int, bool]:
            pairs = zip(folders[::-1], _comparable(file.parent).split("/")[::-1], strict=False)
            shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
            return shared, file.name == posixpath.basename(reference)

        best = sorted(found, key=likeness, reverse=True)[:2]
        shown = reference.removeprefix(f"{self.folder}/")
        if not best:
            raise Refusal(
                "clip-missing", f"the document needs {shown!r}, and no asset has its name"
            )
        if len(best) == 2 and likeness(best[0]) == likeness(best[1]):
            one, other = sorted(str(it.relative_to(self.folder)) for it in best)
            raise Refusal("clip-ambiguous", f"{shown!r} could be the asset {one!r} or {other!r}")
        return best[0]

    def locate_whole(self, reference: str) -> Path:
        """Both renderers fill in for the part of a clip that they cannot read."""
        clip = self.locate(reference)
        if clip.is_file() and (fault := _damage(clip)):
            raise Refusal("clip-damaged", f"{str(clip.relative_to(self.folder))!r}: {fault}")
        return clip

    @cached_property
    def _assets(self) -> dict[str, list[Path]]:
        by_name: dict[str, list[Path]] = {}
        for file in filter(Path.is_file, self.folder.rglob("*")):
            by_name.setdefault(_comparable(file.name), []).append(file)
        return by_name


def _damage(clip: Path) -> str | None:
    if not clip.stat().st_size:
        return "it is empty"
    if clip.suffix.lower() not in STREAM_SUFFIXES:
        return None
    read = ["-i", f"file:{clip}", "-map", "0:v?", "-map", "0:a?", "-c", "copy", "-f", "null", "-"]
    ffmpeg = ["ffmpeg", "-nostdin", "-loglevel", "error", *read]
    done = subprocess.run(ffmpeg, capture_output=True, errors="replace", check=False)
    if SIGNS_OF_TRUNCATION.search(done.stderr) or _ends_inside_a_box(clip):
        return "it is truncated"
    return "FFmpeg cannot read it" if done.returncode else None


def _ends_inside_a_box(clip: Path) -> bool:
    """FFmpeg has no complaint about an MP4 or a MOV that is cut between two frames."""
    at, length, header = 0, clip.stat().st_size, b""
    with clip.open("rb") as file:
        while length - at >= 8:
            header = os.pread(file.fileno(), 16, at)
            size = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
            if size < 8:
                break
            at += size
    return at > length and header[4:8] in (b"mdat", b"moof", b"moov")


def _comparable(path: str | Path) -> str:
    """macOS and Windows take these for one name, so their documents may spell it either way."""
    return unicodedata.normalize("NFC", str(path)).lower()


def choose(role: str, name: str, names: Iterable[str]) -> str:
    if name not in (names := sorted(names)):
        raise Refusal(f"unknown-{role}", f"the document has no {role} {name!r}; it has {names}")
    return name


def upstream(start: Iterable[str], sources: Callable[[str], Iterable[str]]) -> set[str]:
    """The parts that these are made from, and themselves."""
    found: set[str] = set()
    pending = list(start)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += sources(name)
    return found


def expect_to_feed(order: Order, parts: set[str]) -> None:
    if order.reader not in parts:
        reason = f"the reader {order.reader!r} does not lead to the writer {order.writer!r}"
        raise Refusal("unknown-reader", reason)


def output_for(order: Order, target: str) -> Path:
    """The writer's own file name says which container it is set up for."""
    suffix = posixpath.splitext(target)[1].lower()
    if suffix not in VIDEO_SUFFIXES:
        reason = f"the writer {order.writer!r} makes {target!r}, not one of {VIDEO_SUFFIXES}"
        raise Refusal("unknown-writer", reason)
    return WORK / f"render{suffix}"
