"""Data dependencies, archives, preflight, edits and the limits of a tree."""

import hashlib
import io
import json
import os
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest

from builds import (
    built,
    failure,
    git_tree,
    lacks,
    predicate,
    project,
    refused,
    sealed,
    sha256,
    stored_tree,
    writing,
)
from forge import fetch, head
from worker import SHARE, check, ctl, git, main_pid, repository, restart, verdict, write

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"
RESOURCES = {"LICENSE": "CC0", "luts/config.ocio": "é", "luts/deep/a b.spi": "1\r\n"}


def test_data_brings_whole_trees_with_their_notices_and_nothing_else(forge, tmp_path):
    data = forge.new(RESOURCES | {"other/large": os.urandom(500_000), "tool.sh": ""})
    (data / "other/link").symlink_to("/etc/passwd")
    git(data, "add", "--all")
    git(data, "commit", "--quiet", "--message", "Add a link that is not selected")
    options = ["--tree", "luts/", "--folder", "share/ocio", "--variable", "OCIO"]
    options += ["--path", "luts/config.ocio"]
    fetched, local = (sealed(it, *options, command="data") for it in (forge.url(data), data))
    whole = git_tree(data)
    assert stored_tree(fetched["tree"]) == {path: whole[path] for path in RESOURCES}
    assert local["tree"] == fetched["tree"] and forge.sent < 100_000

    source = repository(tmp_path / "source", writing('echo "$OCIO"; cat "$OCIO"'))
    options = [source, "--data", fetched["source"], "--artifact", "out", "--out", tmp_path]
    ended = built(*options, "--data-file", "share/ocio/luts/deep")
    assert (tmp_path / "out").read_text() == "/app/share/ocio/luts/config.ocio\né"
    assert [it["commit"] for it in predicate(ended)["data"]] == [head(data)]
    assert lacks(failure(*options, "--data-file", "share/nope")) == [("dataFile", "share/nope")]
    assert "could clash" in refused("build", *options, "--data", local["source"])["message"]
    assert "as data" in refused("build", fetched["source"], "--install")["message"]

    selection = {"trees": ["other/large"], "folder": "a"}
    ended = fetch(forge.url(data), data=selection, maxBytes=100_000)
    assert verdict(ended) == ("failed", "fetch-limit")


@pytest.mark.parametrize(
    "name, words",
    [
        ("executable", "is executable"),
        ("link", "is a link"),
        ("submodule", "is a submodule"),
        ("id_rsa", "named like a key"),
        ("elf", "ELF"),
        ("pointer", "LFS"),
    ],
)
def test_what_is_not_data_is_refused_by_path(forge, name, words):
    files = {"luts/elf": b"\x7fELF", "luts/pointer": POINTER}
    data, path = forge.new(RESOURCES), f"luts/{name}"
    mode = {"executable": "100755", "link": "120000", "submodule": "160000"}.get(name, "100644")
    blob = git(write(data, {"loose": files.get(path, "deep")}), "hash-object", "-w", "loose")
    git(data, "update-index", "--add", "--cacheinfo", f"{mode},{blob},{path}")
    git(data, "commit", "--quiet", "--message", "Add it")
    found = fetch(forge.url(data), data={"trees": ["luts"], "folder": "a"})["failure"]
    assert (found["cause"], found["path"]) == ("not-data", path) and words in found["message"]


def test_data_needs_a_notice_an_existing_tree_and_a_harmless_variable(tmp_path):
    command = ["source", "data", repository(tmp_path, {"luts/a": ""}), "--folder", "a", "--tree"]
    for options, words in [
        (["luts"], "no licence file"),
        (["nope"], "not among the files"),
        (["luts", "--variable", "LD_PRELOAD"], "data.variable"),
    ]:
        assert words in refused(*command, *options)["message"]
    (write(tmp_path, {"COPYING": "CC0"}) / "COPYING").chmod(0o755)
    git(tmp_path, "add", "--all")
    git(tmp_path, "commit", "--quiet", "--message", "Add a licence")
    tree = sealed(*command[2:], "luts", command="data")["tree"]
    assert stored_tree(tree)["COPYING"] == ("100644", b"CC0")


def test_an_lfs_pointer_is_a_named_requirement(tmp_path):
    body = 'message(FATAL_ERROR "cannot decode art/logo.png")'
    source = repository(tmp_path, {"CMakeLists.txt": project(body), "art/logo.png": POINTER})
    assert lacks(sealed(source)) == [("lfsObject", "art/logo.png")]
    assert failure(source, "--install")["cause"] == "missing-lfs-object"


@pytest.mark.parametrize("form", ["tar", "tar.gz", "zip"])
def test_an_archive_is_a_preview_until_a_commit_backs_it(tmp_path, form):
    attributes = "hidden export-ignore\nversion export-subst\n*.bat text eol=crlf\n"
    files = {".gitattributes": attributes, "hidden": "whole", "version": "$Format:%H$"}
    source = repository(tmp_path / "source", writing("cat hidden") | files | {"é a.bat": "a\n"})
    archive = tmp_path / "no ending"
    git(source, "archive", f"--format={form}", "--prefix=name-1.0/", "--output", archive, "HEAD")
    report = sealed(archive, command="preflight")
    assert (report["commit"], lacks(report)[0][0]) == (None, "gitTree")
    assert [it["path"] for it in report["inspected"]] == ["CMakeLists.txt"]
    assert refused("build", archive, "--install")["parameters"]["cause"] == "preview-only"
    assert stored_tree(sealed(archive, "--backed-by", source)["tree"]) == git_tree(source)

    git(write(source, {"make.sh": "other"}), "commit", "--quiet", "--all", "--message", "Change")
    error = refused("build", archive, "--backed-by", source, "--install")["parameters"]
    assert (error["cause"], error["path"]) == ("not-backed", "make.sh")


def test_an_archive_cannot_leave_its_tree_or_enter_git(tmp_path):
    for members, cause in [
        ({"../out": None}, "bad-path"),
        ({"a": None, ".GIT/config": None}, "bad-path"),
        ({"a": None, "x": "a", "x/config": None}, "bad-path"),
    ]:
        with tarfile.open(tmp_path / "a.tar", "w") as archive:
            for name, target in members.items():
                member = tarfile.TarInfo(name)
                if target:
                    member.type, member.linkname = tarfile.SYMTYPE, target
                archive.addfile(member, io.BytesIO())
        error = refused("source", "preflight", tmp_path / "a.tar")
        assert error["parameters"]["cause"] == cause, error


def test_links_that_leave_the_tree_are_left_out_by_every_route(forge, tmp_path):
    def add_links(folder, links):
        for path, target in links.items():
            (folder / path).symlink_to(target)
        git(folder, "add", *links)
        git(folder, "commit", "--quiet", "--message", "Add links")

    script = "test ! -L app/INSTALL; test ! -L app/through; cat app/near"
    files = writing(script) | {"shared": "beside the subfolder"}
    files["app/CMakeLists.txt"] = files.pop("CMakeLists.txt")
    source = forge.new(files)
    outside = {"app/INSTALL": "/usr/share/automake-1.16/INSTALL", "app/through": "INSTALL"}
    add_links(source, outside | {"app/near": "../shared"})
    git(source, "bundle", "create", "--quiet", tmp_path / "bundle", "HEAD")
    git(source, "archive", "--output", tmp_path / "a.zip", "HEAD")

    for route in (source, tmp_path / "bundle", forge.url(source)):
        found = sealed(route)
        assert set(stored_tree(found["tree"])) == {*files, "app/near"}
        assert lacks(found) == [("link", path) for path in outside]
    options = ["--backed-by", source, "--subdir", "app", "--artifact", "out"]
    ended = built(tmp_path / "a.zip", *options)
    assert ended["report"]["probeReasons"] == []

    # In a submodule, a link may lead into the repository around it, but no further.
    library = forge.new({"a": ""})
    add_links(library, {"up": "../top", "out": "../../top"})
    found = sealed(forge.url(forge.new({"top": ""}, links={"lib": (forge.url(library), library)})))
    assert "lib/up" in stored_tree(found["tree"]) and lacks(found) == [("link", "lib/out")]


def preflight(source, *options):
    report = sealed(source, *options, command="preflight")
    fixed = (report["installable"], report["execution"], report["inventoryComplete"])
    assert fixed == (False, "not-run", False) and report["supportGates"] and report["nextActions"]
    return report


def test_preflight_cites_real_projects_by_blob_hash_and_line():
    for name, route, kind, clue in [
        ("meshoptimizer", "tryBrowser", "browserCandidates", "emscripten"),
        ("qt5ct", "tryNative", "nativeRequirements", "qt5"),
    ]:
        report = preflight(SHARE / name)
        found = next(it for it in report[kind] if it["name"] == clue)
        file, content = found["file"], (SHARE / name / found["file"]["path"]).read_bytes()
        assert file["blob"] == git(SHARE / name, "rev-parse", f"HEAD:{file['path']}")
        assert file["sha256"] == sha256(content) and report["route"] == route
        assert found["text"].strip() in content.decode().splitlines()[found["line"] - 1]
        assert report["licences"][0]["path"] in ("LICENSE.md", "COPYING")
    assert "Native requirements\n  qt5" in ctl("source", "preflight", SHARE / "qt5ct").stdout


def test_archives_from_macos_and_windows_are_read_like_others(tmp_path):
    for names in (["._p", "p/._a", "p/CMakeLists.txt"], ["p\\a", "p\\CMakeLists.txt"]):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for name in names:
                archive.writestr(name, "find_package(Qt5)")
        assert preflight(tmp_path / "a.zip")["route"] == "tryNative"


def test_preflight_reads_only_the_root_and_within_its_bounds(forge):
    files = {
        "CMakeLists.txt": project("# Qt5\n#[[\nQt5\n]]\nadd_subdirectory(examples/wasm)", "CXX"),
        "examples/web/package.json": '{"dependencies": {"vite": "5"}}',
        "examples/CMakeLists.txt": "\ufeffproject(a)\r\nfind_package(Qt5)\r\n",
        "Makefile": "emcc\n" + " " * (128 << 10),
    }
    files |= {f"{n}.pro": "" for n in range(7)}
    source = forge.new(files, links={"lib": ("../absent", forge.new({"a": ""}))})
    report = preflight(forge.url(source))
    assert (report["route"], len(report["inspected"])) == ("inspectFurther", 6)
    assert "Makefile" in report["skipped"] and lacks(report) == [("submodule", "lib")]
    (clue,) = preflight(source, "--subdir", "examples")["nativeRequirements"]
    assert (clue["name"], clue["line"]) == ("qt5", 2)
    assert "no folder" in refused("source", "preflight", source, "--subdir", "nope")["message"]


def test_edits_reach_the_build_and_the_receipt_keeps_all_three_identities(tmp_path):
    text = "un été\r\ntwice twice\r\n"
    source = repository(tmp_path / "source", writing("cat 'a é'") | {"a é": text})
    edit = {"path": "a é", "sha256": sha256(text), "find": "été", "replace": "$1 hiver"}
    file, original = tmp_path / "edits.json", sealed(source)
    file.write_text("\ufeff" + json.dumps([edit], indent=1).replace("\n", "\r\n"))
    ended = built(source, "--edits", file, "--artifact", "out", "--out", tmp_path)
    derived = text.replace("été", "$1 hiver")
    assert (tmp_path / "out").read_bytes() == derived.encode()
    said = predicate(ended)["source"]
    canonical = json.dumps([edit], sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert said["tree"] != original["tree"] and said["edits"] == {
        "original": original["source"],
        "originalTree": original["tree"],
        "patch": sha256(canonical),
        "files": [{"path": "a é", "original": sha256(text), "derived": sha256(derived)}],
    }
    for edits, cause in [
        ([edit | {"sha256": sha256("")}], "edit-stale"),
        ([edit | {"find": "twice"}], "edit-ambiguous"),
        ([edit, edit | {"find": "un é"}], "edit-ambiguous"),
        ([edit | {"find": "été\n"}], "edit-unmatched"),
        ([edit | {"path": "nope"}], "edit-unmatched"),
    ]:
        file.write_text(json.dumps(edits))
        assert (
            refused("build", source, "--edits", file, "--install")["parameters"]["cause"] == cause
        )


def write_bundle(file, large_bytes):
    """100,000 small files and three large ones. Git would take minutes over them in this guest."""
    entries = []

    def add(kind, content):
        number, size = {b"commit": 1, b"tree": 2, b"blob": 3}[kind], len(content)
        header = [number << 4 | size & 15]
        for shift in range(4, size.bit_length(), 7):
            header[-1] |= 128
            header.append(size >> shift & 127)
        entries.append(bytes(header) + zlib.compress(content, 1))
        return hashlib.sha1(b"%s %d\0%s" % (kind, size, content)).digest()

    def tree(mode, ids):
        return add(b"tree", b"".join(b"%s %03d\0%s" % (mode, *it) for it in enumerate(ids)))

    folders = [[b"%d %d" % (a, b) for b in range(500)] for a in range(200)]
    folders.append(bytes([n]) * (1 + large_bytes) for n in range(3))
    top = tree(b"40000", [tree(b"100644", [add(b"blob", it) for it in each]) for each in folders])
    people = b"".join(role + b" a <a@invalid> 0 +0000\n" for role in (b"author", b"committer"))
    commit = add(b"commit", b"tree %s\n%s\n" % (top.hex().encode(), people)).hex().encode()
    pack = b"PACK" + struct.pack(">II", 2, len(entries)) + b"".join(entries)
    file.write_bytes(b"# v2 git bundle\n%s HEAD\n\n" % commit + pack + hashlib.sha1(pack).digest())


def test_memory_does_not_grow_with_the_blobs(tmp_path):
    peaks = []
    for large_bytes in (0, 50 << 20):
        write_bundle(tmp_path / "bundle", large_bytes)
        restart()
        assert sealed(tmp_path / "bundle")["files"] == 100_003
        status = Path(f"/proc/{main_pid('broker')}/status").read_text()
        peaks.append(int(status.partition("VmHWM:")[2].split()[0]) >> 10)
    print(f"peak MiB without and with 150 MiB of blobs: {peaks}")
    assert peaks[1] < peaks[0] + 16


def test_a_tree_past_a_limit_is_refused_however_far_it_would_expand(tmp_path):
    source = repository(tmp_path, {"a": bytes(1 << 20), "empty": ""})

    def tree(entries):
        return check("git", "-C", source, "mktree", input="".join(entries)).strip()

    def nest(name, width, depth):
        entry = f"100644 blob {git(source, 'rev-parse', f'HEAD:{name}')}"
        for _ in range(depth):
            entry = "040000 tree " + tree(f"{entry}\t{n}\n" for n in range(width))
        return git(source, "commit-tree", "-m", "A fixture", entry.split()[2])

    for commit, words in [
        (nest("empty", 100, 6), "250000 files"),
        (nest("empty", 1, 66), "64 levels"),
        (nest("a", 100, 2), "4294967296 bytes"),
    ]:
        git(source, "update-ref", "refs/heads/large", commit)
        git(source, "bundle", "create", "--quiet", "bundle", "large")
        assert words in refused("source", "seal", source / "bundle")["message"]
