"""One-to-one matching of specimens that mark the same object in one image."""

from collections.abc import Sequence

import numpy as np

from shapefinder.core.data.specimen import Specimen
from shapefinder.core.geometry.boxes import Box, compute_box_iou

MIN_MATCH_SIMILARITY = 0.5
"""The minimum `compute_similarity` of two specimens that mark the same object."""
MIN_SUCCESSOR_SIMILARITY = 0.3
"""A specimen inherits the ID or track of a prediction from this similarity, since that fit may be poor."""

_LANDMARK_DISTANCE_WEIGHT = 4
"""Landmark similarity is 0 where the median distance is a quarter of the box diagonal."""


def compute_similarity(first: Specimen, second: Specimen) -> float:
    """Return the greater of the box IoU and a landmark similarity; 1 for identical specimens."""
    iou = float(compute_box_iou(first.bounds, second.bounds))
    if first.landmarks is None or second.landmarks is None or len(first.landmarks) != len(second.landmarks):
        return iou
    distances = np.linalg.norm(first.landmarks - second.landmarks, axis=1)
    if np.isnan(distances).all():
        return iou
    diagonal = max(_measure_diagonal(first.bounds), _measure_diagonal(second.bounds), 1.0)
    return max(iou, float(1 - _LANDMARK_DISTANCE_WEIGHT * np.nanmedian(distances) / diagonal))


def match_specimens(
    first: Sequence[Specimen], second: Sequence[Specimen], min_similarity: float = MIN_MATCH_SIMILARITY
) -> dict[int, int]:
    """Find the one-to-one assignment with the maximum total similarity.

    Parameters
    ----------
    first, second : sequence of Specimen
        Specimens of one image.
    min_similarity : float
        Pairs with a lower `compute_similarity` are never matched.

    Returns
    -------
    dict
        Maps the index of each matched specimen in `first` to its index in `second`.
    """
    if not first or not second:
        return {}
    from scipy.optimize import linear_sum_assignment  # Slow to import, and a first run matches nothing.

    neighbourhoods = np.array([_get_neighbourhood(specimen) for specimen in second])
    similarities = np.zeros((len(first), len(second)))
    for row, specimen in enumerate(first):
        is_near = compute_box_iou(neighbourhoods, _get_neighbourhood(specimen)) > 0
        for column in np.flatnonzero(is_near).tolist():
            similarities[row, column] = compute_similarity(specimen, second[column])
    # Only the excess counts, so that two marginal matches do not outweigh an exact one.
    excess = np.where(similarities >= min_similarity, similarities - min_similarity + 1e-9, 0)
    rows, columns = linear_sum_assignment(excess**2, maximize=True)
    return {int(row): int(column) for row, column in zip(rows, columns, strict=True) if excess[row, column]}


def _measure_diagonal(box: Box) -> float:
    return float(np.hypot(box[2] - box[0], box[3] - box[1]))


def _get_neighbourhood(specimen: Specimen) -> Box:
    """Return a box large enough that those of any two similar specimens overlap."""
    top, left, bottom, right = specimen.bounds
    margin = max(bottom - top, right - left, 1) / 2
    return top - margin, left - margin, bottom + margin, right + margin
