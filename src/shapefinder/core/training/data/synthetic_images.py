"""Synthetic backgrounds and distractors. Training photos often share a plain background; new ones may not.

Lengths are in pixels of the synthetic image, angles in degrees and intensities from 0 to 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

from shapefinder.core.features.feature_pyramid import FeaturePyramid
from shapefinder.core.features.pyramid import Pyramid, PyramidLevel
from shapefinder.core.geometry.boxes import get_box_corners
from shapefinder.core.geometry.overlap import compute_polygon_overlap
from shapefinder.core.geometry.polygons import compute_arc_lengths, interpolate_outline, resample_polyline
from shapefinder.core.geometry.pose import Pose
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.parallel import Work, map_in_parallel
from shapefinder.core.training.data.instances import FOLD_COUNT, TrainingImage, list_instances

PatternGenerator = Callable[[int, np.random.Generator], Array]
"""Draws a square (channel_count, rows, columns) image with the given number of channels."""

_IMAGE_SIZE = 288
_IMAGE_SHAPE = (_IMAGE_SIZE, _IMAGE_SIZE)
# The synthetic image is scaled so that the median instance would have about this length in it.
_OBJECT_LENGTH = 100
_BACKGROUND_IMAGE_COUNT = 4
_DISTRACTOR_IMAGE_COUNT = 12
# Per axis: channels, rows, columns.
_SMOOTHING_SIGMAS = (0, 0.6, 0.6)
_CHANNEL_COLOUR_STD = 0.07
_AXIS_ALIGNED_PROBABILITY = 0.7

# Blobs: a dead-leaves model, with radii from a power law.
_BLOB_COUNT = 350
_BLOB_MIN_RADIUS = 3
_BLOB_MAX_RADIUS = _IMAGE_SIZE / 3
_BLOB_RADIUS_EXPONENT = 0.75
_BLOB_VERTEX_COUNT = 6
_BLOB_POINTS_PER_EDGE = 3
_BLOB_VERTEX_RADIUS_RANGE = (0.5, 1.2)
_BLOB_ASPECT_RANGE = (0.1, 1)
_BLOB_BACKGROUND_INTENSITY = 0.6
_BLOB_INTENSITY_RANGE = (0.3, 0.9)
_BLOB_TINT_STD = 0.08
_BLOB_TEXTURE_SIGMA_RANGE = (0.6, 1.5)
_BLOB_MAX_TEXTURE_AMPLITUDE = 0.3

# Strokes: polylines and splines through a few random control points. Count ranges exclude their end.
_STROKE_COUNT = 45
_STROKE_CONTROL_POINT_COUNT_RANGE = (2, 6)
_STROKE_CONTROL_POINT_STD = 0.5
_STROKE_ASPECT_RANGE = (0.2, 1)
_STROKE_SPLINE_PROBABILITY = 0.5
_STROKE_POINTS_PER_EDGE = 8
_STROKE_SIZE_RANGE = (15, 70)
_STROKE_SIGMA_RANGE = (0.6, 1.3)
# Restores the opacity that smoothing a one-pixel line removes, per unit of sigma.
_STROKE_OPACITY_GAIN = 3
_STROKE_DARK_PROBABILITY = 0.7
_STROKE_DARK_INTENSITY = 0.3
_STROKE_LIGHT_INTENSITY = 0.9
_STROKE_TINT_STD = 0.03

# Distractor images: one textured shape in each quadrant. Centres are the corners of this box, as fractions.
_DISTRACTOR_CENTRE_BOX = (0.25, 0.25, 0.75, 0.75)
_DISTRACTOR_SIZE_RANGE = (70, 135)
_DISTRACTOR_ANGLE_STD = 8
_DISTRACTOR_BACKGROUND_RANGE = (0.25, 1)
_DISTRACTOR_TINT_STD = 0.04
# A distractor's intensity is the background's plus an offset, wrapped into the range from the minimum to 1.
_DISTRACTOR_INTENSITY_OFFSET_RANGE = (0.05, 0.65)
_DISTRACTOR_MIN_INTENSITY = 0.1
_DISTRACTOR_TEXTURE_SIGMA_RANGE = (1, 8)
_DISTRACTOR_MAX_TEXTURE_AMPLITUDE = 0.15
_DISTRACTOR_MAX_NOISE_STD = 0.01

# Distractor outlines.
_DISTRACTOR_VERTEX_COUNT_RANGE = (4, 9)
_DISTRACTOR_RADIUS_JITTER_RANGE = (-0.4, 0.4)
_DISTRACTOR_SMOOTH_PROBABILITY = 0.7
_DISTRACTOR_LOG10_ASPECT_RANGE = (-1, 0)
_DISTRACTOR_MAX_TEMPLATE_IOU = 0.75

# Compositing: the centre and size of the background patch, as fractions of the synthetic image, and its gain.
_PATCH_CENTRE_RANGE = (0.35, 0.65)
_PATCH_SIZE_RANGE = (0.3, 0.8)
_PATCH_GAIN_RANGE = (0.6, 1.1)


def draw_blobs(channel_count: int, rng: np.random.Generator) -> Array:
    """Draw a (channel_count, rows, columns) image of overlapping blobs of varied size, colour and texture."""
    noise = rng.standard_normal(_IMAGE_SHAPE, np.float32)
    texture = gaussian_filter(noise, rng.uniform(*_BLOB_TEXTURE_SIGMA_RANGE))
    planes = np.full((channel_count, *_IMAGE_SHAPE), _BLOB_BACKGROUND_INTENSITY, np.float32)
    tint = rng.normal(0, _BLOB_TINT_STD, channel_count)
    angles = np.linspace(0, 2 * np.pi, _BLOB_VERTEX_COUNT, endpoint=False)
    unit_polygon = np.column_stack([np.cos(angles), np.sin(angles)])
    radii = np.minimum(_BLOB_MIN_RADIUS / rng.random(_BLOB_COUNT) ** _BLOB_RADIUS_EXPONENT, _BLOB_MAX_RADIUS)
    for radius in np.sort(radii)[::-1]:
        vertices = unit_polygon * rng.uniform(*_BLOB_VERTEX_RADIUS_RANGE, (_BLOB_VERTEX_COUNT, 1))
        vertices = vertices * [rng.uniform(*_BLOB_ASPECT_RANGE), 1]
        pose = Pose.from_centre(rng.random(2) * _IMAGE_SIZE, radius, rng.uniform(0, 360))
        polygon = pose.to_image(interpolate_outline(vertices, _BLOB_POINTS_PER_EDGE))
        start, stop = np.clip([polygon.min(axis=0), polygon.max(axis=0) + 2], 0, _IMAGE_SIZE).astype(int)
        rows, columns = slice(start[0], stop[0]), slice(start[1], stop[1])
        colour = (
            rng.uniform(*_BLOB_INTENSITY_RANGE) + tint + rng.normal(0, _CHANNEL_COLOUR_STD, channel_count)
        )
        fill = (
            colour[:, None, None] + _BLOB_MAX_TEXTURE_AMPLITUDE * rng.random() ** 2 * texture[rows, columns]
        )
        coverage = compute_coverage(polygon - start, tuple(stop - start))
        planes[:, rows, columns] += coverage * (fill - planes[:, rows, columns])
    return np.clip(gaussian_filter(planes, _SMOOTHING_SIGMAS), 0, 1)


def draw_strokes(channel_count: int, rng: np.random.Generator) -> Array:
    """Draw a (channel_count, rows, columns) image of thin lines that resemble writing, rulers and hairs."""
    opacity = np.zeros(_IMAGE_SHAPE, np.float32)
    for _ in range(_STROKE_COUNT):
        path = _sample_stroke_path(rng)
        sample_count = int(compute_arc_lengths(path)[-1]) + 2
        pixels = np.round(resample_polyline(path, sample_count, False)).astype(int)
        is_inside = ((pixels >= 0) & (pixels < _IMAGE_SIZE)).all(axis=1)
        opacity[tuple(pixels[is_inside].T)] = 1
    sigma = rng.uniform(*_STROKE_SIGMA_RANGE)
    opacity = np.minimum(_STROKE_OPACITY_GAIN * sigma * gaussian_filter(opacity, sigma), 1)
    if rng.random() < _STROKE_DARK_PROBABILITY:
        background, foreground = _STROKE_LIGHT_INTENSITY, _STROKE_DARK_INTENSITY
    else:
        background, foreground = _STROKE_DARK_INTENSITY, _STROKE_LIGHT_INTENSITY
    tint = rng.normal(0, _STROKE_TINT_STD, (channel_count, 1, 1)).astype(np.float32)
    return np.clip(background + (foreground - background) * opacity + tint, 0, 1)


def _sample_stroke_path(rng: np.random.Generator) -> Array:
    control_point_count = rng.integers(*_STROKE_CONTROL_POINT_COUNT_RANGE)
    points = rng.normal(0, _STROKE_CONTROL_POINT_STD, (control_point_count, 2))
    points = points * [rng.uniform(*_STROKE_ASPECT_RANGE), 1]
    if rng.random() < _STROKE_SPLINE_PROBABILITY:
        spline = interpolate_outline(points, _STROKE_POINTS_PER_EDGE)
        points = spline[: rng.integers(_STROKE_POINTS_PER_EDGE, len(spline) + 1)]
    angle = 90 * int(rng.integers(4)) if rng.random() < _AXIS_ALIGNED_PROBABILITY else rng.uniform(0, 360)
    pose = Pose.from_centre(rng.random(2) * _IMAGE_SIZE, rng.uniform(*_STROKE_SIZE_RANGE), angle)
    return pose.to_image(points)


def _draw_distractors(template_outline: Array, channel_count: int, rng: np.random.Generator) -> Array:
    planes = np.empty((channel_count, *_IMAGE_SHAPE), np.float32)
    background = rng.uniform(*_DISTRACTOR_BACKGROUND_RANGE)
    planes[:] = background + rng.normal(0, _DISTRACTOR_TINT_STD, (channel_count, 1, 1))
    for centre in _IMAGE_SIZE * get_box_corners(_DISTRACTOR_CENTRE_BOX):
        outline = sample_distractor_outline(template_outline, rng)
        if rng.random() < _AXIS_ALIGNED_PROBABILITY:
            angle = 90 * int(rng.integers(4)) + rng.normal(0, _DISTRACTOR_ANGLE_STD)
        else:
            angle = rng.uniform(0, 360)
        pose = Pose.from_centre(centre, rng.uniform(*_DISTRACTOR_SIZE_RANGE), angle)
        coverage = compute_coverage(pose.to_image(outline), _IMAGE_SHAPE)

        intensity = background + rng.uniform(*_DISTRACTOR_INTENSITY_OFFSET_RANGE)
        intensity = _DISTRACTOR_MIN_INTENSITY + intensity % (1 - _DISTRACTOR_MIN_INTENSITY)
        colour = intensity + rng.normal(0, _CHANNEL_COLOUR_STD, (channel_count, 1, 1))
        texture = gaussian_filter(
            rng.standard_normal(_IMAGE_SHAPE, np.float32), rng.uniform(*_DISTRACTOR_TEXTURE_SIGMA_RANGE, 2)
        )
        fill = colour + _DISTRACTOR_MAX_TEXTURE_AMPLITUDE * rng.random() * np.tanh(texture / texture.std())
        planes += coverage * (fill - planes)
    noise = _DISTRACTOR_MAX_NOISE_STD * rng.random() * rng.standard_normal(_IMAGE_SHAPE, np.float32)
    return np.clip(gaussian_filter(planes, _SMOOTHING_SIGMAS) + noise, 0, 1)


def sample_distractor_outline(template_outline: Array, rng: np.random.Generator) -> Array:
    """Draw a smooth or angular outline that differs from the template's under every reflection.

    Parameters
    ----------
    template_outline : (vertex_count, 2) ndarray
        The outline to avoid, in template coordinates.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    (point_count, 2) ndarray
        In template coordinates: 1 wide and from 0.1 to 1 high.
    """
    while True:
        vertex_count = rng.integers(*_DISTRACTOR_VERTEX_COUNT_RANGE)
        angles = (np.arange(vertex_count) + 1 / 2) * 2 * np.pi / vertex_count
        radii = 1 + rng.random() * rng.uniform(*_DISTRACTOR_RADIUS_JITTER_RANGE, (vertex_count, 1))
        outline = radii * np.column_stack([np.cos(angles), np.sin(angles)])
        if rng.random() < _DISTRACTOR_SMOOTH_PROBABILITY:
            outline = interpolate_outline(outline)
        aspect_ratio = 10 ** rng.uniform(*_DISTRACTOR_LOG10_ASPECT_RANGE)
        outline = (outline - outline.mean(axis=0)) * [aspect_ratio, 1] / np.ptp(outline, axis=0)
        if not any(
            compute_polygon_overlap(outline * reflection, template_outline)[0] > _DISTRACTOR_MAX_TEMPLATE_IOU
            for reflection in get_box_corners((-1, -1, 1, 1))
        ):
            return outline


def generate_backgrounds(
    images: Sequence[TrainingImage], draw_pattern: PatternGenerator, rng: np.random.Generator
) -> Work[list[TrainingImage]]:
    """Generate images that supply negatives, and backgrounds for compositing.

    Parameters
    ----------
    images : sequence of TrainingImage
        The training images so far, which determine the scale and the number of channels.
    draw_pattern : PatternGenerator
        `draw_blobs` or `draw_strokes`.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    list of TrainingImage
        The new images only.
    """
    backgrounds = yield from _generate_images(images, draw_pattern, _BACKGROUND_IMAGE_COUNT, rng)
    return [replace(image, is_synthetic_background=True) for image in backgrounds]


def generate_distractor_images(
    images: Sequence[TrainingImage], template_outline: Array, rng: np.random.Generator
) -> Work[list[TrainingImage]]:
    """Generate negative images of isolated shapes that resemble labels, coins or other animals.

    Parameters
    ----------
    images : sequence of TrainingImage
        The training images so far, which determine the scale and the number of channels.
    template_outline : (vertex_count, 2) ndarray
        No distractor has this shape: the objects may be plain ellipses themselves.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    list of TrainingImage
        The new images only.
    """
    return _generate_images(
        images, partial(_draw_distractors, template_outline), _DISTRACTOR_IMAGE_COUNT, rng
    )


def _generate_images(
    images: Sequence[TrainingImage], draw_pattern: PatternGenerator, count: int, rng: np.random.Generator
) -> Work[list[TrainingImage]]:
    """Generate `count` images without instances, each a few object lengths wide."""
    reference = images[0].features
    median_size = np.median([instance.pose.size for instance in list_instances(images)])
    step = int(2 ** np.round(np.log2(max(median_size / _OBJECT_LENGTH, 1))))
    level = PyramidLevel(reference.pyramid.levels[0].pixels, step)
    first_fold = sum(image.is_synthetic_background for image in images)
    image_rngs = rng.spawn(count)

    def generate_image(index: int) -> TrainingImage:
        planes = draw_pattern(level.pixels.shape[2], image_rngs[index])
        pyramid = Pyramid.from_finest_level(
            level.with_planes(planes), (_IMAGE_SIZE * step, _IMAGE_SIZE * step)
        )
        features = FeaturePyramid(pyramid, reference.reference_length)
        return TrainingImage(features, instances=(), fold=(first_fold + index) % FOLD_COUNT)

    return (yield from map_in_parallel(generate_image, range(count)))


def composite_on_background(
    planes: Array, foreground: Array, backgrounds: Sequence[TrainingImage], rng: np.random.Generator
) -> Array:
    """Replace a crop's background with a random patch of a synthetic one.

    Parameters
    ----------
    planes : (channel_count, rows, columns) ndarray
        The crop's intensities.
    foreground : (rows, columns) ndarray
        The object's coverage of each pixel, from 0 to 1.
    backgrounds : sequence of TrainingImage
        At least one image from `generate_backgrounds`.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    (channel_count, rows, columns) ndarray
        The composite.
    """
    level = backgrounds[int(rng.integers(len(backgrounds)))].features.pyramid.levels[0]
    background_size = level.step * _IMAGE_SIZE
    centre = background_size * rng.uniform(*_PATCH_CENTRE_RANGE, 2)
    scale = background_size * rng.uniform(*_PATCH_SIZE_RANGE) / max(foreground.shape)
    pose = Pose.from_centre(centre, scale, rng.uniform(0, 360))
    matrix = np.column_stack([pose.matrix[:, :2], pose.to_image(np.divide(foreground.shape, -2))])
    patch = level.warp(matrix[None], foreground.shape)[0]
    patch = patch[rng.permutation(len(patch))] if len(patch) == len(planes) else patch[:1]
    return planes * foreground + patch * np.float32(rng.uniform(*_PATCH_GAIN_RANGE)) * (1 - foreground)
