"""Reading rulers with ticks."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapefinder import RulerReading, ShapefinderError
from shapefinder.core.data.scale import Scale, ScaleSource
from shapefinder.core.inference.rulers.reading import DeclineReason
from shapefinder.core.inference.rulers.ruler import flag_outliers, learn_ruler


@pytest.fixture(scope="module")
def get_ruler(draw_ruler):
    @cache
    def learn(graduation, opposite=None):
        photo = draw_ruler(graduation, opposite, pixels_per_mm=10, angle=4)
        return learn_ruler(photo.pixels, photo.marks, 12.7 if graduation.startswith("inch") else 20, "mm")

    return learn


@settings(max_examples=12)
@given(
    pixels_per_mm=st.floats(4, 14),
    angle=st.floats(0, 360),
    blur=st.floats(0.3, 1.1),
    perspective=st.floats(-5e-4, 5e-4),
    length=st.floats(16, 40),
)
def test_scale_is_measured_at_any_pose(get_ruler, draw_ruler, **pose):
    photo = draw_ruler(shape=(420, 420), **pose)
    scale = get_ruler("mm").read(photo.pixels).scale
    assert scale.size == pytest.approx(photo.pixel_size, rel=0.004)
    assert (scale.unit, scale.source) == ("mm", ScaleSource.RULER)


def test_reading_geometry_lies_on_the_ticks(get_ruler, draw_ruler):
    reading = get_ruler("mm").read(draw_ruler(pixels_per_mm=8, length=31).pixels)
    assert np.sort(reading.ticks[:, 0, 1]) == pytest.approx(240 + 8 * np.arange(-15, 16), abs=0.3)
    assert reading.ticks[..., 0].min(axis=1) == pytest.approx(180 - 8 * 11, abs=1.5)
    assert np.sort(reading.ends[:, 1]) == pytest.approx([120, 360], abs=0.2)
    assert reading.length == pytest.approx(30, abs=0.01)


@pytest.mark.parametrize(
    ("marked", "photographed"),
    [
        ("mm", "half_mm"),
        ("half_mm", "mm"),
        ("inch_16", "inch_32"),
        ("inch_16", "inch_8"),
        ("uniform", "uniform"),
    ],
)
def test_added_or_missing_short_ticks_do_not_change_the_scale(get_ruler, draw_ruler, marked, photographed):
    photo = draw_ruler(photographed, pixels_per_mm=8.5, angle=170, length=54, blur=0.5)
    assert get_ruler(marked).read(photo.pixels).scale.size == pytest.approx(photo.pixel_size, rel=0.003)


@pytest.mark.parametrize(("marked", "opposite"), [("mm", "inch_16"), ("inch_16", "mm"), ("mm", "inch_10")])
def test_the_marked_edge_of_a_dual_ruler_is_measured(get_ruler, draw_ruler, marked, opposite):
    photo = draw_ruler(marked, opposite, pixels_per_mm=7, angle=200)
    reading = get_ruler(marked, opposite).read(photo.pixels)
    assert reading.scale.size == pytest.approx(photo.pixel_size, rel=0.003)


@pytest.mark.parametrize(
    ("marked", "photographed", "camera"),
    [
        ("mm", "inch_16", {"pixels_per_mm": 10 / 1.5875}),
        ("mm", "inch_10", {"pixels_per_mm": 10 / 2.54}),
        ("inch_16", "mm", {}),
        ("inch_10", "half_mm", {"pixels_per_mm": 4.6, "angle": 235}),
    ],
)
def test_another_graduation_is_declined(get_ruler, draw_ruler, marked, photographed, camera):
    reading = get_ruler(marked).read(draw_ruler(photographed, length=60, **camera).pixels)
    assert (reading.scale, reading.reason) == (None, DeclineReason.OTHER_GRADUATION)
    assert reading.ends.shape == (2, 2)


@pytest.mark.parametrize("kind", ["plain", "graph_paper", "stripes", "fish_scales"])
@pytest.mark.parametrize("camera", [{"pixels_per_mm": 10}, {"pixels_per_mm": 18, "angle": 59, "blur": 1}])
def test_textures_are_declined(get_ruler, draw_texture, kind, camera):
    image = draw_texture(kind, **camera)
    assert [get_ruler(marked).read(image).scale for marked in ("mm", "inch_16", "uniform")] == [None] * 3


def test_cropped_ticks_are_read_only_with_the_marked_spacing_and_width(get_ruler, draw_ruler):
    def read_cropped(graduation, pixels_per_mm):
        photo = draw_ruler(graduation, pixels_per_mm=pixels_per_mm)
        return get_ruler("mm").read(photo.pixels[: round(180 - 9.3 * pixels_per_mm)])

    assert read_cropped("mm", 10.4).scale.size == pytest.approx(1 / 10.4, rel=0.003)
    assert read_cropped("mm", 13).reason == DeclineReason.AMBIGUOUS_GRADUATION
    half_millimetres = draw_ruler("half_mm", pixels_per_mm=20, centre=(380, 240)).pixels[:194]
    assert get_ruler("mm").read(half_millimetres).reason == DeclineReason.AMBIGUOUS_GRADUATION


def test_two_rulers_at_different_scales_are_declined(get_ruler, draw_ruler):
    image = np.vstack([draw_ruler(pixels_per_mm=size).pixels for size in (8, 9.5)])
    assert get_ruler("mm").read(image).reason == DeclineReason.CONFLICT


def test_strong_perspective_is_declined(get_ruler, draw_ruler):
    assert get_ruler("mm").read(draw_ruler(perspective=0.002).pixels).reason == DeclineReason.PERSPECTIVE


def test_light_ticks_and_other_pixel_types_are_read(draw_ruler):
    marked, other = (draw_ruler(is_inverted=True, pixels_per_mm=size) for size in (10, 7))
    ruler = learn_ruler(marked.pixels / 255, marked.marks, 2, "cm")
    image = np.dstack([other.pixels.astype(np.uint16) * 16] * 3)
    assert ruler.description == "ruler with a tick every 0.1 cm"
    assert ruler.read(image).scale.size == pytest.approx(0.1 / 7, rel=0.003)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (40, 40, 3)])
@pytest.mark.parametrize("value", [0, 200])
def test_tiny_and_constant_images_are_declined(get_ruler, shape, value):
    assert get_ruler("mm").read(np.full(shape, value, np.uint8)).reason == DeclineReason.NOT_FOUND


@pytest.mark.parametrize("pixels_per_mm", [4, 10])
def test_click_errors_do_not_change_the_scale(draw_ruler, pixels_per_mm):
    photo = draw_ruler(pixels_per_mm=pixels_per_mm)
    ruler = learn_ruler(photo.pixels, photo.marks + np.array([[3, -2], [-2, 2]]), 20, "mm")
    assert ruler.description == "ruler with a tick every 1 mm"
    assert ruler.reading.scale.size == pytest.approx(photo.pixel_size, rel=0.002)


@pytest.mark.parametrize(
    ("marks", "length", "message"),
    [
        ([[80, 240], [80, 445]], 17, "20.5 tick intervals"),
        ([[330, 100], [330, 300]], 20, "neither on a row"),
        ([[80, 240], [80, 243]], 20, "3.0 pixels apart"),
        ([[80, 240], [80, 900]], 20, "outside the image"),
        ([[80, 240], [np.nan, 440]], 20, "outside the image"),
        ([80, 240], 20, "marks has shape"),
        ([[80, 240], [80, 440]], -1, "must be positive"),
    ],
)
def test_invalid_marks_are_rejected(draw_ruler, marks, length, message):
    with pytest.raises(ShapefinderError, match=message):
        learn_ruler(draw_ruler(pixels_per_mm=10).pixels, marks, length, "mm")


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([1, 1, 1.05, None, 2], [4]), ([1, 1.3, 1.6, 2, 2.4], []), ([1, 5], []), ([None], [])],
)
def test_only_scales_far_from_the_batch_are_outliers(sizes, expected):
    readings = flag_outliers([RulerReading(size and Scale(size)) for size in sizes])
    assert [index for index, reading in enumerate(readings) if reading.is_outlier] == expected
