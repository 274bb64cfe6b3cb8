"""The runtime builder, on the host. The recipes written here are fixtures."""

import base64
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from rig import CHECKOUT, ENGINE, in_worker, soak
from stillmade_vm import archive, images

SMALL = 'format = 1\nsuite = "trixie"\n'
DATA = """[[data]]
name = "colours"
url = "{url}"
sha256 = "{sha256}"
path = "{path}"
licence = "CC0-1.0"
"""


class RecipesTest(unittest.TestCase):
    def setUp(self):
        # This also installs the builder's tools.
        images.runtime("base")
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="a é, ")))
        (self.folder / "colours").write_text("red\n")

    def build(self, text, out="out", umask=0o022):
        (self.folder / "mine.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        command = [
            sys.executable,
            CHECKOUT / "packaging/runtimes/build",
            "mine.toml",
            "--key=key",
            "--out",
            out,
        ]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, umask=umask)

    def data(self, **fields):
        url, digest = (self.folder / "colours").as_uri(), hashlib.sha256(b"red\n").hexdigest()
        return DATA.format(**{"url": url, "sha256": digest, "path": "/opt/é/colours"} | fields)

    @soak
    def test_the_same_packages_give_the_same_image_however_the_recipe_was_saved(self):
        (self.folder / "small.toml").write_text(SMALL + self.data())
        text, releases = 'format = 1\nextends = "small"\npackages = ["hello"]\n', []
        for arguments in [(text,), ("\ufeff# é\n" + text.replace("\n", "\r\n"), "other", 0o077)]:
            done = self.build(*arguments)
            self.assertEqual(done.returncode, 0, done.stderr)
            releases.append(Path(done.stdout.strip()).read_bytes())
        headers, (image, later_image) = zip(*(it.split(b"\n", 1) for it in releases), strict=True)
        manifest, later = (
            json.loads(base64.b64decode(json.loads(it)["payload"])) for it in headers
        )
        self.assertLess(manifest.pop("signedUnixSeconds"), later.pop("signedUnixSeconds"))
        self.assertTrue((manifest, image) == (later, later_image))
        self.assertEqual(manifest["digest"], hashlib.sha256(image).hexdigest())
        self.assertEqual(
            [(it["path"], it["bytes"]) for it in manifest["data"]], [("/opt/é/colours", 4)]
        )

        (hello,) = (it for it in manifest["packages"] if it["name"] == "hello")
        with archive.private_apt("deb") as apt:
            apt.run("apt-get", "download", f"hello={hello['version']}", cwd=self.folder)
        (deb,) = self.folder.glob("hello_*.deb")
        self.assertEqual(hello["sha256"], hashlib.sha256(deb.read_bytes()).hexdigest())

    def test_a_bad_recipe_is_refused_with_its_cause_and_builds_nothing(self):
        for text, status, words in [
            (SMALL + "packages = [", 2, "mine.toml: Invalid value"),
            (SMALL + "pakages = []", 2, "unknown key 'pakages'"),
            (SMALL + 'packages = ["--hook=x"]', 2, "expected a Debian name"),
            (SMALL.encode("utf-16"), 2, "save it as UTF-8"),
            ("format = 2", 2, "`format` must be 1"),
            ('format = 1\nextends = "mine"', 2, "no other recipe 'mine'"),
            (SMALL + self.data(path="/opt/../etc/passwd"), 2, "below /opt"),
            (SMALL + self.data() + 'unpack = "yes"', 2, "data.unpack: expected true or false"),
            (SMALL + self.data(sha256="0" * 64), 1, "not the recipe's"),
        ]:
            done = self.build(text)
            self.assertEqual(done.returncode, status, done.stderr)
            self.assertIn(words, done.stderr)
            self.assertEqual(list(self.folder.glob("out/*")), [])

    @soak
    def test_every_recipe_builds_installs_and_passes_its_probe(self):
        def fill(share):
            for name in ("qt5", "gtk3", "desktop", "desktop-apps", "media"):
                for file in images.runtime(name):
                    shutil.copy(file, share)

        script = """cp *.pem /etc/stillmade/runtime-keys
        for file in *.runtime; do stillmadectl runtime install $file; done
        stillmadectl runtime list"""
        self.assertEqual(in_worker(["sh", "-ec", script], ENGINE, fill=fill), 0)
