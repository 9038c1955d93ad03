"""The diameter of a point set: the maximum distance between two of its points."""

import numpy as np

from shapefinder.core.runtime.arrays import Array

# Up to this many points, comparing all pairs is faster than importing and calling Qhull.
_MAX_EXHAUSTIVE_POINTS = 200
# Rounding can shift the antipodal vertex of an edge that is parallel to another, so neighbours are included.
_NEIGHBOUR_OFFSETS = np.arange(-2, 3)


def compute_diameter(points: Array) -> float:
    """Compute the maximum pairwise Euclidean distance, in O(n log n) time.

    Parameters
    ----------
    points : (n, 2) ndarray
        At least one point. Duplicate and collinear points are allowed.

    Returns
    -------
    float
        In the units of `points`; 0 for a single point, and NaN if a coordinate is not finite.
    """
    if not np.isfinite(points).all():
        return np.nan
    if len(points) <= _MAX_EXHAUSTIVE_POINTS:
        differences = points[:, None] - points
    else:
        first, second = _find_antipodal_pairs(points)
        differences = first - second
    return float(np.hypot(differences[..., 0], differences[..., 1]).max())


def _find_antipodal_pairs(points: Array) -> tuple[Array, Array]:
    """Return two broadcastable arrays of points that include the farthest pair, by rotating calipers."""
    from scipy.spatial import ConvexHull, QhullError

    try:
        hull = points[ConvexHull(points - points.mean(axis=0)).vertices]
    except QhullError:
        # The points are collinear, so the ends of the segment are extreme along one of the axes.
        return points[points.argmin(axis=0)], points[points.argmax(axis=0)]
    # The hull is anticlockwise, so the directions of its edges increase through one revolution.
    edges = np.roll(hull, -1, axis=0) - hull
    angles = np.arctan2(edges[:, 1], edges[:, 0])
    order = np.argsort(angles)
    opposite_angles = np.where(angles > 0, angles - np.pi, angles + np.pi)
    antipodes = order[np.searchsorted(angles[order], opposite_angles) % len(hull)]
    edge_ends = np.stack([hull, np.roll(hull, -1, axis=0)], axis=1)
    candidates = hull[(antipodes[:, None] + _NEIGHBOUR_OFFSETS) % len(hull)]
    return edge_ends[:, :, None], candidates[:, None]
