"""Connects the worker's requests and the editor's own commands to the document."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from actions import QUIT, REPLACE, SAVE, SAVE_AS, Action, Actions, has_path, is_usual
from application import Application
from errors import AdapterError
from files import WORK, Files
from guards import Guard, Guards
from manifest import Manifest
from native_adapter import NativeAdapter
from screen import Window
from watcher import Watcher

from document import Document

# The worker ignores a request to save if nothing was edited, and then no checkpoint comes.
CHECKPOINT_SECONDS = 3.0
TAB_CHECK_SECONDS = 0.5


def log(message: object) -> None:
    print(f"adapter: {message}", file=sys.stderr, flush=True)


class Session:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._files = manifest, Files(manifest)
        watcher = Watcher(self._files.folders)
        self._application = Application(manifest.command_to_open(self._files.to_open))
        self._actions = Actions(self._application)
        self._document = Document(self._application, self._actions, manifest, self._files, watcher)
        self._guards = Guards(self._application, self._document.note_input)
        self._worker = NativeAdapter(checkpoint=self._checkpoint, execute=self._execute)
        self._window_ids: list[int] = []
        self._guarded_id = self._restarts = 0
        self._tabs_checked_at = 0.0
        self._has_save_failed = False

    def run(self) -> int:
        """Returns the status to exit with. After a clean quit, the worker ends the process."""
        try:
            with self._guards.lifted():
                self._document.open()
        except AdapterError as error:
            log(error)
        has_started = False
        while (status := self._application.exit_status()) is None:
            has_started = True
            # A busy application is simply looked at again in the next round.
            with suppress(AdapterError):
                self._follow_windows()
                self._guards.watch()
                self._follow_tabs()
            if self._document.was_saved_by_editor():
                self._worker.request_save()
            self._worker.poll()
        if status == 0 and has_started:
            self._worker.close()
        log(f"the application exited with status {status}")
        return status

    def _checkpoint(self, payload: dict[str, Any]) -> bool:
        is_recovery_point = bool(payload.get("recoveryPoint"))
        if is_recovery_point and self._document.was_saved_by_editor():
            self._worker.request_save()
        self._has_save_failed = True
        with self._guards.lifted():
            if payload.get("closing"):
                self._document.cancel_blocking_dialogs()
            self._document.save(is_recovery_point=is_recovery_point)
        self._files.publish()
        self._has_save_failed = False
        self._document.is_in_revision |= not is_recovery_point
        return True

    def _execute(self, payload: dict[str, Any]) -> bool:
        outputs = {file["port"]: WORK / file["path"] for file in payload["outputFiles"]}
        with self._guards.lifted():
            self._document.export(payload["operation"], outputs)
        return True

    def _follow_windows(self) -> None:
        screen = self._application.screen
        if self._restarts != self._application.restarts:
            self._restarts, self._window_ids, self._guarded_id = self._application.restarts, [], 0
        if (ids := screen.window_ids()) == self._window_ids:
            return
        main = self._application.main_window()
        for id in set(ids) - {main.id, *self._window_ids}:
            if window := screen.window(id):
                self._document.note_window(window.title)
                if main.id in self._window_ids and self._is_second_document(window):
                    self._switch_document(main, window)
        if main.id != self._guarded_id:
            self._guards.install(main.id, self._wanted_guards())
            self._guarded_id = main.id
        self._window_ids = ids

    def _follow_tabs(self) -> None:
        """A save closes the first of two documents, which it can do while input waits."""
        if (
            self._document.is_in_tab
            and time.monotonic() - self._tabs_checked_at > TAB_CHECK_SECONDS
        ):
            self._tabs_checked_at = time.monotonic()
            can_save = not self._has_save_failed and self._application.is_responding()
            if can_save and self._document.has_second_tab():
                self._worker.request_save()

    def _is_second_document(self, window: Window) -> bool:
        if window.is_dialog:
            return False
        self._application.wait_for_rest()
        return self._actions.is_document_window(window)

    def _switch_document(self, old: Window, new: Window) -> None:
        """Only the main window's document is saved, so no work may be done in a second one."""
        closed = old if self._make_revision() else new
        self._application.screen.close(closed.id)
        self._application.wait_for_rest(0.5)

    def _wanted_guards(self) -> list[Guard]:
        listed, disabled = self._actions.all(), []
        for path in self._manifest.disable:
            if not (found := [it for it in listed if has_path(it, path)]):
                log(f'cannot disable "{path}": {self._actions.nearest(path)}')
            disabled += found
        # A toolbar repeats a menu's commands under the same labels.
        labels = {it.label for it in disabled}
        disabled += [it for it in listed if len(it.path) == 1 and it.label in labels]

        def replacement(action: Action) -> Callable[[], None] | None:
            if action in disabled:
                return lambda: log(f'"{action}" is disabled in the manifest')
            if is_usual(action, QUIT, listed):
                return self._worker.request_close
            if is_usual(action, REPLACE, listed):
                return partial(self._save_before, action)
            # A file under another name would be gone after the session, so Save As saves too.
            if any(is_usual(action, label, listed) for label in (SAVE, SAVE_AS)):
                return self._worker.request_save
            return None

        return [Guard(it, instead) for it in listed if (instead := replacement(it))]

    def _save_before(self, action: Action) -> None:
        """A command such as New runs only once the work that it replaces is safe."""
        if self._make_revision():
            self._actions.trigger(action)

    def _make_revision(self) -> bool:
        """Asks the worker to save, and says whether the work is safe."""
        self._worker.request_save()
        deadline = time.monotonic() + CHECKPOINT_SECONDS
        while not self._document.is_in_revision and time.monotonic() < deadline:
            self._application.tick()
            self._worker.poll()
        return self._document.is_in_revision or not self._has_save_failed
