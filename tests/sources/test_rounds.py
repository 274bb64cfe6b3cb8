"""One command finds what a project needs, from Debian's real archive. The projects are fixtures."""

import re

import pytest

from builds import built, failure, lacks, predicate, project, refused, sealed, stored_tree
from worker import call, ctl, ctl_json, refusal, repository

PROGRAM = "add_executable(a a.c)\ninstall(TARGETS a)"
USES_ZLIB = "#include <zlib.h>\nint main(void) { return !zlibVersion(); }\n"
OPTIONAL_ZLIB = f"""find_package(ZLIB)
if(ZLIB_FOUND)
  link_libraries(ZLIB::ZLIB)
  add_compile_definitions(WITH_ZLIB)
endif()
{PROGRAM}"""


def cmake(folder, body, code="int main(void) { return 0; }"):
    return repository(folder, {"CMakeLists.txt": project(body, "C"), "a.c": code})


def layer_of(ended):
    return {it["name"] for it in (predicate(ended).get("layer") or {"packages": []})["packages"]}


def test_what_the_build_files_ask_for_arrives_in_one_round(tmp_path):
    searches = "".join(f"find_package({name} REQUIRED)\n" for name in ["ZLIB", "EXPAT", "PNG"])
    body = f"{searches}find_package(ECM REQUIRED NO_MODULE)\nlink_libraries(PNG::PNG)\n{PROGRAM}"
    code = "#include <png.h>\nint main(void) { return !png_access_version_number(); }"
    source = cmake(tmp_path, body, code)
    forecast = call("Preflight", source=sealed(source)["source"])["build"]
    expected = {"zlib1g-dev", "libexpat1-dev", "libpng-dev", "extra-cmake-modules"}
    assert (forecast["system"], set(forecast["packages"])) == ("cmake", expected)
    assert forecast["downloadBytes"] > 0

    ended = built(source, "--install")
    assert len(ended["rounds"]) == 1 and expected <= layer_of(ended)
    assert ended["report"]["packages"] == ["libpng16-16t64"] and not ended["report"]["probe"]


def test_what_only_a_failure_shows_arrives_in_the_next_round_and_is_remembered(tmp_path):
    body = f"set(name ZLIB)\nfind_package(${{name}} REQUIRED)\n{PROGRAM}"
    source = cmake(tmp_path, body)
    first, again = built(source, "--install"), built(source, "--install")
    assert len(first["rounds"]) == 2 and layer_of(first) == {"zlib1g-dev"}
    assert len(again["rounds"]) == 1 and predicate(again)["cachedFrom"]


def test_an_optional_dependency_is_supplied_unless_it_is_left_out(tmp_path):
    source = cmake(tmp_path, OPTIONAL_ZLIB)
    whole, without = built(source, "--install"), built(source, "--install", "--without", "zlib")
    assert (layer_of(whole), layer_of(without)) == ({"zlib1g-dev"}, set())
    assert not whole["report"]["probe"] and not without["report"]["probe"]
    assert not built(source, "--install", "--without", "zlib1g-dev")["report"]["probe"]


def test_an_optional_dependency_that_breaks_the_build_is_taken_away_again(tmp_path):
    code = "#ifdef WITH_ZLIB\n#include <zlib.h>\nint x = Z_GONE;\n#endif\nint main(void) {}"
    ended = built(cmake(tmp_path, OPTIONAL_ZLIB, code), "--install")
    assert len(ended["rounds"]) == 2 and layer_of(ended) == set()
    assert "ZLIB" in ended["report"]["probeReasons"][0]


def test_a_package_that_proves_to_be_needed_is_not_left_out_of_later_rounds(tmp_path):
    files = {"Makefile": "a: a.c ; cc -o a a.c -lz", "a.c": f"{USES_ZLIB}int x = ;"}
    _, ended = ctl_json("build", repository(tmp_path, files), "--install")
    assert len(ended["rounds"]) == 2 and ended["failure"]["cause"] == "compiler-error"


def test_the_projects_own_find_module_says_what_to_add(tmp_path):
    body = "set(CMAKE_MODULE_PATH /work/src)\nfind_package(Hasher)\n"
    body += "install(PROGRAMS ${HASHER} TYPE BIN)"
    files = {
        "CMakeLists.txt": project(body),
        "FindHasher.cmake": "find_program(HASHER NAMES gperf)",
    }
    ended = built(repository(tmp_path, files), "--install")
    assert len(ended["rounds"]) == 1 and layer_of(ended) == {"gperf"}


FAILS_LATER = {
    "libtinyxml2-dev": {
        "CMakeLists.txt": project(
            """set(name tinyxml2)
find_package(${name} CONFIG)
if(NOT ${name}_FOUND)
  no_such_command()
endif()
install(FILES CMakeLists.txt TYPE DATA)""",
            "CXX",
        )
    },
    "bc": {
        "configure.ac": "",
        "configure": 'echo 1 | bc || { echo "configure: error: too old" >&2; exit 1; }',
        "Makefile": "all:\ninstall: ; cp Makefile /usr/share",
    },
}


@pytest.mark.parametrize("package", FAILS_LATER)
def test_a_search_that_failed_before_an_error_which_names_nothing_is_met(tmp_path, package):
    ended = built(repository(tmp_path, FAILS_LATER[package]), "--install")
    assert len(ended["rounds"]) == 2 and package in layer_of(ended)


def test_a_search_by_a_packages_own_configuration_makes_no_probe(tmp_path):
    files = {"CMakeLists.txt": project("include(/work/src/other.txt)\nfind_package(Wanted QUIET)")}
    files |= {
        "other.txt": "find_package(Foreign QUIET)\nfind_library(FOREIGN_LIBRARY foreign)\n"
        "install(FILES other.txt TYPE DATA)"
    }
    reasons = built(repository(tmp_path, files), "--install")["report"]["probeReasons"]
    assert reasons == ['it went without the package "Wanted"']


def test_what_was_built_runs_with_its_packages_and_the_receipt_names_the_build(tmp_path):
    code = "#include <png.h>\nint main(void) { return puts(png_get_libpng_ver(0)) < 0; }"
    body = f"find_package(PNG)\nlink_libraries(PNG::PNG)\n{PROGRAM}"
    ended = built(cmake(tmp_path / "source", body, code), "--install", "--out", tmp_path / "out")
    (tmp_path / "note").write_text("given")
    options = ["--build", tmp_path / "out", "--file", tmp_path / "note"]
    _, ran = ctl_json("exec", *options, "--", "sh", "-c", "a && cat /app/note")
    assert re.fullmatch(r"1\.6\.\d+\ngiven", ran["stdout"]["text"]), ran
    assert predicate(ran)["build"] == ended["receiptDigest"] and "gcc" not in layer_of(ran)
    other = refused("exec", "--build", ran["receiptDigest"], "--", "true")
    assert "not the receipt of a build" in other["message"]


def test_a_wrap_is_not_needed_where_debian_has_the_package(tmp_path):
    wrap = "[wrap-file]\ndirectory = z\nsource_url = https://downloads.invalid/z\n"
    body = "z = dependency('zlib', fallback: ['z', 'z_dep'])\n"
    body += "executable('a', 'a.c', dependencies: z, install: true)"
    files = {"meson.build": f"project('a', 'c')\n{body}", "a.c": USES_ZLIB}
    ended = built(repository(tmp_path, files | {"subprojects/z.wrap": wrap}), "--install")
    assert "bin/a" in stored_tree(ended["report"]["tree"])


def test_old_c_gets_lenient_settings_and_a_plain_mistake_gets_no_second_round(tmp_path):
    ended = built(cmake(tmp_path / "old", PROGRAM, 'main() { puts("hi"); return 0; }'), "--install")
    assert len(ended["rounds"]) == 2 and predicate(ended)["report"]["workarounds"] == ["lenient"]
    _, ended = ctl_json("build", cmake(tmp_path / "wrong", PROGRAM, "int x = ;"), "--install")
    assert len(ended["rounds"]) == 1 and ended["failure"]["cause"] == "compiler-error"


def test_compilers_that_do_not_fit_in_memory_together_run_one_at_a_time(tmp_path):
    # Each stands for a compiler, and waits a while for the other to have its memory too.
    script = """import glob, sys, time
held = b"x" * (1100 << 20)
open(sys.argv[1], "w")
deadline = time.monotonic() + 60
while "-j1" not in sys.argv and len(glob.glob("*.held")) < 2 and time.monotonic() < deadline:
    time.sleep(0.1)"""
    makefile = "all: a.held b.held\n%.held: ; python3 hold.py $@ $(MAKEFLAGS)\n"
    files = {"Makefile": makefile, "hold.py": script}
    ended = built(repository(tmp_path, files), "--artifact", "a.held")
    assert ended["rounds"][0]["failure"]["cause"] == "memory-limit"
    assert ended["report"]["workarounds"] == ["oneJob"]


def test_a_header_that_has_moved_into_a_folder_is_found_under_any_system(tmp_path):
    code = "#include <ft2build.h>\nint main(void) { return 0; }"
    ended = built(cmake(tmp_path, f"find_package(Freetype)\n{PROGRAM}", code), "--install")
    assert ended["report"]["workarounds"] == ["lenient"]


def test_the_only_folder_is_built_and_named(tmp_path):
    files = {"src/CMakeLists.txt": project(PROGRAM, "C"), "src/a.c": "int main(void) {}"}
    done = ctl("build", repository(tmp_path, files), "--install")
    assert done.returncode == 0 and 'folder "src"' in done.stderr


@pytest.mark.parametrize(
    "name, words",
    [("FFmpeg", "FindFFmpeg.cmake"), ("Qt4", "Debian 13 has no Qt 4")],
)
def test_what_debian_lacks_is_the_cause(tmp_path, name, words):
    found = failure(cmake(tmp_path, f"find_package({name} REQUIRED)"), "--install")
    assert lacks(found) == [("package", name)] and words in found["message"].splitlines()[0]


def test_a_package_that_the_admin_denies_is_named_and_not_added(tmp_path, configure):
    configure('[packages]\ndeny = ["zlib1g-dev"]')
    source = cmake(tmp_path, f"find_package(ZLIB REQUIRED)\n{PROGRAM}")
    done = ctl("build", source, "--install")
    assert done.returncode == 1 and 'not allow the package "zlib1g-dev"' in done.stderr
    assert "could not add zlib1g-dev" in done.stderr and "--with " not in done.stderr
    assert "not allow" in refused("build", source, "--install", "--with", "zlib1g-dev")["message"]


def test_a_worker_without_a_mirror_builds_what_needs_no_package(tmp_path, configure):
    configure('[packages]\nmirror = ""')
    assert layer_of(built(cmake(tmp_path, OPTIONAL_ZLIB), "--install")) == set()


def test_the_rounds_must_be_those_of_the_same_source(tmp_path):
    job = built(cmake(tmp_path / "one", PROGRAM), "--install")["execution"]
    other = {"source": sealed(cmake(tmp_path / "other", ""))["source"], "install": True}
    assert "another source" in str(refusal(call, "PlanRound", build=other, rounds=[job]))
    same = {"source": sealed(tmp_path / "one")["source"], "install": True}
    assert call("PlanRound", build=same, rounds=[job])["result"] == job
    tested = same | {"test": True}
    assert "other options" in str(refusal(call, "PlanRound", build=tested, rounds=[job]))
    assert "more than 12" in str(refusal(call, "PlanRound", build=other, rounds=[job] * 13))
