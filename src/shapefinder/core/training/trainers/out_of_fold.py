"""Predictions on each instance by the components trained without its fold.

They are the training data of the quality regressors, the segmenter, the calibration and the refiner.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from scipy.special import expit

from shapefinder.core.data.parameters import Parameters, Search
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.geometry.boxes import BOX_MATCH_IOU, Box, compute_box_iou
from shapefinder.core.geometry.pose import compute_angle_difference
from shapefinder.core.inference.candidates import (
    Candidates,
    compute_search_ranges,
    fit_shapes,
    score_windows,
    search_all_windows,
    select_candidates,
    select_top_windows,
)
from shapefinder.core.models.detector import MixtureComponent
from shapefinder.core.models.score_features import ScoreCalibration
from shapefinder.core.models.shape_description import ShapeDescription
from shapefinder.core.models.windows import Windows
from shapefinder.core.morphometrics.point_layout import PointLayout
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel
from shapefinder.core.training.data.instances import (
    MIN_MATCH_QUALITY,
    TrainingImage,
    TrainingInstance,
    jitter_pose,
)
from shapefinder.core.training.data.training_set import TrainingSet

NO_MATCH = -1
"""The instance index of a candidate that matches no instance."""

_PERTURBED_FIT_COUNT = 400
_MIN_PERTURBED_FITS_PER_INSTANCE = 3
# Perturbations range from 1 to this multiple of the search's own pose error.
_MAX_JITTER_FACTOR = 4
# One in this many perturbed fits starts from a random component.
_RANDOM_COMPONENT_PERIOD = 3
_MAX_SEARCHED_OUTLINE_COPIES = 60
_WINDOWS_PER_COPY = 4
_MIN_QUALITY_TO_SEGMENT = 0.2
# `propose_out_of_fold` searches about this many angles, summed over the images.
_EXHAUSTIVE_ANGLE_BUDGET = 150

FoldComponents = Sequence[Sequence[MixtureComponent]]
"""For each fold, the mixture components that were trained without it."""


@dataclass(frozen=True, eq=False)
class OutOfFoldPrediction:
    """The candidates of one image, with their ground truth.

    Attributes
    ----------
    features : FeaturePyramid
    instances : sequence of TrainingInstance
        The image's annotated objects.
    candidates : Candidates
    folds : (candidate_count,) ndarray of int
        The fold whose components produced each candidate.
    true_quality : (candidate_count,) ndarray
        Each fit's quality, from 0 to 1, against the instance that it fits best.
    nearest_indices : (candidate_count,) ndarray of int
        The index of that instance; `NO_MATCH` where the quality is 0.
    match_indices : (candidate_count,) ndarray of int
        The same for a true positive, and `NO_MATCH` for any other candidate.
    is_labelled : (candidate_count,) ndarray of bool
        Whether the ground truth is known, which it is not in the unannotated parts of an image.
    """

    features: FeaturePyramid
    instances: Sequence[TrainingInstance]
    candidates: Candidates
    folds: Array
    true_quality: Array
    nearest_indices: Array
    match_indices: Array
    is_labelled: Array


def propose_out_of_fold(
    shape: ShapeDescription,
    fold_components: FoldComponents,
    training_set: TrainingSet,
    parameters: Parameters,
) -> Work[list[Windows]]:
    """Return the best windows of an exhaustive search in each of `training_set.images`.

    To bound the time, an image is searched only at the angles nearest to its instances', and at the angles
    nearest to the mean, where the angle penalty lets most false positives arise.
    """
    search_ranges = compute_search_ranges(training_set.component_size_ranges, shape.pose_prior, Search())
    angles = search_ranges[0].angles
    order = np.argsort(abs(compute_angle_difference(shape.pose_prior.mean_angle, angles)), kind="stable")
    common_indices = order[: ceil(_EXHAUSTIVE_ANGLE_BUDGET / len(training_set.images))].tolist()

    def search_image(image: TrainingImage) -> Windows:
        instance_indices = [
            abs(compute_angle_difference(instance.pose.angle, angles)).argmin()
            for instance in image.instances
        ]
        image_angles = angles[np.unique(common_indices + instance_indices)]
        image_ranges = [replace(search_range, angles=image_angles) for search_range in search_ranges]
        components = fold_components[image.instances[0].fold if image.instances else image.fold]
        windows = search_all_windows(
            shape, components, image_ranges, image.features, parameters.scales_per_octave
        )
        return windows[select_top_windows(windows)]

    return (yield from map_in_parallel(search_image, training_set.images))


def predict_out_of_fold(
    shape: ShapeDescription,
    fold_components: FoldComponents,
    training_set: TrainingSet,
    proposals: Sequence[Windows],
    rng: np.random.Generator,
) -> Work[tuple[list[OutOfFoldPrediction], list[OutOfFoldPrediction]]]:
    """Search the training images, and fit each instance from perturbed poses.

    Parameters
    ----------
    shape : ShapeDescription
    fold_components : sequence of sequence of MixtureComponent
        For each fold, the components trained without it.
    training_set : TrainingSet
    proposals : sequence of Windows
        The proposed windows of each of `training_set.images`.
    rng : numpy.random.Generator

    Returns
    -------
    searches : list of OutOfFoldPrediction
        One for each image, and for some of the augmented copies.
    perturbed : list of OutOfFoldPrediction
        One for each instance; see `fit_from_perturbed_poses`.
    """
    image_jobs = list(zip(training_set.images, proposals, strict=True))
    searches = yield from map_in_parallel(
        lambda job: _search_image(shape, fold_components, *job), image_jobs, report_progress=True
    )

    def search_copy(job: tuple[TrainingInstance, np.random.Generator]) -> OutOfFoldPrediction:
        copy, copy_rng = job
        image = TrainingImage(copy.features, (copy,), copy.fold, is_complete=False)
        poses = [jitter_pose(copy.pose, copy_rng) for _ in range(_WINDOWS_PER_COPY)]
        return _search_image(shape, fold_components, image, Windows.from_poses(poses, copy.component_index))

    # The networks have no folds and overfit the originals. Copies show how an unseen object scores.
    has_outlines = shape.point_layout.outline_point_count > 0
    max_copy_count = _MAX_SEARCHED_OUTLINE_COPIES if has_outlines else len(shape.pose_prior.sizes)
    copies = [instance for instance in training_set.instances if not instance.is_original][:max_copy_count]
    searches += yield from map_in_parallel(
        search_copy, list(zip(copies, rng.spawn(len(copies)), strict=True))
    )
    return searches, (
        yield from fit_from_perturbed_poses(shape, fold_components, training_set.instances, rng)
    )


def fit_from_perturbed_poses(
    shape: ShapeDescription,
    fold_components: FoldComponents,
    instances: Sequence[TrainingInstance],
    rng: np.random.Generator,
) -> Work[list[OutOfFoldPrediction]]:
    """Fit each instance from poses with small to large errors, which gives fits of every quality.

    Parameters
    ----------
    shape : ShapeDescription
    fold_components : sequence of sequence of MixtureComponent
        For each fold, the components trained without it.
    instances : sequence of TrainingInstance
    rng : numpy.random.Generator

    Returns
    -------
    list of OutOfFoldPrediction
        One for each instance. The windows are not scored.
    """
    fit_count = max(_MIN_PERTURBED_FITS_PER_INSTANCE, _PERTURBED_FIT_COUNT // len(instances))
    component_count = len(fold_components[0])

    def fit_instance(job: tuple[TrainingInstance, np.random.Generator]) -> OutOfFoldPrediction:
        instance, instance_rng = job
        factors = np.linspace(1, _MAX_JITTER_FACTOR, fit_count)
        poses = [jitter_pose(instance.pose, instance_rng, factor) for factor in factors]
        component_indices = np.full(fit_count, instance.component_index)
        for index in range(1, fit_count, _RANDOM_COMPONENT_PERIOD):
            component_indices[index] = instance_rng.integers(component_count)
        windows, folds = Windows.from_poses(poses, component_indices), np.full(fit_count, instance.fold)
        return _fit_and_match(shape, fold_components, instance.features, [instance], windows, folds)

    jobs = list(zip(instances, rng.spawn(len(instances)), strict=True))
    return (yield from map_in_parallel(fit_instance, jobs))


def collect_outline_fits(
    layout: PointLayout, predictions: Sequence[OutOfFoldPrediction], instances: Sequence[TrainingInstance]
) -> list[tuple[TrainingInstance, Array]]:
    """Return the training inputs of the segmenter: outlined instances with initial outlines.

    Parameters
    ----------
    layout : PointLayout
    predictions : sequence of OutOfFoldPrediction
        Each fit that lies mostly on an outlined instance gives an initial outline.
    instances : sequence of TrainingInstance
        Each outlined one also gives the initial outline through its annotated points.

    Returns
    -------
    list of (TrainingInstance, (n, 2) ndarray)
    """
    fits = [(instance, instance.points) for instance in instances]
    for prediction in predictions:
        for index in np.flatnonzero(prediction.true_quality > _MIN_QUALITY_TO_SEGMENT):
            instance = prediction.instances[prediction.nearest_indices[index]]
            fits.append((instance, prediction.candidates.points[index]))
    return [
        (instance, layout.compute_region(points))
        for instance, points in fits
        if instance.specimen.outline is not None
    ]


def collect_detected_fits(
    shape: ShapeDescription, calibration: ScoreCalibration, searches: Sequence[OutOfFoldPrediction]
) -> dict[TrainingInstance, Array]:
    """Return, for each detected instance, the (point_count, 2) fit that detection would refine."""
    fits = {}
    for search in searches:
        # The best candidate comes last, so it overwrites the others.
        for index in reversed(select_candidates(shape, search.candidates, calibration.candidate_weights)):
            if (match_index := search.match_indices[index]) != NO_MATCH:
                fits[search.instances[match_index]] = search.candidates.average_agreeing_fits(index)
    return fits


def count_detected_instances(
    shape: ShapeDescription, calibration: ScoreCalibration, searches: Sequence[OutOfFoldPrediction]
) -> int:
    """Return how many original instances a candidate matches that reaches the default minimum score."""
    detected, weights = set(), calibration.candidate_weights
    for search in searches:
        scores = expit(search.candidates.score_features @ weights)
        for index in select_candidates(shape, search.candidates, weights):
            if search.match_indices[index] != NO_MATCH and scores[index] >= Search().min_score:
                detected.add(search.instances[search.match_indices[index]])
    return sum(instance.is_original for instance in detected)


def _search_image(
    shape: ShapeDescription, fold_components: FoldComponents, image: TrainingImage, proposals: Windows
) -> OutOfFoldPrediction:
    """Score and fit each window with the components that were not trained on its nearest instance."""
    folds, scores = image.assign_folds(proposals), np.empty(len(proposals))
    for fold in np.unique(folds):
        in_fold = folds == fold
        scores[in_fold] = score_windows(
            shape, fold_components[fold], image.features, proposals[in_fold]
        ).scores
    windows = proposals.with_scores(scores)
    kept = select_top_windows(windows)
    prediction = _fit_and_match(
        shape, fold_components, image.features, image.instances, windows[kept], folds[kept]
    )
    boxes = shape.compute_boxes(prediction.candidates.points, prediction.candidates.windows.mirrored)
    return replace(prediction, is_labelled=(prediction.match_indices != NO_MATCH) | image.is_labelled(boxes))


def _fit_and_match(
    shape: ShapeDescription,
    fold_components: FoldComponents,
    features: FeaturePyramid,
    instances: Sequence[TrainingInstance],
    windows: Windows,
    folds: Array,
) -> OutOfFoldPrediction:
    """Fit a shape in each window with its fold's components, and compare it with each instance."""
    points = np.empty((len(windows), *shape.template.shape))
    for fold in np.unique(folds):
        in_fold = folds == fold
        points[in_fold] = fit_shapes(shape, fold_components[fold], features, windows[in_fold]).points
    boxes = shape.compute_boxes(points, windows.mirrored)

    # Row 0 represents the background, so that an image without instances needs no special case.
    qualities, box_ious = np.zeros((2, 1 + len(instances), len(windows)))
    for row, instance in enumerate(instances, start=1):
        qualities[row] = instance.compute_fit_quality(shape.point_layout, points, boxes)
        box_ious[row] = compute_box_iou(boxes, _get_expected_box(shape, instance))
    best_rows, best_qualities = qualities.argmax(axis=0), qualities.max(axis=0)
    best_ious = box_ious[best_rows, np.arange(len(windows))]
    is_match = (best_qualities > MIN_MATCH_QUALITY) & (best_ious >= BOX_MATCH_IOU)
    return OutOfFoldPrediction(
        features=features,
        instances=instances,
        candidates=Candidates(windows, points, quality=np.zeros(len(windows))),
        folds=folds,
        true_quality=best_qualities,
        nearest_indices=best_rows - 1,
        match_indices=np.where(is_match, best_rows - 1, NO_MATCH),
        is_labelled=np.ones(len(windows), bool),
    )


def _get_expected_box(shape: ShapeDescription, instance: TrainingInstance) -> Box | Array:
    """Return an instance's box. A warped copy of landmarks has none, so it gets a fit's margins."""
    if instance.is_original or instance.is_box_only or instance.specimen.outline is not None:
        return instance.specimen.bounds
    return shape.compute_boxes(instance.points[None], np.array([instance.pose.mirrored]))[0]
