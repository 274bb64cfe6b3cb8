"""Files from real encoders, in the types for which the worker installs FFmpeg by itself."""

import json
from pathlib import Path

import pytest

from worker import ctl, write

SAMPLES = Path(__file__).parents[1] / "samples"
EXPECTED = {
    name: facts
    for name, facts in json.loads((SAMPLES / "expected.json").read_text()).items()
    if facts["mimeType"] in ("image/avif", "audio/ogg")
}
# The first check downloads FFmpeg and its libraries.
INSTALL_SECONDS = 1200


def check_file(path):
    return json.loads(ctl("--json", "media", "check", path, timeout=INSTALL_SECONDS).stdout)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_file_has_its_type_and_facts(name):
    report = check_file(SAMPLES / name)
    assert report["valid"], report
    assert {field: report["asset"].get(field) for field in EXPECTED[name]} == EXPECTED[name]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_cut_file_is_refused(tmp_path, name):
    report = check_file(write(tmp_path, {name: (SAMPLES / name).read_bytes()[:-9]}) / name)
    assert (report["valid"], report["failure"]["cause"]) == (False, "output-invalid")
    assert "truncated" in report["failure"]["message"]


def test_an_ogg_file_that_is_cut_between_two_pages_is_refused(tmp_path):
    whole = (SAMPLES / "ffmpeg-opus.ogg").read_bytes()
    report = check_file(write(tmp_path, {"a.ogg": whole[: whole.rindex(b"OggS")]}) / "a.ogg")
    assert "its last page is missing" in report["failure"]["message"]
