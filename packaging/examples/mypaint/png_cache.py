"""Encodes MyPaint's surfaces as PNG, and does again only the rows of tiles that have changed.

MyPaint's own writer takes seconds for a large canvas, and input waits during every save. So each
row of tiles is compressed by itself here. Such strips can be joined into one PNG in any order.
"""

import struct
import zlib
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy
from lib.eotf import eotf
from lib.tiledsurface import N as TILE_SIDE

Rect = tuple[int, int, int, int]

SIGNATURE = b"\x89PNG\r\n\x1a\n"
RGB, RGBA, FILTER_SUB = 2, 6, 1
COMPRESSION_LEVEL = 1
ZLIB_HEADER, LAST_DEFLATE_BLOCK = b"\x78\x01", b"\x03\x00"
ADLER_MODULUS = 65521


class Strip(NamedTuple):
    """One row of tiles as an IDAT chunk, with the length and Adler-32 of its uncompressed bytes."""

    chunk: bytes
    length: int
    checksum: int


class PngCache:
    def __init__(self) -> None:
        self._strips: dict[Hashable, Strip] = {}
        self._used: set[Hashable] = set()

    def strips(self, surface: Any, rect: Rect, alpha: bool) -> Iterator[Strip]:
        x, y, width, height = rect
        columns = range(x // TILE_SIDE, (x + width - 1) // TILE_SIDE + 1)
        across = x % TILE_SIDE, x % TILE_SIDE + width
        for row in range(y // TILE_SIDE, (y + height - 1) // TILE_SIDE + 1):
            top = row * TILE_SIDE
            down = max(y - top, 0), min(y + height - top, TILE_SIDE)
            key = content_of(surface, columns, row), across, down, alpha, eotf()
            if key not in self._strips:
                pixels = render(surface, columns, row, alpha)
                self._strips[key] = compress(pixels[slice(*down), slice(*across), : 3 + alpha])
            self._used.add(key)
            yield self._strips[key]

    def png(self, surface: Any, rect: Rect, alpha: bool) -> list[bytes]:
        """The pieces of the file, in order."""
        strips = list(self.strips(surface, rect, alpha))
        header = struct.pack(">IIBBxxx", *rect[2:], 8, RGBA if alpha else RGB)
        return [
            SIGNATURE + chunk(b"IHDR", header) + chunk(b"sRGB", b"\0"),
            chunk(b"IDAT", ZLIB_HEADER),
            *(strip.chunk for strip in strips),
            chunk(b"IDAT", LAST_DEFLATE_BLOCK + joined_checksum(strips)) + chunk(b"IEND", b""),
        ]

    def forget_unused(self) -> None:
        """Drops each strip that nothing has asked for since the last call."""
        self._strips, self._used = {key: self._strips[key] for key in self._used}, set()


def content_of(surface: Any, columns: range, row: int) -> Hashable:
    """A value that changes whenever the pixels of that row of tiles do."""
    if (steps := getattr(surface, "_ops", None)) is not None:
        # This is the merged image, which is rendered from the layers in these steps.
        return tuple(
            (opcode, source and content_of(source, columns, row), mode, opacity)
            for opcode, source, mode, opacity in steps
        )
    if surface.looped:
        # A background repeats, and is replaced rather than changed.
        return surface, columns, row % (surface.looped_size[1] // TILE_SIDE)
    tiles = tuple(surface.tiledict.get((column, row)) for column in columns)
    for tile in filter(None, tiles):
        # MyPaint copies a read-only tile before it paints there, as it does for its undo history.
        tile.readonly = True
    return tiles


def render(surface: Any, columns: range, row: int, alpha: bool) -> Any:
    pixels = numpy.empty((TILE_SIDE, len(columns) * TILE_SIDE, 4), "uint8")
    for column, tile in zip(columns, numpy.hsplit(pixels, len(columns)), strict=True):
        surface.blit_tile_into(tile, alpha, column, row)
    return pixels


def compress(pixels: Any) -> Strip:
    """Neither the filter nor the compressor looks at an earlier strip."""
    height, width, channels = pixels.shape
    plain = pixels.reshape(height, width * channels)
    lines = numpy.empty((height, 1 + width * channels), "uint8")
    lines[:, 0], lines[:, 1:] = FILTER_SUB, plain
    lines[:, 1 + channels :] -= plain[:, :-channels]
    compressor = zlib.compressobj(COMPRESSION_LEVEL, wbits=-zlib.MAX_WBITS)
    deflated = compressor.compress(lines) + compressor.flush(zlib.Z_FULL_FLUSH)
    return Strip(chunk(b"IDAT", deflated), lines.size, zlib.adler32(lines))


def joined_checksum(strips: list[Strip]) -> bytes:
    """This is zlib's adler32_combine, which Python does not offer."""
    low, high = 1, 0
    for strip in strips:
        strip_high, strip_low = divmod(strip.checksum, 1 << 16)
        high = (high + strip_high + strip.length * (low - 1)) % ADLER_MODULUS
        low = (low + strip_low - 1) % ADLER_MODULUS
    return struct.pack(">HH", high, low)


def chunk(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + zlib.crc32(data, zlib.crc32(kind)).to_bytes(4)
