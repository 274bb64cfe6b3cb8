"""Ports for any file and for sequences, conversions, progress, and the large profile."""

import json
import os

from builds import predicate
from host import decode, download, operation, package, png, seal_package, upload
from worker import call, ctl, ctl_json, let_go, refusal, result, stdout, until, verdict, write

FRAMES = {
    "outputs": {"frames": {"type": "sequence"}},
    "files": [{"port": "frames", "path": "frames", "mimeType": "image/png"}],
}
COPY_FRAMES = "mkdir frames; cp /app/*.png frames"
SHOW = "cat /inputs/request.json"
LARGE = "linux-native-large-offline/1"


def seen(ended):
    return json.loads(stdout(ended))["inputs"]


def connect(ended, port):
    return {"execution": predicate(ended)["execution"], "port": port}


def test_a_sequence_keeps_the_order_of_its_numbers_from_one_job_to_the_next(place):
    frames = {f"f{width}.png": png(width) for width in range(1, 301)}
    made = place.run(package(COPY_FRAMES, None, frames, **FRAMES))
    assert [it["width"] for it in made["outputs"]["frames"]["items"]] == list(range(1, 301))
    script = f"{SHOW}; cmp /app/tenth /inputs/sequences/in/000010.png"
    reader = package(script, None, {"tenth": png(10)}, inputs={"in": {"type": "sequence"}})
    got = seen(place.beside("next").run(reader, connections={"in": connect(made, "frames")}))["in"]
    assert (got["path"], len(got["items"])) == ("/inputs/sequences/in", 300)
    assert got["items"][299]["width"] == 300 and "asset" not in got["items"][0]


def test_a_sequence_with_a_cut_frame_or_none_fails_by_name(place):
    cut = place.run(package(COPY_FRAMES, None, {"1.png": png(), "2.png": png()[:-9]}, **FRAMES))
    assert (
        verdict(cut) == ("failed", "output-invalid") and "frames/2.png" in cut["failure"]["message"]
    )
    assert verdict(place.run(package("mkdir frames", None, **FRAMES))) == (
        "failed",
        "output-missing",
    )


def test_a_folder_on_the_command_line_is_a_sequence(tmp_path):
    write(tmp_path, {"in/b10.png": png(10), "in/b9.png": png(9), "in/.DS_Store": "x"})
    reader = package(SHOW, None, inputs={"in": {"type": "sequence", "formats": ["png"]}})
    _, ended = ctl_json("run", reader, "--development", f"--input-file=in={tmp_path}/in")
    assert [it["width"] for it in seen(ended)["in"]["items"]] == [9, 10]


def test_any_other_file_is_marked_and_keeps_its_extension(place):
    port = {"outputs": {"out": {"type": "file"}}, "files": [{"port": "out", "path": "a.XCF"}]}
    made = place.run(package("printf 'gimp xcf' > a.XCF", None, **port))
    (asset,) = predicate(made)["assets"]
    assert (asset["decoded"], asset["mimeType"]) == (False, "application/octet-stream")
    connections, following = {"in": connect(made, "out")}, place.beside("next")

    def reader(**port):
        return package("cat /inputs/in.xcf", None, inputs={"in": port})

    assert (
        stdout(following.run(reader(type="file", formats=["xcf"]), connections=connections))
        == "gimp xcf"
    )
    refused = refusal(following.run, reader(type="file", formats=["png"]), connections=connections)
    assert ".xcf" in str(refused) and "image/png" in str(refused)
    assert "image" in str(refusal(following.run, reader(type="image"), connections=connections))
    imported = result(
        call("Submit", media={"blob": upload(png()[:-9]), "extension": "PNG"})["execution"]
    )
    assert imported["outputs"]["media"]["extension"] == "png"


def test_an_input_is_converted_once_to_a_format_that_its_port_takes(place):
    image = decode(png(2, 1, b"\0\x07\xfe"), project=place.project)["outputs"]["media"]
    ports = {"inputs": {"in": {"type": "image", "formats": ["jpg", "ppm"]}}}
    ports |= {"outputs": {"out": {"type": "image"}}, "files": [{"port": "out", "path": "a.pnm"}]}
    app = package(f"{SHOW}; cp /inputs/in.pnm a.pnm", None, **ports)
    for ended in (place.run(app, inputs={"in": image}) for _ in range(2)):
        assert seen(ended)["in"]["convertedFrom"]["sha256"] == image["sha256"]
        assert download(ended["outputs"]["out"]["sha256"]).endswith(b"\x07" * 3 + b"\xfe" * 3)
        assert predicate(ended)["profile"] == "linux-native-offline/1"
    jobs = call("ListJobs", project=place.project)["jobs"]
    conversions = [result(it["execution"]) for it in jobs if "convert" in it["profile"]]
    assert [it["cachedFrom"] is None for it in conversions] == [False, True]
    vector = package("true", None, inputs={"in": {"type": "image", "formats": ["svg"]}})
    refused = refusal(place.run, vector, inputs={"in": image}).parameters
    assert refused["reason"] == "the asset is image/png, which cannot be converted to image/svg+xml"


def test_a_file_of_another_kind_is_refused_with_the_formats_that_its_port_takes(tmp_path):
    (tmp_path / "a.wav").write_bytes(png())
    app = package("true", None, inputs={"in": {"type": "audio"}})
    done = ctl("run", app, "--development", f"--input-file=in={tmp_path}/a.wav")
    assert done.returncode == 2
    assert "it is image/png, and the port takes an audio asset: wav, " in done.stderr


def test_an_accepted_png_of_any_size_is_a_valid_input(place):
    noise = b"".join(b"\0" + os.urandom(2300) for _ in range(2300))
    image = decode(png(2300, 2300, noise), project=place.project)["outputs"]["media"]
    app = package("wc -c < /inputs/in.png", None, inputs={"in": {"type": "image"}})
    assert int(stdout(place.run(app, inputs={"in": image}))) == image["bytes"] > 5_000_000


def test_a_job_reports_its_progress(place):
    script = "echo stillmade-progress 3/8 >&2; echo up; until test -e go; do sleep 0.05; done"
    execution = place.start(package(script, None))
    until(lambda: call("GetJob", execution=execution)["job"]["progress"] == {"done": 3, "total": 8})
    let_go()
    assert stdout(result(execution)) == "up\n"


def test_a_package_can_ask_for_the_large_profile_which_its_grant_names(place):
    script = "head -c 200M /dev/zero > big; echo $STILLMADE_MEMORY_BYTES"
    large = seal_package({"main": operation(script)}, None, profile=LARGE)
    assert place.call("Prepare", run={"package": large})["terms"]["profile"] == LARGE
    ended = place.run(large)
    assert (int(stdout(ended)), predicate(ended)["limits"]["wallSeconds"]) == (3 << 30, 3600)
    assert verdict(place.run(package(script, None))) == ("failed", "scratch-limit")
