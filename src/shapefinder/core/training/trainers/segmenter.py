"""Training of the outline segmenter, whose network corrects an initial outline of one object."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapefinder.core.features.crop import CROP_MARGIN, AlignedCrop
from shapefinder.core.features.network import Network
from shapefinder.core.geometry.polygons import (
    compute_half_width,
    offset_polygon,
    orient_anticlockwise,
    resample_polyline,
)
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.models.segmenter import (
    SEGMENTER_INPUT_COUNT,
    compute_outline_statistics,
    compute_segmenter_inputs,
    extract_foreground_input,
)
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work
from shapefinder.core.training.data.instances import TrainingImage, TrainingInstance, jitter_pose
from shapefinder.core.training.data.masks import compute_boundary_band
from shapefinder.core.training.data.photometric import jitter_colour
from shapefinder.core.training.solvers.optimizer import train_network

# The resolution gives crops of this area, unless that would upsample the image too much.
_CROP_AREA_PIXELS = 16_000
_MAX_UPSAMPLING = 1.3
_MIN_RESOLUTION = 48

_POSE_JITTER_MAGNITUDE = 1.5

# The initial outline is a fit or the annotated outline. Truncated ones are a subset of the annotated ones.
_ANNOTATED_OUTLINE_PROBABILITY = 0.3
_TRUNCATION_PROBABILITY = 0.18
_ANNOTATED_OUTLINE_POINT_COUNT = 80
_TRUNCATION_QUANTILE_RANGE = (0.55, 0.9)
_OUTLINE_OFFSET_STD_PIXELS = 1.2
# Smooth noise on the initial outline, in object lengths.
_OUTLINE_NOISE_STD = 0.01
_OUTLINE_NOISE_KNOT_COUNT = 12

# A neighbour is pasted into more crops the larger the fraction of instances in crowded images.
_BASE_NEIGHBOUR_PROBABILITY = 0.1
_CROWDED_NEIGHBOUR_PROBABILITY = 0.4
_MIN_CROWDED_INSTANCE_COUNT = 3
_SELF_NEIGHBOUR_PROBABILITY = 0.5
_NEIGHBOUR_BEHIND_PROBABILITY = 0.5
_MAX_OCCLUDED_FRACTION = 0.35
_MIN_MEAN_INTENSITY = 1e-3
# The neighbour's pose. The gap is in object widths, shifts in object lengths, and the angle in degrees.
_PARALLEL_GAP_RANGE = (0.8, 1.6)
_PARALLEL_ANGLE_STD = 4
_LENGTHWISE_SHIFT_STD = 0.25
_CROSSWISE_SHIFT_STD = 0.1

_STATISTIC_STD_OFFSET = 0.08


def select_segmenter_resolution(shapes: Array, median_size: float) -> float:
    """Choose the resolution of the segmenter's crops.

    Parameters
    ----------
    shapes : (instance_count, point_count, 2) ndarray
        The instances in template coordinates.
    median_size : float
        Their median length in image pixels.

    Returns
    -------
    float
        Crop pixels per object length.
    """
    crop_area = np.median((np.ptp(shapes, axis=1) + 2 * CROP_MARGIN).prod(axis=1))
    max_resolution = max(_MAX_UPSAMPLING * median_size, _MIN_RESOLUTION)
    return float(min(np.sqrt(_CROP_AREA_PIXELS / crop_area), max_resolution))


def train_segmenter_network(
    fits: Sequence[tuple[TrainingInstance, Array]],
    resolution: float,
    images: Sequence[TrainingImage],
    initial_network: Network | None,
    step_count: int,
    rng: np.random.Generator,
) -> Work[Network]:
    """Train a network to predict an object's mask from a shape fit, or from its own previous output.

    Parameters
    ----------
    fits : sequence of (TrainingInstance, (vertex_count, 2) ndarray)
        Outlined instances, each with an out-of-fold initial outline in image pixels.
    resolution : float
        Crop pixels per object length.
    images : sequence of TrainingImage
        The more instances they have each, the more crops get a neighbouring object pasted in.
    initial_network : Network or None
        A previous segmenter's network, or the boundary network, to fine-tune.
    step_count : int
        The number of optimiser steps.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    Network
        With one output, the foreground probability.
    """
    instance_counts = np.array([len(image.instances) for image in images])
    crowded_count = instance_counts[instance_counts >= _MIN_CROWDED_INSTANCE_COUNT].sum()
    neighbour_probability = (
        _BASE_NEIGHBOUR_PROBABILITY + _CROWDED_NEIGHBOUR_PROBABILITY * crowded_count / instance_counts.sum()
    )

    def generate_sample(rng: np.random.Generator) -> tuple[Array, Array, Array]:
        instance, fitted_outline = fits[int(rng.integers(len(fits)))]
        initial_outline, pose = _sample_initial_outline(instance, fitted_outline, resolution, rng)
        crop = AlignedCrop.from_outline(initial_outline, pose, resolution)
        mask = crop.rasterize(np.asarray(instance.specimen.outline))
        planes = crop.extract_planes(instance.features.pyramid)
        neighbour_foreground = None
        if rng.random() < neighbour_probability:
            is_self = rng.random() < _SELF_NEIGHBOUR_PROBABILITY
            neighbour = instance if is_self else fits[int(rng.integers(len(fits)))][0]
            if neighbour is instance:
                neighbour_pose = _sample_parallel_pose(neighbour, pose, rng)
            else:
                neighbour_pose = _sample_crossing_pose(neighbour, rng)
            neighbour_crop = replace(crop, pose=neighbour_pose)
            pasted = _paste_neighbour(planes, mask, neighbour, neighbour_crop, rng)
            if pasted is not planes and neighbour.features.part_maps:
                neighbour_foreground = extract_foreground_input(neighbour_crop, neighbour.features.part_maps)
            planes = pasted
        planes = jitter_colour(planes, mask, rng)
        inputs = compute_segmenter_inputs(
            crop, planes, crop.rasterize(initial_outline), instance.features.part_maps
        )
        if neighbour_foreground is not None:
            # Part maps respond to a real neighbour too. Otherwise the network learns to copy them.
            inputs[-1] = np.maximum(inputs[-1], neighbour_foreground)
        return inputs, mask, 1 + compute_boundary_band(mask)

    network = Network.initialize(SEGMENTER_INPUT_COUNT + bool(images[0].features.part_maps), 1, rng)
    if initial_network:
        network = initial_network.adapt_to(network)
    return (yield from train_network(network, generate_sample, step_count, rng))


def fit_outline_statistics(instances: Sequence[TrainingInstance]) -> Array:
    """Estimate the distribution of `compute_outline_statistics` over the annotated outlines.

    Parameters
    ----------
    instances : sequence of TrainingInstance
        Those without an outline are skipped.

    Returns
    -------
    (2, statistic_count) ndarray
        The means, and the standard deviations plus a constant that keeps them away from 0.
    """
    statistics = [
        compute_outline_statistics(instance.features, instance.specimen.outline, instance.pose.size)
        for instance in instances
        if instance.specimen.outline is not None
    ]
    return np.array([np.mean(statistics, axis=0), np.std(statistics, axis=0) + _STATISTIC_STD_OFFSET])


def _sample_initial_outline(
    instance: TrainingInstance, fitted_outline: Array, resolution: float, rng: np.random.Generator
) -> tuple[Array, Pose]:
    """Return a perturbed initial outline in image pixels, and a jittered pose for its crop."""
    variant = rng.random()
    pose = jitter_pose(instance.pose, rng, _POSE_JITTER_MAGNITUDE)
    outline = fitted_outline
    if variant < _ANNOTATED_OUTLINE_PROBABILITY:
        outline = resample_polyline(
            np.asarray(instance.specimen.outline), _ANNOTATED_OUTLINE_POINT_COUNT, True
        )
    # If the thickness were always right, the network would copy it instead of reading the image.
    offset = rng.normal(0, _OUTLINE_OFFSET_STD_PIXELS) * pose.size / resolution
    outline = offset_polygon(orient_anticlockwise(outline), offset)
    if variant < _TRUNCATION_PROBABILITY:
        # Remove one end of the object.
        positions = rng.choice([-1, 1]) * pose.to_template(outline)[:, 1]
        outline = outline[positions <= np.quantile(positions, rng.uniform(*_TRUNCATION_QUANTILE_RANGE))]
    noise = rng.normal(0, _OUTLINE_NOISE_STD * pose.size, (_OUTLINE_NOISE_KNOT_COUNT, 2))
    return outline + resample_polyline(noise, len(outline), closed=True), pose


def _sample_parallel_pose(instance: TrainingInstance, pose: Pose, rng: np.random.Generator) -> Pose:
    """Return a crop pose that shows `instance` beside its position in `pose`, and shifted lengthwise."""
    width = 2 * compute_half_width(np.asarray(instance.specimen.outline)) / pose.size
    gap = width * rng.choice([-1, 1]) * rng.uniform(*_PARALLEL_GAP_RANGE)
    centre = pose.to_image(np.array([gap, rng.normal(0, _LENGTHWISE_SHIFT_STD)]))
    return Pose.from_centre(centre, pose.size, pose.angle + rng.normal(0, _PARALLEL_ANGLE_STD), pose.mirrored)


def _sample_crossing_pose(instance: TrainingInstance, rng: np.random.Generator) -> Pose:
    """Return a crop pose that shows `instance` at a uniformly random angle."""
    pose = instance.pose
    centre = pose.to_image(rng.normal(0, [_CROSSWISE_SHIFT_STD, _LENGTHWISE_SHIFT_STD]))
    return Pose.from_centre(centre, pose.size, rng.uniform(-180, 180), pose.mirrored)


def _paste_neighbour(
    planes: Array,
    mask: Array,
    neighbour: TrainingInstance,
    neighbour_crop: AlignedCrop,
    rng: np.random.Generator,
) -> Array:
    """Composite `neighbour`, as `neighbour_crop` shows it, in front of or behind the object with `mask`."""
    neighbour_mask = neighbour_crop.rasterize(np.asarray(neighbour.specimen.outline))
    neighbour_planes = neighbour_crop.extract_planes(neighbour.features.pyramid)
    overlap_area = (neighbour_mask * mask).sum()
    if len(neighbour_planes) != len(planes) or overlap_area > _MAX_OCCLUDED_FRACTION * mask.sum():
        return planes
    if rng.random() < _NEIGHBOUR_BEHIND_PROBABILITY:
        neighbour_mask = neighbour_mask * (1 - mask)
    gain = planes.mean() / max(neighbour_planes.mean(), _MIN_MEAN_INTENSITY)
    return planes + neighbour_mask * (neighbour_planes * gain - planes)
