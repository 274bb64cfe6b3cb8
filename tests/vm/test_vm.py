"""vm/run and vm/demo, as a person uses them."""

import base64
import hashlib
import json
import subprocess
import tempfile
import unittest
from pathlib import Path

VM = Path(__file__).resolve().parents[2] / "vm"


class VmTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="a é, ")))

    def bare(self, *arguments):
        return subprocess.run([VM / "run", "--bare", *arguments], capture_output=True)

    def test_arguments_files_output_and_status_come_back(self):
        (self.folder / "in").write_text("given")
        script = 'cat in > out; printf "%s\\0\\377" "$1"; cat /proc/1/comm >&2; exit 42'
        done = self.bare("--share", self.folder, "--", "sh", "-c", script, "-", "'$HOME' %n\né")
        self.assertEqual(done.stdout, "'$HOME' %n\né".encode() + b"\0\xff")
        self.assertTrue(done.stderr.endswith(b"systemd\n"), done.stderr)
        self.assertEqual((done.returncode, (self.folder / "out").read_text()), (42, "given"))

    def test_a_command_that_never_ends_meets_its_limit(self):
        done = self.bare("--timeout", "1", "--", "sleep", "infinity")
        self.assertEqual(done.returncode, 125, done.stderr)

    def test_the_demo_leaves_the_library_and_its_receipt(self):
        done = subprocess.run([VM / "demo", "--out", self.folder], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("0 tests failed out of 19", done.stderr)
        library = (self.folder / "libcjson.so.1.7.18").read_bytes()
        envelope = json.loads((self.folder / "receipt.json").read_text())
        (subject,) = json.loads(base64.b64decode(envelope["payload"]))["subject"]
        self.assertEqual(library[:4], b"\x7fELF")
        self.assertEqual(subject["digest"]["sha256"], hashlib.sha256(library).hexdigest())
