"""The feature kernels, compared with slow reference implementations."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from shapefinder.core.features.convolution import apply_box_blur, convolve
from shapefinder.core.features.edge_profiles import PROFILE_RADIUS, compute_log_likelihood
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.grid import Grid
from shapefinder.core.features.hog_cells import (
    CONTRAST_CHANNEL,
    compute_cell_features,
    compute_channel_rotation,
)
from shapefinder.core.features.network import Network
from shapefinder.core.features.pooling import compute_cell_means, compute_orientation_histograms
from shapefinder.core.features.pyramid import MAX_LEVEL_VALUE, InputImage
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.runtime.errors import ShapefinderError

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)
MAP_PADDING = (1, 1), (1, 1), (0, 0)


def compute_block_means(values, block_size):
    rows, columns = values.shape[0] // block_size, values.shape[1] // block_size
    cropped = values[: rows * block_size, : columns * block_size]
    return cropped.reshape(rows, block_size, columns, block_size, -1).mean(axis=(1, 3))


@given(rngs, st.sampled_from([1, 3]), st.sampled_from([1, 2, 4]))
def test_pyramid_levels_are_square_roots_of_block_means(rng, channels, step):
    image = rng.integers(0, 200, (67, 83, channels), np.uint8)
    first, second = InputImage.from_array(image).build_pyramid(step).levels[:2]
    expected = np.sqrt(compute_block_means(image, step) / image.max())
    assert (first.step, second.step) == (step, 2 * step)
    np.testing.assert_allclose(first.pixels / MAX_LEVEL_VALUE, expected, atol=1e-4)
    np.testing.assert_allclose(second.pixels / MAX_LEVEL_VALUE, compute_block_means(expected, 2), atol=1e-4)


@given(rngs, st.sampled_from([(20, 30, 3), (20, 30, 1), (1, 7, 3), (7, 1, 1), (1, 1, 1)]), st.integers(1, 90))
def test_warp_is_bilinear_and_replicates_the_border(rng, shape, width):
    level = InputImage.from_array(rng.random(shape)).build_pyramid().levels[0]
    matrix = rng.normal(0, [1, 1, 15], (2, 3))
    coordinates = np.tensordot(matrix[:, :2], np.indices((9, width)), 1) + matrix[:, 2, None, None]
    expected = [
        ndimage.map_coordinates(plane, coordinates, order=1, mode="nearest") for plane in level.to_planes()
    ]
    np.testing.assert_allclose(level.warp(matrix[None], (9, width))[0], expected, atol=1e-4)


@pytest.mark.parametrize("step", [1, 2, 4, 8])
def test_every_level_of_a_region_pyramid_uses_image_coordinates(step):
    ramp = np.add.outer(np.arange(200.0), 2 * np.arange(300.0)) + 2000
    pyramid = InputImage.from_array(ramp).build_pyramid(box=(37, 55, 180, 290))
    crop = pyramid.warp(np.array([[[step, 0, 101.3], [0, step, 150.6]]]), (1, 1))
    assert crop.item() ** 2 * ramp.max() == pytest.approx(2000 + 101.3 + 2 * 150.6, abs=0.3)


def test_pyramid_is_invariant_to_bit_depth_and_exposure():
    image = np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8)
    expected, *others = (
        InputImage.from_array(variant).build_pyramid().levels[0].pixels.astype(int)
        for variant in (image, image.astype(np.uint16) * 16, image / 510)
    )
    assert all(abs(pixels - expected).max() <= 1 for pixels in others)


@pytest.mark.parametrize(
    "image", [np.zeros(5), np.zeros((0, 4)), np.zeros((4, 4, 2)), np.full((4, 4), np.nan)]
)
def test_invalid_image_is_rejected(image):
    with pytest.raises(ShapefinderError):
        InputImage.from_array(image)


def compute_reference_histograms(crop, cell_size, bin_count):
    dys, dxs = crop[:, 2:, 1:-1] - crop[:, :-2, 1:-1], crop[:, 1:-1, 2:] - crop[:, 1:-1, :-2]
    histograms = np.zeros((dys.shape[1] // cell_size, dys.shape[2] // cell_size, bin_count))
    for y, x in np.ndindex(dys.shape[1:]):
        dy, dx = max(zip(dys[:, y, x], dxs[:, y, x], strict=True), key=lambda gradient: np.hypot(*gradient))
        bin_position = np.arctan2(dx, dy) / (2 * np.pi) * bin_count
        weights = [
            np.maximum(1 - abs(offsets), 0)
            for offsets in (
                np.arange(histograms.shape[0]) + 0.5 - (y + 0.5) / cell_size,
                np.arange(histograms.shape[1]) + 0.5 - (x + 0.5) / cell_size,
                (np.arange(bin_count) - bin_position + bin_count / 2) % bin_count - bin_count / 2,
            )
        ]
        histograms += np.hypot(dy, dx) * np.einsum("i,j,k->ijk", *weights) / cell_size**2
    return histograms


@pytest.mark.parametrize(("channels", "cell_size", "bin_count"), [(1, 4, 8), (3, 6, 16), (3, 40, 16)])
def test_pooling_matches_the_reference(channels, cell_size, bin_count):
    crops = np.random.default_rng(1).random((2, channels, 3 * cell_size + 2, 4 * cell_size + 2), np.float32)
    expected_histograms = [compute_reference_histograms(crop, cell_size, bin_count) for crop in crops]
    expected_means = [
        compute_block_means(crop[:, 1:-1, 1:-1].transpose(1, 2, 0), cell_size) for crop in crops
    ]
    histograms = compute_orientation_histograms(crops, cell_size, bin_count)
    np.testing.assert_allclose(histograms, expected_histograms, atol=3e-3)
    np.testing.assert_allclose(compute_cell_means(crops, cell_size), expected_means, atol=1e-5)


def test_cells_are_normalised_by_their_four_blocks():
    crops = np.random.default_rng(2).random((1, 1, 14, 14), np.float32)
    signed = compute_orientation_histograms(crops, 4, 16)[0]
    unsigned = signed[..., :8] + signed[..., 8:]
    energy = (unsigned**2).sum(axis=-1)
    norms = [np.sqrt(energy[y : y + 2, x : x + 2].sum()) for y, x in np.ndindex(2, 2)]
    expected = sum(np.minimum(np.r_[signed[1, 1], unsigned[1, 1]] / norm, 0.2) for norm in norms) / 2
    np.testing.assert_allclose(compute_cell_features(crops, None, 4)[0, 1, 1, :24], expected, atol=1e-3)
    assert not compute_cell_features(np.ones_like(crops), None, 4)[..., : CONTRAST_CHANNEL + 1].any()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("angle", [0, 90, 180, -90])
def test_channel_rotation_equals_window_rotation(angle, mirrored):
    image = InputImage.from_array(np.random.default_rng(3).random((40, 40, 3)))
    features = FeaturePyramid(image.build_pyramid(), 40)
    poses = [Pose(19.5, 19.5, 20), Pose(19.5, 19.5, 20, angle, mirrored)]
    unrotated, rotated = Grid(5, 5, 0.2).extract_features(features, poses)[:, 2, 2]
    np.testing.assert_allclose(compute_channel_rotation(angle, mirrored) @ unrotated, rotated, atol=2e-3)


@given(rngs, st.integers(1, 9), st.integers(1, 9), st.integers(1, 5), st.sampled_from([16, 32]))
def test_convolve_matches_im2col(rng, rows, columns, in_channels, out_channels):
    values = np.pad(rng.standard_normal((rows, columns, in_channels), np.float32), MAP_PADDING)
    weights = rng.standard_normal((9 * in_channels + 1, out_channels), np.float32)
    windows = sliding_window_view(values, (3, 3), axis=(0, 1)).transpose(0, 1, 3, 4, 2)
    expected = np.maximum(windows.reshape(rows, columns, -1) @ weights[:-1] + weights[-1], 0)
    np.testing.assert_allclose(convolve(values, weights, 0.0), np.pad(expected, MAP_PADDING), atol=1e-4)


@given(rngs, st.integers(1, 20), st.integers(1, 20), st.sampled_from([3, 5, 15]))
def test_box_blur_matches_scipy(rng, rows, columns, size):
    plane = rng.random((rows, columns), np.float32)
    expected = ndimage.uniform_filter(plane, size, mode="nearest")
    np.testing.assert_allclose(apply_box_blur(plane, size), expected, atol=1e-5)


def test_map_crops_are_aligned_with_image_crops():
    image = np.pad(np.ones((40, 40)), 40)
    stub_network = SimpleNamespace(predict=lambda _: image[None])
    features = FeaturePyramid(InputImage.from_array(image).build_pyramid(), 40, stub_network)
    matrices = np.array([[[0.8, 0.3, 25.0], [-0.3, 0.8, 33]]])
    crops, maps = features.extract_crops(matrices, (34, 34), np.array([40]))
    np.testing.assert_allclose(compute_cell_means(maps, 2), compute_cell_means(crops, 4), atol=0.06)


def test_network_gradients_match_finite_differences():
    rng = np.random.default_rng(5)
    network = Network.initialize(2, 1, rng)
    inputs = rng.standard_normal((2, 32, 48), np.float32)
    targets, weights = rng.random((2, 1, 32, 48))

    def compute_loss(layer_index, perturbation):
        layers = list(network.layers)
        layers[layer_index] = layers[layer_index] + perturbation
        predicted = Network(tuple(layers)).predict(inputs).astype(float)
        return -(weights * (targets * np.log(predicted) + (1 - targets) * np.log(1 - predicted))).sum()

    step = 0.004
    for index, gradient in enumerate(network.compute_gradients(inputs, targets, weights)):
        perturbation = step * gradient / np.linalg.norm(gradient)
        derivative = (compute_loss(index, perturbation) - compute_loss(index, -perturbation)) / (2 * step)
        assert derivative == pytest.approx(np.linalg.norm(gradient), rel=0.05)


def test_network_validation_names_the_layer_and_the_value():
    network = Network.initialize(2, 1, np.random.default_rng(0))
    with pytest.raises(ShapefinderError, match=r"layer 0 has shape \(73, 16\); expected \(109, 16\)"):
        network.validate(3, 1)
    network.layers[4][2, 3] = np.nan
    with pytest.raises(ShapefinderError, match=r"layer 4 must lie between .*; got nan"):
        network.validate(2, 1)


def test_profile_likelihood_is_highest_for_an_edge_on_the_outline():
    profiles = np.zeros((3, 1, 2 * PROFILE_RADIUS + 1))
    profiles[0, 0, PROFILE_RADIUS] = profiles[1, 0, PROFILE_RADIUS + 2] = 1
    centred_edge, offset_edge, no_edge = compute_log_likelihood(profiles)
    assert centred_edge > offset_edge > no_edge
