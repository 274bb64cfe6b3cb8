"""Keeps an application's main window maximized, and its palettes small and in front.

Openbox's rule maximizes the first window before it is drawn, but cannot tell a main window from
a palette. So this program corrects the rule's work, and takes over once there is a main window.
"""

import math
import time
from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, byref, c_int, c_long, c_void_p
from pathlib import Path
from typing import Any

# A larger window that comes this soon after the first is the real main window.
START_SECONDS = 10
CORNER_PIXELS = 32
NO_WINDOW = 0
OPENBOX_SECONDS = 5
PROPERTY_CHANGES, CHILD_CHANGES, TO_WINDOW_MANAGER = 1 << 22, 1 << 19, 3 << 19
CREATED, DESTROYED, CONFIGURED, CLIENT_MESSAGE = 16, 17, 22, 33
HAS_SIZE_LIMITS, RECONFIGURE = 48, 1


class Message(Structure):
    _fields_ = (
        ("type", c_int),
        ("header", c_long * 3),
        ("window", c_long),
        ("name", c_long),
        ("format", c_int),
        ("data", c_long * 5),
        ("padding", c_long * 12),
    )


class Event(Structure):
    _fields_ = (
        ("type", c_int),
        ("header", c_long * 4),
        ("window", c_long),
        ("place", c_int * 2),
        ("width", c_int),
        ("height", c_int),
        ("padding", c_long * 16),
    )


x11 = CDLL("libX11.so.6")
x11.XOpenDisplay.restype = c_void_p
display = c_void_p(x11.XOpenDisplay(None))
# A window can vanish at any moment, which must not end this program.
ignore = CFUNCTYPE(c_int, c_void_p, c_void_p)(lambda *_: 0)
x11.XSetErrorHandler(ignore)


def call(name: str, *arguments: object) -> Any:
    return getattr(x11, name)(display, *(c_long(it) if type(it) is int else it for it in arguments))


def atom(name: str) -> int:
    return int(call("XInternAtom", name.encode(), 0))


def numbers(window: int, name: str) -> list[int]:
    unused, bits, count, data = byref(c_long()), c_int(), c_long(), POINTER(c_long)()
    call(
        "XGetWindowProperty",
        window,
        atom(name),
        0,
        1024,
        0,
        0,
        unused,
        byref(bits),
        byref(count),
        unused,
        byref(data),
    )
    found = data[: count.value] if bits.value == 32 else []
    x11.XFree(data)
    return found


def set_number(window: int, name: str, kind: str, number: int) -> None:
    call("XChangeProperty", window, atom(name), atom(kind), 32, 0, byref(c_long(number)), 1)


def size(window: int) -> tuple[int, int]:
    unused, width, height = byref(c_long()), c_int(), c_int()
    call(
        "XGetGeometry", window, unused, unused, unused, byref(width), byref(height), unused, unused
    )
    return width.value, height.value


def keep_off_the_menus(window: int) -> None:
    """A palette that asks for the screen's corner would cover the main window's menu bar."""
    x, y, width = c_int(), c_int(), size(window)[0]
    call("XTranslateCoordinates", window, root, 0, 0, byref(x), byref(y), byref(c_long()))
    if max(x.value, y.value) < CORNER_PIXELS and width < size(root)[0] / 2:
        call("XMoveWindow", window, size(root)[0] - width - CORNER_PIXELS, 3 * CORNER_PIXELS)


def could_be_main(window: int) -> bool:
    sizes = numbers(window, "WM_NORMAL_HINTS") or [0]
    is_fixed = sizes[0] & HAS_SIZE_LIMITS == HAS_SIZE_LIMITS and sizes[5:7] == sizes[7:9]
    # Qt gives this type to any window without a frame.
    kinds = set(numbers(window, "_NET_WM_WINDOW_TYPE")) - {atom("_KDE_NET_WM_WINDOW_TYPE_OVERRIDE")}
    is_plain = kinds <= {atom("_NET_WM_WINDOW_TYPE_NORMAL")}
    is_modal = atom("_NET_WM_STATE_MODAL") in numbers(window, "_NET_WM_STATE")
    return is_plain and not (is_fixed or is_modal or any(numbers(window, "WM_TRANSIENT_FOR")))


def tell_openbox(window: int, request: str, *values: int) -> None:
    message = Message(type=CLIENT_MESSAGE, window=window, name=atom(request), format=32)
    message.data[: len(values)] = values
    call("XSendEvent", root, 0, TO_WINDOW_MANAGER, byref(message))
    call("XFlush")


def set_maximized(window: int, is_maximized: bool) -> None:
    both = (atom(f"_NET_WM_STATE_MAXIMIZED_{it}") for it in ("VERT", "HORZ"))
    tell_openbox(window, "_NET_WM_STATE", is_maximized, *both)


def restore(window: int) -> None:
    """Waits for Openbox, because the window's own place is known only afterwards."""
    was_maximized = atom("_NET_WM_STATE_MAXIMIZED_HORZ") in numbers(window, "_NET_WM_STATE")
    set_maximized(window, False)
    deadline = time.monotonic() + OPENBOX_SECONDS * was_maximized
    while size(window)[0] >= size(root)[0] and time.monotonic() < deadline:
        time.sleep(0.02)


def stop_the_rule() -> None:
    settings = Path("openbox.xml")
    settings.write_text(settings.read_text().replace("<maximized>yes</maximized>", ""))
    tell_openbox(root, "_OB_CONTROL", RECONFIGURE)


def read_event() -> None:
    """Notes the size that each window has before Openbox gets it."""
    call("XNextEvent", byref(event := Event()))
    if event.type in (CREATED, CONFIGURED):
        own_areas[event.window] = event.width * event.height
    elif event.type == DESTROYED:
        own_areas.pop(event.window, None)


root = call("XDefaultRootWindow")
call("XSelectInput", root, PROPERTY_CHANGES | CHILD_CHANGES)
known: list[int] = []
own_areas: dict[int, int] = {}
areas: dict[int, int] = {}
main = NO_WINDOW
chosen_at = 0.0
while True:
    windows = numbers(root, "_NET_CLIENT_LIST")
    if windows == known:
        read_event()
    while call("XPending"):
        read_event()
    if windows == known:
        continue
    new = [it for it in windows if it not in known]
    areas = {it: area for it, area in areas.items() if it in windows}
    areas |= {it: own_areas.get(it) or math.prod(size(it)) for it in new if could_be_main(it)}
    known, largest = windows, max(areas, key=areas.__getitem__, default=NO_WINDOW)
    is_starting = not chosen_at or time.monotonic() - chosen_at < START_SECONDS
    if main not in areas:
        main = NO_WINDOW
    if largest and (not main or areas[largest] > areas[main] * (1 if is_starting else 3)):
        if main:
            set_maximized(main, False)
        if not chosen_at:
            stop_the_rule()
        main, chosen_at = largest, time.monotonic()
        call("XDeleteProperty", main, atom("WM_TRANSIENT_FOR"))
        set_maximized(main, True)
    # There is no task bar, so a palette that fell behind the main window would be lost.
    for palette in areas.keys() - {main}:
        # A window that has an owner and no type would count as a dialog.
        set_number(palette, "_NET_WM_WINDOW_TYPE", "ATOM", atom("_NET_WM_WINDOW_TYPE_NORMAL"))
        set_number(palette, "WM_TRANSIENT_FOR", "WINDOW", main)
    for window in set(new) - {main}:
        if is_starting:
            restore(window)
        if main:
            keep_off_the_menus(window)
