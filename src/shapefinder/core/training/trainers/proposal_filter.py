"""Training of the proposal filters: linear SVMs on coarse cells, with hard-negative mining."""

import logging
from collections.abc import Sequence
from functools import partial
from math import ceil

import numpy as np

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.features.grid import Grid
from shapefinder.core.models.and_or_tree.window_features import BIAS_FEATURE
from shapefinder.core.models.proposal_filter import (
    THRESHOLD_CHANNELS,
    ProposalFilter,
    apply_proposal_filters,
    extract_proposal_features,
)
from shapefinder.core.models.windows import SearchRange, Windows
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, make_progress, map_in_parallel
from shapefinder.core.training.data.components import compute_proposal_grid
from shapefinder.core.training.data.instances import TrainingImage, jitter_pose
from shapefinder.core.training.data.training_set import (
    INITIAL_NEGATIVE_COUNT,
    MINED_NEGATIVE_COUNT,
    POSITIVE_WEIGHT,
    TrainingSet,
    count_jitter_repeats,
)
from shapefinder.core.training.solvers.structural_svm import CuttingPlane, StructuralSVM

logger = logging.getLogger(__name__)

_SVM_PENALTY = 0.02
_TRANSLATION_STD_CELLS = 0.3

# Mining selects more candidates than it needs, since the best ones are on the objects and not negative.
_MINING_ROUND_COUNT = 2
_MAX_IMAGES_PER_ROUND = 50
_CANDIDATES_PER_NEGATIVE = 8
_MAX_CANDIDATES_PER_LOCATION = 40
_MAX_NEGATIVES_PER_LOCATION = 6

# The bias puts this percentile of a component's positives at score 0, which makes components comparable.
_ZERO_SCORE_PERCENTILE = 20
# A channel threshold is a fraction of the weakest positive's peak within the window's central columns.
_CENTRE_HALF_WIDTH_CELLS = 2
_CHANNEL_THRESHOLD_FRACTION = 0.4
_MAX_CHANNEL_THRESHOLD = 0.08


def train_proposal_filters(
    training_set: TrainingSet,
    search_ranges: Sequence[SearchRange],
    parameters: Parameters,
    rng: np.random.Generator,
) -> Work[list[ProposalFilter]]:
    """Train the proposal filters of all mixture components, which share each mining pass over the images.

    Parameters
    ----------
    training_set : TrainingSet
        The category's images and instances.
    search_ranges : sequence of SearchRange
        The sizes and angles that each component searches.
    parameters : Parameters
        Supplies `scales_per_octave`.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    list of ProposalFilter
        One for each component.
    """
    images = training_set.images
    component_indices = range(len(search_ranges))
    grids = [compute_proposal_grid(training_set.get_component_instances(i)) for i in component_indices]
    svms = [StructuralSVM() for _ in component_indices]

    def mine_negatives(
        filters: list[ProposalFilter], max_count: int, image: TrainingImage
    ) -> list[list[CuttingPlane]]:
        windows = apply_proposal_filters(filters, search_ranges, image.features, parameters.scales_per_octave)
        windows = windows[
            windows.select_top(_CANDIDATES_PER_NEGATIVE * max_count, _MAX_CANDIDATES_PER_LOCATION)
        ]
        windows = training_set.select_negatives(image, windows)
        windows = windows[windows.select_top(max_count, _MAX_NEGATIVES_PER_LOCATION)]
        return _create_negative_planes(grids, image, windows)

    positive_cells = []
    for index, grid in enumerate(grids):
        positive_cells.append((yield from _extract_positive_cells(training_set, index, grid, rng)))
        yield from svms[index].add(_create_planes(positive_cells[index], 1))
    random_windows = [
        training_set.sample_negatives(i, INITIAL_NEGATIVE_COUNT, rng) for i in component_indices
    ]
    jobs = [
        (image, Windows.concatenate(windows)) for image, *windows in zip(images, *random_windows, strict=True)
    ]
    # Indexed by image, then by component.
    negative_planes = yield from map_in_parallel(lambda job: _create_negative_planes(grids, *job), jobs)

    filters: list[ProposalFilter] = []
    for remaining_rounds in reversed(range(_MINING_ROUND_COUNT + 1)):
        filters = []
        for index, svm in enumerate(svms):
            yield from svm.add([plane for image_planes in negative_planes for plane in image_planes[index]])
            svm.solve()
            svm.prune_inactive_planes()
            filters.append(_build_filter(grids[index], svm, positive_cells[index]))
        yield make_progress(1 - remaining_rounds / (_MINING_ROUND_COUNT + 1))
        if remaining_rounds:
            mining_images = [images[index] for index in rng.permutation(len(images))[:_MAX_IMAGES_PER_ROUND]]
            max_count = ceil(MINED_NEGATIVE_COUNT * len(filters) / len(mining_images))
            mine_image = partial(mine_negatives, filters, max_count)
            negative_planes = yield from map_in_parallel(mine_image, mining_images)
            logger.info(
                "Proposal filters: mined %d hard negatives from %d images",
                sum(len(planes) for image_planes in negative_planes for planes in image_planes),
                len(mining_images),
            )
    return filters


def _create_planes(cells: Array, sign: int) -> list[CuttingPlane]:
    """Return a plane, with its own slack variable, for each of (window_count, rows, columns, channels)."""
    penalty = _SVM_PENALTY * (POSITIVE_WEIGHT if sign > 0 else 1)
    return [
        CuttingPlane(np.append(window_cells.ravel(), np.float32(BIAS_FEATURE)), sign, object(), penalty)
        for window_cells in cells
    ]


def _create_negative_planes(
    grids: Sequence[Grid], image: TrainingImage, windows: Windows
) -> list[list[CuttingPlane]]:
    """Return the planes of an image's negative windows, grouped by mixture component."""
    planes = []
    for index, grid in enumerate(grids):
        poses = windows[windows.component_indices == index].poses
        planes.append(
            _create_planes(extract_proposal_features(grid, image.features, poses), -1) if poses else []
        )
    return planes


def _extract_positive_cells(
    training_set: TrainingSet, component_index: int, grid: Grid, rng: np.random.Generator
) -> Work[Array]:
    """Return the cell features of a component's instances, jittered by the sliding window's quantisation."""
    instances = training_set.get_component_instances(component_index)
    repeat_count = count_jitter_repeats(instances)
    sample_pose = partial(
        jitter_pose,
        rng=rng,
        translation_std=_TRANSLATION_STD_CELLS * grid.cell_size,
        max_rotation=training_set.angle_jitter,
    )
    jobs = [
        (instance.features, [sample_pose(instance.pose) for _ in range(repeat_count)])
        for instance in instances
    ]
    cells = yield from map_in_parallel(lambda job: extract_proposal_features(grid, *job), jobs)
    return np.concatenate(cells)


def _build_filter(grid: Grid, svm: StructuralSVM, positive_cells: Array) -> ProposalFilter:
    """Combine the SVM's weights with a bias and channel thresholds that are set from the positives."""
    weights = svm.compute_weights(svm.alpha)[1][:-1].reshape(grid.rows, grid.columns, -1)
    bias = -np.percentile(np.tensordot(positive_cells, weights, weights.ndim), _ZERO_SCORE_PERCENTILE)
    centre = grid.columns // 2
    columns = slice(max(centre - _CENTRE_HALF_WIDTH_CELLS, 0), centre + _CENTRE_HALF_WIDTH_CELLS)
    weakest_peaks = positive_cells[:, :, columns, THRESHOLD_CHANNELS].max(axis=(1, 2)).min(axis=0)
    channel_thresholds = np.minimum(_CHANNEL_THRESHOLD_FRACTION * weakest_peaks, _MAX_CHANNEL_THRESHOLD)
    return ProposalFilter(grid, weights, float(bias), channel_thresholds)
