"""IDs, attributes, review status and uncertainty in exports, and after reading them back."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scale import ScaleSource
from shapefinder.core.data.scheme import Scheme
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.annotations import read_annotations, write_annotations
from shapefinder.io.formats.naming import assign_specimen_ids, list_specimen_ids

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "data" / "version_1"
SCHEME = Scheme(("snout", "back", "tail", "belly"))
SHAPE = np.array([[20.0, 10], [10, 25], [22, 60], [30, 30]])
ATTRIBUTES = {"site": "Sjö {1}, east", "score": "3", "fin_x": "torn", "mass_px": "-2"}
OUTPUTS = [
    ("tps", "out.tps"),
    ("table", "out.csv"),
    ("coco", "out.json"),
    ("imagej", "out.zip"),
    ("imagej", "out"),
    ("napari", "out"),
    ("deeplabcut", "out.csv"),
    ("yolo", "out.yaml"),
    ("yolo", "out"),
    ("labels", "out"),
    ("labels", "out.png"),
    ("geomorph", "out.tps"),
    ("morphoj", "out.txt"),
]


def make_detection(offset=0, **fields):
    defaults = {
        "landmarks": SHAPE + offset,
        "outline": SHAPE + offset,
        "pose": Pose(20, 30, 50, 12.5),
        "uncertainty": np.array([0.5, 1, 2, 4]),
    }
    return Detection(score=0.75, doubt=0.02, doubtful=True, **defaults | fields)


def make_dataset(directory, first, second=()):
    photos = (
        Photo(directory / "a.jpg", (100, 200), tuple(first)),
        Photo(directory / "b.jpg", (120, 200), tuple(second)),
    )
    return Dataset(photos, SCHEME)


def write_table(dataset, path):
    write_annotations(dataset, path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("format_name", "name"), OUTPUTS)
def test_identity_and_review_status_round_trip(photo_directory, format_name, name):
    predicted = make_detection(id="0", attributes=ATTRIBUTES)
    accepted = make_detection(40, id="T-17", review=ReviewStatus.ACCEPTED)
    corrected = make_detection(review=ReviewStatus.CORRECTED)
    manual = Specimen(landmarks=SHAPE + 40, outline=SHAPE + 40)
    path = photo_directory / name
    write_annotations(
        make_dataset(photo_directory, [predicted, accepted], [corrected, manual]), path, format_name
    )
    dataset = read_annotations(path if path.exists() else path.with_suffix(""), photo_directory)
    specimens = [specimen for _, specimen in dataset.specimens()]
    assert [specimen.id for specimen in specimens] == ["0", "T-17", "b", "b_2"]
    assert [specimen.review for specimen in specimens] == ["unreviewed", "accepted", "corrected", "manual"]
    assert [specimen.attributes for specimen in specimens] == [ATTRIBUTES, {}, {}, {}]
    assert [(photo.path.name, photo.complete) for photo in dataset.photos] == [
        ("a.jpg", False),
        ("b.jpg", True),
    ]
    if format_name != "morphoj":
        restored = specimens[0]
        assert (restored.score, restored.doubt, restored.doubtful, restored.pose) == (
            0.75,
            0.02,
            True,
            predicted.pose,
        )
    if format_name not in ("morphoj", "labels"):
        np.testing.assert_array_equal(specimens[0].uncertainty, predicted.uncertainty)
    if format_name != "labels":
        np.testing.assert_allclose(dataset.stack_landmarks(), [SHAPE, SHAPE + 40] * 2, atol=1e-4)


@pytest.mark.parametrize(("format_name", "name"), OUTPUTS[:-1])
def test_incomplete_photo_stays_incomplete(photo_directory, format_name, name):
    photo = Photo(
        photo_directory / "a.jpg", (100, 200), (Specimen(landmarks=SHAPE, outline=SHAPE),), complete=False
    )
    write_annotations(Dataset((photo,), SCHEME), photo_directory / name, format_name)
    assert [photo.complete for photo in read_annotations(photo_directory / name, photo_directory).photos] == [
        False
    ]


@pytest.mark.parametrize(
    ("format_name", "name"), [("coco", "out.json"), ("table", "out.csv"), ("yolo", "out")]
)
def test_photo_without_a_detection_is_listed_and_is_not_background(photo_directory, format_name, name):
    write_annotations(make_dataset(photo_directory, [make_detection()]), photo_directory / name, format_name)
    photos = read_annotations(photo_directory / name).photos
    assert [(photo.path.name, len(photo.specimens), photo.complete) for photo in photos] == [
        ("a.jpg", 1, False),
        ("b.jpg", 0, False),
    ]


def test_table_keeps_one_row_for_each_specimen_and_lists_photos_separately(photo_directory):
    path, specimen = photo_directory / "out.csv", Specimen(landmarks=SHAPE)
    assert len(write_table(make_dataset(photo_directory, [specimen]), path)) == 1
    expected = ["image,frame,specimen_count,complete", "a.jpg,,1,TRUE", "b.jpg,,0,TRUE"]
    assert (photo_directory / "out.photos.csv").read_text().splitlines() == expected
    write_annotations(Dataset((Photo(photo_directory / "a.jpg", (100, 200), (specimen,)),)), path)
    assert [photo.path.name for photo in read_annotations(path).photos] == ["a.jpg"]


def test_sidecar_follows_specimens_that_another_program_reordered(photo_directory):
    dataset = make_dataset(
        photo_directory, [make_detection(id="left"), Specimen(landmarks=SHAPE + 60, id="right")]
    )
    write_annotations(dataset, photo_directory / "out", "yolo")
    labels = photo_directory / "out/labels/a.txt"
    labels.write_text("\n".join(reversed(labels.read_text().splitlines())))
    specimens = read_annotations(photo_directory / "out").photos[0].specimens
    assert [(specimen.id, specimen.review) for specimen in specimens] == [
        ("right", "manual"),
        ("left", "unreviewed"),
    ]


def test_table_with_capitalised_titles_keeps_its_predictions(photo_directory, read_content):
    write_annotations(make_dataset(photo_directory, [make_detection()]), photo_directory / "out.csv")
    header, row = (photo_directory / "out.csv").read_text().splitlines()
    ((_, specimen),) = read_content("edited.csv", f"{header.replace('_', ' ').title()}\n{row}").specimens()
    assert (specimen.score, specimen.attributes, specimen.uncertainty.tolist()) == (0.75, {}, [0.5, 1, 2, 4])


def test_truncated_tps_metadata_is_an_error(photo_directory, read_content):
    write_annotations(make_dataset(photo_directory, [make_detection()]), photo_directory / "out.tps")
    with pytest.raises(ShapefinderError, match=r"cut\.tps: line 8: .*truncated"):
        read_content("cut.tps", (photo_directory / "out.tps").read_text()[:-20])


def test_table_has_provenance_and_attribute_columns(photo_directory):
    specimens = [
        Specimen(
            landmarks=SHAPE, scale=0.5, unit="mm", scale_source=ScaleSource.RULER, attributes={"sex": "f"}
        ),
        Specimen(landmarks=SHAPE + 40, scale=0.5, unit="mm"),
        make_detection(),
    ]
    dataset = make_dataset(photo_directory, specimens)
    rows = write_table(dataset, photo_directory / "out.csv")
    assert [(row["scale_source"], row["review"], row["sex"], row["uncertainty_tail_px"]) for row in rows] == [
        ("ruler", "manual", "f", ""),
        ("annotation", "manual", "", ""),
        ("", "unreviewed", "", "2"),
    ]
    for name in ("out.json", "out.tps", "out.csv"):
        write_annotations(dataset, photo_directory / name)
        assert read_annotations(photo_directory / name).photos[0].specimens[0].scale_source == "ruler"


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("angle", [-163, -17, 0, 90, 180])
def test_angle_column_is_the_heading_in_the_image(photo_directory, angle, mirrored):
    pose = Pose(20, 30, 50, angle, mirrored)
    (row,) = write_table(
        make_dataset(photo_directory, [make_detection(pose=pose)]), photo_directory / "out.csv"
    )
    heading = np.radians(float(row["angle_deg"]))
    np.testing.assert_allclose(pose.matrix[:, 1] / pose.size, [-np.sin(heading), np.cos(heading)], atol=1e-6)
    assert read_annotations(photo_directory / "out.csv").photos[0].specimens[0].pose == pose


def test_principal_components_of_mixed_rows_share_one_basis(photo_directory):
    shapes = SHAPE + np.random.default_rng(0).normal(0, 2, (5, *SHAPE.shape))
    manual = [Specimen(landmarks=shape) for shape in shapes]
    predicted = make_detection(landmarks=shapes[0] * [2, -2] + 130, shape_scores=np.array([9.0, 9.0]))
    incomplete = Specimen(landmarks=SHAPE * [[1], [1], [1], [np.nan]])
    rows = write_table(
        make_dataset(photo_directory, manual, [predicted, incomplete]), photo_directory / "out.csv"
    )
    scores = np.array([[float(row[title]) for title in ("pc1", "pc2")] for row in rows[:-1]])
    np.testing.assert_allclose(scores[0], scores[-1], atol=1e-6)
    np.testing.assert_allclose(scores.mean(axis=0), 0, atol=1e-3)
    assert scores[:, 0].std() > scores[:, 1].std() > 0
    assert rows[-1]["pc1"] == ""


def test_default_ids_come_from_names_and_photo_stems():
    def make_photo(name, *specimens):
        return Photo(Path(name), (9, 9), specimens)

    first = make_photo("a.jpg", Specimen(), Specimen(ignored=True), Specimen(), Specimen(name="eel"))
    dataset = Dataset((first, make_photo("a_2.jpg", Specimen()), make_photo("b.jpg", Specimen(id="EEL"))))
    assert list_specimen_ids(dataset) == ["a", "a_3", "eel_2", "a_2", "EEL"]
    assert list_specimen_ids(Dataset((first,)), reserved=["a"]) == ["a_2", "a_3", "eel"]


@settings(max_examples=50)
@given(
    st.lists(st.tuples(st.sampled_from(["", "a", "A", "a_2", "b"]), st.booleans(), st.booleans()), max_size=8)
)
def test_assigned_ids_survive_additions_and_removals(choices):
    photo = Photo(Path("a.jpg"), (9, 9), tuple(Specimen(name=name) for name, _, _ in choices))
    (assigned,) = assign_specimen_ids(Dataset((photo,))).photos
    edited = []
    for specimen, (name, is_kept, is_inserted) in zip(assigned.specimens, choices, strict=True):
        edited += [Specimen(name=name)] * is_inserted + [specimen] * is_kept
    ids = list_specimen_ids(Dataset((replace(photo, specimens=tuple(edited)),)))
    assert len({name.casefold() for name in ids}) == len(edited)
    assert all(specimen.id in ("", name) for specimen, name in zip(edited, ids, strict=True))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (["0", "4"], ["a", "b"]),
        (["1", "2"], ["a", "b"]),
        (["5107", "5110"], ["5107", "5110"]),
        (["x", "x"], ["x", "x_2"]),
    ],
)
def test_tps_serial_numbers_are_not_ids(read_content, stored, expected):
    records = (f"LM=1\n5 5\nIMAGE={stem}.jpg\nID={name}\n" for stem, name in zip("ab", stored, strict=True))
    dataset = read_content("in.tps", "".join(records))
    assert list_specimen_ids(dataset) == expected
    assert [item.attributes.get("tps_id", item.name) for _, item in dataset.specimens()] == stored


def test_scale_unit_names_only_unitless_scales(read_content):
    content = 'LM=1\n5 5\nIMAGE=a.jpg\nSCALE=2\nLM=1\n5 5\nIMAGE=b.jpg\nSCALE=3\nCOMMENT={"unit": "cm"}\n'
    dataset = read_content("in.tps", content + "LM=1\n9 9\nIMAGE=b.jpg\n", scale_unit="Millimetres")
    assert [(item.scale, item.unit) for _, item in dataset.specimens()] == [(2, "mm"), (3, "cm"), (None, "")]


@pytest.mark.parametrize("format_name", ["tps", "geomorph"])
def test_id_containing_scale_gets_a_unit_scale_that_is_not_read_back(photo_directory, format_name):
    dataset = make_dataset(
        photo_directory, [Specimen(landmarks=SHAPE, id="SCALE_1")], [Specimen(landmarks=SHAPE)]
    )
    write_annotations(dataset, photo_directory / "out.tps", format_name)
    lines = [line for line in (photo_directory / "out.tps").read_text().splitlines() if "SCALE" in line]
    assert lines == ["SCALE=1", "ID=SCALE_1", "SCALE=1"]
    assert [item.scale for _, item in read_annotations(photo_directory / "out.tps").specimens()] == [
        None,
        None,
    ]


def test_version_1_coco_export_is_read_completely():
    expected_specimens = json.loads((VERSION_1_DIRECTORY / "expected.json").read_text("utf-8"))["export"]
    dataset = read_annotations(VERSION_1_DIRECTORY / "export.json")
    assert (len(dataset.scheme.names), dataset.scheme.pairs, len(dataset.scheme.distances)) == (
        4,
        ((1, 3),),
        1,
    )
    for (photo, specimen), expected in zip(dataset.specimens(), expected_specimens, strict=True):
        assert photo.path.name == expected["photo"]
        for key in ("name", "category", "comment", "ignored", "scale", "unit"):
            assert getattr(specimen, key) == expected[key]
        assert (0 if specimen.outline is None else len(specimen.outline)) == expected["outline_point_count"]
        assert list(map(len, specimen.curves)) == expected["curve_lengths"]
        assert specimen.review == ("manual" if expected["score"] is None else "unreviewed")
        for key in ("bounds", "landmarks", "score", "uncertainty"):
            actual = np.array(getattr(specimen, key, None), dtype=float).ravel()
            np.testing.assert_allclose(actual, np.array(expected[key], dtype=float).ravel(), atol=1e-3)
