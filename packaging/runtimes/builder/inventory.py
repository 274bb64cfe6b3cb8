"""Lists what an image holds, and under which licences."""

import re
from email.parser import HeaderParser
from pathlib import Path

from .recipes import Data
from .steps import BuildError


def describe(root: Path, records: str, data: list[tuple[Data, Path]]) -> dict[str, object]:
    packages = {}
    for record in map(HeaderParser().parsestr, records.strip().split("\n\n")):
        name = record["Package"]
        if not record["SHA256"]:
            raise BuildError(f"the archive gives no SHA-256 for {name}")
        packages[name] = {
            "name": name,
            "version": record["Version"],
            "architecture": record["Architecture"],
            "source": record.get("Source", name).split()[0],
            "sha256": record["SHA256"],
            "licences": _licences(root, name),
        }
    files = [
        {
            "name": item.name,
            "url": item.url,
            "path": item.path,
            "sha256": item.sha256,
            "bytes": copy.stat().st_size,
            "licences": [item.licence],
        }
        for item, copy in data
    ]
    return {"packages": [packages[name] for name in sorted(packages)], "data": files}


def _licences(root: Path, package: str) -> list[str]:
    """The names in its copyright file; where that is free text, a pointer to it too."""
    notice = f"usr/share/doc/{package}/copyright"
    if not (root / notice).resolve().is_relative_to(root.resolve()) or not (root / notice).exists():
        raise BuildError(f"{package} has no copyright file, so its licence is unknown")
    text = (root / notice).read_text(encoding="utf-8", errors="replace")
    if text.startswith("Format:") and (named := re.findall(r"^License: *(\S.*?)\s*$", text, re.M)):
        return sorted(set(named))
    cited = re.findall(r"/usr/share/common-licenses/([\w.+-]*\w)", text)
    return [*sorted(set(cited)), f"see /{notice}"]
