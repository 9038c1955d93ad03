import csv
import errno
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from shapefinder import read_landmarks
from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.scheme import Curve, Distance, Scheme
from shapefinder.core.data.specimen import Detection, Specimen
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.annotations import OUTPUT_FORMATS, read_annotations, write_annotations
from shapefinder.io.discovery import find_images
from shapefinder.io.images.reading import read_image

LANDMARKS = np.array([[49.5, 19.5], [49.5, 119.5], [39.5, 49.5]])
OUTLINE = np.array([[39.5, 19.5], [59.5, 19.5], [59.5, 119.5], [39.5, 119.5]])
SCHEME = Scheme(("snout", "tail", "fin"), distances=(Distance("standard length", 0, 1),))


def mirror_points(points):
    return points * [1, -1] + [0, 199]


def make_detection(mirrored=False, **fields):
    transform = mirror_points if mirrored else np.array
    pose = Pose(49.5, 69.5, 100, 0, mirrored)
    parts = {
        "landmarks": transform(LANDMARKS),
        "outline": transform(OUTLINE),
        "shape_scores": np.array([0.25, -1]),
    }
    return Detection(score=0.9, pose=pose, **parts | fields)


def make_dataset(photo_directory, first, second, scheme=SCHEME):
    photos = (
        Photo(photo_directory / "a.jpg", (100, 200), tuple(first)),
        Photo(photo_directory / "b.jpg", (120, 200), tuple(second)),
    )
    return Dataset(photos, scheme)


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_table_has_one_unit_in_each_column(photo_directory):
    dataset = make_dataset(
        photo_directory,
        [make_detection(scale=0.5, unit="mm")],
        [make_detection(True, scale=0.1, unit="cm"), make_detection()],
    )
    write_annotations(dataset, photo_directory / "out.csv")
    rows = read_table(photo_directory / "out.csv")

    def get_column(name):
        return [row[name] for row in rows]

    assert get_column("id") == ["a", "b", "b_2"]
    assert get_column("mirrored") == ["FALSE", "TRUE", "FALSE"]
    assert get_column("area_px2") == ["2000"] * 3
    assert get_column("area_mm2") == ["500", "2000", ""]
    assert get_column("standard length_mm") == ["50", "100", ""]
    assert get_column("x_snout") == ["20", "180", "20"]
    expected = {"image": "a.jpg", "score": "0.9", "centre_x_px": "70", "perimeter_mm": "120", "pc2": "-1"}
    assert expected.items() <= rows[0].items()
    assert (float(rows[0]["length_mm"]), float(rows[0]["depth_mm"])) == pytest.approx((50, 10), rel=0.005)


def test_formulas_stay_text(photo_directory, make_photo):
    fish = make_detection(comment="@SUM(1)", category="-2+3")
    scheme = replace(SCHEME, distances=(Distance("=1+1", 0, 1),))
    dataset = Dataset((Photo(make_photo(photo_directory / "=cmd().jpg"), (100, 200), (fish,)),), scheme)
    for name in ("out.csv", "out.txt"):
        write_annotations(dataset, photo_directory / name)
    for name in ("out.csv", "out.specimens.csv"):
        (row,) = read_table(photo_directory / name)
        assert not [cell for cell in [*row, *row.values()] if cell.startswith(("=", "@", "-2+"))]
    assert (photo_directory / "out.txt").read_text().startswith("_cmd()\t")
    assert read_annotations(photo_directory / "out.csv").photos[0].path.name == "=cmd().jpg"


@pytest.mark.parametrize("detected", [True, False])
@pytest.mark.parametrize(("name", "format"), [("out.tps", "geomorph"), ("out.txt", None)])
def test_shape_exports_reflect_mirrored_specimens(photo_directory, name, format, detected):
    fish = [make_detection(True), make_detection(), make_detection()]
    fish = fish if detected else [Specimen(landmarks=item.landmarks) for item in fish]
    write_annotations(make_dataset(photo_directory, fish[:1], fish[1:]), photo_directory / name, format)
    shapes = read_landmarks(photo_directory / name)
    np.testing.assert_allclose(shapes - shapes[:, :1], [LANDMARKS - LANDMARKS[0]] * 3)
    assert [row["mirrored"] for row in read_table(photo_directory / "out.specimens.csv")] == [
        "TRUE",
        "FALSE",
        "FALSE",
    ]


def test_bilateral_specimen_is_not_reflected_for_its_pose(photo_directory):
    fish = [replace(make_detection(), pose=Pose(0, 0, 1, 0, mirrored)) for mirrored in (True, True, False)]
    write_annotations(
        make_dataset(photo_directory, fish, [], replace(SCHEME, pairs=((0, 1),))), photo_directory / "out.txt"
    )
    assert {row["mirrored"] for row in read_table(photo_directory / "out.specimens.csv")} == {"FALSE"}


def test_plain_tps_keeps_positions_and_only_what_geomorph_reads(photo_directory):
    write_annotations(
        make_dataset(photo_directory, [make_detection(True)], [make_detection()]), photo_directory / "out.tps"
    )
    np.testing.assert_array_equal(
        read_annotations(photo_directory / "out.tps").stack_landmarks(), [mirror_points(LANDMARKS), LANDMARKS]
    )
    assert "OUTLINES" not in (photo_directory / "out.tps").read_text()


def test_units_are_converted_or_all_fall_back_to_pixels(photo_directory):
    write_annotations(
        make_dataset(
            photo_directory, [make_detection(scale=0.5, unit="mm")], [make_detection(scale=0.1, unit="cm")]
        ),
        photo_directory / "a.txt",
    )
    assert [line.split("\t")[1] for line in (photo_directory / "a.txt").read_text().splitlines()] == [
        "10",
        "20",
    ]
    notes = write_annotations(
        make_dataset(photo_directory, [make_detection(scale=0.5, unit="mm")], [make_detection()]),
        photo_directory / "a.txt",
    )
    assert [line.split("\t")[1] for line in (photo_directory / "a.txt").read_text().splitlines()] == [
        "20",
        "20",
    ]
    assert "in pixels" in notes[1]


def test_morphoj_and_its_side_table_have_only_complete_specimens(photo_directory):
    incomplete = make_detection(landmarks=LANDMARKS * [[1], [1], [np.nan]])
    notes = write_annotations(
        make_dataset(photo_directory, [make_detection()], [incomplete]), photo_directory / "out.txt"
    )
    assert (photo_directory / "out.txt").read_text() == "a\t20\t50\t120\t50\t50\t60\n"
    assert notes[1] == "Left out for lacking a landmark: b"
    assert [row["id"] for row in read_table(photo_directory / "out.specimens.csv")] == ["a"]


def test_semilandmarks_slide_between_their_landmarks(photo_directory):
    fish = make_detection(curves=(LANDMARKS[:2],))
    dataset = make_dataset(photo_directory, [fish], [fish], replace(SCHEME, curves=(Curve("side", 5, 0, 1),)))
    write_annotations(dataset, photo_directory / "out.tps", "geomorph")
    assert read_landmarks(photo_directory / "out.tps")[0, 3:, 1].tolist() == [44.5, 69.5, 94.5]
    assert (photo_directory / "out.sliders.csv").read_text().split() == [
        "before,slide,after",
        "1,4,5",
        "4,5,6",
        "5,6,2",
    ]


@pytest.mark.parametrize("format", OUTPUT_FORMATS, ids=lambda file_format: file_format.name)
@pytest.mark.parametrize("missing_curve", [np.empty((0, 2)), np.full((3, 2), np.nan)])
def test_missing_curve_is_written_as_missing(photo_directory, format, missing_curve):
    scheme = replace(SCHEME, curves=(Curve("side", 3),))
    path = photo_directory / f"out{format.suffixes[0]}"
    write_annotations(
        make_dataset(
            photo_directory,
            [make_detection(curves=(LANDMARKS,))],
            [make_detection(curves=(missing_curve,))],
            scheme,
        ),
        path,
        format.name,
    )
    if format.name in ("tps", "geomorph"):
        assert path.read_text().count("NA NA") == 3
    if format.name in ("tps", "coco", "imagej"):
        assert [sum(map(len, item.curves)) for _, item in read_annotations(path).specimens()] == [3, 0]


def test_outlines_without_landmarks_become_corresponding_points(photo_directory):
    wedge = np.array([[20.0, 20], [70, 25], [60, 150], [45, 160]])
    fish = [Specimen(outline=item) for item in (wedge, np.roll(wedge, 2, axis=0), mirror_points(wedge))]
    write_annotations(
        make_dataset(photo_directory, fish, [], Scheme()), photo_directory / "out.tps", "geomorph"
    )
    shapes = read_landmarks(photo_directory / "out.tps")
    np.testing.assert_allclose(shapes - shapes[:, :1], [shapes[0] - shapes[0, 0]] * 3, atol=4)
    assert len(read_table(photo_directory / "out.sliders.csv")) == shapes.shape[1] == 25


def test_labels_of_a_stack_keep_their_frames(tmp_path):
    tifffile.imwrite(tmp_path / "film.tif", np.zeros((5, 100, 200), np.uint8))
    write_annotations(
        Dataset((Photo(tmp_path / "film.tif", (100, 200), (make_detection(),), 2),)), tmp_path / "out.tif"
    )
    expected = np.zeros((5, 100, 200))
    expected[2, 40:60, 20:120] = 1
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), expected)


def test_overlays_draw_on_the_photo(photo_directory):
    lines = write_annotations(
        make_dataset(photo_directory, [make_detection()], []), photo_directory / "checks.png"
    )
    assert lines == [f"Wrote 2 files in {photo_directory / 'checks'}", "No specimen in 1 photo: b.jpg"]
    with Image.open(photo_directory / "checks" / "a_overlay.png") as overlay:
        changed = (np.asarray(overlay) != read_image(photo_directory / "a.jpg")).any(axis=2)
    assert changed[60, 25:115].all() and changed[50, 120]
    assert not changed[65:].any()


@pytest.mark.parametrize("name", ["out.tps", "out.csv", "out.json", "out.zip"])
def test_landmark_outside_the_image_round_trips(photo_directory, name):
    shifted = LANDMARKS - [0, 22]
    write_annotations(
        make_dataset(photo_directory, [make_detection(landmarks=shifted)], [make_detection()]),
        photo_directory / name,
    )
    np.testing.assert_array_equal(read_annotations(photo_directory / name).stack_landmarks()[0], shifted)


def test_an_input_is_never_overwritten(photo_directory, read_content):
    with pytest.raises(ShapefinderError, match="one of the inputs"):
        write_annotations(read_content("in.tps", "LM=1\n5 5\nIMAGE=a.jpg\n"), photo_directory / "in.tps")
    before = (photo_directory / "a.jpg").read_bytes()
    with pytest.raises(ShapefinderError, match="one of the inputs"):
        write_annotations(
            Dataset((Photo(photo_directory / "a.jpg", (100, 200), (make_detection(),)),)),
            photo_directory / "a.jpg",
        )
    assert (photo_directory / "a.jpg").read_bytes() == before


@pytest.mark.parametrize("format", OUTPUT_FORMATS, ids=lambda file_format: file_format.name)
def test_photos_without_specimens_are_written_and_named(photo_directory, format):
    lines = write_annotations(
        make_dataset(photo_directory, [], []), photo_directory / f"out{format.suffixes[0]}", format.name
    )
    assert lines[0].startswith("Wrote")
    assert lines[-1] == "No specimen in 2 photos: a.jpg, b.jpg"


@pytest.mark.parametrize("format", OUTPUT_FORMATS, ids=lambda file_format: file_format.name)
def test_full_disk_leaves_the_earlier_output_intact(photo_directory, format, monkeypatch):
    def read_files():
        return {path: path.read_bytes() for path in photo_directory.rglob("*") if path.is_file()}

    def fail_on_last_file(descriptor):
        if next(remaining_counts) == 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = photo_directory / f"out{format.suffixes[0]}"
    write_annotations(
        make_dataset(photo_directory, [make_detection()], [make_detection()]), path, format.name
    )
    before = read_files()
    remaining_counts = iter(range(len(before) - 2, 0, -1))
    monkeypatch.setattr(os, "fsync", fail_on_last_file)
    with pytest.raises(ShapefinderError, match=r"out.*: No space left"):
        write_annotations(
            make_dataset(photo_directory, [make_detection(True)], [make_detection(True)]), path, format.name
        )
    assert read_files() == before


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("out.xlsx", None, "must be a file ending in .tps"),
        ("out.csv", "coco", "ending in .json"),
        ("out.tps", None, "cannot hold boxes"),
        ("out.txt", None, "needs landmarks"),
        ("out.tif", None, "needs outlines"),
        ("a.jpg/out.json", None, ""),
    ],
)
def test_unsuitable_output_is_rejected(photo_directory, name, format, message):
    with pytest.raises(ShapefinderError, match=rf"out\.\w+: .*{message}"):
        write_annotations(
            make_dataset(photo_directory, [Specimen(box=(1, 1, 50, 50))], []), photo_directory / name, format
        )


def test_files_of_an_input_directory_are_not_overwritten(photo_directory):
    write_annotations(
        make_dataset(photo_directory, [make_detection()], [make_detection()]), photo_directory, "imagej"
    )
    before = (photo_directory / "a_RoiSet.zip").read_bytes()
    with pytest.raises(ShapefinderError, match=r"a_RoiSet\.zip: is one of the inputs"):
        write_annotations(read_annotations(photo_directory), photo_directory, "imagej")
    assert (photo_directory / "a_RoiSet.zip").read_bytes() == before


def test_input_is_recognised_in_another_letter_case(photo_directory, read_content):
    dataset = read_content("in.tps", "LM=1\n5 5\nIMAGE=a.jpg\n")
    if not (photo_directory / "IN.tps").exists():
        (photo_directory / "IN.tps").hardlink_to(
            photo_directory / "in.tps"
        )  # as a disk that ignores case shows it
    with pytest.raises(ShapefinderError, match="one of the inputs"):
        write_annotations(dataset, photo_directory / "IN.tps")


def test_locked_side_table_aborts_all_files(photo_directory, monkeypatch):
    write_annotations(make_dataset(photo_directory, [make_detection()], []), photo_directory / "out.txt")
    before, original_open = (photo_directory / "out.txt").read_text(), Path.open

    def open_unless_csv(path, *arguments, **options):
        if path.suffix == ".csv":
            raise PermissionError(errno.EACCES, "in use")
        return original_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_unless_csv)
    with pytest.raises(ShapefinderError, match=r"out\.specimens\.csv: .*open in another program"):
        write_annotations(
            make_dataset(photo_directory, [make_detection()], [make_detection()]), photo_directory / "out.txt"
        )
    assert (photo_directory / "out.txt").read_text() == before


def test_replacement_is_retried_while_a_file_is_locked(photo_directory, monkeypatch):
    errors, original_replace = [PermissionError(errno.EACCES, "in use")] * 2, Path.replace

    def replace_after_errors(temporary_path, target):
        if errors:
            raise errors.pop()
        return original_replace(temporary_path, target)

    monkeypatch.setattr(Path, "replace", replace_after_errors)
    write_annotations(make_dataset(photo_directory, [make_detection()], []), photo_directory / "out.csv")
    assert [row["id"] for row in read_table(photo_directory / "out.csv")] == ["a"]


@pytest.mark.parametrize("name", ["out.tps", "out.csv", "out.json"])
def test_output_outside_the_home_directory_omits_the_account_name(
    photo_directory, tmp_path, monkeypatch, name
):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(photo_directory))
    for directory, expected_path in (
        (tmp_path / "shared", "~/a.jpg"),
        (photo_directory / "results", "../a.jpg"),
    ):
        write_annotations(make_dataset(photo_directory, [make_detection()], []), directory / name)
        assert expected_path in (directory / name).read_text(encoding="utf-8")
        assert read_annotations(directory / name).photos[0].path.samefile(photo_directory / "a.jpg")


def test_geomorph_has_the_photo_name_without_its_stale_path(photo_directory, read_content):
    dataset = read_content("in.tps", "LM=3\n5 5\n9 5\n5 9\nIMAGE=C:\\Users\\ada\\a.jpg\n", photos=False)
    write_annotations(dataset, photo_directory / "out.tps", "geomorph")
    assert "IMAGE=a.jpg" in (photo_directory / "out.tps").read_text().splitlines()


def test_coco_is_strict_json_where_an_uncertainty_is_unknown(photo_directory):
    write_annotations(
        make_dataset(photo_directory, [make_detection(uncertainty=np.array([1, np.nan, 2]))], []),
        photo_directory / "out.json",
    )
    assert json.loads((photo_directory / "out.json").read_text())["annotations"][0]["uncertainty"] == [
        1,
        None,
        2,
    ]
    (restored,) = read_annotations(photo_directory / "out.json").photos[0].specimens
    np.testing.assert_array_equal(restored.uncertainty, [1, np.nan, 2])


def test_exported_images_are_not_discovered_as_photos(photo_directory):
    for name in ("check.png", "check.jpg", "check.tif"):
        write_annotations(
            make_dataset(photo_directory, [make_detection()], [make_detection()]), photo_directory / name
        )
    assert find_images([photo_directory]) == [photo_directory / "a.jpg", photo_directory / "b.jpg"]
    assert find_images([photo_directory / "check/a_overlay.png"]) == [photo_directory / "check/a_overlay.png"]


def test_photo_named_like_an_exported_image_is_discovered(photo_directory, make_photo):
    for name in ("tray_labels.jpg", "a_f3_overlay.png"):
        make_photo(photo_directory / name)
    assert [path.name for path in find_images([photo_directory])] == ["a.jpg", "b.jpg", "tray_labels.jpg"]


def test_morphoj_text_leaves_the_sliders_of_a_tps_file_beside_it(photo_directory):
    fish = make_detection(curves=(LANDMARKS,))
    dataset = make_dataset(photo_directory, [fish], [fish], replace(SCHEME, curves=(Curve("side", 3, 0, 2),)))
    for name in ("out.tps", "out.txt"):
        write_annotations(dataset, photo_directory / name)
    assert (photo_directory / "out.sliders.csv").read_text().split() == ["before,slide,after", "4,5,6"]


def test_overlays_of_namesakes_are_not_discovered_as_photos(photo_directory, make_photo, monkeypatch):
    paths = [
        photo_directory / "a.jpg",
        make_photo(photo_directory / "a.png"),
        make_photo(photo_directory / "day 2/a.jpg"),
    ]
    write_annotations(
        Dataset(tuple(Photo(path, (100, 200)) for path in paths)), photo_directory / "check.png"
    )
    monkeypatch.chdir(photo_directory)
    assert {path.absolute() for path in find_images(["."])} == {*paths, photo_directory / "b.jpg"}


def test_label_images_of_namesakes_find_their_photos(photo_directory, make_photo):
    paths = [make_photo(photo_directory / day / "c.jpg") for day in ("day 1", "day 2")]
    photos = tuple(Photo(path, (100, 200), (make_detection(),)) for path in paths)
    write_annotations(Dataset(photos, SCHEME), photo_directory / "masks.tif")
    assert [
        photo.path for photo in read_annotations(photo_directory / "masks", photo_directory).photos
    ] == paths
