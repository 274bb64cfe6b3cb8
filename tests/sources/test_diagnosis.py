"""What a failed build says, and what a successful one is checked for. The projects are fixtures."""

import pytest

from builds import built, cmake_failure, failure, lacks, predicate, project, refused, sealed
from releases import https_source, install, release
from worker import SHARE, call, check, ctl_json, repository, result

LINKED = "add_executable(out a.c)"
DOWNLOAD = """include(FetchContent)
FetchContent_Declare(dep GIT_REPOSITORY https://git.invalid/dep)
FetchContent_MakeAvailable(dep)"""


def one_round(folder, **fields):
    """A single job, to which the worker adds no package and no workaround."""
    build = {"source": sealed(folder)["source"], "artifacts": ["out"], **fields}
    execution = call("Submit", build=build)["execution"]
    return result(execution) | {"execution": execution}


def cmake_round(folder, body, **fields):
    return one_round(repository(folder, {"CMakeLists.txt": project(body)}), **fields)["failure"]


@pytest.mark.parametrize(
    "body, cause, missing",
    [
        ("find_package(PNG REQUIRED)", "missing-package", ("package", "PNG", "libpng-dev")),
        ("find_package(fmt CONFIG REQUIRED)", "missing-package", ("package", "fmt", "libfmt-dev")),
        (
            "find_package(PkgConfig)\npkg_check_modules(A REQUIRED sndfile>=1)",
            "missing-package",
            ("package", "sndfile", "libsndfile1-dev"),
        ),
        ("find_program(A nasm REQUIRED)", "missing-tool", ("tool", "nasm", "nasm")),
        ("add_custom_target(a ALL bison)", "missing-tool", ("tool", "bison", "bison")),
        (
            'add_custom_target(a ALL python3 -c "import yaml")',
            "missing-python-module",
            ("pythonModule", "yaml", "python3-yaml"),
        ),
        (
            "find_program(NASM nasm)\nadd_custom_target(a ALL ${NASM})",
            "missing-tool",
            ("tool", "NASM", "nasm"),
        ),
        (DOWNLOAD, "download-attempt", ("download", "dep")),
        ("find_package(Qt5 REQUIRED Core)", "missing-package", ("package", "Qt5", "qtbase5-dev")),
    ],
)
def test_what_is_missing_is_named(tmp_path, body, cause, missing):
    found = cmake_round(tmp_path, body)
    assert (found["cause"], lacks(found)[0]) == (cause, missing), found
    assert found["stage"] == ("compile" if "custom" in body else "configure")
    assert missing[-1] in found["message"].splitlines()[0]


@pytest.mark.parametrize(
    "body, code, expected",
    [
        ("", "\n#include <zlib.h>", ("compile", "missing-header", "src é/a.c", 2)),
        ("", '#include "../b.h"', ("compile", "compiler-error", "b.h", 3)),
        ("", "int f(); int main() { return f(); }", ("link", "link-error", None, None)),
        ("link_libraries(z)", "int main() {}", ("link", "missing-library", None, None)),
        ("nonsense()", "", ("configure", "configure-error", "src é/CMakeLists.txt", 3)),
    ],
)
def test_a_failure_has_its_stage_file_and_line(tmp_path, body, code, expected):
    files = {"src é/CMakeLists.txt": project(f"{body}\n{LINKED}", "C"), "src é/a.c": code}
    source = repository(tmp_path, files | {"b.h": "\n\nint x = nope;"})
    found = one_round(source, subdir="src é")["failure"]
    assert (found["stage"], found["cause"], found["path"], found["line"]) == expected, found
    assert "missing" not in found["cause"] or lacks(found)[0][2] == "zlib1g-dev"


def test_what_a_test_lacks_is_named(tmp_path):
    body = 'enable_testing()\nadd_test(NAME a COMMAND python3 -c "import yaml")'
    found = cmake_round(tmp_path, body, test=True)
    assert (found["stage"], lacks(found)) == ("test", [("pythonModule", "yaml", "python3-yaml")])


def test_meson_is_diagnosed_too(tmp_path):
    wrap = "[wrap-git]\nurl = https://git.invalid/dep\nrevision = head\n"
    for index, (body, cause, line) in enumerate(
        [
            ("dependency('libpng')", "missing-package", 2),
            ("\nfind_program('flex')", "missing-tool", 3),
            ("subproject('dep')", "download-attempt", 2),
            (
                "dependency('dep', required: false, allow_fallback: true)\nnope",
                "configure-error",
                3,
            ),
            ("", "test-failed", None),
        ]
    ):
        files = {"meson.build": f"project('a')\n{body}\n", "subprojects/dep.wrap": wrap}
        source = repository(tmp_path / str(index), files)
        found = one_round(source, test=True, artifacts=["build.ninja"])["failure"]
        assert (found["cause"], found["line"]) == (cause, line), found


def test_a_project_for_make_is_built_and_diagnosed_with_make(tmp_path):
    body = f"add_custom_target(a ALL $(MAKE) -f /work/src/rules)\n{LINKED}"
    files = {"CMakeLists.txt": project(body, "C"), "rules": "made:\n\ttouch made"}
    source = repository(tmp_path, files | {"a.c": "\n#include <zlib.h>\nint main() {}"})
    found = one_round(source, generator="make")["failure"]
    assert (found["cause"], found["path"], found["line"]) == ("missing-header", "a.c", 2)
    assert built(source, "--artifact", "made")["files"][0]["path"] == "made"


def test_a_submodule_that_was_left_out_is_the_cause(forge):
    files = {"CMakeLists.txt": project("add_subdirectory(deps/lib)")}
    source = forge.new(files, links={"deps/lib": ("../lib", forge.new({"a": ""}))})
    found = failure(source, "--without-submodule", "*", "--install")
    assert (found["cause"], lacks(found)) == ("missing-submodule", [("submodule", "deps/lib")])

    # Its name is part of every path of CMake's own.
    files = {"CMakeLists.txt": project("find_package(Absent REQUIRED)")}
    source = forge.new(files, links={"cmake": ("../lib", forge.new({"a": ""}))})
    assert failure(source, "--without-submodule", "*", "--install")["cause"] == "missing-package"


def test_an_error_is_found_in_a_log_that_was_cut(tmp_path):
    body = f"add_custom_target(noise ALL seq 60000)\n{LINKED}\nadd_dependencies(out noise)"
    code = "".join(f"int f{n}(void) {{ return nope{n}; }}\n" for n in range(1200))
    found = cmake_failure(tmp_path, body, languages="C", files={"a.c": code})
    assert (found["cause"], found["path"]) == ("compiler-error", "a.c")
    assert "undeclared" in found["message"]


def test_a_limit_is_the_cause_and_the_large_profile_is_off_until_enabled(tmp_path, configure):
    fill = (
        "add_custom_target(a ALL fallocate -l 300M a COMMAND dd if=a of=b bs=8M COMMAND touch out)"
    )
    source = repository(tmp_path, {"CMakeLists.txt": project(fill)})
    status, ended = ctl_json("build", source, "--artifact", "out")
    found, again = ended["failure"], ["--resume", ended["execution"], "--large"]
    assert (status, found["stage"], found["cause"]) == (1, "compile", "scratch-limit")
    assert "has not enabled" in refused("build", *again)["message"]
    configure('[slots]\n"linux-large-build-offline/1" = 1')
    assert built(source, "--artifact", "out")["files"][0]["path"] == "out"


def test_a_build_resumes_once_root_has_extended_the_runtime(tmp_path):
    body = f"find_package(PNG REQUIRED)\nlink_libraries(PNG::PNG)\n{LINKED}\ninstall(TARGETS out)"
    code = "#include <png.h>\nint main() { return !png_access_version_number(); }"
    source = repository(tmp_path, {"CMakeLists.txt": project(body, "C"), "a.c": code})
    ended = one_round(source, install=True)
    assert "libpng-dev" in ended["failure"]["message"]
    resume = ["--resume", ended["execution"]]
    check("rm", "-r", source / ".git")

    check("cp", SHARE / "with-png.pem", "/etc/stillmade/runtime-keys")
    check("stillmadectl", "runtime", "install", SHARE / "with-png-amd64.runtime")
    report = built(*resume, "--runtime", "with-png")["report"]
    assert {"kind": "package", "name": "PNG", "found": True} in report["features"]
    assert report["checked"] and "libpng16.so.16" in report["binaries"][0]["needs"]
    check("stillmadectl", "runtime", "remove", "with-png")


def test_without_a_mirror_an_approved_runtime_is_installed_for_the_build(tmp_path, configure):
    """The runtime is a fixture without CMake. The long builds have the real one."""
    files = {"CMakeLists.txt": project("include(a.cmake)"), "a.cmake": "find_package(Qt5 REQUIRED)"}
    source = repository(tmp_path, files)
    no_mirror = '[packages]\nmirror = ""\n'
    with https_source() as releases:
        releases.offer("qt5", release("qt5"))
        configure(f'{no_mirror}[runtimes]\nsource = "{releases.url}"')
        assert failure(source, "--install")["cause"] == "missing-runtime"
        assert releases.starts == []
        configure(f'{no_mirror}[runtimes]\nsource = "{releases.url}"\napproved = ["qt5"]')
        _, ended = ctl_json("build", source, "--install")
    assert predicate(ended)["runtime"] == call("GetRuntime", runtime="qt5")["runtime"]["digest"]
    check("stillmadectl", "runtime", "remove", "qt5")


def test_what_a_build_went_without_makes_it_a_probe(tmp_path):
    body = "find_package(Absent QUIET)\nfind_package(Git)\nfile(TOUCH ${CMAKE_BINARY_DIR}/out)"
    body += '\nfind_library(SOUND_LIB absent DOC "For sound")'
    options = [repository(tmp_path, {"CMakeLists.txt": project(body)}), "--artifact", "out"]
    report = built(*options)["report"]
    packages = {it["name"]: it["found"] for it in report["features"] if it["kind"] == "package"}
    assert packages == {"Absent": False, "Git": True}
    assert report["probe"] and "Absent" in report["probeReasons"][0]
    assert len(report["probeReasons"]) == 2 and "SOUND_LIB" in report["probeReasons"][1]
    assert not built(*options, "--without", "Absent", "--without", "SOUND_LIB")["report"]["probe"]


PLUGINS = """add_library(helper SHARED helper.c)
target_link_options(helper PRIVATE -Wl,--version-script=/work/src/versions)
add_library(plugin MODULE plugin.c)
target_link_libraries(plugin helper m)
add_executable(out main.c)
add_executable(musl main.c)
target_link_options(musl PRIVATE -Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1)
add_custom_target(others ALL python3 /work/src/others.py DEPENDS out helper)
install(TARGETS plugin DESTINATION plugins/Linux-arm64)
install(TARGETS out musl)
install(FILES /work/build/foreign DESTINATION plugins/Linux-x86-64)
install(FILES /work/build/older DESTINATION lib RENAME libhelper.so)"""
OTHERS = """program = bytearray(open("out", "rb").read())
program[18] = 183
open("foreign", "wb").write(program)
open("older", "wb").write(open("libhelper.so", "rb").read().replace(b"HELPER_2", b"HELPER_1"))"""


def test_artifacts_are_read_for_what_they_are_and_held_to_the_target(tmp_path):
    files = {"CMakeLists.txt": project(PLUGINS, "C"), "others.py": OTHERS}
    files |= {"helper.c": "int help() { return 1; }", "versions": "HELPER_2 { help; };"}
    files |= {"plugin.c": "int help(); double cos(double); int go() { return cos(help()); }"}
    source = repository(tmp_path, files | {"main.c": "int main() {}"})
    found = failure(source, "--install")
    assert (found["stage"], found["cause"]) == ("capture", "artifact-check")
    expected = {
        ("interpreter", "/lib/ld-musl-x86_64.so.1"),
        ("symbolVersion", "libhelper.so HELPER_2"),
        ("architecture", "arm64"),
    }
    assert set(lacks(found)) == expected

    install("tiny")
    report = built(source, "--install", "--probe", "--target-runtime", "tiny")["report"]
    assert {it[:2] for it in lacks(report)} == expected | {("library", "libm.so.6")}
    assert report["probe"] and not report["checked"]
    kinds = {it["path"]: it["architecture"] for it in report["binaries"]}
    assert kinds["/app/plugins/Linux-arm64/libplugin.so"] == "amd64"
    assert kinds["/app/plugins/Linux-x86-64/foreign"] == "arm64"


CHAIN = """add_library(inner SHARED inner.c)
add_library(outer SHARED outer.c)
target_link_libraries(outer PRIVATE inner)
add_executable(out main.c)
target_link_libraries(out outer)
install(TARGETS out outer)
install(TARGETS inner DESTINATION private)"""


def test_a_programs_libraries_must_find_theirs(tmp_path):
    files = {"CMakeLists.txt": project(CHAIN, "C"), "inner.c": "int inner() { return 0; }"}
    files |= {"outer.c": "int inner(); int outer() { return inner(); }"}
    source = repository(tmp_path, files | {"main.c": "int outer(); int main() { return outer(); }"})
    assert lacks(failure(source, "--install")) == [("library", "libinner.so")]
    assert built(source, "--install", "-DCMAKE_INSTALL_RPATH=/app/private")["report"]["checked"]


def test_an_install_tree_cannot_link_out_or_be_empty(tmp_path):
    link = "file(CREATE_LINK /etc/passwd /work/link SYMBOLIC)\ninstall(FILES /work/link TYPE DATA)"
    for name, body, words in [("link", link, "share/link"), ("empty", "", "installs nothing")]:
        source = repository(tmp_path / name, {"CMakeLists.txt": project(body)})
        found = failure(source, "--install")
        assert found["stage"] == "capture" and words in found["message"], found
