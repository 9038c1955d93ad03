"""Axis-aligned bounding boxes."""

import numpy as np

from shapefinder.core.runtime.arrays import Array

Box = tuple[float, float, float, float]
"""Top, left, bottom, right."""
BOX_MATCH_IOU = 0.5
"""The minimum IoU at which a detected box matches an annotated one."""
MIN_AREA = 1e-9
"""The lower bound of an area that is used as a divisor."""


def compute_bounding_box(points: Array) -> Box:
    """Return the bounding box of (n, 2) points, ignoring NaN."""
    (top, left), (bottom, right) = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    return float(top), float(left), float(bottom), float(right)


def compute_bounding_boxes(points: Array) -> Array:
    """Return the (..., 4) bounding boxes of (..., n, 2) points that contain no NaN."""
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def get_box_corners(box: Array | Box) -> Array:
    """Return the (..., 4, 2) corners of (..., 4) boxes, anticlockwise from the top left."""
    return np.asarray(box, float)[..., [[0, 1], [2, 1], [2, 3], [0, 3]]]


def compute_box_iou(first: Array | Box, second: Array | Box) -> Array:
    """Compute the intersection over union of boxes.

    Parameters
    ----------
    first, second : (..., 4) array_like
        Boxes, which are broadcast against each other.

    Returns
    -------
    (...) ndarray
        From 0 to 1; 0 for two empty boxes.
    """
    first, second = np.asarray(first), np.asarray(second)
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    intersection = np.maximum(bottom_right - top_left, 0).prod(axis=-1)
    first_area = (first[..., 2:] - first[..., :2]).prod(axis=-1)
    second_area = (second[..., 2:] - second[..., :2]).prod(axis=-1)
    return intersection / np.maximum(first_area + second_area - intersection, MIN_AREA)
