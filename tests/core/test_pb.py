"""Pb and the pooled orientations of contour fragments, against plain references."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from shapefinder.core.features.contours import pb, textons
from shapefinder.core.features.contours.linking import Fragments
from shapefinder.core.features.contours.orientation_cells import ORIENTATION_BIN_COUNT, pool_orientations
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import InputImage


def build_features(pixels):
    return FeaturePyramid(InputImage.from_array(pixels.astype(np.uint8), (0, 255)).build_pyramid(), 100)


@pytest.mark.parametrize("shape", [(1, 1), (3, 17), (50, 61)])
def test_histogram_gradient_is_the_chi_squared_distance_of_half_discs(shape):
    positions = np.random.default_rng(0).integers(5 * pb.BIN_RESOLUTION, size=shape) / pb.BIN_RESOLUTION
    bin_weights = np.maximum(1 - abs(np.pad(positions, pb.DISC_RADIUS, "symmetric")[..., None] - range(6)), 0)
    *halves, disc = pb.build_half_discs()
    neighbourhoods = sliding_window_view(bin_weights, disc.shape, axis=(0, 1))
    expected = []
    for half in halves:
        assert 2 * half.sum() == disc.sum()
        first, second = (neighbourhoods[..., mask].mean(axis=-1) for mask in (half, disc & ~half))
        expected.append(((first - second) ** 2 / np.maximum(first + second, 1e-12)).sum(axis=-1) / 2)
    np.testing.assert_allclose(pb.compute_histogram_gradient(positions), expected, atol=1e-4)


def test_textons_distinguish_the_orientations_of_stripes():
    rows, columns = np.indices((40, 80))
    labels = textons.assign_textons(np.where(columns < 40, rows % 4 < 2, columns % 4 < 2).astype(np.float32))
    assert not set(labels[5:-5, 5:35].flat) & set(labels[5:-5, 45:75].flat)


@pytest.mark.parametrize(("inside", "outside"), [([60], [190]), ([200, 70, 70], [60, 130, 60])])
def test_fragments_lie_on_the_boundary_of_a_disc(inside, outside):
    distances = np.hypot(*(np.indices((97, 110)) - 48))
    pixels = np.where(distances[..., None] < 30, inside, outside)
    fragments = build_features(pixels).get_pb_fragments(0)
    assert abs(np.hypot(*(fragments.points[:, :2] - 48).T) - 30).max() < 1.5
    assert len(fragments.points) > 70


def test_pb_responds_to_the_border_of_a_texture_and_not_to_its_interior():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(96, 128)), 0.7)
    pixels = np.where(np.arange(128) < 64, np.where(noise > 0, 30, 220), 125)
    profile = build_features(pixels).compute_pb_map(0).mean(axis=0)
    assert profile[62:66].max() > 0.5
    assert profile[:52].max() < 0.15


@pytest.mark.parametrize("shape", [(1, 1), (2, 40), (33, 35, 3)])
def test_a_uniform_image_has_no_fragments(shape):
    assert not len(build_features(np.full(shape, 90)).get_pb_fragments(0).points)


@pytest.mark.parametrize("seed", range(3))
def test_pooled_orientations_are_the_roots_of_weighted_lengths(seed):
    points = (np.random.default_rng(seed).random((12, 3)) * [4, 5, 1]).astype(np.float32)
    expected = np.zeros((ORIENTATION_BIN_COUNT, 4, 5))
    for index in [*range(4), *range(5, 11)]:
        first, second = points[index : index + 2, :2]
        dy, dx = second - first
        offsets = np.arctan2(dx, dy) / np.pi - np.arange(ORIENTATION_BIN_COUNT) / ORIENTATION_BIN_COUNT
        bin_weights = np.maximum(1 - abs((offsets + 0.5) % 1 - 0.5) * ORIENTATION_BIN_COUNT, 0)
        row, column = ((first + second) / 2).astype(int)
        expected[:, row, column] += bin_weights * np.hypot(dy, dx) * points[index, 2]
    pooled = pool_orientations(Fragments(points, np.array([0, 5, 12])), (4, 5))
    expected_sums = sliding_window_view(expected, (2, 2), axis=(1, 2)).sum(axis=(3, 4))
    np.testing.assert_allclose(pooled**2, expected_sums, atol=0.06)
