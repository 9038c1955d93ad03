"""Conversion of masks and ellipses to outlines."""

from collections.abc import Sequence

import numpy as np

from shapefinder.core.geometry.boxes import Box, compute_bounding_box
from shapefinder.core.geometry.polygons import compute_area, compute_signed_area
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.limits import MAX_MASK_PIXELS, MAX_TILED_PIXELS, MAX_VERTICES, check_limit

_ELLIPSE_VERTEX_COUNT = 64


def trace_mask(mask: Array, top: float = 0, left: float = 0) -> list[Array]:
    """Return the (n, 2) outer contour of each component of a mask whose first pixel is at (top, left)."""
    from skimage.measure import find_contours

    outlines = []
    for contour in find_contours(np.pad(mask, 1), 0.5, fully_connected="high", positive_orientation="high"):
        points = contour[:-1]
        if compute_signed_area(points) > 0:
            steps = np.diff(contour, axis=0)
            corners = points[(steps != np.roll(steps, 1, axis=0)).any(axis=1)]
            check_limit(len(corners), MAX_VERTICES, "points in one outline")
            outlines.append(corners + np.array([top - 1, left - 1]))
    return outlines


def trace_run_lengths(run_lengths: Sequence[int], shape: tuple[int, int], column_major: bool) -> list[Array]:
    """Trace a run-length encoded mask. Only the lines that hold foreground are decoded.

    Parameters
    ----------
    run_lengths : sequence of int
        Alternating lengths of background and foreground runs, background first.
    shape : (int, int)
        The mask's rows and columns.
    column_major : bool
        Whether runs go down the columns, not along the rows.

    Returns
    -------
    list of (n, 2) ndarray
        The outer contour of each component.
    """
    pixel_count, line_length = shape[0] * shape[1], shape[0 if column_major else 1]
    check_limit(pixel_count, MAX_TILED_PIXELS, "pixels")
    runs = np.array(run_lengths, dtype=np.int64)
    if min(shape) < 1 or ((runs < 0) | (runs > MAX_TILED_PIXELS)).any() or runs.sum() != pixel_count:
        raise ShapefinderError(f"its run lengths do not add up to the mask's size, {shape[1]} x {shape[0]}")
    runs = runs[: len(runs) // 2 * 2]
    if not runs[1::2].any():
        return []
    first_line, runs[0] = divmod(runs[0], line_length)
    check_limit(int(runs.sum()) + line_length, MAX_MASK_PIXELS, "pixels in a mask")
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    lines = np.pad(pixels, (0, -len(pixels) % line_length)).reshape(-1, line_length)
    start, end = np.flatnonzero(lines.any(axis=0))[[0, -1]]
    lines = lines[:, start : end + 1]
    return trace_mask(lines.T, start, first_line) if column_major else trace_mask(lines, first_line, start)


def select_largest_polygon(polygons: Sequence[Array]) -> tuple[Array | None, Box | None]:
    """Return the largest of an object's polygons, and the box around all of them if there are several."""
    if not polygons:
        return None, None
    largest = max(polygons, key=compute_area)
    return largest, compute_bounding_box(np.concatenate(polygons)) if len(polygons) > 1 else None


def make_ellipse(centre: Array, first_axis: Array, second_axis: Array) -> Array:
    """Return the (n, 2) polygon of the ellipse with these (2,) centre and semi-axis vectors."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)[:, None]
    points: Array = centre + np.cos(angles) * first_axis + np.sin(angles) * second_axis
    return points


def make_inscribed_ellipse(corners: Array) -> Array:
    """Return the (n, 2) polygon of the ellipse that fills the box with these (2, 2) opposite corners."""
    return make_ellipse(corners.mean(axis=0), *np.diag(abs(corners[1] - corners[0]) / 2))


def rotate_points(points: Array, centre: Array, degrees: float) -> Array:
    """Rotate (n, 2) points about `centre`, clockwise on the screen."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotated: Array = (points - centre) @ np.array([[cos, -sin], [sin, cos]]) + centre
    return rotated
