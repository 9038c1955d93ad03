"""A coarse descriptor of the colour and texture of an object and of its surroundings."""

import numpy as np

from shapefinder.core.features.pyramid import Pyramid
from shapefinder.core.geometry.rasterization import compute_coverage
from shapefinder.core.runtime.arrays import Array

APPEARANCE_CROP_SIZE = 64
"""The width and height of the crop that is described, in its own pixels."""
APPEARANCE_FEATURE_COUNT = 5
# The crop's width, as a multiple of the longer side of the region's bounding box.
_CROP_EXTENT = 1.6
# Added before taking logarithms. Saturation and gradients below these are sensor noise.
_INTENSITY_FLOOR = 0.05
_SATURATION_FLOOR = 0.02
_GRADIENT_FLOOR = 0.01
_EPSILON = 1e-6


def compute_appearance(pyramid: Pyramid, region: Array) -> Array:
    """Describe an object and its surroundings, independently of its size and nearly so of its angle.

    Parameters
    ----------
    pyramid : Pyramid
        The image.
    region : (vertex_count, 2) ndarray
        The polygon that the object occupies, in image coordinates.

    Returns
    -------
    (APPEARANCE_FEATURE_COUNT,) ndarray
        The logarithms of the object's intensity relative to its surroundings, of the mean saturation of
        both, and of the mean gradient magnitude of both.
    """
    shape = APPEARANCE_CROP_SIZE, APPEARANCE_CROP_SIZE
    step = _CROP_EXTENT * max(float(np.ptp(region, axis=0).max()), 1) / APPEARANCE_CROP_SIZE
    origin = (region.min(axis=0) + region.max(axis=0) - step * (APPEARANCE_CROP_SIZE - 1)) / 2
    (planes,) = pyramid.warp(np.column_stack([step * np.eye(2), origin])[None], shape)
    intensity = planes.mean(axis=0)
    maps = np.stack([intensity, np.ptp(planes, axis=0), np.hypot(*np.gradient(intensity))])

    positions = origin + step * np.moveaxis(np.indices(shape), 0, -1)
    is_in_image = ((positions >= 0) & (positions < pyramid.shape)).all(axis=-1)
    coverage = compute_coverage((region - origin) / step, shape)
    weights = np.stack([coverage, coverage == 0]) * is_in_image + _EPSILON
    means = np.einsum("mij,wij->mw", maps, weights) / weights.sum(axis=(1, 2))
    floors = np.array([[_INTENSITY_FLOOR], [_SATURATION_FLOOR], [_GRADIENT_FLOOR]])
    intensities, saturations, gradients = np.log(means + floors)
    return np.array([intensities[0] - intensities[1], *saturations, *gradients])
