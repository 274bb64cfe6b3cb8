"""The running application, and the ways to wait for it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from bus import Bus
from errors import AdapterError, ApplicationBusy, ApplicationEnded
from keyboard import Keyboard
from process import Process
from screen import Screen, Window
from widgets import Widgets

TICK_SECONDS = 0.03
# An application that animates its window never rests, so its work is awaited only this long.
MAX_WORK_SECONDS = 5.0
MAX_NESTED_DIALOGS = 8

T = TypeVar("T")


class Application:
    def __init__(self, command: list[str]) -> None:
        self.screen, bus = Screen(), Bus()
        self.screen.announce_bus(bus.address)
        try:
            self.process = Process(command, bus.environment, bus.helpers)
        except OSError as error:
            raise AdapterError(f'cannot run "{command[0]}": {error.strerror}') from None
        self.keyboard, self.widgets = Keyboard(self.screen), Widgets(bus, self.process.is_working)
        self._has_shown_window = False
        self.restarts = 0

    def kill(self) -> None:
        self.process.kill()
        deadline = time.monotonic() + MAX_WORK_SECONDS
        while self.screen.window_ids() and time.monotonic() < deadline:
            time.sleep(TICK_SECONDS)

    def start_again(self, command: list[str]) -> None:
        self.process.start(command)
        self._has_shown_window = False
        self.restarts += 1

    def exit_status(self) -> int | None:
        has_windows = bool(self.screen.window_ids())
        self._has_shown_window |= has_windows
        return self.process.exit_status(has_windows or not self._has_shown_window)

    def tick(self) -> None:
        time.sleep(TICK_SECONDS)
        if (status := self.exit_status()) is not None:
            raise ApplicationEnded(f"the application exited with status {status}")

    def wait_for(self, find: Callable[[], T], seconds: float) -> T:
        """Returns the first result that is true, or else the last one."""
        deadline = time.monotonic() + seconds
        while not (found := find()) and time.monotonic() < deadline:
            self.tick()
        return found

    def is_responding(self) -> bool:
        with suppress(ApplicationBusy):
            self.widgets.wait_for_answer(0.5)
            return True
        return False

    def wait_for_rest(self, seconds: float = 0.15, limit: float = MAX_WORK_SECONDS) -> bool:
        """Waits until the application has done no work and shown no new window for that long.

        Returns false if that has not happened within `limit` seconds.
        """
        started = since = time.monotonic()
        windows = self.screen.window_ids()
        while (now := time.monotonic()) - since < seconds and now - started < limit:
            self.tick()
            before, windows = windows, self.screen.window_ids()
            if self.process.is_working() or windows != before:
                since = time.monotonic()
        return now - since >= seconds

    def main_window(self) -> Window:
        # A small application may consist of one dialog.
        if window := self.screen.main_window() or next(iter(self.screen.windows()), None):
            return window
        raise ApplicationBusy("the application has no window")

    def focus(self, window: Window) -> None:
        if self.screen.focused_id() != window.id:
            self.screen.focus(window.id)
            if not self.wait_for(lambda: self.screen.focused_id() == window.id, 3):
                raise ApplicationBusy(f'the window "{window.title}" does not take the keyboard')
            self.wait_for_rest(limit=1)

    def cancel(self, dialog: Window) -> None:
        self.screen.close(dialog.id)
        if not self.wait_for(lambda: self.screen.window_ids()[-1:] != [dialog.id], 1):
            self.focus(dialog)
            self.keyboard.press("Escape")
        self.wait_for_rest()

    def close_menus(self) -> None:
        # Each press closes one level.
        for _ in range(6):
            if not self.screen.has_open_menu():
                return
            self.keyboard.press("Escape")
            self.wait_for(lambda: not self.screen.has_open_menu(), 0.3)
        raise ApplicationBusy("a menu is open, and Escape does not close it")
