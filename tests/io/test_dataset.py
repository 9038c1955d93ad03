import json
import os
import unicodedata

import pytest
from PIL import Image

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.annotations import read_annotations, write_annotations
from shapefinder.workflows.examples import build_examples, check_has_examples


def format_records(*images, points="20 30\n150 70\n"):
    return "".join(f"LM=2\n{points}IMAGE={image}\nID=F{index}\n" for index, image in enumerate(images))


def test_photos_are_found_by_name_in_subdirectories(read_content, photo_directory, make_photo):
    paths = [
        make_photo(photo_directory / "2019" / "lake" / unicodedata.normalize("NFD", "Sjö 1.5, left.JPG")),
        make_photo(photo_directory / "converted.png"),
        make_photo(photo_directory / "river" / "twin.jpg"),
    ]
    make_photo(photo_directory / "sea" / "twin.jpg")
    dataset = read_content(
        "x.tps", format_records(r"D:\old\sjö 1.5, left.jpg", "converted.tif", "/gone/river/twin.jpg")
    )
    assert [photo.path for photo in dataset.photos] == paths
    with pytest.raises(ShapefinderError, match=r"x\.tps: twin.jpg could be any of .*river.*sea"):
        read_content("x.tps", format_records("twin.jpg"))


def test_images_directory_has_priority_over_a_sibling_photo(read_content, tmp_path, make_photo):
    other = make_photo(tmp_path / "retouched" / "deep" / "a.jpg")
    assert (
        read_content("x.tps", format_records("a.jpg"), images=tmp_path / "retouched").photos[0].path == other
    )


def test_records_without_a_photo_are_listed_and_left_out(read_content, photo_directory):
    (photo_directory / "empty.jpg").touch()
    dataset = read_content("x.tps", format_records("a.jpg", "gone.jpg", "a.jpg", "empty.jpg", "x" * 999))
    assert dataset.summary()[0] == "Matched 2 specimens to 1 photo."
    assert dataset.summary()[1].startswith(
        "Left out 3 records with no photo: gone.jpg, empty.jpg (unreadable)"
    )
    with pytest.raises(ShapefinderError, match=r"x\.tps: none of its photos .*gone\.jpg"):
        read_content("x.tps", format_records("gone.jpg"))


def test_without_photos_only_shape_formats_can_be_written(read_content, photo_directory):
    dataset = read_content("x.tps", format_records("gone.jpg"), photos=False)
    write_annotations(dataset, photo_directory / "out.txt")
    assert (photo_directory / "out.txt").read_text() == "F0\t20\t30\t150\t70\n"
    with pytest.raises(ShapefinderError, match="needs the photos"):
        write_annotations(dataset, photo_directory / "out.json")


def test_points_outside_their_photo_are_invalid_and_not_trained_on(read_content):
    dataset = read_content(
        "x.tps", format_records("a.jpg", "b.jpg") + format_records("b.jpg", points="20 30\n150 170\n")
    )
    assert "b.jpg: 1 of 2 points lie outside the 200 x 120 photo" in dataset.summary()[1]
    assert [(len(item.specimens), item.complete) for item in build_examples(dataset)] == [
        (1, True),
        (1, False),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (format_records("a.jpg", "b.jpg", "b.jpg", points="1 2\n15 7\n"), "millimetres"),
        (format_records("a.jpg", points="20 -30\n150 -70\n"), "is y flipped"),
        ("LM=0\nOUTLINES=1\nPOINTS=3\n10 10\n20 20\n50 50\nIMAGE=a.jpg\n", "degenerate"),
        (format_records("a.jpg", points="50 50\n50 50\n"), "degenerate"),
    ],
)
def test_file_without_valid_specimens_is_rejected(read_content, content, cause):
    with pytest.raises(ShapefinderError, match=rf"x\.tps: no specimen can be trained on: .*{cause}"):
        check_has_examples(read_content("x.tps", content))


def test_photo_size_mismatch_is_reported(read_content):
    image = {"id": 1, "file_name": "a.jpg", "width": 100, "height": 200}
    dataset = read_content(
        "x.json", json.dumps({"images": [image], "annotations": [{"image_id": 1, "bbox": [5, 5, 40, 40]}]})
    )
    assert "annotated at 100 x 200 pixels but is 200 x 100" in dataset.summary()[1]


def test_tps_uses_the_height_of_the_upright_photo(read_content, photo_directory, make_photo):
    exif = Image.Exif()
    exif[274] = 6
    make_photo(photo_directory / "rotated.jpg", exif=exif)
    (example,) = build_examples(
        read_content("x.tps", format_records("rotated.jpg", points="20 30\n90 170\n"))
    )
    assert example.source.load().shape == (200, 100, 3)
    assert example.specimens[0].landmarks[:, 0].tolist() == [169.5, 29.5]


def test_export_finds_its_photos_after_the_directory_is_moved(read_content, photo_directory, tmp_path):
    write_annotations(
        read_content("x.tps", format_records("a.jpg")), photo_directory / "results" / "out.json"
    )
    moved = photo_directory.rename(tmp_path / "moved")
    assert read_annotations(moved / "results" / "out.json").photos[0].path == moved / "a.jpg"


def test_photo_name_in_two_letter_cases_is_one_photo(read_content, photo_directory, monkeypatch):
    original_stat = os.stat

    def stat_ignoring_case(path, **options):
        return original_stat(photo_directory / "a.jpg" if str(path).endswith("A.JPG") else path, **options)

    monkeypatch.setattr(os, "stat", stat_ignoring_case)
    (photo,) = read_content("in.tps", "LM=1\n5 5\nIMAGE=a.jpg\nLM=1\n9 9\nIMAGE=A.JPG\n").photos
    assert (photo.path.name, len(photo.specimens)) == ("a.jpg", 2)


@pytest.mark.parametrize("cells", ["20,px/mm", "20,Pixels per mm", "0.05,mm/px", "0.05,mm / pixel"])
def test_unit_ratio_gives_the_direction_of_the_scale(read_content, photo_directory, cells):
    ((_, fish),) = read_content("s.csv", f"image,x1,y1,scale,unit\na.jpg,5,5,{cells}\n").specimens()
    assert (fish.scale, fish.unit) == (0.05, "mm")


def test_quoted_path_is_resolved(read_content, photo_directory):
    assert (
        read_content("in.tps", 'LM=1\n5 5\nIMAGE="C:\\fish\\a.jpg"\n').photos[0].path
        == photo_directory / "a.jpg"
    )
