"""The application's own commands: menu items, buttons, and the actions of a GtkApplication."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from application import Application
from bus import Address, Call
from errors import AdapterError, quoted
from screen import Window
from widgets import MENU_ITEMS, MENUS, Role, State, Widget, plain

_THING = r"( (file|image|picture|drawing|document|project|score|song|scene|model|map)){0,2}"
SAVE = re.compile(f"save{_THING}")
SAVE_AS = re.compile(f"save{_THING}[ -]?as")
CLOSE_TAB = re.compile(f"close( tab|{_THING})")
QUIT = re.compile("quit|exit")
REPLACE = re.compile(f"(new|open|load|close|revert|reload){_THING}")
# A GtkApplication names the bus paths of its actions in these properties of its window.
GTK_GROUPS = {"win": "_GTK_WINDOW_OBJECT_PATH", "app": "_GTK_APPLICATION_OBJECT_PATH"}
# Two document windows differ a little, as in their lists of recent files.
SHARED_COMMANDS = 0.8
NO_ACCESSIBILITY = (
    'the application shows no menus to accessibility tools; use "keys" and "file" steps,'
    ' or for GTK 2 add "libgail-common" to "packages"'
)


@dataclass(frozen=True)
class Action:
    path: tuple[str, ...]
    # A widget to activate, or else the group of a GtkApplication's action.
    target: Widget | Address

    def __str__(self) -> str:
        return " > ".join(self.path)

    @property
    def label(self) -> str:
        return plain(self.path[-1])

    @property
    def is_in_menu(self) -> bool:
        return isinstance(self.target, Widget) and self.target.role in MENU_ITEMS


class Actions:
    def __init__(self, application: Application) -> None:
        self._application, self._widgets = application, application.widgets
        self._read_from = (0, 0)
        self.main_widget: Widget | None = None
        self._known: list[Action] = []

    def all(self, *, afresh: bool = False) -> list[Action]:
        """Menu items come first. Reading them is slow, so they are remembered."""
        window = self._application.main_window()
        # After a restart, the display may give the new window the old one's ID.
        source = (self._application.restarts, window.id)
        if afresh or source != self._read_from:
            self.main_widget = self._widgets.of_main_window(window)
            self._known, self._read_from = self._read(window, self.main_widget), source
        return self._known

    def is_document_window(self, window: Window) -> bool:
        """Whether a window has nearly all of the main window's commands, Save among them."""
        listed = self._read(window, self._widgets.of_window(window))
        main_paths = {it.path for it in self.all()}
        shared = main_paths & {it.path for it in listed}
        has_save = any(is_usual(it, SAVE, listed) for it in listed)
        return has_save and len(shared) >= SHARED_COMMANDS * len(main_paths)

    def usual(self, label: re.Pattern[str]) -> Action | None:
        """The command with such a label. Deep in a menu, "Save" is about something else."""
        for afresh in (False, True):
            listed = self.all(afresh=afresh)
            found = next((it for it in listed if is_usual(it, label, listed)), None)
            if not found or self._exists(found):
                return found
        return None

    def named(self, path: str) -> Action:
        for afresh in (False, True):
            found = next((it for it in self.all(afresh=afresh) if has_path(it, path)), None)
            if found and self._exists(found):
                return found
        if not self._known:
            raise AdapterError(NO_ACCESSIBILITY)
        raise AdapterError(f"there is no such action; {self.nearest(path)}")

    def nearest(self, path: str) -> str:
        """The nearest come first, because a reply has room for only about twenty."""
        if not self._known:
            return NO_ACCESSIBILITY
        paths = [str(it) for it in self._known]
        print(f"adapter: the application's actions are {quoted(paths)}", flush=True)
        paths.sort(key=lambda it: -SequenceMatcher(None, plain(it), plain(path)).ratio())
        return f"the session's log lists all actions, and the nearest are {quoted(paths[:20])}"

    def is_enabled(self, action: Action) -> bool:
        if isinstance(action.target, Widget):
            self._widgets.describe([action.target])
            return action.target.has(State.SENSITIVE)
        call = Call(action.target, "org.gtk.Actions", "Describe", "s", action.path[-1:])
        return bool((self._widgets.bus.call(call) or [False])[0])

    def trigger(self, action: Action) -> None:
        if isinstance(action.target, Widget):
            self._widgets.activate(action.target)
        else:
            arguments: tuple[object, ...] = (action.path[-1], [], {})
            call = Call(action.target, "org.gtk.Actions", "Activate", "sava{sv}", arguments)
            self._widgets.bus.send(call)

    def _read(self, window: Window, top: Widget | None) -> list[Action]:
        widgets = [it for it in top.descendants() if it.name] if top else []
        items = [it for it in widgets if it.role in MENU_ITEMS and not it.children]
        buttons = [it for it in widgets if it.role in (Role.BUTTON, Role.TOGGLE_BUTTON)]
        return [
            *(Action(_menu_path(it), it) for it in items),
            *self._gtk_actions(window.id),
            *(Action((it.name,), it) for it in buttons),
        ]

    def _exists(self, action: Action) -> bool:
        """An application may rebuild its menus, or rename an item."""
        if not isinstance(action.target, Widget):
            return True
        self._widgets.describe([action.target])
        return plain(action.target.name) == action.label

    def _gtk_actions(self, window_id: int) -> list[Action]:
        screen, found = self._application.screen, []
        owner = screen.text(window_id, "_GTK_UNIQUE_BUS_NAME")
        for prefix, name in GTK_GROUPS.items():
            if owner and (path := screen.text(window_id, name)):
                group = Address(owner, path)
                listed = self._widgets.bus.call(Call(group, "org.gtk.Actions", "DescribeAll")) or {}
                found += [Action((prefix, it), group) for it in listed if not listed[it][1]]
        return found


def is_usual(action: Action, label: re.Pattern[str], listed: list[Action]) -> bool:
    if action.is_in_menu:
        first_menu = listed[0].path[0]
        is_in_file_menu = action.path[0] == first_menu or plain(action.path[0]) == "file"
        if len(action.path) > 2 or (len(action.path) == 2 and not is_in_file_menu):
            return False
    return bool(label.fullmatch(action.label))


def has_path(action: Action, path: str) -> bool:
    return list(map(plain, action.path)) == list(map(plain, path.split(">")))


def _menu_path(item: Widget) -> tuple[str, ...]:
    path = [item.name]
    for menu in item.ancestors():
        if menu.role not in MENUS or menu.role == Role.MENU_BAR:
            break
        # In Qt, an item holds its submenu, which repeats the item's name.
        if menu.name and menu.role != Role.POPUP_MENU:
            path.insert(0, menu.name)
    return tuple(part.partition("\t")[0].strip() for part in path)
