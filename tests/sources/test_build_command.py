"""What `stillmadectl build` shows, saves and repeats when a build takes several rounds."""

import json
import os
import pty
import signal
import subprocess
import termios
from contextlib import suppress

from builds import built, predicate, project, refused
from worker import call, check, ctl, ctl_json, repository, write


def calculating(folder, then="true"):
    """A fixture that needs the program bc, under a name that no reading of its files can find."""
    body = f"""string(CONCAT NAME b c) # {os.urandom(8).hex()}
find_program(CALCULATOR ${{NAME}} REQUIRED)
add_custom_target(answer ALL sh /work/src/make.sh ${{CALCULATOR}})"""
    script = f"echo '6 * 7' | $1 > /work/build/out; {then}"
    return repository(folder, {"CMakeLists.txt": project(body), "make.sh": script})


def newest_job():
    return call("ListJobs")["jobs"][0]["execution"]


def test_only_the_result_is_saved_and_a_repeat_runs_no_round_again(tmp_path):
    arguments = [calculating(tmp_path / "source"), "--artifact", "out", "--request-id", "x" * 128]
    ended = built(*arguments, "--out", tmp_path / "out")
    first, second = ended["rounds"]
    assert (first["failure"]["cause"], second["outcome"]) == ("missing-tool", "succeeded")
    assert second["execution"] == ended["execution"] and "bc" in " ".join(second["notes"])
    assert first["receipt"] != second["receipt"] == ended["receipt"]
    assert json.loads((tmp_path / "out/receipt.json").read_text()) == ended["receipt"]
    assert (tmp_path / "out/out").read_text() == "42\n"

    before, done = newest_job(), ctl("build", *arguments)
    assert (done.returncode, newest_job()) == (0, before)
    assert f"==> round 1: job {first['execution']} failed" in done.stderr
    assert "==> round 2\n" in done.stderr and "\x1b" not in done.stderr
    assert refused("build", *arguments, "--probe")["error"].endswith("RequestConflict")


def test_a_package_that_is_asked_for_saves_a_round_and_an_unknown_one_is_refused(tmp_path):
    arguments = [calculating(tmp_path), "--artifact", "out", "--with"]
    ended = built(*arguments, "bc")
    assert len(ended["rounds"]) == 1
    assert "bc" in [it["name"] for it in predicate(ended)["layer"]["packages"]]
    before, error = newest_job(), refused("build", *arguments, "no-such-package")
    assert (error["parameters"]["cause"], newest_job()) == ("package-unknown", before)


def test_an_interrupt_cancels_the_running_round_and_starts_no_other(tmp_path):
    source = calculating(tmp_path, then="sleep 600")
    command = ["stillmadectl", "--json", "build", source, "--artifact", "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"==> compile\n" in process.stderr
        process.send_signal(signal.SIGINT)
        ended = json.loads(process.communicate()[0])
    assert [it["outcome"] for it in ended["rounds"]] == ["failed", "cancelled"]
    assert (process.returncode, call("ListJobs", active=True)["jobs"]) == (1, [])


def test_a_terminal_gets_a_bar_and_a_spinner_and_loses_no_output(tmp_path):
    source = calculating(tmp_path, then="sleep 1; printf 'no line end' >&2; false")
    command = ["stillmadectl", "build", source, "--artifact", "out", "--with=bc", "--with=units"]
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        # Reading fails once the command has closed its terminal.
        with suppress(OSError), open(controller, "rb", buffering=0) as screen:
            while more := screen.read(4096):
                shown += more
    assert b"packages [" in shown and b"KiB of Debian packages" in shown.replace(b"MiB", b"KiB")
    assert b" compile 0s" in shown and b"no line end" in shown


GLUE = """#include <stillmade.h>
const char *version(void);
int main(void) { stillmade_return_text("version", version()); return stillmade_finish(); }"""
LIBRARY = """#include <yaml.h>
const char *version(void) { return yaml_get_version_string(); }"""


def test_preflight_names_the_build_packages_and_a_package_gets_only_those_that_it_runs_on(tmp_path):
    body = "add_library(own SHARED own.c)\ntarget_link_libraries(own yaml)\ninstall(TARGETS own)"
    source = repository(
        tmp_path / "source", {"CMakeLists.txt": project(body, "C"), "own.c": LIBRARY}
    )
    forecast = check("stillmadectl", "source", "preflight", source)
    assert "System: cmake\n  Debian packages: libyaml-dev\n  To download" in forecast

    done = ctl("build", source, "--install", "--out", tmp_path / "built")
    assert "To run, it needs these Debian packages: libyaml-0-2\n" in done.stderr
    status, made = ctl_json(
        *("package", "create", tmp_path / "built", "--name", "own", "--out", tmp_path / "package"),
        *("--glue", write(tmp_path, {"glue.c": GLUE}) / "glue.c", "--output", "version=text"),
        *("--with", "bc"),
    )
    assert (status, made.get("manifest", made)["packages"]) == (0, ["bc", "libyaml-0-2"])
    assert json.loads(check("stillmadectl", "run", tmp_path / "package"))["version"][:4] == "0.2."
