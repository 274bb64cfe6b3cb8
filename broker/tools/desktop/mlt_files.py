"""Points every file that an MLT project names at an imported asset, or at one of the runtime's."""

import html
import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import mlt
from document import ABSOLUTE_PATH, MLT_PLACEHOLDER, Document, Refusal
from mlt import get, put
from mlt_text import read_text

MAX_NESTING = 8
PROJECT_SUFFIXES = (".mlt", ".kdenlive", ".westley")
# An effect that wraps another service passes its properties on under a prefix. MLT opens those of
# the first kind as it would a clip. The others are read by the effect itself or by FFmpeg.
PICTURE_PROPERTY = re.compile(r"(.*\.)?(resource|luma|background)")
DATA_PROPERTY = re.compile(
    r"(.*\.)?(bg_img_path|gps\.file|results|av\.(f|m|model|sofa|\w*file|filename))"
)
# These effects have a `resource` that is no picture.
DATA_SERVICES = ("gpsgraphic", "gpstext", "jackrack", "ladspa", "qtext", "subtitle")
# Properties that can hold a path without reading it: texts, outputs, and the editors' own notes.
UNREAD_PROPERTY = re.compile(r"id|argument|html|filename|modelsfolder|.*text|\w+:.*|_.*")
EXTENSION = re.compile(r"\.(?:[A-Za-z]\w*|3[A-Za-z]\w*)$")
# MLT draws these wipes itself, whatever folder the project names.
GENERATED_WIPE = re.compile(r"(?:.*[/\\%])?(luma\d\d\.pgm)(?:\.png)?")
KDENLIVE_DATA = Path("/usr/share/kdenlive")
# Kdenlive edits subtitles in a temporary file that it names after the document's ID, the sequence,
# the subtitle track and the editing session. It saves them beside the project, under its name.
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
KDENLIVE_SUBTITLES = re.compile(
    rf"(?:\d+|.*\.kdenlive)(?P<track>(?:{{{UUID}}})?(?:-\d+)?)(?:-{{?{UUID}}}?)?\.(?P<type>srt|ass)"
)
# Qt 6 numbers a font's weight as CSS does. Debian's melt draws with Qt 5, which stops at 99.
QT5_WEIGHTS = {100: 0, 200: 12, 300: 25, 400: 50, 500: 57, 600: 63, 700: 75, 800: 81, 900: 87}


@dataclass
class Found:
    """What mapping came across, for the checks that follow it."""

    projects: list[Element] = field(default_factory=list)
    pictures: set[Path] = field(default_factory=set)
    # The mapped copy of each project that is used as a clip.
    copies: dict[Path, Path] = field(default_factory=dict)


def remap(document: Document, project: Element, readers: Collection[Element]) -> Found:
    """The readers are left alone, since they already name the input."""
    found = Found()
    _Mapper(document, project, found, depth=0).remap(readers)
    return found


def identity(project: Element, path: str) -> str:
    """Is equal for two spellings of one file. Kdenlive mixes relative and absolute paths."""
    path = posixpath.normpath(_from_root(project.get("root", ""), path).replace("\\", "/"))
    is_windows = re.match("[A-Za-z]:/", path)
    return unicodedata.normalize("NFC", path.lower() if is_windows else path)


def _from_root(root: str, path: str) -> str:
    return f"{root}/{path}" if root and not ABSOLUTE_PATH.match(path) else path


class _Mapper:
    def __init__(self, document: Document, project: Element, found: Found, depth: int) -> None:
        self.document, self.project, self.found, self.depth = document, project, found, depth
        self.root = project.attrib.pop("root", "")

    def remap(self, readers: Collection[Element] = ()) -> None:
        self.found.projects.append(self.project)
        for part in list(self.project.iter()):
            if part.tag in mlt.EFFECTS:
                self.remap_effect(part)
            elif part.tag in mlt.CLIPS and part not in readers:
                self.remap_clip(part)

    def remap_clip(self, clip: Element) -> None:
        service, file = get(clip, "mlt_service"), mlt.file_of(clip)
        if service == "kdenlivetitle" or file.lower().endswith(".kdenlivetitle"):
            self.remap_title(clip)
        elif file:
            is_project = service.startswith("xml")
            mlt.point_at(clip, self.locate_clip(file, is_project))

    def remap_effect(self, effect: Element) -> None:
        service = get(effect, "mlt_service")
        if service == "vidstab":
            # Without results it would analyse the clip, and write them to the author's folder.
            put(effect, "analyze", "0")
        if markup := get(effect, "html"):
            put(effect, "html", self.remap_html(markup))
            # The file is only where the editor first read this text from.
            if not self.has(get(effect, "resource")):
                put(effect, "resource", None)
        for name in mlt.names(effect):
            value = get(effect, name)
            if PICTURE_PROPERTY.fullmatch(name) and not service.startswith(DATA_SERVICES):
                put(effect, name, self.remap_picture(value))
            elif service == "avfilter.subtitles" and name == "av.filename":
                put(effect, name, str(self.locate_subtitles(value)))
            elif self.is_data_file(name, value):
                put(effect, name, str(self.locate(value)))

    def is_data_file(self, name: str, value: str) -> bool:
        if name == "bg_img_path" and value.startswith("!"):
            # This is how the GPS graphic turns its background off.
            return False
        if DATA_PROPERTY.fullmatch(name) or name == "resource":
            return self.is_file(value)
        # A plug-in can give any name to a parameter that holds a path.
        is_path = ABSOLUTE_PATH.match(value) and EXTENSION.search(value)
        return bool(is_path) and not UNREAD_PROPERTY.fullmatch(name)

    def is_file(self, value: str) -> bool:
        """Otherwise the value is a word, a number or a colour."""
        return bool(EXTENSION.search(value) or (re.search(r"[/\\]", value) and self.has(value)))

    def remap_picture(self, value: str) -> str:
        if (wipe := GENERATED_WIPE.fullmatch(value)) and not self.has(value):
            return f"%{wipe[1]}"
        if not self.is_file((resource := mlt.split_resource(value)).file):
            return value
        self.found.pictures.add(picture := self.locate_clip(resource.file))
        return resource.at(picture)

    def remap_html(self, markup: str) -> str:
        def remap_image(match: re.Match[str]) -> str:
            return match[1] + html.escape(str(self.locate_picture(html.unescape(match[2]))))

        return re.sub(r'(<img\b[^<>]*?\bsrc=")(?!data:)([^"]+)', remap_image, markup)

    def remap_title(self, title: Element) -> None:
        """A title is in the project, or in a template file. MLT prefers the file."""
        text, template = get(title, "xmldata"), mlt.split_resource(get(title, "resource")).file
        if template and (not text or self.has(template)):
            text = read_text(self.locate(template))
        try:
            layout = ElementTree.fromstring(text or "<kdenlivetitle/>")
        except ElementTree.ParseError as error:
            raise Refusal("document-invalid", f"the title {title.get('id')!r}: {error}") from None
        for content in layout.iterfind("item/content"):
            if content.get("url") and not content.get("base64"):
                content.set("url", str(self.locate_picture(content.attrib["url"])))
            if re.fullmatch(r"[1-9]\d\d", weight := content.get("font-weight", "")):
                content.set("font-weight", str(QT5_WEIGHTS[int(weight[0]) * 100]))
        put(title, "mlt_service", "kdenlivetitle")
        put(title, "resource", None)
        put(title, "xmldata", ElementTree.tostring(layout, "unicode"))

    def has(self, path: str) -> bool:
        try:
            self.document.find(_from_root(self.root, path), MLT_PLACEHOLDER)
        except Refusal as refusal:
            return refusal.code != "clip-missing"
        return True

    def locate(self, path: str) -> Path:
        if path.startswith("/usr/share/") and Path(path).is_file():
            return Path(path)
        if (stock := next(_stock_files(path), None)) and not self.has(path):
            return stock
        return self.document.locate_whole(_from_root(self.root, path), MLT_PLACEHOLDER)

    def locate_picture(self, path: str) -> Path:
        self.found.pictures.add(picture := self.locate(path))
        return picture

    def locate_subtitles(self, path: str) -> Path:
        copy = KDENLIVE_SUBTITLES.fullmatch(re.split(r"[/\\]", path)[-1])
        if not copy or self.has(path):
            return self.locate(path)
        saved = [f"{self.document.path}{copy['track']}.{it}" for it in (copy["type"], "ass", "srt")]
        return self.locate(next(filter(self.has, saved), saved[0]))

    def locate_clip(self, path: str, is_project: bool = False) -> Path:
        """A clip can be another project, which gets a mapped copy."""
        clip = self.locate(path)
        if not is_project and clip.suffix.lower() not in PROJECT_SUFFIXES:
            return clip
        if (clip := clip.resolve()) not in self.found.copies:
            if self.depth == MAX_NESTING:
                raise Refusal("document-invalid", f"its projects nest more than {MAX_NESTING} deep")
            project = mlt.parse(document := Document(self.document.folder, clip))
            _Mapper(document, project, self.found, self.depth + 1).remap()
            _end_with_a_playlist(project)
            self.found.copies[clip] = mlt.save(project, f"nested-{len(self.found.copies)}")
        return self.found.copies[clip]


def _end_with_a_playlist(project: Element) -> None:
    """If a nested project is one bare clip, MLT overwrites that clip's path with the project's."""
    if len(project) and (clip := project[-1]).tag in mlt.CLIPS:
        playlist = SubElement(project, "playlist")
        SubElement(playlist, "entry", producer=clip.attrib.setdefault("id", "nested clip"))


def _stock_files(path: str) -> Iterator[Path]:
    """Kdenlive's own wipes and colour tables, which each system installs in a different folder."""
    *folders, name = re.split(r"[/\\]", path)
    if not folders or {"lumas", "luts"} & set(folders):
        places = ("lumas/PAL" if "PAL" in folders else "lumas/HD", "luts")
        yield from (
            it for place in places for it in (KDENLIVE_DATA / place).glob("*") if it.name == name
        )
