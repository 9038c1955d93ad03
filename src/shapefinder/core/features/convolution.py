"""Convolution kernels for (rows, columns, channels) float32 feature maps, without an im2col copy.

The number of filters is always a multiple of `LANES`. A padded map has a border of zeros, one cell wide.
"""

import numpy as np

from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel
from shapefinder.core.runtime.simd import LANES, add_scaled, load, maximum, store, zeros

# The accumulators of six positions and sixteen filters fill the vector registers.
_UNROLLED_POSITIONS = 6


@kernel
def correlate(
    values: Array,
    starts: Array,
    row_stride: int,
    tap_stride: int,
    filters: Array,
    bias: Array,
    lower_bound: float,
    out: Array,
) -> None:
    """Apply a filter bank at given positions of a flat array.

    Filter f at position p gives ``bias[f]`` plus the sum, over rows r and taps t, of
    ``filters[r, t, f] * values[starts[p] + r * row_stride + t * tap_stride]``.

    Parameters
    ----------
    values : 1-D ndarray of float32
    starts : (positions,) ndarray of int
        The index in `values` of each position's first tap.
    row_stride, tap_stride : int
        In elements of `values`.
    filters : (rows, taps, filter_count) ndarray of float32
    bias : (filter_count,) ndarray of float32
    lower_bound : float
        Results are clamped to at least this: 0 for a ReLU, minus infinity for none.
    out : ndarray of float32
        Receives the (positions, filter_count) results in C order.
    """
    row_count, tap_count, filter_count = filters.shape
    last, stride = len(starts) - 1, np.uint64(tap_stride)
    for lane in range(0, filter_count, LANES):
        for p0 in range(0, len(starts), _UNROLLED_POSITIONS):
            # A final partial group repeats the last position.
            p1, p2, p3 = min(p0 + 1, last), min(p0 + 2, last), min(p0 + 3, last)
            p4, p5 = min(p0 + 4, last), min(p0 + 5, last)
            start0, start1, start2 = np.uint64(starts[p0]), np.uint64(starts[p1]), np.uint64(starts[p2])
            start3, start4, start5 = np.uint64(starts[p3]), np.uint64(starts[p4]), np.uint64(starts[p5])
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = load(bias, lane)
            for row in range(row_count):
                offset = np.uint64(row * row_stride)
                for tap in range(row * tap_count, (row + 1) * tap_count):
                    weights = load(filters, tap * filter_count + lane)
                    sum0 = add_scaled(sum0, weights, values[start0 + offset])
                    sum1 = add_scaled(sum1, weights, values[start1 + offset])
                    sum2 = add_scaled(sum2, weights, values[start2 + offset])
                    sum3 = add_scaled(sum3, weights, values[start3 + offset])
                    sum4 = add_scaled(sum4, weights, values[start4 + offset])
                    sum5 = add_scaled(sum5, weights, values[start5 + offset])
                    offset += stride
            for position, total in ((p0, sum0), (p1, sum1), (p2, sum2), (p3, sum3), (p4, sum4), (p5, sum5)):
                store(out, position * filter_count + lane, maximum(total, lower_bound))


@kernel
def convolve(values: Array, weights: Array, lower_bound: float) -> Array:
    """Apply a 3 x 3 convolutional layer. As in other CNNs, the filters are not flipped.

    Parameters
    ----------
    values : (rows, columns, in_channels) ndarray of float32
        A padded map.
    weights : (9 * in_channels + 1, out_channels) ndarray of float32
        In the order row, column, input channel. The last row is the bias.
    lower_bound : float
        As for `correlate`.

    Returns
    -------
    (rows, columns, out_channels) ndarray of float32
        A padded map.
    """
    (rows, columns, in_channels), out_channels = values.shape, weights.shape[1]
    out = np.empty((rows, columns, out_channels), np.float32)
    # The positions run through the left and right padding, which is reset afterwards.
    starts = np.arange(0, ((rows - 2) * columns - 2) * in_channels, in_channels)
    interior = out.reshape(-1)[(columns + 1) * out_channels :]
    filters = weights.reshape(-1)[: 9 * in_channels * out_channels].reshape(3, 3 * in_channels, out_channels)
    correlate(
        values.reshape(-1), starts, columns * in_channels, 1, filters, weights[-1], lower_bound, interior
    )
    for row in range(rows):
        for column in range(0, columns, columns - 1 if 0 < row < rows - 1 else 1):
            for lane in range(0, out_channels, LANES):
                store(out, (row * columns + column) * out_channels + lane, zeros())
    return out


@kernel
def compute_filter_gradient(values: Array, output_gradient: Array) -> Array:
    """Compute the gradient of a loss with respect to the weights of `convolve`.

    Parameters
    ----------
    values : (rows, columns, in_channels) ndarray of float32
        The layer's padded input.
    output_gradient : (rows, columns, out_channels) ndarray of float32
        The padded gradient with respect to the layer's output, before clamping.

    Returns
    -------
    (9 * in_channels + 1, out_channels) ndarray of float32
    """
    (rows, columns, in_channels), out_channels = values.shape, output_gradient.shape[2]
    out = np.zeros((9 * in_channels + 1, out_channels), np.float32)
    starts = np.empty(9 * in_channels, np.int64)
    for i in range(len(starts)):
        starts[i] = i // (3 * in_channels) * columns * in_channels + i % (3 * in_channels)
    first_cell, stop_cell = columns + 1, (rows - 1) * columns - 1
    interior = output_gradient.reshape(-1)[first_cell * out_channels : stop_cell * out_channels]
    filters = interior.reshape(1, -1, out_channels)
    correlate(values.reshape(-1), starts, 0, in_channels, filters, out[-1], -np.inf, out.reshape(-1))
    for lane in range(0, out_channels, LANES):
        bias_gradient = zeros()
        for index in range(lane, interior.size, out_channels):
            bias_gradient = add_scaled(bias_gradient, load(filters, index), 1.0)
        store(out, 9 * in_channels * out_channels + lane, bias_gradient)
    return out


@kernel
def apply_box_blur(plane: Array, size: int) -> Array:
    """Apply a mean filter, replicating the border.

    Parameters
    ----------
    plane : (rows, columns) ndarray of float32
    size : int
        The width of the square window in pixels; odd.

    Returns
    -------
    (rows, columns) ndarray of float32
    """
    rows, columns = plane.shape
    radius, scale = size // 2, np.float32(1 / size**2)
    out, padded_sums = np.empty((rows, columns), np.float32), np.empty(columns + size, np.float32)
    for row in range(rows):
        column_sums, out_row = padded_sums[radius:], out[row]
        for x in range(columns):
            column_sums[x] = out_row[x] = 0
        for y in range(row - radius, row + radius + 1):
            source_row = plane[min(max(y, 0), rows - 1)]
            for x in range(columns):
                column_sums[x] += source_row[x]
        for x in range(radius):
            padded_sums[x], column_sums[columns + x] = column_sums[0], column_sums[columns - 1]
        for offset in range(size):
            shifted = padded_sums[offset:]
            for x in range(columns):
                out_row[x] += shifted[x] * scale
    return out
