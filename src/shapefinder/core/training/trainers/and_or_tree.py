"""Training of one mixture component's And-Or tree: positive sampling and hard-negative mining for dCCCP."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.data.parameters import Parameters
from shapefinder.core.features.contours.linking import Fragments
from shapefinder.core.features.grid import Grid
from shapefinder.core.geometry.polygons import resample_polyline
from shapefinder.core.models.and_or_tree.structure import TreeStructure
from shapefinder.core.models.and_or_tree.window_features import (
    clip_fragments_to_window,
    extract_window_features,
)
from shapefinder.core.models.windows import Windows
from shapefinder.core.runtime.parallel import Work, map_in_parallel
from shapefinder.core.training.data.components import compute_window_box
from shapefinder.core.training.data.instances import TrainingInstance, jitter_pose
from shapefinder.core.training.data.training_set import (
    INITIAL_NEGATIVE_COUNT,
    POSITIVE_WEIGHT,
    TrainingSet,
    count_jitter_repeats,
)
from shapefinder.core.training.solvers.dynamic_cccp import DynamicCCCPSolver, Sample, run_dynamic_cccp
from shapefinder.core.training.trainers.negative_mining import (
    ExhaustiveMiner,
    ProposalMiner,
    extract_negative_samples,
)

logger = logging.getLogger(__name__)

# The tree's window, in cells.
_WINDOW_CELL_COUNT = 130
_MAX_WINDOW_LENGTH = 22

_WINDOWS_PER_BOX_PLACEMENT = 2
_CLEAN_CONTOUR_POINT_COUNT = 200


def train_tree(
    training_set: TrainingSet,
    component_index: int,
    proposals: Sequence[Windows],
    parameters: Parameters,
    rng: np.random.Generator,
) -> Work[DynamicCCCPSolver]:
    """Train the And-Or tree of one mixture component with dCCCP.

    Parameters
    ----------
    training_set : TrainingSet
        The category's images and instances.
    component_index : int
        The mixture component.
    proposals : sequence of Windows
        For each training image, the windows that detection would pass to the trees.
    parameters : Parameters
        The tree's layout and the settings of dCCCP.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    DynamicCCCPSolver
        The final state, which builds the tree and its leave-one-fold-out variants.
    """
    instances = training_set.get_component_instances(component_index)
    block_counts = parameters.block_rows, parameters.block_columns
    grid = Grid.from_box(compute_window_box(instances), _WINDOW_CELL_COUNT, _MAX_WINDOW_LENGTH, block_counts)
    has_part_maps = training_set.images[0].features.part_maps is not None
    structure = replace(TreeStructure.from_grid(grid, parameters), has_part_maps=has_part_maps)

    repeat_count = count_jitter_repeats(instances)
    jobs = list(zip(instances, rng.spawn(len(instances)), strict=True))
    positives_by_instance = yield from map_in_parallel(
        lambda job: _sample_positives(training_set, structure, repeat_count, *job), jobs
    )
    positives = [sample for samples in positives_by_instance for sample in samples]

    random_windows = training_set.sample_negatives(component_index, INITIAL_NEGATIVE_COUNT // 2, rng)
    negatives = yield from extract_negative_samples(training_set, structure, random_windows)
    miner: ProposalMiner | ExhaustiveMiner
    if parameters.searches_exhaustively:
        miner = ExhaustiveMiner(training_set, component_index, parameters.scales_per_octave, rng)
    else:
        miner = ProposalMiner(training_set, structure, component_index, proposals)
        negatives += yield from miner.pop_top_proposals(rng)
    negatives = [negatives[index] for index in rng.permutation(len(negatives))]
    logger.info(
        "And-Or tree of component %d: %d positives, %d initial negatives",
        component_index,
        len(positives),
        len(negatives),
    )
    return (
        yield from run_dynamic_cccp(
            structure, positives, negatives, parameters, miner.mine_negatives, miner.round_count
        )
    )


def _sample_positives(
    training_set: TrainingSet,
    structure: TreeStructure,
    count: int,
    instance: TrainingInstance,
    rng: np.random.Generator,
) -> list[Sample]:
    """Return `count` jittered samples of an instance. For a box-only one, the window is a latent variable."""
    if instance.is_box_only:
        true_poses = [placement.pose for placement in instance.placements] * _WINDOWS_PER_BOX_PLACEMENT
    else:
        true_poses = [instance.pose]
    samples = []
    for _ in range(count):
        poses = [jitter_pose(pose, rng, max_rotation=training_set.angle_jitter) for pose in true_poses]
        windows = extract_window_features(structure, instance.features, poses, training_set.pose_prior)
        samples.append(Sample(tuple(windows), instance.fold, POSITIVE_WEIGHT))

    outline = instance.specimen.outline
    if outline is not None and not instance.is_box_only and not instance.features.boundary_network:
        # The paper's kind of positive: the annotated contour without clutter, here in the last window.
        polygon = resample_polyline(outline, _CLEAN_CONTOUR_POINT_COUNT, closed=True)
        points = np.column_stack([polygon, np.ones(len(polygon))]).astype(np.float32)
        contour = Fragments(points, np.array([0, len(polygon)]))
        fragments = clip_fragments_to_window(contour, structure.grid, poses[0])
        clean_window = samples[-1].windows[0].with_fragments(structure, fragments)
        samples.append(Sample((clean_window,), instance.fold, POSITIVE_WEIGHT))
    return samples
