"""Training and out-of-fold evaluation of one stage of a shape-regression cascade."""

from collections.abc import Sequence

import numpy as np

from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.models.cascade import PatchExtractor, RegressionStage, compute_pose_matrices
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel
from shapefinder.core.training.data.instances import FOLD_COUNT, TrainingInstance
from shapefinder.core.training.solvers.ridge import fit_ridge

_SAMPLES_PER_INSTANCE_RANGE = (4, 60)

# Initial shapes: a factor on the previous stage's errors, plus noise in pixels of the stage's resolution.
_ERROR_SCALE = 0.7
_JOINT_POINT_NOISE_STD = 0.5
_JOINT_TRANSLATION_STD = 1
_LOCAL_POINT_NOISE_STD = 0.7
_MAX_LOCAL_OFFSET = 8

# A local stage must not rely on an exact size and angle. The angle is in radians.
_LOCAL_LOG_SCALE_STD = 0.04
_LOCAL_ANGLE_STD = 0.06
_INSTANCE_MEAN_SHRINKAGE = 0.4


def count_samples_per_instance(instances: Sequence[TrainingInstance], total_count: int) -> int:
    """Return the number of initial shapes for each instance that gives about `total_count` in all."""
    return int(np.clip(total_count // len(instances), *_SAMPLES_PER_INSTANCE_RANGE))


def compute_fit_errors(instances: Sequence[TrainingInstance], fits: Array) -> Array:
    """Return (instance_count, fit_count, point_count, 2) `fits` minus the true shapes, in template units."""
    return np.array(
        [
            instance.pose.to_template(points) - instance.shape
            for instance, points in zip(instances, fits, strict=True)
        ]
    )


def sample_initial_shapes(
    instances: Sequence[TrainingInstance],
    errors: Array,
    extractor: PatchExtractor,
    total_count: int,
    rng: np.random.Generator,
) -> Array:
    """Perturb each instance's true shape with errors resampled from all instances.

    With only its own errors, an instance could be corrected by recognising it, so the stage would overfit.

    Parameters
    ----------
    instances : sequence of TrainingInstance
        The instances to perturb.
    errors : (any_count, fit_count, point_count, 2) ndarray
        The previous stage's out-of-fold errors, from `compute_fit_errors`.
    extractor : PatchExtractor
        The next stage's extractor, whose resolution scales the added noise.
    total_count : int
        The approximate number of shapes over all instances.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    (instance_count, sample_count, point_count, 2) ndarray
        In image pixels.
    """
    errors = errors.reshape(-1, *errors.shape[2:])
    batch_shape = len(instances), count_samples_per_instance(instances, total_count)
    offsets = _ERROR_SCALE * errors[rng.integers(len(errors), size=batch_shape)]
    offsets = offsets * rng.choice([-1, 1], (*batch_shape, 1, 1))
    pixel_size = 1 / extractor.resolution
    if extractor.is_joint:
        point_noise = rng.normal(0, _JOINT_POINT_NOISE_STD, offsets.shape)
        translations = rng.normal(0, _JOINT_TRANSLATION_STD, (*batch_shape, 1, 2))
        offsets += pixel_size * (point_noise + translations)
    else:
        max_offset = _MAX_LOCAL_OFFSET * pixel_size
        point_noise = rng.normal(0, _LOCAL_POINT_NOISE_STD * pixel_size, offsets.shape)
        offsets = np.clip(offsets, -max_offset, max_offset) + point_noise
    return np.array(
        [
            instance.pose.to_image(instance.shape + instance_offsets)
            for instance, instance_offsets in zip(instances, offsets, strict=True)
        ]
    )


def train_stage(
    extractor: PatchExtractor,
    regularization: float,
    instances: Sequence[TrainingInstance],
    pyramids: Sequence[FeaturePyramid],
    template: Array,
    initial_shapes: Array,
    rng: np.random.Generator,
) -> Work[list[RegressionStage]]:
    """Regress the displacements from initial to true shapes on the patch features at the initial shapes.

    Parameters
    ----------
    extractor : PatchExtractor
        A joint extractor gives one regression for the whole shape; a local one gives one for each anchor.
    regularization : float
        The relative penalty of `fit_ridge`.
    instances : sequence of TrainingInstance
        The true shapes and their folds.
    pyramids : sequence of FeaturePyramid
        The image of each instance.
    template : (point_count, 2) ndarray
        The mean shape.
    initial_shapes : (instance_count, sample_count, point_count, 2) ndarray
        In image pixels.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    list of RegressionStage
        The stage trained without each fold, then the stage trained on all instances.
    """
    sample_count = initial_shapes.shape[1]
    pose_noise = _sample_similarity_noise(len(initial_shapes), sample_count, rng)

    def extract_samples(index: int) -> tuple[Array, Array]:
        instance, shapes = instances[index], initial_shapes[index]
        pose_matrices = _compute_instance_pose_matrices(template, shapes, instance)
        if not extractor.is_joint:
            pose_matrices = pose_matrices @ pose_noise[index]
        displacements = (instance.points - shapes) @ np.linalg.inv(pose_matrices).transpose(0, 2, 1)
        return extractor.extract(pyramids[index], shapes, pose_matrices), displacements

    samples = yield from map_in_parallel(extract_samples, range(len(instances)))
    displacements = np.concatenate([instance_displacements for _, instance_displacements in samples])
    folds = np.repeat([instance.fold for instance in instances], sample_count)

    def fit_regression(regression_index: int) -> Array:
        inputs = np.concatenate([features[regression_index] for features, _ in samples])
        if extractor.is_joint:
            outputs = displacements.reshape(len(displacements), -1)
            return fit_ridge(inputs, outputs, folds, FOLD_COUNT, regularization)
        point_index = extractor.anchors[regression_index]
        is_known = np.repeat([instance.known_mask[point_index] for instance in instances], sample_count)
        inputs = _shrink_instance_means(inputs[is_known], sample_count)
        outputs = _shrink_instance_means(displacements[is_known, point_index], sample_count)
        return fit_ridge(inputs, outputs, folds[is_known], FOLD_COUNT, regularization)

    regression_count = 1 if extractor.is_joint else len(extractor.anchors)
    weights = yield from map_in_parallel(fit_regression, range(regression_count))
    return [RegressionStage(extractor, fold_weights) for fold_weights in np.stack(weights, axis=1)]


def predict_out_of_fold_displacements(
    stages: Sequence[RegressionStage],
    instances: Sequence[TrainingInstance],
    pyramids: Sequence[FeaturePyramid],
    template: Array,
    fits: Array,
    start_offsets: Array,
) -> Work[tuple[Array, Array, Array]]:
    """Apply to each instance's fits the stage that was trained without its fold.

    Parameters
    ----------
    stages : sequence of RegressionStage
        From `train_stage`.
    instances : sequence of TrainingInstance
        The instances that were fitted.
    pyramids : sequence of FeaturePyramid
        The image of each instance.
    template : (point_count, 2) ndarray
        The mean shape.
    fits : (instance_count, fit_count, point_count, 2) ndarray
        The current shapes, in image pixels.
    start_offsets : (offset_count, 2) ndarray
        Predictions are averaged over these translations, in pixels of the stage's resolution.

    Returns
    -------
    pose_matrices : (instance_count, fit_count, 2, 2) ndarray
        The linear map from template coordinates to the image for each fit.
    displacements : (instance_count, fit_count, moved_count, 2) ndarray
        The predictions for the first `moved_count` points, in template units.
    deviations : (instance_count, fit_count, moved_count) ndarray
        Their standard deviation over `start_offsets`.
    """

    def predict_instance(index: int) -> tuple[Array, Array, Array]:
        pose_matrices = _compute_instance_pose_matrices(template, fits[index], instances[index])
        stage = stages[instances[index].fold]
        prediction = stage.predict_displacements(pyramids[index], fits[index], pose_matrices, start_offsets)
        return pose_matrices, *prediction

    predictions = yield from map_in_parallel(predict_instance, range(len(instances)))
    pose_matrices, displacements, deviations = map(np.array, zip(*predictions, strict=True))
    return pose_matrices, displacements, deviations


def _compute_instance_pose_matrices(template: Array, shapes: Array, instance: TrainingInstance) -> Array:
    return compute_pose_matrices(template, shapes, np.full(len(shapes), instance.pose.mirrored))


def _sample_similarity_noise(instance_count: int, sample_count: int, rng: np.random.Generator) -> Array:
    """Return (instance_count, sample_count, 2, 2) matrices that scale and rotate slightly."""
    shape = instance_count, sample_count
    log_scales = rng.normal(0, _LOCAL_LOG_SCALE_STD, shape)
    angles = _LOCAL_ANGLE_STD * rng.standard_normal(shape)
    factors = np.exp(log_scales + 1j * angles)
    return np.stack([factors.real, -factors.imag, factors.imag, factors.real], axis=-1).reshape(*shape, 2, 2)


def _shrink_instance_means(rows: Array, sample_count: int) -> Array:
    """Shift each instance's `sample_count` consecutive rows part of the way towards the overall mean.

    All samples of an instance have the same annotation error. At full weight, the differences between
    instances would train the regression to reproduce each of those errors.
    """
    groups = rows.reshape(-1, sample_count, rows.shape[1])
    means = groups.mean(axis=1, keepdims=True)
    return (groups - _INSTANCE_MEAN_SHRINKAGE * (means - means.mean(axis=0))).reshape(rows.shape)
