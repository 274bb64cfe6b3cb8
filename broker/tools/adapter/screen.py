"""The application's windows, as the X server and the window manager know them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from Xlib import X, Xatom
from Xlib.display import Display
from Xlib.error import XError
from Xlib.protocol.event import ClientMessage

ANY_BUTTON = X.Button1Mask | X.Button2Mask | X.Button3Mask
# The window manager obeys a pager's requests without question.
FROM_PAGER = 2
MOTIF_HAS_INPUT_MODE = 4


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def contains(self, x: int, y: int) -> bool:
        return 0 <= x - self.x < self.width and 0 <= y - self.y < self.height

    def grown(self, left: int = 0, right: int = 0, top: int = 0, bottom: int = 0) -> "Box":
        width, height = left + self.width + right, top + self.height + bottom
        return Box(self.x - left, self.y - top, width, height)

    def right_end(self) -> "Box":
        """The square where a combo box has its arrow."""
        return Box(self.x + self.width - self.height, self.y, self.height, self.height)


@dataclass(frozen=True)
class Window:
    id: int
    title: str
    box: Box
    # The box with the window manager's title bar and borders.
    frame: Box
    is_modal: bool
    is_dialog: bool
    # A palette, a splash or a window that belongs to another one is never the main window.
    is_secondary: bool


class Screen:
    def __init__(self) -> None:
        self.display = Display()
        # A window can vanish at any moment, and then requests about it fail harmlessly.
        self.display.set_error_handler(lambda *_: None)
        self.root = self.display.screen().root

    def announce_bus(self, address: str) -> None:
        """Qt 5 looks for the accessibility bus on the root window."""
        self.root.change_property(self._atom("AT_SPI_BUS"), Xatom.STRING, 8, address.encode())
        self.display.sync()

    def window_ids(self) -> list[int]:
        """From the oldest to the newest."""
        return list(self._property(self.root.id, "_NET_CLIENT_LIST"))

    def windows(self) -> list[Window]:
        return [window for id in self.window_ids() if (window := self.window(id))]

    def window(self, id: int) -> Window | None:
        try:
            size, corner = self.handle(id).get_geometry(), self.root.translate_coords(id, 0, 0)
        except XError:
            return None
        # Qt gives this type to any window without a frame.
        frameless = self._atom("_KDE_NET_WM_WINDOW_TYPE_OVERRIDE")
        kinds = self._property(id, "_NET_WM_WINDOW_TYPE")
        kind = next((it for it in kinds if it != frameless), None)
        is_modal = self._atom("_NET_WM_STATE_MODAL") in self._property(id, "_NET_WM_STATE")
        if len(motif := self._property(id, "_MOTIF_WM_HINTS")) > 3:
            flags, _, _, input_mode, *_ = motif
            is_modal |= bool(flags & MOTIF_HAS_INPUT_MODE and input_mode)
        is_transient = any(self._property(id, "WM_TRANSIENT_FOR"))
        is_plain = kind in (None, self._atom("_NET_WM_WINDOW_TYPE_NORMAL"))
        is_typed_dialog = kind == self._atom("_NET_WM_WINDOW_TYPE_DIALOG")
        box = Box(corner.x, corner.y, size.width, size.height)
        return Window(
            id=id,
            title=self.text(id, "_NET_WM_NAME") or self.text(id, "WM_NAME"),
            box=box,
            frame=box.grown(*self._property(id, "_NET_FRAME_EXTENTS")[:4]),
            is_modal=is_modal,
            is_dialog=is_modal or is_typed_dialog or (is_transient and kind is None),
            is_secondary=is_modal or is_transient or not is_plain,
        )

    def main_window(self) -> Window | None:
        """The display maximizes the main window, so it is the largest."""
        windows = [it for it in self.windows() if not it.is_secondary]
        return max(windows, key=lambda it: it.box.width * it.box.height, default=None)

    def focused_id(self) -> int:
        return int(next(iter(self._property(self.root.id, "_NET_ACTIVE_WINDOW")), 0))

    def focus(self, id: int) -> None:
        self._ask_window_manager(id, "_NET_ACTIVE_WINDOW", FROM_PAGER)

    def close(self, id: int) -> None:
        self._ask_window_manager(id, "_NET_CLOSE_WINDOW", X.CurrentTime, FROM_PAGER)

    def pointer(self) -> tuple[int, int]:
        pointer = self.root.query_pointer()
        return pointer.root_x, pointer.root_y

    def is_button_held(self) -> bool:
        return bool(self.root.query_pointer().mask & ANY_BUTTON)

    def has_popup(self) -> bool:
        return any(map(self._is_popup, self.root.query_tree().children))

    def has_open_menu(self) -> bool:
        """A menu is a window that bypasses the window manager and takes the pointer."""
        if not self.has_popup():
            return False
        status = self.root.grab_pointer(
            False, 0, X.GrabModeAsync, X.GrabModeAsync, X.NONE, X.NONE, X.CurrentTime
        )
        self.display.ungrab_pointer(X.CurrentTime)
        self.display.sync()
        return bool(status != X.GrabSuccess)

    def handle(self, id: int) -> Any:
        return self.display.create_resource_object("window", id)

    def text(self, id: int, name: str) -> str:
        value = self._property(id, name)
        return value.decode(errors="replace") if isinstance(value, bytes) else ""

    def _is_popup(self, window: Any) -> bool:
        with suppress(XError):
            attributes = window.get_attributes()
            if attributes.override_redirect and attributes.map_state == X.IsViewable:
                # Toolkits and the window manager keep small helper windows off the screen.
                size = window.get_geometry()
                return bool(size.x + size.width > 1 and size.y + size.height > 1)
        return False

    def _atom(self, name: str) -> int:
        return int(self.display.get_atom(name))

    def _property(self, id: int, name: str) -> Any:
        with suppress(XError):
            if found := self.handle(id).get_property(self._atom(name), X.AnyPropertyType, 0, 1024):
                return found.value
        return ()

    def _ask_window_manager(self, id: int, request: str, *values: int) -> None:
        data = (32, [*values, 0, 0, 0, 0][:5])
        message = ClientMessage(window=id, client_type=self._atom(request), data=data)
        self.root.send_event(message, X.SubstructureRedirectMask | X.SubstructureNotifyMask)
        self.display.sync()
