"""Pooling of gradients and colours into square cells.

Crops are (n, channels, rows * cell_size + 2, columns * cell_size + 2) float32: the cells, with one pixel of
padding for the central differences.
"""

from functools import cache

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel
from shapefinder.core.runtime.simd import LANES, add_scaled, load, store, zeros

# Orientations are quantised to this many steps, a power of two, to index the table of bin weights.
_ORIENTATION_STEPS = 256
# Gradients are computed for this many pixels at a time, which fit in the L1 cache.
_BAND_PIXELS = 500
# The magnitude, then a (dy, dx) pair for each of three channels and for two running maxima.
_SCRATCH_ROWS = 11
# The coefficients of an odd cubic that approximates arctan(x) / (2 pi) on [-1, 1].
_ARCTAN_LINEAR, _ARCTAN_CUBIC = np.float32(0.15476), np.float32(0.02976)
_MIN_GRADIENT = np.float32(1e-12)
_RGB_TO_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32)


def get_opponent_matrix(channels: int) -> Array:
    """Return the (3, channels) matrix from grey or RGB to lightness, red-green and yellow-blue."""
    return _RGB_TO_OPPONENT if channels == 3 else np.array([[1], [0], [0]], np.float32)


def _get_grid_shape(crops: Array, cell_size: int) -> tuple[int, int, int]:
    return len(crops), (crops.shape[2] - 2) // cell_size, (crops.shape[3] - 2) // cell_size


def compute_orientation_histograms(crops: Array, cell_size: int, bin_count: int) -> Array:
    """Compute each cell's histogram of signed gradient orientations, with trilinear interpolation.

    Each pixel contributes the gradient of the channel in which its magnitude is largest.

    Parameters
    ----------
    crops : ndarray
        Padded crops with 1 or 3 channels.
    cell_size : int
        In pixels; even.
    bin_count : int
        At most `LANES`. Bin b is centred ``360 * b / bin_count`` degrees from the row axis towards the
        column axis.

    Returns
    -------
    (n, rows, columns, bin_count) ndarray of float32
        The mean gradient magnitude per pixel.
    """
    histograms = np.empty((*_get_grid_shape(crops, cell_size), bin_count), np.float32)
    _accumulate_histograms(crops, cell_size, _build_bin_weights(bin_count), histograms)
    return histograms


def compute_cell_means(crops: Array, cell_size: int) -> Array:
    """Return the (n, rows, columns, channels) means of the cells of padded crops."""
    means = np.zeros((*_get_grid_shape(crops, cell_size), crops.shape[1]), np.float32)
    _accumulate_means(crops, cell_size, means)
    return means


def compute_cell_colours(crops: Array, cell_size: int) -> Array:
    """Return the (n, rows, columns, 3) mean lightness, red-green and yellow-blue of padded crops' cells."""
    means, channels = compute_cell_means(crops, cell_size), crops.shape[1]
    colours = means.reshape(-1, channels) @ get_opponent_matrix(channels).T
    return colours.reshape(*means.shape[:3], 3)


@kernel
def compute_orientation(dy: np.float32, dx: np.float32) -> np.float32:
    """Approximate the angle of a vector to within 0.3 degrees.

    Parameters
    ----------
    dy, dx : float32
        The row and column components.

    Returns
    -------
    float32
        The angle from the row axis towards the column axis, as a fraction of 360 degrees.
    """
    ratio = (abs(dx) - abs(dy)) / (abs(dx) + abs(dy) + _MIN_GRADIENT)
    angle = np.float32(0.125) + ratio * (_ARCTAN_LINEAR - _ARCTAN_CUBIC * ratio * ratio)
    angle = np.float32(0.5) - angle if dy < 0 else angle
    return np.float32(1) - angle if dx < 0 else angle


@cache
def _build_bin_weights(bin_count: int) -> Array:
    """Return the (_ORIENTATION_STEPS, LANES) linear interpolation weights of each orientation's bins."""
    positions = np.arange(_ORIENTATION_STEPS)[:, None] * bin_count / _ORIENTATION_STEPS
    distances = (positions - np.arange(bin_count) + 1) % bin_count - 1
    return np.pad(np.maximum(1 - abs(distances), 0), ((0, 0), (0, LANES - bin_count))).astype(np.float32)


@kernel
def _compute_gradients(
    planes: Array, start: int, width: int, pixel_count: int, scratch: Array, weight_indices: Array
) -> None:
    """Compute the gradients of `pixel_count` pixels of flattened `planes`, from the index `start`.

    Magnitudes are written to ``scratch[0]``, and flat indices into the bin weights to `weight_indices`.
    """
    for channel in range(len(planes)):
        above, below = planes[channel, start - width :], planes[channel, start + width :]
        left, right = planes[channel, start - 1 :], planes[channel, start + 1 :]
        dys, dxs = scratch[1 + 2 * channel], scratch[2 + 2 * channel]
        for x in range(pixel_count):
            dys[x], dxs[x] = below[x] - above[x], right[x] - left[x]
    # Each running maximum goes to a new row, because an update in place compiles to a slow masked store.
    for channel in range(1, len(planes)):
        best_dys, best_dxs = dys, dxs
        channel_dys, channel_dxs = scratch[2 * channel - 1], scratch[2 * channel]
        dys, dxs = scratch[5 + 2 * channel], scratch[6 + 2 * channel]
        for x in range(pixel_count):
            dy, dx, best_dy, best_dx = channel_dys[x], channel_dxs[x], best_dys[x], best_dxs[x]
            is_larger = dy * dy + dx * dx > best_dy * best_dy + best_dx * best_dx
            dys[x], dxs[x] = (dy, dx) if is_larger else (best_dy, best_dx)
    magnitudes = scratch[0]
    for x in range(pixel_count):
        dy, dx = dys[x], dxs[x]
        step = np.int32(compute_orientation(dy, dx) * np.float32(_ORIENTATION_STEPS) + np.float32(0.5))
        weight_indices[x] = (step & (_ORIENTATION_STEPS - 1)) * LANES
        magnitudes[x] = np.sqrt(dy * dy + dx * dx)


@kernel
def _accumulate_histograms(crops: Array, cell_size: int, bin_weights: Array, out: Array) -> None:
    """Distribute each pixel's gradient over the four nearest cells. `sums` is padded by one cell."""
    crop_count, rows, columns, bin_count = out.shape
    width, half_cell, row_stride = crops.shape[3], cell_size // 2, (columns + 2) * LANES
    planes = crops.reshape(crop_count, crops.shape[1], -1)
    band_height = min(max(_BAND_PIXELS // width, 1), rows * cell_size)
    scratch = np.empty((_SCRATCH_ROWS, band_height * width), np.float32)
    weight_indices = np.empty(band_height * width, np.uint32)
    magnitudes, sums = scratch[0], np.empty((rows + 2) * row_stride, np.float32)
    # The weights of the next and the previous cell, by a pixel's offset from the previous cell's centre.
    next_weights = ((np.arange(cell_size) + 0.5) / cell_size).astype(np.float32)
    previous_weights, scale = np.float32(1) - next_weights, np.float32(1 / cell_size**2)
    for n in range(crop_count):
        for i in range(len(sums)):
            sums[i] = 0
        for y in range(rows * cell_size):
            if y % band_height == 0:
                pixel_count = min(band_height, rows * cell_size - y) * width - 2
                _compute_gradients(
                    planes[n], (y + 1) * width + 1, width, pixel_count, scratch, weight_indices
                )
            pixel = np.uint64(y % band_height * width)
            upper = (y + half_cell) // cell_size * row_stride
            y_weight = next_weights[(y + half_cell) % cell_size]
            upper_weight, lower_weight, left_sum = (1 - y_weight) * scale, y_weight * scale, zeros()
            for column in range(columns + 1):
                right_sum = zeros()
                for x in range(
                    half_cell if column == 0 else 0, half_cell if column == columns else cell_size
                ):
                    votes = add_scaled(zeros(), load(bin_weights, weight_indices[pixel]), magnitudes[pixel])
                    left_sum = add_scaled(left_sum, votes, previous_weights[np.uint64(x)])
                    right_sum = add_scaled(right_sum, votes, next_weights[np.uint64(x)])
                    pixel += np.uint64(1)
                lower = upper + row_stride
                store(sums, upper, add_scaled(load(sums, upper), left_sum, upper_weight))
                store(sums, lower, add_scaled(load(sums, lower), left_sum, lower_weight))
                left_sum, upper = right_sum, upper + LANES
        for row in range(rows):
            for column in range(columns):
                for b in range(bin_count):
                    out[n, row, column, b] = sums[
                        np.uint64((row + 1) * row_stride + (column + 1) * LANES + b)
                    ]


@kernel
def _accumulate_means(crops: Array, cell_size: int, out: Array) -> None:
    """Write each cell's mean to `out`, which must hold zeros."""
    crop_count, rows, columns, channels = out.shape
    column_sums = np.empty(columns * cell_size, np.float32)
    for n in range(crop_count):
        for channel in range(channels):
            for row in range(rows):
                for x in range(len(column_sums)):
                    column_sums[x] = 0
                for y in range(row * cell_size, (row + 1) * cell_size):
                    crop_row = crops[n, channel, y + 1]
                    for x in range(len(column_sums)):
                        column_sums[x] += crop_row[x + 1]
                for offset in range(cell_size):
                    for column in range(columns):
                        out[n, row, column, channel] += column_sums[np.uint64(column * cell_size + offset)]
    scale, flat_out = np.float32(1 / (cell_size * cell_size)), out.reshape(-1)
    for i in range(len(flat_out)):
        flat_out[i] *= scale
