"""Which records count, which photo each belongs to, its y axis, and the pairing of curves."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from shapefinder.core.data.specimen import Specimen
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io import y_axis
from shapefinder.io.annotations import read_annotations, write_annotations
from shapefinder.io.formats.curves import normalize_curves
from shapefinder.io.formats.shape_matrix import build_shape_matrix

LANDMARKS = np.array([[30.0, 50], [160, 55], [70, 25]])
PARAMETER = np.linspace(0, 1, 9)[:, None]


def format_points(points):
    return "".join(f"{x} {y}\n" for x, y in points)


def format_record(image, xy=LANDMARKS, curves=(), suffix=""):
    blocks = "".join(f"POINTS={len(curve)}\n{format_points(curve)}" for curve in curves)
    return f"LM={len(xy)}\n{format_points(xy)}CURVES={len(curves)}\n{blocks}IMAGE={image}\n{suffix}"


def make_arc(height):
    """Return an asymmetric curve from the first landmark to the second."""
    return (
        LANDMARKS[0] + PARAMETER * (LANDMARKS[1] - LANDMARKS[0]) + np.sin(np.pi * PARAMETER**2) * [0, height]
    )


@pytest.mark.parametrize("placeholder", ["LM=0\n", "LM=3\n" + "0 0\n" * 3, "LM=3\n" + "-1 -1\n" * 3])
def test_placeholder_record_is_an_incomplete_photo_without_specimens(read_content, placeholder):
    dataset = read_content("in.tps", format_record("a.jpg") + placeholder + "IMAGE=b.jpg\nSCALE=0\n")
    assert [(len(photo.specimens), photo.complete) for photo in dataset.photos] == [(1, True), (0, False)]
    assert "Not annotated yet" in dataset.notes[0] and "b.jpg" in dataset.notes[0]


@pytest.mark.parametrize("prefix", ["", "D:\\old\\"])
@pytest.mark.parametrize(
    "stored", [["day1/c.jpg", "day2/c.jpg"], ["day1/c.jpg", "day3/c.jpg"], ["day1/c.jpg", "day1/c.png"]]
)
def test_record_of_a_deleted_photo_is_not_attached_to_its_namesake(
    read_content, photo_directory, make_photo, prefix, stored
):
    path = make_photo(photo_directory / "day1/c.jpg")
    make_photo(photo_directory / "day2/d.jpg")
    dataset = read_content(
        "in.tps", format_record(prefix + stored[0]) + format_record(prefix + stored[1], LANDMARKS + 5)
    )
    ((photo, specimen),) = dataset.specimens()
    assert (photo.path, specimen.landmarks[0, 1], len(dataset.unmatched)) == (path, 29.5, 1)


@pytest.mark.parametrize(
    ("name", "content"), [("in.tps", format_record("day2/c.jpg")), ("day2/c.txt", format_points(LANDMARKS))]
)
def test_namesake_outside_an_existing_directory_is_another_photo(
    read_content, photo_directory, make_photo, name, content
):
    make_photo(photo_directory / "day1/c.jpg")
    make_photo(photo_directory / "day2/d.jpg")
    with pytest.raises(ShapefinderError, match="none of its photos"):
        read_content(name, content, images=photo_directory)


@pytest.mark.parametrize("photos", [True, False])
def test_copies_and_exports_in_a_directory_count_once(read_content, photo_directory, photos):
    content = format_record("a.jpg", curves=[make_arc(20)]) + format_record("b.jpg", curves=[make_arc(25)])
    dataset = read_content("manual.tps", content * 2)
    write_annotations(dataset, photo_directory / "copy.tps")
    write_annotations(dataset, photo_directory / "shapes.tps", "geomorph")
    write_annotations(dataset, photo_directory / "study.json")
    merged = read_annotations(photo_directory, photos=photos)
    assert merged.specimen_count == dataset.specimen_count == 2
    assert "shapes.tps, study.json" in merged.notes[0]


def test_export_beside_a_project_does_not_stand_for_the_directory(read_content, photo_directory):
    (photo_directory / "shapefinder-project").mkdir()
    read_content("export.csv", "image,x1,y1\na.jpg,5,5\n")
    with pytest.raises(ShapefinderError, match="holds no annotation file"):
        read_annotations(photo_directory)
    read_content("manual.tps", format_record("a.jpg"))
    assert "shapefinder-project" in read_annotations(photo_directory).notes[0]


def test_prediction_yields_to_the_manual_annotation_of_its_specimen(photo_directory):
    comment = 'COMMENT={"review": "unreviewed"}\n'
    (photo_directory / "manual.tps").write_text(format_record("a.jpg"))
    (photo_directory / "detected.tps").write_text(
        "".join(format_record(f"{stem}.jpg", LANDMARKS + 1, suffix=comment) for stem in "ab")
    )
    photos = read_annotations(photo_directory).photos
    assert [([item.review for item in photo.specimens], photo.complete) for photo in photos] == [
        (["manual"], True),
        (["unreviewed"], False),
    ]


def test_deeplabcut_project_has_neither_training_copies_nor_machine_labels(read_content, photo_directory):
    header = "scorer,s,s,s\nbodyparts,eye,eye,eye\ncoords,x,y,likelihood\n"
    predicted = read_content("machinelabels.csv", header + "b.jpg,5,6,0.4\n")
    assert [specimen.review for _, specimen in predicted.specimens()] == ["unreviewed"]
    for name, x in (("CollectedData_s.csv", 3), ("training-datasets/CollectedData_s.csv", 9)):
        read_content(name, f"scorer,s,s\nbodyparts,eye,eye\ncoords,x,y\na.jpg,{x},4\n", photos=False)
    dataset = read_annotations(photo_directory)
    assert dataset.stack_landmarks().tolist() == [[[4, 3]]]
    assert "machinelabels.csv" in dataset.notes[0]


@pytest.fixture
def drawn_landmarks(tmp_path):
    """Save six photos of a triangle in random poses, and return its x, y from the top left corner."""
    rng = np.random.default_rng(0)
    configurations = []
    for index in range(6):
        points = np.array([-60, 55 + 10j, -20 - 35j]) * np.exp(1j * rng.uniform(-3, 3))
        points = (points.conj() if index % 2 else points) + complex(*rng.uniform(90, 150, 2))
        configurations.append(np.column_stack([points.real, points.imag]).round(1))
        image = Image.fromarray(rng.integers(60, 90, (240, 260), np.uint8))
        ImageDraw.Draw(image).polygon(configurations[-1].ravel().tolist(), fill=220)
        image.save(tmp_path / f"{index}.jpg")
    return np.array(configurations)


@pytest.mark.parametrize("y_up", [False, True])
@pytest.mark.parametrize("header", [None, "id,X1,Y1,X2,Y2,X3,Y3", "image,x1,y1,x2,y2,x3,y3"])
def test_y_axis_is_decided_from_the_photos(tmp_path, drawn_landmarks, header, y_up):
    stored = np.array([0, 240]) + drawn_landmarks * [1, -1] if y_up else drawn_landmarks
    path = tmp_path / ("in.csv" if header else "in.tps")
    if header:
        rows = (",".join([f"{index}.jpg", *map(str, xy.ravel())]) for index, xy in enumerate(stored))
        path.write_text("\n".join([header, *rows]))
    else:
        path.write_text("".join(format_record(f"{index}.jpg", xy) for index, xy in enumerate(stored)))
    dataset = read_annotations(path)
    np.testing.assert_allclose(dataset.stack_landmarks(), drawn_landmarks[..., ::-1] - 0.5)
    is_conventional = header is None if y_up else header is not None and header.startswith("image")
    assert len(dataset.notes) == (not is_conventional)
    overruled = read_annotations(path, y_up=not y_up).stack_landmarks()
    np.testing.assert_allclose(overruled[..., 0], 239.5 - drawn_landmarks[..., 1])


def test_specified_y_axis_reads_no_pixels(tmp_path, drawn_landmarks, monkeypatch):
    (tmp_path / "in.tps").write_text(
        "".join(format_record(f"{i}.jpg", xy) for i, xy in enumerate(drawn_landmarks))
    )
    dataset = read_annotations(tmp_path / "in.tps")
    monkeypatch.delattr(y_axis, "read_thumbnail")
    for name in ("out.json", "out.csv", "out.zip"):
        write_annotations(dataset, tmp_path / name)
        assert read_annotations(tmp_path / name).specimen_count == 6


def test_undecidable_y_axis_without_a_convention_is_an_error(read_content):
    content = "id,X1,Y1,X2,Y2\na.jpg,30,20,150,40\n"
    with pytest.raises(y_axis.AmbiguousAxisError, match=r"in\.csv: .*--y-up or --y-down"):
        read_content("in.csv", content)
    assert read_content("in.csv", content, y_up=True).stack_landmarks()[0, 0].tolist() == [79.5, 29.5]


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32))
def test_curve_order_and_direction_are_recovered_in_any_pose(seed):
    rng = np.random.default_rng(seed)
    expected, drawn = [], []
    for index in range(7):
        angle = rng.uniform(-3, 3)
        matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * [
            1,
            rng.choice([-1, 1]),
        ]
        landmarks, *curves = (
            (points + rng.normal(0, 0.5, points.shape)) @ matrix
            for points in (LANDMARKS, make_arc(-30), make_arc(35))
        )
        expected.append([curves[0][: 0 if index == 5 else None], curves[1]])
        edits = {0: [curves[0][::-1], curves[1]], 3: [curves[1][::-1], curves[0]], 5: curves[1:]}
        drawn.append(Specimen(landmarks=landmarks, curves=tuple(edits.get(index, curves))))
    for specimen, curves in zip(normalize_curves(drawn, match_order=True), expected, strict=True):
        assert [curve.tolist() for curve in specimen.curves] == [curve.tolist() for curve in curves]


@pytest.mark.parametrize("repeats_first_point", [False, True])
def test_closed_curve_is_reversed_from_its_first_point(read_content, repeats_first_point):
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=repeats_first_point)
    loop = (np.array([95, 50]) + np.column_stack([-65 * np.cos(angles), 30 * np.sin(angles)])).round(3)
    reverse = loop[::-1] if repeats_first_point else np.roll(loop[::-1], 1, axis=0)
    content = "".join(
        format_record(f"{i}.jpg", curves=[curve]) for i, curve in enumerate([reverse, loop, loop])
    )
    dataset = read_content("in.tps", content, photos=False)
    xy = build_shape_matrix(dataset).xy
    np.testing.assert_allclose(xy[0], xy[1], atol=1e-6)
    assert "0.jpg" in dataset.notes[0]


def test_named_curves_are_paired_by_name(photo_directory):
    for stem, names in (("a", ["back", "belly"]), ("b", ["belly", "fin"])):
        curves = "".join(f"<{name}>\n{len(name)}\t5\n90\t9\n</{name}>" for name in names)
        (photo_directory / f"{stem}.txt").write_text(
            f"<shapes><curves.pixel>{curves}</curves.pixel></shapes>"
        )
    dataset = read_annotations(photo_directory)
    assert [curve.name for curve in dataset.scheme.curves] == ["back", "belly", "fin"]
    first_columns = [
        [curve[:1, 1].tolist() for curve in specimen.curves] for _, specimen in dataset.specimens()
    ]
    assert first_columns == [[[3.5], [4.5], []], [[], [4.5], [2.5]]]


def test_curves_that_cannot_be_paired_are_reported(read_content):
    content = format_record("a.jpg", curves=[make_arc(20)] * 2) + format_record(
        "b.jpg", curves=[make_arc(0) * 9]
    )
    assert "Left out the curves" in build_shape_matrix(read_content("in.tps", content)).notes[0]
