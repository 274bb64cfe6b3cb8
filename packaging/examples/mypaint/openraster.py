"""Writes a MyPaint document as OpenRaster, quickly and without the person noticing.

MyPaint's own save first ends whatever is under way, such as an inked curve whose nodes are still
being moved. The pixels of such work are on the layer already, so this writer leaves it alone.
"""

import json
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from unittest.mock import patch
from xml.etree import ElementTree
from zipfile import ZipFile, ZipInfo

import lib.meta
import lib.xml
from gi.repository import GLib
from lib.eotf import eotf
from lib.layer import SurfaceBackedLayer
from lib.layer.tree import _TileRenderWrapper
from png_cache import PngCache, Rect

# The worker takes no file above 128 MiB. This leaves room for what follows the merged image.
MAX_BYTES_WITH_MERGED_IMAGE = 127 << 20
QUIET_MILLISECONDS = 500
SETTINGS_PATH = "data/mypaint-settings.json"
MYPAINT = f"{{{lib.xml.OPENRASTER_MYPAINT_NS}}}"


class UndatedZipFile(ZipFile):
    """An export stays valid only while the saved bytes are the same, so times are left out."""

    def open(self, name: str | ZipInfo, *arguments: Any, **options: Any) -> IO[bytes]:
        if isinstance(name, ZipInfo):
            name.date_time = ZipInfo().date_time
        return super().open(name, *arguments, **options)


class Writer:
    """It compresses changes while MyPaint is idle, so that little is left to do at a save."""

    def __init__(self, model: Any) -> None:
        self.model, self.cache = model, PngCache()
        self.idle_work: int | None = None
        model.canvas_area_modified += self.prepare_soon
        self.prepare_soon()

    def write(self, path: Path, settings: dict[str, object]) -> None:
        """The settings are stored beside the document's own."""
        model, frame = self.model, tuple(self.model.get_user_bbox())
        model.settings.sync_pending_changes(flush=True)
        with UndatedZipFile(path, "w") as archive:
            archive.writestr("mimetype", lib.xml.OPENRASTER_MEDIA_TYPE)
            image = self.describe_image(frame)
            image.append(self.write_layers(archive, frame))
            archive.writestr("stack.xml", ElementTree.tostring(image, encoding="UTF-8"))
            archive.writestr(SETTINGS_PATH, json.dumps({**model.settings, **settings}))
            thumbnail = model.layer_stack.render_thumbnail(frame).save_to_bufferv("png", [], [])[1]
            archive.writestr("Thumbnails/thumbnail.png", thumbnail)

            # Only viewers read the merged image, so a painting is better off without it than lost.
            merged = self.cache.png(*self.merged_image(frame), alpha=False)
            if path.stat().st_size + sum(map(len, merged)) <= MAX_BYTES_WITH_MERGED_IMAGE:
                with archive.open("mergedimage.png", "w") as file:
                    file.writelines(merged)
        self.cache.forget_unused()

    def describe_image(self, frame: Rect) -> ElementTree.Element:
        attributes = {
            "version": lib.xml.OPENRASTER_VERSION,
            "w": frame[2],
            "h": frame[3],
            "xres": self.model.get_resolution(),
            "yres": self.model.get_resolution(),
            f"{MYPAINT}version": lib.meta.MYPAINT_VERSION,
            f"{MYPAINT}eotf": eotf(),
            f"{MYPAINT}frame-active": json.dumps(self.model.frame_enabled),
            f"{MYPAINT}json-settings": SETTINGS_PATH,
        }
        return ElementTree.Element("image", {key: str(it) for key, it in attributes.items()})

    def write_layers(self, archive: ZipFile, frame: Rect) -> ElementTree.Element:
        """Each layer writes itself as it does for MyPaint's own save, but with our PNG encoder."""

        def save_as_png(surface: Any, filename: str, *rect: int, alpha: bool, **_: object) -> None:
            with open(filename, "wb") as file:
                file.writelines(
                    self.cache.png(surface, nonempty(rect or surface.get_bbox()), alpha)
                )

        layers = self.model.layer_stack
        for position, layer in layers.walk():
            layer.initially_selected = position == layers.current_path
        with patch("lib.surface.save_as_png", save_as_png), tempfile.TemporaryDirectory() as folder:
            painted = tuple(self.model.get_bbox())
            stack: ElementTree.Element = layers.save_to_openraster(
                archive, folder, (), painted, frame
            )
        return stack

    def merged_image(self, frame: Rect) -> tuple[Any, Rect]:
        """The surface that shows all layers together, and the part of it that MyPaint saves."""
        layers = self.model.layer_stack
        specification = layers._get_render_spec_for_layer(layers)
        surface = _TileRenderWrapper(layers, specification, use_cache=False)
        return surface, layers._validate_layer_bbox_arg(layers, frame)

    def prepare_soon(self, *_: object) -> None:
        if self.idle_work is not None:
            GLib.source_remove(self.idle_work)
        self.idle_work = GLib.timeout_add(QUIET_MILLISECONDS, self.start_preparing)

    def start_preparing(self) -> bool:
        strips = self.all_strips()

        def take_one() -> bool:
            if is_filling():
                self.prepare_soon()
                return True
            if next(strips, None):
                return True
            self.cache.forget_unused()
            self.idle_work = None
            return False

        self.idle_work = GLib.idle_add(take_one, priority=GLib.PRIORITY_LOW)
        return False

    def all_strips(self) -> Iterator[object]:
        layers, frame = self.model.layer_stack, tuple(self.model.get_user_bbox())
        for layer in [it for it in layers.deepiter() if isinstance(it, SurfaceBackedLayer)]:
            yield from self.cache.strips(layer._surface, nonempty(layer.get_bbox()), alpha=True)
        background = layers.background_layer._surface
        for rect in (frame, background.get_bbox()):
            yield from self.cache.strips(background, nonempty(rect), alpha=True)
        yield from self.cache.strips(*self.merged_image(frame), alpha=False)


def nonempty(rect: Any) -> Rect:
    """A PNG has at least one pixel."""
    x, y, width, height = rect
    return (x, y, width, height) if width and height else (0, 0, 1, 1)


def is_filling() -> bool:
    """The flood fill changes tiles from a thread of its own, so they cannot be read meanwhile."""
    return any("_flood_fill" in thread.name for thread in threading.enumerate())
