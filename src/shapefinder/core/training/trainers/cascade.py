"""Training of the shape-regression cascades. Each stage corrects the out-of-fold errors of the one before."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapefinder.core.models.cascade import (
    CENTRE_OFFSET,
    CIRCULAR_OFFSETS,
    PatchExtractor,
    RegressionStage,
    apply_displacements,
)
from shapefinder.core.models.refiner import LandmarkRefiner, compute_instability
from shapefinder.core.morphometrics.point_layout import PointLayout
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, make_progress
from shapefinder.core.training.data.instances import FOLD_COUNT, TrainingInstance, jitter_pose
from shapefinder.core.training.trainers.regression_stage import (
    compute_fit_errors,
    count_samples_per_instance,
    predict_out_of_fold_displacements,
    sample_initial_shapes,
    train_stage,
)

logger = logging.getLogger(__name__)

# The stages' resolutions, in pixels per object length.
_COARSE_RESOLUTIONS = (40.0, 56.0, 80.0)
_JOINT_RESOLUTIONS = (56.0, 80.0, 128.0, 192.0, 256.0)
_LOCAL_RESOLUTIONS = (90.0, 128.0, 181.0, 256.0, 362.0, 512.0, 1024.0, 2048.0)
_MAX_UPSAMPLING = 1.8
_MAX_ANCHOR_COUNT = 16

# Ridge penalties. The refiner's joint stages have the most capacity to overfit the instances' appearance.
_COARSE_REGULARIZATION = 1.5e-3
_JOINT_REGULARIZATION = 1e-2
_LOCAL_REGULARIZATION = 6e-4

# Training samples per stage.
_SAMPLE_COUNT = 1000
_INCREMENTAL_SAMPLE_COUNT = 350

# The simulated detection windows from which the coarse cascade starts. Translation is in object lengths.
_FITS_PER_INSTANCE = 4
_WINDOW_JITTER_MAGNITUDE = 1.7
_WINDOW_TRANSLATION_STD = 0.03

# The weight of the prior that all points and directions have the same shrinkage.
_SHRINKAGE_PRIOR_WEIGHT = 0.4
_SHRINKAGE_EPSILON = 1e-12
_ERROR_EXPONENT = 0.7


@dataclass(frozen=True, eq=False)
class CoarseFit:
    """The result of `train_coarse_cascade`.

    Attributes
    ----------
    stages : list of tuple of RegressionStage
        `stages[fold]` is the cascade trained without that fold; `stages[-1]` is trained on all instances.
    out_of_fold_fits : (instance_count, fit_count, point_count, 2) ndarray
        Each instance's fits from several windows, in image pixels.
    """

    stages: list[tuple[RegressionStage, ...]]
    out_of_fold_fits: Array


@dataclass(frozen=True, eq=False)
class RefinerFit:
    """The result of `train_refiner`.

    Attributes
    ----------
    refiner : LandmarkRefiner
    errors : (original_count, point_count, 2) ndarray
        The out-of-fold errors in template coordinates. That of an unknown point is from its imputed position.
    instability : (original_count, point_count) ndarray
        Of the same fits.
    """

    refiner: LandmarkRefiner
    errors: Array
    instability: Array


def select_anchors(template: Array, max_count: int = _MAX_ANCHOR_COUNT) -> Array:
    """Return the sorted indices of a farthest-point sample of the (point_count, 2) `template`."""
    distances = np.linalg.norm(template[:, None] - template, axis=-1)
    indices = [int(distances.sum(axis=1).argmax())]
    while len(indices) < min(max_count, len(template)):
        indices.append(int(distances[indices].min(axis=0).argmax()))
    return np.sort(indices)


def select_finest_resolution(object_size: float) -> float:
    """Return the last local stage's pixels per object length, for objects `object_size` pixels long."""
    max_resolution = max(_MAX_UPSAMPLING * object_size, _JOINT_RESOLUTIONS[-1])
    return max(resolution for resolution in _LOCAL_RESOLUTIONS if resolution <= max_resolution)


def train_coarse_cascade(
    instances: Sequence[TrainingInstance], template: Array, mean_shape: Array, rng: np.random.Generator
) -> Work[CoarseFit]:
    """Train the stages that deform a component's mean shape, posed by a window, to the object's shape.

    Parameters
    ----------
    instances : sequence of TrainingInstance
        The component's instances that have known points.
    template : (point_count, 2) ndarray
        The category's mean shape.
    mean_shape : (point_count, 2) ndarray
        The component's mean shape, in template coordinates.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    CoarseFit
        The cascades and their out-of-fold fits.
    """
    pyramids = [instance.features for instance in instances]
    anchors = select_anchors(template)
    fits = _sample_window_shapes(instances, mean_shape, _FITS_PER_INSTANCE, rng)
    initial_errors = errors = compute_fit_errors(instances, fits)
    stages = []
    for index, resolution in enumerate(_COARSE_RESOLUTIONS):
        extractor = PatchExtractor(resolution, anchors, is_joint=True)
        if index == 0:
            sample_count = count_samples_per_instance(instances, _SAMPLE_COUNT)
            initial_shapes = _sample_window_shapes(instances, mean_shape, sample_count, rng)
        else:
            initial_shapes = sample_initial_shapes(instances, errors, extractor, _SAMPLE_COUNT, rng)
        fold_stages = yield from train_stage(
            extractor, _COARSE_REGULARIZATION, instances, pyramids, template, initial_shapes, rng
        )
        stages.append(fold_stages)
        pose_matrices, displacements, _ = yield from predict_out_of_fold_displacements(
            fold_stages, instances, pyramids, template, fits, CENTRE_OFFSET
        )
        fits = _displace_fits(fits, displacements, pose_matrices)
        errors = compute_fit_errors(instances, fits)
        yield make_progress((index + 1) / len(_COARSE_RESOLUTIONS))
    known_mask = np.array([instance.known_mask for instance in instances])
    _log_errors("Coarse cascade", initial_errors, errors, known_mask)
    return CoarseFit(list(zip(*stages, strict=True)), fits)


def train_refiner(
    instances: Sequence[TrainingInstance],
    template: Array,
    point_layout: PointLayout,
    coarse_fits: Array,
    rng: np.random.Generator,
    previous: LandmarkRefiner | None = None,
) -> Work[RefinerFit]:
    """Train the stages that move a coarse fit to the annotated points.

    Parameters
    ----------
    instances : sequence of TrainingInstance
        The original instances that have known points, then any augmented copies. The copies train only
        the joint stages: their resolution is too low for the local ones.
    template : (point_count, 2) ndarray
        The category's mean shape.
    point_layout : PointLayout
        Local stages move only its annotated points.
    coarse_fits : (fit_count, point_count, 2) ndarray
        Starts with an out-of-fold fit of each original instance, in image pixels.
    rng : numpy.random.Generator
        The source of randomness.
    previous : LandmarkRefiner, optional
        A refiner for the same template. Fewer samples are then drawn, and each stage's weights are the mean
        of the previous and the new ones.

    Returns
    -------
    RefinerFit
    """
    if previous:
        sample_count = _INCREMENTAL_SAMPLE_COUNT
        extractors = [stage.extractor for stage in previous.stages]
    else:
        sample_count = _SAMPLE_COUNT
        extractors = _create_extractors(template, point_layout, instances[0].roi_features.reference_length)
    pyramids = [instance.roi_features for instance in instances]
    originals = instances[: sum(instance.is_original for instance in instances)]
    folds = np.array([instance.fold for instance in originals])
    known_mask = np.array([instance.known_mask for instance in originals])

    fits = coarse_fits[: len(originals), None]
    initial_errors = errors = compute_fit_errors(originals, fits)
    stages = []
    shrinkage = np.zeros((len(extractors), len(template), 2, 2))
    instability = np.zeros(fits.shape[:3])
    for index, extractor in enumerate(extractors):
        stage_instances = instances if extractor.is_joint else originals
        regularization = _JOINT_REGULARIZATION if extractor.is_joint else _LOCAL_REGULARIZATION
        initial_shapes = sample_initial_shapes(stage_instances, errors, extractor, sample_count, rng)
        fold_stages = yield from train_stage(
            extractor, regularization, stage_instances, pyramids, template, initial_shapes, rng
        )
        pose_matrices, displacements, deviations = yield from predict_out_of_fold_displacements(
            fold_stages, originals, pyramids, template, fits, CIRCULAR_OFFSETS
        )

        moved_count = displacements.shape[2]
        predicted = displacements * known_mask[:, None, :moved_count, None]
        expected = -errors[:, :, :moved_count]
        fold_shrinkage = np.array(
            [_fit_shrinkage(predicted[folds != f], expected[folds != f]) for f in range(FOLD_COUNT + 1)]
        )
        shrinkage[index, :moved_count] = fold_shrinkage[-1]
        shrunk_displacements = np.einsum("ntki,nkij->ntkj", displacements, fold_shrinkage[folds])
        fits = _displace_fits(fits, shrunk_displacements, pose_matrices)
        errors = compute_fit_errors(originals, fits)
        instability[..., :moved_count] += compute_instability(fold_stages[-1], displacements, deviations)

        weights = fold_stages[-1].weights
        if previous:
            weights = (previous.stages[index].weights + weights) / 2
        stages.append(RegressionStage(extractor, weights))
        yield make_progress((index + 1) / len(extractors))

    is_annotated = known_mask & (np.arange(len(template)) < point_layout.annotated_point_count)
    _log_errors("Landmark refiner", initial_errors, errors, is_annotated)
    distances = np.linalg.norm(errors[:, 0], axis=-1)
    mean_errors = (distances * known_mask).sum(axis=0) / np.maximum(known_mask.sum(axis=0), 1)
    refiner = LandmarkRefiner(
        tuple(stages), shrinkage, mean_errors, instability[:, 0].mean(axis=0), _ERROR_EXPONENT
    )
    return RefinerFit(refiner, errors[:, 0], instability[:, 0])


def _sample_window_shapes(
    instances: Sequence[TrainingInstance], mean_shape: Array, count: int, rng: np.random.Generator
) -> Array:
    """Return (instance_count, count, point_count, 2) copies of `mean_shape` in jittered instance poses."""

    def sample_shape(instance: TrainingInstance) -> Array:
        pose = jitter_pose(instance.pose, rng, _WINDOW_JITTER_MAGNITUDE, _WINDOW_TRANSLATION_STD)
        return pose.to_image(mean_shape)

    return np.array([[sample_shape(instance) for _ in range(count)] for instance in instances])


def _displace_fits(fits: Array, displacements: Array, pose_matrices: Array) -> Array:
    """Call `apply_displacements` for each instance, along the first axis of all three arrays."""
    return np.array(
        [apply_displacements(*arrays) for arrays in zip(fits, displacements, pose_matrices, strict=True)]
    )


def _log_errors(name: str, initial_errors: Array, final_errors: Array, point_mask: Array) -> None:
    """Log the mean of two `compute_fit_errors` results over an (instance_count, point_count) mask."""
    initial, final = (
        100 * float(np.linalg.norm(errors, axis=-1).mean(axis=1)[point_mask].mean())
        for errors in (initial_errors, final_errors)
    )
    logger.info("%s: mean out-of-fold error %.2f%% of object length, from %.2f%%", name, final, initial)


def _create_extractors(
    template: Array, point_layout: PointLayout, max_resolution: float
) -> list[PatchExtractor]:
    """Return the refiner's joint and local extractors, from coarse to fine."""
    anchors, annotated_indices = select_anchors(template), np.arange(point_layout.annotated_point_count)
    joint = [PatchExtractor(resolution, anchors, is_joint=True) for resolution in _JOINT_RESOLUTIONS]
    local = [
        PatchExtractor(resolution, annotated_indices, is_joint=False)
        for resolution in _LOCAL_RESOLUTIONS
        if resolution <= max_resolution
    ]
    return sorted(joint + local, key=lambda extractor: extractor.resolution)


def _fit_shrinkage(predicted: Array, expected: Array) -> Array:
    """Fit each point's least-squares map from `predicted` to `expected` displacements.

    Both are (instance_count, fit_count, point_count, 2). The (point_count, 2, 2) result is symmetric, with
    eigenvalues from 0 to 1, and is regularised towards one factor for all points and directions. It is a
    matrix because accuracy depends on direction: a prediction along an edge is worth less than one across it.
    """
    cross_moments = np.einsum("ntki,ntkj->kij", predicted, expected)
    second_moments = np.einsum("ntki,ntkj->kij", predicted, predicted)
    traces = np.trace(second_moments, axis1=1, axis2=2)[:, None, None] + _SHRINKAGE_EPSILON
    prior_precision = _SHRINKAGE_PRIOR_WEIGHT * traces * np.eye(2)
    pooled_factor = np.trace(cross_moments, axis1=1, axis2=2).sum() / traces.sum()
    matrices = np.linalg.solve(
        second_moments + prior_precision, cross_moments + pooled_factor * prior_precision
    )
    eigenvalues, eigenvectors = np.linalg.eigh((matrices + matrices.transpose(0, 2, 1)) / 2)
    return (eigenvectors * np.clip(eigenvalues, 0, 1)[:, None]) @ eigenvectors.transpose(0, 2, 1)
