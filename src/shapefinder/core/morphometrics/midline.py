"""The midline of a body, along and across which its length and depth are measured."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from shapefinder.core.geometry.polygons import (
    MIN_NORM,
    compute_arc_lengths,
    compute_area,
    rasterize_polygon,
    resample_polyline,
)
from shapefinder.core.runtime.arrays import Array

_MIN_AREA = 1e-6
_OUTLINE_SAMPLE_COUNT = 400
_INTERIOR_SAMPLE_COUNT = 1200
_MAX_GRID_SIZE = 400
_ITERATION_COUNT = 3
_CROSS_SECTION_COUNT = 99
# A path may leave the body at this relative cost, in case a thin neck falls between grid points.
_EXTERIOR_COST = 10.0
# A body whose squared length is at most this multiple of its area is compact.
_MAX_COMPACT_ELONGATION = 4

_NODE_COUNT = 48
_SECOND_DIFFERENCE = np.diff(np.eye(_NODE_COUNT), 2, axis=0)
_DENSITY_WINDOW_NODES = 5
# The spline's smoothing length, in body depths. It ignores bends, such as a fin causes, whose wavelength is
# below about 2 pi times this.
_SMOOTHING_LENGTH = 0.65
_SMOOTHING_RANGE_NODES = 0.1, 100


class BodyAxis(NamedTuple):
    """The midline of a body, and the body's extent along and across it, in the units of its outline.

    Attributes
    ----------
    length, depth : float
        The extent along the midline, and the maximum extent across it. NaN for a degenerate polygon.
    midline : (n, 2) ndarray or None
        From either end of the body to the other. None for a degenerate polygon.
    """

    length: float = math.nan
    depth: float = math.nan
    midline: Array | None = None


def fit_body_axis(outline: Array) -> BodyAxis:
    """Measure a body that may be bent.

    The midline is a principal curve: a smoothing spline is fitted to points inside the outline, the points
    are projected onto it, and the two steps are repeated.

    Parameters
    ----------
    outline : (n, 2) ndarray
        A polygon.

    Returns
    -------
    BodyAxis
    """
    area = compute_area(outline)
    if area < _MIN_AREA:
        return BodyAxis()
    samples = resample_polyline(outline, _OUTLINE_SAMPLE_COUNT, closed=True)
    interior, positions = _sample_interior(outline, samples, area)
    if np.ptp(positions) == 0:
        return BodyAxis()
    for _ in range(_ITERATION_COUNT):
        midline = _fit_smoothing_spline(interior, positions, area)
        positions, _ = _project_onto_midline(interior, midline)
    positions, offsets = _project_onto_midline(np.concatenate([outline, samples]), midline)
    depth = _compute_max_depth(positions[-len(samples) :], offsets[-len(samples) :])
    return BodyAxis(float(np.ptp(positions)), depth, midline)


def _sample_interior(outline: Array, samples: Array, area: float) -> tuple[Array, Array]:
    """Return a grid of points inside the outline, and each one's approximate position along the body.

    `samples` are evenly spaced points of the outline.
    """
    from skimage.graph import MCP_Geometric

    # The grid follows the outline's principal axes, so that the measurements are invariant to rotation.
    centre = samples.mean(axis=0)
    axes = np.linalg.svd(samples - centre, full_matrices=False)[2]
    aligned = (outline - centre) @ axes.T
    step = max(math.sqrt(area / _INTERIOR_SAMPLE_COUNT), np.ptp(aligned, axis=0).max() / _MAX_GRID_SIZE)
    shape = np.ceil(np.ptp(aligned, axis=0) / step).astype(int) + 1
    origin = (aligned.min(axis=0) + aligned.max(axis=0) - (shape - 1) * step) / 2
    mask = rasterize_polygon((aligned - origin) / step, (shape[0], shape[1]))
    cells = np.argwhere(mask)
    if len(cells) < 3:
        return outline, aligned[:, 0]

    # Each search starts at the farthest cell of the previous one, so the last two start at the body's ends.
    path_finder = MCP_Geometric(np.where(mask, 1.0, _EXTERIOR_COST))
    start, distances = cells[0], []
    for _ in range(3):
        distances.append(path_finder.find_costs([tuple(start)])[0][mask])
        start = cells[distances[-1].argmax()]
    positions = (distances[1] - distances[2]) / 2 * step
    points = cells * step + origin
    # A compact body has no bend to follow, and its farthest points are only its corners.
    is_elongated = np.ptp(positions) ** 2 > _MAX_COMPACT_ELONGATION * area
    return points @ axes + centre, positions if is_elongated else points[:, 0]


def _fit_smoothing_spline(points: Array, positions: Array, area: float) -> Array:
    """Return the (_NODE_COUNT, 2) spline of `points` over `positions`, smoothest where the body is deep."""
    spacing = np.ptp(positions) / (_NODE_COUNT - 1)
    node_coordinates = (positions - positions.min()) / spacing
    segments = np.minimum(node_coordinates.astype(int), _NODE_COUNT - 2)
    fractions = node_coordinates - segments

    # `bincount` replaces a matrix product, which would start BLAS's threads for every specimen.
    def sum_onto_nodes(values: Array) -> Array:
        start_sums = np.bincount(segments, (1 - fractions) * values, _NODE_COUNT)
        return start_sums + np.bincount(segments + 1, fractions * values)

    node_weights = sum_onto_nodes(np.ones(len(points)))
    off_diagonal = np.diag(np.bincount(segments, fractions * (1 - fractions)), 1)
    off_diagonal = off_diagonal + off_diagonal.T
    gram = off_diagonal + np.diag(node_weights - off_diagonal.sum(axis=1))

    window = np.ones(_DENSITY_WINDOW_NODES) / _DENSITY_WINDOW_NODES
    density = np.maximum(np.convolve(node_weights, window, "same")[1:-1], node_weights.mean())
    depths = density / len(points) * area / spacing
    stiffness = density * np.clip(_SMOOTHING_LENGTH * depths / spacing, *_SMOOTHING_RANGE_NODES) ** 4
    penalty = (_SECOND_DIFFERENCE.T * stiffness) @ _SECOND_DIFFERENCE
    return np.linalg.solve(gram + penalty, np.column_stack([sum_onto_nodes(axis) for axis in points.T]))


def _project_onto_midline(points: Array, midline: Array) -> tuple[Array, Array]:
    """Return each point's arc length along the linearly extended midline, and its signed normal offset."""
    tangents = np.gradient(midline, axis=0)
    tangents /= np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), MIN_NORM)
    nearest = scipy.spatial.distance.cdist(points, midline, "sqeuclidean").argmin(axis=1)
    residuals, tangents = points - midline[nearest], tangents[nearest]
    positions = compute_arc_lengths(midline)[nearest] + (residuals * tangents).sum(axis=1)
    return positions, residuals[:, 0] * tangents[:, 1] - residuals[:, 1] * tangents[:, 0]


def _compute_max_depth(positions: Array, offsets: Array) -> float:
    """Return the longest cross-section of a polygon that is given in midline coordinates."""
    sections = np.linspace(positions.min(), positions.max(), _CROSS_SECTION_COUNT + 2)[1:-1, None]
    run, rise = np.roll(positions, -1) - positions, np.roll(offsets, -1) - offsets
    is_crossing = (positions <= sections) != (positions + run <= sections)
    crossing_offsets = offsets + (sections - positions) * rise / np.where(run == 0, 1, run)
    upper = np.where(is_crossing, crossing_offsets, -np.inf).max(axis=1)
    lower = np.where(is_crossing, crossing_offsets, np.inf).min(axis=1)
    return float((upper - lower).max())
