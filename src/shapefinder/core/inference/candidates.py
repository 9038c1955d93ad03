"""From an image to scored, coarsely fitted candidates. Detection and calibration share these steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapefinder.core.data.parameters import Parameters, Search
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.geometry.boxes import compute_bounding_boxes, compute_box_iou
from shapefinder.core.geometry.overlap import suppress_non_maxima
from shapefinder.core.models.and_or_tree.sliding_search import search_exhaustively
from shapefinder.core.models.and_or_tree.window_features import WINDOW_BATCH_SIZE, extract_window_features
from shapefinder.core.models.cascade import apply_cascade, compute_pose_matrices
from shapefinder.core.models.detector import MixtureComponent
from shapefinder.core.models.proposal_filter import ProposalFilter, apply_proposal_filters, enumerate_windows
from shapefinder.core.models.score_features import OUTLINE_FEATURES
from shapefinder.core.models.segmenter import OutlineSegmenter, Segmentation
from shapefinder.core.models.shape_description import ShapeDescription
from shapefinder.core.models.windows import ANGLE_STEP, SearchRange, Windows
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.runtime.arrays import Array

_MAX_PROPOSALS_PER_OBJECT = 8
_MAX_FITS_PER_OBJECT = 3
_FIT_COUNT = 12
# A window above these scores is kept beyond the count limits, so that crowded images lose no objects.
_PROPOSAL_KEEP_SCORE = -0.25
_TREE_KEEP_SCORE = -0.5
_MIN_LOG_ODDS_TO_SEGMENT = -4.0
# Two fits agree if their mean point distance is below this fraction of the object's length.
_MAX_AGREEMENT_DISTANCE = 0.06
# The support is the mean of this many tree scores, padded with `_MISSING_SUPPORT_SCORE`.
_SUPPORT_COUNT = 3
_MISSING_SUPPORT_SCORE = -1.2
_MIN_SUPPORT_IOU = 0.6


@dataclass(frozen=True, eq=False)
class Candidates:
    """Windows of one image, each with a fitted shape.

    Attributes
    ----------
    windows : Windows
        With their tree scores.
    points : (candidate_count, point_count, 2) ndarray
        The fitted shapes, in image coordinates.
    quality : (candidate_count,) ndarray
        The estimated quality of each fit; 0 without a quality regressor.
    """

    windows: Windows
    points: Array
    quality: Array

    @property
    def score_features(self) -> Array:
        """(candidate_count, 4) values of `CANDIDATE_FEATURES`."""
        return np.column_stack([np.ones(len(self.quality)), self.windows.scores, self._support, self.quality])

    @cached_property
    def _support(self) -> Array:
        """The mean of the top tree scores on the same box. Clutter seldom scores high in several windows."""
        boxes = compute_bounding_boxes(self.points)
        support = np.empty(len(boxes))
        for start in range(0, len(boxes), WINDOW_BATCH_SIZE):
            batch = slice(start, start + WINDOW_BATCH_SIZE)
            is_supporting = compute_box_iou(boxes[batch, None], boxes) > _MIN_SUPPORT_IOU
            padding = np.full((len(is_supporting), _SUPPORT_COUNT), _MISSING_SUPPORT_SCORE)
            scores = np.hstack([np.where(is_supporting, self.windows.scores, -np.inf), padding])
            support[batch] = np.sort(scores)[:, -_SUPPORT_COUNT:].mean(axis=1)
        return support

    def average_agreeing_fits(self, index: int) -> Array:
        """Return the (point_count, 2) mean of the fits close to fit `index`. Their errors partly cancel."""
        complex_points = self.points.view(complex)[..., 0]
        distances = abs(complex_points - complex_points[index]).mean(axis=1)
        is_close = distances < _MAX_AGREEMENT_DISTANCE * self.windows.sizes[index]
        # A thin shape is close to its mirror image, and their mean is its midline.
        return self.points[is_close & (self.windows.mirrored == self.windows.mirrored[index])].mean(axis=0)


@dataclass(frozen=True, eq=False)
class SegmentedCandidates:
    """The candidates of one image that were segmented.

    Attributes
    ----------
    indices : list of int
        Their indices in `Candidates`.
    segmentations : list of Segmentation
    score_features : (len(indices), 12) ndarray
        The values of `CANDIDATE_FEATURES`, then of `OUTLINE_FEATURES`.
    """

    indices: list[int]
    segmentations: list[Segmentation]
    score_features: Array


def compute_search_ranges(
    size_ranges: Sequence[tuple[float, float]], pose_prior: PosePrior, search: Search
) -> list[SearchRange]:
    """Return each component's search range, from the (min, max) length of its training instances."""
    angles = pose_prior.list_search_angles(search.angle_margin, ANGLE_STEP)
    return [
        SearchRange(
            min_size * search.smallest, max_size * search.largest, angles, pose_prior.allows_mirroring
        )
        for min_size, max_size in size_ranges
    ]


def propose_windows(
    filters: Sequence[ProposalFilter],
    search_ranges: Sequence[SearchRange],
    features: FeaturePyramid,
    parameters: Parameters,
) -> Windows:
    """Return the windows that the trees are to score.

    Parameters
    ----------
    filters : sequence of ProposalFilter
    search_ranges : sequence of SearchRange
        Both have one item for each mixture component.
    features : FeaturePyramid
    parameters : Parameters
        With a `shortlist` of 0, every sliding window is returned.
    """
    scales_per_octave = parameters.scales_per_octave
    if parameters.shortlist:
        windows = apply_proposal_filters(filters, search_ranges, features, scales_per_octave)
        kept = windows.select_top(parameters.shortlist, _MAX_PROPOSALS_PER_OBJECT, _PROPOSAL_KEEP_SCORE)
        return windows[kept]
    parts: list[Windows] = []
    for index, (proposal_filter, search_range) in enumerate(zip(filters, search_ranges, strict=True)):
        parts += enumerate_windows(proposal_filter.grid, index, features, search_range, scales_per_octave)
    return Windows.concatenate(parts)


def search_all_windows(
    shape: ShapeDescription,
    components: Sequence[MixtureComponent],
    search_ranges: Sequence[SearchRange],
    features: FeaturePyramid,
    scales_per_octave: int,
) -> Windows:
    """Return the local maxima of each component's tree among all windows, with their scores.

    It replaces `propose_windows` and `score_windows` where `uses_exhaustive_search` holds.
    """
    return Windows.concatenate(
        [
            search_exhaustively(
                component.tree, index, features, search_range, shape.pose_prior, scales_per_octave
            )
            for index, (component, search_range) in enumerate(zip(components, search_ranges, strict=True))
        ]
    )


def uses_exhaustive_search(components: Sequence[MixtureComponent], parameters: Parameters) -> bool:
    """Return whether `search_all_windows` applies. The trees of model format 1 never score pieces."""
    return parameters.searches_exhaustively and all(item.tree.structure.scores_pieces for item in components)


def score_windows(
    shape: ShapeDescription,
    components: Sequence[MixtureComponent],
    features: FeaturePyramid,
    windows: Windows,
) -> Windows:
    """Return `windows`, each scored by the tree of its component."""
    scores = np.empty(len(windows))
    for component, batch in _iterate_batches(components, windows):
        batch_features = extract_window_features(
            component.tree.structure, features, windows[batch].poses, shape.pose_prior
        )
        scores[batch] = [component.tree.infer(window)[0] for window in batch_features]
    return windows.with_scores(scores)


def select_top_windows(windows: Windows) -> Array:
    """Return the indices of the tree-scored windows to which a shape is fitted, best first."""
    return windows.select_top(_FIT_COUNT, _MAX_FITS_PER_OBJECT, _TREE_KEEP_SCORE)


def fit_shapes(
    shape: ShapeDescription,
    components: Sequence[MixtureComponent],
    features: FeaturePyramid,
    windows: Windows,
) -> Candidates:
    """Fit a shape in each window with its component's cascade, and estimate the quality of the fit."""
    points, quality = np.empty((len(windows), *shape.template.shape)), np.zeros(len(windows))
    for component, batch in _iterate_batches(components, windows):
        mirrored = windows.mirrored[batch]
        initial_points = windows[batch].transform_points(component.mean_shape)
        points[batch] = apply_cascade(component.stages, features, shape.template, initial_points, mirrored)
        if regressor := component.quality_regressor:
            pose_matrices = compute_pose_matrices(shape.template, points[batch], mirrored)
            values = regressor.extractor.extract(features, points[batch], pose_matrices)
            quality[batch] = regressor.predict(values)[:, 0]
    return Candidates(windows, points, quality)


def select_candidates(shape: ShapeDescription, candidates: Candidates, weights: Array) -> list[int]:
    """Select one candidate for each object by non-maximum suppression.

    Between a mirrored and an unmirrored candidate, the state that was more frequent in training is
    favoured.

    Parameters
    ----------
    shape : ShapeDescription
    candidates : Candidates
    weights : (4,) ndarray
        As `ScoreCalibration.candidate_weights`.

    Returns
    -------
    list of int
        Candidate indices, best first.
    """
    log_odds = candidates.score_features @ weights
    priorities = log_odds + shape.mirror_log_odds * (candidates.windows.mirrored - 0.5)
    kept = suppress_non_maxima(shape.compute_object_regions(candidates.points), priorities)
    return sorted(kept, key=lambda index: -log_odds[index])


def segment_outlines(
    shape: ShapeDescription,
    segmenter: OutlineSegmenter,
    features: FeaturePyramid,
    candidates: Candidates,
    indices: Sequence[int],
    weights: Array,
) -> SegmentedCandidates:
    """Segment the selected candidates, except those too improbable to be worth the time.

    Parameters
    ----------
    shape : ShapeDescription
    segmenter : OutlineSegmenter
    features : FeaturePyramid
    candidates : Candidates
    indices : sequence of int
        The selected candidates.
    weights : (4,) ndarray
        As `ScoreCalibration.candidate_weights`.
    """
    candidate_features, mirrored = candidates.score_features, candidates.windows.mirrored
    kept = [index for index in indices if candidate_features[index] @ weights > _MIN_LOG_ODDS_TO_SEGMENT]
    segmentations = []
    for index in kept:
        points = candidates.points[index]
        pose = fit_pose(shape.template, points, bool(mirrored[index]))
        segmentations.append(segmenter.segment(features, pose, shape.point_layout.compute_region(points)))
    outline_features = np.reshape(
        [segmentation.score_features for segmentation in segmentations], (-1, len(OUTLINE_FEATURES))
    )
    return SegmentedCandidates(kept, segmentations, np.hstack([candidate_features[kept], outline_features]))


def _iterate_batches(
    components: Sequence[MixtureComponent], windows: Windows
) -> Iterator[tuple[MixtureComponent, Array]]:
    """Yield each component with the indices of its windows, `WINDOW_BATCH_SIZE` at a time."""
    for component_index, component in enumerate(components):
        indices = np.flatnonzero(windows.component_indices == component_index)
        for start in range(0, len(indices), WINDOW_BATCH_SIZE):
            yield component, indices[start : start + WINDOW_BATCH_SIZE]
