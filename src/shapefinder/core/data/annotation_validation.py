"""Checks that annotations fit the photo that they were bound to."""

from collections.abc import Sequence

import numpy as np

from shapefinder.core.data.specimen import Specimen, drop_missing_points
from shapefinder.core.runtime.arrays import Array

_BORDER_TOLERANCE = 0.01
"""How far a point may lie beyond the border, as a fraction of the photo's longer side."""
_CORNER_FRACTION = 0.1
"""Coordinates in millimetres lie within this fraction of the photo's size from its origin."""
_MIN_CORNER_SPECIMEN_COUNT = 3
_MIN_SPECIMEN_SIZE = 2
"""In pixels."""
_MIN_OUTLINE_SINGULAR_VALUE = 0.1


def validate_specimen(specimen: Specimen, shape: tuple[int, int]) -> str:
    """Return why `specimen` cannot be an example on a photo of (rows, columns) `shape`; empty if it can."""
    points = _get_annotated_points(specimen)
    if specimen.box is None and specimen.outline is None and not len(points):
        return "a specimen has no points"
    if specimen.outline is not None and is_degenerate(specimen.outline):
        return "an outline is degenerate: it encloses no area"
    tolerance, limit = _BORDER_TOLERANCE * max(shape), np.array(shape) - 0.5
    outside_count = int(((points < -0.5 - tolerance) | (points > limit + tolerance)).any(axis=1).sum())
    # Outlines and boxes may cross the border, so only their centre has to be inside.
    corners = np.reshape(specimen.bounds, (2, 2))
    centre = corners.mean(axis=0)
    if outside_count or (centre < -0.5).any() or (centre > limit).any():
        subject = f"{outside_count} of {len(points)} points lie" if outside_count else "a specimen lies"
        return f"{subject} outside the {shape[1]} x {shape[0]} photo: is y flipped, or were they scaled?"
    extent = corners[1] - corners[0]
    is_flat_box = specimen.box is not None and specimen.landmarks is None and extent.min() <= 0
    if extent.max() < _MIN_SPECIMEN_SIZE or is_flat_box:
        return "a specimen is degenerate: it has no size"
    return ""


def is_in_physical_units(specimens: Sequence[tuple[Specimen, tuple[int, int]]]) -> bool:
    """Return whether all (specimen, photo shape) pairs lie in the same left corner of the photo."""
    is_at_top = is_at_bottom = len(specimens) >= _MIN_CORNER_SPECIMEN_COUNT
    for specimen, (rows, columns) in specimens:
        points = _get_annotated_points(specimen)
        if not len(points) or points[:, 1].max() > _CORNER_FRACTION * columns:
            return False
        is_at_top &= bool(points[:, 0].max() < _CORNER_FRACTION * rows)
        is_at_bottom &= bool(points[:, 0].min() > (1 - _CORNER_FRACTION) * rows)
    return is_at_top or is_at_bottom


def is_degenerate(outline: Array) -> bool:
    """Return whether the (n, 2) `outline` is collinear, is not finite, or has fewer than 3 vertices."""
    if len(outline) < 3 or not np.isfinite(outline).all():
        return True
    singular_values = np.linalg.svd(outline - outline.mean(axis=0), compute_uv=False)
    return bool(singular_values[1] < _MIN_OUTLINE_SINGULAR_VALUE)


def _get_annotated_points(specimen: Specimen) -> Array:
    """Return the (n, 2) landmarks and curve points that are not missing."""
    landmarks = np.empty((0, 2)) if specimen.landmarks is None else specimen.landmarks
    return drop_missing_points(np.concatenate([landmarks, *specimen.curves]))
