"""HOG cells with contrast and colour channels: the dense features that the default model adds to each node.

=======  ==================================================================
Channel  Content
=======  ==================================================================
0-15     Signed gradient orientations, block-normalised
16-23    Unsigned gradient orientations, block-normalised
24       Gradient magnitude, block-normalised
25       Contrast: a saturating function of the gradient magnitude
26       Lightness relative to the neighbouring cells
27-29    Red-green, yellow-blue and chroma
30-31    The boundary network's foreground and boundary probabilities, or 0
=======  ==================================================================
"""

import numpy as np

from shapefinder.core.features.pooling import (
    compute_cell_colours,
    compute_cell_means,
    compute_orientation_histograms,
)
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel
from shapefinder.core.runtime.simd import LANES, add_scaled, load, maximum, store, zeros

ORIENTATION_COUNT = LANES
"""The number of signed orientations."""
_UNSIGNED_COUNT = ORIENTATION_COUNT // 2
_MAGNITUDE_CHANNEL = 24
CONTRAST_CHANNEL = 25
_LIGHTNESS_CHANNEL = 26
_RED_GREEN_CHANNEL = 27
_YELLOW_BLUE_CHANNEL = 28
_CHROMA_CHANNEL = 29
FOREGROUND_CHANNEL = 30
CHANNEL_COUNT = 32

_CLIP_VALUE = np.float32(0.2)
_ENERGY_EPSILON = np.float32(2e-5)
_HALF_CONTRAST_MAGNITUDE = np.float32(0.03)
# Each of a cell's four blocks has three other cells.
_NEIGHBOUR_COUNT = np.float32(12)
# The channels' weights relative to the orientations.
_MAGNITUDE_WEIGHT = np.float32(0.15)
_CONTRAST_WEIGHT = np.float32(0.5)
_LIGHTNESS_WEIGHT = np.float32(0.05)
_MAP_WEIGHT = np.float32(0.6)


def compute_cell_features(crops: Array, maps: Array | None, cell_size: int) -> Array:
    """Compute the features of every cell of padded crops.

    Parameters
    ----------
    crops : (n, 1 or 3, rows * cell_size + 2, columns * cell_size + 2) ndarray of float32
    maps : ndarray or None
        The matching padded crops of the boundary network's two maps, at half the resolution.
    cell_size : int
        In pixels; even.

    Returns
    -------
    (n, rows, columns, CHANNEL_COUNT) ndarray of float32
    """
    histograms = compute_orientation_histograms(crops, cell_size, ORIENTATION_COUNT)
    features = np.zeros((*histograms.shape[:3], CHANNEL_COUNT), np.float32)
    _normalise_cells(histograms, compute_cell_colours(crops, cell_size), features)
    if maps is not None:
        features[..., FOREGROUND_CHANNEL:] = compute_cell_means(maps, cell_size // 2) * _MAP_WEIGHT
    return features


def compute_channel_rotation(angle: float, mirrored: bool) -> Array:
    """Compute the linear map from an axis-aligned cell's features to those of a rotated cell.

    Parameters
    ----------
    angle, mirrored
        The window's rotation in degrees and its reflection, as in `Pose`.

    Returns
    -------
    (CHANNEL_COUNT, CHANNEL_COUNT) ndarray
        Interpolates the orientation channels and keeps the others.
    """
    matrix = np.eye(CHANNEL_COUNT)
    for start, count, period in (0, ORIENTATION_COUNT, 360), (ORIENTATION_COUNT, _UNSIGNED_COUNT, 180):
        source_bins = (np.arange(count) + angle / period * count) * (-1 if mirrored else 1)
        offsets = (source_bins[:, None] - np.arange(count) + count / 2) % count - count / 2
        matrix[start : start + count, start : start + count] = compute_cubic_weights(offsets)
    return matrix


def compute_cubic_weights(offsets: Array) -> Array:
    """Evaluate Keys' cubic convolution kernel, with a = -0.75, at `offsets` given in samples."""
    x = abs(offsets)
    inner = (1.25 * x - 2.25) * x**2 + 1
    outer = -0.75 * (((x - 5) * x + 8) * x - 4)
    return np.where(x < 1, inner, np.where(x < 2, outer, 0))


@kernel
def _normalise_cells(histograms: Array, colours: Array, out: Array) -> None:
    """Normalise each cell by the energy of its four 2 x 2 blocks and clip, as Felzenszwalb's HOG does."""
    crop_count, rows, columns, _ = histograms.shape
    energy = np.empty((rows, columns), np.float32)
    for n in range(crop_count):
        for row in range(rows):
            for column in range(columns):
                total = np.float32(0)
                for b in range(_UNSIGNED_COUNT):
                    opposite = b + _UNSIGNED_COUNT
                    total += (histograms[n, row, column, b] + histograms[n, row, column, opposite]) ** 2
                energy[row, column] = total
        for row in range(rows):
            for column in range(columns):
                histogram, cell = histograms[n, row, column], out[n, row, column]
                for b in range(_UNSIGNED_COUNT):
                    cell[ORIENTATION_COUNT + b] = histogram[b] + histogram[b + _UNSIGNED_COUNT]
                signed, signed_sum, unsigned_sum = load(histogram, 0), zeros(), zeros()
                unsigned = load(cell, ORIENTATION_COUNT)
                neighbour_lightness, gain_sum = np.float32(0), np.float32(0)
                for block in range(4):
                    y = min(max(row + 2 * (block >> 1) - 1, 0), rows - 1)
                    x = min(max(column + 2 * (block & 1) - 1, 0), columns - 1)
                    block_energy = energy[row, column] + energy[y, column] + energy[row, x] + energy[y, x]
                    gain = np.float32(1) / np.sqrt(block_energy + _ENERGY_EPSILON)
                    # Adds min(value * gain, clip) / 2, written with `maximum` of the negated values.
                    negated = maximum(add_scaled(zeros(), signed, -gain), -_CLIP_VALUE)
                    signed_sum = add_scaled(signed_sum, negated, -0.5)
                    negated = maximum(add_scaled(zeros(), unsigned, -gain), -_CLIP_VALUE)
                    unsigned_sum = add_scaled(unsigned_sum, negated, -0.5)
                    neighbour_lightness += (
                        colours[n, y, column, 0] + colours[n, row, x, 0] + colours[n, y, x, 0]
                    )
                    gain_sum += gain
                store(cell, 0, signed_sum)
                store(cell, ORIENTATION_COUNT, unsigned_sum)
                magnitude = np.sqrt(energy[row, column])
                cell[_MAGNITUDE_CHANNEL] = _MAGNITUDE_WEIGHT * magnitude * gain_sum
                cell[CONTRAST_CHANNEL] = _CONTRAST_WEIGHT * magnitude / (magnitude + _HALF_CONTRAST_MAGNITUDE)
                difference = colours[n, row, column, 0] - neighbour_lightness / _NEIGHBOUR_COUNT
                lightness = difference * gain_sum * _LIGHTNESS_WEIGHT
                cell[_LIGHTNESS_CHANNEL] = min(max(lightness, -_CLIP_VALUE), _CLIP_VALUE)
                red_green, yellow_blue = colours[n, row, column, 1], colours[n, row, column, 2]
                cell[_RED_GREEN_CHANNEL], cell[_YELLOW_BLUE_CHANNEL] = red_green, yellow_blue
                cell[_CHROMA_CHANNEL] = np.sqrt(red_green * red_green + yellow_blue * yellow_blue)
