"""Finds a recipe, checks it, and folds in those that it extends."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .steps import RecipeError

FORMAT = 1
MAX_RECIPE_BYTES = 1 << 20
# It becomes part of one argument of the probe's command.
MAX_PROBE_BYTES = 64 << 10

# Each key's pattern, and the same for a person.
NAME = r"[a-z][a-z0-9-]{0,31}", "up to 32 small letters, digits and hyphens"
DEBIAN_NAME = r"[a-z0-9][a-z0-9+.-]+", "a Debian name"
TEXT = r"[^\0]+", "text"
DATA_KEYS = {
    "name": NAME,
    "url": (r"(https://|file:///)[!-~]+", "an https:// or file:/// address, in ASCII"),
    "sha256": (r"[0-9a-f]{64}", "64 small hexadecimal digits"),
    "path": (r"/(opt|usr/local/share)(/[^/.\0][^/\0]*)+", "a file below /opt or /usr/local/share"),
    "licence": TEXT,
}


@dataclass(frozen=True)
class Data:
    name: str
    url: str
    sha256: str
    path: str
    licence: str
    unpack: bool


@dataclass(frozen=True)
class Recipe:
    name: str
    suite: str
    packages: tuple[str, ...] = ()
    data: tuple[Data, ...] = ()
    probe: str = ""


def load(wanted: str, folders: list[Path]) -> Recipe:
    if "/" in wanted or wanted.endswith(".toml"):
        return _read(Path(wanted).absolute(), [Path(wanted).absolute().parent, *folders], ())
    return _read(_find(wanted, folders, ()), folders, ())


def _find(name: str, folders: list[Path], extending: tuple[Path, ...]) -> Path:
    """Passing over `extending` lets a recipe extend the one that it shadows, and ends any loop."""
    for path in (folder / f"{name}.toml" for folder in folders):
        if path.is_file() and not any(map(path.samefile, extending)):
            return path
    places = " or ".join(map(str, folders))
    raise RecipeError(f"there is no {'other ' * bool(extending)}recipe {name!r} in {places}")


def _read(path: Path, folders: list[Path], extending: tuple[Path, ...]) -> Recipe:
    try:
        with path.open("rb") as file:
            if len(content := file.read(MAX_RECIPE_BYTES + 1)) > MAX_RECIPE_BYTES:
                raise ValueError(f"it is larger than {MAX_RECIPE_BYTES} bytes")
        fields = tomllib.loads(content.decode("utf-8-sig"))
        if fields.get("format") != FORMAT:
            raise ValueError(f"`format` must be {FORMAT}")
        _expect_only(fields, {"format", "extends", "suite", "packages", "probe", "data"})
        parent = Recipe("", "")
        if "extends" in fields:
            chain = (*extending, path)
            name = _text("extends", fields["extends"], NAME)
            parent = _read(_find(name, folders, chain), folders, chain)
        return _extend(parent, _text("the file's name", path.stem, NAME), fields)
    except UnicodeDecodeError as error:
        raise RecipeError(f"{path} is not UTF-8, at byte {error.start}; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise RecipeError(f"{path}: {getattr(error, 'strerror', error)}") from None


def _extend(parent: Recipe, name: str, fields: dict[str, Any]) -> Recipe:
    packages = (_text("packages", item, DEBIAN_NAME) for item in _list(fields, "packages"))
    data = (*parent.data, *map(_data, _list(fields, "data")))
    if len({item.path for item in data}) < len(data):
        raise ValueError("two `data` entries have the same path")
    # Each in a subshell, so that an `exit` or a `cd` in one does not reach the next.
    probe = f"(\n{_text('probe', fields['probe'], TEXT)}\n)\n" if "probe" in fields else ""
    if len((parent.probe + probe).encode()) > MAX_PROBE_BYTES:
        raise ValueError(f"`probe` is longer than {MAX_PROBE_BYTES} bytes")
    suite = _text("suite", fields.get("suite", parent.suite), DEBIAN_NAME)
    return Recipe(name, suite, (*parent.packages, *packages), data, parent.probe + probe)


def _data(fields: object) -> Data:
    if not isinstance(fields, dict):
        raise ValueError("each `data` entry must be a table")
    _expect_only(fields, {*DATA_KEYS, "unpack"})
    if not isinstance(unpack := fields.get("unpack", False), bool):
        raise ValueError(f"data.unpack: expected true or false, not {unpack!r}")
    texts = {key: _text(f"data.{key}", fields.get(key), it) for key, it in DATA_KEYS.items()}
    return Data(**texts, unpack=unpack)


def _expect_only(fields: dict[str, Any], keys: set[str]) -> None:
    if unknown := fields.keys() - keys:
        raise ValueError(f"unknown key {min(unknown)!r}")


def _list(fields: dict[str, Any], key: str) -> list[object]:
    if not isinstance(items := fields.get(key, []), list):
        raise ValueError(f"`{key}` must be a list")
    return items


def _text(what: str, value: object, rule: tuple[str, str]) -> str:
    if not (isinstance(value, str) and re.fullmatch(rule[0], value)):
        raise ValueError(f"{what}: expected {rule[1]}, not {value!r}")
    return value
