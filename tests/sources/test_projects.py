"""Real projects, from Debian's source packages. Nothing in the worker knows any of them."""

import json
import os
import shutil
import tarfile

import pytest

from builds import built, failure, lacks, predicate, refused, sha256
from forge import head
from worker import SHARE, check, ctl, ctl_json

PROJECTS = [
    ("libinih", ["--test"], "lib/libinih.so.0"),
    ("lz4", ["--subdir", "build/cmake"], "bin/lz4"),
    ("libzstd", ["--subdir", "build/cmake"], "bin/zstd"),
    ("meshoptimizer", [], "lib/libmeshoptimizer.a"),
]
GLUE = r"""#include <cJSON.h>
#include <stillmade.h>

int main(void) {
    cJSON *document = cJSON_Parse(stillmade_text("document"));
    if (!document) stillmade_fail("not-json", "cJSON refuses it");
    stillmade_return_integer("members", cJSON_GetArraySize(document) * stillmade_integer("scale"));
    stillmade_return_text("compact", cJSON_PrintUnformatted(document));
    return stillmade_finish();
}
"""


def installed(name, *options, out):
    """Also prints the row that docs/builds.md has for it."""
    ended = built(SHARE / name, "--install", *options, "--out", out)
    usage, report = ended["usage"], ended["report"]
    seconds, mib = usage["wallMilliseconds"] // 1000, usage["peakMemoryBytes"] >> 20
    print(
        f"| {name} | {seconds} s | {mib} MiB | {len(report['binaries'])} | {report['probeReasons']}"
    )
    assert report["checked"]
    with tarfile.open(out / "install.tar") as archive:
        return ended, archive.getnames()


@pytest.mark.soak
@pytest.mark.parametrize("name, options, file", PROJECTS)
def test_it_builds_and_installs(tmp_path, name, options, file):
    assert file in installed(name, *options, out=tmp_path)[1]


@pytest.mark.soak
def test_zlib_names_the_file_that_debian_removed_and_builds_with_an_edit(tmp_path):
    found = failure(SHARE / "zlib", "--install")
    assert lacks(found) == [("sourceFile", "win32/zlib1.rc")]
    edit = {"path": found["path"], "sha256": sha256((SHARE / "zlib" / found["path"]).read_bytes())}
    edit |= {"find": "win32/zlib1.rc #", "replace": "#"}
    (tmp_path / "edits").write_text(json.dumps([edit]))
    _, files = installed("zlib", "--edits", tmp_path / "edits", "--test", out=tmp_path)
    assert "lib/libz.so.1.3.1" in files


@pytest.mark.soak
def test_a_library_goes_from_its_url_to_a_package_to_a_typed_result(forge, tmp_path):
    source = shutil.copytree(SHARE / "cjson", forge.root / "cjson")
    options = ["--commit", head(source), "-DENABLE_CJSON_TEST=OFF", "--install"]
    library = built(forge.url(source), *options, "--out", tmp_path / "built")
    # The suite builds the same in a second guest.
    shutil.copy(tmp_path / "built/install.tar", SHARE)

    glue = tmp_path / "glue é.c"
    glue.write_text("\ufeff" + GLUE.replace("\n", "\r\n"))
    create = ["package", "create", tmp_path / "built", "--glue", glue, "--name", "minify"]
    create += ["--input", "document=text", "--input", "scale=integer"]
    create += ["--output", "members=integer", "--output", "compact=text", "--out"]
    status, made = ctl_json(*create, tmp_path / "a package")
    assert status == 0, made
    assert predicate(made["glue"])["build"] == library["receiptDigest"]
    assert ctl_json(*create, tmp_path / "again")[1]["glue"]["cachedFrom"]
    assert "not empty" in refused(*create, tmp_path / "again")["message"]

    run = ["run", tmp_path / "a package", "--input", "scale=10", "--input"]
    status, ended = ctl_json(*run, 'document={ "é": [1, 2],\n "b\\"": null }')
    assert ended["outputs"] == {"members": 20, "compact": '{"é":[1,2],"b\\"":null}'}, ended
    said = predicate(ended)
    assert (said["source"]["url"], said["commands"][0][-1]) == (forge.url(source), "/app/glue")
    assert ctl_json(*run, "document={")[1]["failure"]["code"] == "not-json"

    glue.write_text("\nint main() { return nope; }")
    status, ended = ctl_json(*create, tmp_path / "broken")
    found = ended["failure"]
    assert (status, found["cause"], found["path"], found["line"]) == (
        1,
        "compiler-error",
        glue.name,
        2,
    )
    assert sorted(os.listdir(tmp_path)) == ["a package", "again", "built", glue.name]


@pytest.mark.soak
def test_benchmark_names_googletest():
    found = failure(SHARE / "benchmark", "--install")
    assert (found["stage"], found["cause"]) == ("configure", "missing-package"), found
    assert found["missing"][0]["name"] == "Google Test"
    assert "libgtest-dev" in found["missing"][0]["debianPackages"]


@pytest.mark.soak
def test_benchmark_builds_once_googletest_is_a_pinned_build(tmp_path):
    installed("googletest", out=tmp_path / "googletest")
    options = ["--dependency", f"googletest={tmp_path / 'googletest'}"]
    options += ["-DBENCHMARK_USE_BUNDLED_GTEST=OFF", "--target", "benchmark_main"]
    # One test links GoogleTest. Those with GoogleMock crash the compiler in user-mode Linux.
    options += ["--target", "statistics_gtest", "--artifact", "test/statistics_gtest"]
    ended, files = installed("benchmark", *options, out=tmp_path)
    assert "lib/libbenchmark.a" in files
    assert {"kind": "package", "name": "GTest", "found": True} in ended["report"]["features"]


@pytest.mark.soak
def test_qt5ct_resumes_in_the_qt5_runtime_and_qt_loads_its_plug_in(tmp_path):
    status, ended = ctl_json("build", SHARE / "qt5ct", "--install")
    assert (status, ended["failure"]["cause"]) == (1, "missing-runtime")
    shutil.copy(SHARE / "qt5.pem", "/etc/stillmade/runtime-keys")
    check("stillmadectl", "runtime", "install", SHARE / "qt5-amd64.runtime")
    # Its tray icon calls a private function that Debian's Qt has renamed.
    resumed = built("--resume", ended["execution"], "-DDISABLE_DBUS=ON", "--out", tmp_path)
    print(resumed["usage"], resumed["report"]["probeReasons"], len(resumed["report"]["binaries"]))
    (plugin,) = (it for it in resumed["report"]["binaries"] if "platformthemes" in it["path"])
    assert resumed["report"]["checked"] and "libQt5Gui.so.5" in plugin["needs"]

    folder = plugin["path"].removeprefix("/app/").partition("/platformthemes")[0]
    script = f"""tar xf /app/install.tar
export QT_PLUGIN_PATH=/work/{folder} LD_LIBRARY_PATH=/work/lib QT_QPA_PLATFORM=offscreen
mkdir -p ~/.config/qt5ct
printf '[Interface]\\ndouble_click_interval=1234\\n' > ~/.config/qt5ct/qt5ct.conf
for theme in none qt5ct; do QT_QPA_PLATFORMTHEME=$theme python3 -c "
from PyQt5.QtWidgets import QApplication
print(QApplication([]).doubleClickInterval())"; done"""
    options = ["--runtime", "qt5", "--file", tmp_path / "install.tar"]
    done = ctl("exec", *options, "--", "sh", "-ec", script)
    assert [json.loads(it) for it in done.stdout.split()] == [400, 1234], done.stderr
