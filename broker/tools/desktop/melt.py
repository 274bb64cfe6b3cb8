"""MLT's melt. A reader is a producer's ID. A writer is a consumer's, tractor's or playlist's."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import melt_trial
import mlt
from document import Document, Order, Refusal, choose, expect_to_feed, output_for, upstream
from mlt import CLIPS, SEQUENCES, file_of, get, put

ENVIRONMENT = melt_trial.ENVIRONMENT
PROGRESS = re.compile(r"Current Frame: +(\d{1,9})")
# An effect is set up at its first frame, and left out if that fails.
FAULT: re.Pattern[str] | None = re.compile(r"\[\w+ avfilter\.\w+] Cannot (create|init|configure).*")
DEFAULT_WRITER = {"vcodec": "libx264", "crf": "18", "pix_fmt": "yuv420p", "acodec": "aac"}


def select_writer(project: Element, order: Order) -> tuple[Element, Element]:
    """Takes the consumers out. Returns the one to use, and the part that it renders."""
    writers = {
        it.attrib["id"]: it for it in project if it.tag in ("consumer", *SEQUENCES) and it.get("id")
    }
    writer = writers[choose("writer", order.writer, writers)]
    for consumer in project.findall("consumer"):
        project.remove(consumer)
    if writer.tag != "consumer":
        return Element("consumer", DEFAULT_WRITER, target="render.mp4"), writer
    if not (parts := [it for it in project if it.tag in (*CLIPS, *SEQUENCES)]):
        raise Refusal("document-invalid", "it has nothing to render")
    return writer, parts[-1]


def parts_of(project: Element, top: Element, with_hidden: bool) -> set[str]:
    parts = {it.attrib["id"]: it for it in project.iter() if it.get("id")}

    def sources(part: Element) -> list[str]:
        shown = (it for it in part.iter() if with_hidden or it.get("hide") != "both")
        return [it.get(key, "") for it in shown for key in ("id", "producer")]

    return upstream(sources(top), lambda name: sources(parts[name]) if name in parts else [])


def keep_only(project: Element, top: Element) -> None:
    """A clip in the editor's bin need not have come along."""
    used = parts_of(project, top, with_hidden=True)
    for part in [it for it in project if it.tag in (*CLIPS, *SEQUENCES)]:
        if part is top or part.get("id") not in used:
            project.remove(part)
    # melt renders the last part, unless the project names another.
    project.attrib.pop("producer", None)
    project.append(top)


def prepare(document: Document, order: Order) -> list[str]:
    project = mlt.parse(document)
    clips = [it for it in project.iter() if it.tag in CLIPS and file_of(it)]
    files = {it.attrib["id"]: file_of(it) for it in clips if it.get("id")}
    replaced = files[choose("reader", order.reader, files)]
    consumer, top = select_writer(project, order)
    keep_only(project, top)

    # Editors make a producer of the same file for each track or cut.
    readers = [it for it in clips if file_of(it) == replaced]
    shown = parts_of(project, top, with_hidden=False)
    expect_to_feed(order, {order.reader for it in readers if it.get("id") in shown})
    for reader in readers:
        mlt.point_at(reader, order.input)
        mlt.forget_notes(reader)
        if get(reader, "mlt_service") != "timewarp":
            put(reader, "mlt_service", "avformat")
    mlt.remap(document, project, readers)
    profile = melt_trial.inspect(project, order)

    for side in ("width", "height"):
        # Halved colour needs even sides, and melt crashes without them.
        if (size := int(profile.attrib[side])) % 2 and not get(consumer, side):
            put(consumer, side, str(size + 1))
    target = (
        get(consumer, "target")
        or get(consumer, "resource")
        or f"render.{get(consumer, 'f') or 'mp4'}"
    )
    for name, value in {
        "mlt_service": "avformat",
        "resource": None,
        "target": str(output_for(order, target)),
        "in": str(order.first_frame),
        "out": str(order.last_frame),
        # A positive value lets it drop frames.
        "real_time": "-1",
        # Encoders would count the worker's cores.
        "threads": "2",
    }.items():
        put(consumer, name, value)
    project.insert(len(project.findall("profile")), consumer)
    return ["melt", "-progress2", str(mlt.save(project, "project"))]


def frames_done(progress: re.Match[str], before: int) -> int:
    return int(progress[1]) + 1


def compose(clip: Path, folder: Path) -> tuple[Path, Order]:
    project = Element("mlt")
    SubElement(project, "consumer", {**DEFAULT_WRITER, "id": "out", "target": "/elsewhere/out.mp4"})
    reader = SubElement(project, "producer", id="clip", resource=str(clip))
    SubElement(reader, "filter", mlt_service="avfilter.negate")
    ElementTree.ElementTree(project).write(path := folder / "acceptance.mlt")
    return path, Order(clip, "clip", "out", 5, 14)
