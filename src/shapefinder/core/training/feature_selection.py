"""Choosing by out-of-fold error whether the detector reads the backbone's part maps."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.geometry.polygons import compute_area
from shapefinder.core.models.part_classifier import PartClassifier
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel, rescale_progress, run_in_thread
from shapefinder.core.training import stages
from shapefinder.core.training.backbone_source import BackboneSource
from shapefinder.core.training.data.components import compute_proposal_grid
from shapefinder.core.training.data.instances import FOLD_COUNT, TrainingImage, jitter_pose, list_instances
from shapefinder.core.training.data.training_set import TrainingSet, count_jitter_repeats
from shapefinder.core.training.solvers.ridge import fit_ridge
from shapefinder.core.training.trainers.part_classifier import select_token_layout, train_part_classifier

logger = logging.getLogger(__name__)

_NEGATIVE_COUNT = 500
_PROBE_REGULARIZATION = 3e-3
# Below this probe error, gradient cells already separate the objects from everything else.
_MIN_ERROR_FOR_PART_MAPS = 0.1
_MIN_RELATIVE_GAIN = 0.1
# Tokens do not resolve the parts of an object that covers fewer of them, such as a small worm.
_MIN_OBJECT_TOKEN_COUNT = 4


def select_part_maps(
    training_set: TrainingSet, backbone_mode: str, backbone_source: BackboneSource, rng: np.random.Generator
) -> Work[tuple[PartClassifier | None, Sequence[TrainingImage]]]:
    """Train the part classifier if a linear window classifier has less out-of-fold error with its maps.

    That probe takes under a second, where training the whole detector twice would double the time.

    Parameters
    ----------
    training_set : TrainingSet
        The original instances, without augmentation.
    backbone_mode : {'auto', 'on', 'off'}
    backbone_source : BackboneSource
    rng : numpy.random.Generator

    Returns
    -------
    classifier : PartClassifier or None
    images : sequence of TrainingImage
        With out-of-fold part maps if there is a classifier.
    """
    unchanged, probe_seed, error = (None, training_set.images), int(rng.integers(2**32)), np.inf
    if backbone_mode == "off":
        return unchanged
    if backbone_mode == "auto":
        if (token_count := _count_object_tokens(training_set)) < _MIN_OBJECT_TOKEN_COUNT:
            logger.info("No part maps: an object covers only %.1f tokens", token_count)
            return unchanged
        error = yield from _estimate_window_error(training_set, probe_seed)
        logger.info("Out-of-fold window error without part maps: %.3f", error)
        if error < _MIN_ERROR_FOR_PART_MAPS:
            return unchanged
    if (backbone := (yield from backbone_source.fetch())) is None:
        return unchanged

    training = train_part_classifier(backbone, training_set, rng)
    classifier, images = yield from rescale_progress(training, 0, 1, stages.PART_CLASSIFIER)
    if backbone_mode == "auto":
        with_maps = replace(training_set, images=images, instances=list_instances(images))
        error_with_maps = yield from _estimate_window_error(with_maps, probe_seed)
        logger.info("Out-of-fold window error with part maps: %.3f", error_with_maps)
        if error_with_maps > (1 - _MIN_RELATIVE_GAIN) * error:
            return unchanged
    return classifier, images


def _count_object_tokens(training_set: TrainingSet) -> float:
    """Return the median area of the instances, in tokens."""
    layout, counts = select_token_layout(training_set.instances), []
    for instance in training_set.instances:
        matrix, _ = layout.place(instance.features.pyramid.shape)
        counts.append(
            compute_area(training_set.point_layout.compute_region(instance.points)) / matrix[0, 0] ** 2
        )
    return float(np.median(counts))


def _estimate_window_error(training_set: TrainingSet, seed: int) -> Work[float]:
    """Return the out-of-fold squared hinge loss of a ridge classifier, relative to that of a constant.

    The windows depend only on `seed`, so two kinds of features are compared on the same windows.
    """
    rng, instances = np.random.default_rng(seed), training_set.instances
    grid, repeat_count = compute_proposal_grid(instances), count_jitter_repeats(instances)
    jobs = [
        (instance.features, [jitter_pose(instance.pose, rng, 0.5) for _ in range(repeat_count)])
        for instance in instances
    ]
    folds: list[Array] = [np.full(repeat_count, instance.fold) for instance in instances]
    negatives = training_set.sample_negatives(0, _NEGATIVE_COUNT, rng)
    for image, windows in zip(training_set.images, negatives, strict=True):
        if len(windows):
            jobs.append((image.features, windows.poses))
            folds.append(image.assign_folds(windows))
    # A boundary network has seen every fold, so its maps would make the error optimistic.
    jobs = [(replace(features, boundary_network=None), poses) for features, poses in jobs]
    cells = np.concatenate((yield from map_in_parallel(lambda job: grid.extract_features(*job), jobs)))
    inputs, sample_folds = cells.reshape(len(cells), -1), np.concatenate(folds)
    labels = np.arange(len(inputs)) < repeat_count * len(instances)
    weights = yield from run_in_thread(
        lambda: fit_ridge(inputs, labels[:, None], sample_folds, FOLD_COUNT, _PROBE_REGULARIZATION)[..., 0]
    )
    scores = (inputs @ weights[:, :-1].T + weights[:, -1])[np.arange(len(inputs)), sample_folds]
    return float(np.mean((np.clip(scores, 0, 1) - labels) ** 2) / labels.var())
