"""Answers a StillMade session's requests from inside the application's own event loop.

    adapter = NativeAdapter({"checkpoint": save, "execute": export})
    timer.timeout.connect(adapter.poll)

A handler takes the request's payload, and returns True once the real save or export is complete.
Anything else that it returns or raises is a failure.
"""

from __future__ import annotations

import json
import shutil
import socket
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

PROTOCOL = "stillmade.native.adapter/1"
IDENTITIES = ("schemaVersion", "protocol", "sessionId", "applicationSha256")
MAX_REQUEST_BYTES = 32 << 10
# Even with every character escaped, a reply stays within its 8 KiB.
MAX_MESSAGE_CHARACTERS = 600
MAX_DOCUMENT_BYTES = 4 << 20

Handler = Callable[[dict[str, Any]], object]


def spill(document: str, assets: str, work: str = "/work", restore: str = "/restore") -> None:
    """Makes an asset of a document that was saved too large. The document then holds its path."""
    saved, large = Path(work, document), Path(work, assets, document)
    if saved.stat().st_size > MAX_DOCUMENT_BYTES:
        large.parent.mkdir(parents=True, exist_ok=True)
        saved.replace(large)
        saved.write_bytes(f"{assets}/{document}".encode())
    elif large.exists() or Path(restore, assets, document).exists():
        # An asset carries over to each later revision.
        large.parent.mkdir(parents=True, exist_ok=True)
        large.write_bytes(b"")


def restored(document: str, assets: str, restore: str = "/restore") -> Path | None:
    """The saved document, spilled or not, if there is one."""
    saved = Path(restore, document)
    if not saved.exists():
        return None
    is_spilled = saved.read_bytes() == f"{assets}/{document}".encode()
    return Path(restore, assets, document) if is_spilled else saved


class NativeAdapter:
    def __init__(
        self,
        handlers: Mapping[str, Handler] | None = None,
        *,
        channel: str | Path = "/run/stillmade-adapter",
        work: str | Path = "/work",
        **named_handlers: Handler,
    ) -> None:
        self._handlers = {**(handlers or {}), **named_handlers}
        if unknown := self._handlers.keys() - {"checkpoint", "execute"}:
            raise ValueError(f"the actions are checkpoint and execute, not {min(unknown)!r}")
        self._channel, self._work = Path(channel), Path(work)
        self._identities: dict[str, object] | None = None
        self._consumed: set[str] = set()
        self._is_handling = False

    def poll(self) -> bool:
        """Answers the waiting request, if there is one, and says so. It never waits itself."""
        # A handler may run the event loop, and so this method.
        if self._is_handling or not (request := self._take_request()):
            return False
        self._is_handling = True
        try:
            outcome = self._handle(request["action"], request["payload"])
        finally:
            self._is_handling = False
        identities = {key: request[key] for key in (*IDENTITIES, "requestId")}
        self._send(identities | outcome)
        return True

    def _take_request(self) -> dict[str, Any] | None:
        if self._identities is None:
            # This first read tells the worker that the event loop is running.
            context = self._read("context.json")
            if context is None or context["protocol"] != PROTOCOL:
                return None
            self._identities = {key: context[key] for key in IDENTITIES}
        request = self._read("request.json")
        if request is None or request["requestId"] in self._consumed:
            return None
        # From here on it is consumed: whatever happens next, its handler never runs again.
        self._consumed.add(request["requestId"])
        return request if self._identities.items() <= request.items() else None

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            with (self._channel / name).open("rb") as file:
                return dict(json.loads(file.read(MAX_REQUEST_BYTES)))
        except FileNotFoundError:
            return None

    def _handle(self, action: str, payload: dict[str, Any]) -> dict[str, str]:
        try:
            if action not in self._handlers:
                message = f"the adapter has no {action} handler"
            else:
                self._make_folders(payload)
                if (result := self._handlers[action](payload)) is True:
                    return {"phase": "completed"}
                message = f"the {action} handler returned {result!r}, not True"
        except Exception as error:
            traceback.print_exc()
            message = f"{type(error).__name__}: {error}"
        text = message[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        return {"phase": "failed", "message": text}

    def _make_folders(self, payload: dict[str, Any]) -> None:
        if outputs := [file["path"] for file in payload.get("outputFiles", ())]:
            # Earlier exports have been captured, and would fill the session's scratch.
            shutil.rmtree(self._work / ".stillmade-exports", ignore_errors=True)
        for path in (*outputs, *payload.get("documentPaths", ())):
            (self._work / path).parent.mkdir(parents=True, exist_ok=True)

    def _send(self, reply: dict[str, object]) -> None:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.setblocking(False)
                connection.connect(str(self._channel / "response.sock"))
                connection.sendall(json.dumps(reply).encode())
        except OSError as error:
            print(f"native_adapter: the worker no longer waits: {error}", file=sys.stderr)
