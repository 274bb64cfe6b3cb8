"""Gives melt the fonts that came with a document, and refuses a text that it would draw wrongly.

Qt and libass never fail for want of a font. They take another, or draw an empty box.
"""

import re
import subprocess
import sys
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from document import FONT_SUFFIXES, WORK, Refusal
from mlt import REBUILD_ADVICE

CONFIGURATION, IMPORTED = WORK / "fonts.conf", WORK / "fonts"
GENERIC_FAMILIES = "Sans, Sans Serif, Sans-Serif, Serif, Mono, Monospace, System-UI"
# The fonts that the editors start with on each system, after the free font that stands in for them.
# An author seldom chose one of these, and most cannot be shipped. Any other font was a choice.
STAND_INS = {
    "DejaVu Sans": "Verdana, Tahoma, MS Shell Dlg 2, Bitstream Vera Sans",
    "Liberation Sans": "Arial, Helvetica, Helvetica Neue, Microsoft Sans Serif, MS Shell Dlg",
    "Liberation Serif": "Times, Times New Roman",
    "Liberation Mono": "Courier, Courier New",
    "Noto Sans": "Segoe UI, .AppleSystemUIFont, .SF NS Text, Lucida Grande, Adwaita Sans, "
    "Cantarell, Ubuntu, Ubuntu Sans",
    "WenQuanYi Micro Hei": "Meiryo, Meiryo UI, MS UI Gothic, Yu Gothic UI, Hiragino Sans, "
    "Microsoft JhengHei UI, Microsoft YaHei, Microsoft YaHei UI, SimSun, PingFang SC, "
    "Malgun Gothic, Noto Sans CJK JP, Noto Sans CJK KR, Noto Sans CJK SC, Noto Sans CJK TC",
}
REMEDY = f"Import a font's file with the document, as an asset. {REBUILD_ADVICE}"
MAX_NAMED_CHARACTERS = 8


class Text(NamedTuple):
    # It is empty where the project names no font.
    family: str
    characters: str


def configure(assets: Path) -> None:
    """Adds the imported fonts and the stand-ins to the runtime's own configuration of fonts."""
    IMPORTED.mkdir()
    files = sorted(it for it in assets.rglob("*") if it.suffix.lower() in FONT_SUFFIXES)
    for index, file in enumerate(files):
        (IMPORTED / f"{index}{file.suffix}").symlink_to(file)
    settings = Element("fontconfig")
    SubElement(settings, "dir").text = str(IMPORTED)
    for stand_in, families in STAND_INS.items():
        for family in families.split(", "):
            alias = SubElement(settings, "alias", binding="same")
            SubElement(alias, "family").text = family
            SubElement(SubElement(alias, "accept"), "family").text = stand_in
    SubElement(settings, "include").text = "/etc/fonts/fonts.conf"
    ElementTree.ElementTree(settings).write(CONFIGURATION, encoding="utf-8")


def expect_to_draw(texts: Iterable[Text]) -> None:
    families: set[str] = set()
    characters: set[str] = set()
    for text in texts:
        if visible := set(filter(_needs_a_glyph, set(text.characters))):
            # Qt adds the foundry in brackets if two fonts have one name.
            families.add(re.sub(r" \[.*]$", "", text.family.strip()))
            characters |= visible
    if not characters:
        return
    installed, ranges = _installed()
    missing = sorted(it for it in characters if not any(ord(it) in span for span in ranges))
    if missing:
        named = ", ".join(f"{it!r} (U+{ord(it):04X})" for it in missing[:MAX_NAMED_CHARACTERS])
        more = " and more" if len(missing) > MAX_NAMED_CHARACTERS else ""
        raise Refusal("font-missing", f"no font has the characters {named}{more}. {REMEDY}")
    defaults = _keys(",".join([*STAND_INS, *STAND_INS.values()]))
    for family in sorted(families - {""}):
        if _keys(family) & (installed | _keys(GENERIC_FAMILIES)):
            continue
        if not _keys(family) & defaults:
            raise Refusal("font-missing", f"the document needs the font {family!r}. {REMEDY}")
        print(f"The font {family!r} was not imported, so a stand-in is drawn.", file=sys.stderr)


def _installed() -> tuple[set[str], set[range]]:
    """The families that melt can use, and the ranges of characters that any of them has."""
    # MLT draws a text's outlines, so a font of bitmaps, such as colour emoji, is of no use.
    command = ["fc-list", "--format", r"%{family}\t%{charset}\n", ":outline=true"]
    environment = {"FONTCONFIG_FILE": str(CONFIGURATION), "HOME": str(Path.home())}
    listed = subprocess.check_output(command, env=environment, errors="replace")
    families: set[str] = set()
    ranges = set()
    for names, _, charset in (line.rpartition("\t") for line in listed.split("\n")):
        families |= _keys(names)
        for first, last in re.findall(r"\b([0-9a-f]+)(?:-([0-9a-f]+))?\b", charset):
            ranges.add(range(int(first, 16), int(last or first, 16) + 1))
    return families, ranges


def _keys(families: str) -> set[str]:
    """fontconfig ignores case and spaces in the names of a comma-separated list."""
    return set(families.casefold().replace(" ", "").split(","))


def _needs_a_glyph(character: str) -> bool:
    is_selector = "VARIATION SELECTOR" in unicodedata.name(character, "")
    return unicodedata.category(character) not in ("Cc", "Cf", "Zl", "Zp", "Zs") and not is_selector
