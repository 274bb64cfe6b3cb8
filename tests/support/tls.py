"""HTTPS on this guest's loopback."""

import ssl
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from worker import check, replaced


@contextmanager
def over_https(server, trusted=True):
    """Runs the server under an authority that the guest trusts meanwhile."""
    bundle = Path("/etc/ssl/certs/ca-certificates.crt")
    with tempfile.TemporaryDirectory() as folder, server:
        new = "openssl req -x509 -newkey ed25519 -noenc"
        leaf = "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false"
        for command in (
            f"{new} -subj /CN=fixture-{server.server_port} -keyout ca.key -out ca.crt",
            f"{new} -subj /CN=localhost -keyout key -out crt -CA ca.crt -CAkey ca.key {leaf}",
        ):
            check(*command.split(), cwd=folder)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(f"{folder}/crt", f"{folder}/key")
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with replaced(bundle, bundle.read_bytes() + trusted * Path(folder, "ca.crt").read_bytes()):
            yield server
        server.shutdown()
