"""Sets the desktop suite up: a worker VM, and a Node program outside the checkout."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from rig import CHECKOUT, LIMIT_SECONDS, TESTS, debian_sources, prepare
from stillmade_vm import cache, host, images, lasting

HERE, CLIENT = Path(__file__).parent, CHECKOUT / "protocol/clients/node"
FIXTURE = sorted(HERE.glob("natron/*"), key=str)
# As root would write it for a real release.
RECIPE = """format = 1
extends = "natron"

[[data]]
name = "natron"
url = "{url}"
sha256 = "{sha256}"
path = "/opt/natron"
licence = "a fixture"
unpack = true
"""


def natron_recipes():
    """A folder with a recipe that seals the fixture, laid out as Natron's own archive is."""
    files = [it for it in FIXTURE if it.is_file()]

    def pack(folder):
        top = folder / "Natron-fixture-no-installer"
        for path in ("Plugins/OFX/Natron", "Resources/OpenColorIO-Configs/blender"):
            (top / path).mkdir(parents=True)
        (top / path / "config.ocio").touch()
        for file in files:
            shutil.copy(file, top)
        prepare("tar", "-C", folder, "-cJf", folder / "natron.tar.xz", top.name)

    folder = cache.entry("natron-fixture", files, "packing the Natron fixture", pack)
    archive = folder / "natron.tar.xz"
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    (folder / "natron.toml").write_text(RECIPE.format(url=archive.as_uri(), sha256=digest))
    return folder


def gather():
    host.require({"ffmpeg": "ffprobe", "xz-utils": "xz"})
    images.runtime("media")
    images.runtime("natron", natron_recipes())


def install_program(folder):
    folder.mkdir(exist_ok=True)
    prepare("npm", "pack", "--silent", "--pack-destination", folder, CLIENT)
    (folder / "package.json").write_text('{"type": "module"}')
    prepare("npm", "install", "--offline", "--prefix", folder, *folder.glob("*.tgz"))
    for file in (*HERE.glob("*.js"), *HERE.glob("*.ts")):
        shutil.copy(file, folder)


def start_worker(folder, engine):
    lasting.up(engine, upgrade=False)
    lasting.ensure_runtime(lasting.folder(), "media")
    lasting.ensure_runtime(lasting.folder(), "natron", natron_recipes())
    debian_sources(folder, ["libinih"])
    files = (folder / "libinih", TESTS / "support", HERE / "serve_library.py")
    copy = ["scp", "-qrF", "ssh_config", *files, "worker:/var/tmp"]
    subprocess.run(copy, cwd=lasting.folder(), check=True, timeout=300)


def run_tests(program, name):
    select = [f"--test-name-pattern={name}"] * bool(name)
    files = sorted(it.name for it in program.glob("*.test.js"))
    command = ["node", "--test", "--test-concurrency=1", "--test-reporter=spec", *select, *files]
    environment = os.environ | {
        "STILLMADE_CHECKOUT": str(CHECKOUT),
        "STILLMADE_SOCKET": str(lasting.folder() / "worker.sock"),
    }
    return subprocess.call(command, cwd=program, env=environment, timeout=LIMIT_SECONDS)


def run(options):
    gather()
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        os.environ["STILLMADE_VM"] = str(folder / "vm")
        install_program(folder / "program")
        try:
            start_worker(folder, options.engine)
            return run_tests(folder / "program", options.k)
        finally:
            lasting.down(delete=True)
            del os.environ["STILLMADE_VM"]
