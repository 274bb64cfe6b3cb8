"""The cache, and one build as another's dependency. The projects are fixtures."""

import json
from concurrent.futures import ThreadPoolExecutor

from builds import built, predicate, project, refused, resuming, sealed, sha256, writing
from host import Placement
from worker import (
    assert_store_is_sound,
    call,
    ctl,
    ctl_json,
    journal,
    refusal,
    repository,
    result,
    until,
)


def has_run(ended):
    entries = journal(f"STILLMADE_EXECUTION_ID={predicate(ended)['execution']}")
    return any("STILLMADE_RUN_ID" in entry for entry in entries)


def test_the_same_request_returns_the_stored_result_and_any_other_builds(tmp_path):
    files = writing("cat word") | {"word": "one"}
    source, out = repository(tmp_path / "source", files), tmp_path / "out"
    options = [source, "--artifact", "out", "--out", out]
    first, second = built(*options), built(*options, "--runtime", "base")
    assert has_run(first) and not has_run(second) and second["files"] == first["files"]
    assert predicate(second)["cachedFrom"] == first["receiptDigest"]
    verified = ctl("receipt", "verify", out / "receipt.json", "--outputs", out)
    assert verified.returncode == 0 and first["receiptDigest"] in verified.stdout

    edit = {"path": "word", "sha256": sha256("one"), "find": "one", "replace": "two"}
    (tmp_path / "edits").write_text(json.dumps([edit]))
    for change in (["-DA=1"], ["--edits", tmp_path / "edits"], ["--refresh"]):
        last = built(*options, *change)
        assert last["cachedFrom"] is None, change
    build = {"source": sealed(source)["source"], "artifacts": ["out"]}
    execution = call("Submit", build=build)["execution"]
    assert result(execution)["cachedFrom"] == last["receiptDigest"]
    assert has_run(result(call("Submit", build=build, ceilings={"tasks": 100})["execution"]))
    call("DeleteResult", execution=execution)
    assert has_run(built(*options))


def test_identical_requests_at_once_build_once(tmp_path, configure):
    configure('[slots]\n"linux-cmake-offline/1" = 4')
    for name, script in [("good", "sleep 2"), ("bad", "sleep 2; false")]:
        source = sealed(repository(tmp_path / name, writing(script)))["source"]
        jobs = [call("Submit", build={"source": source, "artifacts": ["out"]}) for _ in range(4)]
        call("Cancel", **jobs.pop())
        ended = [result(job["execution"]) for job in jobs]
        assert [has_run(it) for it in ended] == [True, False, False]
        assert {it["outcome"] for it in ended} == {"succeeded" if name == "good" else "failed"}
    assert has_run(ctl_json("build", source, "--artifact", "out")[1])


def test_one_project_cannot_tell_what_another_has_built(tmp_path):
    options = [repository(tmp_path, writing("true")), "--artifact", "out"]
    first, second = (["--project", Placement.new().project] for _ in range(2))
    ended = [built(*options, *scope) for scope in (first, second, [], second)]
    assert [it["cachedFrom"] for it in ended] == [None, None, None, ended[1]["receiptDigest"]]

    build = {"source": sealed(tmp_path)["source"], "artifacts": ["out"], "cache": "check"}
    stranger = Placement.new().project
    assert refusal(call, "Prepare", project=stranger, build=build).name == "NotFound"


def test_one_project_does_not_wait_for_anothers_identical_build(tmp_path, configure):
    def running():
        return [it for it in call("ListJobs", active=True)["jobs"] if it["state"] == "running"]

    configure('[slots]\n"linux-cmake-offline/1" = 2')
    source = sealed(repository(tmp_path, writing("sleep 600")))["source"]
    with ThreadPoolExecutor() as pool:
        for _ in range(2):
            pool.submit(
                ctl, "build", source, "--artifact=out", "--project", Placement.new().project
            )
        try:
            until(lambda: len(running()) == 2)
        finally:
            for job in call("ListJobs", active=True)["jobs"]:
                call("Cancel", execution=job["execution"])


def test_check_builds_again_and_names_the_files_that_differ(tmp_path):
    body = """string(RANDOM LENGTH 30 NOISE)
string(TIMESTAMP NOW)
file(WRITE /work/src/varies ${NOISE})
file(WRITE /work/src/stays ${NOW})
install(FILES varies stays TYPE DATA)"""
    source = repository(tmp_path, {"CMakeLists.txt": project(body)})
    status, ended = ctl_json("build", source, "--install", "--check")
    assert (status, ended["report"]["differences"]) == (1, ["/app/share/varies", "install.tar"])
    ended = built(source, "--source-artifact", "stays", "--check")
    assert ended["report"]["differences"] == [] and has_run(ended)


LIBRARY = """file(WRITE generated "FetchContent may write here")
install(FILES word.cmake DESTINATION lib/cmake/word RENAME wordConfig.cmake)"""
USER = """include(FetchContent)
FetchContent_Declare(Word GIT_REPOSITORY https://git.invalid/word GIT_TAG v1)
FetchContent_MakeAvailable(Word)
find_package(word REQUIRED)
file(READ ${word_SOURCE_DIR}/generated TEXT)
file(WRITE /work/build/out "${WORD}: ${TEXT}")"""


def test_a_pinned_build_serves_find_package_and_fetchcontent(tmp_path, place):
    files = {"CMakeLists.txt": project(LIBRARY), "word.cmake": "set(WORD found)"}
    library = built(repository(tmp_path / "a", files), "--install", "--out", tmp_path / "word")
    user = repository(tmp_path / "b", {"CMakeLists.txt": project(USER)})
    assert ctl("gc", "--keep-uploads", "0").returncode == 0
    options = [user, "--artifact", "out", "--dependency", f"word={tmp_path / 'word'}"]
    ended = built(*options, "--out", tmp_path)
    assert (tmp_path / "out").read_text() == "found: FetchContent may write here"
    used = {
        "name": "word",
        "build": library["receiptDigest"],
        "source": predicate(library)["source"],
    }
    assert predicate(ended)["dependencies"] == [used]
    assert_store_is_sound()

    assert refused("build", *options, "--project", place.project)["error"].endswith("NotFound")
    loose = ["--dependency", f"other={ended['receiptDigest']}"]
    assert "with an install tree" in refused("build", *options, *loose)["message"]


def test_a_build_resumes_with_a_source_for_fetchcontent_or_a_wrap(tmp_path):
    files = {"word": "served", "meson.build": "project('word')\nword = files('word')"}
    word = sealed(repository(tmp_path / "word", files))
    cmake = USER.partition("find_package")[0].replace("v1", "v1 PATCH_COMMAND true")
    cmake += "configure_file(${word_SOURCE_DIR}/word out)"
    meson = "project('a')\nword = subproject('word').get_variable('word')\n"
    meson += "configure_file(input: word, output: 'out', copy: true)"
    wrap = "[wrap-git]\nurl = https://git.invalid/word\nrevision = head\n"
    files = {"CMakeLists.txt": project(cmake), "meson.build": meson, "subprojects/word.wrap": wrap}
    user = repository(tmp_path / "user", files)
    for system in ("cmake", "meson"):
        done = ctl("build", user, "--system", system, "--artifact", "out")
        assert done.returncode == 1 and "--source-dependency" in done.stderr
        options = ["--source-dependency", f"word={word['source']}", "--out", tmp_path / system]
        ended = built(*resuming(done), *options)
        assert ("patch" in str(ended["report"]["probeReasons"])) == (system == "cmake")
        assert (tmp_path / system / "out").read_text().strip() == "served"
        assert predicate(ended)["dependencies"][0]["source"]["commit"] == word["commit"]


def test_two_versions_of_a_library_are_not_mixed(tmp_path):
    options = []
    for name in "ab":
        files = {"CMakeLists.txt": project("install(FILES z.h TYPE INCLUDE)"), "z.h": name}
        library = built(repository(tmp_path / name, files), "--install")
        options += ["--dependency", f"{name}={library['receiptDigest']}"]
    assert "include/z.h" in refused("build", tmp_path / "a", "--install", *options)["message"]
