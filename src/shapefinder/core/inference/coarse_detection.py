"""Detection of one category in one image, up to the refinement of landmarks."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from shapefinder.core.data.parameters import Parameters, Search
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.network import compute_sigmoid
from shapefinder.core.geometry.boxes import compute_bounding_boxes
from shapefinder.core.geometry.overlap import select_alternatives
from shapefinder.core.geometry.polygons import orient_anticlockwise
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.inference.candidates import (
    Candidates,
    compute_search_ranges,
    fit_shapes,
    propose_windows,
    score_windows,
    search_all_windows,
    segment_outlines,
    select_candidates,
    select_top_windows,
    uses_exhaustive_search,
)
from shapefinder.core.inference.mcmc import sample_outlines
from shapefinder.core.inference.scores import MAX_ALTERNATIVE_SCORE
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.score_features import OUTLINE_FEATURES
from shapefinder.core.models.segmenter import Segmentation
from shapefinder.core.models.shape_description import ShapeDescription
from shapefinder.core.runtime.arrays import Array

# An outline touches the border within this distance, in pixels.
_BORDER_TOLERANCE = 1.5
# In a crowd, most suppressed candidates span two objects, and segmenting them all doubles the time.
_MAX_ALTERNATIVE_COUNT = 3
# The value of the score feature "area" at 2.5 standard deviations below the examples' mean log area.
_MIN_AREA_FEATURE = -0.5
# A detection that scores below this gets a fraction of the MCMC steps.
_MIN_SCORE_FOR_FULL_MCMC = 0.3
_SHORT_MCMC_FRACTION = 0.1
_AREA_FEATURE_INDEX = [feature.name for feature in OUTLINE_FEATURES].index("area")


@dataclass(frozen=True, eq=False)
class CoarseDetection:
    """A detected object whose points are not yet refined.

    Attributes
    ----------
    window : Pose
        The window in which it was detected.
    component_index : int
        That window's mixture component.
    points : (point_count, 2) ndarray
        The coarse fit, in image coordinates.
    score : float
        The probability that the detection is true.
    outline : (n, 2) ndarray or None
        Anticlockwise; None for a category without outlines.
    uncertainty : float
        The outline's expected error, as a fraction of the object's length.
    is_partial : bool
        Whether the outline may cover only part of the object: it touches the image's border, or is much
        smaller than the examples', as when another object crosses it.
    is_alternative : bool
        Whether it overlaps a better detection. Its score is then at most `MAX_ALTERNATIVE_SCORE`.
    box_points : (point_count, 2) ndarray or None
        The fit before MCMC, which gives a more accurate box than the sampled outline. None without MCMC.
    """

    window: Pose
    component_index: int
    points: Array
    score: float
    outline: Array | None = None
    uncertainty: float = 0.0
    is_partial: bool = False
    is_alternative: bool = False
    box_points: Array | None = None


def detect_category(
    detector: CategoryDetector, features: FeaturePyramid, parameters: Parameters, search: Search
) -> list[CoarseDetection]:
    """Detect the objects of one category.

    Parameters
    ----------
    detector : CategoryDetector
    features : FeaturePyramid
        As `detector.build_features` returns them.
    parameters : Parameters
        Those with which `detector` was trained.
    search : Search

    Returns
    -------
    list of CoarseDetection
        Those that score at least `search.min_score`. Segmented outlines may still overlap.
    """
    shape, calibration = detector.shape, detector.calibration
    candidates = _find_candidates(detector, features, parameters, search)
    weights = calibration.candidate_weights
    indices = select_candidates(shape, candidates, weights)
    alternatives = _select_alternative_candidates(shape, candidates, weights, indices, search.min_score)
    indices = indices + alternatives
    score_features, segmentations = candidates.score_features[indices], None
    if detector.segmenter:
        segmented = segment_outlines(shape, detector.segmenter, features, candidates, indices, weights)
        indices, segmentations = segmented.indices, segmented.segmentations
        score_features = segmented.score_features
        if calibration.outline_weights is not None:
            weights = calibration.outline_weights
    scores = compute_sigmoid(score_features[:, : len(weights)] @ weights).tolist()
    poses, component_indices = candidates.windows.poses, candidates.windows.component_indices.tolist()

    detections = []
    for rank, (index, score) in enumerate(zip(indices, scores, strict=True)):
        is_alternative = index in alternatives
        score *= MAX_ALTERNATIVE_SCORE if is_alternative else 1
        if score >= search.min_score:
            points = candidates.average_agreeing_fits(index)
            detection = CoarseDetection(
                poses[index], component_indices[index], points, score, is_alternative=is_alternative
            )
            if segmentations:
                segmentation = segmentations[rank]
                detection = replace(
                    detection,
                    outline=segmentation.outline,
                    uncertainty=segmentation.uncertainty,
                    is_partial=is_partial_outline(segmentation, features.pyramid.shape),
                )
            elif shape.point_layout.outline_point_count:
                detection = _add_fitted_outline(detection, shape, features, parameters.mcmc_steps)
            detections.append(detection)
    return detections


def _find_candidates(
    detector: CategoryDetector, features: FeaturePyramid, parameters: Parameters, search: Search
) -> Candidates:
    """Propose windows, score them with the trees, and fit shapes in the best."""
    shape, components = detector.shape, detector.components
    size_ranges = [component.size_range for component in components]
    filters = [component.proposal_filter for component in components]
    search_ranges = compute_search_ranges(size_ranges, shape.pose_prior, search)
    if uses_exhaustive_search(components, parameters):
        windows = search_all_windows(shape, components, search_ranges, features, parameters.scales_per_octave)
    else:
        proposals = propose_windows(filters, search_ranges, features, parameters)
        windows = score_windows(shape, components, features, proposals)
    return fit_shapes(shape, components, features, windows[select_top_windows(windows)])


def _select_alternative_candidates(
    shape: ShapeDescription, candidates: Candidates, weights: Array, kept: list[int], min_score: float
) -> list[int]:
    """Return the suppressed candidates that may be overlapping objects, if they can reach `min_score`."""
    if min_score >= MAX_ALTERNATIVE_SCORE or not kept:
        return []
    scores = MAX_ALTERNATIVE_SCORE * compute_sigmoid(candidates.score_features @ weights)
    order = np.argsort(-scores, kind="stable")
    boxes = compute_bounding_boxes(shape.compute_object_regions(candidates.points))
    return select_alternatives(boxes, kept, order[scores[order] >= min_score].tolist())[
        :_MAX_ALTERNATIVE_COUNT
    ]


def is_partial_outline(segmentation: Segmentation, image_shape: tuple[int, int]) -> bool:
    """Return whether the outline touches the image's border, or is much smaller than the examples'."""
    border_distance = np.minimum(
        segmentation.outline + 0.5, np.subtract(image_shape, 0.5) - segmentation.outline
    ).min()
    is_small = segmentation.score_features[_AREA_FEATURE_INDEX] < _MIN_AREA_FEATURE
    return bool(border_distance < _BORDER_TOLERANCE or is_small)


def _add_fitted_outline(
    detection: CoarseDetection, shape: ShapeDescription, features: FeaturePyramid, mcmc_steps: int
) -> CoarseDetection:
    """Return `detection` with the outline through its points, after MCMC if the prior is over outlines."""
    if mcmc_steps and shape.shape_prior and not shape.point_layout.annotated_point_count:
        window = detection.window
        if detection.score < _MIN_SCORE_FOR_FULL_MCMC:
            mcmc_steps = ceil(_SHORT_MCMC_FRACTION * mcmc_steps)
        samples = sample_outlines(shape.shape_prior, features, detection.points, window.mirrored, mcmc_steps)
        mean_distance = np.linalg.norm(samples - samples[0], axis=-1).mean()
        detection = replace(
            detection,
            points=samples[0],
            uncertainty=float(mean_distance / window.size),
            box_points=detection.points,
        )
    outline = orient_anticlockwise(shape.point_layout.compute_region(detection.points))
    return replace(detection, outline=outline)
