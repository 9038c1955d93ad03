"""Training of the boundary network from annotated outlines."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from shapefinder.core.features.convolution import apply_box_blur
from shapefinder.core.features.crop import AlignedCrop
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.network import Network, compute_network_inputs
from shapefinder.core.geometry.boxes import Box, compute_box_iou, get_box_corners
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.morphometrics.pose_prior import PosePrior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel, rescale_progress
from shapefinder.core.training.data.instances import TrainingImage, list_instances
from shapefinder.core.training.data.masks import compute_boundary_band
from shapefinder.core.training.data.photometric import jitter_colour
from shapefinder.core.training.data.synthetic_images import composite_on_background
from shapefinder.core.training.solvers.optimizer import SampleGenerator, train_network

logger = logging.getLogger(__name__)

_INPUT_CHANNEL_COUNT = 4
# The foreground probability, then the boundary probability.
_OUTPUT_CHANNEL_COUNT = 2

# Validation holds out every third fully outlined image for the first part of the steps.
_VALIDATION_SLICE = slice(1, None, 3)
_MAX_VALIDATION_IMAGES = 20
_VALIDATION_STEP_FRACTION = 0.3
_MIN_VALIDATION_IOU = 0.8
_FOREGROUND_THRESHOLD = 0.5
# Pixels near the outline, where the blurred mask is between these thresholds, do not count towards the IoU.
_VALIDATION_BLUR_SIZE = 3
_MAX_BACKGROUND_COVERAGE = 0.05
_MIN_FOREGROUND_COVERAGE = 0.95

# Crop sampling. Translation is in object lengths, and angles in degrees.
_CROP_SIZE = 96
_CROP_SHAPE = (_CROP_SIZE, _CROP_SIZE)
_CROP_TRANSLATION_STD = 0.12
_CROP_LOG_SCALE_RANGE = (-0.35, 0.35)
_CROP_ANGLE_STD = 12
_UNIFORM_ANGLE_PROBABILITY = 0.15
_UNIFORM_POSITION_PROBABILITY = 0.3
_BACKGROUND_REPLACEMENT_PROBABILITY = 0.2

# In an image that is not fully annotated, the loss covers only the masks, dilated by a thresholded blur.
_DILATION_BLUR_SIZE = 9
_DILATION_THRESHOLD = 0.01
_EXTRA_BOUNDARY_WEIGHT = 2


def train_boundary_network(
    images: Sequence[TrainingImage],
    initial_network: Network | None,
    step_count: int,
    is_slender: bool,
    rng: np.random.Generator,
) -> Work[tuple[Network, bool]]:
    """Train a network that predicts each pixel's foreground and boundary probabilities.

    On a few varied photos the network overfits, and the generic boundary map is better. So a new network is
    first trained without some images, and training continues only if it segments those well.

    Parameters
    ----------
    images : sequence of TrainingImage
        At least one has an outlined instance.
    initial_network : Network or None
        A network to fine-tune, without validation.
    step_count : int
        The total number of optimiser steps.
    is_slender : bool
        Skips validation: the generic map hardly separates the two edges of a slender object.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    network : Network
        The trained network; only partly trained if validation failed.
    is_accepted : bool
        False if validation failed, so that the generic boundary map should be used.
    """
    outlined_images = [
        image
        for image in images
        if image.instances and all(instance.specimen.outline is not None for instance in image.instances)
    ]
    validation_images = outlined_images[_VALIDATION_SLICE][:_MAX_VALIDATION_IMAGES]
    network = initial_network or Network.initialize(_INPUT_CHANNEL_COUNT, _OUTPUT_CHANNEL_COUNT, rng)
    if initial_network:
        logger.info("Boundary network: accepted without validation, because it is fine-tuned")
    elif is_slender:
        logger.info("Boundary network: accepted without validation, because the objects are slender")
    elif not validation_images:
        logger.info("Boundary network: accepted without validation, because no image can be held out")
    else:
        initial_step_count = round(_VALIDATION_STEP_FRACTION * step_count) or 1
        generate_sample = _create_sample_generator([im for im in images if im not in validation_images])
        training = train_network(network, generate_sample, initial_step_count, rng)
        network = yield from rescale_progress(training, 0, _VALIDATION_STEP_FRACTION)
        ious = yield from map_in_parallel(partial(_compute_foreground_iou, network), validation_images)
        mean_iou = float(np.mean(ious))
        is_accepted = mean_iou >= _MIN_VALIDATION_IOU
        logger.info(
            "Boundary network: %s, with a mean validation IoU of %.3f (minimum %.2f, held-out images: %d)",
            "accepted" if is_accepted else "rejected in favour of the generic boundary map",
            mean_iou,
            _MIN_VALIDATION_IOU,
            len(validation_images),
        )
        if not is_accepted:
            return network, False
        step_count = max(step_count - initial_step_count, 1)
    training = train_network(network, _create_sample_generator(images), step_count, rng)
    return (yield from rescale_progress(training, _VALIDATION_STEP_FRACTION, 1)), True


def _compute_foreground_iou(network: Network, image: TrainingImage) -> float:
    """Return the IoU of the predicted and annotated foreground, over labelled pixels away from outlines."""
    features = FeaturePyramid(image.features.pyramid, image.features.reference_length, network)
    octave = int(features.select_octave(image.instances[0].pose.size))
    level = features.get_boundary_maps(octave).levels[0]
    predicted = level.to_planes()[0] > _FOREGROUND_THRESHOLD
    crop = AlignedCrop(Pose(0, 0, level.step), 1.0, level.to_image(np.zeros(2)) / level.step, predicted.shape)
    masks = [crop.rasterize(np.asarray(instance.specimen.outline)) for instance in image.instances]
    coverage = apply_box_blur(np.max(masks, axis=0), _VALIDATION_BLUR_SIZE)
    foreground = coverage > _MIN_FOREGROUND_COVERAGE
    background = (coverage < _MAX_BACKGROUND_COVERAGE) & image.is_complete
    return float((predicted & foreground).sum() / max((foreground | (predicted & background)).sum(), 1))


def _create_sample_generator(images: Sequence[TrainingImage]) -> SampleGenerator:
    """Return a generator of augmented crops, mostly centred near an outline."""
    outlined_instances = [
        (image, instance)
        for image in images
        for instance in image.instances
        if instance.specimen.outline is not None
    ]
    complete_images = [image for image in images if image.is_complete]
    backgrounds = [image for image in images if image.is_synthetic_background]
    instances = list_instances(images)
    pose_prior = PosePrior.from_poses([instance.pose for instance in instances])
    reference_length = instances[0].features.reference_length

    def generate_sample(rng: np.random.Generator) -> tuple[Array, Array, Array]:
        image, instance = outlined_instances[rng.integers(len(outlined_instances))]
        size = instance.pose.size
        centre = rng.choice(instance.points) + rng.normal(0, _CROP_TRANSLATION_STD * size, 2)
        if complete_images and rng.random() < _UNIFORM_POSITION_PROBABILITY:
            image = complete_images[rng.integers(len(complete_images))]
            centre = rng.random(2) * image.features.pyramid.shape
        step = max(size / reference_length, 1) * np.exp(rng.uniform(*_CROP_LOG_SCALE_RANGE))
        if pose_prior.has_uniform_angle or rng.random() < _UNIFORM_ANGLE_PROBABILITY:
            angle = rng.uniform(-180, 180)
        else:
            angle = rng.normal(0, _CROP_ANGLE_STD)
        pose = Pose.from_centre(centre, step, angle, bool(rng.integers(2)))
        crop = AlignedCrop(pose, 1.0, np.full(2, (1 - _CROP_SIZE) / 2), _CROP_SHAPE)
        enclosing_box = (*(centre - _CROP_SIZE * step), *(centre + _CROP_SIZE * step))
        targets, loss_weights = _rasterize_targets(image, crop, enclosing_box)

        foreground = targets[0]
        planes = jitter_colour(crop.extract_planes(image.features.pyramid), foreground, rng)
        if backgrounds and rng.random() < _BACKGROUND_REPLACEMENT_PROBABILITY:
            planes = composite_on_background(planes, foreground, backgrounds, rng)
        return compute_network_inputs(planes), targets, loss_weights

    return generate_sample


def _rasterize_targets(image: TrainingImage, crop: AlignedCrop, enclosing_box: Box) -> tuple[Array, Array]:
    """Return a crop's (2, rows, columns) targets and loss weights. Unlabelled pixels have weight 0."""
    targets = np.zeros((_OUTPUT_CHANNEL_COUNT, *_CROP_SHAPE), np.float32)
    unlabelled_specimens = list(image.ignored)
    for specimen in (instance.specimen for instance in image.instances):
        if not compute_box_iou(specimen.bounds, enclosing_box):
            continue
        if specimen.outline is None:
            unlabelled_specimens.append(specimen)
        else:
            mask = crop.rasterize(specimen.outline)
            targets = np.maximum(targets, [mask, compute_boundary_band(mask)])
    foreground, boundary = targets

    if image.is_complete:
        pixel_weights = np.ones(_CROP_SHAPE, np.float32)
    else:
        is_near_foreground = apply_box_blur(foreground, _DILATION_BLUR_SIZE) > _DILATION_THRESHOLD
        pixel_weights = is_near_foreground.astype(np.float32)
    for specimen in unlabelled_specimens:
        pixel_weights *= 1 - crop.rasterize(get_box_corners(specimen.bounds))
    class_weights = np.stack([np.ones_like(pixel_weights), 1 + _EXTRA_BOUNDARY_WEIGHT * boundary])
    return targets, pixel_weights * class_weights
