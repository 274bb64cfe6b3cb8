"""Catches the editor's use of some commands before the application sees it.

Accessibility cannot change a command, so the X server does the catching: a grab for the shortcut,
an invisible window over a button, and a mute pointer button while it is over a menu item.
"""

import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from actions import Action
from application import Application
from errors import AdapterError
from keyboard import ANY_MODIFIER, parse_keys
from screen import Box
from widgets import State, Widget
from Xlib import X
from Xlib.ext import ge, xinput

LOCKS = (0, X.LockMask, X.Mod2Mask, X.LockMask | X.Mod2Mask)
IDLE_SECONDS, MENU_SECONDS = 0.05, 0.01
# A button can move when its window is laid out again.
MEASURE_SECONDS = 2.0
ANSWER_SECONDS = 0.2
RELEASE_SECONDS = 5.0


@dataclass(frozen=True)
class Guard:
    action: Action
    instead: Callable[[], None]


class Guards:
    def __init__(self, application: Application, on_input: Callable[[], None]) -> None:
        self._application, self._screen = application, application.screen
        self._widgets, self._display = application.widgets, application.screen.display
        self._on_input = on_input
        self._window: Any = None
        self._shortcuts: dict[tuple[int, int], Guard] = {}
        self._items: list[tuple[Widget, Guard]] = []
        self._covers: dict[Any, tuple[Widget, Guard]] = {}
        self._popups: set[int] = set()
        self._hovered: Guard | None = None
        self._caught: Guard | None = None
        self._is_muted = False
        self._measured_at = 0.0
        self._measured_pointer: tuple[int, int] | None = None
        # From version 2.2 on, raw events arrive even while a menu has taken the pointer.
        opcode = self._display.display.get_extension_major(xinput.extname)
        xinput.XIQueryVersion(
            display=self._display.display, opcode=opcode, major_version=2, minor_version=2
        )
        raw_presses = xinput.RawKeyPressMask | xinput.RawButtonPressMask
        self._screen.root.xinput_select_events([(xinput.AllMasterDevices, raw_presses)])
        self._screen.root.change_attributes(event_mask=X.SubstructureNotifyMask)

    def install(self, window_id: int, guards: list[Guard]) -> None:
        for cover in self._covers:
            cover.destroy()
        self._window = self._screen.handle(window_id)
        self._shortcuts, self._items, self._covers = {}, [], {}
        for guard in guards:
            if not isinstance(widget := guard.action.target, Widget):
                continue
            if guard.action.is_in_menu:
                self._items.append((widget, guard))
            else:
                cover = self._window.create_window(
                    0, 0, 1, 1, 0, 0, X.InputOnly, event_mask=X.ButtonPressMask
                )
                self._covers[cover] = (widget, guard)
            with suppress(AdapterError):
                if keys := self._widgets.shortcut(widget):
                    mask, symbol = parse_keys(keys)
                    if code := self._display.keysym_to_keycode(symbol):
                        self._shortcuts.setdefault((code, mask), guard)
        self._grab_shortcuts()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Lets the adapter's own keys through. The editor's input is paused meanwhile."""
        self._read_events()
        self._mute_button(False)
        if self._window:
            self._window.ungrab_key(X.AnyKey, X.AnyModifier)
        try:
            yield
        finally:
            self._grab_shortcuts()
            self._read_events(is_own_input=True)

    def watch(self) -> None:
        """Waits briefly for the editor's input, and acts on a command that was caught."""
        select.select([self._display], [], [], MENU_SECONDS if self._popups else IDLE_SECONDS)
        self._read_events()
        if self._caught:
            # The worker pauses input for a save, and a key or button that is down would stay down.
            self._application.wait_for(self._is_all_released, RELEASE_SECONDS)
            self._read_events()
            caught, self._caught, self._hovered = self._caught, None, None
            self._application.close_menus()
            caught.instead()
        elif self._popups or time.monotonic() - self._measured_at > MEASURE_SECONDS:
            self._measure()
        if not self._popups:
            self._hovered = None
        self._mute_button(self._hovered is not None)

    def _is_all_released(self) -> bool:
        return not (self._application.keyboard.is_key_held() or self._screen.is_button_held())

    def _read_events(self, *, is_own_input: bool = False) -> None:
        self._display.sync() if is_own_input else self._display.flush()
        while self._display.pending_events():
            event = self._display.next_event()
            if event.type == X.MapNotify and event.override:
                self._popups.add(event.window.id)
                self._measured_pointer = None
            elif event.type in (X.UnmapNotify, X.DestroyNotify):
                self._popups.discard(event.window.id)
            elif is_own_input:
                continue
            elif event.type == ge.GenericEventCode:
                self._on_input()
                if event.evtype == xinput.RawButtonPress and self._is_muted:
                    self._caught = self._item_under_pointer()
            elif event.type == X.KeyPress:
                shortcut = (event.detail, event.state & ANY_MODIFIER)
                self._caught = self._shortcuts.get(shortcut, self._caught)
            elif event.type == X.ButtonPress and event.detail == 1 and event.window in self._covers:
                self._caught = self._covers[event.window][1]

    def _measure(self) -> None:
        if not (self._items or self._covers) or self._screen.is_button_held():
            return
        pointer = self._screen.pointer()
        if self._popups and pointer == self._measured_pointer:
            return
        self._widgets.wait_for_answer(ANSWER_SECONDS)
        if self._popups:
            self._hovered = self._item_under_pointer()
            self._measured_pointer = pointer
            return
        self._measured_at = time.monotonic()
        window = self._screen.window(self._window.id)
        for cover, (button, _) in self._covers.items():
            if window and (box := self._box_if_showing(button)):
                place = {"x": box.x - window.box.x, "y": box.y - window.box.y}
                cover.configure(**place, width=box.width, height=box.height, stack_mode=X.Above)
                cover.map()
            else:
                cover.unmap()

    def _item_under_pointer(self) -> Guard | None:
        pointer = self._screen.pointer()
        for item, guard in self._items:
            if self._widgets.box(item).contains(*pointer) and self._box_if_showing(item):
                return guard
        return None

    def _box_if_showing(self, widget: Widget) -> Box | None:
        # Qt says that an item is showing even while its menu is closed.
        parts = [widget, widget.parent or widget]
        self._widgets.describe(parts)
        box = self._widgets.box(widget)
        is_showing = all(it.has(State.SHOWING) for it in parts) and min(box.width, box.height) > 0
        return box if is_showing else None

    def _mute_button(self, is_muted: bool) -> None:
        if is_muted != self._is_muted:
            mapping = [0 if is_muted else 1, *self._display.get_pointer_mapping()[1:]]
            # The server refuses while the button is down, and the next call tries again.
            if self._display.set_pointer_mapping(mapping) == X.MappingSuccess:
                self._is_muted = is_muted

    def _grab_shortcuts(self) -> None:
        for code, mask in self._shortcuts:
            for locks in LOCKS:
                self._window.grab_key(code, mask | locks, False, X.GrabModeAsync, X.GrabModeAsync)
