"""Convex hulls, polygon overlap and non-maximum suppression."""

from collections.abc import Iterable, Sequence

import numpy as np

from shapefinder.core.geometry.boxes import MIN_AREA, compute_box_iou, get_box_corners
from shapefinder.core.geometry.rasterization import fill_coverage
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

_HULL_DIRECTION_COUNT = 24
_HULL_PADDING = 0.03  # As a fraction of the bounding box's diagonal.
_RASTER_SIZE = 64
_NMS_MAX_IOU = 0.35
_NMS_MAX_COVERAGE = 0.6
_MAX_ALTERNATIVE_BOX_IOU = 0.5


def compute_hull(points: Array) -> Array:
    """Approximate convex hulls by the extreme point in each of 24 directions.

    Parameters
    ----------
    points : (..., n, 2) ndarray

    Returns
    -------
    (..., 24, 2) ndarray
        Anticlockwise polygons, in which a vertex may repeat.
    """
    angles = np.linspace(0, 2 * np.pi, _HULL_DIRECTION_COUNT, endpoint=False)
    extreme_indices = (points @ [np.cos(angles), np.sin(angles)]).argmax(axis=-2)
    return np.take_along_axis(points, extreme_indices[..., None], axis=-2)


def compute_padded_hull(points: Array) -> Array:
    """Return `compute_hull` of (..., n, 2) points with padding, so that collinear points have an area."""
    padding = _HULL_PADDING * np.linalg.norm(np.ptp(points, axis=-2), axis=-1)[..., None, None]
    shifted = [points + padding * corner for corner in get_box_corners((-1, -1, 1, 1))]
    return compute_hull(np.concatenate(shifted, axis=-2))


def compute_polygon_overlap(first: Array, second: Array) -> tuple[float, float, float]:
    """Estimate the overlap of two polygons on a 64 x 64 raster of their joint bounding box.

    Parameters
    ----------
    first, second : (n, 2) and (m, 2) ndarray
        Polygons of either orientation, which may self-intersect.

    Returns
    -------
    iou : float
        The area of the intersection over that of the union.
    first_coverage, second_coverage : float
        The area of the intersection over that of `first`, and over that of `second`.
    """
    return _compute_raster_overlap(
        *(np.ascontiguousarray(polygon, np.float64) for polygon in (first, second))
    )


@kernel
def _compute_raster_overlap(first: Array, second: Array) -> tuple[float, float, float]:
    origin, scale = np.empty(2), np.empty(2)
    for axis in range(2):
        minima = first[:, axis].min(), second[:, axis].min()
        maxima = first[:, axis].max(), second[:, axis].max()
        if not max(minima) < min(maxima):
            return 0.0, 0.0, 0.0
        origin[axis], scale[axis] = min(minima), _RASTER_SIZE / (max(maxima) - min(minima))
    masks = np.empty((2, _RASTER_SIZE, _RASTER_SIZE), np.float32)
    fill_coverage(first, origin, scale, masks[0])
    fill_coverage(second, origin, scale, masks[1])
    intersection, first_area, second_area = 0.0, 0.0, 0.0
    for row in range(_RASTER_SIZE):
        for column in range(_RASTER_SIZE):
            in_first, in_second = masks[0, row, column], masks[1, row, column]
            intersection += min(in_first, in_second)
            first_area += in_first
            second_area += in_second
    return (
        intersection / max(first_area + second_area - intersection, MIN_AREA),
        intersection / max(first_area, MIN_AREA),
        intersection / max(second_area, MIN_AREA),
    )


def suppress_non_maxima(regions: Sequence[Array] | Array, scores: Array) -> list[int]:
    """Apply greedy non-maximum suppression to polygons.

    A region is suppressed if its IoU with a kept region exceeds 0.35, if the kept regions together cover
    more than 0.6 of it, or if it covers more than 0.6 of a kept region.

    Parameters
    ----------
    regions : sequence of (k, 2) ndarray
        The n polygons, whose vertex counts may differ.
    scores : (n,) ndarray
        Higher is better. Of equal scores, the first has priority.

    Returns
    -------
    list of int
        The indices of the kept regions, in descending order of score.
    """
    if not len(regions):
        return []
    points, starts = np.concatenate(regions), np.cumsum([0, *map(len, regions[:-1])])
    boxes = np.hstack([np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)])
    kept: list[int] = []
    for index in np.argsort(-scores, kind="stable").tolist():
        box_ious, total_coverage = compute_box_iou(boxes[index], boxes[kept]), 0.0
        for neighbour in np.argsort(-box_ious)[: np.count_nonzero(box_ious)]:
            iou, coverage, kept_coverage = compute_polygon_overlap(regions[index], regions[kept[neighbour]])
            total_coverage += coverage
            if iou > _NMS_MAX_IOU or max(total_coverage, kept_coverage) > _NMS_MAX_COVERAGE:
                break
        else:
            kept.append(index)
    return kept


def select_alternatives(boxes: Array, kept: Sequence[int], indices: Iterable[int]) -> list[int]:
    """Select suppressed boxes that may be further objects, which overlap the kept ones.

    Parameters
    ----------
    boxes : (n, 4) ndarray
    kept : sequence of int
        The result of `suppress_non_maxima`.
    indices : iterable of int
        The boxes to consider, in descending order of priority.

    Returns
    -------
    list of int
        Those of `indices` whose IoU with each kept and each earlier selected box is below 0.5.
    """
    selected = list(kept)
    for index in indices:
        if (compute_box_iou(boxes[index], boxes[selected]) < _MAX_ALTERNATIVE_BOX_IOU).all():
            selected.append(index)
    return selected[len(kept) :]
