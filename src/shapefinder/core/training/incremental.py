"""Retraining after a few corrections: a detector that makes no error keeps its trees and cascades."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.data.parameters import Parameters, Search
from shapefinder.core.geometry.overlap import suppress_non_maxima
from shapefinder.core.inference.coarse_detection import CoarseDetection, detect_category
from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.refiner import LandmarkRefiner
from shapefinder.core.models.shape_description import ShapeDescription
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import StageSchedule, Work, map_in_parallel
from shapefinder.core.training import stages
from shapefinder.core.training.data.alignment import Alignment, Placement
from shapefinder.core.training.data.augmentation import augment_instances, compute_max_bend
from shapefinder.core.training.data.instances import (
    FOLD_COUNT,
    MIN_MATCH_QUALITY,
    TrainingImage,
    TrainingInstance,
)
from shapefinder.core.training.solvers.optimizer import count_fine_tuning_steps
from shapefinder.core.training.trainers.cascade import train_refiner
from shapefinder.core.training.trainers.landmarks import build_landmark_stages
from shapefinder.core.training.trainers.out_of_fold import collect_outline_fits, fit_from_perturbed_poses
from shapefinder.core.training.trainers.segmenter import train_segmenter_network

logger = logging.getLogger(__name__)

# With more than this multiple of its original training specimens, a detector is trained anew.
_MAX_GROWTH_FACTOR = 1.5
# A refiner's error on its own training specimens should be below its out-of-fold error. Beyond this
# multiple of that error, a point counts as misplaced.
_MAX_ERROR_FACTOR = 1.5

InstanceFit = tuple[TrainingInstance, Array]
"""An instance, with a detector's (point_count, 2) coarse fit of it."""


def can_reuse_detector(detector: CategoryDetector, alignment: Alignment) -> bool:
    """Return whether the specimens are of the same kind, and about as many, as `detector` was trained on."""
    shape = detector.shape
    specimen_count, previous_count = len(alignment.placements), len(shape.pose_prior.sizes)
    if shape.point_layout != alignment.point_layout:
        reason = f"the points changed from {shape.point_layout} to {alignment.point_layout}"
    elif not (detector.segmenter if shape.point_layout.outline_point_count else detector.refiner):
        reason = "it has no segmenter or refiner that could learn from corrected shapes"
    elif detector.needs_backbone:
        reason = "its pretrained-feature heads gain from every new example"
    elif not np.array_equal(shape.mirror_order, alignment.mirror_order):
        reason = "the left and right landmark pairs changed"
    elif not 1 <= specimen_count / previous_count <= _MAX_GROWTH_FACTOR:
        reason = f"the number of specimens changed from {previous_count} to {specimen_count}"
    else:
        return True
    _log_rejection(detector, reason)
    return False


def validate_previous_detector(
    detector: CategoryDetector, images: Sequence[TrainingImage], parameters: Parameters
) -> Work[list[InstanceFit] | None]:
    """Run a detector on the training images, and match its detections to the instances.

    Parameters
    ----------
    detector : CategoryDetector
    images : sequence of TrainingImage
        With the boundary network of `detector`.
    parameters : Parameters

    Returns
    -------
    list of (TrainingInstance, ndarray) or None
        Each instance, aligned to the detector's template, with its coarse fit. None if there is a false
        negative or a false positive, or if a point is now annotated at another anatomical location.
    """
    image_fits = yield from map_in_parallel(
        lambda image: _match_detections(detector, image, parameters), images, report_progress=True
    )
    if error_count := image_fits.count(None):
        _log_rejection(detector, f"it has a false negative or positive in {error_count} of the images")
        return None
    fits = [fit for matched in image_fits for fit in matched or ()]
    if detector.refiner and (
        moved := (yield from _find_moved_points(detector.shape, detector.refiner, fits))
    ):
        _log_rejection(detector, f"the points with indices {moved} moved on most specimens")
        return None
    return fits


def update_detector(
    detector: CategoryDetector,
    fits: Sequence[InstanceFit],
    images: Sequence[TrainingImage],
    alignment: Alignment,
    parameters: Parameters,
    rng: np.random.Generator,
) -> Work[CategoryDetector]:
    """Fine-tune a detector's segmenter and refiner, and keep its other stages.

    Parameters
    ----------
    detector : CategoryDetector
    fits : sequence of (TrainingInstance, ndarray)
        As `validate_previous_detector` returns them.
    images : sequence of TrainingImage
    alignment : Alignment
        Of the current specimens. Its shape prior replaces that of a detector with a refiner.
    parameters : Parameters
    rng : numpy.random.Generator

    Returns
    -------
    CategoryDetector
    """
    shape, segmenter, refiner = detector.shape, detector.segmenter, detector.refiner
    layout, template = shape.point_layout, shape.template
    fits = [(instance, points) for instance, points in fits if instance.known_mask.any()]
    originals = [instance for instance, _ in fits]
    step_count = count_fine_tuning_steps(parameters.pixel_steps)
    run_stage = StageSchedule(
        {
            stages.AUGMENTATION: 1,
            stages.SEGMENTER: 0.02 * step_count * bool(segmenter),
            stages.REFINER: 1.5 * bool(refiner),
        }
    )
    instances = originals
    if parameters.augment:
        max_bend = compute_max_bend(originals, layout.compute_region(template))
        augmentation = augment_instances(originals, template, max_bend, images, rng)
        instances = originals + (yield from run_stage(stages.AUGMENTATION, augmentation))
    if segmenter:
        predictions = yield from fit_from_perturbed_poses(
            shape, [detector.components] * FOLD_COUNT, instances, rng
        )
        outline_fits = collect_outline_fits(layout, predictions, originals)
        segmenter_training = train_segmenter_network(
            outline_fits, segmenter.resolution, images, segmenter.network, step_count, rng
        )
        segmenter = replace(segmenter, network=(yield from run_stage(stages.SEGMENTER, segmenter_training)))
    if refiner:
        coarse_fits = np.array([points for _, points in fits])
        refiner_training = train_refiner(instances, template, layout, coarse_fits, rng, refiner)
        updated = build_landmark_stages(
            shape, originals, (yield from run_stage(stages.REFINER, refiner_training))
        )
        report = replace(detector.report, landmark_error=updated.expected_error) if detector.report else None
        detector = replace(detector, refiner=updated.refiner, error_model=updated.error_model, report=report)
        shape = replace(shape, shape_prior=alignment.shape_prior)
    return replace(detector, shape=shape, segmenter=segmenter)


def _log_rejection(detector: CategoryDetector, reason: str) -> None:
    logger.info("Not reusing the previous detector of %r: %s", detector.category, reason)


def _match_detections(
    detector: CategoryDetector, image: TrainingImage, parameters: Parameters
) -> list[InstanceFit] | None:
    """Return the fit of each instance of `image`, or None if the detections do not match one to one."""
    shape, layout = detector.shape, detector.shape.point_layout
    detections = detect_category(detector, image.features, parameters, Search())
    regions = [
        layout.compute_region(detection.points) if detection.outline is None else detection.outline
        for detection in detections
    ]
    scores = np.array([detection.score for detection in detections])
    detections = [detections[index] for index in suppress_non_maxima(regions, scores)]
    if not detections:
        return None if image.instances else []
    points = np.array([detection.points for detection in detections])
    boxes = shape.compute_boxes(points, np.array([detection.window.mirrored for detection in detections]))
    qualities = np.reshape(
        [instance.compute_fit_quality(layout, points, boxes) for instance in image.instances],
        (-1, len(detections)),
    )
    matches = qualities.argmax(axis=1)
    has_false_negative = len(set(matches)) < len(matches) or (qualities.max(axis=1) < MIN_MATCH_QUALITY).any()
    has_false_positive = np.delete(image.is_labelled(boxes), matches).any()
    if has_false_negative or has_false_positive:
        return None
    return [
        (_align_to_detection(instance, detections[index], shape), detections[index].points)
        for instance, index in zip(image.instances, matches, strict=True)
    ]


def _align_to_detection(
    instance: TrainingInstance, detection: CoarseDetection, shape: ShapeDescription
) -> TrainingInstance:
    """Return `instance` with its annotated points, and the detection's mirror state and outline points."""
    annotated_count = shape.point_layout.annotated_point_count
    nearest = min(
        instance.placements,
        key=lambda placement: abs(placement.points - detection.points)[:annotated_count].sum(),
    )
    is_annotated = nearest.known_mask & (np.arange(len(detection.points)) < annotated_count)
    points = np.where(is_annotated[:, None], nearest.points, detection.points)
    pose = fit_pose(shape.template, points, detection.window.mirrored)
    placement = Placement(pose, points, nearest.known_mask)
    return replace(instance, placements=(placement,), component_index=detection.component_index)


def _find_moved_points(
    shape: ShapeDescription, refiner: LandmarkRefiner, fits: Sequence[InstanceFit]
) -> Work[list[int]]:
    """Return the indices of the annotated points that `refiner` misplaces on most instances."""

    def compute_errors(fit: InstanceFit) -> Array:
        instance, points = fit
        refined, _ = refiner.refine(instance.roi_features, shape.template, points, instance.pose.mirrored)
        return np.linalg.norm(refined - instance.points, axis=1) / instance.pose.size

    errors = np.array((yield from map_in_parallel(compute_errors, fits)))
    is_known = np.array([instance.known_mask for instance, _ in fits])
    is_misplaced = (errors > _MAX_ERROR_FACTOR * refiner.mean_errors) & is_known
    has_moved = is_misplaced.sum(axis=0) > is_known.sum(axis=0) / 2
    return np.flatnonzero(has_moved[: shape.point_layout.annotated_point_count]).tolist()
