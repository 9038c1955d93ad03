"""Point correspondence between closed outlines that have no landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from shapefinder.core.geometry.polygons import compute_inward_normals, orient_anticlockwise, resample_polyline
from shapefinder.core.morphometrics.procrustes import to_complex, to_points
from shapefinder.core.runtime.arrays import Array

_SAMPLE_COUNT = 200
_OVERSAMPLING = 4
_ITERATION_COUNT = 6
_REFERENCE_CANDIDATE_COUNT = 12
_MIN_COST = 1e-4

# Thickness distinguishes head from tail where a body's bending outweighs that difference in the points.
_THICKNESS_WEIGHT = 0.04
# Gaussian smoothing of the outline and of its thickness, in samples.
_OUTLINE_SIGMA = 1.5
_THICKNESS_SIGMA = 3
_MIN_NORMAL_DISTANCE = 1e-9

# The cost of a rotation beyond this angle from the mean is multiplied by the penalty...
_MAX_FREE_ROTATION = np.radians(35)
_ROTATION_PENALTY = 2.5
# ...unless more than this fraction of the outlines are rotated despite it.
_MAX_ROTATED_FRACTION = 0.25

# A correspondence whose cost is within this factor of the best one's is an alternative, due to symmetry.
_MAX_ALTERNATIVE_COST_RATIO = 2.5
_MAX_CORRESPONDENCES = 4


@dataclass(frozen=True, eq=False)
class Correspondence:
    """One ordering of an outline's points that matches the mean shape.

    Attributes
    ----------
    points : (point_count, 2) ndarray
        Evenly spaced, in image coordinates.
    mirrored : bool
        Whether the points in this order are a mirror image of the mean.
    """

    points: Array
    mirrored: bool


def align_outline_points(outlines: Sequence[Array], point_count: int) -> Array:
    """Return the (n, point_count, 2) points of each outline's best match in `find_correspondences`."""
    return np.array([matches[0].points for matches in find_correspondences(outlines, point_count)])


def find_correspondences(outlines: Sequence[Array], point_count: int) -> list[list[Correspondence]]:
    """Choose each outline's start point and direction to match an iteratively estimated mean shape.

    Parameters
    ----------
    outlines : sequence of (k, 2) ndarray
        Polygons with any vertex count, start point and orientation.
    point_count : int
        The number of points in each correspondence. The first matches the mean's point farthest from its
        centroid.

    Returns
    -------
    list of list of Correspondence
        For each outline the best one, followed by up to three alternatives that its symmetry allows.
    """
    polygons = np.array([_resample_outline(outline) for outline in outlines])
    # Axis 1 is the reflection: as drawn, or mirrored and reversed so that it is anticlockwise again.
    paths = np.stack([polygons, np.roll(polygons[:, ::-1], 1, axis=1)], axis=1)
    shapes = to_complex(paths)
    shapes[:, 1] = shapes[:, 1].conj()
    shapes -= shapes.mean(axis=-1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=-1, keepdims=True)
    thickness = np.array([[_compute_thickness(to_points(shape)) for shape in pair] for pair in shapes])

    mean, mean_thickness = _estimate_mean(shapes, thickness)
    tip = int(abs(mean).argmax())
    costs, _ = _compute_costs(shapes, thickness, np.roll(mean, -tip), np.roll(mean_thickness, -tip))

    def build_correspondence(path_pair: Array, reflection: int, start: int) -> Correspondence:
        path = np.roll(path_pair[reflection], -start, axis=0)
        return Correspondence(resample_polyline(path, point_count, closed=True), bool(reflection))

    return [
        [build_correspondence(path_pair, *minimum) for minimum in _find_local_minima(outline_costs)]
        for path_pair, outline_costs in zip(paths, costs, strict=True)
    ]


def _estimate_mean(shapes: Array, thickness: Array) -> tuple[Array, Array]:
    """Return the mean shape and thickness, by alternately matching and averaging from a medoid."""

    def compute_total_cost(reference: int) -> float:
        costs, _ = _compute_costs(shapes, thickness, shapes[reference, 0], thickness[reference, 0])
        return costs.min(axis=(1, 2)).sum()

    candidates = np.unique(np.linspace(0, len(shapes) - 1, _REFERENCE_CANDIDATE_COUNT).astype(int))
    medoid = min(candidates, key=compute_total_cost)
    mean, mean_thickness = shapes[medoid, 0], thickness[medoid, 0]
    indices = np.arange(len(shapes))
    for _ in range(_ITERATION_COUNT):
        costs, correlations = _compute_costs(shapes, thickness, mean, mean_thickness)
        reflections, starts = np.divmod(costs.reshape(len(costs), -1).argmin(axis=1), _SAMPLE_COUNT)
        point_order = (starts[:, None] + np.arange(_SAMPLE_COUNT)) % _SAMPLE_COUNT
        selection = indices[:, None], reflections[:, None], point_order
        rotations = correlations[indices, reflections, starts]
        aligned = shapes[selection] * rotations.conj()[:, None]
        mean = aligned.mean(axis=0) * np.exp(1j * np.angle(rotations.sum()))
        mean, mean_thickness = mean / np.linalg.norm(mean), thickness[selection].mean(axis=0)
    return mean, mean_thickness


def _resample_outline(outline: Array) -> Array:
    """Sample evenly by the arc length of the smoothed outline, so that a noisy part gets no extra points."""
    dense = resample_polyline(orient_anticlockwise(outline), _OVERSAMPLING * _SAMPLE_COUNT, closed=True)
    smoothed = scipy.ndimage.gaussian_filter1d(dense, _OVERSAMPLING, axis=0, mode="wrap")
    arc_lengths = np.cumsum(np.linalg.norm(smoothed - np.roll(smoothed, 1, axis=0), axis=1))
    positions = np.linspace(0, arc_lengths[-1], _SAMPLE_COUNT, endpoint=False)
    return dense[np.searchsorted(arc_lengths, positions)]


def _compute_thickness(polygon: Array) -> Array:
    """Return the radius of the largest inscribed circle tangent at each point, scaled to a unit vector."""
    polygon = scipy.ndimage.gaussian_filter1d(polygon, _OUTLINE_SIGMA, axis=0, mode="wrap")
    chords = polygon - polygon[:, None]
    normal_distances = np.einsum("ijc,ic->ij", chords, compute_inward_normals(polygon))
    tangent_radii = (chords**2).sum(axis=-1) / np.maximum(2 * normal_distances, _MIN_NORMAL_DISTANCE)
    radii = np.where(normal_distances > _MIN_NORMAL_DISTANCE, tangent_radii, 1).min(axis=1)
    radii = scipy.ndimage.gaussian_filter1d(radii, _THICKNESS_SIGMA, mode="wrap")
    return radii / np.linalg.norm(radii)


def _correlate_circularly(signals: Array, reference: Array) -> Array:
    return np.fft.ifft(np.fft.fft(signals) * np.fft.fft(reference).conj())


def _compute_costs(
    shapes: Array, thickness: Array, mean: Array, mean_thickness: Array
) -> tuple[Array, Array]:
    """Return the matching costs and the complex correlations with the mean, both (n, reflection, start).

    A cost is the squared Procrustes distance plus the weighted squared difference in thickness.
    """
    correlations = _correlate_circularly(shapes, mean)
    thickness_costs = 2 * _THICKNESS_WEIGHT * (1 - _correlate_circularly(thickness, mean_thickness).real)
    costs = 1 - abs(correlations) ** 2 + thickness_costs + _MIN_COST
    # Without the penalty, nearly round objects with a common orientation would be rotated to fit noise.
    is_rotated = abs(np.angle(correlations)) > _MAX_FREE_ROTATION
    penalised_costs = np.where(is_rotated, _ROTATION_PENALTY * costs, costs)
    best_unrotated_costs = np.where(is_rotated, np.inf, costs).min(axis=(1, 2))
    rotated_fraction = np.mean(best_unrotated_costs > penalised_costs.min(axis=(1, 2)))
    return (costs if rotated_fraction > _MAX_ROTATED_FRACTION else penalised_costs), correlations


def _find_local_minima(costs: Array) -> list[tuple[int, int]]:
    """Return the (reflection, start) of the minimum cost, then of distant local minima of similar cost."""
    max_cost = _MAX_ALTERNATIVE_COST_RATIO * costs.min()
    is_local_minimum = (costs <= np.roll(costs, 1, axis=1)) & (costs <= np.roll(costs, -1, axis=1))
    costs = np.where(is_local_minimum, costs, np.inf)
    suppressed_offsets = np.arange(-_SAMPLE_COUNT // 4, _SAMPLE_COUNT // 4)
    minima: list[tuple[int, int]] = []
    while len(minima) < _MAX_CORRESPONDENCES and costs.min() <= max_cost:
        reflection, start = divmod(int(costs.argmin()), _SAMPLE_COUNT)
        minima.append((reflection, start))
        costs[reflection, (start + suppressed_offsets) % _SAMPLE_COUNT] = np.inf
    return minima
