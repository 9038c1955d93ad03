"""Hard-negative mining for an And-Or tree: from the proposal filter's windows, or from all windows."""

import logging
from collections.abc import Sequence
from math import ceil

import numpy as np

from shapefinder.core.data.parameters import Search
from shapefinder.core.inference.candidates import compute_search_ranges
from shapefinder.core.models.and_or_tree.sliding_search import search_exhaustively
from shapefinder.core.models.and_or_tree.structure import TreeStructure
from shapefinder.core.models.and_or_tree.tree import AndOrTree
from shapefinder.core.models.and_or_tree.window_features import WINDOW_BATCH_SIZE, extract_window_features
from shapefinder.core.models.windows import Windows
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel
from shapefinder.core.training.data.instances import TrainingImage
from shapefinder.core.training.data.training_set import (
    INITIAL_NEGATIVE_COUNT,
    MINED_NEGATIVE_COUNT,
    TrainingSet,
)
from shapefinder.core.training.solvers.dynamic_cccp import Sample

logger = logging.getLogger(__name__)

_HARD_NEGATIVE_MIN_SCORE = -1.05
# A window that scores below this stays far from the margin in later rounds, so it is not scored again.
_MINING_MIN_SCORE = -1.4
_TIE_BREAKING_NOISE = 1e-6

# An exhaustive round searches each image at one orientation, or at enough to reach this many searches.
_MIN_SEARCHES_PER_ROUND = 80
_NEGATIVES_PER_ROUND = 300
# One image may supply this multiple of an equal share of a round's negatives.
_MAX_SHARE_PER_IMAGE = 4
_MAX_NEGATIVES_PER_OBJECT = 3


def extract_negative_samples(
    training_set: TrainingSet, structure: TreeStructure, windows_by_image: Sequence[Windows]
) -> Work[list[Sample]]:
    """Return one sample for each window of each training image."""
    jobs = list(zip(training_set.images, windows_by_image, strict=True))
    samples_by_image = yield from map_in_parallel(
        lambda job: _extract_image_samples(training_set, structure, *job), jobs
    )
    return [sample for samples in samples_by_image for sample in samples]


class ProposalMiner:
    """The pool of one component's negative proposals that have not been given to dCCCP yet."""

    round_count = 2

    def __init__(
        self,
        training_set: TrainingSet,
        structure: TreeStructure,
        component_index: int,
        proposals: Sequence[Windows],
    ) -> None:
        self._training_set = training_set
        self._structure = structure
        self._pool = [
            training_set.select_negatives(image, windows[windows.component_indices == component_index])
            for image, windows in zip(self._training_set.images, proposals, strict=True)
        ]

    def pop_top_proposals(self, rng: np.random.Generator) -> Work[list[Sample]]:
        """Remove and return the negatives that the proposal filter scored highest."""
        scores = [windows.scores + _TIE_BREAKING_NOISE * rng.random(len(windows)) for windows in self._pool]
        return self._pop_top_samples(scores, -np.inf, INITIAL_NEGATIVE_COUNT)

    def mine_negatives(self, tree: AndOrTree) -> Work[list[Sample]]:
        """Remove and return the negatives that `tree` scores highest, and discard the easy ones."""

        def score_image(image_index: int) -> Array:
            image, windows = self._training_set.images[image_index], self._pool[image_index]
            scores = []
            for start in range(0, len(windows), WINDOW_BATCH_SIZE):
                batch = windows[start : start + WINDOW_BATCH_SIZE]
                samples = _extract_image_samples(self._training_set, self._structure, image, batch)
                scores += [tree.infer(sample.windows[0])[0] for sample in samples]
            return np.array(scores)

        pool_size = sum(map(len, self._pool))
        pool_scores = yield from map_in_parallel(score_image, range(len(self._training_set.images)))
        self._pool = [
            windows[scores > _MINING_MIN_SCORE]
            for windows, scores in zip(self._pool, pool_scores, strict=True)
        ]
        pool_scores = [scores[scores > _MINING_MIN_SCORE] for scores in pool_scores]
        mined = yield from self._pop_top_samples(pool_scores, _HARD_NEGATIVE_MIN_SCORE, MINED_NEGATIVE_COUNT)
        logger.info("And-Or tree: mined %d hard negatives from %d windows", len(mined), pool_size)
        return mined

    def _pop_top_samples(
        self, pool_scores: Sequence[Array], min_score: float, max_count: int
    ) -> Work[list[Sample]]:
        """Remove and return the `max_count` best windows that score above `min_score`."""
        threshold = _compute_threshold(pool_scores, min_score, max_count)
        scored_pool = list(zip(self._pool, pool_scores, strict=True))
        self._pool = [windows[scores <= threshold] for windows, scores in scored_pool]
        popped = [windows[scores > threshold] for windows, scores in scored_pool]
        return extract_negative_samples(self._training_set, self._structure, popped)


class ExhaustiveMiner:
    """Mines one component's negatives among all windows of the training images.

    Each round searches an image at orientations that no earlier round did, while any remain.
    """

    round_count = 4

    def __init__(
        self,
        training_set: TrainingSet,
        component_index: int,
        scales_per_octave: int,
        rng: np.random.Generator,
    ) -> None:
        self._training_set = training_set
        self._component_index = component_index
        self._scales_per_octave = scales_per_octave
        size_ranges = training_set.component_size_ranges
        self._search_range = compute_search_ranges(size_ranges, training_set.pose_prior, Search())[
            component_index
        ]
        orientation_count = len(self._search_range.orientations)
        self._orientation_orders = [rng.permutation(orientation_count) for _ in training_set.images]

    def mine_negatives(self, tree: AndOrTree) -> Work[list[Sample]]:
        """Return the negatives that `tree` scores highest."""
        training_set, search_range = self._training_set, self._search_range
        orientation_count = ceil(_MIN_SEARCHES_PER_ROUND / len(training_set.images))
        max_image_count = ceil(_MAX_SHARE_PER_IMAGE * _NEGATIVES_PER_ROUND / len(training_set.images))

        def search_image(job: tuple[TrainingImage, Array]) -> Windows:
            image, order = job
            windows = search_exhaustively(
                tree,
                self._component_index,
                image.features,
                search_range,
                training_set.pose_prior,
                self._scales_per_octave,
                tuple(search_range.orientations[index] for index in order[:orientation_count]),
            )
            windows = windows[windows.scores > _HARD_NEGATIVE_MIN_SCORE]
            top_windows = windows[windows.select_top(max_image_count, _MAX_NEGATIVES_PER_OBJECT)]
            return training_set.select_negatives(image, top_windows)

        jobs = list(zip(training_set.images, self._orientation_orders, strict=True))
        found = yield from map_in_parallel(search_image, jobs)
        self._orientation_orders = [np.roll(order, -orientation_count) for order in self._orientation_orders]
        threshold = _compute_threshold([windows.scores for windows in found], -np.inf, _NEGATIVES_PER_ROUND)
        hardest = [windows[windows.scores > threshold] for windows in found]
        logger.info("And-Or tree: mined %d hard negatives from all windows", sum(map(len, hardest)))
        return (yield from extract_negative_samples(training_set, tree.structure, hardest))


def _compute_threshold(scores_by_image: Sequence[Array], min_score: float, max_count: int) -> float:
    """Return the lowest threshold, from `min_score` up, that at most `max_count` scores exceed."""
    sorted_scores = np.sort(np.concatenate(scores_by_image))[::-1]
    return max(min_score, sorted_scores[max_count]) if len(sorted_scores) > max_count else min_score


def _extract_image_samples(
    training_set: TrainingSet, structure: TreeStructure, image: TrainingImage, windows: Windows
) -> list[Sample]:
    features = extract_window_features(structure, image.features, windows.poses, training_set.pose_prior)
    folds = image.assign_folds(windows).tolist()
    return [Sample((window,), fold) for window, fold in zip(features, folds, strict=True)]
