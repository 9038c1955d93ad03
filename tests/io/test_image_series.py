import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from shapefinder.core.data.scale import Scale
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.discovery import get_file_version, list_images
from shapefinder.io.images.frames import FileFrame, list_file_frames
from shapefinder.io.images.reading import read_image

RNG = np.random.default_rng(0)
PLANES = RNG.integers(0, 256, (3, 40, 56), np.uint8)
SMALLER_PLANE = RNG.integers(0, 256, (30, 33), np.uint8)


def assert_frames_equal(path, expected):
    frames = list_file_frames(path, path.name)
    assert [frame.frame for frame in frames] == ([None] if len(expected) == 1 else [*range(len(expected))])
    for frame, pixels in zip(frames, expected, strict=True):
        assert frame.shape == pixels.shape[:2]
        np.testing.assert_array_equal(frame.load(), pixels)


def write_ome_zarr(group, pixels, axes, scale=None):
    group.create_array("0", data=pixels)
    transform = {"type": "scale", "scale": scale or [1] * pixels.ndim}
    datasets = [{"path": "0", "coordinateTransformations": [transform]}]
    group.attrs["multiscales"] = [{"axes": axes, "datasets": datasets}]


def write_ome_file_set(directory):
    """Write a file for each time point of PLANES, each with the metadata of the whole set."""
    references = "".join(
        f'<TiffData FirstT="{time}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="t{time}.ome.tif">urn:uuid:{time}</UUID></TiffData>'
        for time in range(3)
    )
    sizes = 'SizeX="56" SizeY="40" SizeZ="1" SizeC="1" SizeT="3"'
    for time, plane in enumerate(PLANES):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{time}"><Image ID="Image:0">'
            f'<Pixels DimensionOrder="XYZCT" Type="uint8" {sizes}>{references}</Pixels></Image></OME>'
        )
        tifffile.imwrite(directory / f"t{time}.ome.tif", plane, description=xml, metadata=None)
    return [directory / f"t{time}.ome.tif" for time in range(3)]


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"compression": "zlib"}])
def test_appended_tiff_series_are_frames(tmp_path, options):
    for plane in (*PLANES, SMALLER_PLANE):
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True, **options)
    assert_frames_equal(tmp_path / "a.tif", [*PLANES, SMALLER_PLANE])


def test_pages_appended_to_an_imagej_tiff_are_frames(tmp_path):
    for plane in PLANES:
        tifffile.imwrite(tmp_path / "a.tif", plane, append="force", imagej=True)
    assert_frames_equal(tmp_path / "a.tif", PLANES)


def test_each_ome_series_has_its_own_shape_and_scale(tmp_path):
    path = tmp_path / "a.ome.tif"
    with tifffile.TiffWriter(path) as writer:
        writer.write(PLANES[:2], metadata={"axes": "TYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
        writer.write(SMALLER_PLANE, metadata={"PhysicalSizeX": 2, "PhysicalSizeY": 2})
        writer.write(SMALLER_PLANE, metadata={"Name": "label image"})
        writer.write(PLANES[2])
    assert_frames_equal(path, [*PLANES[:2], SMALLER_PLANE, PLANES[2]])
    scales = [frame.read_scale() for frame in list_file_frames(path, "a")]
    assert scales == [Scale(0.5, "um"), Scale(0.5, "um"), Scale(2, "um"), None]


@pytest.mark.parametrize("options", [{"subfiletype": 1}, {"metadata": None}])
def test_thumbnail_is_not_a_frame(tmp_path, options):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(PLANES[0], metadata=None)
        writer.write(PLANES[0, :9, :9], **options)
    assert_frames_equal(tmp_path / "a.tif", PLANES[:1])


def test_multi_file_ome_set_is_listed_once(tmp_path):
    paths = write_ome_file_set(tmp_path)
    for inputs in ([tmp_path], paths):
        listing = list_images(inputs)
        assert (listing.images, [*listing.skipped]) == (paths[:1], paths[1:])
    assert_frames_equal(paths[0], PLANES)


def test_plane_in_a_missing_file_is_an_error_and_changes_the_version(tmp_path):
    paths = write_ome_file_set(tmp_path)
    version = get_file_version(paths[0])
    paths[1].unlink()
    assert get_file_version(paths[0]) != version
    np.testing.assert_array_equal(read_image(paths[0], 2), PLANES[2])
    with pytest.raises(ShapefinderError, match=r"t0\.ome\.tif: lacks a plane"):
        read_image(paths[0], 1)


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_animation_frames_are_read(tmp_path, name):
    first, *others = (Image.fromarray(plane).convert("RGB") for plane in PLANES)
    first.save(tmp_path / name, save_all=True, append_images=others, lossless=True)
    assert_frames_equal(tmp_path / name, np.stack([PLANES] * 3, axis=-1))


@pytest.mark.parametrize(
    ("attributes", "group_names"),
    [
        ({"bioformats2raw.layout": 3}, ["0", "1", "2"]),
        ({"plate": {"wells": [{"path": "A/1"}]}}, ["A/1/0", "A/1/1"]),
    ],
)
def test_every_image_of_a_zarr_collection_is_a_frame(tmp_path, attributes, group_names):
    root = zarr.open_group(tmp_path / "a.zarr", mode="w", attributes=attributes)
    root.create_group("A/1", attributes={"well": {"images": [{"path": "0"}, {"path": "1"}]}})
    for name, plane in zip(group_names, PLANES, strict=False):
        write_ome_zarr(root.create_group(name), plane, ["y", "x"])
    assert_frames_equal(tmp_path / "a.zarr", PLANES[: len(group_names)])


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        ({"name": "wavelength", "type": "channel"}, [np.moveaxis(PLANES, 0, 2)]),
        ({"name": "c", "type": "time"}, PLANES),
        ({"name": "scene"}, PLANES),
    ],
)
def test_zarr_axis_type_takes_precedence_over_its_name(tmp_path, axis, expected):
    axes = [axis, {"name": "row", "type": "space"}, {"name": "column", "type": "space"}]
    write_ome_zarr(zarr.open_group(tmp_path / "a.zarr", mode="w"), PLANES, axes)
    assert_frames_equal(tmp_path / "a.zarr", expected)


def test_rewritten_zarr_chunk_changes_the_version(tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", data=PLANES[0])
    version = get_file_version(tmp_path / "a.zarr")
    assert get_file_version(tmp_path / "a.zarr") == version
    array[:] = 1
    assert get_file_version(tmp_path / "a.zarr") != version


def test_default_channel_applies_only_where_one_is_required(tmp_path):
    for name, count in (("two.tif", 2), ("three.tif", 3)):
        tifffile.imwrite(tmp_path / name, PLANES[:count], imagej=True, metadata={"axes": "CYX"})
    assert list_file_frames(tmp_path / "two.tif", "", default_channel=1)[0].channel == 1
    assert list_file_frames(tmp_path / "three.tif", "", default_channel=1)[0].channel is None
    assert list_file_frames(tmp_path / "two.tif", "", 0, default_channel=1)[0].channel == 0


def test_unreadable_file_gives_one_frame_that_raises(tmp_path):
    (tmp_path / "a.tif").write_bytes(b"damaged")
    (frame,) = list_file_frames(tmp_path / "a.tif", "a.tif")
    with pytest.raises(ShapefinderError, match=r"a\.tif"):
        frame.open()


def describe_imagej(unit, x_resolution, y_resolution=None, **metadata):
    resolution = (x_resolution, y_resolution or x_resolution)
    return {"imagej": True, "resolution": resolution, "metadata": {"unit": unit, **metadata}}


def describe_ome(width, height, **units):
    return {"ome": True, "metadata": {"PhysicalSizeX": width, "PhysicalSizeY": height, **units}}


@pytest.mark.parametrize(
    ("options", "expected", "warning"),
    [
        (describe_imagej("\\u00b5m", 2), (0.5, "um"), ""),
        (describe_imagej("\\u03BCm", 2), (0.5, "um"), ""),
        (describe_imagej("cm", 100), (0.01, "cm"), ""),
        (describe_imagej("inch", 412.5), (1 / 412.5, "in"), ""),
        (describe_imagej("pixel", 1), None, ""),
        (describe_imagej("inch", 300), None, "300 dpi"),
        (describe_imagej("cm", 72 / 2.54), None, "72 dpi"),
        (describe_imagej("um", 1 / 2, 1 / 3), None, "not square (2 x 3 um)"),
        (describe_imagej("mm", 2, yunit="um"), None, "not square"),
        (describe_ome(2, 3), None, "not square (2 x 3 um)"),
        (describe_ome(2, 2, PhysicalSizeYUnit="nm"), None, "not square"),
        (describe_ome(500, 0.5, PhysicalSizeXUnit="nm"), (500, "nm"), ""),
        (describe_ome(25400 / 300, 25400 / 300), None, "300 dpi"),
        ({"resolution": (300, 300)}, None, ""),
    ],
)
def test_tiff_calibration_gives_the_right_scale_or_none(tmp_path, options, expected, warning):
    tifffile.imwrite(tmp_path / "a.tif", PLANES[0], **options)
    frame = FileFrame(path=tmp_path / "a.tif")
    assert frame.read_scale() == (expected and Scale(pytest.approx(expected[0]), expected[1]))
    actual_warning = frame.read_pixel_size().warning
    assert warning in actual_warning if warning else not actual_warning


def test_zarr_axes_in_different_units_are_compared_after_conversion(tmp_path):
    axes = [{"name": "y", "unit": "nanometer"}, {"name": "x", "unit": "micrometer"}]
    for y_scale, expected in ((2000, Scale(pytest.approx(2), "um")), (2, None)):
        write_ome_zarr(zarr.open_group(tmp_path / "a.zarr", mode="w"), PLANES[0], axes, [y_scale, 2])
        assert FileFrame(path=tmp_path / "a.zarr").read_scale() == expected
