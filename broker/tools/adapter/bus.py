"""A private D-Bus, on which toolkits describe their widgets through AT-SPI."""

import os
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from errors import AdapterError, ApplicationBusy
from jeepney import DBusAddress, HeaderFields, MessageType, new_method_call
from jeepney.bus import get_bus
from jeepney.io.blocking import open_dbus_connection, prep_socket

REGISTRY = "org.a11y.atspi.Registry"
ROOT_PATH = "/org/a11y/atspi/accessible/root"
ANSWER_SECONDS = 20.0
CALLS_PER_BATCH = 200
MAX_NESTED_DIALOGS = 16
# No service is listed, so an application that asks for one is refused at once.
CONFIGURATION = """<busconfig>
  <type>session</type>
  <listen>unix:path={folder}/bus</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/>
  </policy>
  <limit name="max_replies_per_connection">50000</limit>
</busconfig>"""


class Address(NamedTuple):
    owner: str
    path: str


class Call(NamedTuple):
    target: Address
    interface: str
    method: str
    signature: str | None = None
    arguments: tuple[object, ...] = ()

    def message(self) -> Any:
        interface = self.interface if "." in self.interface else f"org.a11y.atspi.{self.interface}"
        address = DBusAddress(self.target.path, self.target.owner, interface)
        return new_method_call(address, self.method, self.signature, self.arguments)


def property_of(target: Address, interface: str, name: str) -> Call:
    arguments = (f"org.a11y.atspi.{interface}", name)
    return Call(target, "org.freedesktop.DBus.Properties", "Get", "ss", arguments)


class Bus:
    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="adapter-")
        configuration = Path(folder, "bus.conf")
        configuration.write_text(CONFIGURATION.format(folder=folder))
        command = ["dbus-daemon", "--nofork", "--print-address", f"--config-file={configuration}"]
        daemon = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert daemon.stdout
        self.address: str = daemon.stdout.readline().strip()
        if not self.address:
            raise AdapterError("dbus-daemon did not start")
        self.environment = {it: os.environ[it] for it in os.environ.keys() - {"NO_AT_BRIDGE"}} | {
            "AT_SPI_BUS_ADDRESS": self.address,
            "DBUS_SESSION_BUS_ADDRESS": self.address,
            "GTK_MODULES": "gail:atk-bridge",
            "QT_LINUX_ACCESSIBILITY_ALWAYS_ON": "1",
            "XDG_RUNTIME_DIR": folder,
        }
        registry = subprocess.Popen(
            ["/usr/libexec/at-spi2-registryd"], env=self.environment, stdout=subprocess.DEVNULL
        )
        self.helpers = {daemon.pid, registry.pid}
        self._connection = open_dbus_connection(self.address, auth_timeout=ANSWER_SECONDS)
        self._direct_connections: deque[Any] = deque()
        # A toolkit looks for the registry only once.
        while self.call(Call(Address(REGISTRY, ROOT_PATH), "Accessible", "GetChildren")) is None:
            if registry.poll() is not None:
                raise AdapterError("the accessibility registry did not start")
            time.sleep(0.02)

    def call(self, call: Call, seconds: float = ANSWER_SECONDS) -> Any:
        return self.call_all([call], seconds)[0]

    def call_all(self, calls: Sequence[Call], seconds: float = ANSWER_SECONDS) -> list[Any]:
        """The first value of each reply, or None for a call that was refused."""
        results: list[Any] = [None] * len(calls)
        for first in range(0, len(calls), CALLS_PER_BATCH):
            batch = calls[first : first + CALLS_PER_BATCH]
            waiting = {self.send(call): index for index, call in enumerate(batch, first)}
            while waiting:
                try:
                    reply = self._connection.receive(timeout=seconds)
                except TimeoutError:
                    raise ApplicationBusy("the application is not responding") from None
                index = waiting.pop(reply.header.fields.get(HeaderFields.reply_serial), None)
                if index is not None and reply.header.message_type == MessageType.method_return:
                    is_variant = reply.header.fields.get(HeaderFields.signature) == "v"
                    value: Any = reply.body[0] if reply.body else True
                    results[index] = value[1] if is_variant else value
        return results

    def start(self, call: Call) -> None:
        """Makes a call that may open a dialog, and does not wait for the dialog to close."""
        root = Address(call.target.owner, ROOT_PATH)
        # GTK 3 reads nothing more from a connection until its dialog closes, so the call gets a
        # connection of its own where the toolkit offers one.
        address = self.call(Call(root, "Application", "GetApplicationBusAddress"))
        try:
            socket = prep_socket(get_bus(address), timeout=ANSWER_SECONDS) if address else None
        except OSError:
            socket = None
        if not socket:
            self.send(call)
            return
        self._direct_connections.append(socket)
        if len(self._direct_connections) > MAX_NESTED_DIALOGS:
            self._direct_connections.popleft().close()
        # GTK replies just before it acts. The caller notices if the application has ended.
        with suppress(OSError):
            socket.settimeout(ANSWER_SECONDS)
            socket.sendall(call.message().serialise(serial=1))
            socket.recv(1)

    def send(self, call: Call) -> int:
        serial: int = next(self._connection.outgoing_serial)
        self._connection.send(call.message(), serial=serial)
        return serial
