"""Augmented copies of the training instances: warped by the shape prior or, for flexible objects, bent."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import map_coordinates

from shapefinder.core.data.specimen import Specimen
from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import Pyramid, PyramidLevel
from shapefinder.core.geometry.boxes import compute_bounding_box
from shapefinder.core.geometry.polygons import (
    compute_area,
    compute_half_width,
    offset_polygon,
    orient_anticlockwise,
    resample_polyline,
)
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.morphometrics.procrustes import fit_pose
from shapefinder.core.morphometrics.shape_prior import fit_shape_prior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel
from shapefinder.core.training.data.alignment import Placement
from shapefinder.core.training.data.instances import TrainingImage, TrainingInstance
from shapefinder.core.training.data.photometric import apply_random_blur, invert_colours
from shapefinder.core.training.data.synthetic_images import composite_on_background
from shapefinder.core.training.data.warps import (
    WARP_RESOLUTION,
    Warp,
    sample_bending_warp,
    sample_shape_warp,
    to_level_coordinates,
    warp_instance_pixels,
)

logger = logging.getLogger(__name__)

# Copies are added until there are this many instances, originals included.
_TARGET_INSTANCE_COUNT = 80
_TARGET_INSTANCE_COUNT_WITH_BENDING = 160
_MIN_BENT_COPY_COUNT = 80

# Bending. Angles are in radians between the two ends of an object, and areas in squared object lengths.
_MAX_SLENDER_AREA = 0.16
_MIN_POINTS_FOR_BEND = 5
_MIN_OBSERVED_BEND_RANGE = 0.7
_BEND_EXTRAPOLATION_FACTOR = 2.8
_MAX_BEND = 3.6
# Only the instances up to this percentile of absolute bend are bent further.
_SOURCE_BEND_PERCENTILE = 70

# Photometric changes to a copy.
_INVERSION_PROBABILITY = 0.5
_BLUR_PROBABILITY = 0.4
_BACKGROUND_REPLACEMENT_PROBABILITY = 0.3
_PART_FADING_PROBABILITY = 0.3
_PART_FADING_RANGE = (0.05, 0.5)
_BLURRED_OUTLINE_POINT_COUNT = 200
# A Gaussian's half width at half maximum, in standard deviations.
_HALF_MAXIMUM_SIGMAS = 1.18


def compute_bend_angle(shape: Array) -> float:
    """Measure a shape's bend as the angle between the end tangents of its least-squares parabola.

    Parameters
    ----------
    shape : (point_count, 2) ndarray
        In template coordinates.

    Returns
    -------
    float
        The signed angle in radians.
    """
    quadratic_coefficient = np.polyfit(shape[:, 1], shape[:, 0], 2)[0]
    return float(2 * np.arctan(quadratic_coefficient * np.ptp(shape[:, 1])))


def is_slender(region: Array) -> bool:
    """Return whether a (vertex_count, 2) polygon in template coordinates is thin relative to its length."""
    return compute_area(region) <= _MAX_SLENDER_AREA


def compute_max_bend(instances: Sequence[TrainingInstance], region: Array) -> float:
    """Decide how far augmentation may bend the instances.

    Parameters
    ----------
    instances : sequence of TrainingInstance
        The original instances.
    region : (vertex_count, 2) ndarray
        The template's outline.

    Returns
    -------
    float
        The angle in radians; 0 unless `region` is slender and the instances differ in bend.
    """
    shapes = [
        instance.shape
        for instance in instances
        if instance.known_mask.any() and len(instance.known_mask) >= _MIN_POINTS_FOR_BEND
    ]
    if not shapes or not is_slender(region):
        return 0.0
    observed_range = float(np.ptp([compute_bend_angle(shape) for shape in shapes]))
    if observed_range > _MIN_OBSERVED_BEND_RANGE:
        return min(_BEND_EXTRAPOLATION_FACTOR * observed_range, _MAX_BEND)
    return 0.0


def augment_instances(
    instances: Sequence[TrainingInstance],
    template: Array,
    max_bend: float,
    images: Sequence[TrainingImage],
    rng: np.random.Generator,
) -> Work[list[TrainingInstance]]:
    """Create randomly warped copies of the instances.

    Parameters
    ----------
    instances : sequence of TrainingInstance
        The original instances. Those without a known point are not copied.
    template : (point_count, 2) ndarray
        The mean shape.
    max_bend : float
        From `compute_max_bend`, in radians. With 0, warps are drawn from the instances' shape prior.
    images : sequence of TrainingImage
        Their synthetic backgrounds replace the background of some outlined copies.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    list of TrainingInstance
        The copies only, each in the fold of its source.
    """
    sources = [instance for instance in instances if instance.known_mask.any()]
    backgrounds = [image for image in images if image.is_synthetic_background]
    if max_bend:
        bends = np.abs([compute_bend_angle(source.shape) for source in sources])
        max_source_bend = np.percentile(bends, _SOURCE_BEND_PERCENTILE)
        sources = [source for source, bend in zip(sources, bends, strict=True) if bend <= max_source_bend]
        copy_count = max(_TARGET_INSTANCE_COUNT_WITH_BENDING - len(instances), _MIN_BENT_COPY_COUNT)
        warps = [sample_bending_warp(max_bend, rng) for _ in range(copy_count)]
        method = f"bending, with max_bend {np.degrees(max_bend):.0f} degrees"
    else:
        shapes = np.array([source.shape for source in sources])
        shape_prior = fit_shape_prior(shapes, mirrored=np.zeros(len(sources), bool))
        copy_count = max(_TARGET_INSTANCE_COUNT - len(instances), 0)
        warps = [sample_shape_warp(shape_prior, template, rng) for _ in range(copy_count)]
        method = "shape-prior warps, without bending"
    logger.info("Augmentation: %d copies of %d instances by %s", copy_count, len(sources), method)
    copy_rngs = rng.spawn(copy_count)

    def create_copy(index: int) -> TrainingInstance:
        source = sources[index % len(sources)]
        return _create_augmented_copy(source, warps[index], template, backgrounds, copy_rngs[index])

    return (yield from map_in_parallel(create_copy, range(copy_count)))


def _create_augmented_copy(
    instance: TrainingInstance,
    warp: Warp,
    template: Array,
    backgrounds: list[TrainingImage],
    rng: np.random.Generator,
) -> TrainingInstance:
    """Apply `warp` in the instance's template coordinates, then randomly invert, blur or composite it."""
    pose = instance.pose

    def warp_image_points(points: Array) -> Array:
        return pose.to_image(warp(pose.to_template(points)))

    placements = _warp_placements(instance, warp_image_points, template)
    outline = None if instance.specimen.outline is None else warp_image_points(instance.specimen.outline)
    box = compute_bounding_box(placements[0].points if outline is None else outline)
    specimen = Specimen(outline=outline, box=box)

    level, planes, part_maps = warp_instance_pixels(instance, warp_image_points, box)
    # A box does not say which pixels are the object, so the model must not rely on recurring colours.
    if instance.is_box_only and rng.random() < _INVERSION_PROBABILITY:
        planes = invert_colours(planes, rng)
    if rng.random() < _BLUR_PROBABILITY:
        planes, sigma_map = apply_random_blur(planes, pose.size / level.step, rng)
        if outline is not None:
            outline = _dilate_blurred_outline(outline, sigma_map, level)
            specimen = Specimen(outline=outline)
    if outline is not None and rng.random() < _BACKGROUND_REPLACEMENT_PROBABILITY:
        foreground = compute_coverage(to_level_coordinates(outline, level), planes.shape[1:])
        planes = composite_on_background(planes, foreground, backgrounds, rng)

    # The part classifier may hardly respond to an unusual specimen, which its contours must then find.
    if part_maps and rng.random() < _PART_FADING_PROBABILITY:
        map_level = part_maps.levels[0]
        faded_level = map_level.with_planes(map_level.to_planes() * rng.uniform(*_PART_FADING_RANGE))
        part_maps = Pyramid.from_finest_level(faded_level, part_maps.shape)
    features = instance.features
    pyramid = Pyramid.from_finest_level(level.with_planes(np.minimum(planes, 1)), features.pyramid.shape)
    return replace(
        instance,
        specimen=specimen,
        placements=tuple(placements),
        features=replace(features, pyramid=pyramid, part_maps=part_maps),
        roi_features=FeaturePyramid(pyramid, WARP_RESOLUTION),
        is_original=False,
    )


def _warp_placements(instance: TrainingInstance, warp: Warp, template: Array) -> list[Placement]:
    """Warp each placement's image points and refit its pose. Without landmarks, the best fit comes first."""
    placements = []
    for placement in instance.placements:
        points = warp(placement.points)
        pose = fit_pose(template, points, placement.pose.mirrored)
        placements.append(Placement(pose, points, placement.known_mask))
    if not instance.is_box_only and instance.specimen.landmarks is None:
        placements.sort(key=lambda placement: float(((placement.shape - template) ** 2).sum()))
    return placements


def _dilate_blurred_outline(outline: Array, sigma_map: Array, level: PyramidLevel) -> Array:
    """Move an outline to where the blurred object has half its peak contrast, which widens only thin ones."""
    outline = resample_polyline(orient_anticlockwise(outline), _BLURRED_OUTLINE_POINT_COUNT, closed=True)
    coordinates = ((outline - level.origin) / level.step).T
    sigmas = level.step * map_coordinates(sigma_map, coordinates, order=0, mode="nearest")
    half_width = compute_half_width(outline)
    return offset_polygon(outline, np.hypot(half_width, _HALF_MAXIMUM_SIGMAS * sigmas) - half_width)
