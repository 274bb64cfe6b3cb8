"""Has the application write an export's files."""

import shutil
from pathlib import Path

from files import EXPORTED
from manifest import Step
from task import PATIENCE_SECONDS, TASK_SECONDS, Task
from watcher import Watcher


def paths_for(outputs: dict[str, Path]) -> dict[str, Path]:
    """The application may go on saving to the file that it exports, so it gets one of its own."""
    # The folder itself stays, because it is being watched.
    for path in EXPORTED.iterdir():
        if not path.is_symlink():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return {port: EXPORTED / f"exported-{port}{it.suffix}" for port, it in outputs.items()}


def write(
    task: Task, watcher: Watcher, steps: list[Step], paths: dict[str, Path]
) -> dict[str, Path]:
    """Returns the file that the application has written for each port."""
    task.run(steps)
    if task.finish(list(paths.values()), PATIENCE_SECONDS, TASK_SECONDS):
        return paths
    # Some applications add their ending to a name that has it already.
    doubled = {port: Path(f"{it}{it.suffix}") for port, it in paths.items()}
    if watcher.written - watcher.unfinished >= {*doubled.values()}:
        return doubled
    raise task.not_written(list(paths.values()))
