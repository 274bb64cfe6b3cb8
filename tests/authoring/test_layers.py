"""Debian packages arrive by themselves, and a package keeps only those that it runs on."""

import json

from builds import predicate
from candidates import admitted, author, baseline, causes, library, missing, plan
from worker import call, check, ctl_json

LINKS_TO_YAML = """enable_language(C)
string(CONCAT NAME d c)
find_program(ONLY_FOR_THE_BUILD ${NAME} REQUIRED)
add_library(own SHARED own.c)
target_link_libraries(own yaml)
install(TARGETS own)"""
OWN = "#include <yaml.h>\nconst char *version(void) { return yaml_get_version_string(); }"
USES_BOTH = """import ctypes, subprocess
ctypes.CDLL("/app/lib/libown.so")
subprocess.run(["bc", "--version"], check=True)
import json"""


def test_a_candidate_is_admitted_on_a_layer_without_root(tmp_path):
    written = plan("import json", USES_BOTH, packages=["bc", "libyaml-dev"])
    written["build"] = {"packages": ["ed"]}
    source = library(tmp_path, LINKS_TO_YAML, **{"own.c": OWN})
    details = author(source, plan=written, baseline=baseline())
    digest = admitted(details)
    assert sum("building the source" in it["text"] for it in details["history"]) == 2

    check("stillmadectl", "package", "export", digest, "--out", tmp_path / "package")
    manifest = json.loads((tmp_path / "package/stillmade.json").read_text())
    assert manifest["packages"] == ["bc", "libyaml-0-2"]
    reviewed = predicate({"receipt": call("GetPackage", package=digest)["review"]})["layer"]
    status, ended = ctl_json("run", digest, "--input", "text=a b")
    assert (status, ended.get("outputs", ended)["words"]) == (0, 2)
    assert (predicate(ended)["development"], predicate(ended)["layer"]) == (False, reviewed)


def test_the_plan_is_blamed_for_an_unknown_package_but_not_for_a_missing_mirror(use, tmp_path):
    use()
    details = author(library(tmp_path), plan=plan(packages=["no-such-package"]))
    assert causes(details) == ["setup-failed"] and "no-such-package" in missing(details)
    use('[packages]\nmirror = ""')
    try:
        assert causes(author(library(tmp_path), plan=plan(packages=["bc"]))) == ["no-mirror"]
    finally:
        use()
