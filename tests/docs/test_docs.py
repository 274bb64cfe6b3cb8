"""What the docs say of the checkout is true of it."""

import json
import re
import subprocess
import tomllib
import unittest

from rig import CHECKOUT
from stillmade_vm import images

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def output(*command):
    return subprocess.check_output(command, cwd=CHECKOUT, text=True)


def section(page, heading):
    text = (CHECKOUT / "docs" / page).read_text()
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def rows(text):
    return [line.split(" | ") for line in text.splitlines() if line.startswith("| ")]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


class DocsTest(unittest.TestCase):
    def assert_defined(self, reference):
        path, _, name = reference.partition("::")
        self.assertTrue((CHECKOUT / path).exists(), reference)
        if name:
            text = (CHECKOUT / path).read_text()
            self.assertTrue(re.search(rf"(def|fn) {name.partition('[')[0]}\(", text), reference)

    def test_each_link_leads_somewhere_and_the_index_to_every_page(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), f"{page.name}: {path}")
                self.assertTrue(not anchor or anchor in anchors(target), f"{page.name}: {anchor}")
        index = CHECKOUT / "docs/README.md"
        self.assertIn("(docs/README.md)", (CHECKOUT / "README.md").read_text())
        listed = re.findall(r"^\| \[.*?\]\((.*?)\)", index.read_text(), re.M)
        self.assertCountEqual(listed, [it.name for it in CHECKOUT.glob("docs/*.md") if it != index])

    def test_each_command_and_option_exists(self):
        images.package()
        blocks = re.findall(
            r"^```sh\n(.*?)^```", "".join(it.read_text() for it in PAGES), re.M | re.S
        )
        calls = re.findall(r"stillmadectl ([^|#()\n]*)", "".join(blocks).replace("\\\n", ""))
        self.assertGreater(len(calls), 50)
        for call in calls:
            words, command = call.partition(" -- ")[0].split(), ["target/release/stillmadectl"]
            usage = output(*command, "--help")
            for word in (it for it in words if it != "--json"):
                if not re.search(rf"^  {re.escape(word)}  ", usage.partition("Commands:")[2], re.M):
                    break
                usage = output(*(command := [*command, word]), "--help")
            self.assertNotRegex(usage, r"Usage: .*<COMMAND>\n", call)
            for option in (it.partition("=")[0] for it in words if it.startswith("-")):
                self.assertRegex(usage, rf" {option}\b", call)

    def test_the_contracts_name_code_and_tests_that_exist(self):
        table = rows((CHECKOUT / "docs/contracts.md").read_text())
        references = [it for row in table if len(row) == 3 for it in quoted(row[1] + row[2])]
        self.assertGreater(len(references), 200)
        for reference in references:
            self.assert_defined(reference)

    def test_each_security_promise_names_code_and_tests_that_exist(self):
        promises = (CHECKOUT / "docs/security.md").read_text().split("## What is not promised")[0]
        table = [row for row in rows(promises) if row[0] != "| Promise"]
        self.assertGreater(len(table), 50)
        for promise, code, tests in table:
            self.assertTrue(quoted(code) and quoted(tests), promise)
            for path in quoted(code):
                self.assert_defined(path)
            for test in quoted(tests):
                self.assertTrue(list(CHECKOUT.glob(f"tests/{test}.*")), test)

    def test_each_crate_that_runs_as_root_is_listed(self):
        tree = ["cargo", "tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none"]
        linked = re.findall(r"^\S+", output(*tree, "--package=stillmade-supervisor"), re.M)
        table = rows(section("security.md", "Crates that run as root"))
        self.assertEqual({it for row in table for it in quoted(row[0] + row[-1])}, set(linked))

    def test_each_crate_uses_only_lower_layers(self):
        table = rows(section("architecture.md", "Code").partition("| Layer |")[2])
        layers = {name: int(row[0][2:]) for row in table for name in quoted(row[1])}
        metadata = json.loads(output("cargo", "metadata", "--no-deps", "--format-version=1"))
        for crate in metadata["packages"]:
            own = layers[crate["manifest_path"].split("/")[-2]]
            for used in (it["path"] for it in crate["dependencies"] if "path" in it):
                self.assertLess(layers[used.split("/")[-1]], own, crate["name"])

    def test_each_guard_is_still_in_its_file_and_has_its_test(self):
        table = tomllib.loads((CHECKOUT / "tests/breakage/guards.toml").read_text())
        for file, guards in table.items():
            for text, _, test in guards:
                self.assertTrue(text in (CHECKOUT / file).read_text(), f"{file}: {text}")
                self.assert_defined(f"tests/{test}")
