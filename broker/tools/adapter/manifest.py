"""What the package's manifest says to the adapter. The worker has checked its shape."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MANIFEST = Path("/app/stillmade.json")
REQUEST = Path("/inputs/request.json")


@dataclass(frozen=True)
class Step:
    kind: str
    value: str

    def __str__(self) -> str:
        return json.dumps({self.kind: self.value}, ensure_ascii=False)


@dataclass(frozen=True)
class Manifest:
    command: list[str]
    documents: list[str]
    assets: str
    open_arguments: list[str]
    initial_file: Path | None
    start: list[Step]
    save: list[Step]
    save_as: list[Step]
    disable: list[str]
    exports: dict[str, list[Step]]

    def command_to_open(self, file: Path | None) -> list[str]:
        arguments = self.open_arguments if file else []
        return self.command + [it.replace("{document}", str(file)) for it in arguments]


def read_manifest(command: list[str]) -> Manifest:
    manifest = json.loads(MANIFEST.read_bytes())
    adapter = manifest["session"]["adapter"]
    initial = json.loads(REQUEST.read_bytes())["inputs"].get(adapter.get("initial"))
    exports = manifest.get("exports") or {}
    return Manifest(
        command=command,
        documents=manifest["state"]["documents"],
        assets=manifest["state"].get("assets") or "assets",
        open_arguments=["{document}"] if adapter.get("open") is None else adapter["open"],
        initial_file=Path(initial["path"]) if initial else None,
        start=_steps(adapter.get("start")),
        save=_steps(adapter.get("save")),
        save_as=_steps(adapter.get("saveAs")),
        disable=adapter.get("disable") or [],
        exports={name: _steps(export.get("steps")) for name, export in exports.items()},
    )


def _steps(listed: list[dict[str, Any]] | None) -> list[Step]:
    return [Step(kind, value) for step in listed or [] for kind, value in step.items()]
