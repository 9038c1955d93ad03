"""The principal component scores of an exported table, on one basis for all rows."""

from collections import Counter

import numpy as np

from shapefinder.core.data.dataset import Dataset
from shapefinder.core.data.specimen import Detection, ReviewStatus, Specimen
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.errors import ShapefinderError
from shapefinder.io.formats.shape_matrix import build_shape_matrix


def compute_shape_scores(dataset: Dataset) -> list[Array | None]:
    """Return the scores of each item of `dataset.specimens()`.

    If all specimens are unreviewed detections of one category, the scores are the model's stored weights.
    Otherwise stored weights may be absent, outdated by a correction, or from different models, so all
    scores come from one principal component analysis of the specimens.

    Returns
    -------
    list of (mode_count,) ndarray or None
        None for a specimen that lacks a point, and for all if there are too few to analyse.
    """
    specimens = [specimen for _, specimen in dataset.specimens()]
    stored_scores = [
        np.ravel(specimen.shape_scores)
        for specimen in specimens
        if isinstance(specimen, Detection)
        and specimen.review == ReviewStatus.UNREVIEWED
        and specimen.shape_scores is not None
    ]
    # Each category of a model has its own modes.
    bases = {
        (specimen.category, len(scores)) for specimen, scores in zip(specimens, stored_scores, strict=False)
    }
    if len(stored_scores) == len(specimens) and len(bases) <= 1:
        return [*stored_scores]

    from shapefinder.core.morphometrics.shape_prior import fit_shape_prior

    try:
        configurations = _collect_configurations(dataset, specimens)
        prior = fit_shape_prior(np.array(list(configurations.values())))
    except ShapefinderError:
        return [None] * len(specimens)
    return [prior.project(configurations[item])[1] if item in configurations else None for item in specimens]


def _collect_configurations(dataset: Dataset, specimens: list[Specimen]) -> dict[Specimen, Array]:
    """Return the landmarks that are complete and not degenerate.

    Without any landmarks, use the points along curves or outlines.
    """
    points = {specimen: specimen.landmarks for specimen in specimens if specimen.landmarks is not None}
    if not points:
        matrix = build_shape_matrix(dataset)
        points = {
            specimen: xy[:, ::-1] * (-1, 1) for (_, specimen), xy in zip(matrix.rows, matrix.xy, strict=True)
        }
    ((point_count, _),) = Counter(map(len, points.values())).most_common(1)
    return {
        specimen: landmarks
        for specimen, landmarks in points.items()
        if len(landmarks) == point_count > 2 and np.ptp(landmarks, axis=0).max() > 0
    }
