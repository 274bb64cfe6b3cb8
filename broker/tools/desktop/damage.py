"""Finds an asset that is empty, cut off or unreadable. A renderer would fill in for it silently."""

import json
import mmap
import re
import subprocess
from functools import cache
from pathlib import Path

TRUNCATED, UNREADABLE = "it is truncated", "FFmpeg cannot read it"
# A file's content says what it is. Its name counts only where the content says nothing.
STREAM_SUFFIX = re.compile(
    r"\.(aac|avi|flac|m2ts|m4[av]|mkv|mov|mp[34]|mpe?g|mts|mxf|ogg|opus|ts|wav|webm)", re.IGNORECASE
)
# Below this score ffprobe only guesses, and can take any binary data for sound.
MIN_PROBE_SCORE = 25
# FFmpeg opens pictures and texts as video too, but a renderer shows them for as long as it is told.
STILL_FORMAT = re.compile(r"image2|\w+_pipe|apng|gif|ico|tty")
# These signatures are JPEG's and those of AVIF and HEIF pictures, which FFmpeg takes for MP4.
JPEG_SIGNATURE = b"\xff\xd8\xff"
HEIF_SIGNATURE = re.compile(rb"....ftyp(avif|hei[cx]|mif1)", re.DOTALL)
BASELINE_FRAME, PROGRESSIVE_FRAME = b"\xff\xc0", b"\xff\xc2"
START_OF_SCAN, END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"

SIGNS_OF_TRUNCATION = re.compile(
    r"partial file|ended prematurely|moov atom not found|do not match \(growing file"
)
SIGNS_OF_A_CUT_JPEG = re.compile("overread|bitstream truncated")
# In these formats FFmpeg calls a packet corrupt if it is short. In others it can be whole.
FORMATS_WITH_SIZED_PACKETS = ("aac", "avi", "flv", "mpeg")
# Each size of a transport stream's packets, with the number of bytes before their sync byte.
TRANSPORT_PACKETS = {188: 0, 192: 4, 204: 0}
# A program that writes WAV or AIFF to a pipe declares at least this length, as a placeholder.
MIN_PLACEHOLDER_LENGTH = 0x7F00_0000


@cache
def find(file: Path, is_in_sequence: bool) -> str | None:
    """A sequence can have thousands of images, so FFmpeg is started only for a suspect one."""
    if not file.stat().st_size:
        return "it is empty"
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as content:
        if content[:3] == JPEG_SIGNATURE:
            is_closed = content.rfind(END_OF_IMAGE) > content.rfind(START_OF_SCAN)
            is_suspect = not (is_in_sequence and is_closed)
            return TRUNCATED if is_suspect and _is_cut_jpeg(file, content) else None
        if is_in_sequence and not STREAM_SUFFIX.fullmatch(file.suffix):
            return None
        if (container := stream_format(file)) is None:
            return None
        done = _read(file, [], ["-map", "0:v?", "-map", "0:a?", "-c", "copy"])
        has_short_packet = (
            container in FORMATS_WITH_SIZED_PACKETS and "Packet corrupt" in done.stderr
        )
        if (
            has_short_packet
            or SIGNS_OF_TRUNCATION.search(done.stderr)
            or _is_cut(container, content)
        ):
            return TRUNCATED
        return UNREADABLE if done.returncode else None


@cache
def stream_format(file: Path) -> str | None:
    """FFmpeg's name for a video's or a sound's format. It is empty if FFmpeg cannot open the file.

    Returns None for anything else, such as a picture, a text or an effect's data.
    """
    if not file.is_file():
        return None
    with file.open("rb") as opened:
        if (start := opened.read(12)).startswith(JPEG_SIGNATURE) or HEIF_SIGNATURE.match(start):
            return None
    query = ["-show_entries", "format=format_name,probe_score:stream=codec_type", "-of", "json"]
    done = _run(["ffprobe", "-loglevel", "error", *query, f"file:{file}"])
    has_stream_name = STREAM_SUFFIX.fullmatch(file.suffix)
    if done.returncode:
        return "" if has_stream_name or SIGNS_OF_TRUNCATION.search(done.stderr) else None
    found = json.loads(done.stdout)
    name: str = found["format"]["format_name"]
    plays = any(it.get("codec_type") in ("audio", "video") for it in found["streams"])
    is_recognised = plays and found["format"]["probe_score"] >= MIN_PROBE_SCORE
    return name if (is_recognised or has_stream_name) and not STILL_FORMAT.fullmatch(name) else None


def _read(file: Path, before: list[str], after: list[str]) -> subprocess.CompletedProcess[str]:
    """Has FFmpeg read the file and write nothing. The options go before and after its name."""
    ffmpeg = ["ffmpeg", "-nostdin", "-loglevel", "warning", "-cpucount", "1"]
    return _run([*ffmpeg, *before, "-i", f"file:{file}", *after, "-f", "null", "-"])


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, errors="replace", check=False)


def _is_cut_jpeg(file: Path, content: mmap.mmap) -> bool:
    """A missing end marker alone loses no pixel, but is the only sign of a cut progressive JPEG."""
    log = _read(file, ["-f", "jpeg_pipe"], ["-frames:v", "1"]).stderr
    is_progressive = content.rfind(PROGRESSIVE_FRAME) > content.rfind(BASELINE_FRAME)
    return bool(SIGNS_OF_A_CUT_JPEG.search(log)) or (is_progressive and "EOI missing" in log)


def _is_cut(container: str, content: mmap.mmap) -> bool:
    """FFmpeg has no complaint about these formats when they end too soon."""
    match container.partition(",")[0]:
        case "mov":
            return _ends_inside_a_box(content)
        case "mpegts":
            return _ends_inside_a_packet(content)
        case "ogg":
            return _ends_inside_a_page(content)
        case "aiff" | "wav":
            declared = int.from_bytes(content[4:8], "little" if content[:4] == b"RIFF" else "big")
            return len(content) < declared < MIN_PLACEHOLDER_LENGTH
    return False


def _ends_inside_a_box(content: mmap.mmap) -> bool:
    at, header = 0, b""
    while len(content) - at >= 8:
        header = content[at : at + 16]
        size = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        if size < 8:
            break
        at += size
    return at > len(content) and header[4:8] in (b"mdat", b"moof", b"moov")


def _ends_inside_a_packet(content: mmap.mmap) -> bool:
    """The sync bytes of the last few packets show how far the very last one has come."""
    packets, remainders = 8, set()
    for size, prefix in TRANSPORT_PACKETS.items():
        tail = content[-packets * size :]
        syncs = (at for at in range(size) if tail[at::size] == b"\x47" * packets)
        remainders |= {at - prefix for at in syncs}
    return bool(remainders) and 0 not in remainders


def _ends_inside_a_page(content: mmap.mmap) -> bool:
    """An Ogg page's header ends with a count of segments, and the length of each follows it."""
    lengths = content.rfind(b"OggS\0") + 27
    if lengths > len(content):
        return True
    body = lengths + content[lengths - 1]
    return body + sum(content[lengths:body]) > len(content)
