"""One piece of work for the application, such as a save: its steps, its dialogs and its end."""

import re
import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from actions import Actions
from application import MAX_NESTED_DIALOGS, MAX_WORK_SECONDS, Application
from dialog import Dialog
from errors import AdapterError, ApplicationBusy, ApplicationEnded, quoted
from files import allow_joined_paths
from manifest import Step
from screen import Window
from watcher import Watcher

# The worker allows five minutes for a request, which may take more than one task.
TASK_SECONDS = 200
DIALOG_SECONDS = 15
# An application that rests for this long after a file dialog is not going to write.
PATIENCE_SECONDS = 5.0
# A file is finished once it is closed, and nothing has happened for this long.
QUIET_SECONDS = 0.15
# A database stays open, so it counts as finished after this long.
OPEN_FILE_SECONDS = 2.0
# An application may create a file first, and fill it later.
EMPTY_FILE_SECONDS = 1.0
MAX_ANSWERS_PER_DIALOG = 3
NOTICE = re.compile(r"^\s*$|error|fail|warn|question|\btips?\b|welcome|new\b", re.IGNORECASE)
RECOVERY = re.compile(r"recover|auto-?save|restore|crash", re.IGNORECASE)


class UnansweredFileDialog(AdapterError):
    """A file dialog opened that no step answers."""


class ApplicationError(AdapterError):
    """The application reported an error in a dialog."""


class Task:
    """Use it in a `with` block, which closes the task's dialogs and gives the focus back."""

    def __init__(
        self, application: Application, actions: Actions, watcher: Watcher, files: dict[str, Path]
    ) -> None:
        """`files` has the path for each name that a `file` step may use."""
        self._application, self._actions, self._watcher = application, actions, watcher
        self._screen, self._files = application.screen, files
        self._deadline = time.monotonic() + TASK_SECONDS
        self._editors_windows = set(self._screen.window_ids())
        self._focused_id = self._screen.focused_id()
        self._has_chosen = self._is_starting = False
        self._set_aside: list[Path] = []
        self.accepted: list[str] = []
        watcher.forget()

    def __enter__(self) -> "Task":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        with suppress(AdapterError):
            if error:
                self._application.close_menus()
                self.cancel_dialogs()
        for path in self._set_aside:
            if error or not path.exists():
                _aside(path).replace(path)
            _aside(path).unlink(missing_ok=True)
        has_moved = self._focused_id != self._screen.focused_id()
        if has_moved and self._focused_id in self._screen.window_ids():
            self._screen.focus(self._focused_id)

    def adopt_open_dialogs(self) -> None:
        """Treats the dialogs with which the application starts as this task's own."""
        self._is_starting = True
        main = self._screen.main_window()
        windows = self._screen.windows()
        # Some toolkits give a palette a dialog's type, so the title has to tell the two apart.
        asking = [it for it in windows if it.is_modal or (it.is_dialog and NOTICE.search(it.title))]
        self._editors_windows = {it.id for it in windows if main and it not in asking}

    def run(self, steps: list[Step]) -> None:
        for number, step in enumerate(steps, 1):
            try:
                if number > 1:
                    self._application.wait_for_rest()
                self._perform(step)
            except (ApplicationBusy, ApplicationEnded, ApplicationError):
                raise
            except AdapterError as error:
                raise AdapterError(f"step {number}, {step}: {error}") from None

    def finish(self, paths: list[Path], patience: float, work_limit: float) -> bool:
        """Accepts the remaining dialogs, and says whether the application wrote all the files.

        The answer is no once the application has rested for `patience` seconds, or has been
        responsive and written nothing for `work_limit` seconds.
        """
        answers: Counter[str] = Counter()
        acted_at = worked_at = time.monotonic()
        while time.monotonic() < self._deadline:
            self._application.tick()
            if not self._application.is_responding() or self._answer_front_dialog(answers):
                acted_at = time.monotonic()
                continue
            self._watcher.update()
            now, acted_at = time.monotonic(), max(acted_at, self._watcher.changed_at)
            is_written = self._watcher.written >= set(paths)
            is_whole = is_written and not self._watcher.unfinished
            limit = work_limit if not is_whole else 1.0 if paths else MAX_WORK_SECONDS
            if self._application.process.is_working() and now - acted_at < limit:
                worked_at = now
            if is_written and self._watcher.unfinished:
                needed = OPEN_FILE_SECONDS
            elif is_written and paths:
                is_filled = all(it.exists() and it.stat().st_size for it in paths)
                needed = QUIET_SECONDS if is_filled else EMPTY_FILE_SECONDS
            else:
                needed = patience
            if now - max(acted_at, worked_at) >= needed and not self._front_window():
                if is_written and any(shutil.disk_usage(it.parent).free == 0 for it in paths):
                    # Many applications do not notice that a write was cut short.
                    raise ApplicationError("the session's disk is full, so the file may be cut")
                return is_written
        window = self._front_window()
        where = f' in the dialog "{window.title}"' if window else ""
        raise AdapterError(f"the application was still working{where} after {TASK_SECONDS} s")

    def not_written(self, paths: list[Path]) -> AdapterError:
        missing = quoted([it.name for it in paths if it not in self._watcher.written])
        message = f"the application did not write {missing}"
        if others := [it.name for it in self._watcher.written if it not in paths]:
            message += f", but it wrote {quoted(others)}"
        if self.accepted:
            message += f"; it showed {', '.join(self.accepted)}"
        return AdapterError(message)

    def cancel_dialogs(self) -> None:
        for _ in range(MAX_NESTED_DIALOGS):
            if window := self._front_window():
                self._application.cancel(window)

    def _perform(self, step: Step) -> None:
        match step.kind:
            case "action":
                action = self._actions.named(step.value)
                if not self._application.wait_for(lambda: self._actions.is_enabled(action), 1):
                    raise AdapterError("that action is disabled")
                self._actions.trigger(action)
            case "press":
                self._await_dialog().press(step.value)
            case "choose":
                self._await_dialog().choose(step.value)
                self._has_chosen = True
            case "file":
                self._give_file(self._files[step.value])
            case "keys":
                self._focus_front()
                self._application.keyboard.press(step.value)
            case "type":
                text = step.value
                for name, path in self._files.items():
                    text = text.replace(f"{{{name}}}", str(path))
                if text != step.value:
                    allow_joined_paths({it.parent for it in self._files.values()})
                self._focus_front()
                self._application.keyboard.type(text)
            case _:
                raise AdapterError("there is no such kind of step")

    def _give_file(self, path: Path) -> None:
        dialog = self._await_dialog()
        # Options may come before the file's name.
        for _ in range(MAX_ANSWERS_PER_DIALOG):
            if dialog.asks_for_file or not dialog.is_readable:
                break
            if dialog.browse():
                self._has_left_front(dialog.window, DIALOG_SECONDS)
            elif dialog.has_file_field:
                break
            else:
                self._accept(dialog)
            dialog = self._await_dialog()
        if not self._has_chosen:
            dialog.choose_format_of(path)
        if not dialog.is_readable:
            allow_joined_paths({it.parent for it in self._files.values()})
            # Keys cannot answer a question about overwriting, whose default is often No.
            if path.exists():
                path.replace(_aside(path))
                self._set_aside.append(path)
        dialog.give_file(path)
        self._has_chosen = False
        self._has_left_front(dialog.window, 3)

    def _answer_front_dialog(self, answers: Counter[str]) -> bool:
        """Says whether there was a dialog."""
        if not self._front_window():
            return False
        # A dialog that only shows progress, or that has just been answered, leaves by itself.
        # Reading a dialog makes the application work, so its rest is judged before that.
        is_resting = self._application.wait_for_rest(0.3)
        if not self._application.is_responding() or not (window := self._front_window()):
            return True
        dialog = Dialog(self._application, window)
        if dialog.is_progress or not dialog.is_open():
            return True
        is_complaint = dialog.has_error_words and not dialog.asks_for_file
        if dialog.is_error or (is_complaint and self._has_begun_to_write()):
            raise ApplicationError(f"the application says {dialog}")
        if self._is_starting and self._application.restarts and RECOVERY.search(str(dialog)):
            # The application's own copy is of the work that a restart is meant to discard.
            self._application.cancel(window)
            return True
        if not dialog.is_readable and not is_resting:
            return True
        answers[str(dialog)] += 1
        if dialog.asks_for_file and (dialog.is_readable or not self._watcher.written):
            # The dialog may be waiting to close behind a question that was just answered.
            if self._has_left_front(window):
                return True
            title = window.title
            raise UnansweredFileDialog(
                f'the file dialog "{title}" is open, and no "file" step answers it'
            )
        if answers[str(dialog)] > MAX_ANSWERS_PER_DIALOG:
            raise AdapterError(f"the dialog {dialog} stays open; add a step that answers it")
        self._accept(dialog)
        return True

    def _has_begun_to_write(self) -> bool:
        """A warning comes before a file is filled, so a complaint after that is about a failure."""
        self._watcher.update()
        written = self._watcher.written & set(self._files.values())
        return any(it.exists() and it.stat().st_size for it in written)

    def _accept(self, dialog: Dialog) -> None:
        self.accepted.append(str(dialog))
        dialog.accept()
        self._has_left_front(dialog.window, 2)

    def _await_dialog(self) -> Dialog:
        deadline = time.monotonic() + DIALOG_SECONDS
        while self._application.wait_for(self._front_window, deadline - time.monotonic()):
            self._application.wait_for_rest()
            if window := self._front_window():
                dialog = Dialog(self._application, window)
                if dialog.is_error:
                    raise ApplicationError(f"the application says {dialog}")
                if not dialog.is_progress:
                    return dialog
                deadline = min(time.monotonic() + DIALOG_SECONDS, self._deadline)
            if time.monotonic() > self._deadline:
                break
        raise AdapterError("no dialog opened")

    def _focus_front(self) -> None:
        if not self._screen.has_open_menu():
            self._application.focus(self._front_window() or self._application.main_window())

    def _has_left_front(self, window: Window, seconds: float = 1) -> bool:
        return self._application.wait_for(lambda: self._front_id() != window.id, seconds)

    def _front_id(self) -> int | None:
        return window.id if (window := self._front_window()) else None

    def _front_window(self) -> Window | None:
        """The newest window that this task has opened."""
        ids = [it for it in self._screen.window_ids() if it not in self._editors_windows]
        if not ids:
            return None
        main = self._screen.main_window()
        if main and main.id in ids:
            # A welcome dialog has given way to the main window, which may bring palettes.
            self.adopt_open_dialogs()
            ids = [it for it in ids if it not in self._editors_windows]
        return self._screen.window(ids[-1]) if ids else None


def _aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.before")
