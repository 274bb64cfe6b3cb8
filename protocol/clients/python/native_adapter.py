"""Answers a StillMade session's requests from inside the application's own event loop.

    adapter = NativeAdapter({"checkpoint": save, "execute": export})
    timer.timeout.connect(adapter.poll)

A handler takes the request's payload, and returns True once the real save or export is complete.
Anything else that it returns or raises is a failure. The worker also asks for a checkpoint by
itself whenever the editor pauses, so that handler must not disturb the application.

Connect the application's own Save to `request_save`, and its Quit to `request_close`.
"""

from __future__ import annotations

import json
import shutil
import socket
import sys
import time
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
# If no request has come for this long, the worker is not going to end the process.
CLOSE_PATIENCE_SECONDS = 10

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
        self._has_started = False
        self._consumed: str | None = None
        self._is_handling = False

    def poll(self) -> bool:
        """Answers the waiting request, if there is one, and says so. It never waits itself."""
        # A handler may run the event loop, and so this method.
        if self._is_handling or not (request := self._take_request()):
            return False
        identities = {key: request[key] for key in (*IDENTITIES, "requestId")}
        # The handler may block this thread for minutes, so the worker is told beforehand.
        self._send("response.sock", identities | {"phase": "working"})
        self._is_handling = True
        try:
            outcome = self._handle(request["action"], request["payload"])
        finally:
            self._is_handling = False
        self._send("response.sock", identities | outcome)
        return True

    def request_save(self) -> None:
        """Asks the worker to save a revision. It returns at once, and `poll` does the saving."""
        self._send("notice.sock", {"notice": "save"})

    def request_close(self) -> None:
        """Asks the worker to save, and then to end the session. It returns at once.

        Cancel the application's own quitting and go on polling. If the save fails, the session
        goes on.
        """
        self._send("notice.sock", {"notice": "close"})

    def close(self) -> None:
        """Like `request_close`, for an application that cannot cancel its quitting.

        Call it while the document can still be saved. It polls until the worker ends the process,
        and so it returns only if the save has failed.
        """
        self.request_close()
        last_request = time.monotonic()
        while time.monotonic() - last_request < CLOSE_PATIENCE_SECONDS:
            if self.poll():
                last_request = time.monotonic()
            time.sleep(0.02)

    def _take_request(self) -> dict[str, Any] | None:
        if not self._has_started:
            # This first read tells the worker that the event loop is running.
            if self._read("context.json") is None:
                return None
            self._has_started = True
            self._send("notice.sock", {"notice": "rereads-context"})
        request = self._read("request.json")
        if request is None or request["requestId"] == self._consumed:
            return None
        # From here on it is consumed: whatever happens next, its handler never runs again.
        self._consumed = request["requestId"]
        # A new adapter session begins after every 64 requests, with a new context.
        context = self._read("context.json")
        is_ours = context and context["protocol"] == PROTOCOL and context.items() <= request.items()
        return request if is_ours else None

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

    def _send(self, socket_name: str, message: Mapping[str, object]) -> None:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.setblocking(False)
                connection.connect(str(self._channel / socket_name))
                connection.sendall(json.dumps(message).encode())
        except OSError as error:
            print(f"native_adapter: the worker is not listening: {error}", file=sys.stderr)
