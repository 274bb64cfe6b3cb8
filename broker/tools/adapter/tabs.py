"""The tabs of an application that shows each of its documents in one."""

from collections.abc import Callable

from application import Application
from widgets import Role, Widget

# Qt describes the tabs of an area with inner windows only as those windows.
BARS = {Role.PAGE_TAB_LIST, Role.LAYERED_PANE}


class Tabs:
    def __init__(self, application: Application, names_document: Callable[[str], bool]) -> None:
        self._application, self._widgets = application, application.widgets
        self._names_document = names_document
        self._bar: Widget | None = None
        self._count = 0

    def find_bar(self, main_window: Widget | None) -> None:
        """Other tabs hold tools, or pages of one document, and none of those has its name."""
        widgets = main_window.descendants() if main_window else ()
        bars = [it for it in widgets if it.role in BARS]
        self._bar = next(filter(self._tab_of_document, bars), None)
        self._count = len(self._tabs(self._bar)) if self._bar else 0

    def has_second_document(self) -> bool:
        if not self._bar:
            return False
        # The editor may have closed a tab that the application started with.
        count = len(self._tabs(self._bar))
        self._count = max(1, min(self._count, count))
        return count > self._count

    def show_document(self) -> bool:
        """Says whether the document has a tab."""
        if not self._bar or not (tab := self._tab_of_document(self._bar)):
            return False
        if tab.role != Role.PAGE_TAB:
            self._widgets.focus(tab)
        elif not self._widgets.select(self._bar, self._bar.children.index(tab)):
            self._widgets.activate(tab)
        self._application.wait_for_rest()
        return True

    def _tab_of_document(self, bar: Widget) -> Widget | None:
        return next((it for it in self._tabs(bar) if self._names_document(it.name)), None)

    def _tabs(self, bar: Widget) -> list[Widget]:
        """A bar also holds the buttons that scroll it."""
        return [it for it in self._widgets.read_children([bar]) if it.role != Role.BUTTON]
