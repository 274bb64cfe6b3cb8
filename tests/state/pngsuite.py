"""Willem van Schaik's PngSuite. tests/run adds this file when it is given the folder."""

import csv

from worker import SHARE, SOAK, ctl_json

FOLDER = SHARE / "pngsuite"


def test_every_file_gets_its_verdict():
    with (FOLDER / "expected.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert {row["file"] for row in rows} == {path.name for path in FOLDER.glob("*.png")}
    assert len(rows) == 175
    if not SOAK:
        rows = [
            row for index, row in enumerate(rows) if index % 4 == 0 or row["verdict"] != "accept"
        ]
    expected, found = {}, {}
    for row in rows:
        status, report = ctl_json("media", "check", FOLDER / row["file"])
        asset = report["asset"]
        found[row["file"]] = (status, asset and (asset["width"], asset["height"]))
        is_good = row["verdict"] == "accept"
        expected[row["file"]] = (
            (0, (int(row["width"]), int(row["height"]))) if is_good else (1, None)
        )
    assert found == expected
