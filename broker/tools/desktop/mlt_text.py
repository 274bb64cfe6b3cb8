"""Finds the texts that an MLT project draws, and the font of each."""

import codecs
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mlt
from document import Refusal
from fonts import Text
from mlt import get

# The limit of a title, a text or subtitles in a file of their own.
MAX_TEXT_BYTES = 16 << 20


def read_text(file: Path, encoding: str = "") -> str:
    """melt would leave out the lines that it cannot decode, or draw them as replacement marks."""
    if file.stat().st_size > MAX_TEXT_BYTES:
        raise Refusal("clip-damaged", f"{file.name!r} is larger than {MAX_TEXT_BYTES} bytes")
    data = file.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = encoding or ("UTF-16" if is_wide else "UTF-8")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError):
        raise Refusal("clip-damaged", f"{file.name!r} is not text in {encoding}") from None


def texts(project: Element) -> Iterator[Text]:
    """The project's files must be mapped already."""
    for part in project.iter():
        service, family = get(part, "mlt_service"), get(part, "family")
        if service == "kdenlivetitle":
            yield from _title(part)
        elif service in ("avfilter.subtitles", "avfilter.ass"):
            yield from _subtitles(part)
        elif service == "avfilter.drawtext":
            yield Text(get(part, "av.font"), get(part, "av.text"))
        elif service == "subtitle":
            # Shotcut keeps the lines in another filter, a feed, which this one draws.
            feeds = (it for it in project.iter("filter") if _is_feed_of(it, part))
            yield from (Text(family, _text_or_file(it, "text")) for it in (part, *feeds))
        elif service == "qtext" and part.tag == "filter":
            markup = _text_or_file(part, "html")
            yield from (
                _RichText.runs_of(markup) if markup else [Text(family, get(part, "argument"))]
            )
        elif service in ("dynamictext", "gpstext", "text"):
            yield Text(family, get(part, "argument"))
        elif service == "timer":
            yield Text(family, "0123456789")
        elif part.tag in mlt.CLIPS and (service in ("pango", "qtext") or _is_text_file(part)):
            yield Text(family, get(part, "markup") or get(part, "text") or _text_or_file(part, ""))


def _is_feed_of(feed: Element, subtitle: Element) -> bool:
    is_feed = get(feed, "mlt_service") == "subtitle_feed"
    return is_feed and get(feed, "feed") == get(subtitle, "feed")


def _is_text_file(clip: Element) -> bool:
    return get(clip, "resource").lower().endswith(".txt")


def _text_or_file(part: Element, name: str) -> str:
    resource = get(part, "resource")
    if resource.startswith("/") and Path(resource).is_file():
        return read_text(Path(resource))
    return get(part, name) or resource


def _title(title: Element) -> Iterator[Text]:
    layout = ElementTree.fromstring(get(title, "xmldata"))
    for content in layout.iterfind("item/content[@font]"):
        text = (content.text or "").replace("%s", get(title, "templatetext"))
        yield Text(content.attrib["font"], text)


def _subtitles(effect: Element) -> Iterator[Text]:
    file = Path(get(effect, "av.filename") or get(effect, "av.f"))
    if file.suffix.lower() not in (".ass", ".srt", ".ssa", ".vtt"):
        # The subtitles are a stream of a video.
        return
    text = read_text(file, get(effect, "av.charenc"))
    forced = re.search(r"(?i)fontname=([^,]*)", get(effect, "av.force_style"))
    styles = dict(re.findall(r"(?m)^Style: *([^,]*),@?([^,]*)", text))
    # A line of an ASS file has ten fields, of which the fourth is its style and the last its text.
    lines = re.findall(r"(?m)^Dialogue:(?:[^,\n]*,){3}([^,\n]*),(?:[^,\n]*,){5}(.*)", text)
    for style, line in lines or [("", text)]:
        yield Text(forced[1] if forced else styles.get(style, ""), line)
        yield from (Text(it, line) for it in re.findall(r"\\fn@?([^\\}]+)", line))


class _RichText(HTMLParser):
    """Splits Qt's HTML into runs of text. A run has the font of the nearest tag that sets one."""

    def __init__(self) -> None:
        super().__init__()
        self.runs: list[Text] = []
        self.open_tags = [("", "")]

    @classmethod
    def runs_of(cls, markup: str) -> list[Text]:
        parser = cls()
        parser.feed(markup)
        parser.close()
        return parser.runs

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        style = re.search(r"font-family: *['\"]?([^'\",;]+)", dict(attrs).get("style") or "")
        self.open_tags.append((tag, style[1] if style else self.open_tags[-1][1]))

    def handle_endtag(self, tag: str) -> None:
        # This also closes tags that have no end, such as <br>.
        if any(name == tag for name, _ in reversed(self.open_tags)):
            while self.open_tags.pop()[0] != tag:
                pass

    def handle_data(self, data: str) -> None:
        tag, family = self.open_tags[-1]
        if tag not in ("style", "title"):
            self.runs.append(Text(family, data))
