"""The rounds of the rows about package layers."""

import functools
import threading
import tomllib
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from noop_rounds import ROOT
from timing import WARM_UP_ROUNDS, comparison, job, settle, timed_from_idle
from wire import Connection
from worker import DATA, check, replaced, restart, statement, write

COLD_ROUNDS, WARM_ROUNDS = 3, 50
PACKAGES = ["libgtk-3-dev"]
PEER = Path("/var/tmp/apt-peer")
# The guest's apt installs into an overlay of the same runtime, whose changes go to the same disk.
APT = """runtime=$1; cd $2; shift 2
rm -rf upper work; mkdir -p upper work root lists/partial debs/partial; root=$PWD/root
mount -t overlay -o lowerdir=$runtime,upperdir=upper,workdir=work none root
mount --rbind /dev root/dev; mount -t proc none root/proc
mkdir -p root/var/cache/debs; mount --bind debs root/var/cache/debs
start=$(date +%s%N)
DEBIAN_FRONTEND=noninteractive apt-get --yes --no-install-recommends \\
    -o Dir::Etc::sourcelist=$PWD/sources.list -o Dir::Etc::sourceparts=- \\
    -o Dir::State::lists=$PWD/lists -o Dir::State::status=$root/var/lib/dpkg/status \\
    -o Dir::Cache::archives=$root/var/cache/debs -o DPkg::Chroot-Directory=$root "$@" >&2
echo $(($(date +%s%N) - start))"""


class NearMirror(BaseHTTPRequestHandler):
    """Asks the real mirror once for each file, so that no timed round waits for the network."""

    @staticmethod
    @functools.cache
    def fetch(path):
        _, setting, rest = path.split("/", 2)
        real = tomllib.loads((DATA / "default-mirrors.toml").read_text())[setting]
        try:
            with urllib.request.urlopen(f"{real.rstrip('/')}/{rest}") as answer:
                return 200, answer.read()
        except urllib.error.HTTPError as error:
            return error.code, b""

    def do_GET(self):
        status, body = self.fetch(self.path)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def apt(*arguments):
    settle()
    command = ("unshare", "--mount", "sh", "-ec", APT, "-", ROOT, PEER, *arguments)
    return int(check(*command, timeout=3600)) / 1e6


def run(packages):
    with Connection() as connection:
        return job(connection, exec={"command": ["true"], "packages": packages})


def forget_layers():
    for _ in range(3):
        check("stillmadectl", "gc", "--keep-results=0", "--keep-uploads=0")
    assert not list((DATA / "blocks/trees-v1").iterdir())
    for mark in DATA.glob("cache/layers/*/whole.json"):
        mark.unlink()
    restart()
    run(None)


def measure():
    with ThreadingHTTPServer(("127.0.0.1", 0), NearMirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        main, security = f"{address}/mirror", f"{address}/security_mirror"
        suites = (f"{main} trixie", f"{main} trixie-updates", f"{security} trixie-security")
        sources = (f"deb {suite} main\n" for suite in suites)
        write(PEER, {"sources.list": "".join(sources)})
        settings = f'packages = {{ mirror = "{main}", security_mirror = "{security}" }}'
        with replaced("/etc/stillmade/worker.toml", settings.encode()):
            restart()
            yield from rows()
        restart()
        server.shutdown()


def rows():
    debs = statement(run(PACKAGES))["predicate"]["layer"]["packages"]
    for name, packages in {"layer-warm": PACKAGES, "layer-warm-small": ["qrencode"]}.items():
        on_layer, without = [], []
        for _ in range(WARM_UP_ROUNDS + WARM_ROUNDS):
            on_layer.append(timed_from_idle(run, packages))
            without.append(timed_from_idle(run, None))
        yield comparison(name, on_layer[WARM_UP_ROUNDS:], without[WARM_UP_ROUNDS:], 1.2)

    apt("update")
    apt("install", "--download-only", *PACKAGES)
    ours, peer = [], []
    for _ in range(COLD_ROUNDS):
        forget_layers()
        ours.append(timed_from_idle(run, PACKAGES))
        peer.append(apt("install", *PACKAGES))
    mib = sum(it["bytes"] for it in debs) >> 20
    yield comparison("layer-cold", ours, peer, 0.5, packages=len(debs), downloadMiB=mib)
