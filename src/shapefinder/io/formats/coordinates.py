"""Conversion between a file's x, y and in-memory (row, column) coordinates, including missing points."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.boxes import Box, compute_bounding_box
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.limits import MAX_COORDINATE, MAX_VERTICES, check_limit
from shapefinder.io.text import round_coordinates

PIXEL_CENTRE = 0.5
"""The x and y of the first pixel's centre, measured from the image's corner."""

_MAX_MISSING_FRACTION = 0.1


def convert_from_xy(values: Any, pixel_centre: float = PIXEL_CENTRE) -> Array:
    """Convert a file's coordinates to in-memory points.

    Parameters
    ----------
    values : array_like
        x, y pairs, flat or nested.
    pixel_centre : float
        The x and y of the first pixel's centre in `values`.

    Returns
    -------
    (n, 2) ndarray
        Rows and columns. A point with one NaN coordinate has two.
    """
    xy = np.array(values, dtype=float).reshape(-1, 2)
    check_limit(len(xy), MAX_VERTICES, "points in one shape")
    if (np.abs(xy) > MAX_COORDINATE).any():
        raise ShapefinderError(f"a coordinate is too large: its magnitude exceeds {MAX_COORDINATE:g}")
    xy[np.isnan(xy).any(axis=1)] = np.nan
    points: Array = xy[:, ::-1] - pixel_centre
    return points


def convert_to_xy(points: Array, image_height: int | None = None) -> Array:
    """Return (..., 2) x, y from the top left corner, or from the bottom left one given `image_height`."""
    xy = points[..., ::-1] + PIXEL_CENTRE
    if image_height is not None:
        xy[..., 1] = image_height - xy[..., 1]
    return round_coordinates(xy)


def convert_xywh_to_box(x: float, y: float, width: float, height: float) -> Box:
    """Return the box whose top left corner is `x`, `y` pixels from the image's corner."""
    corners = convert_from_xy([x, y, x + width, y + height])
    if np.isnan(corners).any():
        raise ShapefinderError("a box has a missing coordinate")
    return compute_bounding_box(corners)


def transform_geometry(specimen: Specimen, affine: Array) -> Specimen:
    """Apply an axis-aligned (3, 3) map of (row, column, 1) to the box, outline, landmarks and curves."""

    def transform_points(points: Array) -> Array:
        transformed: Array = points @ affine[:2, :2].T + affine[:2, 2]
        return transformed

    box, outline, landmarks = specimen.box, specimen.outline, specimen.landmarks
    return replace(
        specimen,
        box=None if box is None else compute_bounding_box(transform_points(np.reshape(box, (2, 2)))),
        outline=None if outline is None else transform_points(outline),
        landmarks=None if landmarks is None else transform_points(landmarks),
        curves=tuple(map(transform_points, specimen.curves)),
    )


def mark_missing_points(configurations: Sequence[Array]) -> None:
    """Replace missing-value codes by NaN, in place, in the (k, 2) results of `convert_from_xy`.

    A configuration of only zeros is a placeholder. Negative points are missing where they are rare,
    not counting -1 -1. Where they are common the data are centred or mirrored, and they are values.
    """
    for landmarks in configurations:
        if len(landmarks) > 1 and (landmarks == -PIXEL_CENTRE).all():
            landmarks[:] = np.nan
    points = np.concatenate([np.empty((0, 2)), *configurations]) + PIXEL_CENTRE
    is_other_negative = (points < 0).any(axis=1) & ~(points == -1).all(axis=1)
    # A lab's own code, such as -999 -999, counts once however often it occurs.
    if len(np.unique(points[is_other_negative], axis=0)) <= max(1, _MAX_MISSING_FRACTION * len(points)):
        for landmarks in configurations:
            landmarks[(landmarks + PIXEL_CENTRE < 0).any(axis=1)] = np.nan


def discard_if_all_missing(landmarks: Array | None) -> Array | None:
    """Return `landmarks`, or None if all of them are missing."""
    return None if landmarks is None or np.isnan(landmarks).all() else landmarks


def has_points(specimen: Specimen) -> bool:
    """Return whether `specimen` has a landmark, an outline or a curve."""
    parts = (specimen.landmarks, specimen.outline, *specimen.curves)
    return any(discard_if_all_missing(points) is not None for points in parts)


def has_geometry(specimen: Specimen) -> bool:
    """Return whether `specimen` has a box or any point, so that its `bounds` are defined."""
    return specimen.box is not None or has_points(specimen)
