"""Calibrating detection scores by logistic regression on out-of-fold predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from shapefinder.core.features.network import compute_sigmoid
from shapefinder.core.geometry.boxes import BOX_MATCH_IOU, compute_box_iou
from shapefinder.core.geometry.overlap import compute_polygon_overlap, suppress_non_maxima
from shapefinder.core.inference.candidates import segment_outlines, select_candidates
from shapefinder.core.models.score_features import CANDIDATE_FEATURES, OUTLINE_FEATURES, ScoreCalibration
from shapefinder.core.models.segmenter import OutlineSegmenter
from shapefinder.core.models.shape_description import ShapeDescription
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel
from shapefinder.core.training.trainers.out_of_fold import NO_MATCH, OutOfFoldPrediction

# Each prior is (3, feature_count): the mean weights, a negative and a positive pseudo-example.
_TREE_ONLY_PRIOR = np.transpose(
    [(item.tree_only_weight, item.negative_value, item.positive_value) for item in CANDIDATE_FEATURES]
)
_RESCORED_PRIOR = np.transpose(
    [(item.rescored_weight, item.negative_value, item.positive_value) for item in CANDIDATE_FEATURES]
)
_SEGMENTED_PRIOR = np.transpose(
    [
        (item.segmented_weight, item.negative_value, item.positive_value)
        for item in CANDIDATE_FEATURES + OUTLINE_FEATURES
    ]
)
_PSEUDO_EXAMPLE_REPEATS = 3
# The prior's precision for the log odds midway between the pseudo-examples, and for each slope.
_MIDPOINT_PRECISION = 0.05
_SLOPE_PRECISION = 0.1
# A slope is bounded below by this fraction of its prior mean.
_MIN_SLOPE_FRACTION = 0.2
_OUTLINE_MATCH_IOU = 0.4

_Samples = tuple[Array, Array]
"""(n, feature_count) score features, and (n,) booleans that mark the true positives."""


class _SegmentedSearch(NamedTuple):
    outlines: list[Array]
    score_features: Array
    match_indices: Array


def calibrate_scores(
    shape: ShapeDescription,
    segmenter: OutlineSegmenter | None,
    searches: Sequence[OutOfFoldPrediction],
    rescore: bool,
) -> Work[ScoreCalibration]:
    """Fit the weights of the score features.

    A first fit on all candidates ranks them for non-maximum suppression. A second fit on the survivors
    gives the score.

    Parameters
    ----------
    shape : ShapeDescription
    segmenter : OutlineSegmenter or None
    searches : sequence of OutOfFoldPrediction
    rescore : bool
        Whether the score depends on the fitted shape and outline, or only on the tree.

    Returns
    -------
    ScoreCalibration
    """
    prior = _RESCORED_PRIOR if rescore else _TREE_ONLY_PRIOR
    samples = []
    for search in searches:
        labelled = search.is_labelled
        samples.append(
            (search.candidates.score_features[labelled], search.match_indices[labelled] != NO_MATCH)
        )
    ranking_weights = _fit_logistic_regression(samples, prior)
    if segmenter and rescore:
        outline_weights = yield from _fit_outline_weights(shape, segmenter, searches, ranking_weights)
        return ScoreCalibration(ranking_weights, outline_weights)

    def collect_survivors(search: OutOfFoldPrediction) -> _Samples:
        kept = _select_labelled_candidates(shape, search, ranking_weights)
        return search.candidates.score_features[kept], _mark_true_positives(search.match_indices[kept])

    survivors = yield from map_in_parallel(collect_survivors, searches)
    return ScoreCalibration(_fit_logistic_regression(survivors, prior))


def _fit_outline_weights(
    shape: ShapeDescription,
    segmenter: OutlineSegmenter,
    searches: Sequence[OutOfFoldPrediction],
    candidate_weights: Array,
) -> Work[Array]:
    """Segment the selected candidates, and repeat the two fits with their outlines' features added."""

    def segment_search(search: OutOfFoldPrediction) -> _SegmentedSearch:
        kept = _select_labelled_candidates(shape, search, candidate_weights)
        segmented = segment_outlines(
            shape, segmenter, search.features, search.candidates, kept, candidate_weights
        )
        outlines = [segmentation.outline for segmentation in segmented.segmentations]
        match_indices = [
            _match_outline(shape, search, outline, index)
            for outline, index in zip(outlines, segmented.indices, strict=True)
        ]
        return _SegmentedSearch(outlines, segmented.score_features, np.array(match_indices, int))

    segmented_searches = yield from map_in_parallel(segment_search, searches, report_progress=True)
    samples = [(search.score_features, search.match_indices != NO_MATCH) for search in segmented_searches]
    ranking_weights = _fit_logistic_regression(samples, _SEGMENTED_PRIOR)

    def collect_survivors(search: _SegmentedSearch) -> _Samples:
        kept = suppress_non_maxima(search.outlines, search.score_features @ ranking_weights)
        return search.score_features[kept], _mark_true_positives(search.match_indices[kept])

    survivors = yield from map_in_parallel(collect_survivors, segmented_searches)
    return _fit_logistic_regression(survivors, _SEGMENTED_PRIOR)


def _select_labelled_candidates(
    shape: ShapeDescription, search: OutOfFoldPrediction, weights: Array
) -> list[int]:
    selected = select_candidates(shape, search.candidates, weights)
    return [index for index in selected if search.is_labelled[index]]


def _match_outline(
    shape: ShapeDescription, search: OutOfFoldPrediction, outline: Array, candidate_index: int
) -> int:
    """Return the index of the instance that matches by box, and by outline if it has one, or `NO_MATCH`."""
    (box,) = shape.compute_boxes(outline[None], search.candidates.windows.mirrored[[candidate_index]])
    for index, instance in enumerate(search.instances):
        true_outline = instance.specimen.outline
        if compute_box_iou(box, instance.specimen.bounds) >= BOX_MATCH_IOU and (
            true_outline is None or compute_polygon_overlap(outline, true_outline)[0] > _OUTLINE_MATCH_IOU
        ):
            return index
    return NO_MATCH


def _mark_true_positives(match_indices: Array) -> Array:
    """Return which candidates, sorted best first, are the first to match their instance."""
    _, first_positions = np.unique(match_indices, return_index=True)
    return np.isin(np.arange(len(match_indices)), first_positions) & (match_indices != NO_MATCH)


def _fit_logistic_regression(samples: Sequence[_Samples], prior: Array) -> Array:
    """Return the maximum a posteriori weights for features whose first column is 1.

    Clean images may yield no false candidate, and a few examples leave some weights undetermined. So the
    weights have a Gaussian prior, and the pseudo-examples of `prior` are added to the samples.
    """
    mean_weights, pseudo_examples = prior[0], prior[1:]
    samples = [*samples, *[(pseudo_examples, np.array([False, True]))] * _PSEUDO_EXAMPLE_REPEATS]
    features, labels = map(np.concatenate, zip(*samples, strict=True))
    midpoint, is_slope = pseudo_examples.mean(axis=0), np.arange(features.shape[1]) > 0
    precision = _MIDPOINT_PRECISION * np.outer(midpoint, midpoint) + _SLOPE_PRECISION * np.diag(is_slope)

    def compute_loss_and_gradient(weights: Array) -> tuple[float, Array]:
        log_odds, deviation = features @ weights, weights - mean_weights
        cross_entropy = (np.logaddexp(0, log_odds) - labels * log_odds).sum()
        loss = cross_entropy + deviation @ precision @ deviation / 2
        return float(loss), features.T @ (compute_sigmoid(log_odds) - labels) + precision @ deviation

    # Every feature is evidence for a detection, so no slope may be negative. A prior mean of 0 is fixed.
    slope_bounds = [(_MIN_SLOPE_FRACTION * mean, None if mean else 0) for mean in mean_weights[1:]]
    result = minimize(compute_loss_and_gradient, mean_weights, jac=True, bounds=[(None, None), *slope_bounds])
    return np.asarray(result.x)
