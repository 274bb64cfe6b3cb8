"""SCons reads this file before it reads a project."""

import importlib
import os
from typing import Any

platform: Any = importlib.import_module("SCons.Platform.posix")
set_up_platform = platform.generate


def set_up_with_environment(environment: Any) -> None:
    """SCons hides the environment from its commands, which need it to find the stand-ins."""
    set_up_platform(environment)
    environment["ENV"].update(os.environ)


platform.generate = set_up_with_environment
