"""The host's half: checks the packages themselves, and gives each scenario a guest of its own."""

import re
import shutil
import subprocess
import tempfile
import unittest
from functools import cache
from pathlib import Path

from rig import CHECKOUT, ENGINE, in_worker, prepare, pytest, soak, soaking
from stillmade_vm import host, images


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


@cache
def built(kind):
    if kind == "amd64.deb":
        return images.package()
    host.require({"rpm": "rpmbuild"})
    if kind.startswith("arm64"):
        host.require({"crossbuild-essential-arm64": "aarch64-linux-gnu-g++"})
        prepare("rustup", "target", "add", "aarch64-unknown-linux-gnu")
    return Path(output(CHECKOUT / "packaging/build", kind))


class PackagesTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def in_clean_guest(self, test, files, *vm_options, **options):
        def fill(share):
            prepare(CHECKOUT / "vm/debian-source", "cjson", share / "cjson")
            for file in files:
                shutil.copy(file, share)

        command, vm_options = pytest(f"packaging/clean/{test}"), ["--bare", *vm_options]
        self.assertEqual(in_worker(command, ENGINE, fill=fill, vm_options=vm_options, **options), 0)

    def test_the_deb_in_a_clean_guest(self):
        self.in_clean_guest(
            "test_deb.py", [built("amd64.deb"), CHECKOUT / "docs/operations.md"], "--online"
        )

    @soak
    def test_the_rpm_in_a_clean_guest(self):
        def keep(share):
            shutil.copytree(share / "result", self.folder, dirs_exist_ok=True)

        self.in_clean_guest("test_rpm.py", [built("amd64.rpm")], keep=keep)
        self.assert_the_receipt_verifies_on_arm64()

    def assert_the_receipt_verifies_on_arm64(self):
        host.require({"qemu-user": "qemu-aarch64"})
        prepare("dpkg-deb", "--extract", built("arm64.deb"), self.folder / "root")
        ctl = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "root/usr/bin/stillmadectl"]
        version = output("dpkg-deb", "--field", built("arm64.deb"), "Version")
        self.assertEqual(output(*ctl, "--version", cwd=self.folder), f"stillmadectl {version}")
        verify = [*ctl, "receipt", "verify", "receipt.json", "--key=worker.pub", "--outputs=."]
        self.assertIn("(matches)", output(*verify, cwd=self.folder))
        (self.folder / "libcjson.so.1.7.18").write_text("changed")
        self.assertEqual(subprocess.run(verify, cwd=self.folder, capture_output=True).returncode, 1)

    def test_an_upgrade_from_an_earlier_version(self):
        self.in_clean_guest("test_upgrade.py", [built("amd64.deb")])

    def test_an_installed_worker(self):
        self.assertEqual(in_worker(pytest("packaging/worker"), ENGINE), 0)

    @soak
    def test_power_loss_during_an_install(self):
        command = ["python3", "-u", "tests/packaging/power_loss.py"]
        self.assertEqual(in_worker(command, ENGINE, vm_options=["--power-cuts"]), 0)

    def test_the_linters_report_no_error(self):
        host.require({"lintian": "lintian", "rpmlint": "rpmlint"})
        settings = CHECKOUT / "packaging/rpm/rpmlint.toml"
        for architecture in ["amd64", "arm64"] if soaking() else ["amd64"]:
            prepare("lintian", "--fail-on=error", built(f"{architecture}.deb"))
            prepare("rpmlint", "--config", settings, built(f"{architecture}.rpm"))

    def test_every_message_id_has_its_catalog_text(self):
        ids = re.findall(r'"(\w{32})"', (CHECKOUT / "protocol/src/journal.rs").read_text())
        catalog = (CHECKOUT / "packaging/systemd/stillmade-worker.catalog").read_text()
        self.assertCountEqual(re.findall(r"^-- (\w+)\nSubject: ", catalog, re.M), set(ids))
