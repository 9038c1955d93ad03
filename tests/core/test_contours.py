"""The boundary map, edge linking and the contour descriptor."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from shapefinder.core.features.contours import descriptor
from shapefinder.core.features.contours.boundary import (
    ORIENTATION_COUNT,
    RADIUS,
    compute_boundary_channels,
    compute_boundary_strength,
)
from shapefinder.core.features.contours.linking import link_fragments, thin_ridges
from shapefinder.core.geometry.polygons import resample_polyline

rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_boundary_strength_is_the_maximum_half_disc_difference(channel_count):
    planes = np.random.default_rng(0).random((channel_count, 15, 19), np.float32)
    channels = compute_boundary_channels(planes)
    y, x = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1]
    differences = []
    for angle in np.arange(ORIENTATION_COUNT) * np.pi / ORIENTATION_COUNT:
        weights = np.clip(y * np.cos(angle) + x * np.sin(angle), -1, 1) * (np.hypot(y, x) <= RADIUS)
        weights /= abs(weights).sum() / 2
        responses = [ndimage.correlate(channel, weights, mode="nearest") for channel in channels]
        differences.append(np.linalg.norm(responses, axis=0))
    maximum = np.max(differences, axis=0)
    np.testing.assert_allclose(compute_boundary_strength(planes), maximum / (maximum + 0.04), atol=1e-4)


def test_isoluminant_colour_boundary_is_detected():
    planes = np.full((3, 20, 20), 0.5, np.float32)
    planes[0, :, 10:], planes[1, :, 10:] = 0.6, 0.4
    strength = compute_boundary_strength(planes)
    assert strength[:, 9:11].min() > 0.7
    assert strength[:, :5].max() < 0.01


def test_thinning_locates_a_ridge_with_subpixel_accuracy():
    ridges = thin_ridges(np.tile(np.exp(-0.5 * ((np.arange(21) - 9.3) / 2) ** 2), (9, 1)))[1:-1]
    assert np.array_equal(np.unique(np.nonzero(ridges[..., 0])[1]), [9])
    np.testing.assert_allclose(ridges[:, 9, 1:], [[0, 0.3]] * 7, atol=0.03)


@given(st.floats(12, 25), st.floats(29, 31))
def test_circle_is_linked_into_one_fragment(radius, centre):
    distance = np.hypot(*np.indices((61, 61)) - centre)
    fragments = link_fragments(np.exp(-0.5 * ((distance - radius) / 1.5) ** 2))
    assert len(fragments.starts) == 2
    points = fragments.points[:, :2]
    assert abs(np.linalg.norm(points - centre, axis=1) - radius).max() < 0.5
    assert np.linalg.norm(np.diff(points, axis=0), axis=1).sum() > 0.9 * 2 * np.pi * radius


def test_linking_drops_short_fragments_and_keeps_disjoint_lines_separate():
    strength = np.zeros((40, 40))
    strength[5, 3:35] = strength[15:38, 20] = strength[30, 5:8] = 1
    fragments = link_fragments(strength)
    extents = [np.ptp(fragments.points[start:stop, :2], axis=0) for start, stop in pairwise(fragments.starts)]
    assert sorted(int(extent.argmax()) for extent in extents) == [0, 1]


def compute_reference_descriptor(points):
    mean_distance = np.mean([np.linalg.norm(a - b) for a, b in combinations(points, 2)])
    histograms = []
    for index, centre in enumerate(points):
        vectors = np.delete(points, index, axis=0) - centre
        length_bins = (np.linalg.norm(vectors, axis=1) > mean_distance).astype(int)
        angles = np.degrees(np.arctan2(vectors[:, 1], vectors[:, 0]))
        triangles, context = np.zeros((2, 2, 6)), np.zeros((2, 6))
        for a, b in combinations(range(len(vectors)), 2):
            if (angles[b] - angles[a]) % 360 > 180:
                a, b = b, a
            triangles[length_bins[a], length_bins[b], min(int((angles[b] - angles[a]) % 360 // 30), 5)] += 1
        for length_bin, angle in zip(length_bins, angles, strict=True):
            context[length_bin, int((angle - descriptor.FIRST_SECTOR_DEGREES) % 360 // 60)] += 1
        histograms += [triangles.ravel() / triangles.sum(), context.ravel() / context.sum()]
    return np.concatenate(histograms)


def compute_descriptor(points):
    out = np.empty(descriptor.DESCRIPTOR_SIZE, np.float32)
    descriptor.compute_descriptor(np.ascontiguousarray(points, np.float32), out)
    return out


@pytest.mark.parametrize("seed", range(8))
def test_descriptor_matches_the_papers_definition(seed):
    points = resample_polyline(np.random.default_rng(seed).normal(size=(5, 2)), 20, closed=False)
    points += np.random.default_rng(seed).normal(0, 0.02, points.shape)
    actual, expected = compute_descriptor(points), compute_reference_descriptor(points)
    assert len(actual) == 720
    np.testing.assert_allclose(actual.reshape(20, 36).sum(axis=1), 2, rtol=1e-5)
    # Directions are quantised to 1.5 degrees, which moves a few counts to the adjacent bin.
    assert np.corrcoef(actual, expected)[0, 1] > 0.995


@given(rngs)
def test_descriptor_is_invariant_to_translation_and_scale(rng):
    points = rng.normal(size=(20, 2))
    assert abs(compute_descriptor(points) - compute_descriptor(4 * points + [3, -8])).sum() < 0.3


@given(rngs, st.booleans())
def test_samples_are_evenly_spaced_in_both_directions(rng, is_reversed):
    points, samples = rng.normal(size=(9, 3)).astype(np.float32), np.empty((20, 2), np.float32)
    assert descriptor.sample_evenly(points, np.array([[0, 0], [7, 2] if is_reversed else [2, 7]]), samples)
    expected = resample_polyline(points[2:8, :2], 20, closed=False)
    np.testing.assert_allclose(samples, expected[::-1] if is_reversed else expected, atol=1e-4)
