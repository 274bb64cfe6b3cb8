"""An MLT project as XML: its properties, and the files that it names."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from document import WORK, Document, Refusal

CLIPS, SEQUENCES = ("producer", "chain"), ("tractor", "playlist")
EFFECTS = ("filter", "link", "transition")
FILE_SERVICES = ("avformat", "consumer", "framebuffer", "glaxnimate", "pixbuf", "qimage", "xml")
# An effect that wraps another service passes these on under a prefix.
FILE_PROPERTY = re.compile(r"(.*\.)?(resource|luma|av\.file|av\.filename)")
# What an editor has noted of a clip, and is untrue of another.
CLIP_NOTES = re.compile(r"length|(audio|video)_index|[av]stream|meta\..*|aspect_ratio")
MAX_NESTING = 8


def get(service: Element, name: str) -> str:
    properties = (it.text or "" for it in service.findall("property") if it.get("name") == name)
    return next(properties, service.get(name, ""))


def put(service: Element, name: str, value: str | None) -> None:
    service.attrib.pop(name, None)
    for old in [it for it in service.findall("property") if it.get("name") == name]:
        service.remove(old)
    if value is not None:
        service.set(name, value)


def names(service: Element) -> list[str]:
    return [*service.attrib, *(it.get("name", "") for it in service.findall("property"))]


def parse(document: Document) -> Element:
    """Leaves out what an editor keeps only for itself: proxies, and effects that are off."""
    if (project := document.parse()).tag != "mlt":
        raise Refusal("document-invalid", f"{document.path.name} is not an MLT project")
    for service in list(project.iter()):
        for effect in [it for it in service if it.tag in EFFECTS and get(it, "disable") == "1"]:
            service.remove(effect)
        original = get(service, "kdenlive:originalurl")
        if original and get(service, "kdenlive:proxy") not in ("", "-") and file_of(service):
            point_at(service, original)
            forget_notes(service)
    return project


def save(project: Element, name: str) -> Path:
    ElementTree.ElementTree(project).write(path := WORK / f"{name}.mlt", encoding="utf-8")
    return path


def file_of(clip: Element) -> str:
    """Empty for a colour, a title and the like."""
    service, resource = get(clip, "mlt_service"), get(clip, "resource")
    if service == "timewarp":
        return resource.partition(":")[2]
    is_generated = re.match(r"[a-z0-9._]{2,}:|<", resource)
    is_file = service.startswith(FILE_SERVICES) if service else not is_generated
    return re.sub(r"\?(begin[=:]|-?\d).*", "", resource) if is_file else ""


def point_at(clip: Element, file: Path | str) -> None:
    put(clip, "resource", get(clip, "resource").replace(file_of(clip), str(file), 1))
    if get(clip, "warp_resource"):
        put(clip, "warp_resource", str(file))


def forget_notes(clip: Element) -> None:
    """melt then reads these facts from the file."""
    for name in filter(CLIP_NOTES.fullmatch, names(clip)):
        put(clip, name, None)
    if get(clip, "mlt_service") == "avformat-novalidate":
        put(clip, "mlt_service", "avformat")


def remap(document: Document, project: Element, done: list[Element], depth: int = 0) -> None:
    root = project.attrib.pop("root", "")

    def locate(path: str) -> Path:
        if path.startswith("/usr/share/") and Path(path).is_file():
            return Path(path)
        is_whole = not root or re.match(r"[/\\]|[A-Za-z]:", path)
        return document.locate_whole(path if is_whole else f"{root}/{path}")

    for service in list(project.iter()):
        if service.tag in CLIPS and service not in done and (file := file_of(service)):
            if (clip := locate(file)).suffix in (".mlt", ".kdenlive"):
                clip = nest(Document(document.folder, clip), depth + 1)
            point_at(service, clip)
        elif service.tag in CLIPS and get(service, "xmldata"):
            remap_title(service, locate)
        elif service.tag in EFFECTS:
            for name in filter(FILE_PROPERTY.fullmatch, names(service)):
                # Otherwise it is a word, a colour, or one of MLT's own files.
                if re.fullmatch(r"[^%#].*\.[A-Za-z]\w+", path := get(service, name)):
                    put(service, name, str(locate(path)))


def remap_title(title: Element, locate: Callable[[str], Path]) -> None:
    try:
        layout = ElementTree.fromstring(get(title, "xmldata"))
    except ElementTree.ParseError as error:
        raise Refusal("document-invalid", f"the title {title.get('id')!r}: {error}") from None
    for picture in layout.iterfind("item/content[@url]"):
        if not picture.get("base64"):
            picture.set("url", str(locate(picture.attrib["url"])))
    put(title, "xmldata", ElementTree.tostring(layout, "unicode"))


def nest(document: Document, depth: int) -> Path:
    if depth > MAX_NESTING:
        raise Refusal("document-invalid", f"its projects nest more than {MAX_NESTING} deep")
    remap(document, project := parse(document), [], depth)
    return save(project, f"nested-{len([*WORK.glob('nested-*')])}")
