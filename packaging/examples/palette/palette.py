"""Adds a colour to the saved palette, and draws the palette as a strip of squares."""

import json
import re
import struct
import sys
import zlib
from pathlib import Path

SIDE = 32


def chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def strip(colours: list[str]) -> bytes:
    row = b"\0" + b"".join(bytes.fromhex(colour) * SIDE for colour in colours)
    header = struct.pack(">IIBBBBB", SIDE * len(colours), SIDE, 8, 2, 0, 0, 0)
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(row * SIDE)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*it) for it in chunks)


def answer(**result: object) -> None:
    Path("result.json").write_text(json.dumps(result))


request = json.loads(Path("/inputs/request.json").read_bytes())
colour = request["inputs"]["colour"].strip().removeprefix("#")
if not re.fullmatch("[0-9a-fA-F]{6}", colour):
    answer(error={"code": "bad-colour", "message": f"{colour!r} is not six hexadecimal digits"})
    sys.exit(1)

palette = json.loads(Path("/restore/palette.json").read_bytes()) if request["restored"] else []
palette.append(colour)
Path("palette.json").write_text(json.dumps(palette))
Path("strip.png").write_bytes(strip(palette))
answer(outputs={"count": len(palette)})
