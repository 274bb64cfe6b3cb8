"""Files from real encoders, in the types that the decoder reads without any Debian package."""

import json
from pathlib import Path

import pytest

from host import decode, package
from worker import ctl_json, write

SAMPLES = Path(__file__).parents[1] / "samples"
# FFmpeg reads these types, so layers/test_decoders.py has them.
EXPECTED = {
    name: facts
    for name, facts in json.loads((SAMPLES / "expected.json").read_text()).items()
    if facts["mimeType"] not in ("image/avif", "audio/ogg")
}
# A table or an OBJ model that is cut between two lines is only a shorter one.
SHOWING_CUTS = [name for name in EXPECTED if not name.endswith((".csv", ".obj"))]


def sample(name):
    return (SAMPLES / name).read_bytes()


def fault(content, mime_type):
    failure = decode(content, mime_type)["failure"]
    assert failure and failure["cause"] == "output-invalid"
    return failure["message"]


def written_by_a_job(place, content, kind, mime_type):
    ports = {
        "outputs": {"value": {"type": kind}},
        "files": [{"port": "value", "path": "out", "mimeType": mime_type}],
    }
    ended = place.run(package("cp /app/in out", None, {"in": content}, **ports))
    assert ended["outcome"] == "succeeded", ended["failure"]
    return ended["assets"][0]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_file_has_its_type_and_facts(name):
    status, report = ctl_json("media", "check", SAMPLES / name)
    assert status == 0, report
    assert {field: report["asset"].get(field) for field in EXPECTED[name]} == EXPECTED[name]


@pytest.mark.parametrize("name", SHOWING_CUTS)
def test_a_cut_file_is_refused(name):
    content, mime_type = sample(name), EXPECTED[name]["mimeType"]
    assert "is refused as" in fault(content[: len(content) * 3 // 4 + 1], mime_type)


def test_a_refusal_names_its_cause():
    external = sample("trimesh-data.gltf").replace(b"data:", b"mesh.bin#")
    for content, mime_type, words in [
        (sample("gifsicle-moving.gif")[:-1], "image/gif", "before its trailer"),
        (sample("admesh-binary.stl")[:-50], "model/stl", "after 5 of its 6 triangles"),
        (b"P6 60000 60000 255\n", "image/x-portable-anymap", "60000 by 60000"),
        (b'a,b\n1,"two', "text/csv", "never closed"),
        (b"v 0 0 0\nv 1 0", "model/obj", "truncated"),
        (external, "model/gltf+json", "mesh.bin"),
    ]:
        assert words in fault(content, mime_type)


def test_a_signature_finds_the_type_under_any_name(tmp_path):
    for name in ("cwebp-exact.webp", "lame-cover.mp3", "google-plain.woff2", "trimesh-binary.glb"):
        file = write(tmp_path, {"download": sample(name)}) / "download"
        status, report = ctl_json("media", "check", file)
        assert (status, report["asset"]["mimeType"]) == (0, EXPECTED[name]["mimeType"])


def test_a_job_may_write_a_close_relative_of_its_declared_type(place):
    for name, kind, declared in [
        ("pillow-moving.apng", "image", "image/png"),
        ("magick-exact.png", "image", "image/apng"),
        ("fontforge-plain.otf", "font", "font/ttf"),
    ]:
        asset = written_by_a_job(place, sample(name), kind, declared)
        assert asset["mimeType"] == EXPECTED[name]["mimeType"]


def test_text_may_look_like_a_format_that_is_text(place):
    for name in ("cairo-paths.svg", "assimp-ascii.stl", "magick-exact-ascii.ppm"):
        asset = written_by_a_job(place, sample(name), "text", "text/plain")
        assert asset["mimeType"] == "text/plain"
