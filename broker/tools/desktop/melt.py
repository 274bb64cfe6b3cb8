"""MLT's melt. A reader is a producer's ID. A writer is a consumer's, tractor's or playlist's."""

import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import fonts
import melt_trial
import mlt
import mlt_files
import mlt_text
from document import CPUS, Document, Order, Refusal, choose, expect_to_feed, output_for, upstream
from mlt import CLIPS, SEQUENCES, file_of, get, put

ENVIRONMENT = melt_trial.ENVIRONMENT
PROGRESS = re.compile(r"Current Frame: +(\d{1,9})")
# An effect is set up at its first frame. If that fails, melt prints one of these and leaves it out.
FAULT: re.Pattern[str] | None = re.compile(
    r"\[\w+ avfilter\.\w+] Cannot (create|init|configure).*"
    r"|\[filter vidstab] Can not read results file.*"
    r"|\[filter gps\w+] .*(couldn't read file|less than 2 gps points|Failed to load).*"
    r"|ERROR.* classifier cascade.*"
    r"|mask_failed to create transition"
)
# These encoders size a pool by the machine's cores, whatever `threads` says.
ENCODER_POOLS = {"libx265": ("x265-params", "pools"), "libsvtav1": ("svtav1-params", "lp")}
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


def replace_clip(reader: Element, video: Path) -> None:
    """Points the reader at the input, and keeps what the author chose for it."""
    service, speed = get(reader, "mlt_service"), mlt.resource_of(reader)
    if service not in mlt.SPEED_SERVICES and not speed.prefix.startswith(mlt.SPEED_SERVICES):
        put(reader, "resource", speed.file)
        put(reader, "mlt_service", "avformat")
    mlt.point_at(reader, video)
    mlt.forget_notes(reader)
    for kind in mlt.STREAM_KINDS:
        # melt would play nothing for a stream that the input lacks, so it gets the first instead.
        chosen = get(reader, f"{kind[0]}stream")
        if chosen.isdecimal() and int(chosen) >= count_streams(video, kind):
            put(reader, f"{kind[0]}stream", None)


def count_streams(video: Path, kind: str) -> int:
    query = ["-select_streams", kind[0], "-show_entries", "stream=index", "-of", "default=nw=1"]
    return subprocess.check_output(["ffprobe", "-v", "error", *query, video]).count(b"index=")


def round_sides_up(consumer: Element, profile: Element) -> None:
    """Halved colour needs even sides, and melt crashes without them."""
    if size := re.fullmatch(r"(\d{1,9})x(\d{1,9})", get(consumer, "s")):
        for name, value in {"s": None, "width": size[1], "height": size[2]}.items():
            put(consumer, name, value)
    # Each field of interlaced H.264 has halved colour of its own.
    has_fields = (
        (get(consumer, "progressive") or profile.get("progressive")) == "0"
        and get(consumer, "vcodec") in ("", "libx264")
        and not re.search("422|444", get(consumer, "pix_fmt"))
    )
    for side, multiple in (("width", 2), ("height", 4 if has_fields else 2)):
        # melt itself gives a scaled profile even sides.
        asked = get(consumer, side) or ("0" if get(consumer, "scale") else profile.attrib[side])
        if not re.fullmatch(r"\d{1,9}", asked := asked.strip()):
            raise Refusal("document-invalid", f"the writer's {side} is {asked!r}, not a number")
        if lacking := -int(asked) % multiple:
            put(consumer, side, str(int(asked) + lacking))


def limit_threads(consumer: Element) -> None:
    put(consumer, "threads", str(CPUS))
    if pool := ENCODER_POOLS.get(get(consumer, "vcodec")):
        options, size = pool
        put(consumer, options, f"{get(consumer, options)}:{size}={CPUS}".lstrip(":"))


def prepare(document: Document, order: Order) -> list[str]:
    project = mlt.parse(document)
    clips = [it for it in project.iter() if it.tag in CLIPS and file_of(it)]
    files = {it: mlt_files.identity(project, file_of(it)) for it in clips}
    named = {it.attrib["id"]: it for it in clips if it.get("id")}
    replaced = files[named[choose("reader", order.reader, named)]]
    consumer, top = select_writer(project, order)
    keep_only(project, top)

    # Editors make a producer of the same file for each track or cut.
    readers = [it for it in clips if files[it] == replaced]
    shown = parts_of(project, top, with_hidden=False)
    expect_to_feed(order, {order.reader for it in readers if it.get("id") in shown})
    for reader in readers:
        replace_clip(reader, order.input)
    found = mlt_files.remap(document, project, readers)
    fonts.configure(document.folder)
    fonts.expect_to_draw(text for it in found.projects for text in mlt_text.texts(it))
    round_sides_up(consumer, melt_trial.inspect(project, found.pictures, order))
    limit_threads(consumer)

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
