"""Pinned dependencies arrive by themselves. The projects, their host and its files are fixtures."""

import hashlib
import io
import os
import tarfile
import zipfile
from pathlib import Path

import pytest

from builds import built, failure, predicate, project, run_built, sealed, sha256, stored_tree
from forge import TOKEN, Forge, head
from tls import over_https
from worker import call, check, ctl, ctl_json, git, refusal, replaced, repository, restart, result

CONFIGURATION = Path("/etc/stillmade/worker.toml")
CREDENTIAL = Path("/etc/credstore/stillmade.pins")
INSTALLS_A_FILE = {"CMakeLists.txt": project("install(FILES word TYPE DATA)")}


@pytest.fixture(scope="module")
def listed():
    CREDENTIAL.parent.mkdir(exist_ok=True)
    CREDENTIAL.write_text(TOKEN)
    with over_https(Forge()) as server:
        sources = f"""[sources]
hosts = ["{server.host}"]
crates = "https://{server.host}/crates"
wheels = "https://{server.host}/wheels"
private = [{{ prefix = "https://{server.host}/private", credential = "{CREDENTIAL.name}" }}]
"""
        # The rest of the file names the mirror of Debian.
        server.settings = CONFIGURATION.read_text().replace("\n[sources]\n", f"\n{sources}")
        with replaced(CONFIGURATION, server.settings.encode()):
            restart()
            yield server
    CREDENTIAL.unlink()
    restart()


@pytest.fixture
def host(listed):
    """A Git host whose `serve` adds a plain file, and returns its address."""
    listed.reset()
    files = {}
    listed.intercept = lambda it: it.path in files and it.answer(200, {}, files[it.path])

    def serve(path, content):
        files[path] = content
        return f"https://{listed.host}{path}"

    listed.serve = serve
    return listed


def fresh():
    """A word that is in no cache."""
    return os.urandom(8).hex()


def archive(folder, files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def installed(ended, path):
    return stored_tree(ended["report"]["tree"])[path][1].decode()


def fetching(folder, **declarations):
    body = "".join(f"FetchContent_Declare({name} {it})\n" for name, it in declarations.items())
    body = f"include(FetchContent)\n{body}FetchContent_MakeAvailable({' '.join(declarations)})"
    return repository(folder, {"CMakeLists.txt": project(body)})


def request_with(folder, url, content):
    files = {"CMakeLists.txt": project("file(COPY /inputs/sources/a DESTINATION /work/build)")}
    source = sealed(repository(folder, files | {"salt": fresh()}))["source"]
    downloads = [{"url": url, "hash": f"sha256:{sha256(content)}", "path": "a"}]
    return {"source": source, "artifacts": ["a"], "downloads": downloads}


def submitted(build):
    return result(call("Submit", build=build)["execution"])


def test_a_file_is_downloaded_once_and_the_receipt_names_it(host, tmp_path):
    content = fresh().encode()
    host.serve("/new/a", content)
    host.moved = {"/old": "/new"}
    for folder in "ab":
        build = request_with(tmp_path / folder, f"https://{host.host}/old/a", content)
        ended = submitted(build)
        assert [it["sha256"] for it in ended["files"]] == [sha256(content)], ended["failure"]
        assert predicate(ended)["downloads"] == build["downloads"]
    assert host.requests == [("/old/a", None), ("/new/a", None)]


def test_a_wrong_file_or_redirect_fails_before_the_build_starts(host, tmp_path):
    # This is the fixture's own address, under a name that is not listed.
    host.moved = {"/away": f"https://127.0.0.1:{host.server_port}", "/loop": "/loop"}
    host.serve("/changed", b"other")
    for path, cause in [
        ("changed", "download-mismatch"),
        ("away/a", "redirect-refused"),
        ("loop/a", "redirect-refused"),
        ("absent", "fetch-failed"),
    ]:
        url = f"https://{host.host}/{path}"
        ended = submitted(request_with(tmp_path / fresh(), url, b"pinned"))
        assert ended["failure"]["cause"] == cause and url in ended["failure"]["message"]
        assert ended["stdout"]["text"] == ""


def test_only_https_on_a_listed_host_is_asked(host, tmp_path):
    for url in [f"https://127.0.0.1:{host.server_port}/a", f"http://{host.host}/a"]:
        refusal(submitted, request_with(tmp_path / fresh(), url, b""))
    assert host.requests == []


def test_downloads_count_against_the_allowance(host, tmp_path, configure):
    configure(host.settings.replace("\n[sources]\n", "\n[sources]\ndaily_mib = 1\n"))
    content, causes = os.urandom(2 << 20), []
    for _ in range(2):
        build = request_with(tmp_path / fresh(), host.serve("/large", content), content)
        causes.append(submitted(build)["failure"]["cause"])
    assert causes == ["fetch-limit", "allowance-used"] and len(host.requests) == 1


def test_fetch_content_gets_an_archive_by_a_weak_hash_and_a_repository_by_its_tag(host, tmp_path):
    words = fresh(), fresh()
    packed = archive("one-1.0", INSTALLS_A_FILE | {"word": words[0]})
    url = host.serve("/one.tar.gz", packed)
    two = host.new({"CMakeLists.txt": "install(FILES word TYPE DOC)", "word": words[1]})
    git(two, "tag", "v1")
    source = fetching(
        tmp_path,
        one=f"URL {url} URL_HASH MD5={hashlib.md5(packed).hexdigest()}",
        Two=f"GIT_REPOSITORY {host.url(two)} GIT_TAG v1",
    )
    ended = built(source, "--install")
    assert (installed(ended, "share/word"), installed(ended, "share/doc/word")) == words
    assert len(ended["rounds"]) == 2 and not ended["report"]["probe"]
    assert ended["report"]["downloadDigests"] == {url: sha256(packed)}
    [dependency] = predicate(ended)["dependencies"]
    assert (dependency["name"], dependency["source"]["commit"]) == ("Two", head(two))


def test_cpms_way_of_taking_a_source_works_and_a_dropped_patch_makes_a_probe(host, tmp_path):
    # This fixture does what CPM.cmake does, both with and without a source that it is given.
    other = host.new({"CMakeLists.txt": "install(FILES word TYPE DATA)", "word": "from CPM"})
    body = f"""function(add_package)
  cmake_parse_arguments(CPM_ARGS "" "NAME" "" ${{ARGN}})
  if(NOT "${{CPM_two_SOURCE}}" STREQUAL "")
    set(folder ${{CPM_two_SOURCE}})
    set(CPM_two_SOURCE "")
    add_subdirectory("${{folder}}${{CPM_two_SOURCE}}" two)
  else()
    include(FetchContent)
    FetchContent_Declare(two GIT_REPOSITORY {host.url(other)} GIT_TAG {head(other)})
    FetchContent_MakeAvailable(two)
  endif()
endfunction()
add_package(NAME two PATCH_COMMAND true)"""
    ended = built(repository(tmp_path, {"CMakeLists.txt": project(body)}), "--install")
    assert installed(ended, "share/word") == "from CPM"
    assert ended["report"]["probeReasons"] == ['it went without the patch "two"']


def test_a_pinned_file_that_has_changed_is_the_builds_cause(host, tmp_path):
    url = host.serve("/changed.tar.gz", b"other")
    found = failure(fetching(tmp_path, a=f"URL {url} URL_HASH SHA256={'0' * 64}"), "--install")
    assert found["cause"] == "download-mismatch" and url in found["message"]


def test_cmakes_other_downloads_arrive_too(host, tmp_path):
    word, packed = fresh(), archive("x", {"other": "from the archive"})
    body = f"""file(DOWNLOAD {host.serve("/word", word.encode())} ${{CMAKE_BINARY_DIR}}/got/word
  EXPECTED_HASH SHA256={sha256(word)})
include(ExternalProject)
ExternalProject_Add(x URL {host.serve("/x.tar.gz", packed)} URL_HASH SHA256={sha256(packed)}
  SOURCE_DIR /work/build/x CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND "")
install(FILES /work/build/got/word /work/build/x/other TYPE DATA)"""
    ended = built(repository(tmp_path, {"CMakeLists.txt": project(body)}), "--install")
    assert installed(ended, "share/word") == word
    assert installed(ended, "share/other") == "from the archive"


@pytest.mark.parametrize("kind", ["no hash", "a branch", "another host", "a token"])
def test_what_is_not_pinned_or_not_allowed_is_refused_with_its_address(host, tmp_path, kind):
    other = host.new(INSTALLS_A_FILE | {"word": ""}, "private/a" if kind == "a token" else None)
    branch = git(other, "branch", "--show-current")
    url, pin, reason = {
        "no hash": (host.serve("/a.tar", b""), "", "by no hash"),
        "a branch": (host.url(other), f"GIT_TAG {branch}", "only a commit or a tag"),
        "another host": ("https://files.invalid/a.tar", f"URL_MD5 {'0' * 32}", "not among"),
        "a token": (host.url(other), f"GIT_TAG {head(other)}", "needs a token"),
    }[kind]
    keyword = "GIT_REPOSITORY" if "GIT_TAG" in pin else "URL"
    done = ctl("build", fetching(tmp_path, a=f"{keyword} {url} {pin}"), "--install")
    assert done.returncode == 1 and "download-attempt" in done.stderr + done.stdout
    assert f'Cannot download "{url}"' in done.stderr and reason in done.stderr
    assert kind == "a branch" or host.requests == []


def test_meson_gets_the_wraps_that_it_needs_and_no_other(host, tmp_path):
    def subproject(name):
        return {"meson.build": f"project('{name}')\ninstall_data('word')", "word": name}

    packed, two = archive("one-1", subproject("one")), host.new(subproject("two"))
    files = {
        "meson.build": "project('a')\nsubproject('one')\nsubproject('two')",
        "subprojects/one.wrap": f"""[wrap-file]
directory = one-1
source_url = {host.serve("/one.tgz", packed)}
source_filename = one.tar.gz
source_hash = {sha256(packed)}""",
        "subprojects/two.wrap": f"[wrap-git]\nurl = {host.url(two)}\nrevision = {head(two)}",
        "subprojects/unused.wrap": f"[wrap-git]\nurl = https://{host.host}/unused\nrevision = v1",
    }
    ended = built(repository(tmp_path, files), "--install")
    assert [installed(ended, f"share/{it}/word") for it in ["one", "two"]] == ["one", "two"]
    assert not any("unused" in path for path, _ in host.requests)


def test_a_clone_gets_the_submodule_that_it_lacks(host, tmp_path):
    inner = host.new(INSTALLS_A_FILE | {"word": "inner"})
    files = {"CMakeLists.txt": project("add_subdirectory(sub)")}
    outer = host.new(files, links={"sub": (f"../{inner.name}", inner)})
    check("git", "clone", "--quiet", outer, tmp_path)
    git(tmp_path, "remote", "set-url", "origin", host.url(outer))
    git(tmp_path, "commit", "--quiet", "--allow-empty", "--message", "Work that was never pushed")
    ended = built(tmp_path, "--install")
    source = predicate(ended)["source"]
    assert installed(ended, "share/word") == "inner" and not ended["report"]["probe"]
    assert source["commit"] == head(tmp_path) and "url" not in source
    assert all(inner.name in path for path, _ in host.requests)


def test_a_folders_remote_cannot_borrow_a_token(host, tmp_path):
    inner = host.new(INSTALLS_A_FILE | {"word": "secret"}, "private/inner")
    files = {"CMakeLists.txt": project("add_subdirectory(sub)")}
    outer = host.new(files, links={"sub": (host.url(inner), inner)})
    check("git", "clone", "--quiet", outer, tmp_path)
    git(tmp_path, "remote", "set-url", "origin", f"https://{host.host}/private/outer")
    assert ctl("build", tmp_path, "--install").returncode != 0
    assert host.requests and not any(token for _, token in host.requests)


# Each test adds where the crate "word" comes from.
LOCK_START = """version = 3
[[package]]
name = "tool"
version = "1.0.0"
dependencies = ["word"]
[[package]]
name = "word"
version = "1.0.0"
"""


def test_cargo_builds_from_its_lock_and_names_a_crate_without_one(host, tmp_path):
    def manifest(name):
        return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'

    library = {"Cargo.toml": manifest("word"), "src/lib.rs": 'pub const WORD: &str = "crate";'}
    crate = archive("word-1.0.0", library)
    url = host.serve("/crates/word/word-1.0.0.crate", crate)
    files = {
        "Cargo.toml": manifest("tool") + '[dependencies]\nword = "1"',
        "src/main.rs": 'fn main() { print!("{}", word::WORD) }',
    }
    lock = f"""{LOCK_START}
source = "registry+https://github.com/rust-lang/crates.io-index"
checksum = "{sha256(crate)}"
"""
    ended = built(repository(tmp_path / "locked", files | {"Cargo.lock": lock}), "--install")
    assert len(ended["rounds"]) == 1 and not ended["report"].get("packages")
    assert [it["url"] for it in predicate(ended)["downloads"]] == [url]
    assert run_built(ended, "tool") == "crate"

    _, ended = ctl_json("build", repository(tmp_path / "unlocked", files), "--install")
    failure = ended["failure"]
    assert (failure["cause"], failure["missing"][0]["name"]) == ("download-attempt", "word")
    assert "commit a Cargo.lock" in failure["message"]


def test_cargo_gets_a_crate_from_a_workspace_in_git(host, tmp_path):
    inherits = '[package]\nname = "word"\nversion.workspace = true\nedition = "2021"'
    other = host.new(
        {
            "Cargo.toml": '[workspace]\nmembers = ["word"]\npackage.version = "1.0.0"',
            "word/Cargo.toml": inherits,
            "word/src/lib.rs": 'pub const WORD: &str = "from Git";',
        }
    )
    url, commit = host.url(other), head(other)
    files = {
        "Cargo.toml": f"""[package]
name = "tool"
version = "1.0.0"
edition = "2021"
[dependencies]
word = {{ git = "{url}", rev = "{commit[:8]}" }}""",
        "Cargo.lock": f"""{LOCK_START}
source = "git+{url}?rev={commit[:8]}#{commit}"
""",
        "src/main.rs": 'fn main() { print!("{}", word::WORD) }',
    }
    ended = built(repository(tmp_path, files), "--install")
    assert len(ended["rounds"]) == 1 and run_built(ended, "tool") == "from Git"
    assert [it["source"]["commit"] for it in predicate(ended)["dependencies"]] == [commit]


def test_a_project_with_only_setup_py_gets_what_it_requires_from_debian(tmp_path):
    files = {
        "setup.py": """from setuptools import setup
setup(name="tool", py_modules=["tool"], install_requires=["PyYAML"],
      entry_points={"console_scripts": ["tool = tool:main"]})""",
        "tool.py": "import yaml\ndef main(): print(yaml.safe_load('[1]'))",
    }
    assert run_built(built(repository(tmp_path, files), "--install"), "tool") == "[1]\n"


def wheel(name, code):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as file:
        record = f"{name}-1.0.dist-info"
        file.writestr(f"{name}.py", code)
        file.writestr(f"{record}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        file.writestr(f"{record}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        file.writestr(f"{record}/RECORD", "")
    return packed.getvalue()


@pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml", "poetry.lock"])
def test_python_gets_locked_wheels_and_the_rest_from_debian(host, tmp_path, lock):
    content, name = wheel("word", f"WORD = '{lock}'"), "word-1.0-py3-none-any.whl"
    url, pin = host.serve(f"/wheels/py3/w/word/{name}", content), sha256(content)
    locks = {
        "uv.lock": f"""[[package]]
name = "word"
wheels = [{{ url = "{url}", hash = "sha256:{pin}" }}]
[[package]]
name = "linter"
wheels = [{{ url = "https://{host.host}/linter-1-py3-none-any.whl", hash = "sha256:{pin}" }}]""",
        "pylock.toml": f"""[[packages]]
name = "word"
wheels = [{{ url = "{url}", hashes = {{ sha256 = "{pin}" }} }}]""",
        "poetry.lock": f"""[[package]]
name = "word"
files = [{{ file = "{name}", hash = "sha256:{pin}" }}]""",
    }
    files = {
        "pyproject.toml": """[build-system]
requires = ["flit-core"]
build-backend = "flit_core.buildapi"
[project]
name = "tool"
version = "1"
description = "A fixture"
dependencies = ["word", "PyYAML", "nothing; sys_platform == 'win32'"]
scripts.tool = "tool:main"
""",
        "tool.py": "import word, yaml\ndef main(): print(yaml.safe_load(word.WORD), end='')",
        lock: locks[lock],
    }
    ended = built(repository(tmp_path, files), "--install")
    assert len(ended["rounds"]) == 1 and ended["report"]["packages"] == ["python3-yaml"]
    assert [it["url"] for it in predicate(ended)["downloads"]] == [url]
    assert (
        run_built(ended, "tool")
        == run_built(ended, "python3", "-c", "import tool; tool.main()")
        == lock
    )
