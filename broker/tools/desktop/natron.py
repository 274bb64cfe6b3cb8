"""Natron 2.5. A reader and a writer are the script names of nodes at the top of the project."""

import html
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from document import (
    CPUS,
    FONT_SUFFIXES,
    NATRON_PLACEHOLDER,
    WORK,
    Document,
    Order,
    Refusal,
    choose,
    expect_to_feed,
    output_for,
    upstream,
)

HOME, START_UP = Path("/opt/natron"), Path("/tmp/natron-start-up")
ENVIRONMENT = {
    **os.environ,
    "OCIO": f"{HOME}/Resources/OpenColorIO-Configs/blender/config.ocio",
    "OFX_PLUGIN_PATH": f"{HOME}/Plugins/OFX",
    "NATRON_PLUGIN_PATH": f"{HOME}/Plugins/PyPlugs:{START_UP}",
    "OPENIMAGEIO_THREADS": str(CPUS),
}
PROGRESS = re.compile(r" ==> Frame: ")
FAULT: re.Pattern[str] | None = None
# Natron would size its threads by the machine, and not by the job.
SETTINGS = {"noRenderThreads": CPUS, "nThreadsPerEffect": CPUS, "nParallelRenders": 1}
# The share of the job's memory that Natron may fill with cached images.
CACHE_SHARE = 1 / 3
# A render would be wrong without a font, or the file of one of these parameters: a clip, a colour
# table, a text or subtitles. Natron does without the others, such as a proxy.
NEEDED_FILES = ("filename", "file", "subtitle")
# Natron's own limit on path variables that are defined by other variables.
MAX_VARIABLE_DEPTH = 100
# Boost's reader wants this start, and no <empty/> element.
PROLOGUE = (
    '<?xml version="1.0" encoding="UTF-8" standalone="yes" ?>\n<!DOCTYPE boost_serialization>\n'
)
# What Natron's command line takes as a node's name, and cannot mistake for anything else.
NODE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

COMPOSITION = """reader = app1.createReader({clip!r})
invert = app1.createNode("net.sf.openfx.Invert")
writer = app1.createWriter("/tmp/out.mov")
reader.setScriptName("Source"), writer.setScriptName("Result")
invert.connectInput(0, reader), writer.connectInput(0, invert)
app1.saveProjectAs({path!r})
"""


def limit_caches() -> None:
    """Writes the start-up script that fits Natron's caches to the job, and not to the machine.

    `--setting` cannot do this. Natron applies it before the caches exist, and resizes them at once.
    """
    machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    job_bytes = min(int(os.environ["STILLMADE_MEMORY_BYTES"]), machine_bytes)
    limits = {
        # This is a whole percentage of the machine's memory. On a large machine it rounds down to
        # 0, and Natron then keeps only the images that are in use.
        "maxRAMPercent": int(100 * CACHE_SHARE * job_bytes / machine_bytes),
        # Otherwise Natron empties its cache whenever the machine has little free memory.
        "unreachableRAMPercent": 0,
        # These are whole gibibytes of scratch space, which counts as the job's memory.
        "maxViewerDiskCache": 0,
        "maxDiskCacheNode": 0,
    }
    settings = "NatronEngine.natron.getSettings()"
    lines = (f"{settings}.getParam({name!r}).setValue({it})\n" for name, it in limits.items())
    START_UP.mkdir(exist_ok=True)
    (START_UP / "init.py").write_text("".join(["import NatronEngine\n", *lines]))


def command(program: str, *arguments: object, **settings: object) -> list[str]:
    """Also writes the start-up script, which the command finds through ENVIRONMENT."""
    limit_caches()
    options = (("--setting", f"{name}={value}") for name, value in (SETTINGS | settings).items())
    words = (HOME / program, "--no-settings", *(word for it in options for word in it), *arguments)
    return list(map(str, words))


def parse(document: Document) -> tuple[Element, dict[str, Element]]:
    """Also returns the nodes at its top, by name."""
    archive = document.parse()
    if (nodes := archive.find("Project/NodesCollection")) is None:
        raise Refusal("document-invalid", f"{document.path.name} is not a project of Natron 2")
    return archive, {it.findtext("Plugin_script_name", ""): it for it in nodes.findall("item")}


def save(archive: Element, path: Path) -> Path:
    text = ElementTree.tostring(archive, "unicode", short_empty_elements=False)
    path.write_text(f"{PROLOGUE}{text}\n")
    return path


def files_of(node: Element, kind: str) -> Iterator[tuple[str, Element]]:
    """The parameters of a node, and of those inside it, that are set to a file."""
    for knob in node.iter("item"):
        value = knob.find("item/Value")
        if knob.findtext("Type") == kind and value is not None and value.text:
            yield knob.findtext("Name", ""), value


def own_file(node: Element, kind: str) -> Element | None:
    knobs = (it for it in node.findall("item") if it.findtext("Name") == "filename")
    return next((it.find("item/Value") for it in knobs if it.findtext("Type") == kind), None)


def path_variables(archive: Element) -> dict[str, str]:
    """The project's table of folders. It is XML inside the XML, so its values are escaped twice."""
    table = archive.findtext("Project/item[Name='projectPaths']/item/Value", "")
    rows = re.findall("<Name>(.*?)</Name><Value>(.*?)</Value>", table)
    variables = {html.unescape(name): html.unescape(value) for name, value in rows}
    return variables | {"Project": ".", "OCIO": os.path.dirname(ENVIRONMENT["OCIO"])}


def expand(path: str, variables: dict[str, str]) -> str:
    for _ in range(MAX_VARIABLE_DEPTH):
        if not (start := re.match(r"\[(.*?)]", path)) or start[1] not in variables:
            break
        path = variables[start[1]] + path[start.end() :]
    return path


def remap(archive: Element, node: Element, locate: Callable[[str], Path]) -> None:
    """Points a node's files at the assets. A missing one is reported after the rest are mapped."""
    variables, refusals = path_variables(archive), []
    for name, value in files_of(node, "InputFile"):
        path = expand(value.text or "", variables)
        try:
            value.text = value.text if path.startswith(f"{HOME}/") else str(locate(path))
        except Refusal as refusal:
            if name in NEEDED_FILES or path.lower().endswith(FONT_SUFFIXES):
                refusals.append(refusal)
    if refusals:
        raise refusals[0]


def prepare(document: Document, order: Order) -> list[str]:
    archive, nodes = parse(document)

    def pick(role: str, name: str, kind: str) -> Element:
        files = {key: own_file(it, kind) for key, it in nodes.items() if NODE_NAME.fullmatch(key)}
        found = {key: it for key, it in files.items() if it is not None}
        return found[choose(role, name, found)]

    def sources(name: str) -> list[str]:
        inputs = nodes[name].iterfind("Inputs_map//*")
        return [it.text for it in inputs if it.tag != "first" and it.text in nodes]

    # Natron reads a clip's frame range only when `-i` changes its name, and chooses a decoder
    # only when none was saved.
    (other_name := WORK / order.input.name).symlink_to(order.input)
    pick("reader", order.reader, "InputFile").text = str(other_name)
    for decoder in nodes[order.reader].iterfind("item[Name='decodingPluginID']/item/Value"):
        decoder.text = ""
    output = output_for(order, pick("writer", order.writer, "OutputFile").text or "")
    expect_to_feed(order, used := upstream([order.writer], sources))
    for name in sorted(used - {order.reader}):
        remap(archive, nodes[name], lambda it: document.locate_whole(it, NATRON_PLACEHOLDER))
    return command(
        "NatronRenderer",
        *("-i", order.reader, order.input),
        *("-w", order.writer, output),
        f"{order.first_frame}-{order.last_frame}",
        save(archive, WORK / "project.ntp"),
    )


def frames_done(progress: re.Match[str], before: int) -> int:
    return before + 1


def compose(clip: Path, folder: Path) -> tuple[Path, Order]:
    """Natron itself writes the project, so nothing but Natron can pass."""
    path, script = folder / "acceptance.ntp", Path("/tmp/compose.py")
    script.write_text(COMPOSITION.format(clip=str(clip), path=str(path)))
    interpreter = command("NatronRenderer", "-t", script)
    subprocess.run(interpreter, env=ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=2, check=False)
    if not path.exists():
        raise Refusal(
            "render-failed", "NatronRenderer did not save the project that it was to make"
        )
    # Natron counts a clip's frames from 1.
    return path, Order(clip, "Source", "Result", 6, 15)
