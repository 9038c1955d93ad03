"""Random geometric warps in template coordinates, and resampling of an instance's pixels under a warp."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.ndimage import map_coordinates

from shapefinder.core.features.pyramid import Pyramid, PyramidLevel
from shapefinder.core.geometry.boxes import Box, compute_bounding_box
from shapefinder.core.morphometrics.pose_prior import sample_truncated_normal
from shapefinder.core.morphometrics.procrustes import fit_pose, to_points
from shapefinder.core.morphometrics.shape_prior import ShapePrior
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.training.data.instances import TrainingInstance

Warp = Callable[[Array], Array]
"""Maps (point_count, 2) points to their warped positions."""

WARP_RESOLUTION = 192.0
"""Pixels per object length at which a warped copy is rendered."""

# Bending: a curvature common to all segments plus noise on each, both as fractions of the maximum bend.
_BEND_SEGMENT_COUNT = 4
_COMMON_BEND_RANGE = (-0.9, 0.9)
_MAX_SEGMENT_BEND_STD = 0.7
# The bent axis is sampled from column -1 to 1. The object covers the central half.
_AXIS_SAMPLE_COUNT = 201
_AXIS_CENTRE_INDEX = 100
_AXIS_OBJECT_SAMPLES = slice(50, 151)
_OBJECT_COLUMN_RANGE = (-0.5, 0.5)

# Shape warps: a factor on the prior's standard deviations, and the Gaussian RBF that interpolates a sample.
_SHAPE_STD_FACTOR = 0.8
_SHAPE_RBF_EPSILON = 2.0
_SHAPE_RBF_SMOOTHING = 0.02

# The inverse warp is interpolated from a grid of control points. Padding is in object lengths.
_CONTROL_ROW_COUNT = 4
_CONTROL_COLUMN_COUNT = 12
_CONTROL_ROW_PADDING = 0.05
_CONTROL_COLUMN_PADDING = 0.15
_INVERSE_RBF_SMOOTHING = 1e-6
_CROP_PADDING = 0.3
# The inverse is evaluated at this spacing in output pixels, and interpolated linearly in between.
_MESH_SPACING = 8
_HALF_PIXEL = 0.5


def sample_bending_warp(max_bend: float, rng: np.random.Generator) -> Warp:
    """Draw a warp that maps the template's horizontal axis onto a random curve of the same length.

    Parameters
    ----------
    max_bend : float
        The scale of the angle between the curve's two ends, in radians.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    Warp
        In template coordinates.
    """
    common_bend = rng.uniform(*_COMMON_BEND_RANGE)
    segment_noise = rng.normal(0, _MAX_SEGMENT_BEND_STD, _BEND_SEGMENT_COUNT) * rng.random()
    segment_angles = max_bend * (common_bend + segment_noise) / _BEND_SEGMENT_COUNT

    # Points and directions are complex numbers: row + 1j * column.
    axis_columns = np.linspace(-1, 1, _AXIS_SAMPLE_COUNT)
    knot_columns = np.linspace(*_OBJECT_COLUMN_RANGE, _BEND_SEGMENT_COUNT + 1)
    angles = np.interp(axis_columns, knot_columns, np.cumsum([0, *segment_angles]))
    normals = np.exp(-1j * (angles - angles[_AXIS_OBJECT_SAMPLES].mean()))
    curve = np.cumsum(1j * normals) * (axis_columns[1] - axis_columns[0])
    curve -= curve[_AXIS_CENTRE_INDEX]

    def bend_points(points: Array) -> Array:
        rows, columns = points.T
        on_curve = np.interp(columns, axis_columns, curve)
        return to_points(on_curve + rows * np.interp(columns, axis_columns, normals))

    return bend_points


def sample_shape_warp(shape_prior: ShapePrior, template: Array, rng: np.random.Generator) -> Warp:
    """Draw a shape from the prior, and return a smooth warp that displaces the template towards it.

    Parameters
    ----------
    shape_prior : ShapePrior
        A prior over the same points as `template`.
    template : (point_count, 2) ndarray
        The mean shape, which defines template coordinates.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    Warp
        In template coordinates.
    """
    weights = (
        _SHAPE_STD_FACTOR * sample_truncated_normal(rng, len(shape_prior.modes)) * shape_prior.deviations
    )
    prior_pose = fit_pose(shape_prior.template, template, False)
    sampled_shape = prior_pose.to_image(shape_prior.reconstruct(weights))
    displacements = sampled_shape - prior_pose.to_image(shape_prior.template)
    # Smoothing keeps the sample's low-frequency differences from the mean, and removes its noise.
    displacement_field = RBFInterpolator(
        template,
        displacements,
        kernel="gaussian",
        epsilon=_SHAPE_RBF_EPSILON,
        degree=0,
        smoothing=_SHAPE_RBF_SMOOTHING,
    )
    return lambda points: points + displacement_field(points)


def warp_instance_pixels(
    instance: TrainingInstance, warp: Warp, box: Box
) -> tuple[PyramidLevel, Array, Pyramid | None]:
    """Render the region around `box` of an instance's image after a warp.

    Parameters
    ----------
    instance : TrainingInstance
        The source of the pixels.
    warp : Warp
        In image coordinates.
    box : Box
        The warped object's (top, left, bottom, right), in image pixels.

    Returns
    -------
    level : PyramidLevel
        The `step` and `origin` of the region. Its pixels are the source's, to be replaced by `with_planes`.
    planes : (channel_count, rows, columns) ndarray
        The warped intensities.
    part_maps : Pyramid or None
        The instance's part maps under the same warp.
    """
    size = instance.pose.size
    roi_pyramid, image_pyramid = instance.roi_features.pyramid, instance.features.pyramid
    step = roi_pyramid.levels[roi_pyramid.select_level(size / WARP_RESOLUTION)].step
    top_left, bottom_right = np.reshape(box, (2, 2)) + _CROP_PADDING * size * np.array([[-1], [1]])
    origin = np.floor(top_left / step).astype(int) * step

    mesh_shape = np.ceil((bottom_right - top_left) / step / _MESH_SPACING).astype(int) + 1
    mesh = np.moveaxis(np.indices(mesh_shape), 0, -1) * _MESH_SPACING
    mesh_points = ((mesh + _HALF_PIXEL) * step + origin - _HALF_PIXEL).reshape(-1, 2)
    source_mesh = _invert_warp(instance, warp)(mesh_points).reshape(mesh.shape)
    mesh_coordinates = np.indices((mesh_shape - 1) * _MESH_SPACING) / _MESH_SPACING
    source_points = np.stack(
        [map_coordinates(source_mesh[..., axis], mesh_coordinates, order=1) for axis in (0, 1)], axis=-1
    )

    pyramid = image_pyramid if image_pyramid.levels[0].step <= step else roi_pyramid
    level = pyramid.levels[pyramid.select_level(step)]
    coordinates = np.moveaxis(to_level_coordinates(source_points, level), -1, 0)
    planes = [map_coordinates(plane, coordinates, order=1, mode="nearest") for plane in level.to_planes()]
    warped_level = PyramidLevel(level.pixels, step, (int(origin[0]), int(origin[1])))
    part_maps = instance.features.part_maps
    return (
        warped_level,
        np.array(planes),
        part_maps and _resample_maps(part_maps, source_points, warped_level),
    )


def _resample_maps(maps: Pyramid, source_points: Array, level: PyramidLevel) -> Pyramid:
    """Sample coarse `maps` at the (rows, columns, 2) `source_points` of the pixels of `level`."""
    source = maps.levels[0]
    # An odd stride puts the samples at the centres of the coarser pixels.
    stride = min(int(source.step / level.step), min(source_points.shape[:2]) - 1) | 1
    points = source_points[stride // 2 :: stride, stride // 2 :: stride]
    coordinates = np.moveaxis(to_level_coordinates(points, source), -1, 0)
    planes = [map_coordinates(plane, coordinates, order=1, mode="nearest") for plane in source.to_planes()]
    coarse_level = PyramidLevel(level.pixels, level.step * stride, level.origin)
    return Pyramid.from_finest_level(coarse_level.with_planes(np.array(planes)), maps.shape)


def to_level_coordinates(points: Array, level: PyramidLevel) -> Array:
    """Map (..., 2) image points to the pixels of `level`. Pixel centres are on integers in both."""
    return (points + _HALF_PIXEL - level.origin) / level.step - _HALF_PIXEL


def _invert_warp(instance: TrainingInstance, warp: Warp) -> Warp:
    """Interpolate the inverse of `warp`, in image coordinates, from points on and just around the object."""
    pose = instance.pose
    top, left, bottom, right = compute_bounding_box(instance.shape)
    rows = np.linspace(top - _CONTROL_ROW_PADDING, bottom + _CONTROL_ROW_PADDING, _CONTROL_ROW_COUNT)
    columns = np.linspace(
        left - _CONTROL_COLUMN_PADDING, right + _CONTROL_COLUMN_PADDING, _CONTROL_COLUMN_COUNT
    )
    control_points = pose.to_image(np.stack(np.meshgrid(rows, columns), axis=-1).reshape(-1, 2))
    inverse = RBFInterpolator(
        warp(control_points) / pose.size, control_points, smoothing=_INVERSE_RBF_SMOOTHING
    )
    return lambda points: inverse(points / pose.size)
