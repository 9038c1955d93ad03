"""Overlap between specimens."""

import numpy as np

from shapefinder.core.data.specimen import Specimen, drop_missing_points
from shapefinder.core.geometry.boxes import compute_box_iou, get_box_corners
from shapefinder.core.geometry.overlap import (
    compute_padded_hull,
    compute_polygon_overlap,
    suppress_non_maxima,
)
from shapefinder.core.runtime.arrays import Array


def compute_iou(first: Specimen, second: Specimen) -> float:
    """Return the intersection over union of the outlines if both specimens have one, else of the boxes."""
    if first.outline is None or second.outline is None:
        return float(compute_box_iou(first.bounds, second.bounds))
    return compute_polygon_overlap(first.outline, second.outline)[0]


def get_region(specimen: Specimen) -> Array:
    """Return an (n, 2) polygon: the outline, or else the landmarks' padded hull, or else the box."""
    if specimen.outline is not None:
        return specimen.outline
    if specimen.landmarks is not None and len(points := drop_missing_points(specimen.landmarks)):
        return compute_padded_hull(points)
    return get_box_corners(specimen.bounds)


def is_same_object(first: Specimen, second: Specimen) -> bool:
    """Return whether non-maximum suppression would keep only one of two specimens."""
    return len(suppress_non_maxima([get_region(first), get_region(second)], np.zeros(2))) == 1
