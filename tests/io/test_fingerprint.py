import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from scipy.ndimage import gaussian_filter

from shapefinder.core.data.frame_source import ArrayFrame
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.images.fingerprint import compute_fingerprint, find_best_match, match_fingerprints
from shapefinder.io.images.frames import FileFrame
from shapefinder.io.images.thumbnails import read_thumbnail

SHAPE = (451, 603)
MARKER = (120, 410)


def draw_photo(marker=MARKER):
    """Return a textured RGB background, the same in every photo, with a small black disc at `marker`."""
    texture = gaussian_filter(np.random.default_rng(0).normal(size=(*SHAPE, 3)), (12, 12, 0))
    pixels = np.clip(170 + 20 * texture / texture.std(), 90, 255).astype(np.uint8)
    rows, columns = np.indices(SHAPE)
    pixels[np.hypot(rows - marker[0], columns - marker[1]) <= 8] = 0
    return Image.fromarray(pixels)


def save_and_fingerprint(image, path, **options):
    image.save(path, **options)
    return compute_fingerprint(FileFrame(path=path))


def locate_marker(image):
    return np.argwhere(np.asarray(image.convert("L")) < 70).mean(axis=0)


@pytest.fixture(scope="module")
def photo():
    return draw_photo()


@pytest.fixture
def stored(photo, tmp_path):
    return save_and_fingerprint(photo, tmp_path / "original.jpg", quality=95)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp", "a.tif"])
def test_reencoded_image_matches_with_identity_transform(photo, stored, tmp_path, name):
    match = match_fingerprints(stored, save_and_fingerprint(photo, tmp_path / name))
    assert (match.is_identity, match.is_mirrored, match.zoom) == (True, False, 1)


def test_bit_depth_and_source_type_do_not_affect_the_match(photo, stored, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.asarray(photo) * np.uint16(257))
    for source in (FileFrame(path=tmp_path / "a.tif"), ArrayFrame(np.asarray(photo) / 255)):
        assert match_fingerprints(stored, compute_fingerprint(source)).is_identity


@pytest.mark.parametrize("zoom", [1, 0.6, 1.5])
@pytest.mark.parametrize("method", [None, *Image.Transpose])
def test_transform_maps_points_to_the_edited_image(photo, stored, tmp_path, method, zoom):
    edited = photo if method is None else photo.transpose(method)
    edited = edited.resize((round(edited.width * zoom), round(edited.height * zoom)))
    match = match_fingerprints(stored, save_and_fingerprint(edited, tmp_path / "a.jpg"))
    np.testing.assert_allclose(match.transform_points(np.array(MARKER)), locate_marker(edited), atol=0.15)
    assert match.zoom == pytest.approx(zoom, rel=0.002)
    assert match.is_mirrored == (method is not None and not method.name.startswith("ROTATE"))


def test_changed_exif_orientation_is_a_rotation(photo, stored, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    match = match_fingerprints(stored, save_and_fingerprint(photo, tmp_path / "a.jpg", exif=exif))
    assert match.transform_points(np.array(MARKER)).tolist() == [MARKER[1], SHAPE[0] - 1 - MARKER[0]]


def test_moved_specimen_crop_and_stretch_do_not_match(photo, stored, tmp_path):
    moved = draw_photo((MARKER[0], MARKER[1] + 12))
    for image in (moved, photo.crop((12, 9, *photo.size)), photo.resize((500, 451))):
        assert match_fingerprints(stored, save_and_fingerprint(image, tmp_path / "a.png")) is None


def test_symmetric_image_matches_only_without_rotation():
    pixels = np.outer(np.hanning(64), np.hanning(96) ** 2)
    stored = compute_fingerprint(ArrayFrame(pixels))
    assert match_fingerprints(stored, stored).is_identity
    assert match_fingerprints(stored, compute_fingerprint(ArrayFrame(np.rot90(pixels)))) is None


def test_best_match_overrides_the_preferred_key_unless_tied(stored, photo, tmp_path):
    reencoded = save_and_fingerprint(photo, tmp_path / "a.png")
    assert match_fingerprints(stored, reencoded).distance > 0
    assert find_best_match(stored, {"a": reencoded, "b": stored}, preferred="a")[0] == "b"
    assert find_best_match(stored, {"a": reencoded, "b": reencoded}, preferred="b")[0] == "b"
    assert find_best_match(stored, {"a": stored, "b": stored}) is None
    assert find_best_match(stored, {}) is None


def test_malformed_fingerprint_is_rejected(stored):
    with pytest.raises(ShapefinderError, match="not an image fingerprint"):
        match_fingerprints(stored[:-9], stored)


def test_thumbnail_of_a_slide_is_sampled(tmp_path):
    slide = zarr.create_array(tmp_path / "a.zarr", shape=(90_000, 90_000), chunks=(256, 256), dtype="u1")
    slide[22_400:22_600, 67_400:67_600] = 200
    assert read_thumbnail(FileFrame(path=tmp_path / "a.zarr"), (2, 2)).tolist() == [[0, 200], [0, 0]]
