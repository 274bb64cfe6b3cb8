"""One dialog: what it says, and how to answer it."""

import re
from pathlib import Path

from application import Application
from errors import AdapterError, quoted
from screen import Window
from widgets import LISTS, MENU_ITEMS, Role, State, Widget, plain

BUTTONS = {Role.BUTTON, Role.TOGGLE_BUTTON, Role.CHECK_BOX, Role.RADIO_BUTTON}
ITEMS = {Role.LIST_ITEM, Role.TABLE_CELL, Role.TREE_ITEM, *MENU_ITEMS}
SETTINGS = {Role.COMBO_BOX, Role.RADIO_BUTTON, Role.SLIDER, Role.SPIN_BUTTON, *LISTS}
LONGEST_SUGGESTION = 100
AGREEING = re.compile(r"(ok|save|export|replace|overwrite|yes|continue|create|proceed)\b.*")
REFUSING = re.compile(r"(cancel|no|don.t|do not|discard|help|abort|quit|exit)\b.*")
FILE_TITLE = re.compile(r"save|export|file|write|open|load", re.IGNORECASE)
ERROR_TITLE = re.compile(r"error|fail|critical", re.IGNORECASE)
ERROR_TEXT = re.compile(
    r"error|fail|could ?n.t|can.?not|can.t|unable|invalid|denied|unsupported|corrupt|damaged"
    r"|not (a )?(valid|supported|recogni)|unknown|unrecogni|no space",
    re.IGNORECASE,
)


class Dialog:
    """Without accessibility, only a dialog's title is known, and keys answer it."""

    def __init__(self, application: Application, window: Window) -> None:
        self._application, self._widgets, self.window = application, application.widgets, window
        self._top = self._widgets.of_window(window)
        below = self._top.descendants() if self._top else ()
        self._showing = [it for it in below if it.has(State.SHOWING)]
        self._file_field = max(self._fields(), key=self._suits_file_name, default=None)

    def __str__(self) -> str:
        labels = [it.name for it in self._with_role(Role.LABEL, Role.STATIC)]
        buttons = {it.name for it in self._with_role(*BUTTONS)}
        text = " ".join(" ".join(it for it in labels if it not in buttons).split())
        title = self.window.title.strip()
        return f'"{title}: {text}"' if title and text else f'"{title or text}"'

    @property
    def is_readable(self) -> bool:
        return bool(self._showing)

    @property
    def is_progress(self) -> bool:
        is_answerable = any(AGREEING.fullmatch(plain(it.name)) for it in self._buttons())
        return bool(self._with_role(Role.PROGRESS_BAR)) and not is_answerable

    @property
    def asks_for_file(self) -> bool:
        if not self._top or not self.is_readable:
            return bool(FILE_TITLE.search(self.window.title)) and not self.is_error
        is_chooser = self._top.role == Role.FILE_CHOOSER or self._with_role(Role.FILE_CHOOSER)
        has_listing = any(not _combo_box_of(it) for it in self._with_role(*LISTS))
        is_alike = has_listing and self._fields() and FILE_TITLE.search(self.window.title)
        return bool(is_chooser or is_alike)

    @property
    def has_file_field(self) -> bool:
        """Whether this is a dialog of options, one of which is a file's name."""
        return any(map(self._holds_file_name, self._fields()))

    @property
    def is_error(self) -> bool:
        if self._fields() or self._with_role(*SETTINGS):
            return False
        choices = [it for it in self._buttons() if "details" not in plain(it.name)]
        if len(choices) > 1 and any(REFUSING.fullmatch(plain(it.name)) for it in choices):
            # A question such as "Layers cannot be stored. Save anyway?" is no error.
            return False
        return self.has_error_words

    @property
    def has_error_words(self) -> bool:
        icons = [it.name for it in self._with_role(Role.ICON, Role.IMAGE)]
        kind = self._top.name if self._top else ""
        is_marked = ERROR_TITLE.search(" ".join([self.window.title, kind, *icons]))
        return bool(is_marked or ERROR_TEXT.search(str(self)))

    def is_open(self) -> bool:
        return self.window.id in self._application.screen.window_ids()

    def press(self, label: str) -> None:
        self._require_readable()
        buttons = self._with_role(*BUTTONS)
        button = next((it for it in buttons if plain(it.name) == plain(label)), None)
        if not button:
            names = quoted([it.name for it in buttons])
            raise AdapterError(f'the dialog "{self.window.title}" has only the buttons {names}')
        if not self._is_enabled(button):
            raise AdapterError(f'that button of the dialog "{self.window.title}" is disabled')
        self._widgets.activate(button)

    def choose(self, label: str) -> None:
        self._require_readable()
        for listing in self._with_role(*LISTS):
            self._widgets.read_below(listing, with_lists=True)
        items, wanted = self._items(), plain(label)
        word = re.compile(rf"(?<!\w){re.escape(wanted)}(?!\w)")
        found = [it for it in items if plain(it.name) == wanted]
        found += [it for it in items if word.search(plain(it.name))]
        if not found:
            names = quoted([it.name for it in items])
            raise AdapterError(f'the dialog "{self.window.title}" offers only {names}')
        self._select(found[0])

    def choose_format_of(self, path: Path) -> None:
        """Many dialogs keep the last format, whatever the new file's name ends with."""
        suffix = path.suffix[1:].lower()
        names = {"jpg": "jpe?g", "jpeg": "jpe?g", "tif": "tiff?", "tiff": "tiff?"}
        pattern = names.get(suffix, re.escape(suffix))
        for form in (rf"^{pattern}$", rf"^[^*]*\*\.{pattern}\b", rf"^{pattern}\b"):
            for item in self._items():
                if suffix and _combo_box_of(item) and re.search(form, plain(item.name)):
                    self._select(item)
                    return

    def give_file(self, path: Path) -> None:
        field = self._file_field
        name = path.name if self._enter_folder(path.parent) else str(path)
        if field and self._widgets.set_text(field, name):
            self._application.wait_for_rest()
            self.accept()
            return
        self._application.focus(self.window)
        # No key selects a whole field in every toolkit.
        self._application.keyboard.press("End shift+Home" + " BackSpace" * LONGEST_SUGGESTION)
        # While a path has only one slash, FLTK puts its own folder in the middle of the typing.
        self._application.keyboard.type(f"/{path}\n")

    def accept(self) -> None:
        """Presses the default button, unless that is the one that refuses."""
        buttons = [it for it in self._buttons() if not REFUSING.fullmatch(plain(it.name))]
        agreeing = [it for it in buttons if AGREEING.fullmatch(plain(it.name))]
        agreeing.sort(key=lambda it: (not it.has(State.DEFAULT), len(it.name)))
        default = [it for it in buttons if it.has(State.DEFAULT)]
        only = buttons if len(self._buttons()) == 1 else []
        first = [it for it in agreeing if it in default] or default or agreeing or only
        if first and self._is_enabled(first[0]):
            self._widgets.activate(first[0])
        else:
            self._application.focus(self.window)
            self._application.keyboard.press("Return")

    def browse(self) -> bool:
        """Presses the button with which a dialog of options opens a file dialog, if it has one."""
        button = next((it for it in self._buttons() if plain(it.name) == "browse"), None)
        if button:
            self._widgets.activate(button)
        return button is not None

    def _enter_folder(self, folder: Path) -> bool:
        """A dialog that has a field for the folder may put that folder before any name."""
        for field in self._fields():
            shown = self._widgets.text(field)
            if field is not self._file_field and shown.startswith("/") and Path(shown).is_dir():
                if Path(shown) != folder:
                    self._application.focus(self.window)
                    self._widgets.focus(field)
                    self._widgets.set_text(field, str(folder))
                    self._application.keyboard.press("Return")
                    self._application.wait_for_rest()
                return True
        return False

    def _select(self, item: Widget) -> None:
        assert item.parent
        combo_box, index = _combo_box_of(item), item.parent.children.index(item)
        if not combo_box:
            self._application.keyboard.click(self._widgets.box(item))
        elif plain(combo_box.name) == plain(item.name):
            return
        elif item.role not in MENU_ITEMS or not self._widgets.select(combo_box, index):
            # Qt's combo boxes take a choice only from the keyboard or the pointer.
            self._application.focus(self.window)
            self._widgets.activate(combo_box)
            is_open = self._application.screen.has_popup
            if not self._application.wait_for(is_open, 2):
                self._application.keyboard.click(self._widgets.box(combo_box).right_end())
            if not self._application.wait_for(is_open, 3):
                raise AdapterError(f'the list with "{item.name}" does not open')
            self._application.wait_for_rest()
            self._application.keyboard.press("Home" + " Down" * index + " Return")
        self._application.wait_for_rest()

    def _require_readable(self) -> None:
        if not self.is_readable:
            raise AdapterError(
                f'the dialog {self} shows nothing to accessibility tools; use "keys" steps'
            )

    def _is_enabled(self, button: Widget) -> bool:
        def is_enabled() -> bool:
            self._widgets.describe([button])
            return button.has(State.SENSITIVE)

        return self._application.wait_for(is_enabled, 2)

    def _with_role(self, *roles: Role) -> list[Widget]:
        return [it for it in self._showing if it.role in roles]

    def _buttons(self) -> list[Widget]:
        return [it for it in self._with_role(Role.BUTTON) if it.name]

    def _fields(self) -> list[Widget]:
        """The fields that take one line of text."""
        fields = [it for it in self._with_role(Role.TEXT, Role.ENTRY) if it.has(State.EDITABLE)]
        return [it for it in fields if not it.has(State.MULTI_LINE)]

    def _holds_file_name(self, field: Widget) -> bool:
        is_named_so = re.search("file|path", field.name, re.IGNORECASE)
        return bool(is_named_so or re.search(r"^/|\w\.[a-z]\w+$", self._widgets.text(field)))

    def _suits_file_name(self, field: Widget) -> tuple[bool, ...]:
        """A higher result suits better. A field in a combo box is usually for the folder."""
        has_focus = field.has(State.FOCUSED)
        is_plain = not _combo_box_of(field)
        return (has_focus and self.asks_for_file, is_plain, self._holds_file_name(field), has_focus)

    def _items(self) -> list[Widget]:
        lists = [*self._with_role(Role.COMBO_BOX), *self._with_role(*LISTS)]
        return [it for each in lists for it in each.descendants() if it.role in ITEMS and it.name]


def _combo_box_of(widget: Widget) -> Widget | None:
    return next((it for it in widget.ancestors() if it.role == Role.COMBO_BOX), None)
