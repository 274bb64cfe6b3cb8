"""Packages of the worker that list Debian packages. All of them are fixtures."""

import json
from pathlib import Path

from disk import lose_the_store
from host import APPEND, IMAGE_OUTPUT, operation, png, seal_package
from releases import BASE
from sessions import FIXTURE, Session, seal_folder
from worker import (
    COMPUTE,
    DATA,
    SHARE,
    assert_store_is_sound,
    call,
    check,
    ctl_json,
    journal,
    refusal,
    restart,
    result,
    run,
    shell,
    statement,
    stdout,
    until,
    write,
)

MARK = "etc/stillmade-layer"


def collect_everything():
    for _ in range(3):
        check("stillmadectl", "gc", "--keep-results=0", "--keep-uploads=0")


def test_saved_state_keeps_its_layer_until_an_upgrade_moves_it(mirror, place):
    old, unused = mirror.add("tool"), mirror.add("unused")
    app = seal_package({"edit": operation(f"tool; {APPEND}")}, packages=["tool"])
    first = place.run(app)
    assert stdout(first) == "tool 1\n"
    assert first["revision"]["layer"] == statement(first)["predicate"]["layer"]["id"]
    stdout(shell("unused", packages=["unused"]))

    del mirror.files[old]
    mirror.add("tool", "2")
    collect_everything()
    restart()
    assert stdout(place.run(app)) == "tool 1\n"
    stdout(shell("unused", packages=["unused"]))
    assert (mirror.requests.count(old), mirror.requests.count(unused)) == (1, 2)

    approved = place.request(app)
    status, report = ctl_json("runtime", "upgrade", "base")
    assert (status, report["packages"], len(report["placements"])) == (0, [app], 1)
    assert place.history()[-1]["layer"] != first["revision"]["layer"]
    stale = refusal(call, "Submit", **approved | {"revision": place.revision()})
    assert "package layer" in stale.parameters["reason"]
    assert stdout(place.run(app)) == "tool 2\n" and place.files() == {"doc": b"line\n" * 3}
    assert ctl_json("runtime", "upgrade", "base")[1]["placements"] == []

    collect_everything()
    place.call("Restore", revision=place.revision(), to=first["revision"]["revision"])
    assert stdout(place.run(app)) == "tool 1\n"
    assert_store_is_sound()
    place.call("DeletePlacement")


def test_a_staged_layer_outlasts_a_restart_and_shares_its_files(mirror):
    mirror.add("tool")
    mirror.add("other")
    for packages in (["tool"], ["tool", "other"]):
        layer = statement(shell("tool", packages=packages))["predicate"]["layer"]["id"]
    marks = DATA.glob(f"cache/layers/*/{MARK}")
    folders = [it.parents[1] for it in marks if it.read_text() == layer]
    until(lambda: all((it / "whole.json").exists() for it in folders))
    restart()
    before = set((DATA / "cache/layers").iterdir())
    assert stdout(shell("other", packages=["other", "tool"])) == "other 1\n"
    assert set((DATA / "cache/layers").iterdir()) == before
    assert min((it / "usr/bin/tool").stat().st_nlink for it in folders) >= 3


def test_an_admission_names_each_deb_and_ends_with_its_layer(mirror, tmp_path):
    doubler = {"usr/bin/double": "#!/bin/sh\necho $(($1 * 2))\n"}
    mirror.add("tool", files=doubler)
    script = """n=$(grep -oP '"n": ?\\K[0-9]+' /inputs/request.json)
    twice=$(double $n); echo "{\\"outputs\\": {\\"twice\\": $twice}}" > result.json"""
    ports = {"inputs": {"n": {"type": "integer"}}, "outputs": {"twice": {"type": "integer"}}}
    app = seal_package({"main": operation(script, **ports)}, None, packages=["tool"])
    cases = [{"inputs": {"n": n}, "outputs": {"twice": 2 * n}} for n in (1, 21)]
    baseline = {"formatVersion": 1, "method": "By arithmetic", "program": ["/usr/bin/double"]}
    write(tmp_path, {"baseline.json": json.dumps(baseline | {"cases": cases})})

    def review():
        out = tmp_path / f"report-{len(list(tmp_path.iterdir()))}"
        options = ("--baseline", tmp_path / "baseline.json", "--out", out)
        check("stillmadectl", "package", "review", app, *options)
        signed = statement({"receipt": json.loads((out / "receipt.json").read_text())})["predicate"]
        return signed["claim"], [(it["name"], it["version"]) for it in signed["layer"]["packages"]]

    def status():
        return run("stillmadectl", "package", "status", app).stdout

    assert review() == ("admission", [("tool", "1")])
    assert "new review" not in status()
    mirror.add("tool", "2", files=doubler)
    assert app in check("stillmadectl", "runtime", "upgrade", "base")
    assert "new review" in status()
    assert review() == ("admission", [("tool", "2")])


def root_of(*pattern):
    return Path(f"/proc/{check('pgrep', *pattern).split()[0]}/root")


def test_the_decoder_never_runs_on_a_jobs_layer(mirror, place):
    mirror.add("tool")
    main = operation(f"test -e /{MARK}; cp /app/a.png out.png", **IMAGE_OUTPUT)
    app = seal_package({"main": main}, None, {"a.png": png()}, packages=["tool"])
    job = place.submit(app)
    assert result(job)["outcome"] == "succeeded"
    staged = {
        (it["STILLMADE_PROFILE"], it["MESSAGE"])
        for it in journal(
            f"STILLMADE_EXECUTION_ID={job}", "_SYSTEMD_UNIT=stillmade-supervisor.service"
        )
    }
    assert ("linux-decode-offline/1", "Staged /inputs") in staged
    assert [profile for profile, message in staged if message == "Staged /usr"] == [COMPUTE]


def test_the_display_never_runs_on_a_sessions_layer(mirror, place, tmp_path):
    check("install", "--mode=644", *SHARE.glob("*.pem"), "/etc/stillmade/runtime-keys")
    check("stillmadectl", "runtime", "install", *SHARE.glob("*.runtime"))
    mirror.add("tool", files={"usr/bin/Xtigervnc": "#!/bin/sh\nexit 1\n"})
    check("cp", "-R", f"{FIXTURE}/.", tmp_path)
    manifest = json.loads((FIXTURE / "stillmade.json").read_text()) | {"packages": ["tool"]}
    write(tmp_path, {"stillmade.json": json.dumps(manifest)})
    session = Session.open(place, package=seal_folder(tmp_path))
    assert (root_of("--full", "^python3.*fixture.py") / MARK).exists()
    assert not (root_of("--full", "^Xtigervnc") / MARK).exists()
    session.edit("a")
    session.save()
    assert place.get()["revision"]["layer"]
    call("Cancel", execution=session.id)
    result(session.id)


def test_a_backup_brings_a_layer_to_a_new_worker_without_the_mirror(mirror, place, tmp_path):
    mirror.add("tool")
    app = seal_package({"edit": operation(f"tool; {APPEND}")}, packages=["tool"])
    before = stdout(place.run(app))
    check("stillmadectl", "backup", tmp_path / "backup")
    lose_the_store()
    check("stillmadectl", "runtime", "install", BASE)
    check("stillmadectl", "restore", tmp_path / "backup")
    mirror.files.clear()
    collect_everything()
    for mark in DATA.glob("cache/layers/*/whole.json"):
        mark.unlink()
    restart()
    assert stdout(place.run(app)) == before
    assert_store_is_sound()
    upgrade = run("stillmadectl", "runtime", "upgrade", "base")
    assert upgrade.returncode == 1 and "not every package layer was updated" in upgrade.stderr


def test_a_refused_update_is_reported_and_does_not_hold_up_the_others(mirror, place):
    mirror.add("tool")
    mirror.add("other")
    apps = [seal_package({"edit": operation(it)}, packages=[it]) for it in ("tool", "other")]
    for app in apps:
        place.request(app)
    mirror.add("tool", "2")
    mirror.add("other", "2", Depends="absent")
    assert ctl_json("runtime", "upgrade", "base", "--project", place.project)[1]["packages"] == []
    status, report = ctl_json("runtime", "upgrade", "base")
    assert (status, [it in report["packages"] for it in apps]) == (1, [True, False])
