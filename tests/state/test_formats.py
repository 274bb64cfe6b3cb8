"""Images, sound and JSON as encoders really write them. Every file here is a generated fixture."""

import struct

import pytest

from host import IMAGE_OUTPUT, chunk, decode, package, png, upload
from worker import call, ctl_json, refusal, result, write

END_OF_IMAGE = b"\xff\xd9"
# One byte for each 8 by 8 block of a grey image of 256 by 32 pixels.
BLOCKS = bytes(2 * (index % 60) for index in range(128))


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def jpeg_header(frame_marker, dc_bits, metadata=b""):
    """Each Huffman table has one code: a DC value of `dc_bits` bits, and the end of a block."""
    one_code = b"\1" + bytes(15)
    return (
        b"\xff\xd8"
        + metadata
        + segment(0xDB, b"\0" + b"\1" * 64)
        + segment(frame_marker, struct.pack(">BHHB3B", 8, 32, 256, 1, 1, 0x11, 0))
        + segment(0xC4, b"\0" + one_code + bytes([dc_bits]) + b"\x10" + one_code + b"\0")
    )


def scan(first, last, data):
    return segment(0xDA, bytes([1, 1, 0, first, last, 0])) + data


def jpeg(metadata=b"", last_coefficient=63, data=BLOCKS, end=END_OF_IMAGE):
    return jpeg_header(0xC0, 6, metadata) + scan(0, last_coefficient, data) + end


def progressive_jpeg(second_scan):
    return jpeg_header(0xC2, 7) + scan(0, 0, BLOCKS) + second_scan + END_OF_IMAGE


def tiff(orientation, order=">", before=(), after=(), next_directory=0):
    """Exif's content. Each other field is its tag, type, count and offset."""
    fields = [struct.pack(f"{order}HHII", *field) for field in (*before, *after)]
    fields.insert(len(before), struct.pack(f"{order}HHIHH", 0x112, 3, 1, orientation, 0))
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIH", 42, 8, len(fields))
    return header + b"".join(fields) + struct.pack(f"{order}I", next_directory)


def exif(content):
    return segment(0xE1, b"Exif\0\0" + content)


def facts(content, mime_type):
    ended = decode(content, mime_type)
    assert ended["outcome"] == "succeeded", ended["failure"]
    return ended["outputs"]["media"]


def fault(content, mime_type):
    failure = decode(content, mime_type)["failure"]
    assert failure["cause"] == "output-invalid"
    return failure["message"]


def cases(names, table):
    return pytest.mark.parametrize(names, table.values(), ids=table)


def test_all_eight_orientations_in_both_byte_orders():
    rotations = [0, 0, 180, 180, 90, 90, 270, 270]
    for orientation, rotation in enumerate(rotations, 1):
        expected = (rotation, True if orientation in (2, 4, 5, 7) else None)
        for found in (
            facts(jpeg(exif(tiff(orientation, ">"))), "image/jpeg"),
            facts(png(extra=chunk(b"eXIf", tiff(orientation, "<"))), "image/png"),
        ):
            assert (found["rotation"], found.get("mirrored")) == expected, orientation
    prefixed = png(extra=chunk(b"eXIf", b"Exif\0\0" + tiff(6)))
    assert facts(prefixed, "image/png")["rotation"] == 90
    assert "rotation" not in facts(png(), "image/png")


@cases(
    "metadata",
    {
        "thumbnail removed": exif(tiff(6, next_directory=9000)),
        "location removed": exif(tiff(6, "<", after=[(0x8825, 4, 1, 9000)])),
        "stale field first": exif(tiff(6, before=[(0x10F, 2, 40, 9000)])),
        "directories in a circle": exif(tiff(6, next_directory=8)),
        "no last pointer": exif(tiff(6)[:-4]),
        "XMP first": segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0<x/>") + exif(tiff(6)),
    },
)
def test_a_fault_in_exif_does_not_lose_the_rotation(metadata):
    assert facts(jpeg(metadata), "image/jpeg")["rotation"] == 90


@cases(
    "content",
    {
        "progressive": progressive_jpeg(scan(1, 63, bytes(16))),
        "unknown JFIF version": jpeg(segment(0xE0, b"JFIF\0\2\1\0\0\1\0\1\0\0")),
        "bytes between segments": jpeg(segment(0xFE, b"note") + b"stray"),
        "wrong range of coefficients": jpeg(last_coefficient=0),
        "padding after the scan": jpeg(end=bytes(500) + END_OF_IMAGE),
        "no end marker": jpeg(end=b""),
        "a video appended": jpeg() + b"\0\0\0\x18ftypmp42",
    },
)
def test_a_loosely_written_jpeg_is_whole(content):
    found = facts(content, "image/jpeg")
    assert (found["width"], found["height"], found["rotation"]) == (256, 32, 0)


@cases(
    ("content", "words"),
    {
        "cut": (jpeg(data=BLOCKS[:64], end=b""), "truncated"),
        "cut and closed": (jpeg(data=BLOCKS[:64]), "truncated"),
        "cut behind a harmless fault": (jpeg(last_coefficient=0, data=BLOCKS[:64]), "truncated"),
        "progressive, cut and closed": (progressive_jpeg(scan(1, 63, bytes(8))), "truncated"),
        "cut between scans": (progressive_jpeg(b""), "truncated"),
        "filled up with zeros": (jpeg(data=BLOCKS[:64] + bytes(500)), "cannot decode"),
        "data left over": (jpeg(data=BLOCKS * 2), "cannot decode"),
    },
)
def test_a_damaged_jpeg_is_refused(content, words):
    assert words in fault(content, "image/jpeg")


def riff_chunk(name, body, length=None, order="<"):
    return name + struct.pack(f"{order}I", len(body) if length is None else length) + body


def wav(length=None, *, form=b"RIFF", bits=16, channels=1, extensible=None, before=b"", after=b""):
    """Half a second at 8 kHz. `length` is what the data chunk declares."""
    order, block = ">" if form == b"RIFX" else "<", channels * ((bits + 7) // 8)
    tag = 0xFFFE if extensible else 1
    fields = struct.pack(f"{order}HHIIHH", tag, channels, 8000, 8000 * block, block, bits)
    if extensible:
        guid_end = bytes.fromhex("00001000800000aa00389b71")
        fields += struct.pack("<HHII", 22, bits, 0, extensible) + guid_end
    data = riff_chunk(b"data", bytes(4000 * block), length, order)
    body = b"WAVE" + before + riff_chunk(b"fmt ", fields, order=order) + data + after
    return riff_chunk(form, body, order=order)


def wav_64(form, length=8000, **options):
    sizes = riff_chunk(b"ds64", struct.pack("<QQQI", 0, length, 0, 0))
    return wav(0xFFFFFFFF, form=form, before=sizes, **options)


TAGS = riff_chunk(b"LIST", b"INFO" + riff_chunk(b"INAM", b"n" * 400))


@cases(
    ("content", "codec"),
    {
        "length left at zero": (wav(0), "int16"),
        "SoX to a pipe": (wav(0x7FFFF000), "int16"),
        "SoX, 24-bit stereo": (wav(0x7FFFEFFC, bits=24, channels=2, extensible=1), "int24"),
        "arecord to a pipe": (wav(0x80000000), "int16"),
        "GStreamer to a pipe": (wav(0x7FFF0000), "int16"),
        "FFmpeg to a pipe": (wav(0xFFFFFFFF), "int16"),
        "length with the header": (wav(8044), "int16"),
        "RF64": (wav_64(b"RF64", after=TAGS), "int16"),
        "RF64 to a pipe": (wav_64(b"RF64", 2**64 - 1), "int16"),
        "BW64": (wav_64(b"BW64"), "int16"),
        "big-endian": (wav(form=b"RIFX"), "int16"),
        "20 bits": (wav(bits=20), "int24"),
        "32 float channels": (wav(bits=32, channels=32, extensible=3), "float32"),
        "tags at the end": (wav(after=TAGS) + b"TAG" + bytes(125), "int16"),
        "odd chunk, padded": (wav(before=riff_chunk(b"iXML", b"abc") + b"\0"), "int16"),
        "odd chunk, not padded": (wav(before=riff_chunk(b"iXML", b"abc")), "int16"),
        "no length for the file": (b"RIFF" + bytes(4) + wav()[8:], "int16"),
    },
)
def test_a_loosely_written_wav_has_its_true_length(content, codec):
    found = facts(content, "audio/wav")
    assert (found["milliseconds"], found["codec"], found["sampleRate"]) == (500, codec, 8000)


def test_the_tags_of_an_empty_wav_are_no_samples():
    assert facts(wav(0)[:44] + TAGS, "audio/wav")["milliseconds"] == 0


@cases(
    ("content", "words"),
    {
        "cut": (wav()[:-2], "truncated after 3999 of its 4000 samples"),
        "cut by a chunk header's length": (wav()[:-8], "truncated"),
        "RF64, cut": (wav_64(b"RF64")[:-4000], "truncated after 2000 of its 4000 samples"),
        "cut in the header": (wav()[:30], "truncated"),
        "no channels": (wav(channels=0), "0 channels"),
        "compressed": (wav(extensible=0x55), "save it as integer or float PCM"),
    },
)
def test_a_damaged_wav_is_refused(content, words):
    assert words in fault(content, "audio/wav")


def test_a_file_has_the_type_of_its_content(tmp_path):
    for name, content, mime_type in [
        ("photo.png", jpeg(), "image/jpeg"),
        ("photo.txt", png(), "image/png"),
        ("recording", wav(), "audio/wav"),
        ("sound.mp4", wav(), "audio/wav"),
        ("map.geojson", b'{"type": "Point"}', "application/json"),
        ("NOTES", b"The free text", "text/plain"),
    ]:
        status, report = ctl_json("media", "check", write(tmp_path, {name: content}) / name)
        assert (status, report["asset"]["mimeType"]) == (0, mime_type), name
    for name, content, options, words in [
        ("page.png", b"<!DOCTYPE html><html>", [], "text/html"),
        ("photo.jpg", b"8BPS\0\1" + bytes(20), [], "image/vnd.adobe.photoshop"),
        ("photo.png", jpeg(), ["--type", "image/png"], "it is image/jpeg"),
    ]:
        file = write(tmp_path, {name: content}) / name
        status, report = ctl_json("media", "check", *options, file)
        assert (status, report["valid"]) == (1, False) and words in report["failure"]["message"]


def test_an_import_goes_by_content_within_its_kind(place, tmp_path):
    assert facts(jpeg(), "image/png")["mimeType"] == "image/jpeg"
    assert "it is audio/wav" in fault(wav(), "image/png")
    unnamed = result(call("Submit", media={"blob": upload(wav())})["execution"])
    assert unnamed["outputs"]["media"]["mimeType"] == "audio/wav"
    error = refusal(call, "Submit", media={"blob": upload(b"words")})
    assert error.parameters["field"] == "media.blob"

    script = "test -e /inputs/layer.jpg; echo '{\"outputs\": {}}' > result.json"
    app = package(script, None, inputs={"layer": {"type": "image"}})
    option = f"--input-file=layer={write(tmp_path, {'a.png': jpeg()}) / 'a.png'}"
    status, ended = ctl_json("run", app, "--development", "--project", place.project, option)
    assert status == 0, ended


def test_a_job_must_write_the_type_that_it_declares(place):
    ended = place.run(package("cp /app/a out.png", None, {"a": jpeg()}, **IMAGE_OUTPUT))
    assert "refused as image/png: it is image/jpeg" in ended["failure"]["message"]


def test_json_keeps_an_escaped_nul(place):
    value = facts(rb'{"key\u0000": "name\u0000"}', "application/json")
    assert value == {"key\0": "name\0"}
    ports = {"inputs": {"data": {"type": "json"}}, "outputs": {"data": {"type": "json"}}}
    script = """python3 - > result.json <<END
import json
print(json.dumps({"outputs": json.load(open("/inputs/request.json"))["inputs"]}))
END"""
    ended = place.run(package(script, None, **ports), inputs={"data": value})
    assert ended["outputs"] == {"data": value}
