"""Fixture projects, and what the worker made of a source."""

import hashlib
import json
import os
import re

from worker import DATA, check, ctl_json, repository, statement


def project(body, languages="NONE"):
    return f"cmake_minimum_required(VERSION 3.20)\nproject(fixture {languages})\n{body}\n"


def resuming(done):
    """The options that resume a failed build, as its advice gives them."""
    return ["--resume", re.findall(r"stillmadectl build --resume (\S+)", done.stderr)[-1]]


def writing(command):
    """A project whose artifact `out` is what a shell command prints. It is in no cache."""
    script = f"{command} # {os.urandom(8).hex()}"
    run = "execute_process(COMMAND sh -e make.sh OUTPUT_FILE /work/build/out"
    run += " WORKING_DIRECTORY /work/src COMMAND_ERROR_IS_FATAL ANY)"
    return {"CMakeLists.txt": project(run), "make.sh": script}


def built(*arguments):
    status, ended = ctl_json("build", *arguments)
    assert status == 0, json.dumps(ended.get("failure") or ended)
    return ended


def run_built(ended, *command, using=()):
    """Returns what a command prints with the build's install tree in /app."""
    packages = [f"--with={it}" for it in using]
    return check(
        "stillmadectl", "exec", "--build", ended["receiptDigest"], *packages, "--", *command
    )


def failure(*arguments):
    status, ended = ctl_json("build", *arguments)
    assert status == 1, ended.get("failure") or ended
    return ended["failure"]


def cmake_failure(folder, body, *arguments, languages="NONE", files=None):
    source = repository(folder, {"CMakeLists.txt": project(body, languages), **(files or {})})
    return failure(source, "--artifact", "out", *arguments)


def refused(*arguments):
    status, error = ctl_json(*arguments)
    assert status == 2, error
    return error


def sealed(*arguments, command="seal"):
    status, answer = ctl_json("source", command, *arguments)
    assert status == 0, answer
    return answer


def lacks(found):
    return [(it["kind"], it["name"], *it["debianPackages"][:1]) for it in found["missing"]]


def predicate(ended):
    return statement(ended)["predicate"]


def sha256(content):
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def stored_tree(digest):
    """Each path's mode and content, from the bytes that a job would be given."""
    stem, files = DATA / "blocks/trees-v1" / digest, {}
    with stem.with_suffix(".bytes").open("rb") as contents:
        for entry in json.loads(stem.with_suffix(".json").read_text())["entries"]:
            mode = "100755" if entry["executable"] else "100644"
            mode = "120000" if entry["kind"] == "link" else mode
            files[entry["path"]] = (mode, contents.read(entry["length"]))
    return files


def git_tree(folder, revision="HEAD", submodules=None, prefix=""):
    """The same from `git ls-tree -r`. `submodules` has each one's repository, by its whole path."""
    files = {}
    for line in check("git", "-C", folder, "ls-tree", "-rz", revision).split("\0")[:-1]:
        (mode, _, name), path = line.split("\t")[0].split(), prefix + line.split("\t")[1]
        if mode == "160000":
            files |= git_tree(submodules[path], name, submodules, path + "/")
        else:
            files[path] = (mode, check("git", "-C", folder, "cat-file", "blob", name, text=False))
    return files
