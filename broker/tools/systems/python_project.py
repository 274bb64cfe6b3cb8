"""Builds a Python project with Debian's packages, and installs it with the wheels that it pins.

Usage: python_project.py configure|compile [SETTING=VALUE]... | install ROOT PREFIX
"""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

# The type checker takes packaging/runtimes/build for this module.
from build import (  # type: ignore[attr-defined]
    BuildBackendException,
    BuildException,
    ProjectBuilder,
)
from installer import install
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile
from packaging.requirements import Requirement
from packaging.version import Version

PINNED = Path("/inputs/sources/_wheels")
BUILT = Path("dist")
PYTHON = "/usr/bin/python3"
MODULES = "lib/python3/dist-packages"
SYSTEM_FILES = "share/stillmade/system-files"


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def applying(requirements: Iterable[str], extras: Iterable[str] = ()) -> list[Requirement]:
    parsed, extras = map(Requirement, requirements), ["", *extras]
    return [
        it
        for it in parsed
        if not it.marker or any(it.marker.evaluate({"extra": e}) for e in extras)
    ]


def from_debian(requirement: Requirement) -> metadata.Distribution | None:
    try:
        return metadata.distribution(requirement.name)
    except metadata.PackageNotFoundError:
        return None


def fail_for(missing: list[Requirement]) -> None:
    """The worker reads these lines, and adds the packages to the next round."""
    if missing:
        lines = (f"error: the build needs the distribution {normalized(it.name)}" for it in missing)
        sys.exit("\n".join(lines))


def expect(requirements: Iterable[str]) -> None:
    fail_for([it for it in applying(requirements) if not from_debian(it)])


def requirements_of(wheel: Path) -> list[str]:
    return next(iter(metadata.distributions(path=[str(wheel)]))).requires or []


def pinned_wheel(requirement: Requirement) -> Path | None:
    """A lock may have several versions of a distribution, each for other versions of Python."""
    wheels = {
        Version(it.name.split("-")[1]): it
        for it in PINNED.glob("*.whl")
        if normalized(it.name.split("-")[0]) == normalized(requirement.name)
    }
    fitting = list(requirement.specifier.filter(wheels, prereleases=True))
    return wheels[max(fitting)] if fitting else None


def resolve(own: Path) -> tuple[set[Path], set[str]]:
    """Returns the wheels to install, and a file of each Debian package that they need."""
    wheels, system_files, missing = {own}, {PYTHON}, []
    waiting, seen = applying(requirements_of(own)), set()
    while waiting:
        requirement = waiting.pop()
        key = (normalized(requirement.name), frozenset(requirement.extras))
        if key in seen:
            continue
        seen.add(key)
        if wheel := pinned_wheel(requirement):
            wheels.add(wheel)
            waiting += applying(requirements_of(wheel), requirement.extras)
        elif found := from_debian(requirement):
            if not requirement.specifier.contains(found.version, prereleases=True):
                # Debian has only this version. The line makes the build a probe.
                print(f"-- stillmade: without package {requirement.name}{requirement.specifier}")
            # Debian often omits the list of files, and only this attribute has the folder.
            record = Path(str(vars(found)["_path"]))
            system_files.add(str(min(record.iterdir()) if record.is_dir() else record))
            # The package's own dependencies bring everything but its extras.
            usual = applying(found.requires or [])
            extra = applying(found.requires or [], requirement.extras)
            waiting += [it for it in extra if it not in usual]
        else:
            missing.append(requirement)
    fail_for(missing)
    return wheels, system_files


def install_all(root: str, prefix: str) -> None:
    top = Path(root + prefix)
    wheels, system_files = resolve(next(BUILT.glob("*.whl")))
    folders = {"purelib": MODULES, "platlib": MODULES, "scripts": "bin", "headers": "include"}
    scheme = {kind: str(top / folder) for kind, folder in folders.items()} | {"data": str(top)}
    for wheel in sorted(wheels):
        # As with pip, the last wheel wins where two have the same file.
        with WheelFile.open(wheel) as source, tempfile.TemporaryDirectory() as apart:
            install(source, SchemeDictionaryDestination(scheme, PYTHON, "posix", destdir=apart), {})
            shutil.copytree(apart + str(top), top, dirs_exist_ok=True)
    # Debian's Python does not search the prefix by itself.
    first_line = f"#!/usr/bin/env -S PYTHONPATH={prefix}/{MODULES} {PYTHON}".encode()
    for script in top.glob("bin/*"):
        if script.is_file() and (text := script.read_bytes()).startswith(f"#!{PYTHON}\n".encode()):
            script.write_bytes(first_line + text[text.index(b"\n") :])
            script.chmod(0o755)
    (top / SYSTEM_FILES).parent.mkdir(parents=True, exist_ok=True)
    (top / SYSTEM_FILES).write_text("".join(f"{it}\n" for it in sorted(system_files)))


def is_a_package() -> bool:
    """Many projects in other languages have a pyproject.toml only to configure their tools."""
    if Path("setup.py").exists():
        return True
    return bool(re.search(r"^\[(project|build-system)\]", Path("pyproject.toml").read_text(), re.M))


def main(task: str, *arguments: str) -> None:
    if task == "install":
        return install_all(*arguments)
    settings = dict(it.split("=", 1) for it in arguments)
    if task == "configure":
        print("-- Configuring with Python")
        if not is_a_package():
            sys.exit("error: pyproject.toml has neither [project] nor [build-system]")
        builder = ProjectBuilder(".")
        expect(builder.build_system_requires)
        return expect(builder.get_requires_for_build("wheel", settings))
    for earlier in BUILT.glob("*.whl"):
        earlier.unlink()
    ProjectBuilder(".").build("wheel", BUILT, settings)
    return None


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (BuildException, BuildBackendException) as error:
        sys.exit(f"error: {error}")
