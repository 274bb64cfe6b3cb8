"""Has melt load a project, and finds what it would make up for while it renders.

It leaves out an effect that it lacks, shows the word INVALID for a clip that it cannot open, and
closes up or holds the last frame where a clip is too short.
"""

import copy
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import damage
import fonts
import mlt
from document import CPUS, Order, Refusal

ENVIRONMENT = {
    **os.environ,
    # Titles and transforms are drawn with Qt. MLT offers them only if a display is named.
    "QT_QPA_PLATFORM": "offscreen",
    "DISPLAY": ":0",
    "FONTCONFIG_FILE": str(fonts.CONFIGURATION),
    # Each of these pools would have a thread for every core of the machine.
    "MLT_SLICES_COUNT": str(CPUS),
    "MLT_AVFORMAT_THREADS": str(CPUS),
    "OPENCV_FOR_THREADS_NUM": str(CPUS),
}
NOT_LOADED = re.compile(r'\[producer_xml] failed to load (\w+) "(.*)"')
# Releases of MLT round a clip's length differently.
SLACK_FRAMES = 1


def inspect(project: Element, pictures: Iterable[Path], order: Order) -> Element:
    """Returns the profile that melt has chosen. `pictures` are those of titles and effects."""
    trial = copy.deepcopy(project)
    name_playlists(trial)
    # melt opens these only while it renders, and then says nothing if it cannot.
    for picture in pictures:
        trial.insert(-1, Element("producer", id=picture.name, resource=str(picture)))
    for mask in [it for it in trial.iter("filter") if mlt.get(it, "mlt_service") == "mask_start"]:
        if (shape := mlt.get(mask, "filter")) not in ("", "0"):
            SubElement(trial[-1], "filter", mlt_service=shape)
    for clip in list(filter(is_stream, trial.iter())):
        mlt.forget_notes(clip)
    loaded = load(trial)
    # A short clip also shortens the document, and is the better cause.
    for playlist in trial.iter("playlist"):
        expect_clips_to_last(playlist, loaded, order)
    if order.last_frame > (last := int(loaded[-1].get("out", -1))):
        reason = f"the document's frames are 0 to {last}, and {order.last_frame} was asked for"
        raise Refusal("wrong-frame-count", reason)
    return loaded[0]


def name_playlists(project: Element) -> None:
    """melt numbers them anew in its description, if they have the IDs that editors give them."""
    renamed = {}
    for index, playlist in enumerate(project.iter("playlist")):
        renamed[playlist.get("id", "")] = playlist.attrib["id"] = f"trial playlist {index}"
    for use in project.iterfind(".//*[@producer]"):
        use.set("producer", renamed.get(use.attrib["producer"], use.attrib["producer"]))


def is_stream(part: Element) -> bool:
    """A link can make a clip last longer than its file."""
    if part.tag not in mlt.CLIPS or part.find("link") is not None:
        return False
    return bool(damage.stream_format(Path(mlt.file_of(part)).resolve()))


def load(project: Element) -> Element:
    for effect in (mlt.get(it, "mlt_service") for it in project.iter() if it.tag in mlt.EFFECTS):
        if effect.startswith(("movit.", "glsl.")):
            reason = f"the effect {effect!r} needs a GPU, and a job has none"
            raise Refusal("document-invalid", reason)
    command = ["melt", "-silent", str(mlt.save(project, "trial")), "-consumer", "xml"]
    # Without this variable it describes the whole project as one clip.
    deep = ENVIRONMENT | {"MLT_XML_DEEP": "1"}
    done = subprocess.run(command, env=deep, capture_output=True, check=False)
    for kind, name in NOT_LOADED.findall(done.stderr.decode(errors="replace")):
        if kind in mlt.EFFECTS:
            reason = f"this melt lacks the effect {name!r}. {mlt.REBUILD_ADVICE}"
            raise Refusal("document-invalid", reason)
        # A generated clip has no resource to be named by.
        clips = (it for it in project.iter() if it.tag in mlt.CLIPS)
        ids = [it.get("id") for it in clips if (mlt.get(it, "resource") or "(null)") == name]
        raise Refusal("clip-damaged", f"melt cannot open the clip {ids[0] if ids else name!r}")
    try:
        return ElementTree.fromstring(done.stdout)
    except ElementTree.ParseError:
        raise Refusal("document-invalid", "melt cannot open it") from None


def expect_clips_to_last(playlist: Element, loaded: Element, order: Order) -> None:
    """melt has cut each entry to its clip's real length. That matters only up to the last frame."""
    parts = {it.get("id"): it for it in loaded}
    profile, entries, position = loaded[0].attrib, iter(playlist.findall("entry")), 0
    rate = int(profile["frame_rate_num"]) / int(profile["frame_rate_den"])
    for item in parts.get(playlist.get("id"), ()):
        position += int(item.get("length", 0))
        if item.tag != "entry":
            continue
        last, entry = int(item.attrib["out"]), next(entries, item)
        position += last - int(item.attrib["in"]) + 1
        name, wanted = entry.get("producer"), frame_at(entry.get("out", "0"), rate)
        if position <= order.last_frame and wanted > last + SLACK_FRAMES:
            reason = f"the clip {name!r} ends at its frame {last}, and the timeline needs {wanted}"
            raise Refusal("wrong-frame-count", reason)


def frame_at(time: str, rate: float) -> int:
    """MLT reads a frame, a clock's time, or a timecode that ends with frames."""
    fields = re.findall(r"\d+(?:\.\d+)?", time)
    frames = int(fields.pop()) if fields and fields[-1].isdigit() else 0
    seconds = sum(float(it) * 60**at for at, it in enumerate(fields[::-1]))
    return frames + round(seconds * rate)
