"""An imported document, the files that came with it, and what is asked of it."""

import hashlib
import json
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile, zip_longest
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import damage

WORK, LINKS = Path("/work"), Path("/tmp/links")
# The worker sets this variable from the job's CPU limit. Libraries would count the machine's cores.
CPUS = int(os.environ["OMP_NUM_THREADS"])
FFMPEG = ["ffmpeg", "-nostdin", "-loglevel", "error", "-cpucount", str(CPUS)]
INDEX, FOLDER, FORMAT_VERSION = "document.json", "files", 1
# Its tree takes about ten times as much memory.
MAX_DOCUMENT_BYTES = 128 << 20
VIDEO_SUFFIXES = (".mp4", ".mov", ".webm", ".mkv")
FONT_SUFFIXES = (".otc", ".otf", ".ttc", ".ttf")
ABSOLUTE_PATH = re.compile(r"[/\\]|[A-Za-z]:[/\\]|file:/")
# What stands for the varying part in the name of a sequence of images. Both renderers know %04d.
# MLT also has .all for any name, and Natron has ### for the frame and %V for a stereo view.
MLT_PLACEHOLDER = re.compile(r"(%%|%\.?\d*[diu]|^\.all(?=\.))")
NATRON_PLACEHOLDER = re.compile(r"(%%|%\d*d|#+|%[vV])")
PLACEHOLDER_MATCHES = {"%%": "%", ".all": ".+", "%v": r"[lr]|view\d+", "%V": r"left|right|view\d+"}
# A renderer takes these characters in a path for a placeholder, for options, or for a text to draw.
SPECIAL_CHARACTER = re.compile(r"[%#?\x00-\x1f]|(?<![^/])\+")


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
class Asset:
    """One imported file, or a sequence of images in one folder.

    Its name alternates between literal parts and placeholders, of which one file has none. Each
    of its files is keyed by the values that fill the placeholders.
    """

    folder: Path
    literals: Sequence[str]
    placeholders: Sequence[str]
    files: dict[tuple[str, ...], Path]

    @property
    def name(self) -> str:
        return _interleave(self.literals, self.placeholders)

    def path(self, respell: Callable[[str], str] = str) -> Path:
        """A path by which a renderer finds every file. It leads to links if their names differ."""
        folder, literals = Path(respell(str(self.folder))), [*map(respell, self.literals)]
        files = {_interleave(literals, values): file for values, file in self.files.items()}
        if any(folder / name != file for name, file in files.items()):
            # A session saves this path. It ends as the asset's does, so that it is found again.
            unique = hashlib.sha256(bytes(self.folder / self.name)).hexdigest()[:12]
            folder = LINKS / unique / folder.relative_to("/")
            if not folder.exists():
                folder.mkdir(parents=True)
                for name, file in files.items():
                    (folder / name).symlink_to(file)
        return folder / _interleave(literals, self.placeholders)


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
        """The path of an asset for Natron's editor, which shows it to the user and saves it."""
        return self.find(reference, NATRON_PLACEHOLDER).path()

    def locate_whole(self, reference: str, placeholder: re.Pattern[str]) -> Path:
        """The path of an asset for a renderer, which would fill in for what it cannot read."""
        asset = self.find(reference, placeholder)
        for file in asset.files.values():
            if fault := damage.find(file, is_in_sequence=len(asset.files) > 1):
                raise Refusal("clip-damaged", f"{self._shown(file)!r}: {fault}")
        return asset.path(lambda text: SPECIAL_CHARACTER.sub("_", text))

    def find(self, reference: str, placeholder: re.Pattern[str]) -> Asset:
        """The asset whose path ends most like this one, which is from the author's machine."""
        if reference.startswith("file:/"):
            # Some programs write a percent-encoded URL, and others only put "file:" before a path.
            reference = reference.removeprefix("file:")
            if not any(self._named(posixpath.basename(reference), placeholder)):
                reference = unquote(reference)
        if not ABSOLUTE_PATH.match(reference):
            reference = f"{self.path.parent}/{reference}"
        wanted = Path(posixpath.normpath(reference.replace("\\", "/")))

        def likeness(asset: Asset) -> tuple[int, bool, int]:
            folders = asset.folder.parts, wanted.parent.parts
            alike = _shared_ending(*([*map(_comparable, it)] for it in folders))
            return alike, asset.name == wanted.name, _shared_ending(*folders)

        best = sorted(self._named(wanted.name, placeholder), key=likeness, reverse=True)[:2]
        shown = self._shown(wanted)
        if not best:
            raise Refusal(
                "clip-missing", f"the document needs {shown!r}, and no asset has its name"
            )
        if len(best) == 2 and likeness(best[0]) == likeness(best[1]):
            one, other = sorted(self._shown(it.folder / it.name) for it in best)
            raise Refusal("clip-ambiguous", f"{shown!r} could be the asset {one!r} or {other!r}")
        return best[0]

    def _named(self, name: str, placeholder: re.Pattern[str]) -> Iterator[Asset]:
        """The files of this name. Only if there is none is the name read as a sequence's."""
        parts = placeholder.split(name)
        if files := self._files.get(_comparable(name)):
            yield from (Asset(path.parent, [path.name], [], {(): file}) for path, file in files)
        elif set(parts[1::2]) - {"%%"}:
            yield from self._sequences(literals=parts[::2], placeholders=parts[1::2])

    def _sequences(self, literals: list[str], placeholders: list[str]) -> Iterable[Asset]:
        groups = [f"({PLACEHOLDER_MATCHES.get(it, '-?[0-9]+')})" for it in placeholders]
        pattern = re.compile(_interleave([re.escape(_comparable(it)) for it in literals], groups))
        by_folder: dict[Path, Asset] = {}
        for match in filter(None, map(pattern.fullmatch, self._files)):
            for path, file in self._files[match[0]]:
                values = (path.stem,) if placeholders == [".all"] else match.groups()
                empty = Asset(path.parent, literals, placeholders, {})
                files = by_folder.setdefault(path.parent, empty).files
                if values not in files or path.name == _interleave(literals, values):
                    files[values] = file
        return by_folder.values()

    def _shown(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.folder}/")

    @cached_property
    def _files(self) -> dict[str, list[tuple[Path, Path]]]:
        """Each file by name, with its path as `find` would spell it and then its real path."""
        by_name: dict[str, list[tuple[Path, Path]]] = {}
        for file in filter(Path.is_file, self.folder.rglob("*")):
            path = Path(posixpath.normpath(str(file).replace("\\", "/")))
            by_name.setdefault(_comparable(path.name), []).append((path, file))
        return by_name


def _interleave(literals: Iterable[str], between: Iterable[str]) -> str:
    return "".join(map("".join, zip_longest(literals, between, fillvalue="")))


def _shared_ending(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = zip(reversed(one), reversed(other), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _comparable(name: str) -> str:
    """macOS and Windows take these for one name, so their documents may spell it either way."""
    return unicodedata.normalize("NFD", name).casefold()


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
