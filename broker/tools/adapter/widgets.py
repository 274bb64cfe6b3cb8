"""The application's widgets, as its toolkit describes them through AT-SPI."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum

from bus import REGISTRY, ROOT_PATH, Address, Bus, Call, property_of
from errors import ApplicationBusy
from screen import Box, Window

# A folder's listing or a font menu can be endless, and holds nothing that the adapter needs.
MAX_CHILDREN = 200
MAX_DEPTH = 40
MAX_GREETINGS, GREETING_SECONDS = 20, 1.0
SCREEN_COORDINATES = 0


class Role(IntEnum):
    ALERT = 2
    CHECK_BOX = 7
    CHECK_MENU_ITEM = 8
    COMBO_BOX = 11
    FILE_CHOOSER = 19
    ICON = 26
    IMAGE = 27
    LABEL = 29
    LAYERED_PANE = 30
    LIST = 31
    LIST_ITEM = 32
    MENU = 33
    MENU_BAR = 34
    MENU_ITEM = 35
    PAGE_TAB = 37
    PAGE_TAB_LIST = 38
    POPUP_MENU = 41
    PROGRESS_BAR = 42
    BUTTON = 43
    RADIO_BUTTON = 44
    RADIO_MENU_ITEM = 45
    SLIDER = 51
    SPIN_BUTTON = 52
    TABLE = 55
    TABLE_CELL = 56
    TEXT = 61
    TOGGLE_BUTTON = 62
    TREE = 65
    TREE_TABLE = 66
    ENTRY = 79
    TREE_ITEM = 91
    LIST_BOX = 98
    STATIC = 116


class State(IntEnum):
    ACTIVE = 1
    EDITABLE = 7
    FOCUSED = 12
    MULTI_LINE = 17
    SENSITIVE = 24
    SHOWING = 25
    DEFAULT = 39


MENU_ITEMS = {Role.MENU_ITEM, Role.CHECK_MENU_ITEM, Role.RADIO_MENU_ITEM}
MENUS = {Role.MENU_BAR, Role.MENU, Role.POPUP_MENU, *MENU_ITEMS}
LISTS = {Role.LIST, Role.LIST_BOX, Role.TABLE, Role.TREE, Role.TREE_TABLE}


def plain(label: str) -> str:
    """A label without its case, mnemonic, ellipsis and shortcut."""
    return " ".join(re.sub(r"[_&…:]|\.\.\.?", "", label.partition("\t")[0]).casefold().split())


@dataclass(eq=False)
class Widget:
    address: Address
    parent: "Widget | None" = None
    role: int = 0
    name: str = ""
    states: int = 0
    children: list["Widget"] = field(default_factory=list)

    def has(self, state: State) -> bool:
        return bool(self.states >> state & 1)

    def descendants(self) -> Iterator["Widget"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def ancestors(self) -> Iterator["Widget"]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()


class Widgets:
    def __init__(self, bus: Bus, is_working: Callable[[], bool]) -> None:
        self.bus, self._is_working = bus, is_working
        # The program that describes the main window, if any does.
        self._main: Address | None = None

    def wait_for_answer(self, seconds: float) -> None:
        """Raises ApplicationBusy unless the application's event loop runs within that time."""
        if self._main:
            self.bus.call(Call(self._main, "Accessible", "GetRole"), seconds)

    def of_main_window(self, window: Window) -> Widget | None:
        top = self.of_window(window)
        self._main = Address(top.address.owner, ROOT_PATH) if top else None
        return top

    def of_window(self, window: Window) -> Widget | None:
        """The window's widgets, or None if its toolkit does not describe it."""
        programs = filter(self._answers, self._children([Address(REGISTRY, ROOT_PATH)])[0])
        tops = [Widget(it) for listed in self._children(list(programs)) for it in listed]
        self.describe(tops)
        showing = [top for top in tops if top.has(State.SHOWING)]

        def likeness(top: Widget) -> int:
            box = self.box(top)
            # GTK counts a window's frame, and Qt does not.
            sizes = [(it.width, it.height) for it in (window.box, window.frame)]
            has_size = (box.width, box.height) in sizes
            has_name = bool(top.name) and window.title.startswith(top.name)
            return 2 * has_size + 2 * has_name + (top.name == window.title)

        top = max(reversed(showing), key=likeness, default=None)
        if not top or not likeness(top):
            return None
        self.read_below(top)
        return top

    def read_below(self, top: Widget, *, with_lists: bool = False) -> None:
        """Reads the menus, and whatever else is showing. Each level takes one round of calls."""

        def is_wanted(widget: Widget) -> bool:
            if widget.role in LISTS:
                return with_lists or bool(widget.parent and widget.parent.role == Role.COMBO_BOX)
            return widget.role in MENUS or widget.has(State.SHOWING)

        level = [top]
        for _ in range(MAX_DEPTH):
            level = list(filter(is_wanted, self.read_children(level)))

    def read_children(self, parents: list[Widget]) -> list[Widget]:
        listings = self._children([it.address for it in parents])
        for parent, listed in zip(parents, listings, strict=True):
            parent.children = [Widget(it, parent) for it in listed[:MAX_CHILDREN]]
        children = [child for parent in parents for child in parent.children]
        self.describe(children)
        return children

    def describe(self, widgets: list[Widget]) -> None:
        """Reads each widget's role, name and states. A widget that is gone gets the role 0."""
        calls = []
        for widget in widgets:
            calls.append(Call(widget.address, "Accessible", "GetRole"))
            calls.append(property_of(widget.address, "Accessible", "Name"))
            calls.append(Call(widget.address, "Accessible", "GetState"))
        replies = iter(self.bus.call_all(calls))
        for widget in widgets:
            widget.role, widget.name = next(replies) or 0, next(replies) or ""
            widget.states = sum(word << 32 * at for at, word in enumerate(next(replies) or ()))
        for widget in widgets:
            if widget.role == Role.BUTTON and not widget.name:
                widget.name = self._tooltip(widget)

    def box(self, widget: Widget) -> Box:
        call = Call(widget.address, "Component", "GetExtents", "u", (SCREEN_COORDINATES,))
        return Box(*self.bus.call(call) or (0, 0, 0, 0))

    def text(self, widget: Widget) -> str:
        return self.bus.call(Call(widget.address, "Text", "GetText", "ii", (0, -1))) or ""

    def set_text(self, widget: Widget, text: str) -> bool:
        self.bus.call(Call(widget.address, "EditableText", "SetTextContents", "s", (text,)))
        return self.text(widget) == text

    def shortcut(self, widget: Widget) -> str | None:
        """In the form of a `keys` step. GTK says "s;<Alt>f:s;<Primary>s", and Qt "Ctrl+S"."""
        binding = self.bus.call(Call(widget.address, "Action", "GetKeyBinding", "i", (0,))) or ""
        keys = binding.rpartition(";")[2].replace("<", "").replace(">", "+").lower()
        keys = keys.replace("primary", "ctrl").replace("control", "ctrl")
        # Where an item has no shortcut, a toolkit may give its mnemonic instead.
        is_shortcut = binding.count(";") == 2 or "ctrl+" in keys or re.fullmatch(r"f\d+", keys)
        return keys if keys and is_shortcut else None

    def activate(self, widget: Widget) -> None:
        self.bus.start(Call(widget.address, "Action", "DoAction", "i", (0,)))

    def focus(self, widget: Widget) -> bool:
        return bool(self.bus.call(Call(widget.address, "Component", "GrabFocus")))

    def select(self, container: Widget, index: int) -> bool:
        call = Call(container.address, "Selection", "SelectChild", "i", (index,))
        return bool(self.bus.call(call))

    def _tooltip(self, button: Widget) -> str:
        """GTK 3 keeps the tooltip of a toolbar's button on a wrapper around it."""
        wrappers = [it for it in [button.parent] if it and len(it.children) == 1]
        calls = [property_of(it.address, "Accessible", "Description") for it in (button, *wrappers)]
        return next(filter(None, self.bus.call_all(calls)), "")

    def _answers(self, program: Address) -> bool:
        """A toolkit such as FLTK borrows GTK's file dialog, and answers only while that is open."""
        if program == self._main:
            return True
        for _ in range(MAX_GREETINGS):
            with suppress(ApplicationBusy):
                self.bus.call(Call(program, "Accessible", "GetRole"), GREETING_SECONDS)
                return True
            if not self._is_working():
                break
        return False

    def _children(self, parents: list[Address]) -> list[list[Address]]:
        replies = self.bus.call_all([Call(it, "Accessible", "GetChildren") for it in parents])
        return [[Address(*child) for child in reply or ()] for reply in replies]
