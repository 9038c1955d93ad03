"""Rulers in the workflow, the API and the command line."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import shapefinder
from shapefinder.cli import main
from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.data.scale import ScaleSource
from shapefinder.io.scales import read_scales
from shapefinder.workflows.rulers import run_ruler_reading

PIXELS_PER_MM = {"a": 10, "b": 9.8, "sub/a": 10.1, "zoomed": 5}
RULER_OPTION = ["--ruler", "photos/a.png", "240.5", "80", "440.5", "80", "20mm"]


@pytest.fixture
def photo_directory(draw_ruler, draw_texture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/sub").mkdir(parents=True)
    for name, size in PIXELS_PER_MM.items():
        Image.fromarray(draw_ruler(pixels_per_mm=size).pixels).save(f"photos/{name}.png")
    Image.fromarray(draw_texture("plain")).save("photos/empty.png")
    return tmp_path / "photos"


@pytest.fixture(scope="module")
def ruler(draw_ruler):
    photo = draw_ruler(pixels_per_mm=10)
    return shapefinder.mark_ruler(photo.pixels, photo.marks, 20, "millimetres")


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def test_scales_writes_a_table_that_reads_back_and_overlays(photo_directory, capsys):
    assert main(["scales", "photos", *RULER_OPTION, "-o", "out/scales.csv", "-o", "readings.png"]) == 0
    rows = {row["image"].removeprefix("../photos/"): row for row in read_rows("out/scales.csv")}
    assert (rows["empty.png"]["scale"], rows["empty.png"]["status"]) == ("", "declined")
    assert (rows["a.png"]["status"], rows["zoomed.png"]["status"]) == ("read", "outlier")
    table = read_scales("out/scales.csv")
    scales = table.match_photos(
        [(photo_directory / f"{name}.png", None) for name in [*PIXELS_PER_MM, "empty"]]
    )
    assert [1 / scale.size for scale in scales[:-1]] == pytest.approx([*PIXELS_PER_MM.values()], rel=0.002)
    assert (scales[0].unit, scales[-1]) == ("mm", None)
    output = capsys.readouterr().out
    for text in (
        "a tick every 1 mm",
        "in 4 of 5 images",
        "empty.png: no scale",
        "zoomed.png: the scale is far",
    ):
        assert text in output
    assert len(list(Path("readings").iterdir())) == 5
    overlay = np.asarray(Image.open("readings/b_overlay.png")).astype(int)
    is_green = overlay[..., 1] > overlay[..., 0] + 100
    assert is_green[75:100, 45:435].any(axis=0).all()
    assert not is_green[150:300].any()


def test_scales_continues_past_an_unreadable_file(photo_directory, capsys):
    (photo_directory / "broken.jpg").write_bytes(b"not an image")
    assert main(["scales", "photos", *RULER_OPTION, "-o", "scales.csv", "-o", "readings.jpg"]) == 1
    assert "broken.jpg" in capsys.readouterr().err
    assert [bool(row["scale"]) for row in read_rows("scales.csv")].count(True) == 4
    assert len(list(Path("readings").iterdir())) == 5


@pytest.mark.parametrize(("index", "value"), [(2, "x"), (3, "nan"), (6, "10"), (6, "0mm"), (6, "10px")])
def test_invalid_ruler_option_is_a_usage_error(index, value, capsys):
    option = [*RULER_OPTION[:index], value, *RULER_OPTION[index + 1 :]]
    with pytest.raises(SystemExit, match="2"):
        main(["scales", "photos", *option, "-o", "scales.csv"])
    assert repr(value) in capsys.readouterr().err


@pytest.mark.parametrize(
    ("photo", "output", "message"),
    [
        ("photos/empty.png", "scales.csv", "empty.png: the marks are neither"),
        ("photos/absent.png", "scales.csv", "absent.png"),
        ("photos/a.png", "scales.tps", "expected the extension .csv"),
        ("photos/a.png", "photos/a.png", "a.png"),
    ],
)
def test_scales_fails_before_writing(photo_directory, photo, output, message, capsys):
    contents = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert main(["scales", "photos", "--ruler", photo, *RULER_OPTION[2:], "-o", output]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == contents


def test_each_frame_of_a_stack_has_its_scale(ruler, draw_ruler, tmp_path):
    frames = np.stack([draw_ruler(pixels_per_mm=size).pixels for size in (7, 9)])
    tifffile.imwrite(tmp_path / "stack.tif", frames, imagej=True, metadata={"axes": "TYX"})
    shapefinder.write_scales(
        shapefinder.measure_scales(ruler, tmp_path / "stack.tif"), tmp_path / "scales.csv"
    )
    table = read_scales(tmp_path / "scales.csv")
    sizes = [table.get_scale(tmp_path / "stack.tif", frame).size for frame in (0, 1)]
    assert sizes == pytest.approx([1 / 7, 1 / 9], rel=0.002)


def test_non_square_pixels_are_declined(ruler, draw_ruler, tmp_path):
    path = tmp_path / "stretched.tif"
    tifffile.imwrite(path, draw_ruler().pixels, imagej=True, resolution=(2, 3), metadata={"unit": "um"})
    (reading,) = shapefinder.measure_scales(ruler, path).readings.values()
    assert reading.scale is None
    assert "not square" in reading.reason


def test_apply_ruler_overrides_scales_only_where_it_is_read(ruler, photo_directory):
    specimen = shapefinder.Specimen(box=(0, 0, 9, 9), scale=3.0, unit="um")
    photos = [
        shapefinder.Photo(photo_directory / name, (360, 480), (specimen,)) for name in ("a.png", "empty.png")
    ]
    dataset, batch = shapefinder.apply_ruler(ruler, shapefinder.Dataset(tuple(photos)))
    read, declined = (specimen.get_scale() for _, specimen in dataset.specimens())
    assert (read.size, read.unit, read.source) == (pytest.approx(0.1, rel=0.002), "mm", ScaleSource.RULER)
    assert (declined.size, declined.source) == (3.0, ScaleSource.ANNOTATION)
    assert [frame.name for frame in batch.review_queue] == ["empty.png"]


def test_closing_the_generator_cancels_the_remaining_frames(ruler, draw_ruler):
    opened = set()

    class RecordingFrame(ArrayFrame):
        def open(self):
            opened.add(self.name)
            return self.pixels

    pixels = draw_ruler().pixels
    steps = run_ruler_reading(
        ruler, [RecordingFrame(pixels, name=str(index)) for index in range(200)], threads=1
    )
    next(steps)
    steps.close()
    assert len(opened) < 100


def test_detect_exports_the_ruler_as_the_scale_source(photo_directory, model_path, sample_directory):
    fish = np.asarray(Image.open(min(sample_directory.glob("new/*.png"))).convert("RGB"))
    ruler_image = np.asarray(Image.open("photos/b.png").convert("RGB"))
    padding = ((0, 0), (0, fish.shape[1] - ruler_image.shape[1]), (0, 0))
    Image.fromarray(np.vstack([fish, np.pad(ruler_image, padding, mode="edge")])).save("fish.png")
    assert main(["detect", str(model_path), "fish.png", *RULER_OPTION, "-o", "sizes.csv"]) == 0
    row = read_rows("sizes.csv")[0]
    assert (float(row["scale"]), row["unit"]) == (pytest.approx(1 / 9.8, rel=0.002), "mm")
    assert row["scale_source"] == "ruler"
