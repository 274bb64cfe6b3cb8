"""The adapter's own failures. Their messages reach the editor, or whoever repairs the manifest."""


class AdapterError(Exception):
    """The request failed, and the session can go on."""


class ApplicationBusy(AdapterError):
    """The application cannot be asked to do anything now."""


class MenuOpen(ApplicationBusy):
    """The editor is looking at a menu."""


class ApplicationEnded(AdapterError):
    """The application has quit or crashed."""


def quoted(names: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in dict.fromkeys(names) if name) or "none"
