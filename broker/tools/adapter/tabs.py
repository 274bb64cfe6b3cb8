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
        self._accepted_count = 0

    def follow(self, main_window: Widget | None) -> None:
        """Finds the document's bar. Other tabs hold tools or pages, and none has its name."""
        if main_window and main_window.address != self._window:
            self._window = main_window.address
            bars = [it for it in main_window.descendants() if it.role in BARS]
            self._bar = next(
                (it for it in bars if any(map(self._is_document, self._tabs(it)))), None
            )
            self.accept_all()

    def accept_all(self) -> None:
        """The tabs that are open now no longer count as new."""
        self._accepted_count = len(self._tabs(self._bar))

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
        return self._names_document(tab.name)

    def _tabs(self, bar: Widget | None) -> list[Widget]:
        """A bar also holds the buttons that scroll it."""
        children = self._widgets.read_children([bar]) if bar else []
        return [it for it in children if it.role != Role.BUTTON]
