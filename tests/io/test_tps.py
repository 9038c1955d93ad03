import json
import re

import numpy as np
import pytest

from shapefinder import read_landmarks
from shapefinder.core.data.scheme import Curve
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.annotations import read_annotations, write_annotations
from shapefinder.workflows.examples import build_examples

CANONICAL_TPS = """LM=3
30.25 70
160 62.5
90 21
CURVES=1
POINTS=4
30.25 70
70 88
120 85.125
160 62.5
IMAGE=a.jpg
ID=Åsa 1
SCALE=0.031445
COMMENT=fin torn; LM=3 unsure
VARIABLES=Mass=2.5
LM=3
31 90
150 80
NA NA
CURVES=1
POINTS=4
31 90
60 99
110 95
150 80
IMAGE=b.jpg
ID=F7
SCALE=0.00000125
"""
LANDMARKS = [[[29.5, 29.75], [37, 159.5], [78.5, 89.5]], [[29.5, 30.5], [39.5, 149.5], [np.nan, np.nan]]]


def rewrite_coordinates(replacement):
    return re.sub(r"(?m)^([\d.]+) ([\d.]+)$", replacement, CANONICAL_TPS)


def test_y_counts_from_the_bottom_of_each_photo(read_content):
    dataset = read_content("fish.tps", CANONICAL_TPS)
    np.testing.assert_array_equal(dataset.stack_landmarks(), LANDMARKS)
    assert dataset.scheme.curves == (Curve("curve 1", 4, start=0, end=1),)


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_TPS,
        CANONICAL_TPS.replace("\n", "\r\n").encode("utf-8-sig"),
        CANONICAL_TPS.replace("\n", "\r").encode("cp1252"),
        CANONICAL_TPS.encode("utf-16"),
        re.sub(r"(?m)^([A-Z]+)=", lambda key: f"  {key[1].lower()} = ", CANONICAL_TPS),
        re.sub(r"(?m)^(SCALE=0|[\d ]+|[\d.]+ \d+)\.", r"\1,", CANONICAL_TPS),
        rewrite_coordinates(r"\t\1\t\2 \n"),
        rewrite_coordinates(r"\1,\2"),
        rewrite_coordinates(r"\1, \2"),
        rewrite_coordinates(lambda xy: f"{float(xy[1]):e} {float(xy[2]):+E}"),
        "Lake survey, spring\n# second pass\n\n" + CANONICAL_TPS.rstrip(),
        CANONICAL_TPS.replace("NA NA", "-1.00000 -1.00000"),
        CANONICAL_TPS.replace("NA NA", "-999 -999"),
        CANONICAL_TPS.replace("NA NA", "nan nan"),
        CANONICAL_TPS.replace("=a.jpg", r"=C:\Users\lab\x=1, y\A.JPG").replace("=b.jpg", "=b"),
    ],
)
def test_every_dialect_round_trips_through_coco_to_canonical_tps(read_content, photo_directory, content):
    write_annotations(read_content("fish.TPS", content), photo_directory / "between.json")
    write_annotations(read_annotations(photo_directory / "between.json"), photo_directory / "back.tps")
    assert (photo_directory / "back.tps").read_text("utf-8") == CANONICAL_TPS


def test_coco_has_x_unchanged_and_height_minus_y(read_content, photo_directory):
    write_annotations(read_content("fish.tps", CANONICAL_TPS), photo_directory / "out.json")
    first, second = json.loads((photo_directory / "out.json").read_text())["annotations"]
    assert first["keypoints"] == [30.25, 30, 2, 160, 37.5, 2, 90, 79, 2]
    assert second["keypoints"][6:] == [0, 0, 0]
    assert second["bbox"] == [31, 21, 119, 19]


def test_negative_coordinates_of_centred_data_are_values(photo_directory):
    (photo_directory / "aligned.tps").write_text(
        "".join(f"LM=3\n-1 -1\n1 -0.5\n-0.2 0.7\nID={name}\n" for name in "xy")
    )
    assert not np.isnan(read_landmarks(photo_directory / "aligned.tps")).any()


def test_frequent_minus_one_codes_are_missing_points(read_content):
    dataset = read_content("broken.tps", "LM=4\n-1 -1\n-1 -1\n50 50\n90 60\nID=a.jpg\n")
    assert np.isnan(dataset.stack_landmarks()[0, :, 0]).tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a shopping list", "no LM= line"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF\0", "not a text file"),
        (CANONICAL_TPS.replace("90 21\n", ""), "line 1: LM=3 is followed by only 2"),
        (CANONICAL_TPS.replace("90 21\n", "90 21\n1 2\n"), "line 5: .* one row more"),
        (CANONICAL_TPS.replace("90 21", "90 2l"), "line 4: '2l' is not a number"),
        (CANONICAL_TPS.replace("90 21", "90 inf"), "line 4: inf is too large"),
        (CANONICAL_TPS.replace("90 21", "90 21 4"), "line 4: holds 3D"),
        ("LM3=1\n1 2 3\n", "line 1: holds 3D"),
        ("LM=999999999\n1 2\n", "line 1: .* up to 100,000"),
        (CANONICAL_TPS[: CANONICAL_TPS.index("POINTS")], "line 5: a POINTS= block"),
        (CANONICAL_TPS.replace("=0.031445", "=-2"), "line 13: a scale must be"),
        (CANONICAL_TPS.replace("ID=F7", "IMAGE=c.jpg"), "line 27: a second IMAGE"),
    ],
)
def test_errors_name_the_file_line_and_cause(read_content, content, message):
    with pytest.raises(ShapefinderError, match=rf"fish\.tps: .*{message}"):
        read_content("fish.tps", content)


def test_unequal_counts_convert_but_do_not_train(read_content, photo_directory):
    dataset = read_content("odd.tps", CANONICAL_TPS + "LM=2\n10 10\n90 90\nIMAGE=b.jpg\n")
    write_annotations(dataset, photo_directory / "odd.json")
    for load in (lambda: build_examples(dataset), lambda: read_landmarks(photo_directory / "odd.json")):
        with pytest.raises(ShapefinderError, match=r"odd\..*record 3 \(b.jpg\) has 2"):
            load()


def test_scale_is_on_all_records_or_none_and_is_not_lost(read_content, photo_directory):
    notes = write_annotations(
        read_content("fish.tps", CANONICAL_TPS.replace("0.00000125", "")), photo_directory / "out.tps"
    )
    assert "SCALE" not in (photo_directory / "out.tps").read_text("utf-8")
    assert "1 of 2 specimens have no scale" in notes[1]
    first, second = (specimen for _, specimen in read_annotations(photo_directory / "out.tps").specimens())
    assert (first.scale, second.scale) == (0.031445, None)
    assert first.comment == "fin torn; LM=3 unsure\nVARIABLES=Mass=2.5"


@pytest.mark.parametrize("stem", ["CICHLID_01", "IMAGE_2", "SCALE3", "HYBRID_SCALES"])
def test_first_line_containing_a_key_is_that_key(read_content, photo_directory, make_photo, stem):
    make_photo(photo_directory / f"{stem}.jpg")
    write_annotations(
        read_content("in.tps", f"LM=2\n5 5\n80 80\nIMAGE={stem}.jpg\nSCALE=2\n"), photo_directory / "out.tps"
    )
    lines = (photo_directory / "out.tps").read_text().splitlines()
    for key in ("ID", "SCALE", "IMAGE"):
        assert next(line for line in lines if key in line).startswith(f"{key}=")


def test_sliders_count_the_curve_points_after_the_landmarks(read_content, photo_directory):
    write_annotations(read_content("fish.tps", CANONICAL_TPS), photo_directory / "out.tps")
    assert (photo_directory / "out.sliders.csv").read_text() == "before,slide,after\n4,5,6\n5,6,7\n"


def test_single_closed_curve_trains_as_an_outline(read_content):
    polygon = "".join(f"{100 + 40 * np.cos(t)} {50 + 30 * np.sin(t)}\n" for t in np.arange(0, 6.2, 0.2))
    (example,) = build_examples(read_content("in.tps", f"LM=0\nCURVES=1\nPOINTS=31\n{polygon}IMAGE=a.jpg\n"))
    assert example.specimens[0].outline.shape == (31, 2)
