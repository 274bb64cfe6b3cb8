"""A bare varlink client, which can also send what no proper client would."""

import fcntl
import json
import os
import socket
import termios

WORKER = os.environ.get("STILLMADE_SOCKET", "/run/stillmade/worker.sock")
ADMIN = "/run/stillmade/admin.sock"
SUPERVISOR = "/run/stillmade/supervisor.sock"


class Refusal(Exception):
    def __init__(self, reply):
        super().__init__(reply)
        self.name = reply["error"].rpartition(".")[2]
        self.parameters = reply["parameters"]


class Connection:
    def __init__(self, path=WORKER, interface="io.stillmade.Worker"):
        self.interface = interface
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(300)
        self.socket.connect(path)
        self.buffer = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, method, parameters, descriptors=(), **flags):
        call = {"method": f"{self.interface}.{method}", "parameters": parameters, **flags}
        message = json.dumps(call).encode() + b"\0"
        sent = socket.send_fds(self.socket, [message], descriptors) if descriptors else 0
        if rest := message[sent:]:
            self.socket.sendall(rest)

    def has_been_read(self):
        """Whether the daemon has read all that was sent."""
        return not any(fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4)))

    def fill(self):
        chunk = self.socket.recv(1 << 20)
        if not chunk:
            raise EOFError("the daemon closed the connection")
        self.buffer += chunk

    def read_raw(self, length):
        while len(self.buffer) < length:
            self.fill()
        data, self.buffer = self.buffer[:length], self.buffer[length:]
        return data

    def receive(self):
        while b"\0" not in self.buffer:
            self.fill()
        message, _, self.buffer = self.buffer.partition(b"\0")
        reply = json.loads(message)
        if "error" in reply:
            raise Refusal(reply)
        return reply

    def call(self, method, descriptors=(), **parameters):
        self.send(method, parameters, descriptors)
        return self.receive()["parameters"]
