"""Acquisition, through the proxy, from a Git host on this guest."""

import json
import os
import threading
import time
import zlib
from pathlib import Path

import pytest

from builds import built, git_tree, lacks, predicate, refused, sealed, stored_tree, writing
from forge import TOKEN, Forge, fetch, head
from host import Placement
from tls import over_https
from worker import (
    DATA,
    assert_store_is_sound,
    call,
    check,
    ctl,
    ctl_json,
    git,
    journal,
    refusal,
    replaced,
    verdict,
    write,
)

AWKWARD = {
    ".gitattributes": "ignored export-ignore\nversion export-subst\n*.bat text eol=crlf\n",
    "ignored": "an archive would leave this out",
    "version": "$Format:%H$",
    "run.bat": "one\ntwo\n",
    "dossier d'été/é à.c": "int x;\r\n",
}


def tree_of(ended):
    assert ended["failure"] is None, ended["failure"]
    return stored_tree(ended["fetched"]["sealed"]["tree"])


def commit(folder, files):
    git(write(folder, files), "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Change it")
    return head(folder)


def trees():
    return sorted((DATA / "blocks/trees-v1").iterdir())


def test_the_sealed_tree_is_the_commits_whatever_its_attributes_say(forge):
    source = forge.new(AWKWARD, "équipe/a b.git")
    (source / "link").symlink_to("dossier d'été/é à.c")
    (source / "version").chmod(0o755)
    pinned = commit(source, {})
    commit(source, {"later": "not wanted"})
    ended = fetch(forge.url(source), commit=pinned)
    assert tree_of(ended) == git_tree(source, pinned)
    assert tree_of(ended)["version"] == ("100755", b"$Format:%H$")

    said = predicate(ended)
    assert (said["claim"], said["profile"]) == ("fetch", "linux-git-fetch/1")
    assert [command[1] for command in said["commands"]] == ["probe", "fetch"]
    assert said["fetched"]["traffic"] == {"requests": len(forge.requests), "bytes": forge.sent}
    entries = journal(f"STILLMADE_EXECUTION_ID={said['execution']}")
    assert sum("STILLMADE_URL" in entry for entry in entries) == len(forge.requests)

    forge.reset()
    again = fetch(forge.url(source), commit=pinned)
    assert again["cachedFrom"] and tree_of(again) == tree_of(ended) and not forge.requests


def test_a_name_resolves_to_a_commit_and_a_moved_tag_to_its_new_one(forge, tmp_path):
    source = forge.new(writing("cat word") | {"word": "old"})
    git(source, "tag", "--annotate", "--message", "One", "v1")
    old = head(source)
    for word, expected in [("old", old), ("new", commit(source, {"word": "new"}))]:
        git(source, "tag", "--force", "--annotate", "--message", "Moved", "v1", expected)
        ended = built(forge.url(source), "--commit", "v1", "--artifact", "out", "--out", tmp_path)
        origin = predicate(ended)["source"]
        assert (origin["commit"], origin["url"]) == (expected, forge.url(source))
        assert (tmp_path / "out").read_text() == word
    branch = git(source, "symbolic-ref", "HEAD")
    for revision, reference, expected in [(None, branch, head(source)), (old[:8], None, old)]:
        found = predicate(fetch(forge.url(source), commit=revision))["fetched"]
        assert (found["reference"], found["sealed"]["commit"]) == (reference, expected)


def test_an_older_server_and_sha256_objects_work(forge):
    source = forge.new({"a": "first"})
    pinned, _ = head(source), commit(source, {"a": "second"})
    forge.speaks_version_2 = False
    assert tree_of(fetch(forge.url(source), commit=pinned)) == git_tree(source, pinned)
    forge.reset()
    check("git", "init", "--quiet", "--object-format=sha256", forge.root / "long")
    source = forge.new(AWKWARD, "long")
    assert tree_of(fetch(forge.url(source))) == git_tree(source) and len(head(source)) == 64


def test_nested_submodules_give_one_tree_by_every_route(forge, tmp_path):
    leaf = forge.new({"leaf é.h": "pinned"}, "other/leaf")
    inner = forge.new(AWKWARD, "group/inner", {"deep er": ("../../other/leaf", leaf)})
    top = forge.new({"top": ""}, "group/top", {"lib/inner": ("../inner", inner)})
    expected = git_tree(top, submodules={"lib/inner": inner, "lib/inner/deep er": leaf})
    pins = [("lib/inner", forge.url(inner), head(inner))]
    pins += [("lib/inner/deep er", forge.url(leaf), head(leaf))]
    commit(leaf, {"leaf é.h": "moved on"})
    ended = fetch(forge.url(top))
    assert tree_of(ended) == expected
    found = ended["fetched"]["sealed"]["submodules"]
    assert [(it["path"], it["url"], it["commit"]) for it in found] == pins

    allowed = ["-c", "protocol.file.allow=always"]
    git(tmp_path, *allowed, "clone", "--quiet", "--recurse-submodules", top, "clone")
    assert stored_tree(sealed(tmp_path / "clone")["tree"]) == expected
    for folder in (top, inner, leaf):
        git(folder, "bundle", "create", tmp_path / folder.name, "--all")
    others = ["--submodule-bundle", tmp_path / "leaf", "--submodule-bundle", tmp_path / "inner"]
    assert stored_tree(sealed(tmp_path / "top", *others)["tree"]) == expected
    error = refused("source", "seal", tmp_path / "top")["parameters"]
    assert (error["cause"], error["path"]) == ("submodule", "lib/inner")


def test_an_unlisted_host_is_never_asked(forge):
    with over_https(Forge()) as other:
        elsewhere = other.new({"a": ""})
        error = refusal(fetch, other.url(elsewhere))
        assert error.parameters["cause"] == "host-not-listed"

        renamed = forge.new({"a": "renamed"})
        forge.moved = {"/old": forge.url(renamed), "/away": other.url(elsewhere)}
        forge.moved["/loop"] = "/loop"
        forge.moved["/plain"] = forge.url(renamed).replace("https", "http")
        assert tree_of(fetch(f"https://{forge.host}/old")) == git_tree(renamed)
        for name, words in [("away", other.host), ("loop", "5 redirects"), ("plain", "HTTPS")]:
            ended = fetch(f"https://{forge.host}/{name}")
            assert verdict(ended) == ("failed", "redirect-refused")
            assert words in ended["failure"]["message"]

        top = forge.new(writing("true"), links={"sub": (other.url(elsewhere), elsewhere)})
        failure = fetch(forge.url(top))["failure"]
        assert (failure["stage"], failure["cause"]) == ("acquire", "missing-submodule")
        assert lacks(failure) == [("submodule", "sub")] and other.host in failure["message"]
        report = built(forge.url(top), "--without-submodule", "sub", "--artifact", "out")["report"]
        assert report["probe"] and "sub" in report["probeReasons"][0]
        assert other.requests == []


def flip(answer):
    middle = (answer.index(b"PACK") + len(answer)) // 2
    return answer[:middle] + bytes([answer[middle] ^ 1]) + answer[middle + 1 :]


@pytest.mark.parametrize(
    "spoil, fields, cause",
    [
        (flip, {}, "corrupt-object"),
        (lambda answer: answer[: len(answer) // 2], {}, "transfer-cut"),
        (None, {"maxBytes": 10_000}, "fetch-limit"),
        (None, {"maxRequests": 1}, "fetch-limit"),
        (None, {"commit": "nope"}, "unknown-revision"),
        (None, {"commit": "1" * 40}, "unknown-revision"),
    ],
)
def test_a_failed_fetch_seals_nothing_and_keeps_its_reservation(forge, place, spoil, fields, cause):
    source, before = forge.new({"noise": os.urandom(30_000)}), trees()
    forge.spoil = spoil
    failure = fetch(forge.url(source), place.project, **fields)["failure"]
    assert (failure["stage"], failure["cause"]) == ("acquire", cause), failure
    most = {"requests": fields.get("maxRequests", 32), "bytes": fields.get("maxBytes", 448 << 20)}
    allowance = call("GetAllowance", project=place.project)
    assert (allowance["reserved"], allowance["measured"]["bytes"], trees()) == (most, 0, before)


def test_an_object_that_the_host_has_forged_is_refused_by_path(forge):
    source = forge.new({"src/é.c": "honest"})
    blob = git(source, "rev-parse", "HEAD:src/é.c")
    (source / ".git/objects" / blob[:2] / blob[2:]).write_bytes(zlib.compress(b"blob 6\0forged"))
    failure = fetch(forge.url(source))["failure"]
    assert (failure["cause"], failure["path"]) == ("hash-mismatch", "src/é.c"), failure


def test_what_is_no_repository_says_so_in_one_document(forge):
    done = ctl("--json", "build", f"https://{forge.host}/absent", "--install")
    assert (done.returncode, json.loads(done.stdout)["failure"]["cause"]) == (1, "not-a-repository")
    with replaced("/etc/ssl/certs/ca-certificates.crt", b""):
        assert verdict(fetch(forge.url(forge.new({"a": ""})))) == ("failed", "host-unreachable")


def test_the_allowance_is_reserved_before_any_request(forge, place, configure):
    configure(forge.configuration.replace("[sources]", "[sources]\ndaily_requests = 40"))
    url = forge.url(forge.new({"a": ""}))
    used = fetch(url, place.project)["fetched"]["traffic"]
    assert call("GetAllowance", project=place.project)["measured"] == used
    assert verdict(fetch(url, place.project, commit="nope")) == ("failed", "unknown-revision")
    forge.reset()
    assert verdict(fetch(url, place.project)) == ("failed", "allowance-used")
    assert forge.requests == []


def test_a_fetched_source_counts_toward_its_projects_quota(forge):
    project = Placement.new(storageQuotaBytes=1000).project
    first, second = (forge.url(forge.new({"a": os.urandom(600)})) for _ in range(2))
    assert fetch(first, project)["outcome"] == "succeeded"
    assert call("GetProject", project=project)["project"]["storedBytes"] == 600
    assert verdict(fetch(second, project)) == ("failed", "storage-quota")


def test_the_probe_fails_wherever_the_host_can_be_reached(forge):
    """The installed driver, outside any sandbox, beside a stand-in for the proxy."""
    script = f"""import socket, subprocess, sys
proxy = socket.create_server(("127.0.0.1", 0))
driver = subprocess.Popen([sys.argv[1], "probe", "%s:%d" % proxy.getsockname()])
with proxy.accept()[0] as job:
    job.recv(4096)
    job.sendall(b"HTTP/1.1 200 OK\\r\\n\\r\\n127.0.0.1:{forge.server_port}\\n")
print(driver.wait())"""
    assert check("python3", "-c", script, "/usr/libexec/stillmade/driver") == "1\n"


def test_a_private_source_serves_only_its_project_and_no_job_sees_the_token(forge, place, tmp_path):
    secret = forge.new(writing("cat /proc/self/environ"), "private/secret")
    url, trusted = forge.url(secret), ["--project", "trusted"]
    ended = built(url, *trusted, "--commit", head(secret), "--artifact", "out", "--out", tmp_path)
    source = sealed(url, *trusted)["source"]
    assert predicate(ended)["source"]["private"] == {"project": "trusted"}

    header = forge.requests[0][1]
    for project in (place.project, None):
        assert verdict(fetch(url, project, commit=head(secret))) == ("failed", "access-denied")
        for method, parameters in [
            ("Prepare", {"build": {"source": source, "install": True}}),
            ("Preflight", {"source": source}),
            ("EditSource", {"source": source, "edits": []}),
        ]:
            assert refusal(call, method, project=project, **parameters).name == "NotFound"

    forge.reset()
    public = forge.new({"a": ""}, links={"stolen": (url, secret)})
    assert verdict(fetch(forge.url(public), "trusted")) == ("failed", "missing-submodule")
    forge.moved = {"/private/moved": forge.url(forge.new({"a": ""}))}
    assert verdict(fetch(f"https://{forge.host}/private/moved", "trusted"))[0] == "succeeded"
    assert {path.split("/")[2] for path, sent in forge.requests if sent} == {"moved"}

    kept = [path.read_bytes() for path in Path(DATA / "projects").rglob("*") if path.is_file()]
    for text in (TOKEN, header.split()[1]):
        assert text not in check("journalctl", "--all", "--output=cat")
        assert not any(text.encode() in content for content in kept)
    call("DeleteProject", project="trusted")
    call("PutProject", project="trusted", owner="another")
    assert refusal(call, "Preflight", source=source, project="trusted").name == "NotFound"
    assert_store_is_sound()


LIMITED = b"GitHub is temporarily limiting some unauthenticated downloads. Please retry later."


def in_stream(request, message):
    kind = "result" if request.command == "POST" else "advertisement"
    headers = {"Content-Type": f"application/x-git-upload-pack-{kind}"}
    return request.answer(200, headers, b"%04xERR %s" % (len(message) + 8, message))


# Fixtures of the ways in which GitHub and other hosts are reported to throttle a download.
THROTTLES = {
    "401": lambda it: it.answer(401, {}, b"Repository not found."),
    "403": lambda it: it.answer(403, {"Retry-After": "60"}),
    "429": lambda it: it.answer(429, {}),
    "stream": lambda it: in_stream(it, LIMITED),
}


def throttling(way, method="POST"):
    return lambda it: it.command == method and not it.headers["Authorization"] and way(it)


def assert_throttled_without_advice(ended):
    assert verdict(ended) == ("failed", "host-throttled")
    assert "[[sources.public]]" not in ended["failure"]["message"]


def test_a_throttled_download_can_be_retried_and_uses_the_hosts_public_token(forge, configure):
    source = forge.new({"a": "public"})
    for name, way in THROTTLES.items():
        forge.intercept = throttling(way)
        failure = fetch(forge.url(source))["failure"]
        assert (failure["cause"], failure["retryable"]) == ("host-throttled", True), name
        assert "[[sources.public]]" in failure["message"]
    forge.intercept = throttling(THROTTLES["429"], "GET")
    assert_throttled_without_advice(fetch(forge.url(source)))
    forge.intercept = throttling(lambda it: in_stream(it, b"upload-pack is disabled"))
    failure = fetch(forge.url(source))["failure"]
    assert (failure["cause"], failure["retryable"]) == ("fetch-failed", False)

    token = f'[[sources.public]]\nhost = "{forge.host}"\ncredential = "stillmade.fixture"'
    configure(forge.configuration + token)
    for way in THROTTLES.values():
        forge.intercept = throttling(way)
        ended = fetch(forge.url(source))
        assert tree_of(ended) == git_tree(source)
    assert call("Preflight", source=ended["fetched"]["sealed"]["source"])["commit"] == head(source)

    forge.intercept = lambda it: it.command == "POST" and THROTTLES["429"](it)
    assert_throttled_without_advice(fetch(forge.url(source)))

    # This token would open the private repository, so it must never be sent for it.
    secret = forge.url(forge.new({"a": ""}, "private/unlisted"))
    forge.reset()
    assert verdict(fetch(secret)) == ("failed", "access-denied")
    for way in ("stream", "429"):
        forge.intercept = throttling(THROTTLES[way], "GET")
        assert_throttled_without_advice(fetch(secret))
    assert [sent for _, sent in forge.requests] == [None] * 3


def test_a_repository_that_the_token_cannot_see_is_no_wrong_address(forge):
    call("PutProject", project="trusted", owner="another")
    forge.intercept = lambda it: it.answer(404, {}, b"Repository not found.")
    failure = fetch(f"https://{forge.host}/private/hidden", "trusted")["failure"]
    assert failure["cause"] == "access-denied" and "the admin's token" in failure["message"]


def test_one_project_cannot_tell_what_another_has_fetched(forge):
    source, first, second = forge.new({"a": ""}), Placement.new().project, Placement.new().project
    for project, is_reused in [(first, False), (second, False), (None, False), (second, True)]:
        forge.reset()
        ended = fetch(forge.url(source), project, commit=head(source))
        assert (bool(ended["cachedFrom"]), not forge.requests) == (is_reused, is_reused)


def test_timeout_ends_a_fetch_from_a_silent_host(forge):
    url, released = forge.url(forge.new(writing("true"))), threading.Event()
    forge.intercept, started = lambda _: released.wait(300), time.monotonic()
    status, ended = ctl_json("build", url, "--artifact", "out", "--timeout", "2")
    released.set()
    assert (status, ended["failure"]["cause"]) == (1, "wall-limit")
    assert predicate(ended)["limits"]["wallSeconds"] == 2 and time.monotonic() - started < 100
    forge.reset()
    # A build may take longer than any fetch.
    assert predicate(built(url, "--artifact", "out", "--timeout", "900"))["claim"] == "build"
