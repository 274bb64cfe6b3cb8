"""Has the application open, save and export its document, and checks that it really did."""

import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import export
from actions import CLOSE_TAB, SAVE, SAVE_AS, Actions
from application import MAX_NESTED_DIALOGS, MAX_WORK_SECONDS, Application
from dialog import FILE_TITLE
from errors import AdapterError, ApplicationBusy, ApplicationEnded, MenuOpen
from files import Files
from manifest import Manifest, Step
from screen import Window
from tabs import Tabs
from task import PATIENCE_SECONDS, ApplicationError, Task, UnansweredFileDialog
from watcher import Watcher

WINDOW_SECONDS = 120
# The editor's input waits during a request, so only the application can end these waits.
MENU_SECONDS, DIALOG_SECONDS, RESPONSE_SECONDS = 1.0, 5.0, 60.0
# An application that rests for this long without writing is not going to write.
SAVE_PATIENCE_SECONDS = 0.7


class Document:
    def __init__(
        self,
        application: Application,
        actions: Actions,
        manifest: Manifest,
        files: Files,
        watcher: Watcher,
    ) -> None:
        self._application, self._actions, self._manifest = application, actions, manifest
        self._files, self._watcher, self._path = files, watcher, files.document
        self._tabs = Tabs(application, self._names_document)
        # Every request fails with this, so that a blank document never replaces the real one.
        self._start_failure: str | None = None
        # Whether the application's Save writes to the document's file, as far as is known.
        self._is_named = False
        self._palette_titles: set[str] = set()
        self._saved_title = ""
        self._title_marks_changes = False
        self._save_has_written = False
        self._presses_since_save = 0
        self._is_file_suspect = False
        self._has_seen_file_dialog = False
        self.is_in_revision = True

    def open(self) -> None:
        """Waits for the application, and leaves it with a document that has its name."""
        file = self._files.to_open
        try:
            if not self._application.wait_for(self._has_real_window, WINDOW_SECONDS):
                raise AdapterError(f"it showed no window within {WINDOW_SECONDS} s")
            self._application.wait_for_rest(0.5, limit=15)
            self._check_opening(file) if file else self._start_blank()
        except ApplicationEnded:
            raise
        except AdapterError as error:
            what = f"open {file.name}" if file else 'finish the "start" steps'
            self._start_failure = f"the application could not {what}: {error}"
            raise AdapterError(self._start_failure) from None
        # A palette that came last has the focus, and would take the editor's first keys.
        self._application.screen.focus(self._application.main_window().id)
        self._application.wait_for_rest()
        self._palette_titles = {it.title for it in self._application.screen.windows()}
        if not self._is_named:
            # Naming the document now keeps the file dialog out of the first recovery point.
            self._save_as()
        self._actions.all()
        self._tabs.follow(self._actions.main_widget)

    def save(self, *, is_recovery_point: bool = False) -> None:
        """Returns only if the document's file holds all of the editor's work."""
        self._require_started()
        if self._application.exit_status() == 0:
            self._watcher.update()
            is_suspect = self._is_file_suspect or self._path in self._watcher.unfinished
            if is_suspect or not self._is_named or not self._path.exists():
                raise AdapterError("the application quit without saving a whole document")
            return
        try:
            self._wait_until_free(is_recovery_point)
        except ApplicationBusy as reason:
            # The press that opened a menu has not changed the document.
            harmless_presses = 1 if isinstance(reason, MenuOpen) else 0
            is_unchanged = self._presses_since_save <= harmless_presses
            if not is_unchanged or not self._is_named or self._is_file_suspect:
                raise
            return
        if self.has_second_tab():
            self._close_other_tabs()
        self._write(is_recovery_point)
        self._tabs.follow(self._actions.main_widget)

    def export(self, name: str, outputs: dict[str, Path]) -> None:
        self.save()
        if not (steps := self._manifest.exports[name]):
            for output in outputs.values():
                shutil.copyfile(self._path, output)
            return
        self._wait_until_free(is_recovery_point=False)
        paths = export.paths_for(outputs)
        with self._files.backed_up():
            try:
                with self._task(paths) as task:
                    written = export.write(task, self._watcher, steps, paths)
                for port, output in outputs.items():
                    shutil.copyfile(written[port], output)
            finally:
                if self._application.exit_status() is None:
                    self._undo_export()

    @property
    def is_in_tab(self) -> bool:
        return self._tabs.has_bar

    def has_second_tab(self) -> bool:
        return self._tabs.count_new() > 0

    def cancel_blocking_dialogs(self) -> None:
        """A session may end with nobody there to answer a dialog, and its work must be saved."""
        with suppress(AdapterError):
            if self._blocking_dialog():
                # The dialog may show the progress of a long filter, whose result is wanted.
                self._application.wait_for_rest(0.5, limit=RESPONSE_SECONDS)
                self._application.close_menus()
            for _ in range(MAX_NESTED_DIALOGS):
                if dialog := self._blocking_dialog():
                    self._application.cancel(dialog)

    def note_input(self) -> None:
        self._presses_since_save += 1
        self.is_in_revision = False

    def note_window(self, title: str) -> None:
        self._has_seen_file_dialog |= bool(FILE_TITLE.search(title))

    def was_saved_by_editor(self) -> bool:
        """Whether the application has written the document unasked, since the last call."""
        self._watcher.update()
        if self._path not in self._watcher.written or self._path in self._watcher.unfinished:
            return False
        self._watcher.forget()
        self._is_file_suspect = False
        return True

    def _write(self, is_recovery_point: bool = False) -> None:
        """Makes whatever is in front the document."""
        try:
            if not self._is_named or self._has_lost_its_name() or not self._save(is_recovery_point):
                if self._is_named and not self.is_in_revision:
                    self._files.keep_replaced()
                self._save_as()
        except AdapterError:
            self._distrust_file_if_written()
            raise

    def _close_other_tabs(self) -> None:
        """Only the front tab is saved, so each other document goes to the assets and is closed."""
        self._tabs.show_new()
        save_as = self._actions.usual(SAVE_AS)
        # A preview or a page of help can have a tab too.
        is_document = not self._title_has_name() and (
            not save_as or self._actions.is_enabled(save_as)
        )
        is_in_front = self._tabs.show_document() and not self._has_lost_its_name()
        for _ in range(self._tabs.count_new() if is_document and is_in_front else 0):
            self._write()
            self._files.keep_replaced()
            with self._task() as task:
                task.run([self._usual_step(CLOSE_TAB, "ctrl+w")])
                task.finish([], patience=0.3, work_limit=MAX_WORK_SECONDS)
            self._is_named = False
        self._tabs.accept_all()

    def _undo_export(self) -> None:
        """Steps that use Save As leave the document under the export's name and format.

        The application may also have reduced its work to what that format holds. Unless it saves
        the same bytes as before, it has to read the document again.
        """
        self._distrust_file_if_written()
        self._is_named = self._title_has_name() and not self._has_lost_its_name()
        if self._is_named and not self._is_file_suspect:
            return
        with suppress(AdapterError):
            self._save_as()
            if self._files.equals_backup():
                return
        self._restart_from_backup()

    def _restart_from_backup(self) -> None:
        """No other way makes every application forget what it has in memory."""
        self._application.kill()
        self._files.restore_backup()
        self._watcher.forget()
        self._watcher.opened.clear()
        self._is_named = False
        self._application.start_again(self._manifest.command_to_open(self._path))
        self.open()

    def _has_real_window(self) -> bool:
        return any(it.is_dialog or not it.is_secondary for it in self._application.screen.windows())

    def _start_blank(self) -> None:
        with self._task() as task:
            task.adopt_open_dialogs()
            task.run(self._manifest.start)
            self._pass_first_dialogs(task)

    def _check_opening(self, file: Path) -> None:
        def has_read() -> bool:
            self._watcher.update()
            return file in self._watcher.opened

        with self._task() as task:
            task.adopt_open_dialogs()
            self._pass_first_dialogs(task)
        if file.stat().st_size and not self._application.wait_for(has_read, 15):
            raise AdapterError('it never read the file; check "open" in the manifest')
        self._application.wait_for_rest()
        # Reading the menus also tells whether the application has accessibility.
        is_accessible = bool(self._actions.all())
        if self._title_has_name() or not self._files.is_restored:
            # An application may import the first file, which leaves the document without a name.
            self._is_named = self._title_has_name() and file == self._path
        elif task.accepted and not is_accessible:
            raise AdapterError(f"it showed {', '.join(task.accepted)}")
        else:
            try:
                self._run_save()
            except UnansweredFileDialog:
                raise AdapterError("its Save asks for a name, as for a new document") from None
            self._is_named = True
        self._note_saved()

    def _pass_first_dialogs(self, task: Task) -> None:
        try:
            task.finish([], patience=0.3, work_limit=MAX_WORK_SECONDS)
        except (ApplicationError, ApplicationEnded):
            raise
        except AdapterError:
            # A tip of the day has a default button that only shows the next tip.
            task.cancel_dialogs()

    def _require_started(self) -> None:
        if self._start_failure:
            raise AdapterError(self._start_failure)

    def _wait_until_free(self, is_recovery_point: bool) -> None:
        """A recovery point neither waits nor closes a menu, and the worker tries it again."""
        application, screen = self._application, self._application.screen

        def wait(is_free: Callable[[], bool], seconds: float) -> bool:
            return application.wait_for(is_free, 0 if is_recovery_point else seconds)

        if not wait(lambda: not screen.is_button_held(), MENU_SECONDS):
            raise ApplicationBusy("a pointer button is held down")
        if not wait(application.is_responding, RESPONSE_SECONDS):
            raise ApplicationBusy("the application is not responding")
        if not wait(lambda: not screen.has_open_menu(), MENU_SECONDS):
            if is_recovery_point:
                raise MenuOpen("a menu is open")
            application.close_menus()
        if self._blocking_dialog() and not is_recovery_point:
            # The dialog may show the progress of a long filter.
            application.wait_for_rest(0.5, limit=RESPONSE_SECONDS)
        wait(lambda: not self._blocking_dialog(), DIALOG_SECONDS)
        if dialog := self._blocking_dialog():
            raise ApplicationBusy(f'the dialog "{dialog.title}" is open; close it first')

    def _blocking_dialog(self) -> Window | None:
        """The newest dialog that keeps the editor from the main window."""
        screen, main = self._application.screen, self._application.main_window()
        for window in reversed(screen.windows()):
            # A toolkit without accessibility may not mark its modal dialogs either.
            may_be_modal = window.is_dialog and window.title not in self._palette_titles
            may_be_modal &= not self._actions.all()
            has_focus = window.id == screen.focused_id()
            if window.id != main.id and (window.is_modal or (may_be_modal and has_focus)):
                return window
        return None

    def _save(self, is_recovery_point: bool) -> bool:
        """Uses the application's Save, and says whether the file is now known to be current."""
        title, action = self._title(), None if self._manifest.save else self._actions.usual(SAVE)
        is_disabled = action is not None and not self._actions.is_enabled(action)
        try:
            is_written = not is_disabled and self._run_save()
        except UnansweredFileDialog:
            return False
        if is_written:
            self._save_has_written = True
            self._title_marks_changes |= self._saved_title == self._title() != title
        elif self._presses_since_save or self._is_file_suspect:
            # Many applications skip an unchanged document, but a save can also fail in silence.
            looks_saved = title == self._saved_title and not self._has_seen_file_dialog
            is_trusted = self._title_has_name() and (action is not None or self._save_has_written)
            is_sure = is_disabled or self._title_marks_changes
            if self._is_file_suspect:
                return False
            if not (looks_saved and (is_sure or (is_recovery_point and is_trusted))):
                return False
            # The presses stay counted, so that the next real save checks the file with Save As.
            if not is_sure:
                return True
        elif title != self._saved_title:
            return False
        self._note_saved()
        return True

    def _run_save(self) -> bool:
        with self._task() as task:
            task.run(self._manifest.save or [self._usual_step(SAVE, "ctrl+s")])
            return task.finish([self._path], SAVE_PATIENCE_SECONDS, MAX_WORK_SECONDS)

    def _save_as(self) -> None:
        self._is_named = False
        steps = self._manifest.save_as
        try:
            with self._task() as task:
                task.run(steps or self._usual_save_as())
                if not task.finish([self._path], PATIENCE_SECONDS, RESPONSE_SECONDS):
                    raise task.not_written([self._path])
        except (ApplicationBusy, ApplicationEnded, ApplicationError):
            raise
        except AdapterError as error:
            if steps:
                raise AdapterError(f'"saveAs" failed: {error}') from None
            hint = self._actions.nearest("File > Save As")
            raise AdapterError(f'Save As failed, so set "saveAs": {error}; {hint}') from None
        self._is_named = True
        self._note_saved()

    def _usual_save_as(self) -> list[Step]:
        return [self._usual_step(SAVE_AS, "ctrl+shift+s"), Step("file", "document")]

    def _usual_step(self, label: re.Pattern[str], keys: str) -> Step:
        action = self._actions.usual(label)
        return Step("action", str(action)) if action else Step("keys", keys)

    def _distrust_file_if_written(self) -> None:
        """A failed save or a stray export may have left something else in the document's file."""
        self._watcher.update()
        self._is_file_suspect |= self._path in self._watcher.written
        self._watcher.forget()

    def _note_saved(self) -> None:
        self._saved_title = self._title()
        self._presses_since_save = 0
        self._has_seen_file_dialog = self._is_file_suspect = False
        self._watcher.forget()

    def _task(self, outputs: dict[str, Path] | None = None) -> Task:
        files = {"document": self._path} | (outputs or {})
        return Task(self._application, self._actions, self._watcher, files)

    def _title(self) -> str:
        return self._application.main_window().title

    def _title_has_name(self) -> bool:
        return self._names_document(self._title())

    def _has_lost_its_name(self) -> bool:
        """The editor's own New, Open or Save As has put another document in front."""
        return self._names_document(self._saved_title) and not self._title_has_name()

    def _names_document(self, title: str) -> bool:
        stem, suffix = re.escape(self._path.stem), re.escape(self._path.suffix)
        return bool(re.search(rf"(?<![\w.-]){stem}({suffix})?(?![\w.-])", title))
