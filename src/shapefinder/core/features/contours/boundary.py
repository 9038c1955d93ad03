"""The generic boundary map, modelled on Pb (Martin, Fowlkes and Malik, 2004)."""

import numpy as np

from shapefinder.core.features.convolution import apply_box_blur
from shapefinder.core.features.pooling import get_opponent_matrix
from shapefinder.core.runtime.arrays import Array
from shapefinder.core.runtime.jit import kernel

RADIUS = 3
"""The radius of the disc, in pixels."""
ORIENTATION_COUNT = 8
"""The number of diameters along which the disc is split."""
# The difference of half-disc means at which the boundary probability is 0.5.
_HALF_PROBABILITY_DIFFERENCE = 0.04
_COLOUR_WEIGHT = 1.5
_TEXTURE_WEIGHT = 1.5
_TEXTURE_WINDOW_PIXELS = 3
# One offset for each pair of diametrically opposite pixels of the disc.
_OFFSETS = np.array(
    [
        (y, x)
        for y in range(RADIUS + 1)
        for x in range(-RADIUS, RADIUS + 1)
        if (y, x) > (0, 0) and np.hypot(y, x) <= RADIUS
    ]
)
_PAIR_COUNT = len(_OFFSETS)


def compute_boundary_channels(planes: Array) -> Array:
    """Compute the channels in which boundaries are detected, weighted so that their gradients can be summed.

    Parameters
    ----------
    planes : (1 or 3, rows, columns) ndarray of float32
        Grey or RGB, in [0, 1].

    Returns
    -------
    (2 or 4, rows, columns) ndarray of float32
        Lightness, texture and, for RGB, red-green and yellow-blue.
    """
    lightness, *colours = np.tensordot(get_opponent_matrix(len(planes)), planes, axes=1)
    texture = _TEXTURE_WEIGHT * abs(lightness - apply_box_blur(lightness, _TEXTURE_WINDOW_PIXELS))
    weighted_colours = [_COLOUR_WEIGHT * colour for colour in colours] if len(planes) == 3 else []
    return np.stack([lightness, texture, *weighted_colours])


def compute_boundary_strength(planes: Array) -> Array:
    """Estimate each pixel's boundary probability from the largest difference between two half-disc means.

    Parameters
    ----------
    planes : (1 or 3, rows, columns) ndarray of float32
        Grey or RGB, in [0, 1].

    Returns
    -------
    (rows, columns) ndarray of float32
        In [0, 1).
    """
    padding = (0, 0), (RADIUS, RADIUS), (RADIUS, RADIUS)
    channels = np.pad(compute_boundary_channels(planes), padding, mode="edge")
    angles = np.arange(ORIENTATION_COUNT) * np.pi / ORIENTATION_COUNT
    signed_distances = np.clip(_OFFSETS @ [np.cos(angles), np.sin(angles)], -1, 1)
    weights = (signed_distances / abs(signed_distances).sum(axis=0)).astype(np.float32)
    difference = np.empty(planes.shape[1:], np.float32)
    _compute_half_disc_difference(channels, _OFFSETS, weights, difference)
    return difference / (difference + np.float32(_HALF_PROBABILITY_DIFFERENCE))


@kernel
def _compute_half_disc_difference(channels: Array, offsets: Array, weights: Array, out: Array) -> None:
    """Write the maximum over orientations of the norm over `channels`, which are padded by `RADIUS`."""
    rows, columns = out.shape
    pair_differences = np.empty((_PAIR_COUNT, columns), np.float32)
    squared_norms = np.empty((ORIENTATION_COUNT, columns), np.float32)
    for row in range(rows):
        for orientation in range(ORIENTATION_COUNT):
            for x in range(columns):
                squared_norms[orientation, x] = 0
        for channel in range(len(channels)):
            for pair in range(_PAIR_COUNT):
                dy, dx = offsets[pair, 0], offsets[pair, 1]
                forward = channels[channel, row + RADIUS + dy, RADIUS + dx :]
                backward = channels[channel, row + RADIUS - dy, RADIUS - dx :]
                for x in range(columns):
                    pair_differences[pair, x] = forward[x] - backward[x]
            for orientation in range(ORIENTATION_COUNT):
                for x in range(columns):
                    difference = np.float32(0)
                    for pair in range(_PAIR_COUNT):
                        difference += weights[pair, orientation] * pair_differences[pair, x]
                    squared_norms[orientation, x] += difference * difference
        for x in range(columns):
            max_squared_norm = np.float32(0)
            for orientation in range(ORIENTATION_COUNT):
                max_squared_norm = max(max_squared_norm, squared_norms[orientation, x])
            out[row, x] = np.sqrt(max_squared_norm)
