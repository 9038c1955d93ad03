import struct
import subprocess
import sys
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import zarr
from numcodecs import Pickle
from PIL import Image, ImageOps

from shapefinder.core.data.scale import Scale
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.images.frames import FileFrame
from shapefinder.io.images.lazy_arrays import CroppedArray, NormalizedArray
from shapefinder.io.images.reading import (
    count_channels,
    count_frames,
    open_image,
    read_image,
    read_image_shape,
    read_orientation_transform,
)

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (40, 56, 3), np.uint8)
TWELVE_BIT = RNG.integers(0, 4096, (40, 56, 3), np.uint16)
HYPERSTACK = RNG.integers(0, 4096, (3, 2, 5, 40, 56), np.uint16)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_agrees_with_pillow(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    path, untagged_path = tmp_path / f"rotated{suffix}", tmp_path / f"untagged{suffix}"
    Image.fromarray(RGB).save(path, exif=exif)
    Image.fromarray(RGB).save(untagged_path)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert_identical(read_image(path), expected)
    assert read_image_shape(path) == expected.shape[:2] == open_image(path).shape[:2]
    row, column, _ = (read_orientation_transform(path) @ [3, 7, 1]).astype(int)
    assert_identical(expected[row, column], read_image(untagged_path)[3, 7])


@pytest.mark.parametrize("pixels", [RGB, RGB[..., 0], TWELVE_BIT, TWELVE_BIT[..., 0]])
def test_png_keeps_every_bit(tmp_path, pixels):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    assert_identical(read_image(tmp_path / "a.png"), pixels)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"tile": (16, 16), "compression": "zlib"}, {"byteorder": ">"}]
)
@pytest.mark.parametrize("pixels", [RGB, TWELVE_BIT, TWELVE_BIT[..., 0], np.float32(RGB[..., 0]) / 255])
def test_tiff_windows_equal_array_slices(tmp_path, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    assert_identical(read_image(tmp_path / "a.tif"), pixels)
    lazy_image = open_image(tmp_path / "a.tif")
    assert (lazy_image.shape, lazy_image.dtype) == (pixels.shape, pixels.dtype)
    for key in (np.s_[5:30, 20:99], np.s_[::3, ::4], np.s_[7:9], np.s_[3, 4], np.s_[::-1], np.s_[4:4, :]):
        assert_identical(lazy_image[key], pixels[key])


def test_planar_inverted_and_binary_tiffs_are_converted(tmp_path):
    tifffile.imwrite(
        tmp_path / "planar.tif", np.moveaxis(RGB, 2, 0), photometric="rgb", planarconfig="separate"
    )
    tifffile.imwrite(tmp_path / "inverted.tif", 255 - RGB[..., 0], photometric="miniswhite")
    Image.fromarray(RGB[..., 0] > 99).save(tmp_path / "binary.tif")
    assert_identical(read_image(tmp_path / "planar.tif"), RGB)
    assert_identical(read_image(tmp_path / "inverted.tif"), RGB[..., 0])
    assert_identical(read_image(tmp_path / "binary.tif"), (RGB[..., 0] > 99) * np.uint8(255))


@pytest.mark.parametrize(
    ("mode", "name"), [("P", "a.png"), ("P", "a.bmp"), ("P", "a.tif"), ("CMYK", "a.jpg"), ("CMYK", "a.tif")]
)
def test_palette_and_cmyk_become_rgb(tmp_path, mode, name):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name)
    with Image.open(tmp_path / name) as image:
        expected = np.asarray(image.convert("RGB"))
    actual = read_image(tmp_path / name)
    np.testing.assert_allclose(actual / (256 if actual.dtype == np.uint16 else 1), expected, atol=1)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("colour", [RGB, RGB[..., :1]])
def test_transparent_pixels_are_white(tmp_path, name, colour):
    opacity = np.full((40, 56, 1), 255, np.uint8)
    opacity[:10] = 0
    Image.fromarray(np.dstack([colour, opacity])).save(tmp_path / name)
    assert_identical(read_image(tmp_path / name), np.where(opacity, colour, np.uint8(255)).squeeze())


def make_partly_transparent_ramp(kind):
    """Return an intensity ramp over several statistics blocks, transparent or NaN on its left."""
    colour = np.broadcast_to(np.linspace(0, 250, 5000)[:, None], (24, 5000, 3))
    opacity = np.broadcast_to(np.repeat([0, 0.5, 1], [300, 300, 4400])[:, None], (24, 5000, 1))
    if kind == "nan":
        return np.float32(np.where(opacity, colour, np.nan))
    max_value = 1 if kind == "float32" else np.iinfo(kind).max
    return np.dstack([colour, opacity * max_value]).astype(kind)


@pytest.mark.parametrize(
    ("kind", "channel", "fill_value"),
    [
        ("uint8", None, 255),
        ("uint16", 1, 65535),
        ("float32", None, 250),
        ("nan", None, 132.5),
        ("nan", 2, 132.5),
    ],
)
def test_windows_are_filled_with_whole_image_statistics(tmp_path, kind, channel, fill_value):
    tifffile.imwrite(
        tmp_path / "a.tif", make_partly_transparent_ramp(kind), photometric="rgb", tile=(16, 256)
    )
    expected = read_image(tmp_path / "a.tif", channel=channel)
    np.testing.assert_allclose(expected[:, :300], fill_value, atol=0.01)
    lazy_image = open_image(tmp_path / "a.tif", channel=channel)
    for columns in np.s_[:100, 250:350, 400:500, 550:700, 4000:, 9:9, ::7]:
        assert_identical(lazy_image[3:20, columns], expected[3:20, columns])


def test_constant_zero_alpha_is_ignored(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([RGB, 0 * RGB[..., 0]]))
    assert_identical(read_image(tmp_path / "a.tif"), RGB)
    assert_identical(open_image(tmp_path / "a.tif")[5:9], RGB[5:9])


def test_window_of_an_all_nan_image_is_rejected(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((20, 20), np.nan, np.float32))
    with pytest.raises(ShapefinderError, match=r"a\.tif: every pixel is NaN"):
        open_image(tmp_path / "a.tif")[:5]


def write_ome_zarr(path, zarr_format):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("full", data=HYPERSTACK, chunks=(1, 1, 1, 16, 16))
    axes = [{"name": name, "unit": "micrometer"} for name in "tzcyx"]
    level = {"path": "full", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1, 0.65, 0.65]}]}
    description = {"multiscales": [{"axes": axes, "datasets": [level]}]}
    group.attrs.update({"ome": description} if zarr_format == 3 else description)


OME_METADATA = {"axes": "TZCYX", "PhysicalSizeX": 0.65, "PhysicalSizeY": 0.65}
IMAGEJ_OPTIONS = {
    "imagej": True,
    "resolution": (1 / 0.65,) * 2,
    "metadata": {"axes": "TZCYX", "unit": "micron"},
}


@pytest.mark.parametrize(
    ("name", "save"),
    [
        (
            "a.ome.tif",
            lambda path: tifffile.imwrite(path, HYPERSTACK, metadata=OME_METADATA, compression="zlib"),
        ),
        ("a.tif", lambda path: tifffile.imwrite(path, HYPERSTACK, **IMAGEJ_OPTIONS)),
        ("a.zarr", lambda path: write_ome_zarr(path, 2)),
        ("a.ome.zarr", lambda path: write_ome_zarr(path, 3)),
    ],
)
def test_frames_channels_and_scale_of_microscopy_files(tmp_path, name, save):
    path = tmp_path / name
    save(path)
    assert (count_frames(path), count_channels(path), read_image_shape(path)) == (6, 5, (40, 56))
    assert FileFrame(path=path).read_scale() == Scale(pytest.approx(0.65), "um")
    with ThreadPoolExecutor(3) as pool:
        frames = list(pool.map(lambda frame: read_image(path, frame, 4), range(6)))
    assert_identical(np.stack(frames), HYPERSTACK[:, :, 4].reshape(6, 40, 56))
    assert_identical(open_image(path, 3, 1)[10:30, 5:9], HYPERSTACK[1, 1, 1, 10:30, 5:9])
    for arguments, message in [((), "5 channels"), ((0, 5), "no channel 5"), ((6, 0), "no frame 6")]:
        with pytest.raises(ShapefinderError, match=f"{name}.*{message}"):
            read_image(path, *arguments)


def test_zarr_does_not_unpickle(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(9, 9), dtype="u1", zarr_format=2, compressors=Pickle())
    with pytest.raises(ShapefinderError, match="pickle"):
        read_image(tmp_path / "a.zarr")


def test_tiff_dpi_is_not_a_scale(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.tif", dpi=(300, 300))
    assert FileFrame(path=tmp_path / "a.tif").read_scale() is None


def test_rewritten_tiff_invalidates_the_header_cache(tmp_path):
    for pixels in (RGB, TWELVE_BIT):
        tifffile.imwrite(tmp_path / "a.tif", pixels)
        assert_identical(read_image(tmp_path / "a.tif"), pixels)


def test_slide_is_read_by_window_and_rejected_whole(tmp_path):
    slide = zarr.create_array(tmp_path / "a.zarr", shape=(90_000, 90_000), chunks=(256, 256), dtype="u1")
    slide[70_000:70_040, 300:356] = RGB[..., 0]
    assert_identical(open_image(tmp_path / "a.zarr")[70_000:70_040, 300:356], RGB[..., 0])
    with pytest.raises(ShapefinderError, match="limit"):
        read_image(tmp_path / "a.zarr")


@pytest.mark.parametrize("side_length", [21_000, 60_000])
def test_oversized_header_is_rejected_without_allocation(tmp_path, side_length):
    content = bytearray(imagecodecs.png_encode(RGB))
    content[16:24] = struct.pack(">II", side_length, side_length)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    tracemalloc.start()
    with pytest.raises(ShapefinderError, match=r"a\.png.*limit"):
        read_image(tmp_path / "a.png")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10e6


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.bmp", "a.webp"])
@pytest.mark.parametrize("fraction", [0, 0.002, 0.05, 0.6, 0.95])
def test_truncated_image_is_rejected(tmp_path, name, fraction, capfd):
    Image.fromarray(RGB).save(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(ShapefinderError, match=name):
        read_image(tmp_path / name)
    assert not capfd.readouterr().err


def test_format_is_detected_from_content(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", "TIFF")
    assert_identical(read_image(tmp_path / "a.jpg"), RGB)
    (tmp_path / "b.jpg").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 50 50\n")
    with pytest.raises(ShapefinderError, match=r"b\.jpg: is not a JPEG"):
        read_image(tmp_path / "b.jpg")


def test_nan_pixels_are_filled_and_unusable_images_are_rejected(tmp_path):
    pixels = np.full((20, 20), 3, np.float32)
    pixels[0, :2] = np.nan, np.inf
    tifffile.imwrite(tmp_path / "some.tif", pixels)
    tifffile.imwrite(tmp_path / "all.tif", pixels * np.nan)
    tifffile.imwrite(tmp_path / "tiny.tif", pixels[5:7])
    assert (read_image(tmp_path / "some.tif") == 3).all()
    for name, message in [("all.tif", "NaN"), ("tiny.tif", "too small"), ("absent.tif", "No such file")]:
        with pytest.raises(ShapefinderError, match=f"{name}.*{message}"):
            read_image(tmp_path / name)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_orientation_is_applied_once(tmp_path, orientation):
    rows, columns = np.indices((64, 96))
    image = Image.fromarray(np.dstack([rows * 3, columns * 2, rows + columns]).astype(np.uint8))
    image.getexif()[274] = orientation
    # The encoder states the orientation both in the container and in EXIF, as phones do.
    heif = pillow_heif.from_bytes("RGB", image.size, image.tobytes())
    heif.save(tmp_path / "a.heic", exif=image.getexif().tobytes(), quality=95)
    expected = np.asarray(ImageOps.exif_transpose(image))
    assert read_image_shape(tmp_path / "a.heic") == expected.shape[:2]
    np.testing.assert_allclose(read_image(tmp_path / "a.heic"), expected, atol=8)


def test_ten_bit_heic_is_read_as_uint16(tmp_path):
    pixels = np.full((64, 70, 3), 30_000, np.uint16)
    pillow_heif.from_bytes("RGB;16", (70, 64), pixels.tobytes()).save(tmp_path / "a.heic", quality=95)
    actual = read_image(tmp_path / "a.heic")
    assert actual.dtype == np.uint16
    np.testing.assert_allclose(actual, pixels, atol=200)


def test_unspecified_extra_sample_is_not_alpha(tmp_path):
    pixels = np.dstack([RGB, RGB[::-1, :, 0]])
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unspecified"])
    assert_identical(read_image(tmp_path / "a.tif"), RGB)
    assert_identical(read_image(tmp_path / "a.tif", channel=1), RGB[..., 1])


@pytest.mark.parametrize("colour_count", [16, 256])
def test_imagej_palette_is_applied_unless_it_is_a_lookup_table(tmp_path, colour_count):
    indices = RGB[..., 0] // (256 // colour_count)
    palette, green_ramp = np.zeros((2, 3, 256), np.uint16)
    palette[:, :colour_count] = np.random.default_rng(1).integers(0, 256, (3, colour_count)) * 256
    green_ramp[1] = np.arange(256) * 256
    for name, colormap in (("palette.tif", palette), ("green.tif", green_ramp)):
        tifffile.imwrite(tmp_path / name, indices, imagej=True, colormap=colormap)
    assert_identical(read_image(tmp_path / "palette.tif"), palette.T[indices])
    assert_identical(read_image(tmp_path / "green.tif"), indices)


def test_jpeg_above_the_pillow_limit_is_read_and_the_limit_is_restored(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(tmp_path / "a.jpg").shape == RGB.shape
    assert Image.MAX_IMAGE_PIXELS == 100


def test_import_changes_no_pillow_setting():
    script = (
        "import warnings\n"
        "from PIL import Image\n"
        "limit = Image.MAX_IMAGE_PIXELS\n"
        "import shapefinder.io.images.reading\n"
        "print(limit == Image.MAX_IMAGE_PIXELS, 'DecompressionBomb' in str(warnings.filters))\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "False"]


@pytest.mark.parametrize("kind", ["uint8", "nan"])
def test_array_is_normalized_like_a_file(tmp_path, kind):
    pixels = make_partly_transparent_ramp(kind)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb")
    expected = read_image(tmp_path / "a.tif")
    assert_identical(np.asarray(NormalizedArray(pixels)), expected)
    crop = CroppedArray(NormalizedArray(pixels), range(2, 20), range(250, 700))
    assert crop.shape == (18, 450, 3)
    assert_identical(crop[3:, ::2], expected[5:20, 250:700:2])


def test_preview_of_a_camera_raw_file_is_not_read_as_the_photo(tmp_path):
    for name in ("a.NEF", "a.svs"):
        tifffile.imwrite(tmp_path / name, RGB)
    assert_identical(read_image(tmp_path / "a.svs"), RGB)
    with pytest.raises(ShapefinderError, match=r"a\.NEF: cannot be read \(camera raw"):
        read_image(tmp_path / "a.NEF")
