"""Each build system, and the habits of real projects. The projects are fixtures."""

import shutil

import pytest

from builds import (
    built,
    failure,
    lacks,
    predicate,
    project,
    refused,
    run_built,
    sealed,
    stored_tree,
)
from worker import SHARE, call, git, repository, result

MAIN = "int main(void) { return 0; }\n"
CONFIGURE_AC = """AC_INIT([a], [1])
AM_INIT_AUTOMAKE([-Wall -Werror])
AC_PROG_CC
AC_ARG_ENABLE([extra])
AM_CONDITIONAL([EXTRA], [test "$enable_extra" = yes])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
"""
MAKEFILE_AM = """bin_PROGRAMS = a
if EXTRA
pkgdata_DATA = a.c
endif
install-data-local:
\t$(INSTALL) -o root -m 644 README $(prefix)/share/doc/a/README
"""


def installed(ended):
    return stored_tree(ended["report"]["tree"])


def one_round(folder, files, **fields):
    """A single job, to which the worker adds no package and no workaround."""
    build = {"source": sealed(repository(folder, files))["source"], "install": True, **fields}
    return result(call("Submit", build=build)["execution"])


def tree_of_one_round(folder, files, **fields):
    ended = one_round(folder, files, **fields)
    assert not ended.get("failure"), ended["failure"]
    return installed(ended)


def test_autotools_write_the_missing_configure_script_and_take_options(tmp_path):
    files = {"configure.ac": CONFIGURE_AC, "Makefile.am": MAKEFILE_AM, "a.c": MAIN}
    source = repository(tmp_path, files | {"autogen.sh": "#!/bin/sh\nexit 1\n"})
    ended = built(source, "--install", "-D", "enable-extra=on")
    assert set(installed(ended)) == {"bin/a", "share/a/a.c", "share/doc/a/README"}
    assert len(ended["rounds"]) == 1
    assert "linux-build-offline/1" in str(predicate(ended))


def test_a_shipped_configure_script_is_used_and_its_failed_check_is_the_cause(tmp_path):
    script = """echo "checking for dlfcn2.h... no"; echo "checking for stdio.h... yes"
echo "checking for deflate in -lz... no"; echo "configure: error: no compression" >&2; exit 1"""
    found = one_round(tmp_path, {"configure.ac": "", "configure": script})["failure"]
    assert (found["stage"], lacks(found)) == ("configure", [("library", "z", "zlib1g-dev")])


def test_qmake_builds_and_names_the_modules_that_it_lacks(tmp_path):
    text = "QT = core\nSOURCES = a.cpp\ntarget.path = /opt/a/bin\nINSTALLS += target\n"
    code = "#include <QtGlobal>\nint main() { return !qVersion(); }\n"
    ended = built(repository(tmp_path / "a", {"a.pro": text, "a.cpp": code}), "--install")
    assert set(installed(ended)) == {"bin/a"}
    files = {"a.pro": "QT += svg multimedia\n"}
    found = one_round(tmp_path / "b", files, packages=["qtbase5-dev"])["failure"]
    assert {it[2] for it in lacks(found)} == {"libqt5svg5-dev", "qtmultimedia5-dev"}


def test_scons_installs_into_the_tree_and_its_compiler_gets_the_workarounds(tmp_path):
    text = 'e = Environment()\ne.Alias("install", e.Install("/usr/local/bin", e.Program("a.c")))\n'
    files = {"SConstruct": text, "a.c": "main() { return 0; }"}
    tree = tree_of_one_round(tmp_path, files, packages=["scons"], workarounds=["lenient"])
    assert set(tree) == {"bin/a"}


def test_a_perl_project_runs_with_the_modules_that_it_requires(tmp_path):
    files = {
        "Makefile.PL": """use ExtUtils::MakeMaker;
WriteMakefile(NAME => "Hi", VERSION => 1, EXE_FILES => ["hi"], PREREQ_PM => {"Try::Tiny" => 0});""",
        "lib/Hi.pm": 'package Hi; use Try::Tiny; sub hi { try { print "hi" } } 1;',
        "hi": "#!/usr/bin/perl\nuse Hi; Hi::hi();",
    }
    ended = built(repository(tmp_path, files), "--install")
    assert ended["report"]["packages"] == ["libtry-tiny-perl"] and run_built(ended, "hi") == "hi"


def test_scripts_without_a_build_file_run_beside_their_data_however_they_were_saved(tmp_path):
    files = {
        "bin/greet": '#!/usr/local/bin/bash\ncat "${0%/*}/../greeting"',
        "greeting": "hi",
        "né.py": "\ufeff#!/usr/bin/python\r\nimport words\r\nprint(words.WORD, end='')\r\n",
        "words.py": "WORD = 'ho'",
    }
    ended = built(repository(tmp_path, files), "--install")
    assert [run_built(ended, it) for it in ("greet", "né.py")] == ["hi", "ho"]
    assert "bin/words.py" not in installed(ended)


def test_waf_builds_and_installs(tmp_path):
    text = """def options(o): o.load("compiler_c")
def configure(c): c.load("compiler_c")
def build(b): b.program(source="a.c", target="a")
"""
    # Debian has no waf, so the fixture borrows a real project's copy.
    shutil.copy(SHARE / "aubio/waf", tmp_path)
    shutil.copytree(SHARE / "aubio/waflib", tmp_path / "waflib")
    source = repository(tmp_path, {"wscript": text, "a.c": MAIN})
    assert set(installed(built(source, "--install"))) == {"bin/a"}
    assert "no standard way" in refused("build", source, "--install", "--test")["message"]


def test_make_runs_a_hand_written_configure_and_survives_a_missing_dependency(tmp_path):
    makefile = """include config.mk
all: slow.h a
slow.h: ; sleep 1; touch $@
a: a.o
flags: ; echo $(CFLAGS) $(CHOICE) $(WHERE) > $@
check: ; ./a
"""
    files = {
        "src/configure": '#!/bin/sh\n[[ $1 ]] && echo "WHERE = $*" > config.mk',
        "src/Makefile": makefile,
        "src/a.c": f'#include "slow.h"\n{MAIN}',
        "src/a.o": "stale",
        "tests/Makefile": "",
    }
    options = ["-DCHOICE=1", "-Dwith-x=y", "--target=all", "--target=flags", "--test"]
    source, output = repository(tmp_path / "source", files), tmp_path / "output"
    built(source, *options, "--artifact", "flags", "--out", output)
    assert (output / "flags").read_text() == "-O2 1 --prefix=/app --with-x=y\n"


def test_an_install_that_was_written_for_root_lands_in_the_tree(tmp_path):
    makefile = """a: a.c
install:
\t/usr/bin/install -s -o root -g bin a /usr/local/bin
\tchown root /usr/local/bin/a && chmod 755 /usr/local/bin/a
\tln -s /usr/local/bin/a /usr/bin/b
\tcp a.c /usr/lib64/a/a.c
\tln -s ../lib64/a/a.c /usr/share/link
\tmkdir $(PREFIX)/share/a && cd $(PREFIX)/share/a && echo text > note
\tldconfig
"""
    tree = tree_of_one_round(tmp_path, {"Makefile.linux": makefile, "a.c": MAIN})
    assert set(tree) == {"bin/a", "bin/b", "lib/a/a.c", "share/link", "share/a/note"}
    assert (tree["bin/b"], tree["share/link"][1]) == (("120000", b"a"), b"../lib/a/a.c")


@pytest.mark.parametrize(
    "files",
    [
        {"Makefile": "all: a libb.so\nlibb.so: ; cc -shared -o $@ a.c"},
        {"CMakeLists.txt": project("add_executable(a a.c)\nadd_library(b SHARED a.c)", "C")},
    ],
)
def test_a_project_that_installs_nothing_returns_what_it_built(tmp_path, files):
    assert set(tree_of_one_round(tmp_path, files | {"a.c": MAIN})) == {"bin/a", "lib/libb.so"}


def test_a_project_that_installs_only_data_returns_its_program_too(tmp_path):
    files = {"Makefile": "a: a.c\ninstall: ; cp a.c $(DESTDIR)$(PREFIX)/share", "a.c": MAIN}
    assert set(tree_of_one_round(tmp_path, files)) == {"bin/a", "share/a.c"}


def test_a_program_finds_a_library_that_is_installed_in_a_subfolder(tmp_path):
    body = """add_library(b SHARED b.c)
add_executable(a a.c)
target_link_libraries(a b)
install(TARGETS a b LIBRARY DESTINATION lib/a)"""
    files = {"CMakeLists.txt": project(body, "C"), "b.c": "int b(void) { return 0; }"}
    source = repository(tmp_path, files | {"a.c": "int b(void);\nint main(void) { return b(); }"})
    ended = built(source, "--install")
    assert installed(ended)["lib/libb.so"] == ("120000", b"a/libb.so")
    assert run_built(ended, "a") == ""


def test_installed_settings_schemas_are_compiled_so_that_the_program_can_start(tmp_path):
    schema = """<schemalist><schema id="a.b" path="/a/">
<key name="size" type="i"><default>7</default></key></schema></schemalist>"""
    body = "install(FILES a.b.gschema.xml DESTINATION share/glib-2.0/schemas)"
    files = {"CMakeLists.txt": project(body), "a.b.gschema.xml": schema}
    ended = built(repository(tmp_path, files), "--install")
    assert run_built(ended, "gsettings", "get", "a.b", "size", using=["libglib2.0-bin"]) == "7\n"


def test_a_failed_install_is_diagnosed_and_can_be_passed_over(tmp_path):
    files = {"Makefile": "all:\ninstall:\n\thelp2man a\n\tcp Makefile /usr/share/a\n"}
    found = one_round(tmp_path / "a", files)["failure"]
    assert (found["stage"], lacks(found)) == ("capture", [("tool", "help2man", "help2man")])
    ended = one_round(tmp_path / "b", files, workarounds=["partialInstall"])
    assert set(installed(ended)) == {"share/a"} and ended["report"]["probe"]


def test_a_search_is_reported_although_the_makefile_hides_it(tmp_path):
    makefile = 'X := $(shell pkg-config --libs "sndfile >= 1" 2>/dev/null)\na: a.c\n'
    features = one_round(tmp_path, {"Makefile": makefile, "a.c": MAIN})["report"]["features"]
    assert features == [{"kind": "package", "name": "sndfile", "found": False}]


@pytest.mark.parametrize(
    "command, missing",
    [
        ("pkg-config --libs sndfile", ("package", "sndfile", "libsndfile1-dev")),
        ("perl -MXML::Parser -e 1", ("perlModule", "XML::Parser", "libxml-parser-perl")),
        ("bash -c 'nasm; exit 1'", ("tool", "nasm", "nasm")),
    ],
)
def test_what_a_rule_lacks_is_named(tmp_path, command, missing):
    assert lacks(one_round(tmp_path, {"Makefile": f"all: ; {command}"})["failure"]) == [missing]


@pytest.mark.parametrize(
    "workaround, command, code",
    [
        ("lenient", "cc -Werror=all -lm a.c", "main(n) { double sin(); return sin(1.0 * n); }"),
        ("standardHeaders", "c++ a.c", 'uint8_t n; int main() { return strlen(""); }'),
        ("oldStandard", "c++ a.c", f"void f() throw(int) {{}}\n{MAIN}"),
        ("oldStandard", "cc a.c", f"#include <stdio.h>\nint getline(int n) {{}}\n{MAIN}"),
        ("oldStandard", "c++ a.c", "#include <iostream.h>\nint main() { cout << endl; }"),
        ("oldStandard", "cc a.c", f"#include <xlocale.h>\nlocale_t it;\n{MAIN}"),
        ("newStandard", "c++ -std=c++11 a.c", f'static_assert(__cplusplus > 201700, "");{MAIN}'),
    ],
)
def test_a_workaround_lets_the_compiler_accept_what_it_refused(tmp_path, workaround, command, code):
    # A call by the full path reaches the compiler itself, which must still refuse the code.
    files = {"Makefile": f"all: ; ! /usr/bin/{command} && {command}", "a.c": code}
    assert set(tree_of_one_round(tmp_path, files, workarounds=[workaround])) == {"bin/a.out"}


def test_a_lenient_build_accepts_retired_scripts_names_and_options(tmp_path):
    makefile = """a: a.c
\tfreetype-config --version && pkg-config --exists 'libpng12 >= 1.2'
\t$(CC) -Wl -march=i686 -o a a.c `freetype-config --cflags --libs`
"""
    code = "#include <freetype/freetype.h>\nint main(void) { return FT_Done_FreeType(0); }"
    report = built(repository(tmp_path, {"Makefile": makefile, "a.c": code}), "--install")["report"]
    assert (report["workarounds"], report["packages"]) == (["lenient"], ["libfreetype6"])


def test_the_cause_is_found_after_hundreds_of_warnings(tmp_path):
    noise = 'for i in `seq 300`; do echo "a.c: In function f$$i:"; echo remark $$i; done >&2'
    files = {"Makefile": f"all: ; {noise}; cc a.c -lz", "a.c": MAIN}
    found = one_round(tmp_path, files)["failure"]
    assert lacks(found) == [("library", "z", "zlib1g-dev")] and "-lz" in found["message"]


def test_an_error_in_a_system_header_is_placed_where_the_project_includes_it(tmp_path):
    files = {"Makefile": "a: a.cc", "a.cc": f'extern "C" {{\n#include <type_traits>\n}}\n{MAIN}'}
    first, second = built(repository(tmp_path, files), "--install")["rounds"]
    assert (first["failure"]["path"], first["failure"]["line"]) == ("a.cc", 2)
    assert "standard headers" in second["notes"][0]


def test_a_script_for_python_2_is_named_as_the_cause(tmp_path):
    found = one_round(tmp_path, {"Makefile": "all: ; python a.py", "a.py": "print 1"})["failure"]
    assert "Debian 13 has no Python 2" in found["message"]


def test_a_file_that_a_makefile_needs_and_the_source_lacks_is_the_cause(tmp_path):
    found = one_round(tmp_path, {"Makefile": "a: vendor/b.c\n"})["failure"]
    assert (found["cause"], lacks(found)) == ("missing-source-file", [("sourceFile", "vendor/b.c")])


def test_git_answers_for_the_commit(tmp_path):
    makefile = """version: .git/HEAD
\tgit diff --quiet && (git describe --tags; git log -1 --format="%H %cs") > $@
install: ; cp version $(DESTDIR)$(PREFIX)/share
"""
    tree = tree_of_one_round(tmp_path, {"Makefile": makefile}, workarounds=["git"])
    commit = git(tmp_path, "rev-parse", "HEAD")
    assert tree["share/version"][1].decode() == f"v0.0.0-0-g{commit[:7]}\n{commit} 2020-01-01\n"


def test_a_download_by_cmake_is_named_by_its_address(tmp_path):
    body = "set(at https://downloads.invalid)\nfile(DOWNLOAD ${at}/a /work/a EXPECTED_MD5 00)"
    found = failure(repository(tmp_path, {"CMakeLists.txt": project(body)}), "--install")
    assert lacks(found) == [("download", "https://downloads.invalid/a")]
