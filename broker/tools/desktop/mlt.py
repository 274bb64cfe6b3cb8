"""An MLT project as XML: its services, their properties, and the file that a clip reads."""

import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mlt_numbers
from document import WORK, Document, Refusal

CLIPS, SEQUENCES = ("producer", "chain"), ("tractor", "playlist")
EFFECTS = ("filter", "link", "transition")
STREAM_KINDS = ("audio", "video")
# These producers play another clip at a different speed.
SPEED_SERVICES = ("framebuffer", "hold", "timewarp")
FILE_SERVICE = re.compile(
    r"avformat(-novalidate)?|xml(-clip|-nogl)?|loader(-nogl)?|abnormal|consumer|glaxnimate|pgm"
    r"|pixbuf|qimage|subtitle|vorbis|" + "|".join(SPEED_SERVICES)
)
# Without a service, a resource can itself name a generator, or be a text such as "+Hello.txt".
GENERATOR = re.compile(
    r"(blank|blipflash|colou?r|count|noise|pango|qtext|tone|(frei0r|ladspa)\.\w+)(:|$)|\+.*\.txt$"
)
# What an editor has noted of a clip, and is untrue of another.
CLIP_NOTES = re.compile(r"length|(audio|video)_index|[av]stream|meta\..*|aspect_ratio")
REBUILD_ADVICE = "If the runtime is older than the worker, run `stillmadectl runtime build media`"


class Resource(NamedTuple):
    """A file's path, between the service or speed before it and the options after it."""

    prefix: str = ""
    file: str = ""
    options: str = ""

    def at(self, file: Path | str) -> str:
        return f"{self.prefix}{file}{self.options}"


def get(service: Element, name: str) -> str:
    """As in MLT, the last property of a name wins, and any property wins over an attribute."""
    if not (properties := _properties(service, name)):
        return service.get(name, "")
    if len(last := properties[-1]):
        # A value that is itself XML, such as a title, need not be escaped.
        return ElementTree.tostring(last[0], "unicode")
    return last.text or last.get("value", "")


def put(service: Element, name: str, value: str | None) -> None:
    """A property keeps its place, since MLT applies them in order. None removes it."""
    service.attrib.pop(name, None)
    properties = _properties(service, name)
    for old in properties:
        if value is None:
            service.remove(old)
        else:
            old.clear()
            old.attrib, old.text = {"name": name}, value
    if value is not None and not properties:
        service.set(name, value)


def _properties(service: Element, name: str) -> list[Element]:
    return [it for it in service.findall("property") if it.get("name") == name]


def names(service: Element) -> list[str]:
    listed = [*service.attrib, *(it.get("name", "") for it in service.findall("property"))]
    return list(dict.fromkeys(listed))


def parse(document: Document) -> Element:
    """Leaves out what suits only the author's machine: its locale, proxies and thread counts."""
    if (project := document.parse()).tag != "mlt":
        raise Refusal("document-invalid", f"{document.path.name} is not an MLT project")
    mlt_numbers.use_decimal_points(project)
    for service in list(project.iter()):
        for effect in [it for it in service if it.tag in EFFECTS and get(it, "disable") == "1"]:
            service.remove(effect)
        if service.tag in CLIPS:
            _restore_clip(service)
        elif get(service, "mlt_service").startswith("avfilter."):
            # Each such filter keeps a pool of its own, and a long timeline has hundreds of them.
            put(service, "av.threads", "1")
    return project


def _restore_clip(clip: Element) -> None:
    put(clip, "threads", None)
    if get(clip, "src") and not get(clip, "resource"):
        put(clip, "resource", get(clip, "src"))
    if "INVALID" in (get(clip, "text"), get(clip, "markup")) and get(clip, "resource"):
        # The editor could not open this clip when it saved the project, and MLT tries again.
        put(clip, "mlt_service", None)
    if (original := _original_of_proxy(clip)) and file_of(clip):
        point_at(clip, original)
        forget_notes(clip)
    if table := get(clip, "lut"):
        # Shotcut puts a colour table on the clip itself, where Debian 13's MLT would ignore it.
        put(clip, "lut", None)
        settings = {"mlt_service": "avfilter.lut3d", "av.file": table, "av.threads": "1"}
        clip.insert(0, Element("filter", settings))


def _original_of_proxy(clip: Element) -> str:
    if get(clip, "kdenlive:proxy") not in ("", "-"):
        return get(clip, "kdenlive:originalurl")
    return get(clip, "shotcut:resource") if get(clip, "shotcut:proxy") else ""


def save(project: Element, name: str) -> Path:
    ElementTree.ElementTree(project).write(path := WORK / f"{name}.mlt", encoding="utf-8")
    return path


def split_resource(resource: str, service: str = "") -> Resource:
    """Follows MLT's loader. The file is empty for a colour, a title and the like."""
    prefix = ""
    if not service and FILE_SERVICE.fullmatch(named := resource.partition(":")[0]):
        service, prefix = named, f"{named}:"
    rest = resource.removeprefix(prefix)
    is_file = FILE_SERVICE.fullmatch(service) if service else not GENERATOR.match(rest)
    if not is_file or rest.startswith(("<", "lavfi:")):
        return Resource()
    if service == "timewarp" and (speed := re.match(r"-?[\d.]+:", rest)):
        prefix, rest = prefix + speed[0], rest[speed.end() :]
    # Any other question mark is part of the file's name.
    speed_option = r"|\?-?[\d.]+$" if service == "framebuffer" else ""
    options = re.search(r"\\\?\w+[=:].*|\?begin[=:]\d.*" + speed_option, rest)
    end = options.start() if options else len(rest)
    return Resource(prefix, rest[:end], rest[end:])


def resource_of(clip: Element) -> Resource:
    service = get(clip, "mlt_service").strip()
    if service in ("pango", "qtext") and not (get(clip, "text") or get(clip, "markup")):
        # Such a producer reads its text from the file that it names.
        service = ""
    return split_resource(get(clip, "resource"), service)


def file_of(clip: Element) -> str:
    return resource_of(clip).file


def point_at(clip: Element, file: Path | str) -> None:
    put(clip, "resource", resource_of(clip).at(file))
    if get(clip, "warp_resource"):
        put(clip, "warp_resource", str(file))


def forget_notes(clip: Element) -> None:
    """melt then reads these facts from the file. The author's choice of streams is kept."""
    choices = {kind: _chosen_stream(clip, kind) for kind in STREAM_KINDS}
    for name in filter(CLIP_NOTES.fullmatch, names(clip)):
        put(clip, name, None)
    for kind, choice in choices.items():
        put(clip, f"{kind[0]}stream", choice)
        if choice in ("-1", "all"):
            put(clip, f"{kind}_index", choice)
    if get(clip, "mlt_service") == "avformat-novalidate":
        put(clip, "mlt_service", "avformat")


def _chosen_stream(clip: Element, kind: str) -> str | None:
    """Returns "-1" for none, "all", or a number among the streams of this kind; None for the first.

    `astream` and `vstream` count streams in that way, and win over `audio_index` and
    `video_index`, which count the streams of every kind.
    """
    noted = [re.fullmatch(r"meta\.media\.(\d{1,9})\.stream\.type", it) for it in names(clip)]
    kinds = {int(it[1]): get(clip, it[0]) for it in noted if it}
    indices = [str(index) for index in sorted(kinds) if kinds[index] == kind]
    if kinds and not indices:
        # The file had no such stream, so -1 is a note about the file and not a choice.
        return None
    choice, index = get(clip, f"{kind[0]}stream"), get(clip, f"{kind}_index")
    if "all" in (choice, index):
        return "all"
    if not choice and index in indices:
        choice = str(indices.index(index))
    if (choice or index).startswith("-"):
        return "-1"
    return choice if re.fullmatch(r"[1-9]\d{0,8}", choice) else None
