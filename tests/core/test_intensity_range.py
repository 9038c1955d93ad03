import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from shapefinder.core.features.intensity_range import IntensityLevels, estimate_white_level
from shapefinder.core.features.pyramid import InputImage

RAMP = np.tile(np.linspace(0, 3000, 60), (40, 1))


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=8)))
def test_the_white_level_of_an_image_without_isolated_pixels_is_its_maximum(pixels):
    assert estimate_white_level(pixels.repeat(2, axis=0).repeat(2, axis=1)) == pixels.max()


@given(arrays(np.int16, array_shapes(min_dims=2, max_dims=3, max_side=5)))
def test_the_white_level_is_a_pixel_value_and_not_below_black(pixels):
    black, white = IntensityLevels.from_pixels(pixels).compute_range(0.1)
    assert white in pixels
    assert black <= white


@given(st.integers(0, 39), st.integers(0, 59), st.integers(0, 2500))
def test_a_hot_pixel_and_a_dark_level_change_no_other_pixel(row, column, dark_level):
    pixels = RAMP + dark_level
    pixels[row, column] = 65535
    image, expected = InputImage.from_array(pixels, None, 0), RAMP / RAMP.max()
    expected[row, column] = 1
    np.testing.assert_allclose(image.pixels[..., 0] / image.white_level, expected, atol=1e-5)


def test_a_dark_level_within_the_training_range_is_kept():
    assert IntensityLevels.from_pixels(RAMP + 1000).compute_range(0.3) == (0, 4000)


def test_8_bit_data_keeps_its_dark_level():
    assert InputImage.from_array((RAMP / 30 + 100).astype(np.uint8), None, 0).white_level == 200


def test_the_noise_of_an_empty_image_is_not_stretched_to_full_contrast():
    image = InputImage.from_array(np.random.default_rng(0).normal(1000, 5, (50, 50)), None, 0)
    assert np.ptp(image.pixels) < 0.1 * image.white_level


def test_tiles_merge_to_the_range_of_the_whole_image():
    pixels = RAMP + 500
    pixels[3, 4] = 60000
    merged = IntensityLevels.merge([IntensityLevels.from_pixels(tile) for tile in np.hsplit(pixels, 3)])
    assert merged.compute_range(0) == pytest.approx((500, 3500))
