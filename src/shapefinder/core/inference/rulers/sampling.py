"""The grey pyramid in which rulers are searched, and oriented patches of it."""

import numpy as np

from shapefinder.core.features.pyramid import MAX_LEVEL_VALUE, InputImage, Pyramid, PyramidLevel
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def build_grey_pyramid(image: Array) -> Pyramid:
    """Build the pyramid of an image's luma, divided by the image's maximum.

    Unlike the detector's pyramid it is linear in the pixel values, so an edge lies at half contrast.

    Parameters
    ----------
    image : (rows, columns) or (rows, columns, 1 or 3) ndarray

    Returns
    -------
    Pyramid
        With one channel.
    """
    validated = InputImage.from_array(image)
    rows, columns, channels = validated.pixels.shape
    gain = MAX_LEVEL_VALUE / validated.white_level if validated.white_level > 0 else 0.0
    weights = gain * np.array(_LUMA_WEIGHTS if channels == 3 else (1.0,))
    grey = np.empty((rows, columns, 1), np.uint16)
    _sum_channels(validated.pixels.reshape(-1, channels), weights, grey.reshape(-1))
    return Pyramid.from_finest_level(PyramidLevel(grey, 1), (rows, columns))


def sample_patches(
    pyramid: Pyramid, centres: Array, row_step: Array, column_step: Array, radii: tuple[int, int]
) -> Array:
    """Sample parallel patches, replicating the image's border.

    Parameters
    ----------
    pyramid : Pyramid
        From `build_grey_pyramid`.
    centres : (n, 2) or (2,) ndarray
        The (row, column) of each patch's central sample.
    row_step, column_step : (2,) ndarray
        The displacement in the image from one row, or one column, of a patch to the next.
    radii : (int, int)
        The number of rows and of columns on each side of the centre.

    Returns
    -------
    (n, 2 * radii[0] + 1, 2 * radii[1] + 1) ndarray of float32
        In [0, 1].
    """
    corners = np.atleast_2d(centres) - radii[0] * row_step - radii[1] * column_step
    matrices = np.empty((len(corners), 2, 3))
    matrices[:, :, 0], matrices[:, :, 1], matrices[:, :, 2] = row_step, column_step, corners
    return pyramid.warp(matrices, (2 * radii[0] + 1, 2 * radii[1] + 1))[:, 0]


def rotate_quarter_turn(vector: Array) -> Array:
    """Return the perpendicular of a (row, column) vector that points down if `vector` points right."""
    return np.array([vector[1], -vector[0]])


def compute_border_distance(points: Array, shape: tuple[int, int]) -> Array:
    """Return the distance of (..., 2) points from the border of an image of `shape`; negative outside it."""
    rows, columns = (size / 2 - np.abs(points[..., axis] - (size - 1) / 2) for axis, size in enumerate(shape))
    distances: Array = np.minimum(rows, columns)
    return distances


@kernel
def _sum_channels(pixels: Array, weights: Array, out: Array) -> None:
    """Write the weighted sum of each row of the (n, channels) `pixels`."""
    for index in range(len(out)):
        total = 0.0
        for channel in range(len(weights)):
            total += weights[channel] * pixels[index, channel]
        out[index] = min(total + 0.5, MAX_LEVEL_VALUE)
