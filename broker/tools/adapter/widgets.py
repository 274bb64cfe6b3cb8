"""The application's widgets, as its toolkit describes them through AT-SPI."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from bus import REGISTRY, ROOT_PATH, Address, Bus, Call, property_of
from screen import Box, Window

# A folder's listing or a font menu can be endless, and holds nothing that the adapter needs.
MAX_CHILDREN = 200
MAX_DEPTH = 40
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
    LIST = 31
    LIST_ITEM = 32
    MENU = 33
    MENU_BAR = 34
    MENU_ITEM = 35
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
    def __init__(self, bus: Bus) -> None:
        self.bus = bus

    def applications(self) -> list[Address]:
        return self._children([Address(REGISTRY, ROOT_PATH)])[0]

    def wait_for_answer(self, seconds: float) -> None:
        """Raises ApplicationBusy unless the application's event loop runs within that time."""
        self.bus.call_all([Call(it, "Accessible", "GetRole") for it in self.applications()], seconds)

    def of_window(self, window: Window, *, with_lists: bool = False) -> Widget | None:
        """The window's widgets, or None if its toolkit does not describe it."""
        tops = [Widget(it) for listed in self._children(self.applications()) for it in listed]
        self.describe(tops)
        showing = [top for top in tops if top.has(State.SHOWING)]

        def likeness(top: Widget) -> int:
            box = self.box(top)
            has_size = (box.width, box.height) == (window.box.width, window.box.height)
            has_name = bool(top.name) and window.title.startswith(top.name)
            return 2 * has_size + 2 * has_name + (top.name == window.title)

        top = max(reversed(showing), key=likeness, default=None)
        if not top or not likeness(top):
            return None
        self.read_below(top, with_lists=with_lists)
        return top

    def read_below(self, top: Widget, *, with_lists: bool = False) -> None:
        """Reads the menus, and whatever else is showing. Each level takes one round of calls."""

        def is_wanted(widget: Widget) -> bool:
            if widget.role in LISTS:
                return with_lists or bool(widget.parent and widget.parent.role == Role.COMBO_BOX)
            return widget.role in MENUS or widget.has(State.SHOWING)

        level = [top]
        for _ in range(MAX_DEPTH):
            listings = self._children([it.address for it in level])
            for parent, listed in zip(level, listings, strict=True):
                parent.children = [Widget(it, parent) for it in listed[:MAX_CHILDREN]]
            level = [child for parent in level for child in parent.children]
            self.describe(level)
            level = list(filter(is_wanted, level))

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
        return keys if "ctrl+" in keys or re.fullmatch(r"f\d+", keys) else None

    def activate(self, widget: Widget) -> None:
        self.bus.start(Call(widget.address, "Action", "DoAction", "i", (0,)))

    def focus(self, widget: Widget) -> bool:
        return bool(self.bus.call(Call(widget.address, "Component", "GrabFocus")))

    def select(self, container: Widget, index: int) -> bool:
        call = Call(container.address, "Selection", "SelectChild", "i", (index,))
        return bool(self.bus.call(call))

    def _children(self, parents: list[Address]) -> list[list[Address]]:
        replies = self.bus.call_all([Call(it, "Accessible", "GetChildren") for it in parents])
        return [[Address(*child) for child in reply or ()] for reply in replies]
