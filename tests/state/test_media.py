"""Typed outputs, their decoders, and the ports that carry them from one job to the next."""

import base64
import hashlib
import json
import os

import pytest

from host import (
    IMAGE_OUTPUT,
    STATE,
    Placement,
    chunk,
    compressed_zeros,
    decode,
    download,
    manifest,
    operation,
    package,
    png,
    seal_package,
)
from wire import Refusal
from worker import (
    call,
    check,
    ctl,
    ctl_json,
    journal,
    refusal,
    repository,
    result,
    seal,
    statement,
    stdout,
    verdict,
    write,
)

IMAGE_INPUT = {"layer": {"type": "image"}}


def file_port(kind, mime_type, **port):
    file = {"port": "value", "path": "é out", "mimeType": mime_type}
    return {"outputs": {"value": {"type": kind, **port}}, "files": [file]}


def connection(ended, port):
    return {"execution": statement(ended)["predicate"]["execution"], "port": port}


def noise(side):
    return png(side, side, b"".join(b"\0" + os.urandom(side) for _ in range(side)))


def test_producer_application_consumer(place):
    image = noise(16)
    produce = package("cp /app/in.png out.png", None, {"in.png": image}, **IMAGE_OUTPUT)
    script = """cp /inputs/request.json doc; mkdir media; cp /inputs/layer.png media
    cp /inputs/layer.png out.png; touch /inputs/layer.png || echo read-only"""
    edit = package(script, inputs=IMAGE_INPUT, **IMAGE_OUTPUT)
    consume = package("sha256sum < /inputs/layer.png", None, inputs=IMAGE_INPUT)

    produced = place.beside("producer").run(produce)
    edited = place.run(edit, connections={"layer": connection(produced, "picture")})
    consumer, link = place.beside("consumer"), {"layer": connection(edited, "picture")}
    digest = hashlib.sha256(image).hexdigest()
    assert (stdout(edited), stdout(consumer.run(consume, connections=link))) == (
        "read-only\n",
        f"{digest}  -\n",
    )
    assert json.loads(place.files()["doc"])["inputs"]["layer"] == {
        **{"kind": "image", "path": "/inputs/layer.png", "mimeType": "image/png"},
        **{"width": 16, "height": 16, "bytes": len(image), "sha256": digest},
    }
    (asset,) = edited["assets"]
    assert call("GetAsset", project=place.project, asset=asset["asset"])["asset"] == asset
    assert statement(edited)["predicate"]["assets"] == [asset] and download(digest) == image

    request = consumer.request(consume, connections=link)
    terms = consumer.call("Prepare", run=request["run"])["terms"]
    assert terms["permissions"] == ["asset.read", "development"]
    weak = {"grant": consumer.approve({**terms, "permissions": []})}
    assert refusal(call, "Submit", **request | weak).parameters["cause"] == "grant-permission"
    place.put(edit, {"doc": "moved on"})
    assert refusal(call, "Submit", **request).name == "ResultSuperseded"
    stdout(consumer.run(consume, inputs={"layer": edited["outputs"]["picture"]}))


def test_no_other_project_reaches_an_asset_or_a_result(place):
    made = decode(png(), project=place.project)
    consume, value = package("true", None, inputs=IMAGE_INPUT), made["outputs"]["media"]
    for run in (
        {"inputs": {"layer": value}},
        {"connections": {"layer": connection(made, "media")}},
    ):
        stdout(place.run(consume, **run))
        assert refusal(Placement.new().run, consume, **run).name == "NotFound"
        assert refusal(call, "Submit", run={"package": consume, **run}).name == "NotFound"
    call("DeleteAsset", project=place.project, asset=value["asset"])
    assert refusal(place.run, consume, inputs={"layer": value}).name == "NotFound"


def test_ports_are_checked_by_their_declared_types(place):
    kinds = {"text": "1", "integer": 1, "number": 1, "boolean": True, "json": 1}
    ports = {kind: {"type": kind} for kind in kinds} | IMAGE_OUTPUT["outputs"]
    script = f"cp /app/in.png out.png; echo '{json.dumps({'outputs': kinds})}' > result.json"
    producer = package(script, None, {"in.png": png()}, **{**IMAGE_OUTPUT, "outputs": ports})
    ended = place.run(producer)
    inputs = {name: {**port, "optional": True} for name, port in ports.items()}
    consumer, fits = package("true", None, inputs=inputs), set()
    for source in ports:
        for target in ports:
            run = {"package": consumer, "connections": {target: connection(ended, source)}}
            try:
                call("Prepare", project=place.project, run=run)
                fits.add((source, target))
            except Refusal as error:
                assert error.parameters["field"] == f"run.connections.{target}"
    widenings = {("integer", "number"), *((kind, "json") for kind in kinds)}
    assert fits == {(name, name) for name in ports} | widenings


@pytest.mark.parametrize(
    ("kind", "mime_type", "content", "expected"),
    [
        ("text", "text/plain", "\ufeffcafé\r\n".encode(), "café\r\n"),
        ("text", "text/plain", b"", ""),
        ("json", "application/json", '\ufeff{"é":\r\n[1]}\r\n'.encode(), {"é": [1]}),
    ],
)
def test_a_text_or_json_file_becomes_a_value_and_keeps_its_bytes(
    place, kind, mime_type, content, expected
):
    app = package("cp /app/in 'é out'", None, {"in": content}, **file_port(kind, mime_type))
    ended = place.run(app)
    assert (ended["outputs"], download(ended["assets"][0]["sha256"])) == (
        {"value": expected},
        content,
    )


def test_an_optional_file_may_be_absent(place):
    ended = place.run(package("true", None, **file_port("text", "text/plain", optional=True)))
    assert (ended["outcome"], ended["outputs"]) == ("succeeded", {})


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("latin.txt", b"caf\xe9", "UTF-8"),
        ("wide.TXT", "text".encode("utf-16-le"), "UTF-16"),
        ("twice.json", b'{"a": 1, "a": 2}', "twice"),
        ("deep.json", b"[" * 110 + b"]" * 110, "100 levels"),
        ("exact.json", b"9007199254740993", "exact"),
        ("short.png", png(9, 9, rows=bytes(20)), "image/png"),
        ("empty.png", b"", "image/png"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, words):
    status, report = ctl_json("media", "check", write(tmp_path, {name: content}) / name)
    assert (status, report["valid"], report["failure"]["cause"]) == (1, False, "output-invalid")
    assert words in report["failure"]["message"]


def test_a_small_file_that_claims_much_costs_little():
    inflating = chunk(b"zTXt", b"k\0\0" + compressed_zeros(200 << 20))
    for content, expected in [
        (png(2**31 - 1, 2**31 - 1, rows=b""), ("failed", "output-invalid")),
        (png(60_000, 60_000, rows=bytes(60_001)), ("failed", "output-invalid")),
        (png(16_000, 16_000, rows=bytes(16_001)), ("failed", "output-invalid")),
        (png(extra=inflating), ("succeeded", None)),
    ]:
        # The job's own limits are what prove it: meeting one would be another cause.
        ended = decode(content, ceilings={"memoryMib": 16}, timeoutSeconds=10)
        assert verdict(ended) == expected


def test_a_decoder_runs_in_a_sandbox_of_its_own(place):
    ended = place.run(package("cp /app/a out.png", None, {"a": png()}, **IMAGE_OUTPUT))
    entries = journal(f"STILLMADE_EXECUTION_ID={connection(ended, '')['execution']}")
    fenced = [entry for entry in entries if entry["MESSAGE"].startswith("Fenced run")]
    profiles = [entry["STILLMADE_PROFILE"] for entry in fenced]
    assert profiles == ["linux-native-offline/1", "linux-decode-offline/1"]
    assert len({entry["STILLMADE_UID"] for entry in fenced}) == 2
    assert statement(decode(png()))["predicate"]["claim"] == "decode"


def test_files_saved_on_windows_behave_as_clean_ones(tmp_path):
    ports = {"data": {"type": "json"}, "title": {"type": "text"}, **IMAGE_INPUT}
    main = operation("cp /inputs/request.json 'scène é'; cat '/app/résumé 1'", inputs=ports)
    text = manifest({"main": main}, {**STATE, "documents": ["scène é"]}, ["résumé 1"])
    seen = []
    for name, mark, newline in [("clean", "", "\n"), ("Mes données", "\ufeff", "\r\n")]:
        files = {"stillmade.json": text, "é.json": {"é": [1, 2]}}
        files = {
            path: mark + json.dumps(value, indent=2, ensure_ascii=False).replace("\n", newline)
            for path, value in files.items()
        }
        files |= {"résumé 1": "x", "é.txt": mark + "Café", "é 1.png": png()}
        folder = write(tmp_path / name, files)
        given = {"data": "é.json", "title": "é.txt", "layer": "é 1.png"}
        options = [f"--input-file={port}={folder / file}" for port, file in given.items()]
        status, ended = ctl_json("run", folder, "--project", name, "--placement", name, *options)
        assert status == 0, ended
        seen.append((ended["revision"]["package"], Placement(name, name).files()))
    assert seen[0] == seen[1]
    assert "valid text/plain" in ctl("media", "check", folder / "résumé 1").stdout
    check("stillmadectl", "media", "check", "--type", "text/plain", folder / "résumé 1")


def test_a_package_carries_the_identity_of_its_build(place, tmp_path):
    cmake = "cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\nfile(WRITE /work/build/made x)"
    source = seal(repository(tmp_path, {"CMakeLists.txt": cmake}))
    built = result(call("Submit", build={"source": source, "artifacts": ["made"]})["execution"])
    build = hashlib.sha256(base64.b64decode(built["receipt"]["payload"])).hexdigest()
    operations = {"main": operation("true")}
    error = refusal(seal_package, operations, None, {"made": "other"}, build=build)
    assert error.parameters["field"] == "manifest.build"
    request = place.request(seal_package(operations, None, {"made": "x"}, build=build))
    submitted = call("Submit", **request, identities={"source": source, "build": build})
    signed = statement(result(submitted["execution"]))["predicate"]
    assert (signed["build"], signed["source"]) == (build, statement(built)["predicate"]["source"])
