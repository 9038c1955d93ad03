"""Multiscale Pb: the probability of a boundary, from histograms of brightness, colour and textons.

A disc about each pixel is halved along 8 diameters, and the halves' histograms are compared by their
chi-squared distance (Martin, Fowlkes and Malik, 2004). The distances at three scales are summed. A scale
is a level of the image pyramid, so the disc has one radius.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import scipy

from shapefinder.core.features.contours.textons import assign_textons
from shapefinder.core.features.pooling import get_opponent_matrix
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

DISC_RADIUS = 4
"""In pixels. The disc is centred on a pixel's corner, so no pixel lies at its centre."""
DIAMETER_COUNT = 8
SCALE_COUNT = 3
"""The number of pyramid levels that `compute_pb` combines."""
BIN_RESOLUTION = 255
"""A pixel's weight in a histogram. It is shared linearly between the two nearest bins."""

# The spacing of the histograms' bins, on the scale of `planes`.
_BRIGHTNESS_BIN_WIDTH = 0.16
_COLOUR_BIN_WIDTH = 0.07
# For each scale from the finest, the weights of the brightness, colour and texture gradients in the log odds.
# They are rounded from a logistic regression on the boundary maps of the SYSU-Shape data set.
_CUE_WEIGHTS = (2.5, 0.25, 2.5), (2.5, 1.5, 1.0), (2.0, 1.0, 0.25)
_BIAS = -5.5
# The number of pixels whose histograms are accumulated at once, so that they stay in the processor's cache.
_BAND_PIXELS = 2048
_DISC_WIDTH = 2 * DISC_RADIUS


def build_half_discs() -> Array:
    """Return the (DIAMETER_COUNT + 1, 8, 8) masks of a half-disc for each diameter, then the disc."""
    y, x = np.indices((_DISC_WIDTH, _DISC_WIDTH)) - (_DISC_WIDTH - 1) / 2
    # The slight rotation divides the pixels on a diameter equally between the halves.
    angles = (np.arange(DIAMETER_COUNT)[:, None, None] + 1e-3) * np.pi / DIAMETER_COUNT
    disc = np.hypot(y, x) <= DISC_RADIUS
    return np.concatenate([disc & (x * np.sin(angles) < y * np.cos(angles)), disc[None]])


# For each mask and each of its rows, the first column and the column after the last.
_ROW_STARTS = build_half_discs().argmax(axis=2)
_ROW_STOPS = _ROW_STARTS + build_half_discs().sum(axis=2)
_DISC_WEIGHT = int(build_half_discs()[-1].sum()) * BIN_RESOLUTION


def compute_histogram_gradient(bin_positions: Array) -> Array:
    """Compute the chi-squared distance between the histograms of two half-discs, for every diameter.

    Parameters
    ----------
    bin_positions : (rows, columns) ndarray
        Each pixel's value in units of bins, from 0 to 255.

    Returns
    -------
    (DIAMETER_COUNT, rows + 1, columns + 1) ndarray of float32
        In [0, 1], for a disc on each pixel corner. The image is reflected at its border.
    """
    rows, columns = bin_positions.shape
    positions = (bin_positions * BIN_RESOLUTION + 0.5).astype(np.int32)
    # One more row at the bottom lets the discs of the last row's padding be read too.
    padded = np.pad(positions, ((DISC_RADIUS, DISC_RADIUS + 1), (DISC_RADIUS, DISC_RADIUS)), mode="symmetric")
    distances = np.zeros((DIAMETER_COUNT, rows + 1, padded.shape[1]), np.float32)
    row_offsets = np.arange(_DISC_WIDTH) * padded.shape[1]
    _accumulate_distances(
        padded.reshape(-1),
        _ROW_STARTS + row_offsets,
        _ROW_STOPS + row_offsets,
        distances.reshape(DIAMETER_COUNT, -1),
    )
    return distances[:, :, : columns + 1]


def compute_cue_gradients(planes: Array) -> tuple[Array, Array, Array]:
    """Return the brightness, colour and texture gradients of (1 or 3, rows, columns) `planes` in [0, 1].

    Each is as `compute_histogram_gradient` returns it. The colour gradient is the sum of two channels'.
    """
    lightness, *colours = np.tensordot(get_opponent_matrix(len(planes)), planes, axes=1)
    brightness = compute_histogram_gradient(lightness / _BRIGHTNESS_BIN_WIDTH)
    colour = np.zeros_like(brightness)
    for channel in colours if len(planes) == 3 else ():
        colour += compute_histogram_gradient((channel + 1) / _COLOUR_BIN_WIDTH)
    return brightness, colour, compute_histogram_gradient(assign_textons(lightness))


def compute_pb(levels: Sequence[Array]) -> Array:
    """Estimate each pixel's boundary probability.

    Parameters
    ----------
    levels : sequence of (1 or 3, rows, columns) ndarray of float32
        Grey or RGB in [0, 1], at 1 to `SCALE_COUNT` successively halved resolutions.

    Returns
    -------
    (rows, columns) ndarray of float32
        In [0, 1], at the resolution of the first level.
    """
    coarser = None
    for planes, cue_weights in reversed(list(zip(levels, _CUE_WEIGHTS, strict=False))):
        gradients = zip(cue_weights, compute_cue_gradients(planes), strict=True)
        total = reduce(np.add, (weight * gradient for weight, gradient in gradients))
        coarser = total if coarser is None else total + _double_resolution(coarser, total.shape)
    assert coarser is not None
    corners = coarser.max(axis=0)
    centres = (corners[:-1, :-1] + corners[:-1, 1:] + corners[1:, :-1] + corners[1:, 1:]) / 4
    return np.asarray(scipy.special.expit(centres + _BIAS))


def _double_resolution(values: Array, shape: tuple[int, ...]) -> Array:
    """Interpolate (n, rows, columns) values on pixel corners to the finer level's `shape`."""
    _, rows, columns = values.shape
    padded = np.pad(values, ((0, 0), (0, 1), (0, 1)), mode="edge")
    widened = np.empty((len(values), rows + 1, 2 * columns), np.float32)
    widened[..., ::2], widened[..., 1::2] = padded[..., :-1], (padded[..., :-1] + padded[..., 1:]) / 2
    doubled = np.empty((len(values), 2 * rows, 2 * columns), np.float32)
    doubled[:, ::2], doubled[:, 1::2] = widened[:, :-1], (widened[:, :-1] + widened[:, 1:]) / 2
    return doubled[:, : shape[1], : shape[2]]


@kernel
def _accumulate_distances(positions: Array, starts: Array, stops: Array, out: Array) -> None:
    """Add each bin's term of the distance to `out`. All images are flat, with the row stride of `positions`.

    The weight of a bin in a row of a mask is the difference of two cumulative sums, at the offsets `starts`
    and `stops`. The sums wrap around at 16 bits, which their differences do not reach.
    """
    reach = stops.max()
    sums = np.zeros(_BAND_PIXELS + reach + 1, np.uint16)
    weights = np.empty(_BAND_PIXELS + reach, np.uint16)
    counts = np.empty((DIAMETER_COUNT + 1, _BAND_PIXELS), np.uint16)
    reciprocals = np.empty(_BAND_PIXELS, np.float32)
    for band_start in range(0, out.shape[1], _BAND_PIXELS):
        count = min(_BAND_PIXELS, out.shape[1] - band_start)
        band = positions[band_start : band_start + count + reach]
        for bin_index in range(band.min() // BIN_RESOLUTION, (band.max() - 1) // BIN_RESOLUTION + 2):
            centre = np.int32(bin_index * BIN_RESOLUTION)
            for i in range(len(band)):
                weights[i] = max(np.int32(BIN_RESOLUTION - abs(np.int32(band[i] - centre))), np.int32(0))
            total = 0
            for i in range(len(band)):
                total += weights[i]
                sums[i + 1] = total
            if not total:
                continue
            for mask in range(DIAMETER_COUNT + 1):
                mask_counts = counts[mask]
                for i in range(count):
                    mask_counts[i] = 0
                for row in range(_DISC_WIDTH):
                    left, right = sums[starts[mask, row] :], sums[stops[mask, row] :]
                    for i in range(count if stops[mask, row] > starts[mask, row] else 0):
                        mask_counts[i] += right[i] - left[i]
            disc_counts = counts[DIAMETER_COUNT]
            for i in range(count):
                reciprocals[i] = np.float32(1 / _DISC_WEIGHT) / max(np.float32(disc_counts[i]), np.float32(1))
            for diameter in range(DIAMETER_COUNT):
                half_counts, distances = counts[diameter], out[diameter, band_start:]
                for i in range(count):
                    difference = np.float32(2) * np.float32(half_counts[i]) - np.float32(disc_counts[i])
                    distances[i] += difference * difference * reciprocals[i]
