"""CMake builds, from a Git folder or bundle to checked artifacts."""

import base64
import ctypes
import hashlib
import os
import zlib

from builds import project
from worker import (
    DATA,
    SHARE,
    base_runtime,
    call,
    ctl,
    ctl_json,
    git,
    refusal,
    replaced,
    repository,
    result,
    seal,
    statement,
    verdict,
    write,
)


def test_cjson_builds_and_works(tmp_path):
    commit, library = git(SHARE / "cjson", "rev-parse", "HEAD"), "libcjson.so.1.7.18"
    options = ["--commit", commit, "--artifact", library, "--out", tmp_path]
    # The vm suite runs cJSON's own tests, which take most of its build.
    status, ended = ctl_json("build", SHARE / "cjson", "-DENABLE_CJSON_TEST=OFF", *options)
    assert status == 0, ended["failure"]

    version = ctypes.CDLL(str(tmp_path / library)).cJSON_Version
    version.restype = ctypes.c_char_p
    assert version() == b"1.7.18"

    predicate = statement(ended)["predicate"]
    pinned = hashlib.sha256((SHARE / "cjson/CMakeLists.txt").read_bytes()).hexdigest()
    assert (predicate["claim"], predicate["source"]["commit"]) == ("build", commit)
    assert (predicate["runtime"], predicate["buildFile"]["sha256"]) == (base_runtime(), pinned)
    assert ["cmake" in " ".join(command) for command in predicate["commands"]] == [True, True]
    assert predicate["commands"][1][-2:] == ["--parallel", "2"]
    assert predicate["limits"] == {
        "cpuPercent": 150,
        "memoryBytes": 1536 << 20,
        "swapBytes": 0,
        "tasks": 128,
        "scratchBytes": 512 << 20,
        "scratchInodes": 65536,
        "wallSeconds": 1200,
    }
    verified = ctl("receipt", "verify", tmp_path / "receipt.json", "--outputs", tmp_path)
    assert verified.returncode == 0 and commit in verified.stdout


def test_the_commit_subdir_definitions_and_targets_are_the_ones_asked_for(tmp_path):
    body = """file(READ ../word WORD)
file(WRITE ${CMAKE_BINARY_DIR}/said "${WORD} ${TEXT} ${CMAKE_BUILD_TYPE}")
add_custom_target(wanted COMMAND cp said out)
add_custom_target(unwanted ALL COMMAND false)"""
    source = repository(tmp_path / "é source", {"a b/CMakeLists.txt": project(body), "word": "old"})
    git(source, "tag", "v1")
    git(write(source, {"word": "new"}), "commit", "--quiet", "--all", "--message", "Change it")
    git(source, "bundle", "create", tmp_path / "all.bundle", "--all")
    write(source, {"word": "uncommitted"})
    options = ["--subdir", "./a b/", "-D", "TEXT=$HOME %n=é", "-DCMAKE_BUILD_TYPE:STRING=Debug"]
    options += ["--target", "wanted", "--artifact", "out", "--out", tmp_path / "out"]
    for chosen, word in [([source], "new"), ([tmp_path / "all.bundle", "--commit", "v1"], "old")]:
        done = ctl("build", *chosen, *options)
        assert done.returncode == 0, done.stderr
        assert (tmp_path / "out/out").read_text() == f"{word} $HOME %n=é Debug"
        assert "==> configure" in done.stderr


def test_a_build_changes_only_its_own_view_of_the_source(tmp_path):
    script = """#!/bin/sh -e
test "$(cat link)" = sealed; test ! -x folder/file
if touch /src/new || chmod +x /src/folder/file; then exit 1; fi
echo changed > folder/file; chmod +x folder/file; mv folder moved; rm link
test "$(cat /src/folder/file)" = sealed
touch /work/build/out"""
    body = "execute_process(COMMAND ./change WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})"
    write(tmp_path, {"change": script, "folder/file": "sealed"})
    (tmp_path / "change").chmod(0o755)
    (tmp_path / "link").symlink_to("folder/file")
    repository(tmp_path, {"CMakeLists.txt": project(body)})
    for _ in ("first", "from the same staged copy"):
        done = ctl("build", tmp_path, "--artifact", "out", "--refresh")
        assert done.returncode == 0, done.stderr


def test_a_source_of_many_files_arrives_whole(tmp_path):
    files = {f"d{n % 7}/e{n % 3}/{n}.txt": str(n) for n in range(1000)}
    body = 'execute_process(COMMAND sh -c "cat /src/d*/*/* | wc -c > /work/build/out")'
    source = repository(tmp_path / "source", {**files, "CMakeLists.txt": project(body)})
    assert ctl("build", source, "--artifact", "out", "--out", tmp_path).returncode == 0
    assert int((tmp_path / "out").read_text()) == sum(map(len, files.values()))


def test_a_compile_error_returns_the_compilers_message(tmp_path):
    files = {"CMakeLists.txt": project("add_executable(a a.c)", "C"), "a.c": "\nint x = nope;\n"}
    source = repository(tmp_path / "source", files)
    status, ended = ctl_json("build", source, "--artifact", "a", "--out", tmp_path / "out")
    assert (status, ended["failure"]["stage"]) == (1, "compile")
    assert "a.c:2:9: error: ‘nope’ undeclared" in ended["failure"]["message"]
    assert os.listdir(tmp_path / "out") == ["receipt.json"]


def test_other_failures_name_their_stage_and_cause(tmp_path):
    failing = "enable_testing()\nadd_test(NAME broken COMMAND false)"
    for index, (body, options, stage, words) in enumerate(
        [
            ("find_package(Nope REQUIRED)", [], "configure", "FindNope.cmake"),
            ("", ["--target", "nope"], "compile", "unknown target 'nope'"),
            (failing, ["--test"], "test", "broken (Failed)"),
            ("", ["--test"], "test", "No tests were found"),
            ("", [], "capture", '"out" does not exist'),
        ]
    ):
        source = repository(tmp_path / str(index), {"CMakeLists.txt": project(body)})
        status, ended = ctl_json("build", source, "--artifact", "out", *options)
        assert (status, ended["failure"]["stage"]) == (1, stage)
        assert words in ended["failure"]["message"]


def test_only_ninjas_unknown_target_is_blamed_on_the_option(tmp_path):
    lists = project("add_executable(a a.c)", "C")
    files = {"CMakeLists.txt": lists, "a.c": "#error unknown target\n"}
    build = ["build", repository(tmp_path / "source", files), "--artifact", "a"]
    misspelt, broken = ctl(*build, "--target", "b"), ctl(*build)
    assert (misspelt.returncode, broken.returncode) == (1, 1)
    assert "#error unknown target" in broken.stderr
    assert "each --target" in misspelt.stderr and "each --target" not in broken.stderr


def test_what_cannot_be_built_is_refused_with_advice(tmp_path):
    nested = repository(tmp_path, {"build/cmake/CMakeLists.txt": project("")})
    for arguments, words in [
        ([nested, "--subdir", "build"], '["build/cmake"]'),
        ([SHARE / "libinih", "--system", "cmake"], 'no "CMakeLists.txt"'),
        ([nested, "--commit", "nope"], "nope"),
        ([nested, "--subdir", "build/cmake", "--target=--help"], "not a name"),
        ([nested / "build/cmake/CMakeLists.txt"], "bundle"),
        (["https://example.invalid/a.git"], "is not among this worker's hosts"),
    ]:
        status, error = ctl_json("build", *arguments, "--artifact", "out")
        assert status == 2 and words in error["message"], error


def test_a_blob_that_does_not_match_its_hash_is_refused_by_path(tmp_path):
    path = "src/é main.c"
    source = repository(tmp_path / "source", {"CMakeLists.txt": project(""), path: "honest"})
    blob = git(source, "rev-parse", f"HEAD:{path}")
    stored = source / ".git/objects" / blob[:2] / blob[2:]
    stored.write_bytes(zlib.compress(b"blob 6\0forged"))
    trees = sorted((DATA / "blocks/trees-v1").iterdir())

    status, error = ctl_json("build", source, "--artifact", "out")
    assert (status, error["parameters"]["path"]) == (2, path) and path in error["message"]

    # The broker does not rely on its client: Git packs the forged bytes without looking.
    git(source, "bundle", "create", tmp_path / "forged.bundle", "HEAD")
    bundle = base64.b64encode((tmp_path / "forged.bundle").read_bytes()).decode()
    error = refusal(call, "SealSource", bundle=call("PutBlob", base64=bundle)["blob"])
    assert (error.name, error.parameters["cause"]) == ("SourceRefused", "hash-mismatch")
    assert error.parameters["path"] == path
    assert sorted((DATA / "blocks/trees-v1").iterdir()) == trees


def test_a_sealed_source_is_checked_again_before_it_is_built(tmp_path):
    marker = os.urandom(8).hex()
    source = seal(repository(tmp_path, {"CMakeLists.txt": project(""), "a.c": marker}))
    build = {"source": source, "artifacts": ["a"]}
    trees = (DATA / "blocks/trees-v1").glob("*.bytes")
    (stored,) = [path for path in trees if marker.encode() in path.read_bytes()]
    with replaced(stored, stored.read_bytes().replace(b"NONE", b"CXX ")):
        assert "CMakeLists.txt" in refusal(call, "Submit", build=build).parameters["reason"]
    # The broker reads only the build files, so this one is left to the supervisor.
    with replaced(stored, stored.read_bytes().replace(marker.encode(), b"x" * len(marker))):
        ended = result(call("Submit", build=build)["execution"])
    assert (verdict(ended), ended["stdout"]["length"]) == (("faulted", "storage-fault"), 0)
    assert "a.c" in ended["failure"]["message"]
