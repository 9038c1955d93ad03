"""Polylines, rasterization, overlap, non-maximum suppression and the diameter of a point set."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.measure import grid_points_in_poly, label, points_in_poly

from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.geometry.diameter import compute_diameter
from shapefinder.core.geometry.mask_selection import select_object_mask
from shapefinder.core.geometry.overlap import (
    compute_polygon_overlap,
    select_alternatives,
    suppress_non_maxima,
)
from shapefinder.core.geometry.polygons import rasterize_polygon, resample_polyline
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.geometry.rasterization import compute_coverage

CONCAVE_POLYGON = (
    np.array([[0, -5], [-1.6, -3], [-2.6, -1], [-0.5, 3], [-1.5, 5], [1.5, 5], [0.5, 3], [1.4, -2.5]]) / 10
)
rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def test_resampling_an_open_polyline_keeps_its_ends():
    resampled = resample_polyline(np.array([[0, 0], [0, 3], [1, 3]]), 3, closed=False)
    np.testing.assert_allclose(resampled, [[0, 0], [0, 2], [1, 3]])


@given(rngs)
@settings(max_examples=30)
def test_mask_matches_a_point_in_polygon_test(rng):
    outline = rng.uniform(-10, 50, (8, 2))
    expected = grid_points_in_poly((30, 40), outline)
    np.testing.assert_array_equal(rasterize_polygon(outline, (30, 40)), expected)


@pytest.mark.parametrize("seed", range(4))
def test_coverage_matches_supersampling(seed):
    rng = np.random.default_rng(seed)
    pose = Pose(*rng.uniform(4, 12, 2), 18, rng.uniform(0, 360), seed % 2 == 0)
    outline = pose.to_image(CONCAVE_POLYGON - CONCAVE_POLYGON.mean(axis=0))
    subpixels = (np.indices((16 * 8, 16 * 8)).reshape(2, -1).T + 0.5) / 8 - 0.5
    expected = points_in_poly(subpixels, outline).reshape(16, 8, 16, 8).mean(axis=(1, 3))
    np.testing.assert_allclose(compute_coverage(outline, (16, 16)), expected, atol=0.15)


def test_overlap_of_rectangles_shifted_by_half_their_length():
    rectangle = get_box_corners((-4, -50, 4, 50))
    overlap = compute_polygon_overlap(rectangle, rectangle + np.array([0, 50]))
    assert overlap == pytest.approx((1 / 3, 0.5, 0.5), abs=0.01)


def test_nms_keeps_crossing_outlines_and_removes_duplicates_and_parts():
    rectangle = get_box_corners((-4, -50, 4, 50))
    regions = [Pose(0, 0, 1, angle).to_image(rectangle) for angle in (30, -30, 31)]
    part = Pose(0, 0, 1, 30).to_image(get_box_corners((-4, 20, 4, 50)))
    assert suppress_non_maxima([*regions, part], np.array([4, 3, 2, 1])) == [0, 1]


def make_circle(point_count):
    angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


POINT_SETS = {
    "normal": lambda rng, count: rng.normal(size=(count, 2)),
    "lattice": lambda rng, count: rng.integers(0, 9, (count, 2)).astype(float),
    "circle": lambda rng, count: make_circle(count),
    "ellipse": lambda rng, count: make_circle(count) * [1, rng.uniform(1e-6, 1)],
    "arc": lambda rng, count: make_circle(2 * count)[:count],
    "collinear": lambda rng, count: rng.normal(size=(count, 1)) * [0, 1],
    "identical": lambda rng, count: np.ones((count, 2)),
}


@pytest.mark.parametrize("kind", POINT_SETS)
@settings(max_examples=20)
@given(rng=rngs, count=st.sampled_from([1, 2, 25, 201, 202, 333]), angle=st.sampled_from([0, 17, 45, 90]))
def test_diameter_matches_an_exhaustive_search(kind, rng, count, angle):
    points = Pose(4000, -300, 70, angle).to_image(POINT_SETS[kind](rng, count))
    expected = max(np.hypot(*(points - point).T).max() for point in points)
    assert compute_diameter(points) == pytest.approx(expected, rel=1e-12)


def test_diameter_of_a_large_convex_set_does_not_compare_all_pairs():
    points = make_circle(5000)
    tracemalloc.start()
    try:
        diameter = compute_diameter(points)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert diameter == pytest.approx(2, rel=1e-12)
    assert peak_bytes < len(points) ** 2 * points.itemsize / 4


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_diameter_of_non_finite_points_is_nan(value):
    points = make_circle(300)
    points[7, 1] = value
    assert np.isnan(compute_diameter(points))


@given(st.integers(1, 8), st.integers(20, 30))
def test_an_object_mask_is_bridged_across_an_occluder_and_omits_neighbours(gap, column):
    expected_mask = np.zeros((40, 60), bool)
    expected_mask[10:20, 5:55] = True
    foreground = expected_mask.copy()
    foreground[:, column : column + gap] = False
    expected_visible = foreground.copy()
    foreground[25:35, 5:55] = True
    visible, bridges = select_object_mask(foreground, expected_mask)
    np.testing.assert_array_equal(visible, expected_visible)
    assert label(visible | bridges).max() == 1
    assert (visible | bridges)[expected_mask].all()
    assert not bridges[25:].any()


def test_an_alternative_overlaps_no_kept_or_earlier_box_by_half():
    boxes = np.array([[0, 0, 10, 10], [0, 1, 10, 11], [0, 5, 10, 15], [0, 6, 10, 16], [4, 0, 14, 10]], float)
    assert select_alternatives(boxes, [0], [1, 2, 3, 4]) == [2, 4]
