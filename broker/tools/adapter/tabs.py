"""The tabs of an application that shows each of its documents in one."""

from collections.abc import Callable
from itertools import filterfalse

from application import Application
from bus import Address
from widgets import Role, Widget

# Qt describes the tabs of an area with inner windows only as those windows.
BARS = {Role.PAGE_TAB_LIST, Role.LAYERED_PANE}


class Tabs:
    def __init__(self, application: Application, names_document: Callable[[str], bool]) -> None:
        self._application, self._widgets = application, application.widgets
        self._names_document = names_document
        self._window: Address | None = None
        self._bar: Widget | None = None
        self._only_tab: Address | None = None
        self._accepted_count = 0

    def follow(self, main_window: Widget | None) -> None:
        """Finds the document's bar. Other tabs hold tools or pages, and none has its name."""
        if not main_window or main_window.address == self._window:
            return
        self._window = main_window.address
        bars = {it: self._tabs(it) for it in main_window.descendants() if it.role in BARS}
        found = [bar for bar, tabs in bars.items() if any(map(self._is_document, tabs))]
        # GTK gives no name to a tab with a label of the application's own making.
        if self._names_document(self._application.main_window().title):
            found += [bar for bar, tabs in bars.items() if [it.name for it in tabs] == [""]]
        self._bar = next(iter(found), None)
        self.accept_all()

    @property
    def has_bar(self) -> bool:
        return self._bar is not None

    def accept_all(self) -> None:
        """The tabs that are open now no longer count as new."""
        tabs = self._tabs(self._bar)
        self._accepted_count = len(tabs)
        if len(tabs) == 1:
            self._only_tab = tabs[0].address

    def count_new(self) -> int:
        count = len(self._tabs(self._bar))
        # The editor may have closed a tab that was accepted.
        self._accepted_count = max(1, min(self._accepted_count, count))
        return max(0, count - self._accepted_count)

    def show_document(self) -> bool:
        """Says whether the document has a tab."""
        return self._show(next(filter(self._is_document, self._tabs(self._bar)), None))

    def show_new(self) -> None:
        self._show(next(filterfalse(self._is_document, reversed(self._tabs(self._bar))), None))

    def _show(self, tab: Widget | None) -> bool:
        if not tab or not tab.parent:
            return False
        if tab.role != Role.PAGE_TAB:
            self._widgets.focus(tab)
        elif not self._widgets.select(tab.parent, tab.parent.children.index(tab)):
            self._widgets.activate(tab)
        self._application.wait_for_rest()
        return True

    def _is_document(self, tab: Widget) -> bool:
        return self._names_document(tab.name) if tab.name else tab.address == self._only_tab

    def _tabs(self, bar: Widget | None) -> list[Widget]:
        """A bar also holds the buttons that scroll it."""
        children = self._widgets.read_children([bar]) if bar else []
        return [it for it in children if it.role != Role.BUTTON]
