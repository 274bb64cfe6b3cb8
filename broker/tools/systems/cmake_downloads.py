"""Lists what a CMake project wants to download, for the worker to read in the log.

Usage: cmake_downloads.py [TRACE], where TRACE is a file in CMake's trace format json-v1.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

WORK = Path("/work")
BUILD = WORK / "build"
DECLARING = ("fetchcontent_declare", "fetchcontent_populate")

Wanted = dict[str, object]


def after(keyword: str, words: list[str]) -> str | None:
    return words[words.index(keyword) + 1] if keyword in words[:-1] else None


def wanted_file(urls: list[str], pin: str | None, destination: str) -> Iterator[Wanted]:
    """CMake downloads no file that is in its place already, and has the right hash."""
    path = Path(os.path.normpath(BUILD / destination))
    # A failed download leaves an empty file.
    if urls and path.is_relative_to(WORK) and not (path.is_file() and path.stat().st_size):
        yield {"urls": urls, "hash": pin, "path": str(path.relative_to(WORK))}


def in_trace(trace: Path) -> Iterator[Wanted]:
    for line in trace.open(errors="replace"):
        if "DOWNLOAD" not in line and "GIT_REPOSITORY" not in line:
            continue
        call = json.loads(line)
        command = call["cmd"].lower()
        words = [word for it in call["args"] for word in it.split(";") if word]
        if command in DECLARING and (repository := after("GIT_REPOSITORY", words)):
            yield {"repository": repository, "name": words[0], "revision": after("GIT_TAG", words)}
        elif command == "file" and words[0] == "DOWNLOAD" and len(words) > 2:
            md5, pin = after("EXPECTED_MD5", words), after("EXPECTED_HASH", words)
            pin = f"md5:{md5}" if md5 else pin and pin.replace("=", ":")
            yield from wanted_file([words[1]], pin, words[2])


def in_scripts() -> Iterator[Wanted]:
    """ExternalProject, which FetchContent uses too, writes a script for each download."""
    for script in sorted(BUILD.rglob("download-*.cmake")):
        text = script.read_text(errors="replace")
        urls = re.search(r"foreach\(url (.*)\)", text)
        hashed = re.search(r'file\("(\w*)" "([^"]+)" actual_value\)', text)
        digits = re.search(r'"\$\{actual_value\}" STREQUAL "(\w+)"', text)
        if urls and hashed:
            pin = f"{hashed[1]}:{digits[1]}" if digits else None
            yield from wanted_file(re.findall(r'\w+://[^\s\]";]+', urls[1]), pin, hashed[2])
    for script in sorted(BUILD.rglob("*-gitclone.cmake")):
        clone = re.search(r' clone .* "([^"]+)" "[^"]+"$', script.read_text(errors="replace"), re.M)
        if clone and not re.search("-populate-|/fc-tmp/", str(script)):
            yield {"repository": clone[1]}


if __name__ == "__main__":
    traced = [it for trace in sys.argv[1:] for it in in_trace(Path(trace))]
    for line in dict.fromkeys(map(json.dumps, [*traced, *in_scripts()])):
        print("-- stillmade: download", line)
