# shellcheck shell=sh
# Starts the X server, and the window manager once that is ready.

for program in Xtigervnc openbox python3; do
    command -v "$program" >/dev/null || exit 127
done

# Openbox's stock bindings and menu launch programs. These only focus, move, size and close.
echo '<openbox_menu/>' >menu.xml
cat >openbox.xml <<'END'
<openbox_config>
  <desktops><number>1</number></desktops>
  <focus><focusNew>yes</focusNew></focus>
  <theme><titleLayout>LMC</titleLayout><keepBorder>no</keepBorder></theme>
  <menu><file>/work/menu.xml</file></menu>
  <keyboard/>
  <mouse>
    <context name="Client">
      <mousebind button="Left" action="Press"><action name="Focus"/><action name="Raise"/></mousebind>
      <mousebind button="Right" action="Press"><action name="Focus"/><action name="Raise"/></mousebind>
    </context>
    <context name="Titlebar">
      <mousebind button="Left" action="Press"><action name="Focus"/><action name="Raise"/></mousebind>
      <mousebind button="Left" action="Drag"><action name="Move"/></mousebind>
    </context>
    <context name="Top Right Bottom Left TLCorner TRCorner BRCorner BLCorner">
      <mousebind button="Left" action="Drag"><action name="Resize"/></mousebind>
    </context>
    <context name="Maximize">
      <mousebind button="Left" action="Click"><action name="ToggleMaximize"/></mousebind>
    </context>
    <context name="Close">
      <mousebind button="Left" action="Click"><action name="Close"/></mousebind>
    </context>
  </mouse>
  <applications>
    <application type="dialog"><focus>yes</focus></application>
  </applications>
</openbox_config>
END

# Openbox's rules cannot tell a main window from a palette, so this program maximizes the main one.
cat >maximize.py <<'END'
import math
import time
from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, byref, c_int, c_long, c_void_p

# A larger window that comes this soon after the first is the real main window.
START_SECONDS = 10
CORNER_PIXELS = 32
PROPERTY_CHANGES, TO_WINDOW_MANAGER, CLIENT_MESSAGE = 1 << 22, 3 << 19, 33
HAS_SIZE_LIMITS = 48


class Message(Structure):
    _fields_ = [("type", c_int), ("header", c_long * 3), ("window", c_long), ("name", c_long),
                ("format", c_int), ("data", c_long * 5), ("padding", c_long * 12)]


x11 = CDLL("libX11.so.6")
x11.XOpenDisplay.restype = c_void_p
display = c_void_p(x11.XOpenDisplay(None))
# A window can vanish at any moment, which must not end this program.
ignore = CFUNCTYPE(c_int, c_void_p, c_void_p)(lambda *_: 0)
x11.XSetErrorHandler(ignore)


def call(name, *arguments):
    return getattr(x11, name)(display, *(c_long(it) if type(it) is int else it for it in arguments))


def atom(name):
    return call("XInternAtom", name.encode(), 0)


def numbers(window, name):
    unused, bits, count, data = byref(c_long()), c_int(), c_long(), POINTER(c_long)()
    call("XGetWindowProperty", window, atom(name), 0, 1024, 0, 0,
         unused, byref(bits), byref(count), unused, byref(data))
    found = data[: count.value] if bits.value == 32 else []
    x11.XFree(data)
    return found


def set_number(window, name, kind, number):
    call("XChangeProperty", window, atom(name), atom(kind), 32, 0, byref(c_long(number)), 1)


def size(window):
    unused, width, height = byref(c_long()), c_int(), c_int()
    call("XGetGeometry", window, unused, unused, unused, byref(width), byref(height), unused, unused)
    return width.value, height.value


def keep_off_the_menus(window):
    """A palette that asks for the screen's corner would cover the main window's menu bar."""
    x, y, width = c_int(), c_int(), size(window)[0]
    call("XTranslateCoordinates", window, root, 0, 0, byref(x), byref(y), byref(c_long()))
    if max(x.value, y.value) < CORNER_PIXELS and width < size(root)[0] / 2:
        call("XMoveWindow", window, size(root)[0] - width - CORNER_PIXELS, 3 * CORNER_PIXELS)


def could_be_main(window):
    sizes = numbers(window, "WM_NORMAL_HINTS") or [0]
    is_fixed = sizes[0] & HAS_SIZE_LIMITS == HAS_SIZE_LIMITS and sizes[5:7] == sizes[7:9]
    is_plain = numbers(window, "_NET_WM_WINDOW_TYPE")[:1] in ([], [atom("_NET_WM_WINDOW_TYPE_NORMAL")])
    is_modal = atom("_NET_WM_STATE_MODAL") in numbers(window, "_NET_WM_STATE")
    return is_plain and not (is_fixed or is_modal or any(numbers(window, "WM_TRANSIENT_FOR")))


def set_maximized(window, is_maximized):
    message = Message(type=CLIENT_MESSAGE, window=window, name=atom("_NET_WM_STATE"), format=32)
    both = (atom(f"_NET_WM_STATE_MAXIMIZED_{it}") for it in ("VERT", "HORZ"))
    message.data[:3] = [is_maximized, *both]
    call("XSendEvent", root, 0, TO_WINDOW_MANAGER, byref(message))


root = call("XDefaultRootWindow")
call("XSelectInput", root, PROPERTY_CHANGES)
known, first_areas, main, chosen_at = [], {}, None, 0
while True:
    windows = numbers(root, "_NET_CLIENT_LIST")
    if windows != known:
        new = [it for it in windows if it not in known]
        first_areas = {it: area for it, area in first_areas.items() if it in windows}
        first_areas |= {it: math.prod(size(it)) for it in new if could_be_main(it)}
        known, largest = windows, max(first_areas, key=first_areas.get, default=None)
        if main not in first_areas:
            main = None
        lead = 1 if time.monotonic() - chosen_at < START_SECONDS else 3
        if largest and (not main or first_areas[largest] > lead * first_areas[main]):
            if main:
                set_maximized(main, False)
            main, chosen_at = largest, time.monotonic()
            call("XDeleteProperty", main, atom("WM_TRANSIENT_FOR"))
            set_maximized(main, True)
        # There is no task bar, so a palette that fell behind the main window would be lost.
        for palette in first_areas.keys() - {main}:
            # A window that has an owner and no type would count as a dialog.
            set_number(palette, "_NET_WM_WINDOW_TYPE", "ATOM", atom("_NET_WM_WINDOW_TYPE_NORMAL"))
            set_number(palette, "WM_TRANSIENT_FOR", "WINDOW", main)
        for window in new:
            if main not in (None, window):
                keep_off_the_menus(window)
    call("XNextEvent", byref(Message()))
END

mkfifo ready
(
    read -r _ <ready
    python3 -I -S maximize.py >&2 &
    exec openbox --sm-disable --config-file /work/openbox.xml --startup echo
) &

# Only the broker reaches the socket, and it decides who may type, resize or copy. The roles share
# no memory, so MIT-SHM is off.
exec Xtigervnc :0 -displayfd 3 -noreset -geometry 1280x800 -depth 24 -desktop StillMade \
    -rfbunixpath /tmp/vnc/display.sock -rfbunixmode 0666 -rfbport -1 -SecurityTypes None \
    -AlwaysShared -UseBlacklist=0 -AllowOverride= -SendPrimary=0 -SetPrimary=0 \
    -nolisten tcp -nolisten local -extension MIT-SHM -Log '*:stderr:0' 3>ready >&2
