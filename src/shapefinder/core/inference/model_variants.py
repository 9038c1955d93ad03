"""Copies of a model that search other sizes or angles. They share all trained weights with it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shapefinder.core.models.detector import CategoryDetector
from shapefinder.core.models.model import Model
from shapefinder.core.morphometrics.pose_prior import PosePrior


def rescale_model(model: Model, factor: float) -> Model:
    """Return the model that training images enlarged by `factor` would have given."""
    return replace(model, detectors=tuple(_rescale_detector(item, factor) for item in model.detectors))


def remove_angle_prior(model: Model) -> Model:
    """Return a model that searches all angles, and whose trees penalize none."""
    detectors = (
        _map_pose_priors(detector, lambda prior: replace(prior, ignores_angles=True))
        for detector in model.detectors
    )
    return replace(model, detectors=tuple(detectors))


def remove_token_refiners(model: Model) -> Model:
    """Return a model that gives the same scores without a pass of the backbone for each detection."""
    # The error model of a detector with a token refiner reads that refiner's signals.
    detectors = (
        replace(detector, token_refiner=None, error_model=None) if detector.token_refiner else detector
        for detector in model.detectors
    )
    return replace(model, detectors=tuple(detectors))


def _rescale_detector(detector: CategoryDetector, factor: float) -> CategoryDetector:
    components = tuple(
        replace(component, size_range=(factor * component.size_range[0], factor * component.size_range[1]))
        for component in detector.components
    )
    segmenter, classifier = detector.segmenter, detector.part_classifier
    if segmenter:
        # The second statistic is the log of the area in pixels; the first row holds the means.
        offsets = np.array([[0, 2 * np.log(factor), 0], [0, 0, 0]])
        segmenter = replace(segmenter, outline_statistics=segmenter.outline_statistics + offsets)
    if classifier:
        layout = replace(classifier.layout, max_step=max(factor * classifier.layout.max_step, 1))
        classifier = replace(classifier, layout=layout)
    # Objects shorter than the reference length were seen at their own length, and must be so again.
    median_size = float(np.median(detector.shape.pose_prior.sizes))
    detector = replace(
        detector,
        reference_length=min(detector.reference_length, max(median_size, 1)),
        components=components,
        segmenter=segmenter,
        part_classifier=classifier,
    )
    return _map_pose_priors(detector, lambda prior: replace(prior, sizes=factor * prior.sizes))


def _map_pose_priors(
    detector: CategoryDetector, transform: Callable[[PosePrior], PosePrior]
) -> CategoryDetector:
    shape_prior = detector.shape.shape_prior
    if shape_prior:
        shape_prior = replace(shape_prior, pose_prior=transform(shape_prior.pose_prior))
    shape = replace(detector.shape, pose_prior=transform(detector.shape.pose_prior), shape_prior=shape_prior)
    return replace(detector, shape=shape)
