"""Finds landmarks that were probably swapped or misplaced, by comparing each shape with the median shape."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from shapefinder.core.data.dataset import Dataset, Photo
from shapefinder.core.data.specimen import ReviewStatus, Specimen
from shapefinder.core.morphometrics.procrustes import align_procrustes, fit_similarity, to_complex
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.naming import list_specimen_ids

_MIN_SHAPE_COUNT = 5
_MIN_LANDMARK_COUNT, _MAX_LANDMARK_COUNT = 4, 1000
"""More points than the maximum were not placed one by one, and comparing all their pairs is slow."""

# A stray landmark's residual is at least this multiple of that landmark's median residual,
# and at least this fraction of the specimen's length.
_STRAY_FACTOR, _STRAY_FRACTION = 6.0, 0.05
# The same thresholds for both landmarks of a swap.
_SWAP_FACTOR, _SWAP_FRACTION = 3.0, _STRAY_FRACTION / 3
_MIN_SWAP_GAIN = 2
"""Exchanging two swapped landmarks reduces the sum of their residuals by more than this factor."""
_INLIER_FRACTION = 0.75
_ROBUST_FIT_ITERATIONS = 4
_MAX_MESSAGE_COUNT = 10


class LandmarkOutlier(NamedTuple):
    """A `specimen` on its `photo`, and a `description` of the landmarks that look wrong."""

    photo: Photo
    specimen: Specimen
    description: str


def find_landmark_outliers(shapes: Array) -> list[tuple[int, str]]:
    """Find the shapes that seem to have two swapped landmarks or a stray one.

    Parameters
    ----------
    shapes : (n, k, 2) array
        Landmarks in any pose, mirrored or not. Missing ones are NaN.

    Returns
    -------
    list of (int, str)
        Each such shape's index, and a description that numbers landmarks from 1.
    """
    if len(shapes) < _MIN_SHAPE_COUNT or not _MIN_LANDMARK_COUNT <= shapes.shape[1] <= _MAX_LANDMARK_COUNT:
        return []
    try:
        median = to_complex(np.nanmedian(align_procrustes(shapes)[0], axis=0))
    except ShapefinderError:
        return []
    median /= abs(median[:, None] - median).max()
    aligned = _align_robustly(median, to_complex(shapes))
    residuals = abs(aligned - median)
    median_residuals = np.nanmedian(residuals, axis=0)
    is_displaced = residuals > np.maximum(_SWAP_FACTOR * median_residuals, _SWAP_FRACTION)
    stray_ratios = np.nan_to_num(residuals / np.maximum(_STRAY_FACTOR * median_residuals, _STRAY_FRACTION))
    outliers = []
    for index in np.flatnonzero(is_displaced.any(axis=1)).tolist():
        displaced = np.flatnonzero(is_displaced[index])
        # distances[i, j] is from displaced landmark i to the median position of displaced landmark j.
        distances = abs(aligned[index, displaced, None] - median[displaced])
        gains = (distances.diagonal()[:, None] + distances.diagonal()) / np.maximum(
            distances + distances.T, 1e-9
        )
        if gains.max() > _MIN_SWAP_GAIN:
            first, second = sorted(displaced[list(np.unravel_index(gains.argmax(), gains.shape))] + 1)
            outliers.append((index, f"landmarks {first} and {second} may be swapped"))
        elif stray_ratios[index].max() > 1:
            outliers.append(
                (index, f"landmark {stray_ratios[index].argmax() + 1} is far from its median position")
            )
    return outliers


def find_dataset_outliers(dataset: Dataset, reviewed_only: bool = False) -> list[LandmarkOutlier]:
    """Apply `find_landmark_outliers` to the valid specimens of each category.

    With `reviewed_only`, unreviewed predictions take no part.
    """
    invalid = dataset.find_invalid_specimens()
    groups: defaultdict[tuple[str, int], list[tuple[Photo, Specimen]]] = defaultdict(list)
    for photo, specimen in dataset.specimens():
        is_withheld = reviewed_only and specimen.review is ReviewStatus.UNREVIEWED
        if (
            specimen.landmarks is not None
            and np.isfinite(specimen.landmarks).any()
            and not (is_withheld or specimen in invalid)
        ):
            groups[specimen.category, len(specimen.landmarks)].append((photo, specimen))
    return [
        LandmarkOutlier(*pairs[index], description)
        for pairs in groups.values()
        for index, description in find_landmark_outliers(
            np.array([specimen.landmarks for _, specimen in pairs])
        )
    ]


def describe_landmark_outliers(dataset: Dataset, reviewed_only: bool = False) -> list[str]:
    """Return a message for each of the first of `find_dataset_outliers`, and one that names the others."""
    ids = dict(
        zip((specimen for _, specimen in dataset.specimens()), list_specimen_ids(dataset), strict=True)
    )
    outliers = find_dataset_outliers(dataset, reviewed_only)
    messages = [
        f"Check {ids[specimen]}: {description}." for _, specimen, description in outliers[:_MAX_MESSAGE_COUNT]
    ]
    if others := outliers[_MAX_MESSAGE_COUNT:]:
        messages.append(f"Also check {', '.join(ids[outlier.specimen] for outlier in others)}.")
    return messages


def _align_robustly(template: Array, shapes: Array) -> Array:
    """Align (n, k) complex shapes to the (k,) template by their inliers, so that the outliers stand out."""
    candidates = np.stack([shapes, shapes.conj()])
    last_inlier = np.ceil(
        _INLIER_FRACTION * (np.isfinite(candidates).sum(axis=-1, keepdims=True) - 1)
    ).astype(int)
    inliers = template
    for _ in range(_ROBUST_FIT_ITERATIONS):
        factor, shift = fit_similarity(inliers, candidates)
        aligned = (candidates - shift) / np.where(factor == 0, 1, factor)
        residuals = abs(aligned - template)
        threshold = np.take_along_axis(np.sort(residuals, axis=-1), last_inlier, axis=-1)
        inliers = np.where(residuals <= threshold, template, np.nan)
    direct_loss, mirrored_loss = np.nansum(np.minimum(residuals, 2 * _STRAY_FRACTION), axis=-1, keepdims=True)
    best: Array = np.where(mirrored_loss < direct_loss, aligned[1], aligned[0])
    return best
