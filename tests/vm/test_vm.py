"""The programs in vm/, as a person uses them."""

import base64
import hashlib
import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from rig import ENGINE, soak

VM = Path(__file__).resolve().parents[2] / "vm"
# It leaks if it has an argument. One block would not do, since a stale pointer can hide it.
OPTIONAL_LEAK = """#include <stdlib.h>
int main(int count, char **arguments) {
    for (int round = 0; round < 100; round++) {
        void *volatile block = malloc(24);
        if (count == 1) free(block);
    }
}
"""
# The shared pages lie in no order in the guest's memory, so they need more mappings than a host
# allows by default. The private pages are copied on write.
LARGE_FORK = """import mmap, os, random
def scattered(mib, flags):
    words = memoryview(mmap.mmap(-1, mib << 20, flags)).cast("Q")
    places = list(range(0, len(words), mmap.PAGESIZE // 8))
    random.Random(0).shuffle(places)
    for place in places:
        words[place] = place + 1
    return words, places
shared, _ = scattered(320, mmap.MAP_SHARED)
private, places = scattered(704, mmap.MAP_PRIVATE)
child = os.fork()
mine = set(places[:5000] if child else places[2500:7500])
for place in mine:
    private[place] += os.getpid()
for words, changed in (private, mine), (shared, ()):
    for place in range(0, len(words), mmap.PAGESIZE // 8):
        assert words[place] == place + 1 + os.getpid() * (place in changed), place
if child:
    print("child:", os.waitstatus_to_exitcode(os.wait()[1]))
"""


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

    def test_a_process_touches_a_gibibyte_in_no_order_and_forks(self):
        done = self.bare("--timeout", "300", "--", "python3", "-c", LARGE_FORK)
        self.assertEqual((done.returncode, done.stdout), (0, b"child: 0\n"), done.stderr)

    def test_the_demo_leaves_the_library_and_its_receipt(self):
        done = subprocess.run([VM / "demo", "--out", self.folder], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("0 tests failed out of 19", done.stderr)
        self.assertIn(r'"text": "{\n\t\"made\":\t\"still\"\n}"', done.stdout)
        library = (self.folder / "libcjson.so.1.7.18").read_bytes()
        envelope = json.loads((self.folder / "receipt.json").read_text())
        (subject,) = json.loads(base64.b64decode(envelope["payload"]))["subject"]
        self.assertEqual(library[:4], b"\x7fELF")
        self.assertEqual(subject["digest"]["sha256"], hashlib.sha256(library).hexdigest())

    @soak
    def test_a_job_builds_and_runs_a_program_with_addresssanitizer(self):
        """The sanitizers do not start under user-mode Linux, so this needs Debian's kernel."""
        (self.folder / "leak.c").write_text(OPTIONAL_LEAK)
        job = "cc -fsanitize=address /app/leak.c -o leak && ./leak && ! ./leak now"
        command = ["stillmadectl", "exec", "--file", "leak.c", "--", "sh", "-c", job]
        options = ["--engine", "tcg", "--share", self.folder, "--timeout", "1800"]
        done = subprocess.run([VM / "run", *options, "--", *command], capture_output=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn(b"LeakSanitizer: detected memory leaks", done.stdout + done.stderr)

    @soak
    def test_the_lasting_vm_keeps_its_records_and_brings_its_socket_to_the_host(self):
        environment = os.environ | {"STILLMADE_VM": str(self.folder / "vm")}

        def run(*command, status=0):
            done = subprocess.run(command, capture_output=True, text=True, env=environment)
            self.assertEqual(done.returncode, status, done.stderr)
            return done.stdout

        self.addCleanup(run, VM / "down", "--delete")
        up, ctl = (
            [VM / "up", *["--engine", ENGINE] * bool(ENGINE)],
            VM.parent / "target/release/stillmadectl",
        )
        environment["STILLMADE_SOCKET"] = run(*up).strip()
        (given := self.folder / "given").write_bytes(os.urandom(20 << 20))
        options = ("--file", given, "--output=copy", "--out", self.folder)
        job = json.loads(run(ctl, "--json", "exec", *options, "--", "cp", "/app/given", "copy"))
        self.assertTrue((self.folder / "copy").read_bytes() == given.read_bytes())
        self.assertEqual(run(VM / "shell", "--", "echo", "'$HOME' é"), "'$HOME' é\n")
        run(VM / "shell", "--", "grep", "-Ew", "hostfs|9p", "/proc/mounts", status=1)
        run(VM / "shell", "--", "mount", "--types=hostfs", "none", "/mnt/share", status=32)

        run(VM / "down")
        run(VM / "shell", status=125)
        run(ctl, "status", status=3)
        run(*up)
        self.assertIn(job["execution"], run(ctl, "jobs"))
        run(ctl, "receipt", "verify", self.folder / "receipt.json")
