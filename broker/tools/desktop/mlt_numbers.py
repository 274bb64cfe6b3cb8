"""Rewrites the numbers of an MLT project that was saved with decimal commas.

MLT writes numbers in the author's locale, and names that locale in LC_NUMERIC. Where the reader
lacks the locale, it drops all that follows a comma. No runtime could have every locale under each
system's name for it, so the project is converted, as Shotcut and Kdenlive now do on opening one.
"""

import re
from xml.etree.ElementTree import Element

# The second character is the Arabic decimal separator.
COMMA = re.compile(r"(?<=\d)[,\u066b](?=\d)")
CLOCK_TIME = re.compile(r"\d+:\d+:\d+[,\u066b]\d+")
# Locales with a decimal point, as Unix and Windows name them. Converting a project of any other
# such locale changes little, since it has no decimal commas to find.
POINT_LOCALE = re.compile(r"(C|POSIX|en(?!_ZA|_DK)|ja|ko|zh|English|Japanese|Korean|Chinese)(\b|_)")
# Properties that hold a name or a text, whose commas are the author's.
TEXT_PROPERTY = re.compile(
    r"id|producer|family|html|xmldata|markup|filename|.*(text|\.markup|_resource)|\w+:.*"
)
TEXT_SERVICES = ("dynamictext", "gpstext", "qtext", "text")
# A list such as 255,0,0, JSON, an expression or a file's name.
NOT_NUMBERS = re.compile(r"\d,\d+,\d|[\[{(]|\.(?:[A-Za-z]\w*|3\w\w)$")
# A clip's speed comes before its file for timewarp, and after it for framebuffer.
SPEED = re.compile(r"^(timewarp:)?-?\d+,\d+:|\?-?\d+,\d+$")


def use_decimal_points(project: Element) -> None:
    if _has_decimal_commas(project):
        for part in project.iter():
            if part.tag not in ("mlt", "property"):
                _convert_service(part)
    project.set("LC_NUMERIC", "C")


def _has_decimal_commas(project: Element) -> bool:
    """Some releases of the editors named the wrong locale, so the times count as evidence too."""
    times = (it.get(name, "") for it in project.iter() for name in ("in", "out", "length"))
    return (
        not POINT_LOCALE.match(project.get("LC_NUMERIC") or "C")
        or project.findtext(".//property[@name='kdenlive:docproperties.decimalPoint']") == ","
        or any(map(CLOCK_TIME.fullmatch, times))
    )


def _convert_service(part: Element) -> None:
    service = part.findtext("property[@name='mlt_service']") or part.get("mlt_service", "")
    part.attrib = {name: _convert(service, name, value) for name, value in part.attrib.items()}
    for it in part.findall("property"):
        it.text = _convert(service, it.get("name", ""), it.text or it.get("value", ""))


def _convert(service: str, name: str, value: str) -> str:
    if name == "resource":
        has_speed = service in ("timewarp", "framebuffer") or value.startswith("timewarp:")
        return SPEED.sub(_with_points, value) if has_speed else value
    if TEXT_PROPERTY.fullmatch(name) or (name == "argument" and service in TEXT_SERVICES):
        return value
    if NOT_NUMBERS.search(value):
        # It can still have keyframes, each of which starts with its time.
        return re.sub(rf"(^|;){CLOCK_TIME.pattern}(?=.?=)", _with_points, value)
    return COMMA.sub(".", value)


def _with_points(match: re.Match[str]) -> str:
    return COMMA.sub(".", match[0])
