"""Polylines and polygons as (n, 2) arrays of (row, column). A polygon does not repeat its first point."""

import numpy as np

from shapefinder.core.runtime.arrays import Array

MIN_NORM = 1e-12
"""The lower bound of a vector's length when it is normalised."""
_MIN_PERIMETER = 1e-9


def compute_arc_lengths(points: Array) -> Array:
    """Return the (n,) distances along a polyline from its first point to each of its (n, 2) points."""
    return np.concatenate([[0.0], np.cumsum(np.hypot(*np.diff(points, axis=0).T))])


def resample_polyline(points: Array, point_count: int, closed: bool) -> Array:
    """Resample a polyline or a polygon at equal arc lengths.

    Parameters
    ----------
    points : (n, 2) ndarray
    point_count : int
        The number of points to return.
    closed : bool
        Whether the last point connects to the first.

    Returns
    -------
    (point_count, 2) ndarray
        Starts at the first point and, unless `closed`, ends at the last.
    """
    path = np.concatenate([points, points[:1]]) if closed else points
    arc_lengths = compute_arc_lengths(path)
    positions = np.linspace(0, arc_lengths[-1], point_count, endpoint=not closed)
    return np.stack([np.interp(positions, arc_lengths, coordinates) for coordinates in path.T], axis=1)


def compute_signed_area(outline: Array) -> float:
    """Return the area of an (n, 2) polygon: positive if it is anticlockwise on the screen."""
    rows, columns = (outline - outline[0]).T
    return float(rows[:-1] @ columns[1:] - columns[:-1] @ rows[1:]) / 2


def compute_area(outline: Array) -> float:
    """Return the area of an (n, 2) polygon of either orientation."""
    return abs(compute_signed_area(outline))


def compute_centroid(outline: Array) -> Array:
    """Return the (2,) centre of the area of an (n, 2) polygon; without any area, the mean of its vertices."""
    starts = outline - outline[0]
    ends = np.roll(starts, -1, axis=0)
    weights = starts[:, 0] * ends[:, 1] - starts[:, 1] * ends[:, 0]
    if abs(weights.sum()) < MIN_NORM:
        return outline.mean(axis=0)
    return outline[0] + weights @ (starts + ends) / (3 * weights.sum())


def compute_half_width(outline: Array) -> float:
    """Return area over perimeter, which is half the width of an elongated, densely sampled polygon."""
    return float(compute_area(outline) / max(compute_arc_lengths(outline)[-1], _MIN_PERIMETER))


def orient_anticlockwise(outline: Array) -> Array:
    """Return an (n, 2) polygon in anticlockwise order, with the same first point."""
    return outline if compute_signed_area(outline) >= 0 else np.roll(outline[::-1], 1, axis=0)


def compute_inward_normals(outlines: Array) -> Array:
    """Return the (..., n, 2) inward unit normals at the vertices of (..., n, 2) anticlockwise polygons."""
    tangents = np.roll(outlines, -1, axis=-2) - np.roll(outlines, 1, axis=-2)
    normals = tangents[..., ::-1] * [-1, 1]
    return normals / np.maximum(np.linalg.norm(normals, axis=-1, keepdims=True), MIN_NORM)


def offset_polygon(outline: Array, distances: float | Array) -> Array:
    """Move each vertex of a polygon along its normal.

    Parameters
    ----------
    outline : (n, 2) ndarray
        An anticlockwise polygon.
    distances : float or (n,) ndarray
        Positive outwards, in the units of `outline`.

    Returns
    -------
    (n, 2) ndarray
        The vertices in the same order. Self-intersections are not removed.
    """
    return outline - compute_inward_normals(outline) * np.reshape(distances, (-1, 1))


def interpolate_outline(points: Array, samples_per_edge: int = 8) -> Array:
    """Sample the closed Catmull-Rom spline through points, with tangents scaled to prevent loops.

    Parameters
    ----------
    points : (..., n, 2) ndarray
        The control points.
    samples_per_edge : int
        The number of samples from one control point up to the next.

    Returns
    -------
    (..., n * samples_per_edge, 2) ndarray
    """
    chords = np.roll(points, -1, axis=-2) - points
    lengths = np.maximum(np.linalg.norm(chords, axis=-1, keepdims=True), MIN_NORM)
    tangents = (chords / lengths + np.roll(chords / lengths, 1, axis=-2)) / 2
    t = np.linspace(0, 1, samples_per_edge, endpoint=False)
    hermite_basis = np.stack([np.ones_like(t), (3 - 2 * t) * t**2, t * (1 - t) ** 2, -(t**2) * (1 - t)], 1)
    coefficients = [points, chords, lengths * tangents, lengths * np.roll(tangents, -1, axis=-2)]
    samples = hermite_basis @ np.stack(coefficients, axis=-2)
    return samples.reshape(*points.shape[:-2], samples_per_edge * points.shape[-2], 2)


def rasterize_polygon(outline: Array, shape: tuple[int, int]) -> Array:
    """Rasterize a polygon by the even-odd rule, in time linear in the size of the mask.

    Unlike `rasterization.compute_coverage` this needs no JIT compilation, so measurement and conversion
    start without delay.

    Parameters
    ----------
    outline : (n, 2) ndarray
        In pixels. It may extend beyond the mask.
    shape : (int, int)
        The rows and columns of the mask.

    Returns
    -------
    ndarray of bool
        True for the pixels whose centres are inside the polygon.
    """
    starts, ends = outline, np.roll(outline, -1, axis=0)
    row_ranges = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0))
    first_rows, stop_rows = np.clip(row_ranges, 0, shape[0]).astype(int)
    row_counts = stop_rows - first_rows

    # One entry for each crossing of an edge and a row.
    edges = np.repeat(np.arange(len(outline)), row_counts)
    rows = np.arange(len(edges)) + np.repeat(first_rows - np.cumsum(row_counts) + row_counts, row_counts)
    origins, directions = starts[edges], (ends - starts)[edges]
    columns = np.ceil(origins[:, 1] + (rows - origins[:, 0]) * directions[:, 1] / directions[:, 0])

    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, np.clip(columns, 0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def reflect_points(points: Array, first: int, second: int) -> Array:
    """Reflect each of (..., k, 2) shapes in the line through its points `first` and `second`."""
    origins = points[..., first, None, :]
    directions, offsets = points[..., second, None, :] - origins, points - origins
    squared_lengths = np.maximum((directions**2).sum(axis=-1, keepdims=True), 1e-12)
    return (
        origins
        + 2 * directions * (offsets * directions).sum(axis=-1, keepdims=True) / squared_lengths
        - offsets
    )
