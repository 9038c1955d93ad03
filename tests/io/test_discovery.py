import numpy as np
import pytest
import zarr

from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.discovery import find_images, list_images


def create_files(directory, *names):
    paths = [directory / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


def test_images_are_found_recursively_and_once(tmp_path):
    expected = create_files(tmp_path, "B.JPG", "a.png", "c.webp", "d.HEIC", "one/two/c.tif")
    create_files(tmp_path, "._a.png", ".cache/e.png", "notes.txt")
    for name in ("e.zarr", "store"):
        zarr.create_array(tmp_path / name, data=np.ones((9, 9)))
        expected.append(tmp_path / name)
    listing = list_images([tmp_path, expected[1]])
    assert (listing.images, listing.skipped) == (sorted(expected), {})


def test_missing_path_is_an_error(tmp_path):
    with pytest.raises(ShapefinderError, match="absent: no such file"):
        find_images([tmp_path / "absent"])


def test_skipped_files_are_named_with_their_reason(tmp_path):
    photo, *_ = create_files(tmp_path, "a.jpg", "a.CR2", "b.nef", "c.czi", "check/a_overlay.png")
    listing = list_images([tmp_path])
    assert listing.images == [photo]
    assert listing.describe_skipped() == [
        "Skipped 2 files (camera raw; export as TIFF or JPEG): a.CR2, b.nef",
        "Skipped 1 file (microscopy format; export as OME-TIFF): c.czi",
        "Skipped 1 file (overlay or label image of another photo): a_overlay.png",
    ]


def test_named_file_is_never_skipped(tmp_path):
    paths = create_files(tmp_path, "a.jpg", "a_overlay.png")
    listing = list_images([tmp_path, paths[1]])
    assert (listing.images, listing.skipped) == (paths, {})
